"""Reading and writing ``x[index]`` of a traced array."""

import operator

import numpy as np

from cuops import dtypes
from cuops.functions import copies, selection
from cuops.primitives.by_index import MOST_INDEX_ARRAYS, SUBSCRIPT, SubscriptOptions
from cuops.tracing.arrays import Traced, as_scalar, as_symbol
from cuops.tracing.symbols import TracedNumber


def get_item(array: Traced, index: object) -> Traced:
    parts = index if isinstance(index, tuple) else (index,)
    if any(map(_is_index_array, parts)):
        return _gathered(array, parts)
    view = _sliced(array, _basic(array, parts))
    if view._shape or any(part is ... for part in parts) or not array.trace.has_scalars:
        return view
    element = view.copied()
    element._is_scalar, element._source = True, view
    return element


def set_item(array: Traced, index: object, value: object) -> None:
    if isinstance(index, Traced) and index.dtype == dtypes.BOOL and not getattr(value, "ndim", 0):
        if index._shape != array._shape[: index.ndim]:
            raise IndexError(f"a mask of shape {index._shape} does not match an array of shape {array._shape}")
        mask = index[(..., *[None] * (array.ndim - index.ndim))]
        array.write(selection.where(mask, copies.astype(as_symbol(array.trace, value), array.dtype), array).read())
        return
    target = _sliced(array, _basic(array, index))
    # ``x[i] += y`` ends by assigning the view to itself.
    if not target.is_same_view(value):
        copies.copyto(target, value, "unsafe")


def _gathered(array: Traced, parts: tuple[object, ...]) -> Traced:
    """Beside an array, an integer counts as one too when NumPy decides where their axes go."""
    advanced = [n for n, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))]
    basic = _basic(array, tuple(slice(None) if _is_index_array(part) else part for part in parts))
    view, arrays = _sliced(array, basic), [n for n in advanced if _is_index_array(parts[n])]
    if len(arrays) > MOST_INDEX_ARRAYS:
        array.trace.refuse(f"at most {MOST_INDEX_ARRAYS} arrays can index one", "combine them into a flat index")
    axes_of = [int(part is None or isinstance(part, slice)) for part in basic]
    axes_of = [view.ndim - sum(axes_of) if part is ... else count for part, count in zip(basic, axes_of, strict=True)]
    start = sum(axes_of[: advanced[0]]) if advanced[-1] - advanced[0] < len(advanced) else 0
    indices = [*(parts[n] for n in arrays), *[None] * (MOST_INDEX_ARRAYS - len(arrays))]
    indexed = tuple(sum(axes_of[:n]) for n in arrays)
    # CuPy wraps an index that is out of range around, and never waits.
    mode = ("raise", True) if array.trace.has_scalars else ("wrap", False)
    result: Traced = SUBSCRIPT.call(SubscriptOptions(indexed, start, *mode), view, *indices)
    return as_scalar(result)  # type: ignore[no-any-return]


def _sliced(array: Traced, parts: tuple[object, ...]) -> Traced:
    # With an ellipsis, NumPy gives a view and never a scalar.
    return array.viewed(operator.itemgetter(parts if any(part is ... for part in parts) else (*parts, ...)))


def _basic(array: Traced, index: object) -> tuple[object, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if isinstance(part, slice):
            # A traced number refuses this.
            part.indices(0)
        elif isinstance(part, TracedNumber):
            operator.index(part)
        elif not (part is None or part is ... or (issubclass(type(part), int | np.integer) and type(part) is not bool)):
            array.trace.refuse(
                "a fused function can index only with constant integers, slices, None and ..., read by arrays of "
                "integers, and assign a number to x[mask]",
                "choose elements with cuops.where, and add to them with cuops.index_add",
            )
    return parts


def _is_index_array(part: object) -> bool:
    return isinstance(part, Traced) and part.dtype.kind in "iu"
