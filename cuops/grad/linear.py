"""Rules for products, linear algebra, Fourier transforms and convolutions."""

import string
import sys
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cuops.grad.maps import cleared, conj
from cuops.grad.memory import Shape, Value, library_of
from cuops.grad.refusals import refusal
from cuops.grad.stores import as_array, store
from cuops.grad.table import rule
from cuops.grad.tape import Function, apply, is_active, plain, viewed


def _adjoint(matrix: Value) -> Value:
    return conj(matrix).swapaxes(-1, -2)


@rule("matmul linalg.matmul")
def matmul(f: Function, /, a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    is_row, is_column = a.ndim == 1, b.ndim == 1

    def as_matrix(g: Value) -> Value:
        g = g[..., None] if is_column else g
        return g[..., None, :] if is_row else g

    def of_first(g: Value, y: Value) -> Value:
        return as_matrix(g) * conj(y) if is_column else as_matrix(g) @ _adjoint(y)

    def of_second(g: Value, x: Value) -> Value:
        share = conj(x)[:, None] * as_matrix(g) if is_row else _adjoint(x) @ as_matrix(g)
        return share[..., 0] if is_column else share

    return apply(f, (a, b), of_first, of_second)


def sparse_product(matrix: Value, x: Value) -> Value:
    return apply(lambda x, matrix: matrix @ x, (x, matrix), lambda g, y: _adjoint_product(y, g))


def _adjoint_product(matrix: Value, g: Value) -> Value:
    return conj(sparse_product(matrix.T, conj(g)))


@rule("dot inner")
def _dot(f: Function, /, a: Value, b: Value) -> Value:
    if not (np.ndim(a) and np.ndim(b)):
        return np.multiply(a, b)
    a, b = as_array(a), as_array(b)
    axis = -1 if f.__name__ == "inner" or b.ndim == 1 else -2
    return matmul(np.matmul, a, b) if b.ndim == -axis else _tensordot(f, a, b, (-1, axis))


@rule("tensordot linalg.tensordot")
def _tensordot(f: Function, /, a: Value, b: Value, axes: Value = 2) -> Value:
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
def _vdot(f: Function, /, a: Value, b: Value) -> Value:
    return matmul(np.matmul, conj(as_array(a).ravel()), as_array(b).ravel())


@rule("vecdot linalg.vecdot")
def _vecdot(f: Function, /, a: Value, b: Value, *, axis: int = -1) -> Value:
    return (np.moveaxis(conj(as_array(a)), axis, -1) * np.moveaxis(as_array(b), axis, -1)).sum(-1)


@rule("outer")
def _outer(f: Function, /, a: Value, b: Value) -> Value:
    return as_array(a).ravel()[:, None] * as_array(b).ravel()


@rule("trace")
def _trace(f: Function, /, a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Value = None) -> Value:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@rule("einsum")
def _einsum(f: Function, /, subscripts: Value, *arrays: Value, optimize: Value = False, **options: Value) -> Value:
    if type(subscripts) is not str:
        given, letters = (subscripts, *arrays), string.ascii_uppercase + string.ascii_lowercase
        labels = [*given[1::2], *given[-1:] * (len(given) % 2)]
        texts = ["".join("..." if label is ... else letters[label] for label in axes) for axes in labels]
        arrays = given[: len(given) // 2 * 2 : 2]
        subscripts = "->".join([",".join(texts[: len(arrays)]), *texts[len(arrays) :]])
    operands = list(map(as_array, arrays))
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    counts = [x.ndim - len(term.replace("...", "")) for term, x in zip(inputs.split(","), operands, strict=True)]
    batch = spare[: max(counts)]
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(inputs.split(","), counts, strict=True)]
    output = output if arrow else "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    output = output.replace("...", batch)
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

        def slope(g: Value, operands: Sequence[Value]) -> Value:
            factors = map(conj, (*operands[:at], *operands[at + 1 :]))
            return np.einsum(f"{','.join(others)}->{known}", g, *factors, optimize=bool(optimize))[index]

        return slope

    whole = f"{','.join(terms)}->{output}"
    slopes = map(slope_at, range(len(terms)))
    return apply(lambda *parts: f(whole, *parts, optimize=optimize, **options), operands, *slopes)


@rule("linalg.solve")
def _solve(f: Function, /, a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    if b.ndim == 1:
        return _solve(f, a, b[:, None])[..., 0]
    return apply(
        f,
        (a, b),
        lambda g, x, r: -np.linalg.solve(_adjoint(x), g) @ _adjoint(r),
        lambda g, x: np.linalg.solve(_adjoint(x), g),
    )


@rule("scipy.linalg.solve")
def _solve_in_scipy(f: Function, /, a: Value, b: Value, *, check_finite: bool = True) -> Value:
    return _solve(f, a, b)


@rule("scipy.linalg.solve_triangular")
def _solve_triangular(f: Function, /, a: Value, b: Value, *, lower: bool = False, check_finite: bool = True) -> Value:
    return _solve(lambda a, b: f(a, b, lower=lower), (np.tril if lower else np.triu)(a), b)


@rule("linalg.inv scipy.linalg.inv")
def _inverse(f: Function, /, a: Value) -> Value:
    return apply(f, (as_array(a),), lambda g, r: -_adjoint(r) @ g @ _adjoint(r))


@rule("linalg.det scipy.linalg.det")
def _determinant(f: Function, /, a: Value) -> Value:
    def slope(g: Value, x: Value, r: Value) -> Value:
        if (r != 0).all():
            return (g * conj(r))[..., None, None] * _adjoint(np.linalg.inv(x))
        # A singular matrix has no inverse, so each cofactor is the determinant with a unit vector for one row.
        eye = library_of(x).eye(x.shape[-1], dtype=x.dtype)
        replaced = np.where(eye[:, None, :, None] != 0, eye[None, :, None, :], x[..., None, None, :, :])
        return g[..., None, None] * conj(np.linalg.det(replaced))

    return apply(f, (as_array(a),), slope)


@rule("linalg.slogdet")
def _log_determinant(f: Function, /, a: Value) -> Value:
    both = f(plain(a := as_array(a)))
    size = apply(lambda x: f(x)[1], (a,), lambda g, x: g[..., None, None] * _adjoint(np.linalg.inv(x)))
    sign = both[0]
    if a.dtype.kind == "c":
        sign = apply(
            lambda x: f(x)[0],
            (a,),
            lambda g, x, r: 1j * (g * conj(r)).imag[..., None, None] * _adjoint(np.linalg.inv(x)),
        )
    return getattr(both, "_make", tuple)((sign, size))


def _hermitian(a: Value, is_lower: bool) -> Value:
    """Return the matrix that one triangle stands for, as LAPACK reads only that."""
    a = as_array(a)
    triangle = np.tril(a, -1) if is_lower else np.triu(a, 1)
    return triangle + _adjoint(triangle) + np.tril(np.triu(a.real))


@rule("linalg.cholesky")
def _cholesky(f: Function, /, a: Value, *, upper: bool = False) -> Value:
    def slope(g: Value, r: Value) -> Value:
        inner = np.tril(_adjoint(r) @ g)
        inverse = np.linalg.inv(r)
        return _adjoint(inverse) @ (inner - np.triu(inner) / 2) @ inverse

    lower = apply(f, (_hermitian(a, not upper),), slope)
    return _adjoint(lower) if upper else lower


@rule("scipy.linalg.cholesky")
def _cholesky_in_scipy(f: Function, /, a: Value, lower: bool = False, *, check_finite: bool = True) -> Value:
    return np.linalg.cholesky(a, upper=not lower)


@rule("linalg.eigh linalg.eigvalsh")
def _eigen(f: Function, /, a: Value, UPLO: Value = "L") -> Value:
    a = _hermitian(a, UPLO.upper() == "L")

    def of_values(g: Value, x: Value) -> Value:
        vectors = np.linalg.eigh(x, UPLO)[1]
        return vectors * g[..., None, :] @ _adjoint(vectors)

    def of_vectors(g: Value, x: Value, r: Value) -> Value:
        values, inner = np.linalg.eigvalsh(x), _adjoint(r) @ g
        turning, rounding = abs(plain(inner).diagonal(0, -1, -2).imag), np.finfo(x.dtype).eps ** 0.5
        if (turning > rounding * abs(plain(inner)).max()).any():
            raise refusal("the result depends on the phase of an eigenvector, which is arbitrary", "Cancel the phase.")
        is_same = library_of(x).eye(x.shape[-1], dtype=bool)
        gaps = values[..., None, :] - values[..., :, None] + is_same
        return r @ cleared(inner, inner * ~is_same / gaps) @ _adjoint(r)

    if f.__name__ == "eigvalsh":
        return apply(lambda x: f(x, UPLO), (a,), of_values)
    both = apply(lambda x: f(x, UPLO)[0], (a,), of_values), apply(lambda x: f(x, UPLO)[1], (a,), of_vectors)
    return getattr(f(plain(a)[..., :1, :1]), "_make", tuple)(both)


def _resized(x: Value, shape: Shape) -> Value:
    """Cut each axis short, or add zeros at its end."""
    x = x[tuple(map(slice, shape))]
    widths = [(0, extent - present) for extent, present in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else np.pad(x, widths)


_SWAPPED_NORM: Value = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


@rule(" ".join(f"fft.{kind}{axes}" for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")))
def _transformed(f: Function, /, x: Value, *args: Value, **options: Value) -> Value:
    x, name = as_array(x), f.__name__
    is_one = name.endswith("t")
    named = dict(zip(("n", "axis", "norm") if is_one else ("s", "axes", "norm"), args, strict=False)) | options
    named.pop("overwrite_x", None)
    sizes: Value
    axes: Value
    if is_one:
        sizes, axes = [named.get("n")], [named.get("axis", -1)]
    else:
        sizes, axes = named.get("s"), named.get("axes", (-2, -1) if name.endswith("2") else None)
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes
    axes, shape, norm = normalize_axis_tuple(axes, x.ndim), x.shape, _SWAPPED_NORM[named.get("norm")]
    last = axes[-1]

    def slope(g: Value) -> Value:
        if name.startswith("irfft"):
            # Each frequency but the first and the highest stands for its mirror image too.
            frequencies = library_of(g).arange(g.shape[last] // 2 + 1).reshape(-1, *[1] * (g.ndim - last - 1))
            twice = (frequencies > 0) & (2 * frequencies < g.shape[last])
            return _resized(np.fft.rfftn(g, axes=axes, norm=norm) * (1 + twice).astype(g.dtype), shape)
        if name.startswith("rfft"):
            length = shape[last] if sizes is None or sizes[-1] in (None, -1) else sizes[-1]
            g = _resized(g, (*g.shape[:last], length, *g.shape[last + 1 :]))
        return _resized((np.fft.fftn if name.startswith("i") else np.fft.ifftn)(g, axes=axes, norm=norm), shape)

    return apply(lambda x: f(x, **named), (x,), slope)


@rule("fft.hfft fft.ihfft")
def _hermitian_transform(f: Function, /, x: Value, n: Value = None, axis: int = -1, norm: Value = None) -> Value:
    if f.__name__ == "hfft":
        return np.fft.irfft(conj(x), n, axis, _SWAPPED_NORM[norm])
    return conj(np.fft.rfft(x, n, axis, _SWAPPED_NORM[norm]))


@rule("convolve signal.convolve signal.fftconvolve signal.oaconvolve signal.convolve2d")
def _convolved(f: Function, /, a: Value, v: Value, mode: str = "full", *, method: str = "auto") -> Value:
    a, v = as_array(a), as_array(v)
    full = [ours + theirs - 1 for ours, theirs in zip(a.shape, v.shape, strict=True)]

    def share(g: Value, other: Value) -> Value:
        widths = [((whole - part) // 2, (whole - part + 1) // 2) for whole, part in zip(full, g.shape, strict=True)]
        return _convolved(f, np.pad(g, widths), np.flip(conj(other)), "valid")

    return apply(lambda x, y: f(x, y, mode), (a, v), lambda g, y: share(g, y), lambda g, x: share(g, x))


@rule("correlate")
def _correlated(f: Function, /, a: Value, v: Value, mode: str = "valid") -> Value:
    a, v = as_array(a), as_array(v)
    if v.size > a.size:
        return conj(_correlated(f, v, a, mode))[::-1]
    return _convolved(np.convolve, a, conj(v)[::-1], mode)


@rule("signal.correlate")
def _correlated_in_scipy(f: Function, /, a: Value, v: Value, mode: str = "full", *, method: str = "auto") -> Value:
    module = sys.modules[f.__module__.rpartition(".")[0]]
    return _convolved(module.convolve, a, np.flip(conj(as_array(v))), mode)


_PADDING = {"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge"}


@rule("ndimage.correlate ndimage.convolve")
def _filtered(
    f: Function,
    /,
    input: Value,
    weights: Value,
    output: Value = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Value = 0,
) -> Value:
    x, weights = as_array(input), as_array(weights)
    if weights.ndim != x.ndim:
        raise RuntimeError("filter weights array has incorrect shape.")
    before = np.array(weights.shape) // 2 + origin
    widths = np.stack([before, np.array(weights.shape) - 1 - before], 1)
    if f.__name__.startswith("convolve"):
        weights, widths = np.flip(weights), widths[:, ::-1]
    else:
        weights = conj(weights)
    padding: Value = _PADDING.get(mode, mode.removeprefix("grid-"))
    padded = np.pad(x, widths.tolist(), padding, **({"constant_values": cval} if padding == "constant" else {}))
    total: Value = 0
    for tap in np.ndindex(weights.shape):
        total += weights[tap] * padded[tuple(slice(at, at + n) for at, n in zip(tap, x.shape, strict=True))]
    if hasattr(output, "strides") and not isinstance(output, type):
        store(output, ..., total)
        return output
    return total.astype(output or (total.dtype if total.dtype.kind == "c" else x.dtype), copy=False)


@rule("ndimage.correlate1d ndimage.convolve1d ndimage.uniform_filter1d")
def _filtered_along(
    f: Function,
    /,
    input: Value,
    weights: Value,
    axis: int = -1,
    output: Value = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Value:
    weights = np.full(weights, 1 / weights) if f.__name__.startswith("uniform") else as_array(weights)
    is_along = np.arange(np.ndim(input)) == axis % np.ndim(input)
    weights = weights.reshape(np.where(is_along, weights.size, 1).tolist())
    return _filtered(f, input, weights, output, mode, cval, origin * is_along)
