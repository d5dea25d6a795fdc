"""Rules for reductions and scans."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from cuops.backends import Array
from cuops.grad import maps
from cuops.grad.maps import cleared, conj
from cuops.grad.memory import for_sums, library_of
from cuops.grad.moving import along
from cuops.grad.stores import as_array, scattered
from cuops.grad.table import rule
from cuops.grad.tape import Function, apply, plain
from cuops.layout import Shape
from cuops.runtime.options import Axes


def _axes_of(a: Array, axis: Axes) -> tuple[Shape, Shape, int]:
    """Return the reduced axes, the result's shape with those kept, and how many elements each result takes."""
    axes = tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)
    shape = tuple(1 if at in axes else extent for at, extent in enumerate(a.shape))
    return axes, shape, math.prod(a.shape[at] for at in axes)


def _with_initial(name: str, result: Array, initial: float | None) -> Array:
    return result if initial is None else getattr(np, name)(result, initial)


@rule("sum mean")
def _summed(
    f: Function,
    /,
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: Array | bool = True,
) -> Array:
    a = as_array(a)
    axes, shape, count = _axes_of(a, axis)
    if where is not True:
        total = np.sum(maps.where(where, a, 0), axis, dtype, keepdims=keepdims)
        counts = np.broadcast_to(where, a.shape).sum(axes, for_sums(total.dtype), keepdims=keepdims)
        return (
            (total / counts).astype(total.dtype, copy=False)
            if f.__name__.endswith("mean")
            else _with_initial("add", total, initial)
        )
    # A count may be too large for 16 bits.
    divisor = np.float32(count) if a.dtype.itemsize == 2 else count
    slope = (lambda g: g.reshape(shape) / divisor) if f.__name__ == "mean" else (lambda g: g.reshape(shape))
    return _with_initial("add", apply(lambda x: f(x, axis, dtype, keepdims=keepdims), (a,), slope), initial)


@rule("max min amax amin nanmax nanmin")
def _extreme(
    f: Function,
    /,
    a: Array,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: Array | bool = True,
) -> Array:
    a = as_array(a if where is True else maps.where(where, a, initial))
    axes, shape, _ = _axes_of(a, axis)

    def slope(g: Array, x: Array, r: Array) -> Array:
        g, is_chosen = g.reshape(shape), x == r.reshape(shape)
        return cleared(g, is_chosen * (g / is_chosen.sum(axes, for_sums(g.dtype), keepdims=True)))

    if not a.size and initial is not None:
        return f(plain(a), axis, keepdims=keepdims, initial=initial)
    result = apply(lambda x: f(x, axis, keepdims=keepdims), (a,), slope)
    name = f.__name__[-3:]
    return _with_initial(f"f{name}" if f.__name__.startswith("nan") else f"{name}imum", result, initial)


