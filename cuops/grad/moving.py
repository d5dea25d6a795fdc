"""Rules for the functions that convert, view, rearrange and store."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from cuops.backends import Array
from cuops.functions.factory import PRIMITIVE_OF
from cuops.grad.maps import where
from cuops.grad.memory import is_array, library_of
from cuops.grad.stores import as_array, moved, part_at, scattered, store, view
from cuops.grad.table import rule
from cuops.grad.tape import Function, apply, copied, is_active, plain, seen, unchanged, unread
from cuops.runtime import trees
from cuops.runtime.options import Axes
from cuops.tracing.origins import UsersObject


class Converter:
    """It takes the place of the compiled class by which NumPy's Python functions convert their arguments."""

    def __init__(self, *values: Array) -> None:
        self._values, self.scalar_input = (
            values,
            tuple([not np.ndim(as_array(v)) and not is_array(unread(v)) for v in values]),
        )

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: int) -> Array:
        return as_array(self._values[position])

    def as_arrays(self, *, subok: bool = True, pyscalars: str = "convert_if_no_array") -> tuple[Array, ...]:
        is_kept = pyscalars == "preserve" or (pyscalars != "convert" and not all(self.scalar_input))
        return tuple([v if is_kept and type(unread(v)) in (int, float, complex) else as_array(v) for v in self._values])

    def result_type(self, extra_dtype: DTypeLike | None = None, *, ensure_inexact: bool = False) -> Array:
        extra = [*[extra_dtype] * (extra_dtype is not None), *[1.0] * ensure_inexact]
        return np.result_type(*map(unread, self.as_arrays(pyscalars="preserve")), *extra)

    def wrap(self, array: Array, to_scalar: bool | None = None) -> Array:
        return array[()] if not array.ndim and (all(self.scalar_input) if to_scalar is None else to_scalar) else array


def along(axis: int, index: object) -> tuple[Array, ...]:
    return *[slice(None)] * axis, index


@rule("array asarray fromiter asanyarray ascontiguousarray asfortranarray asarray_chkfinite copy astype asnumpy")
@rule("float16 float32 float64 complex64 complex128 int32 int64 bool")
def _converted(f: Function, /, a: Array | None = None, *args: UsersObject, **options: UsersObject) -> Array:
    a = options.pop("object") if a is None else a
    if isinstance(f, type) and not np.ndim(a):
        return apply(lambda x: f(plain(moved(x, np))), (a,), unchanged)
    if f is np.fromiter:
        return as_array(a).astype((*args, options.get("dtype"))[0])
    a = as_array(a)
    if not is_active(a):
        return f(a, *args, **options)
    found = view(lambda x: f(x, *args, **options), a)
    return apply(lambda x: f(x, *args, **options), (a,), unchanged) if found is None else found


@rule("reshape ravel transpose permute_dims matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip")
@rule("fliplr flipud rot90 broadcast_to diag diagonal as_strided sliding_window_view")
def _viewed(f: Function, /, a: Array, *args: object, **options: object) -> Array:
    options, must_copy = {name: value for name, value in options.items() if name != "copy"}, options.get("copy")
    if not must_copy and (found := view(lambda x: f(x, *args, **options), a)) is not None:
        return found
    order = options.get("order") or next((arg for arg in args if type(arg) is str), "C")
    dense = apply(lambda x: x.copy(order), (as_array(a),), unchanged)
    found = view(lambda x: f(x, *args, **options), dense)
    return _gathered(f, a, *args, **options) if found is None else found


@rule("real imag")
def _part(f: Function, /, val: Array) -> Array:
    # cuops' functions give a copy, and the libraries' a view.
    if f in PRIMITIVE_OF:
        return copied(_part(getattr(np, f.__name__), val))
    if not np.iscomplexobj(unread(val)):
        return val if f.__name__ == "real" else f(plain(val))
    found: Array = view(f, val)
    return found if is_array(unread(val)) else found[()]


@rule("broadcast_arrays")
def _broadcast(f: Function, /, *arrays: Array, subok: bool = False) -> Array:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in map(as_array, arrays))


@rule("broadcast")
def _common_shape(f: Function, /, *arrays: Array) -> Array:
    """NumPy's own object would hand the elements out."""
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return SimpleNamespace(shape=shape, ndim=len(shape), size=math.prod(shape))


