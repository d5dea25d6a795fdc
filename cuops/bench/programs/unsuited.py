"""Programs that fusing cannot help, and must not slow down: matrix products, and loops over few elements."""

from cuops.backends import Array
from cuops.bench.programs.program import program
from cuops.bench.spellings import Library


@program(lambda make, n: (make.uniform(n, n), make.uniform(n, n)), (70, 500, 4096), is_memory_bound=False)
def matrix_powers(xp: Library, matrix: Array, vectors: Array) -> Array:
    for _ in range(4):
        vectors = matrix @ vectors
        vectors = vectors / xp.linalg.norm(vectors, axis=0)
    return vectors


@program(
    lambda make, n: (make.uniform(n, low=3, high=4), make.uniform(n), make.uniform(n)),
    (20, 20_000, 300),
    is_memory_bound=False,
)
def tridiagonal(xp: Library, diagonal: Array, beside: Array, right: Array) -> Array:
    for i in range(1, len(diagonal)):
        factor = beside[i - 1] / diagonal[i - 1]
        diagonal[i] -= factor * beside[i - 1]
        right[i] -= factor * right[i - 1]
    right[-1] /= diagonal[-1]
    for i in range(len(diagonal) - 2, -1, -1):
        right[i] = (right[i] - beside[i] * right[i + 1]) / diagonal[i]
    return right


@program(lambda make, n: (make.uniform(n, n),), (50, 300, 1000), is_memory_bound=False)
def elimination(xp: Library, matrix: Array) -> None:
    """Each step has a shape of its own."""
    matrix += len(matrix) * xp.eye(len(matrix))
    for k in range(len(matrix) - 1):
        matrix[k + 1 :, k] /= matrix[k, k]
        matrix[k + 1 :, k + 1 :] -= xp.outer(matrix[k + 1 :, k], matrix[k, k + 1 :])
