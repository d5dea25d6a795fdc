"""The hooks that read and assign ``x[index]``."""

from collections.abc import Sequence

import numpy as np

from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import callees
from cuops.jit.costs import Thresholds
from cuops.jit.inline_cache import InlineCache
from cuops.jit.operations import Declined
from cuops.jit.pending import Pending, Selected, is_selection, known_type
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.selections import mask_in, select, store_under_mask
from cuops.jit.steps import Step
from cuops.jit.twins import GATHER, INDEX, STORE, grid_twin, is_grid
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, INERT, PENDING, address_of, type_of
from cuops.tracing.origins import UsersObject

_recorder, _ndarray = RECORDER.get, np.ndarray

_BASIC = {int, slice, type(None), type(...), np.int64, np.int32, np.intp}
# An index is compiled into a step, whatever it is.
_SLOTS = Slot.UNKNOWN, Slot.CONSTANT


def is_basic(index: object) -> bool:
    return _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC


class GetItem:
    """A view of an array in memory goes on the tape only if its index is a constant. Others would each need a plan."""

    __slots__ = ("_gathers", "_grids", "_is_constant", "views")

    def __init__(self, line: SourceLine, slot: Slot) -> None:
        self.views, self._gathers = InlineCache(line, INDEX, _SLOTS), InlineCache(line, GATHER, _SLOTS)
        self._grids: InlineCache | None = None
        self._is_constant = slot is Slot.CONSTANT

    def __getitem__(self, operands: list[UsersObject]) -> object:
        owner, index = operands
        kind = type(owner)
        category = ARRAY if kind is _ndarray else CATEGORIES[kind]
        if category <= CONTAINER and (type(index) in _BASIC or type(index) is str):
            return owner[index]
        recorder, key = _recorder(), None
        if self._is_constant and category is not FOREIGN:
            key = self, recorder.references.get(id(owner)) or recorder.reference(owner)
            if (step := recorder.tape.following.get(key)) is not None:
                if step.taken:
                    recorder.take(step.taken, operands)
                pending = Pending()
                pending.step = step
                pending.recorder = recorder
                recorder.results.append(pending)
                recorder.tape = step
                return pending
        if category is PENDING or recorder.placed:
            operands[0] = owner = recorder.stand_in_for(owner)
            category = CATEGORIES[type(owner)]
        if category is ARRAY and is_basic(index):
            view = owner[index]
            if type(view) is not type(owner):
                is_stale = recorder.is_dirty and recorder.is_written(owner)
                return self._by_the_library(recorder, operands) if is_stale else view
            is_worth_a_step = key and (view.size >= Thresholds.least_elements or id(owner) in recorder.references)
            if not is_worth_a_step or type(result := self.views.record(recorder, operands, key)) is Declined:
                return view
            return result
        del owner
        return self._unusual(recorder, operands, key)

    def _unusual(self, recorder: Recorder, operands: list[object], key: object) -> object:
        _take_plane_first(recorder, self.views, operands)
        like, index = known_type(operands[0]), operands[1]
        if like is None:
            if is_grid(operands[0]):
                return self._grid(recorder, *operands)
            if CATEGORIES[type(operands[0])] is FOREIGN and (
                method := callees.special_method(operands[0], "__getitem__", recorder, operands, self.views.line)
            ):
                _realise_index(recorder, operands)
                return method(operands[1])
        elif is_basic(index):
            if type(view := self.views.record(recorder, operands, key)) is not Declined:
                return view
        elif found := mask_in(index, like):
            if like.is_worth_recording and (
                recorder.tape.backend is like.backend or not recorder.obstacle(like.backend)
            ):
                return select(recorder, Selected(like, None, (operands[0],), found[1]), found[0])
        elif type(index) is not str and not _has_selection(index):
            del index
            if type(result := self._gathers.record(recorder, operands)) is not Declined:
                return result
        return self._by_the_library(recorder, operands)

    def _grid(self, recorder: Recorder, grid: object, index: object) -> object:
        if (cache := self._grids) is None or cache.twin is not grid_twin(grid):
            cache = self._grids = InlineCache(self.views.line, grid_twin(grid), [Slot.CONSTANT])
        if type(result := cache.record(recorder, [index])) is not Declined:
            return result
        return self._by_the_library(recorder, [grid, index])

    @staticmethod
    def _by_the_library(recorder: Recorder, operands: list[UsersObject]) -> object:
        _realise_index(recorder, operands)
        if CATEGORIES[type(operands[0])] <= CONTAINER:
            recorder.before_sharing(operands[1:])
        else:
            recorder.before_library(operands, may_write=False)
        return operands[0][operands[1]]


def _take_plane_first(recorder: Recorder, views: InlineCache, operands: list[object]) -> None:
    """Turn ``x[mask, k]`` into ``x[:, k][mask]``. The array and the index are the first two operands."""
    like, index = known_type(operands[0]), operands[1]
    if not (like and type(index) is tuple and len(index) > 1 and {int}.issuperset(map(type, index[1:]))):
        return
    if (found := mask_in(index[0], like)) is None or found[0] is not index[0] or found[1] < len(index) - 1:
        return
    following = found[1]
    if all(-extent <= number < extent for number, extent in zip(index[1:], like.shape[-following:], strict=False)):
        owner, plane = recorder.stand_in_for(operands[0]), (*[slice(None)] * (like.ndim - following), *index[1:])
        view = views.record(recorder, [owner, plane]) if type(owner) is Pending else owner[plane]
        if type(view) is not Declined:
            operands[:2] = view, index[0]


