"""Reading and writing ``x[index]`` of a traced array."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cuops import dtypes, layout
from cuops.backends import CallersArray
from cuops.functions import copies, indexing, selection
from cuops.graph.expression import Expression
from cuops.graph.nodes import order_of
from cuops.layout import Shape
from cuops.primitives import by_index
from cuops.tracing.arrays import Traced, as_array, as_scalar, new_array
from cuops.tracing.assignment import as_assigned, as_filled, assign, type_of
from cuops.tracing.masks import Masked, spread
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import TracedNumber, checked
from cuops.tracing.trace import Trace

# Each entry of a list becomes a slice. With more, a kernel takes too long to compile.
_MOST_LISTED = 16
# With this many elements in a row and in all, sorting the indices takes less time than NumPy's loop over the elements.
_LEAST_ADDED_ROW, _LEAST_ADDED = 4, 1 << 14


class Subscript(NamedTuple):
    """An index with arrays or lists. `view` is what its other parts leave, with the axes that those index first."""

    view: Traced
    indices: list[UsersObject]  # all of them traced arrays, or all of them NumPy's
    shape: Shape  # of the indices, broadcast
    start: int  # where their axes go among the others

    @property
    def others(self) -> Shape:
        return self.view._shape[len(self.indices) :]

    @property
    def result_shape(self) -> Shape:
        return (*self.others[: self.start], *self.shape, *self.others[self.start :])

    @property
    def is_listed(self) -> bool:
        return not isinstance(self.indices[0], Traced)

    def entries(self) -> list[Traced]:
        """The view for each entry of the lists, in C order."""
        return [_sliced(self.view, entry) for entry in np.broadcast(*self.indices)]

    def positions(self) -> list[Expression]:
        """The arrays, within their axes."""
        trace = self.view.trace
        return [
            by_index.within(index.expression(f"index {number}"), count, *library_mode(trace))
            for number, (index, count) in enumerate(zip(self.indices, self.view._shape, strict=False))
        ]

    def by_entry(self, value: object) -> Traced:
        """What is assigned, broadcast, with the first axis running over the entries."""
        array = _without_extra_axes(as_array(self.view.trace, value), len(self.result_shape))
        count, start = len(self.shape), self.start
        array = array.viewed(lambda array: np.broadcast_to(array, self.result_shape))
        array = array.viewed(lambda array: np.moveaxis(array, range(start, start + count), range(count)))
        return array.reshape(math.prod(self.shape), *self.others)


def library_mode(trace: Trace) -> tuple[indexing.Mode, bool]:
    """What to do with an index that is out of range, and whether to wait for a check. CuPy wraps it around."""
    return ("raise", True) if trace.has_scalars else ("wrap", False)


def get_item(array: Traced, index: object) -> Traced | Masked:
    parts = _parts_of(array.trace, index)
    if any(map(_is_mask, parts)):
        view, mask, axis = _under_mask(array, parts)
        if axis:
            array.trace.refuse("a fused function can read x[mask] only along the first axes", "move those to the front")
        return Masked.of(view, mask)
    if any(map(_is_advanced, parts)):
        result = _gathered(subscript_of(array, parts))
        return result if any(part is ... for part in parts) else as_scalar(result)
    view = _sliced(array, parts)
    if not _is_element(view, parts):
        return view
    element = view.copied()
    element._is_scalar, element._source = True, view
    return element


def set_item(array: Traced, index: object, value: object) -> None:
    trace = array.trace
    parts = _parts_of(trace, index)
    if array._is_scalar:
        raise TypeError(f"an element of {array.dtype} is a number, and has no items to set")
    if any(map(_is_mask, parts)):
        view, mask, axis = _under_mask(array, parts)
        following = view.ndim - axis - mask.ndim
        # Behind other axes, an array's first axis need not be the mask's.
        whole = spread(trace, value, mask.read(), following + 1) if not axis else value
        if axis and (isinstance(value, Masked) or getattr(value, "ndim", 0) > following):
            trace.refuse("a fused function can assign an array to x[mask] only along the first axes", "use cuops.where")
        assign(view, whole, mask[(..., *[None] * following)])
    elif any(map(_is_advanced, parts)):
        subscript = subscript_of(array, parts)
        if not subscript.result_shape and getattr(value, "ndim", 0) > 0:
            trace.leave_to_library("an array is assigned to one element")
        _scatter(subscript, as_assigned(trace, value, array.dtype))
    # ``x[i] += y`` ends by assigning the view to itself.
    elif not (target := _sliced(array, parts)).is_same_view(value):
        if _is_element(target, parts) and getattr(value, "ndim", 0) > 0:
            trace.leave_to_library("an array is assigned to one element")
        assign(target, as_filled(target, value))


def _without_extra_axes(array: Traced, rank: int) -> Traced:
    return array.viewed(lambda array: array.squeeze(tuple(range(array.ndim - rank))))


def _gathered(subscript: Subscript) -> Traced:
    view, indices, shape, start = subscript
    trace, count, rank = view.trace, len(indices), len(subscript.result_shape)
    if all(getattr(index, "_is_scalar", False) for index in indices) and subscript.others:
        trace.leave_to_library("NumPy gives a view for an index that is a number")
    if subscript.is_listed:
        pieces = [entry.viewed(lambda array: np.expand_dims(array, start)) for entry in subscript.entries()]
        result: Traced = trace.twin_named("concatenate")(pieces, start).reshape(subscript.result_shape)
    else:
        result = new_array(trace, by_index.subscript(view.expression(), subscript.positions(), start).node)
    # NumPy makes the indices' axes the slowest, wherever they stand, and keeps the order of the others.
    follows_indices = not subscript.is_listed and math.prod(subscript.others) == 1
    leading = order_of([index.read() for index in indices] if follows_indices else [], len(shape))
    others = sorted(range(view.ndim - count), key=lambda axis: -abs(view._layout.strides[count + axis]))
    order = [*(start + axis for axis in leading), *(axis + len(shape) * (axis >= start) for axis in others)]
    return result.arranged(order if trace.has_scalars else range(rank))


def _scatter(subscript: Subscript, value: Traced) -> None:
    """Of the values for a repeated index, the last is kept. `value` is a new array."""
    view, values = subscript.view, subscript.by_entry(value)
    if subscript.is_listed:
        for number, entry in enumerate(subscript.entries()):
            assign(entry, values[number, ...])
        return
    view.trace.leave_to_library("the library stores by index without sorting")
    counts = view._shape[: len(subscript.indices)]
    flat = by_index.flat_index(subscript.positions(), counts)
    if flat.node.size and math.prod(view._shape):
        last = new_array(view.trace, by_index.last_entries(flat, math.prod(counts)).node).reshape(counts)
        has_entry = (last >= 0)[(..., *[None] * len(subscript.others))]
        view.write(selection.where(has_entry, indexing.take(values, last, 0, check=False), view).read())


def add_at(a: Traced, indices: object, b: object) -> None:
    """The twin of `numpy.add.at`."""
    trace = a.trace
    parts = _parts_of(trace, indices)
    if any(map(_is_mask, parts)) or not any(map(_is_advanced, parts)):
        # No element can repeat.
        trace.leave_to_library("add.at is given no array of integers")
        a[parts] += b
        return
    subscript = subscript_of(a, parts)
    view, counts = subscript.view, subscript.view._shape[: len(subscript.indices)]
    is_exact = type_of(trace, b) == a.dtype and a.dtype != dtypes.FLOAT16 and a.dtype.kind != "b"
    pays = math.prod(subscript.others) >= _LEAST_ADDED_ROW and math.prod(subscript.result_shape) >= _LEAST_ADDED
    if not (trace.has_scalars and is_exact and pays):
        trace.leave_to_library("the library adds by index without sorting")
    if subscript.is_listed:
        for entry, value in zip(subscript.entries(), subscript.by_entry(copies.copy(b)), strict=True):
            entry += value
        return
    flat = new_array(trace, by_index.flat_index(subscript.positions(), counts).node)
    rows = view.reshape(math.prod(counts), *subscript.others)
    values = subscript.by_entry(b) if getattr(b, "ndim", 0) else b
    by_index.INDEX_ADD.call(by_index.IndexOptions(0, None, False), rows, flat, values)
    # The reshape may have made a copy.
    view[...] = rows.reshape(view._shape)


def subscript_of(array: Traced, parts: Sequence[UsersObject]) -> Subscript:
    """Beside an array, an integer counts as one too when NumPy decides where their axes go."""
    trace, arrays = array.trace, [n for n, part in enumerate(parts) if _is_advanced(part)]
    advanced = [n for n, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))]
    view, axes = _with_axes(array, [slice(None) if n in arrays else part for n, part in enumerate(parts)])
    indices = [parts[n] for n in arrays]
    try:
        shape = layout.broadcast_shapes(
            [("an index", index._shape if isinstance(index, Traced) else index.shape) for index in indices]
        )
    except ValueError as error:
        raise IndexError(f"indexing: {error}") from None
    if len({isinstance(index, Traced) for index in indices}) > 1:
        trace.refuse("a fused function cannot index by a list and an array at once", "pass the list as an array")
    if not isinstance(indices[0], Traced) and math.prod(shape) > _MOST_LISTED:
        trace.leave_to_library("the list of indices is long")
    moved = view.viewed(lambda array: np.moveaxis(array, [axes[n] for n in arrays], range(len(arrays))))
    return Subscript(moved, indices, shape, axes[advanced[0]] if advanced[-1] - advanced[0] < len(advanced) else 0)


def _under_mask(array: Traced, parts: Sequence[UsersObject]) -> tuple[Traced, Traced, int]:
    """Return the view that the other parts leave, the mask, and the first of the view's axes that it covers."""
    at, *others = (n for n, part in enumerate(parts) if _is_advanced(part))
    mask = parts[at]
    if others:
        array.trace.refuse("a mask must be the only array in its index", "use cuops.where")
    # A mask with no axes adds one.
    covered = [slice(None) if mask.ndim else None] * max(mask.ndim, 1)
    view, axes = _with_axes(array, [*parts[:at], *covered, *parts[at + 1 :]])
    mask = mask if mask.ndim else mask[None]
    if mask._shape != view._shape[axes[at] : axes[at] + mask.ndim]:
        raise IndexError(f"a mask of shape {mask._shape} does not match an array of shape {array._shape}")
    return view, mask, axes[at]


