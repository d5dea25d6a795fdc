"""The twins of functions that are a few other operations. Where it can, the library's own source runs on stand-ins."""

import functools
import operator
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.functions import elementary, reductions, selection
from cuops.runtime.trees import leaves_of
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_array, as_arrays, as_scalar, trace_among
from cuops.tracing.makers import MAKERS
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import has_symbols
from cuops.tracing.trace import Trace


class _Library:
    """What a library's source finds under a module's name while it runs on stand-ins."""

    def __init__(self, trace: Trace, module: ModuleType) -> None:
        self._trace, self._module = trace, module

    def __getattr__(self, name: str) -> object:
        # Under `fuse`, the module itself would hand out wrappers.
        return _translated(self._trace, ModuleType.__getattribute__(self._module, name))


def _translated(trace: Trace, value: object) -> UsersObject:
    """Return what takes the place of a global of the library's. NumPy's other functions find their twins unaided."""
    name = getattr(value, "__name__", None)
    if isinstance(value, ModuleType) and name in ("numpy", "cupy"):
        return _Library(trace, value)
    if name in ("asarray", "asanyarray"):
        return lambda a, dtype=None: trace.twin_named("asarray")(as_array(trace, a), dtype)
    if name == "_weights_are_valid":
        return _on_stand_ins(trace, value)
    if type(value) is FunctionType and value.__module__.startswith("cupy.") and name in vars(trace.library):
        return lambda *args, **kwargs: (trace.twin_of(value) if has_symbols(args) else value)(*args, **kwargs)
    return value


def _on_stand_ins(trace: Trace, original: object) -> Callable[..., UsersObject]:
    source: UsersObject = getattr(original, "__wrapped__", original)
    codes = [source.__code__, *(inner for inner in source.__code__.co_consts if isinstance(inner, CodeType))]
    used = {name for code in codes for name in code.co_names}
    names = {name: _translated(trace, value) if name in used else value for name, value in source.__globals__.items()}
    function = FunctionType(source.__code__, names, source.__name__, source.__defaults__)
    function.__kwdefaults__ = source.__kwdefaults__
    return function


def _check_exact(arrays: Sequence[Traced], kinds: str = "biufc") -> None:
    """A trace's steps round, and lay out their results, as the library's do only for such operands."""
    orders = {tuple(views.axes_of_copy(x._layout.squeezed(), x.itemsize, "K")) for x in arrays if x.ndim > 1}
    if len({order for order in orders if len(order) > 1}) > 1:
        arrays[0].trace.leave_to_library("the library chooses the order of this result")
    for array in arrays:
        if dtypes.computed(array.dtype) != array.dtype or array.dtype.kind not in kinds:
            array.trace.leave_to_library(f"the library rounds each step in {array.dtype} in its own way")


def _in_librarys_order(result: object) -> CallersArray:
    """The result of CuPy's arithmetic is always in C order."""
    if isinstance(result, Traced) and not result.trace.has_scalars:
        return result.converted(result.dtype, "C", copy=False)
    return result


def _from_source(name: str, kinds: str, *, is_in_cupy: bool = True) -> Callable[..., CallersArray]:
    """`kinds` are those of the dtypes in which its steps have the library's bits."""

    def twin(*args: object, **kwargs: object) -> CallersArray:
        trace = trace_among(leaves := leaves_of((args, kwargs)))
        _check_exact([leaf for leaf in leaves if isinstance(leaf, Traced)], kinds)
        if not (is_in_cupy or trace.has_scalars):
            trace.leave_to_library(f"CuPy has a kernel of its own for {name}")
        result = _on_stand_ins(trace, getattr(trace.library if is_in_cupy else np, name))(*args, **kwargs)
        if name == "gradient" or any(result is leaf for leaf in leaves):
            return result
        if isinstance(result, tuple):
            trace.leave_to_library("one of its results may be a number")
        return _in_librarys_order(result)

    return twin


def _repeated(array: Traced, counts: Sequence[int], *, each_element: bool) -> Traced:
    """Repeat each axis, either element by element or as a whole."""
    if any(operator.index(count) < 0 for count in counts):
        raise ValueError(f"a number of repeats is negative: {list(counts)}")
    pairs = list(zip(array.shape, counts, strict=True))
    index = (slice(None), None) if each_element else (None, slice(None))
    shape = [extent for pair in pairs for extent in (pair if each_element else pair[::-1])]
    copies = array[(*index * array.ndim, ...)].viewed(lambda phantom: np.broadcast_to(phantom, shape))
    repeated: Traced = copies.reshape([extent * count for extent, count in pairs], copy=True)
    return repeated


def _tile(A: Traced, reps: UsersObject) -> Traced:
    counts = [*reps] if np.iterable(reps) else [reps]
    array = A.trace.twin_named("array")(A, copy=None, ndmin=len(counts))
    if all(count == 1 for count in counts):
        copy: Traced = array.copy("K")
        return copy
    return _repeated(array, [1] * (array.ndim - len(counts)) + counts, each_element=False)


def _repeat(a: object, repeats: int, axis: int | None = None) -> Traced:
    (array,) = as_arrays(a)
    if np.iterable(repeats):
        array.trace.refuse("repeat can be fused only with one number of repeats", "index with an array instead")
    array = array.reshape(-1) if axis is None else array
    along = normalize_axis_index(axis or 0, array.ndim)
    return _repeated(array, [repeats if other == along else 1 for other in range(array.ndim)], each_element=True)


