"""Rules for Fourier transforms, convolutions and filters."""

import sys
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cuops.backends import Array
from cuops.grad.maps import conj
from cuops.grad.memory import library_of
from cuops.grad.stores import as_array, store
from cuops.grad.table import rule
from cuops.grad.tape import Function, apply, is_active, plain
from cuops.layout import Shape
from cuops.runtime.options import Axes
from cuops.tracing.origins import UsersObject


def _resized(x: Array, shape: Shape) -> Array:
    """Cut each axis short, or add zeros at its end."""
    x = x[tuple(map(slice, shape))]
    widths = [(0, extent - present) for extent, present in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else np.pad(x, widths)


_SWAPPED_NORM: dict[str | None, Literal["backward", "forward", "ortho"]] = {
    None: "forward",
    "backward": "forward",
    "forward": "backward",
    "ortho": "ortho",
}


@rule(" ".join(f"fft.{kind}{axes}" for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")))
def _transformed(f: Function, /, x: Array, *args: UsersObject, **options: UsersObject) -> Array:
    x, name = as_array(x), f.__name__
    is_one = name.endswith("t")
    named = dict(zip(("n", "axis", "norm") if is_one else ("s", "axes", "norm"), args, strict=False)) | options
    named.pop("overwrite_x", None)
    sizes: UsersObject
    axes: UsersObject
    if is_one:
        sizes, axes = [named.get("n")], [named.get("axis", -1)]
    else:
        sizes, axes = named.get("s"), named.get("axes", (-2, -1) if name.endswith("2") else None)
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes
    axes, shape, norm = normalize_axis_tuple(axes, x.ndim), x.shape, _SWAPPED_NORM[named.get("norm")]
    last = axes[-1]

    def slope(g: Array) -> Array:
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


@rule("fft.hfft fft.ihfft fft.hfft2 fft.ihfft2 fft.hfftn fft.ihfftn")
def _hermitian_transform(f: Function, /, x: Array, *args: UsersObject, **options: UsersObject) -> Array:
    name, norm = f.__name__, _SWAPPED_NORM[(*args[2:], options.pop("norm", None))[0]]
    options = {key: value for key, value in options.items() if key not in ("overwrite_x", "workers")}
    if name.startswith("h"):
        return getattr(np.fft, f"ir{name[1:]}")(conj(x), *args[:2], **options, norm=norm)
    return conj(getattr(np.fft, f"r{name[2:]}")(x, *args[:2], **options, norm=norm))


@rule("fft.dct fft.idct fft.dst fft.idst")
def _real_transform(
    f: Function,
    /,
    x: Array,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    **options: object,
) -> Array:
    """Each is the orthogonal one between two scalings, of which that of the input is at most at its ends."""
    if options.get("orthogonalize") is not None:
        return NotImplemented
    name, module = f.__name__, sys.modules["scipy.fft" if library_of(x) is np else "cupyx.scipy.fft"]
    x = np.moveaxis(x, axis, -1)
    x = _resized(x, (*x.shape[:-1], n or x.shape[-1]))
    inverse = getattr(module, name.removeprefix("i") if name.startswith("i") else f"i{name}")
    kind = {2: 3, 3: 2}.get(type, type) if name.startswith("i") else type
    # Where a transform counts an element once and the others twice, its transpose counts the result so.
    ends = {("dct", 1): ([0, -1], [0, -1]), ("dct", 2): ([], [0]), ("dct", 3): ([0], [])}
    ends |= {("dst", 2): ([], [-1]), ("dst", 3): ([-1], [])}
    before, after = np.ones((2, x.shape[-1]), x.real.dtype)
    for scaling, at in zip((before, after), ends.get((name[-3:], kind), ([], [])), strict=True):
        scaling[at] = 1 if norm == "ortho" else 0.5

    def slope(g: Array) -> Array:
        scaled = g / library_of(g).asarray(after)
        back = _real_transform(inverse, scaled, type, norm=_SWAPPED_NORM[norm])
        return back * library_of(g).asarray(before)

    return np.moveaxis(apply(lambda x: f(x, type, norm=norm), (x,), slope), -1, axis)


@rule("fft.dctn fft.idctn fft.dstn fft.idstn")
def _real_transforms(
    f: Function,
    /,
    x: Array,
    type: int = 2,
    s: object = None,
    axes: Axes = None,
    norm: str | None = None,
    **options: object,
) -> Array:
    one = getattr(sys.modules["scipy.fft" if library_of(x) is np else "cupyx.scipy.fft"], f.__name__[:-1])
    if s is not None or options.get("orthogonalize") is not None:
        return NotImplemented
    for axis in range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim):
        x = _real_transform(one, x, type, None, axis, norm)
    return x


@rule("signal.lfilter signal.sosfilt")
def _recursive_filter(f: Function, /, *args: UsersObject, axis: int = -1, zi: UsersObject = None) -> Array:
    """The adjoint of a filter with constant coefficients runs backwards in time."""
    count = 2 if f.__name__ == "lfilter" else 1
    coefficients, (x, *others) = [as_array(part) for part in args[:count]], args[count:]
    axis, zi = [*others, *(axis, zi)[len(others) :]][:2]
    if zi is not None or any(map(is_active, coefficients)):
        return NotImplemented

    def slope(g: Array, y: Array) -> Array:
        return np.flip(conj(_recursive_filter(f, *y, np.flip(conj(g), axis), axis)), axis)

    return apply(lambda x, y: f(*y, x, axis), (x, coefficients), slope)


@rule("convolve signal.convolve signal.fftconvolve signal.oaconvolve signal.convolve2d")
def _convolved(f: Function, /, a: Array, v: Array, mode: str = "full", *, method: str = "auto") -> Array:
    a, v = (as_array(x).reshape(1) if f is np.convolve and not np.ndim(x) else as_array(x) for x in (a, v))
    full = [ours + theirs - 1 for ours, theirs in zip(a.shape, v.shape, strict=True)]

    def share(g: Array, other: Array) -> Array:
        widths = [((whole - part) // 2, (whole - part + 1) // 2) for whole, part in zip(full, g.shape, strict=True)]
        return _convolved(f, np.pad(g, widths), np.flip(conj(other)), "valid")

    return apply(lambda x, y: f(x, y, mode), (a, v), lambda g, y: share(g, y), lambda g, x: share(g, x))


@rule("correlate")
def _correlated(f: Function, /, a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = as_array(a), as_array(v)
    if v.size > a.size:
        return conj(_correlated(f, v, a, mode))[::-1]
    return _convolved(np.convolve, a, conj(v)[::-1], mode)


@rule("signal.correlate2d")
def _correlated_images(f: Function, /, a: Array, v: Array, mode: str = "full") -> Array:
    a, v = as_array(a), as_array(v)
    module = sys.modules[f.__module__.rpartition(".")[0]]
    # SciPy swaps these arguments, and then conjugates the wrong one.
    if mode == "valid" and v.size > a.size and "c" in (a.dtype.kind, v.dtype.kind):
        return NotImplemented
    if mode != "same":
        return _convolved(module.convolve2d, a, np.flip(conj(v)), mode)
    inner = tuple(slice(taps // 2, taps // 2 + extent) for taps, extent in zip(v.shape, a.shape, strict=True))
    return _convolved(module.convolve2d, a, np.flip(conj(v)))[inner]


@rule("ndimage.maximum_filter ndimage.minimum_filter ndimage.median_filter")
def _ranked(f: Function, /, input: Array, size: object = None, footprint: object = None, **options: object) -> Array:
    """Filtering the elements' ranks tells which was chosen."""
    if options.get("output") is not None or "constant" in str(options.get("mode")):
        return NotImplemented
    order = np.argsort(plain(input), None)
    ranks = f(np.argsort(order).reshape(input.shape).astype(float), size, footprint, **options)
    return input.ravel()[order[ranks.astype(np.intp)]]


@rule("signal.correlate")
def _correlated_in_scipy(f: Function, /, a: Array, v: Array, mode: str = "full", *, method: str = "auto") -> Array:
    module = sys.modules[f.__module__.rpartition(".")[0]]
    return _convolved(module.convolve, a, np.flip(conj(as_array(v))), mode)


_PADDING = {"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge"}


@rule("ndimage.correlate ndimage.convolve")
def _filtered(
    f: Function,
    /,
    input: Array,
    weights: Array,
    output: UsersObject = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: object = 0,
) -> Array:
    x, weights = as_array(input), as_array(weights)
    if weights.ndim != x.ndim:
        raise RuntimeError("filter weights array has incorrect shape.")
    before = np.array(weights.shape) // 2 + origin
    widths = np.stack([before, np.array(weights.shape) - 1 - before], 1)
    if f.__name__.startswith("convolve"):
        weights, widths = np.flip(weights), widths[:, ::-1]
    else:
        weights = conj(weights)
    padding: UsersObject = _PADDING.get(mode, mode.removeprefix("grid-"))
    padded = np.pad(x, widths.tolist(), padding, **({"constant_values": cval} if padding == "constant" else {}))
    total: Array = 0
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
    input: Array,
    weights: Array,
    axis: int = -1,
    output: object = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    weights = np.full(weights, 1 / weights) if f.__name__.startswith("uniform") else as_array(weights)
    is_along = np.arange(np.ndim(input)) == axis % np.ndim(input)
    weights = weights.reshape(np.where(is_along, weights.size, 1).tolist())
    return _filtered(f, input, weights, output, mode, cval, origin * is_along)
