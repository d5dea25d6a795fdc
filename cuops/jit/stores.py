"""Assignments to arrays, and updates in place."""

import numpy as np

from cuops.dtypes import BOOL, DType
from cuops.graph.nodes import SourceLine
from cuops.jit.inline_cache import InlineCache, type_of
from cuops.jit.overloads import obstacle_to_assigning
from cuops.jit.pending import Deferred, Operand, Pending, Selection, a_selection, are_equal, real
from cuops.jit.recorder import Recorder
from cuops.jit.twins import ASSIGNED, CHOSEN
from cuops.jit.values import ARRAY, CATEGORIES, NUMBER, PENDING, InternedType, leaf_of
from cuops.schedule.terms import INSTRUCTIONS
from cuops.tracing.origins import UsersObject

# Under a mask with fewer true elements than one in so many, NumPy computes a costly function faster than a kernel
# that goes over all of them.
_SPARSE = 6


class Stores:
    """The stores of one line. A method returns whether it did the work, and empties `held` to free its value."""

    __slots__ = ("_cache",)

    def __init__(self, line: SourceLine) -> None:
        self._cache = InlineCache(line)

    def filled(self, recorder: Recorder, number: object, like: InternedType) -> Pending | None:
        element = _element(number, like.dtype)
        result: Pending | None = None if element is None else self._cache.record(recorder, ASSIGNED, [element, like])
        return result

    def assign(self, recorder: Recorder, target: UsersObject, held: list[UsersObject]) -> bool:
        """``target[...] = held[0]``, if either is pending."""
        value = held[0]
        if _can_be_replaced(target):
            return self._replace(recorder, target, held)
        if CATEGORIES[type(target)] is PENDING:
            target = target.computed()
        if CATEGORIES[type(value)] is not PENDING or value.array is not None or type(value) is Selection:
            return False
        deferred, leaf = value.deferred, leaf_of(target)
        obstacle = obstacle_to_assigning(deferred.overload.type, leaf[1])
        if obstacle or not _is_writeable(target):
            self._cache.unfused(recorder, "store", obstacle or "the array is read-only")
            return False
        del value
        held.clear()
        recorder.store(self._cache.line, deferred, leaf)
        return True

    def can_update(self, target: UsersObject, result: UsersObject) -> bool:
        """Whether the target can take the result of an operator in place, or of a call with `out`."""
        if CATEGORIES[type(result)] is not PENDING or result.array is not None:
            return False
        if type(result) is Selection:
            is_alike = type(target) is Selection and target.array is None and are_equal(target.mask, result.mask)
            return is_alike and type_of(result.whole).dtype == type_of(target.whole).dtype
        given, like = result.deferred.overload.type, known_type(target)
        if like is None or given.shape != like.shape or obstacle_to_assigning(given, like) or not _is_writeable(target):
            return False
        return given.dtype == like.dtype or bool(np.can_cast(given.dtype, like.dtype, "same_kind"))

    def update(self, recorder: Recorder, target: UsersObject, held: list[UsersObject]) -> None:
        """`held` has the only reference to a result that `can_update` allows."""
        if type(held[0]) is Selection:
            target.whole = held[0].whole
        elif _can_be_replaced(target) and held[0].deferred.overload.type is target.deferred.overload.type:
            recorder.replace(target, held.pop().deferred)
        elif not self.assign(recorder, target, held):
            target = real(target)
            value = real(held.pop())
            recorder.before_write(target)
            target[...] = value

    def assign_under(self, recorder: Recorder, mask: object, target: object, held: list[object]) -> bool:
        """``target[mask] = held[0]``."""
        value, like = held[0], known_type(target)
        if like is None or not is_mask_for(mask, like):
            return False
        if type(value) is Selection and value.array is None:
            if not are_equal(value.mask, operand_of(mask)) or obstacle_to_assigning(type_of(value.whole), like):
                return False
            if like.gpu is None and _is_costly(value.whole, set()) and _is_sparse(recorder, mask, like):
                return False
            whole = value.whole
            is_deferred = type(whole) is Deferred and whole.leaf is None
            value = Pending(recorder, whole) if is_deferred else recorder.array_of(whole)
        elif (value := _element(value, like.dtype)) is None:
            return False
        chosen = [self._cache.record(recorder, CHOSEN, [mask, value, target])]
        if not self.can_update(target, chosen[0]):
            return False
        del value
        held.clear()
        self.update(recorder, target, chosen)
        return True

    def _replace(self, recorder: Recorder, target: Pending, held: list[object]) -> bool:
        value, like = held[0], target.deferred.overload.type
        given = known_type(value)
        if given is None:
            result = self.filled(recorder, value, like)
        elif obstacle_to_assigning(given, like):
            return False
        else:
            # A node has one holder. One that a variable may hold too is copied, which costs a kernel nothing.
            result = self._cache.record(recorder, ASSIGNED, [value, like])
        if result is None or result.array is not None or target.array is not None:
            return False
        held.clear()
        recorder.replace(target, result.deferred)
        return True


def _can_be_replaced(target: object) -> bool:
    return type(target) is Pending and target.array is None and not target.is_viewed()


def _is_writeable(target: object) -> bool:
    """A view of a pending result may turn out not to be, so it is computed."""
    array = target if type(target) is np.ndarray else target.array if type(target) is Pending else real(target)
    return type(array) is not np.ndarray or bool(array.flags.writeable)


def known_type(value: UsersObject) -> InternedType | None:
    """Return the type of an array, or of a stand-in that is not a selection."""
    category = CATEGORIES[type(value)]
    if category is PENDING and value.array is None:
        return None if type(value) is Selection else value.deferred.overload.type
    return (
        leaf_of(value.array if category is PENDING else value)[1] if category is PENDING or category is ARRAY else None
    )


def operand_of(value: UsersObject) -> Operand:
    """The value must have a known type."""
    if CATEGORIES[type(value)] is PENDING:
        return value.deferred if value.array is None else leaf_of(value.array)
    return leaf_of(value)


def is_mask_for(index: object, like: InternedType) -> bool:
    mask = known_type(index)
    return mask is not None and (mask.dtype, mask.shape, mask.gpu) == (BOOL, like.shape, like.gpu) and bool(like.shape)


def _element(number: UsersObject, dtype: DType) -> np.generic | None:
    """What assigning it to an array stores, if that cast is safe."""
    if CATEGORIES[type(number)] is not NUMBER:
        return None
    try:
        if np.result_type(number, dtype).kind != dtype.kind and number not in (0, 1):
            return None
        with np.errstate(all="raise"):
            element: np.generic = np.array([number.real if dtype.kind != "c" and not number.imag else number], dtype)[0]
    except (ArithmeticError, TypeError, ValueError):
        return None
    return element


def _is_sparse(recorder: Recorder, mask: object, like: InternedType) -> bool:
    return bool(np.count_nonzero(recorder.array_of(operand_of(mask))) * _SPARSE < like.size)


def _is_costly(operand: Operand, seen: set[Deferred]) -> bool:
    if type(operand) is not Deferred or operand.holder is not a_selection or operand in seen:
        return False
    seen.add(operand)
    return operand.overload.instructions >= INSTRUCTIONS["heavy"] or any(
        _is_costly(inner, seen) for inner in operand.operands
    )