@rule("ptp")
def _range(f: Function, /, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@rule("nansum nanprod nancumsum nancumprod")
def _without_nans(f: Function, /, a: Array, *args: object, **options: object) -> Array:
    name = f.__name__.removeprefix("nan")
    return getattr(np, name)(maps.where(np.isnan(a), int("prod" in name), a), *args, **options)


@rule("nanmean nanvar nanstd")
def _among_numbers(f: Function, /, a: Array, *args: object, where: Array | bool = True, **options: object) -> Array:
    summary = _summed if f.__name__ == "nanmean" else _spread
    return summary(f, a := as_array(a), *args, **options, where=~np.isnan(a) & where)


def root(squares: Array) -> Array:
    """The square root of a sum of squares, whose slope at 0 is that of `abs`."""
    return apply(np.sqrt, (squares,), lambda g, r: cleared(g, g * (r != 0) / (2 * r + (r == 0))))


def squared(x: Array) -> Array:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


@rule("var std")
def _spread(
    f: Function,
    /,
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Array | bool = True,
    mean: Array | None = None,
    correction: float = 0,
) -> Array:
    a = as_array(a)
    axes, _, count = _axes_of(a, axis)
    mean = np.mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean
    total = np.sum(squared(a - mean), axis, dtype, keepdims=keepdims, where=where)
    if where is True:
        variance = total / max(float(count - ddof - correction), 0)
    else:
        counts = np.broadcast_to(where, a.shape).sum(axes, for_sums(total.dtype), keepdims=keepdims)
        freedom = counts - ddof - correction
        freedom = np.where(freedom > 0, freedom, np.nan if f.__name__.startswith("nan") else 0)
        variance = (total / freedom).astype(total.dtype, copy=False)
    return root(variance) if f.__name__.endswith("std") else variance


@rule("linalg.norm scipy.linalg.norm")
def _norm(
    f: Function,
    /,
    x: Array,
    ord: float | str | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Array:
    x = as_array(x)
    is_vector = len(_axes_of(x, axis)[0]) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return root(np.sum(squared(x), axis, keepdims=keepdims))
    return _vector_norm(f, x, axis=axis, keepdims=keepdims, ord=ord) if is_vector else NotImplemented


@rule("linalg.vector_norm vector_norm")
def _vector_norm(f: Function, /, x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    if ord == 2:
        return root(np.sum(squared(x), axis, keepdims=keepdims))
    if ord == 0:
        return (x != 0).sum(axis, x.real.dtype, keepdims=keepdims)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    return total ** (1 / ord) if ord < 0 else (total + (total == 0)) ** (1 / ord) * (total != 0)


@rule("distance.cdist")
def _distances(f: Function, /, XA: Array, XB: Array, metric: str = "euclidean") -> Array:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        return NotImplemented
    gaps = as_array(XA).astype(float)[:, None] - as_array(XB)
    total = (abs(gaps) if metric == "cityblock" else gaps**2).sum(-1)
    return root(total) if metric == "euclidean" else total


@rule("distance.pdist")
def _distances_within(f: Function, /, X: Array, metric: str = "euclidean") -> Array:
    found = _distances(f, X, X, metric)
    return found if found is NotImplemented else found[library_of(X).triu_indices(len(X), 1)]


@rule("distance.squareform")
def _square_form(f: Function, /, X: Array) -> Array:
    if X.ndim != 1:
        return X[library_of(X).triu_indices(len(X), 1)]
    return np.pad(X, (1, 0))[f(library_of(X).arange(1, X.size + 1))]


def _before(x: Array, axis: int) -> Array:
    """The product of the elements before each one."""
    first, rest = x[along(axis, slice(1))], x[along(axis, slice(-1))]
    return np.concatenate([np.ones_like(first), np.cumprod(rest, axis)], axis)


@rule("prod")
def _product(
    f: Function,
    /,
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Array | bool = True,
) -> Array:
    a = as_array(a if where is True else maps.where(where, a, 1))
    axes, shape, count = _axes_of(a, axis)
    first = tuple(range(len(axes)))

    def slope(g: Array, x: Array) -> Array:
        # Dividing the product by an element would fail at 0.
        moved = np.moveaxis(x, axes, first)
        rows = moved.reshape((count, *moved.shape[len(axes) :]))
        others = np.moveaxis((_before(rows, 0) * _before(rows[::-1], 0)[::-1]).reshape(moved.shape), first, axes)
        return cleared(g.reshape(shape), g.reshape(shape) * conj(others))

    return apply(lambda x: f(x, axis, dtype, keepdims=keepdims), (a,), slope)


@rule("cumsum cumprod cumulative_sum cumulative_prod")
def _scanned(
    f: Function, /, a: Array, axis: int | None = None, dtype: DTypeLike | None = None, *, include_initial: bool = False
) -> Array:
    a = as_array(a).ravel() if axis is None or not np.ndim(a) else as_array(a)
    at, is_sum = normalize_axis_index(axis or 0, a.ndim), f.__name__.endswith("sum")

    def of_product(g: Array, x: Array) -> Array:
        # Each element's share is its own g, plus the next one's share times that element. Each pass doubles the reach.
        factors, reach = conj(x[along(at, slice(1, None))]), 1
        while reach < x.shape[at]:
            head, tail = along(at, slice(-reach)), along(at, slice(reach, None))
            added = g[head] + cleared(g[tail], factors * g[tail])
            g = np.concatenate([added, g[along(at, slice(-reach, None))]], at)
            factors, reach = factors[head] * factors[tail], 2 * reach
        return cleared(g, g * conj(_before(x, at)))

    slope: Function = (lambda g: np.flip(np.cumsum(np.flip(g, at), at), at)) if is_sum else of_product
    result = apply(lambda x: f(x, axis=at, dtype=dtype), (a,), slope)
    widths = [(int(axis == at), 0) for axis in range(a.ndim)]
    return np.pad(result, widths, constant_values=int(not is_sum)) if include_initial else result


def folded(combine: Function, a: Array, axis: int = 0) -> Array:
    """Return the running results of an associative function. Each pass doubles their reach."""
    at, reach = normalize_axis_index(axis, a.ndim), 1
    while reach < a.shape[at]:
        later = combine(a[along(at, slice(-reach))], a[along(at, slice(reach, None))])
        a, reach = np.concatenate([a[along(at, slice(reach))], later], at), 2 * reach
    return a.copy()


def summed_between(a: Array, indices: Array, axis: int = 0) -> Array:
    """As `add.reduceat`."""
    a, starts = np.moveaxis(as_array(a), axis, 0), np.array(as_array(indices).tolist(), np.intp)
    lengths = np.maximum(np.diff(starts, append=len(a)), 1)
    rows = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    owners = library_of(a).asarray(np.repeat(np.arange(len(starts)), lengths))
    return np.moveaxis(scattered(a[library_of(a).asarray(rows)], owners, (len(starts), *a.shape[1:])), 0, axis)


@rule("median")
def _median(f: Function, /, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    a = as_array(a)
    axes, shape, count = _axes_of(a, axis)
    moved = np.moveaxis(a, axes, range(len(axes)))
    rows = np.sort(moved.reshape((count, *moved.shape[len(axes) :])), 0)
    middle = rows[(count - 1) // 2 : count // 2 + 1].mean(0) + np.where(np.isnan(rows[-1]), plain(rows[-1]), 0)
    return middle.reshape(shape) if keepdims else middle