def _has_selection(index: object) -> bool:
    return any(map(is_selection, index if type(index) is tuple else (index,)))


def _realise_index(recorder: Recorder, operands: list[object]) -> None:
    """The index is the second. A tuple may hold stand-ins, as it was built for this instruction."""
    index = operands[1]
    parts = list(index) if type(index) is tuple else [index]
    if PENDING in [CATEGORIES[type(part)] for part in parts]:
        recorder.realise(parts)
        operands[1] = tuple(parts) if type(index) is tuple else parts[0]


class SetItem:
    __slots__ = ("_is_constant", "_line", "_views", "stores")

    def __init__(self, line: SourceLine, slots: Sequence[Slot]) -> None:
        """The slots are those of the value, the array and the index."""
        self._line, self.stores = line, InlineCache(line, STORE, [*_SLOTS, slots[0]])
        self._views = InlineCache(line, INDEX, _SLOTS)
        self._is_constant = slots[2] is Slot.CONSTANT

    def __getitem__(self, operands: list[UsersObject]) -> None:
        value, owner, index = operands
        recorder, key = _recorder(), None
        category, given = CATEGORIES[type(owner)], CATEGORIES[type(value)]
        is_idle = not (recorder.tape.length or recorder.selections)
        if type(value) is Pending and value.step and _is_that_view(recorder, value.step, owner, index):
            return
        if type(owner) is list and given <= INERT and type(index) is int:
            owner[index] = value
            return
        if is_idle and given < PENDING and (type(owner) is _ndarray or category is CONTAINER) and is_basic(index):
            if given is not CONTAINER:
                owner[index] = value
                return
        elif self._is_constant and not recorder.selections and category > CONTAINER:
            key = self, recorder.reference(owner), recorder.reference(value)
            if (step := recorder.tape.following.get(key)) is not None:
                recorder.record(step, (owner, value))
                return
        operands[:] = owner, index, value
        del owner, index, value
        if category <= CONTAINER:
            _realise_index(recorder, operands)
            recorder.before_sharing(shared := operands[1:])
            operands[0][shared[0]] = shared[1]
        elif FOREIGN in (category, given):
            self._by_the_library(recorder, operands)
        else:
            # NumPy's errors differ for a mask alone, so it gets the index as it was written.
            written = operands[:2]
            _take_plane_first(recorder, self._views, operands)
            if not self._recorded(recorder, operands, None if key and None in key else key):
                operands[:2] = written
                self._by_the_library(recorder, operands)

    def _recorded(self, recorder: Recorder, operands: list[object], key: object) -> bool:
        operands[0], index = recorder.stand_in_for(operands[0]), operands[1]
        if not known_type(operands[0]) or _has_selection(index):
            return False
        if is_selection(operands[2]):
            if declined := store_under_mask(recorder, self._line, operands):
                recorder.journal.note(self._line, STORE.name, declined, operands)
            return declined is None
        values = operands
        if not self._is_constant and type(operands[0]) is not Pending and is_basic(index):
            view, value = view_for_store(operands[0], index), recorder.stand_in_for(operands[2])
            if view is None or (not view.ndim and getattr(known_type(value), "shape", None)):
                return False
            # ``x[i] += y`` ends by assigning the view to itself.
            if type(value) is type(view) and (type_of(value), address_of(value)) == (type_of(view), address_of(view)):
                return bool(getattr(view.flags, "writeable", True))
            values = [view, ..., value]
        return type(self.stores.record(recorder, values, key)) is not Declined

    @staticmethod
    def _by_the_library(recorder: Recorder, operands: list[UsersObject]) -> None:
        _realise_index(recorder, operands)
        recorder.before_library(operands, may_write=False)
        owner, index, value = operands
        is_part = CATEGORIES[type(owner)] is ARRAY and recorder.tape.length and is_basic(index)
        recorder.before_write(view if is_part and (view := view_for_store(owner, index)) is not None else owner)
        owner[index] = value


def _is_that_view(recorder: Recorder, value: Step, owner: object, index: object) -> bool:
    """``x[i] += y`` ends by assigning the view to itself."""
    if value.overload.twin is not INDEX or not value.is_writeable or value.operands[0] is not recorder.reference(owner):
        return False
    return value.overload.call.arguments[1] is index or (
        is_basic(index) and repr(value.overload.call.arguments[1]) == repr(index)
    )


def view_for_store(array: UsersObject, index: object) -> UsersObject:
    """Return the view that is assigned to, or None if the assignment will raise an error."""
    parts = index if type(index) is tuple else (index,)
    try:
        return array[parts if ... in parts else (*parts, ...)]
    except (IndexError, TypeError, ValueError):
        return None


class SliceBounds:
    """Python asks a bound for its value where no hook sees it."""

    __slots__ = ()

    def __getitem__(self, bounds: list[object]) -> list[object]:
        for bound in bounds:
            if CATEGORIES[type(bound)] > INERT:
                recorder = _recorder()
                recorder.before_wait()
                recorder.before_sharing(bounds)
                break
        bounds.reverse()
        return bounds