def _triangle(m: Traced, k: int, *, is_lower: bool) -> CallersArray:
    is_below = MAKERS["tri"](m.trace, *m.shape[-2:], k=k - (not is_lower), dtype=bool)
    zero = m.dtype.type(0)
    return _in_librarys_order(selection.where(is_below, *((m, zero) if is_lower else (zero, m))))


def _diag(v: Traced, k: int = 0) -> CallersArray:
    if v.ndim == 2:
        return v.diagonal(k) if v.trace.has_scalars else v.diagonal(k).copy()
    if v.ndim != 1:
        raise ValueError(f"diag: v must have 1 or 2 axes, not {v.ndim}")
    if k:
        v.trace.refuse("diag of a vector can be fused only with k=0", "call it outside")
    return _in_librarys_order(selection.where(MAKERS["eye"](v.trace, len(v), dtype=bool), v, v.dtype.type(0)))


def _ediff1d(ary: Traced, to_end: object = None, to_begin: object = None) -> CallersArray:
    trace, flat = ary.trace, ary.reshape(-1)
    _check_exact([ary])
    if to_end is None and to_begin is None:
        return flat[1:] - flat[:-1]
    given = [piece for piece in (to_begin, flat[1:] - flat[:-1], to_end) if piece is not None]
    pieces = [as_array(trace, piece) for piece in given] if trace.has_scalars else as_arrays(*given)
    return trace.twin_named("concatenate")(pieces, None, dtype=ary.dtype)


def _polyval(p: object, x: object) -> CallersArray:
    trace = trace_among((x, *leaves_of(p)))
    points = as_array(trace, x)
    coefficients = p if isinstance(p, Traced) else np.asarray(p)
    if not trace.has_scalars or np.ndim(coefficients) != 1 or "c" in (points.dtype.kind, coefficients.dtype.kind):
        trace.leave_to_library("the library has its own way to evaluate this polynomial")
    _check_exact([points, p] if isinstance(p, Traced) else [points])
    start = trace.twin_named("zeros_like")(points)
    return functools.reduce(lambda total, coefficient: total * points + coefficient, coefficients, start)


def _norm(x: Traced, ord: UsersObject = None, axis: UsersObject = None, keepdims: bool = False) -> CallersArray:
    if isinstance(axis, list):
        raise TypeError("norm: axis must be None, an integer or a tuple of integers")
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    is_of_vectors = len(axes) == 1 and not isinstance(ord, str)
    if not (is_of_vectors or (len(axes) == 2 and ord in (None, "fro", "f")) or (axis is None and ord is None)):
        x.trace.refuse("only norms of vectors and the Frobenius norm can be fused", "call it outside")
    _check_exact([x])
    if ord not in (None, "fro", "f", 1, 2):
        x.trace.leave_to_library("the library has its own rules for this norm")
    floats = x if dtypes.kind_of(x.dtype) in "fc" else x.astype(float)
    power = ord if is_of_vectors and ord is not None else 2
    if power == 2 and len(axes) == x.ndim and x.dtype.kind != "c" and not keepdims:
        return as_scalar(elementary.sqrt(x.trace.twin_named("vdot")(floats, floats)))
    # The libraries square, sum and take the root in turn.
    x.trace.library_passes = 3
    norm = as_scalar(reductions.vector_norm(floats, axis=axes, keepdims=keepdims, ord=power))
    return _in_librarys_order(norm)


def _ptp(a: Traced, axis: object = None, out: object = None, keepdims: bool = False) -> CallersArray:
    _check_exact([a], "iuf")
    if out is not None:
        a.trace.leave_to_library("the library keeps the maximum in out")
    largest, smallest = a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims)
    spread = a.trace.twin_named("subtract")(largest, smallest, out)
    return spread if out is not None else _in_librarys_order(spread)


def outer_by(function: Callable[..., CallersArray], a: object, b: object, /, **options: object) -> CallersArray:
    """The twin of a ufunc's `outer`, where `function` is that of the ufunc."""
    first, second = as_arrays(a, b)
    if options:
        first.trace.leave_to_library("it is given options")
    return function(first[(..., *[None] * second.ndim)], second, **options)


# Each twin has its number of operands, and about how often the libraries go over the elements for it.
COMPOUNDS: dict[str, tuple[Callable[..., CallersArray], int, int]] = {
    "diff": (_from_source("diff", "biufc"), 1, 1),
    "gradient": (_from_source("gradient", "iuf"), 1, 3),
    "trapezoid": (_from_source("trapezoid", "iuf"), 1, 4),
    "average": (_from_source("average", "biuf"), 1, 1),
    "isclose": (_from_source("isclose", "biuf", is_in_cupy=False), 1, 9),
    "tile": (_tile, 1, 1),
    "repeat": (_repeat, 1, 1),
    "diag": (_diag, 1, 1),
    "tril": (lambda m, k=0: _triangle(m, k, is_lower=True), 1, 2),
    "triu": (lambda m, k=0: _triangle(m, k, is_lower=False), 1, 2),
    "ediff1d": (_ediff1d, 1, 1),
    "polyval": (_polyval, 1, 6),
    "norm": (_norm, 1, 1),
    "ptp": (_ptp, 1, 1),
}
