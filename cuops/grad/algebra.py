"""Rules for solvers and decompositions."""

from typing import Literal

import numpy as np

from cuops.backends import Array
from cuops.grad.maps import cleared, conj
from cuops.grad.memory import is_sparse, library_of
from cuops.grad.products import adjoint
from cuops.grad.refusals import later_refusal
from cuops.grad.stores import as_array
from cuops.grad.table import rule
from cuops.grad.tape import Function, apply, is_active, plain
from cuops.tracing.origins import UsersObject


@rule("linalg.solve")
def _solve(f: Function, /, a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if b.ndim == 1:
        return _solve(f, a, b[:, None])[..., 0]
    return apply(
        f,
        (a, b),
        lambda g, x, r: -np.linalg.solve(adjoint(x), g) @ adjoint(r),
        lambda g, x: np.linalg.solve(adjoint(x), g),
    )


@rule("scipy.linalg.solve")
def _solve_in_scipy(
    f: Function, /, a: Array, b: Array, lower: bool = False, *, assume_a: str | None = None, check_finite: bool = True
) -> Array:
    if assume_a in ("pos", "her", "positive definite", "hermitian") or (assume_a == "sym" and a.dtype.kind == "f"):
        a = _hermitian(a, lower)
    elif assume_a not in (None, "gen", "general"):
        return NotImplemented
    return _solve(f, a, b)


@rule("scipy.linalg.solve_triangular")
def _solve_triangular(
    f: Function, /, a: Array, b: Array, trans: object = 0, lower: bool = False, *, check_finite: bool = True
) -> Array:
    a = (np.tril if lower else np.triu)(a)
    if trans not in (0, "N"):
        a, lower = a.swapaxes(-1, -2) if trans in (1, "T") else adjoint(a), not lower
    return _solve(lambda a, b: f(a, b, lower=lower), a, b)


@rule("scipy.linalg.cho_solve")
def _solve_by_cholesky(
    f: Function, /, c_and_lower: tuple[Array, bool], b: Array, *, check_finite: bool = True
) -> Array:
    factor = np.tril(c_and_lower[0]) if c_and_lower[1] else adjoint(np.triu(c_and_lower[0]))
    return np.linalg.solve(adjoint(factor), np.linalg.solve(factor, b))


@rule("sparse.spsolve")
def _solve_sparse(f: Function, /, A: object, b: Array) -> Array:
    if not is_sparse(A):
        return NotImplemented
    shape = b.shape
    return apply(
        lambda b, matrix: f(matrix, b), (b, A), lambda g, y: conj(_solve_sparse(f, y.T, conj(g))).reshape(shape)
    )


def solved_by_factors(factors: UsersObject, rhs: Array, trans: str = "N") -> Array:
    """`factors` are those of `splu`, which cannot change."""

    def slope(g: Array) -> Array:
        if trans == "T":
            return conj(solved_by_factors(factors, conj(g)))
        return solved_by_factors(factors, g, "H" if trans == "N" else "N")

    return apply(lambda b: factors.solve(b, trans), (as_array(rhs),), slope)


@rule("linalg.pinv scipy.linalg.pinv")
def _pseudoinverse(f: Function, /, a: Array) -> Array:
    def slope(g: Array, x: Array, r: Array) -> Array:
        left, right = adjoint(g) @ r @ adjoint(r), adjoint(r) @ r @ adjoint(g)
        return left - x @ (r @ left) + right - (right @ r) @ x - adjoint(r) @ g @ adjoint(r)

    return apply(f, (a,), slope)


@rule("linalg.lstsq scipy.linalg.lstsq")
def _least_squares(
    f: Function, /, a: Array, b: Array, rcond: float | None = None, *, cond: float | None = None
) -> Array:
    a, b, limit = as_array(a), as_array(b), cond if rcond is None else rcond
    _, squares, rank, values = f(plain(a), plain(b), limit)
    is_constant = not is_active(a)
    if not is_constant and rank < min(a.shape):
        return NotImplemented
    x = (np.linalg.pinv(a, _below(values, rank)) if is_constant else np.linalg.pinv(a)) @ b
    if np.size(squares):
        squares = (abs(a @ x - b) ** 2).sum(0).reshape(np.shape(squares))[()]
    return x, squares, rank, np.linalg.svd(a, compute_uv=False)


def _below(values: Array, rank: int) -> Array:
    """Return a share of the largest singular value that leaves so many."""
    return 0 if rank == len(values) else 1 if not rank else (values[rank - 1] + values[rank]) / (2 * values[0])


@rule("linalg.inv scipy.linalg.inv")
def _inverse(f: Function, /, a: Array) -> Array:
    return apply(f, (as_array(a),), lambda g, r: -adjoint(r) @ g @ adjoint(r))


@rule("linalg.det scipy.linalg.det")
def _determinant(f: Function, /, a: Array) -> Array:
    def slope(g: Array, x: Array, r: Array) -> Array:
        if (r != 0).all():
            return (g * conj(r))[..., None, None] * adjoint(np.linalg.inv(x))
        # A singular matrix has no inverse, so each cofactor is the determinant with a unit vector for one row.
        eye = library_of(x).eye(x.shape[-1], dtype=x.dtype)
        replaced = np.where(eye[:, None, :, None] != 0, eye[None, :, None, :], x[..., None, None, :, :])
        return g[..., None, None] * conj(np.linalg.det(replaced))

    return apply(f, (as_array(a),), slope)


@rule("linalg.slogdet")
def _log_determinant(f: Function, /, a: Array) -> Array:
    both = f(plain(a := as_array(a)))
    size = apply(lambda x: f(x)[1], (a,), lambda g, x: g[..., None, None] * adjoint(np.linalg.inv(x)))
    sign = both[0]
    if a.dtype.kind == "c":
        sign = apply(
            lambda x: f(x)[0],
            (a,),
            lambda g, x, r: 1j * (g * conj(r)).imag[..., None, None] * adjoint(np.linalg.inv(x)),
        )
    return getattr(both, "_make", tuple)((sign, size))


def _hermitian(a: Array, is_lower: bool) -> Array:
    """Return the matrix that one triangle stands for, as LAPACK reads only that."""
    a = as_array(a)
    triangle = np.tril(a, -1) if is_lower else np.triu(a, 1)
    return triangle + adjoint(triangle) + np.tril(np.triu(a.real))


@rule("linalg.cholesky")
def _cholesky(f: Function, /, a: Array, *, upper: bool = False) -> Array:
    def slope(g: Array, r: Array) -> Array:
        inner = np.tril(adjoint(r) @ g)
        inverse = np.linalg.inv(r)
        return adjoint(inverse) @ (inner - np.triu(inner) / 2) @ inverse

    lower = apply(f, (_hermitian(a, not upper),), slope)
    return adjoint(lower) if upper else lower


@rule("scipy.linalg.cholesky")
def _cholesky_in_scipy(f: Function, /, a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    return np.linalg.cholesky(a, upper=not lower)


@rule("scipy.linalg.cho_factor")
def _cholesky_for_solving(f: Function, /, a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    return np.linalg.cholesky(a, upper=not lower), lower


@rule("linalg.qr")
def _orthogonalised(f: Function, /, a: Array, mode: str = "reduced") -> Array:
    if mode != "reduced" or a.shape[-2] < a.shape[-1]:
        return NotImplemented
    rows = a.shape[-2]

    def slope(g: Array, r: Array) -> Array:
        (of_q, of_r), (q, upper) = np.split(g, [rows], -2), np.split(r, [rows], -2)
        inner = upper @ adjoint(np.triu(of_r)) - adjoint(of_q) @ q
        return adjoint(np.linalg.solve(upper, adjoint(of_q + q @ _hermitian(inner, True))))

    both = apply(lambda x: np.concatenate(f(x), -2), (a,), slope)
    return getattr(f(plain(a)[..., :1, :1]), "_make", tuple)(part.copy() for part in np.split(both, [rows], -2))


def _over_gaps(inner: Array, values: Array, used: Array, refusal: Function) -> Array:
    """Divide by the differences of the values. `used` tells which of the vectors have a gradient."""
    is_same = library_of(values).eye(values.shape[-1], dtype=bool)
    gaps = values[..., None, :] - values[..., :, None]
    rounding = 8 * values.shape[-1] * np.finfo(values.dtype).eps * abs(plain(values)).max(-1)[..., None, None]
    is_tied = abs(plain(gaps)) <= rounding
    if (is_tied & ~is_same & used[..., None, :]).any():
        raise refusal(
            "the result depends on the vectors of a repeated eigenvalue, which are arbitrary", "Use `cuops.custom_vjp`."
        )
    return inner * ~is_tied / (gaps + is_tied)


def _is_used(g: Array) -> Array:
    """Return which columns have a gradient. If none has, it may be as their factors are 0, and so all count."""
    used = (plain(g) != 0).any(-2)
    return used | ~used.any()


@rule("linalg.eigh linalg.eigvalsh")
def _eigen(f: Function, /, a: Array, UPLO: Literal["L", "U"] = "L") -> Array:
    a, refusal = _hermitian(a, UPLO.upper() == "L"), later_refusal()

    def of_values(g: Array, x: Array) -> Array:
        vectors = np.linalg.eigh(x, UPLO)[1]
        return vectors * g[..., None, :] @ adjoint(vectors)

    def of_vectors(g: Array, x: Array, r: Array) -> Array:
        inner = adjoint(r) @ g
        turning, rounding = abs(plain(inner).diagonal(0, -1, -2).imag), np.finfo(x.dtype).eps ** 0.5
        if (turning > rounding * abs(plain(inner)).max()).any():
            raise refusal("the result depends on the phase of an eigenvector, which is arbitrary", "Cancel the phase.")
        return r @ _over_gaps(inner, np.linalg.eigvalsh(x), _is_used(g), refusal) @ adjoint(r)

    if f.__name__ == "eigvalsh":
        return apply(lambda x: f(x, UPLO), (a,), of_values)
    both = apply(lambda x: f(x, UPLO)[0], (a,), of_values), apply(lambda x: f(x, UPLO)[1], (a,), of_vectors)
    return getattr(f(plain(a)[..., :1, :1]), "_make", tuple)(both)


@rule("scipy.linalg.eigh scipy.linalg.eigvalsh")
def _eigen_in_scipy(f: Function, /, a: Array, *, lower: bool = True, check_finite: bool = True) -> Array:
    def in_numpys_words(x: Array, triangle: str = "L") -> Array:
        return f(x, lower=triangle == "L")

    in_numpys_words.__name__ = f.__name__
    return _eigen(in_numpys_words, a, "L" if lower else "U")


@rule("linalg.svd scipy.linalg.svd")
def _singular(f: Function, /, a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Array:
    refusal = later_refusal()

    def of_values(g: Array, x: Array) -> Array:
        left, _, right = np.linalg.svd(x, False)
        return left * g[..., None, :] @ right

    def of_side(g: Array, x: Array, *, is_left: bool) -> Array:
        left, values, right = _singular(f, x, False) if is_active(x) else f(x, False)
        ours, theirs, g = (left, right, g) if is_left else (adjoint(right), adjoint(left), adjoint(g))
        if x.dtype.kind == "c" or (plain(g)[..., values.shape[-1] :] != 0).any():
            raise refusal("the result depends on singular vectors that are complex or complete a basis")
        g = g[..., : values.shape[-1]]
        inner, scale = adjoint(ours) @ g, values[..., None, :]
        sums = scale + values[..., :, None]
        turned = _over_gaps(inner - adjoint(inner), values, _is_used(g), refusal) * scale / (sums + (sums == 0))
        share = ours @ turned
        if g.shape[-2] > g.shape[-1]:
            share = share + cleared(g - ours @ inner, (g - ours @ inner) / scale)
        return share @ theirs if is_left else adjoint(share @ theirs)

    values = apply(lambda x: f(x, compute_uv=False), (a,), of_values)
    if not compute_uv:
        return values
    left = apply(lambda x: f(x, full_matrices)[0], (a,), lambda g, x: of_side(g, x, is_left=True))
    right = apply(lambda x: f(x, full_matrices)[2], (a,), lambda g, x: of_side(g, x, is_left=False))
    return getattr(f(plain(a)[..., :1, :1]), "_make", tuple)((left, values, right))


@rule("scipy.linalg.svdvals")
def _singular_values(f: Function, /, a: Array) -> Array:
    return np.linalg.svd(a, compute_uv=False)
