"""Rules for products of vectors, matrices and tensors."""

import functools
import string
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from cuops.backends import Array
from cuops.backends.base import SparseMatrix
from cuops.grad.maps import cleared, conj
from cuops.grad.stores import as_array
from cuops.grad.table import rule
from cuops.grad.tape import Function, apply, is_active, plain, viewed
from cuops.tracing.origins import UsersObject
from cuops.tracing.products import einsum_labels, einsum_operands


def adjoint(matrix: SparseMatrix) -> Array:
    return conj(matrix).swapaxes(-1, -2)


def _spared(product: Function, g: Array, *factors: Array) -> Array:
    """A sum of products, to which what the result did not use adds nothing, even if it is not finite."""
    share = product(g, *factors)
    if not np.isnan(share).any():
        return share
    used, finite = (g != 0).astype(float), [np.isfinite(factor) for factor in factors]
    terms = product(used, *[np.ones_like(mask, float) for mask in finite])
    is_finite = terms == product(used, *[mask.astype(float) for mask in finite])
    others = [np.where(mask, factor, 0) for mask, factor in zip(finite, factors, strict=True)]
    return np.where(is_finite, product(g, *others), share)


@rule("matmul linalg.matmul")
def matmul(f: Function, /, a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    is_row, is_column = a.ndim == 1, b.ndim == 1

    def as_matrix(g: Array) -> Array:
        g = g[..., None] if is_column else g
        return g[..., None, :] if is_row else g

    def of_first(g: Array, y: Array) -> Array:
        return (
            cleared(as_matrix(g), as_matrix(g) * conj(y)) if is_column else _spared(np.matmul, as_matrix(g), adjoint(y))
        )

    def of_second(g: Array, x: Array) -> Array:
        g = as_matrix(g)
        share = cleared(g, conj(x)[:, None] * g) if is_row else _spared(lambda g, x: x @ g, g, adjoint(x))
        return share[..., 0] if is_column else share

    return apply(f, (a, b), of_first, of_second)


def sparse_product(matrix: SparseMatrix, x: Array) -> Array:
    return apply(lambda x, matrix: matrix @ x, (x, matrix), lambda g, y: _adjoint_product(y, g))


def _adjoint_product(matrix: SparseMatrix, g: Array) -> Array:
    return conj(sparse_product(matrix.T, conj(g)))


@rule("dot inner")
def _dot(f: Function, /, a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return np.multiply(a, b)
    axis = -1 if f.__name__ == "inner" or b.ndim == 1 else -2
    return matmul(np.matmul, a, b) if b.ndim == -axis else _tensordot(f, a, b, (-1, axis))


@rule("tensordot linalg.tensordot")
def _tensordot(f: Function, /, a: Array, b: Array, axes: UsersObject = 2) -> Array:
    a, b = as_array(a), as_array(b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    if [a.shape[axis] for axis in ours] != [b.shape[axis] for axis in theirs]:
        raise ValueError("shape-mismatch for sum")
    a, b = np.moveaxis(a, ours, range(-len(ours), 0)), np.moveaxis(b, theirs, range(len(theirs)))
    rows, inner, columns = a.shape[: a.ndim - len(ours)], b.shape[: len(ours)], b.shape[len(ours) :]
    sizes = [int(np.prod(shape)) for shape in (rows, inner, columns)]
    return matmul(np.matmul, a.reshape(sizes[:2]), b.reshape(sizes[1:])).reshape(rows + columns)


@rule("vdot")
def _vdot(f: Function, /, a: Array, b: Array) -> Array:
    return matmul(np.matmul, conj(as_array(a).ravel()), as_array(b).ravel())


@rule("vecdot linalg.vecdot")
def _vecdot(f: Function, /, a: Array, b: Array, *, axis: int = -1) -> Array:
    return (np.moveaxis(conj(as_array(a)), axis, -1) * np.moveaxis(as_array(b), axis, -1)).sum(-1)


@rule("matvec vecmat")
def _with_vectors(f: Function, /, a: Array, b: Array) -> Array:
    return (a @ b[..., None])[..., 0] if f.__name__ == "matvec" else (conj(a)[..., None, :] @ b)[..., 0, :]


@rule("outer")
def _outer(f: Function, /, a: Array, b: Array) -> Array:
    return as_array(a).ravel()[:, None] * as_array(b).ravel()


@rule("trace")
def _trace(
    f: Function, /, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@rule("einsum")
def _einsum(f: Function, /, *arguments: object, optimize: object = False, **options: object) -> Array:
    subscripts, given = einsum_operands(arguments)
    operands = list(map(as_array, given))
    labels, kept = einsum_labels(subscripts, [x.ndim for x in operands])
    letters = dict(zip(sorted(set().union(*labels)), string.ascii_letters, strict=False))
    *terms, output = ("".join(letters[label] for label in axes) for axes in (*labels, kept))
    for at, (term, x) in enumerate(zip(terms, operands, strict=True)):
        if is_active(x) and len(distinct := "".join(dict.fromkeys(term))) < len(term):
            diagonal = np.einsum(f"{term}->{distinct}", plain(x))
            strides = tuple(sum(s for c, s in zip(term, x.strides, strict=True) if c == letter) for letter in distinct)
            terms[at], operands[at] = distinct, viewed(x, x._ref.region._replace(shape=diagonal.shape, strides=strides))
    if len(operands) == 1 and sorted(terms[0]) == sorted(output) and not options:
        return operands[0].transpose([terms[0].index(letter) for letter in output])[() if not output else ...]

    def slope_at(at: int) -> Function:
        others = [output, *terms[:at], *terms[at + 1 :]]
        known = "".join(letter for letter in terms[at] if letter in "".join(others))
        index = tuple(slice(None) if letter in known else None for letter in terms[at])

        def slope(g: Array, operands: Sequence[Array]) -> Array:
            factors = map(conj, (*operands[:at], *operands[at + 1 :]))
            product = functools.partial(np.einsum, f"{','.join(others)}->{known}", optimize=bool(optimize))
            return _spared(product, g, *factors)[index]

        return slope

    whole = f"{','.join(terms)}->{output}"
    slopes = map(slope_at, range(len(terms)))
    return apply(lambda *parts: f(whole, *parts, optimize=optimize, **options), operands, *slopes)