@rule("linspace")
def _spaced(f: Function, /, start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    span = as_array(stop) - as_array(start)
    shares = f(0, 1, num, endpoint, dtype=span.dtype)
    return start + shares.reshape(-1, *[1] * span.ndim) * moved(span, library_of(shares))


@rule("tile repeat take take_along_axis tril triu diagflat delete resize embedding_lookup")
def _gathered(f: Function, /, a: Array, *args: object, **options: object) -> Array:
    """Doing the same to the elements' numbers tells where each came from. Number 0 stands for a zero."""
    a = as_array(a)
    shape, size, library = a.shape, a.size, library_of(a)

    def slope(g: Array, y: Sequence[object], z: Mapping[str, object]) -> Array:
        numbers = f(library.arange(1, size + 1, dtype=float).reshape(shape), *y, **z)
        return scattered(g, library.asarray(numbers).astype(np.intp), (size + 1,))[1:].reshape(shape)

    return apply(lambda x, y, z: f(x, *y, **z), (a, args, options), slope)


@rule("pad")
def _padded(f: Function, /, array: Array, pad_width: UsersObject, mode: str = "constant", **options: object) -> Array:
    if mode in ("edge", "wrap", "reflect", "symmetric") and options.get("reflect_type", "even") == "even":
        return _gathered(f, array, pad_width, mode)
    if (
        mode != "constant"
        or type(pad_width) is dict
        or not is_active(array)
        or is_active(options.get("constant_values"))
    ):
        return NotImplemented
    before = np.broadcast_to(pad_width, (array.ndim, 2))[:, 0]
    inner = tuple(slice(start, start + extent) for start, extent in zip(before, array.shape, strict=True))
    return apply(lambda x, y, z: f(x, y, **z), (array, pad_width, options), lambda g: g[inner], is_map=True)


@rule("roll")
def _rolled(f: Function, /, a: Array, shift: int | Sequence[int], axis: Axes = None) -> Array:
    back = np.negative(shift).tolist()
    back = tuple(back) if type(back) is list else back
    return apply(lambda x, y: f(x, y, axis), (as_array(a), shift), lambda g: np.roll(g, back, axis), is_map=True)


@rule("fft.fftshift fft.ifftshift")
def _shifted(f: Function, /, x: Array, axes: Axes = None) -> Array:
    inverse = np.fft.ifftshift if f.__name__ == "fftshift" else np.fft.fftshift
    return apply(lambda x: f(x, axes), (as_array(x),), lambda g: inverse(g, axes))


@rule("concatenate concat")
def _joined(f: Function, /, arrays: Iterable[Array], axis: int | None = 0, **options: object) -> Array:
    parts = [as_array(part).ravel() if axis is None else as_array(part) for part in arrays]
    at = normalize_axis_index(axis or 0, parts[0].ndim)
    edges = itertools.pairwise([0, *itertools.accumulate(part.shape[at] for part in parts)])
    slopes = [part_at(along(at, slice(*edge))) for edge in edges]
    return apply(lambda *parts: f(parts, at, **options), parts, *slopes)


@rule("append")
def _appended(f: Function, /, arr: Array, values: Array, axis: int | None = None) -> Array:
    return _joined(np.concatenate, (arr, values), axis)


@rule("split array_split")
def _split(f: Function, /, ary: Array, indices_or_sections: object, axis: int = 0) -> Array:
    numbers = getattr(np, f.__name__)(np.arange(ary.shape[axis]), indices_or_sections)
    return [ary[along(axis % ary.ndim, slice(part[0], part[-1] + 1) if part.size else slice(0))] for part in numbers]


@rule("stack")
def _stacked(f: Function, /, arrays: Iterable[Array], axis: int = 0, **options: object) -> Array:
    parts = [as_array(part) for part in arrays]
    at = normalize_axis_index(axis, parts[0].ndim + 1)
    slopes = [part_at(along(at, position)) for position in range(len(parts))]
    return apply(lambda *parts: f(parts, at, **options), parts, *slopes)


@rule("block")
def _blocked(f: Function, /, arrays: object) -> Array:
    def depth_of(part: object) -> int:
        return 1 + depth_of(part[0]) if type(part) is list else 0

    def joined(part: UsersObject, depth: int) -> Array:
        if depth:
            return _joined(np.concatenate, [joined(inner, depth - 1) for inner in part], -depth)
        return as_array(part).reshape((1,) * (rank - np.ndim(part)) + np.shape(part))

    rank = f(trees.mapped(plain, arrays)).ndim
    return joined(arrays, depth_of(arrays)).copy()


@rule("choose")
def _picked(f: Function, /, a: Array, choices: Array, *, mode: str = "raise") -> Array:
    result = choices[0]
    numbers = f(plain(a), library_of(a).arange(len(choices)), mode=mode)
    for number, choice in enumerate(choices):
        result = where(numbers == number, choice, result)
    return result


@rule("unique")
def _distinct(f: Function, /, ar: Array, return_index: bool = False, *args: object, **options: object) -> Array:
    if options.get("axis") is not None or len(args) > 2:
        return NotImplemented
    _, first, *others = f(plain(ar), True, *args, **options)
    results = ar.ravel()[first], *[first] * return_index, *others
    return results if len(results) > 1 else results[0]


def drawn(method: UsersObject, /, *args: object, **options: object) -> Array:
    """A draw is a fixed one, moved and scaled. Return NotImplemented for a distribution of another kind."""
    names = {"uniform": ("low", "high"), **dict.fromkeys(("normal", "laplace", "gumbel"), ("loc", "scale"))}
    if method.__name__ not in names:
        return NotImplemented
    keys = (*names[method.__name__], "size")
    given = dict(zip(keys, (0.0, 1.0, None), strict=True)) | dict(zip(keys, args, strict=False)) | options
    start, scale, size = as_array(given[keys[0]]), as_array(given[keys[1]]), given["size"]
    scale = scale - start if method.__name__ == "uniform" else scale
    if (scale < 0).any():
        return NotImplemented
    return start + scale * method(size=np.broadcast_shapes(start.shape, scale.shape) if size is None else size)


@rule("where")
def _chosen(f: Function, /, condition: Array, *choices: Array) -> Array:
    return where(plain(condition), *choices) if choices else f(plain(condition))


@rule("clip")
def _clipped(f: Function, /, a: Array, a_min: object = None, a_max: object = None, **bounds: UsersObject) -> Array:
    low, high = bounds.pop("min", a_min), bounds.pop("max", a_max)
    a = a if low is None else np.maximum(a, low, **bounds)
    return +a if high is None else np.minimum(a, high, **bounds)


@rule("full full_like")
def _filled(f: Function, /, like: object, fill_value: Array, *args: object, **options: object) -> Array:
    fill_value = as_array(fill_value) if type(fill_value) in (tuple, list) else fill_value
    result = f(plain(like), plain(fill_value), *args, **options)
    if is_active(fill_value):
        store(result, ..., fill_value)
    return seen(result)


@rule("copyto")
def copied_to(f: Function, /, dst: Array, src: Array, casting: str = "same_kind", where: object = True) -> None:
    src = as_array(src) if type(src) in (tuple, list) else src
    if casting != "unsafe" and not np.can_cast(np.result_type(unread(src), dst.dtype), dst.dtype, "same_kind"):
        raise TypeError(f"Cannot cast {np.result_type(unread(src))} to {dst.dtype} according to the rule {casting!r}")
    store(dst, ..., src if where is True else _chosen(f, where, src, dst))


@rule("fill")
def _fill(f: Function, /, dst: Array, value: Array) -> Array:
    store(dst, ..., value)
    return dst


@rule("putmask place put")
def _put(f: Function, /, a: Array, chosen: Array, values: Array, *args: object, **options: object) -> None:
    values = as_array(values)
    library = library_of(a)
    numbers = library.full(a.shape, -1)
    f(numbers, plain(chosen), library.arange(values.size).reshape(values.shape), *args, **options)
    store(a, numbers >= 0, moved(values, library).ravel()[numbers[numbers >= 0]])


@rule("sort partition")
def _sorted(f: Function, /, a: Array, *args: object, **options: UsersObject) -> Array:
    a = as_array(a)
    axis = options.get("axis", (*args[f.__name__ == "partition" :], -1)[0])
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    if f.__name__ == "sort":
        order = np.argsort(plain(a), axis, kind="stable")
        return np.take_along_axis(a, np.flip(order, axis) if options.get("descending") else order, axis)
    # `argpartition` may leave another order than `partition` does, so the two results are matched by rank.
    ranks = np.argsort(np.argsort(f(plain(a), (*args, options.get("kth"))[0], axis), axis), axis)
    return np.take_along_axis(a, np.take_along_axis(np.argsort(plain(a), axis), ranks, axis), axis)


@rule("topk")
def _top(f: Function, /, x: Array, k: int, axis: int = -1, **options: object) -> Array:
    indices = f(plain(x), k, axis, **options)[1]
    return np.take_along_axis(x, indices, axis), indices


@rule("bincount")
def _counted(f: Function, /, x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    return apply(lambda weights, x: f(x, weights, minlength), (weights, as_array(x)), lambda g, y: g[y])


@rule("interp")
def _interpolated(f: Function, /, x: Array, xp: Array, fp: Array, left: object = None, right: object = None) -> Array:
    x, xp, fp = map(as_array, (x, xp, fp))
    at = np.clip(np.searchsorted(plain(xp), plain(x), "right") - 1, 0, max(xp.size - 2, 0))
    after = np.minimum(at + 1, xp.size - 1)
    width = xp[after] - xp[at]
    inside = fp[at] + (x - xp[at]) * ((fp[after] - fp[at]) / (width + (width == 0)))
    inside = where(x == xp[-1], fp[-1], inside)
    inside = where(x < xp[0], fp[0] if left is None else left, inside)
    result = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return result.astype(np.result_type(result.dtype, float), copy=False)[()]


@rule("angle")
def _angle(f: Function, /, z: Array, deg: bool = False) -> Array:
    return np.arctan2(z.imag, z.real) * (180 / math.pi if deg else 1)


@rule("divmod")
def _quotient_and_remainder(f: Function, /, x: Array, y: Array) -> Array:
    return x // y, x % y


@rule("modf")
def _fraction_and_whole(f: Function, /, x: Array) -> Array:
    return x - np.trunc(x), np.trunc(x)


@rule("frexp")
def _mantissa_and_exponent(f: Function, /, x: Array) -> Array:
    exponent = f(plain(x))[1]
    return np.ldexp(x, -exponent), exponent


@rule("sign")
def _sign(f: Function, /, x: Array) -> Array:
    return x / (abs(x) + (x == 0)) if np.iscomplexobj(unread(x)) else f(plain(x))
