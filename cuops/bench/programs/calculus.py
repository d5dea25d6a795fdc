"""Helpers that the programs in other modules call."""

from cuops.backends import Array
from cuops.bench.spellings import Library


def laplacian(field: Array, spacing: float) -> Array:
    neighbours = field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    return (neighbours - 4 * field[1:-1, 1:-1]) / spacing**2


def minmod(xp: Library, left: Array, right: Array) -> Array:
    return 0.5 * (xp.sign(left) + xp.sign(right)) * xp.minimum(xp.abs(left), xp.abs(right))