def _with_axes(array: Traced, parts: Sequence[object]) -> tuple[Traced, list[int]]:
    """Return the view for basic parts, and for each part how many of the view's axes come before it."""
    view, counts = _sliced(array, parts), [int(part is None or isinstance(part, slice)) for part in parts]
    counts = [view.ndim - sum(counts) if part is ... else count for part, count in zip(parts, counts, strict=True)]
    return view, [sum(counts[:n]) for n in range(len(parts))]


def _sliced(array: Traced, parts: Sequence[object]) -> Traced:
    # With an ellipsis, NumPy gives a view and never a scalar.
    return array.viewed(operator.itemgetter(tuple(parts) if any(part is ... for part in parts) else (*parts, ...)))


def _is_element(view: Traced, parts: Sequence[object]) -> bool:
    return view.trace.has_scalars and not view._shape and not any(part is ... for part in parts)


def _is_advanced(part: object) -> bool:
    return isinstance(part, Traced | np.ndarray)


def _is_mask(part: object) -> bool:
    return isinstance(part, Traced) and part.dtype == dtypes.BOOL


def _parts_of(trace: Trace, index: object) -> tuple[CallersArray, ...]:
    return tuple([_checked_part(trace, part) for part in (index if isinstance(index, tuple) else (index,))])


def _checked_part(trace: Trace, part: object) -> object:
    """A list becomes an array of NumPy's."""
    if isinstance(part, slice):
        # A traced number refuses this.
        part.indices(0)
    elif isinstance(part, TracedNumber):
        operator.index(part)
    elif isinstance(part, Traced) and part.dtype.kind in "biu":
        return checked(trace, part)
    elif type(part) in (list, tuple, range) and (listed := np.asarray(part)).dtype.kind in "iu":
        return listed
    elif not (part is None or part is ... or (issubclass(type(part), int | np.integer) and type(part) is not bool)):
        trace.refuse(
            "a fused function can index only with constant integers and lists of them, slices, None, ..., and arrays "
            "of integers or bools that it was passed or has computed",
            "choose elements with cuops.where, or pass the index as an argument",
        )
    return part
