"""Each hooked instruction has an inline cache. It records operations, and keeps their overloads by their types."""

from collections.abc import Hashable, Sequence

import numpy as np

from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import costs
from cuops.jit.journal import SMALL
from cuops.jit.overloads import Overload
from cuops.jit.pending import Deferred, Operand, PendingView, Selection, a_selection, are_equal
from cuops.jit.recorder import Recorder
from cuops.jit.values import ARRAY, CATEGORIES, NUMBER, PENDING, InternedType, leaf_of
from cuops.primitives.primitive import Kind
from cuops.recent import remember
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import UnfusableError
from cuops.tracing.twins import Twin

_MOST_OVERLOADS = 4096
# The libraries, or the kernels, have a cheaper way for these.
_SPECIAL_EXPONENTS = (-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 3, 4)
# How an argument is taken: passed to the kernel, perhaps compiled into it, or deciding which kernel there is.
_OPERAND, _CONSTANT, _EXPONENT, _OPTION = range(4)
_BOUNDS = {int, type(None), np.int64, np.int32, np.intp}
_UNPLANNED = costs.Accounts()


class InlineCache:
    __slots__ = ("_keywords", "_overloads", "_roles", "_slots", "line")

    def __init__(self, line: SourceLine, slots: Sequence[Slot] = (), keywords: Sequence[str] = ()) -> None:
        """`slots` and `keywords` describe the last arguments."""
        self.line, self._slots, self._keywords = line, slots, keywords
        # A string says why arguments of those types have no overload.
        self._overloads: dict[Hashable, Overload | str] = {}
        self._roles: dict[Twin, list[int]] = {}

    def record(self, recorder: Recorder, twin: Twin, values: Sequence[UsersObject]) -> UsersObject:
        """Return a stand-in for the result, or a `Deferred` for a NumPy scalar. None leaves it to the library."""
        key: list[object] = [twin]
        operands: list[Operand] = []
        is_pending, mask, position = False, None, -1
        roles = self._roles.get(twin) or self._roles_for(twin, len(values))
        for value in values:
            position += 1
            kind, role = type(value), roles[position]
            category = CATEGORIES[kind] if role != _OPTION else None
            if category is PENDING:
                if value.array is not None:
                    category, value = ARRAY, value.array
                elif kind is not Selection:
                    operands.append(deferred := value.deferred)
                    key.append(deferred.overload.type)
                    is_pending = True
                    continue
                elif mask is None or are_equal(mask, value.mask):
                    operands.append(value.whole)
                    key.append(type_of(value.whole))
                    mask = value.mask
                    continue
            if category is ARRAY:
                operands.append(leaf := leaf_of(value))
                key.append(leaf[1])
            elif category is NUMBER:
                is_literal = role == _CONSTANT or (role == _EXPONENT and value in _SPECIAL_EXPONENTS)
                if is_literal and (kind is int or (value and kind is not complex)):
                    key.append((kind, value))
                else:
                    operands.append(value)
                    key.append(_range_of(value) if kind is int and not 0 <= value < 128 else kind)
            elif (option := _frozen(value)) is not None:
                key.append(option)
            else:
                return self.unfused(recorder, twin.name, f"it is given a {_class_name(value)}")

        overload = self._overloads.get(tuple(key)) or self._new_overload(key, values)
        if type(overload) is not Overload:
            return self.unfused(recorder, twin.name, str(overload))
        if overload.backend is not recorder.admitted and (obstacle := recorder.obstacle(overload.backend)):
            return self.unfused(recorder, twin.name, obstacle)
        if mask is not None:
            return self._selected(recorder, overload, operands, values, mask)
        if overload.takes_fast_path:
            return recorder.hold(overload, operands)
        if overload.is_small and not is_pending:
            return self.unfused(recorder, twin.name, SMALL)
        return self._special(recorder, overload, operands, values, is_pending)

    def unfused(self, recorder: Recorder, name: str, reason: str) -> None:
        recorder.journal.unfused[self.line, name, reason] += 1

    def _special(
        self,
        recorder: Recorder,
        overload: Overload,
        operands: list[Operand],
        values: Sequence[UsersObject],
        is_pending: bool,
    ) -> UsersObject:
        if overload.is_view:
            recorder.interruptions += overload.twin.kind is Kind.VIEW
            return PendingView(values[0], Deferred(overload, operands)) if is_pending else None
        if overload.gives_a_scalar:
            return Deferred(overload, operands) if is_pending or overload.twin.library_passes > 1 else None
        for slot, other in overload.reusing:
            operand = operands[slot]
            if not operand.overload.is_view if type(operand) is Deferred else operand[0].flags.owndata:
                return recorder.hold(other, operands)
        return recorder.hold(overload, operands)

    def _selected(
        self, recorder: Recorder, overload: Overload, operands: list[Operand], values: Sequence[object], mask: Operand
    ) -> Selection | None:
        is_alone = all(
            value.array is None if type(value) is Selection else CATEGORIES[type(value)] not in (ARRAY, PENDING)
            for value in values
        )
        if not is_alone or overload.twin.kind is not Kind.MAP:
            self.unfused(recorder, overload.twin.name, "it mixes the elements under a mask with others")
            return None
        deferred = Deferred(overload, operands)
        deferred.holder = a_selection
        return recorder.select(deferred, mask)

    def _roles_for(self, twin: Twin, count: int) -> list[int]:
        slots = [*[Slot.UNKNOWN] * (count - len(self._slots)), *self._slots]
        names = [*[""] * (count - len(self._keywords)), *self._keywords]
        roles = []
        for number, (slot, name) in enumerate(zip(slots, names, strict=True)):
            if not (name in twin.operand_keywords if name else number < twin.operands):
                roles.append(_OPTION)
            elif slot is Slot.CONSTANT:
                roles.append(_CONSTANT)
            else:
                roles.append(_EXPONENT if twin.name == "power" and number == 1 else _OPERAND)
        self._roles[twin] = roles
        return roles

    def _new_overload(self, key: Sequence[UsersObject], values: Sequence[object]) -> Overload | str:
        twin, *described = key
        arrays = [part for part in described if type(part) is InternedType] or [
            value for value in values if type(value) is InternedType
        ]
        if not arrays:
            return "it is given no array"
        if len(self._overloads) >= costs.FREE_OVERLOADS:
            spent = costs.of_library_call(3 * max(array.nbytes for array in arrays), arrays[0].backend)
            if _UNPLANNED.charge((self, *key), spent) < costs.PLANNING:
                return "its shapes keep changing"
        arguments = [
            part if type(part) is InternedType else value for part, value in zip(described, values, strict=True)
        ]
        operands = [slot for slot, part in enumerate(described) if type(part) is not tuple]
        overload: Overload | str
        try:
            overload = Overload(self.line, twin, arguments, self._keywords, operands, described)
            overload.allow_reuse(self._reusable(twin))
        except UnfusableError as error:
            overload = str(error)
        remember(self._overloads, tuple(key), overload, _MOST_OVERLOADS)
        return overload

    def _reusable(self, twin: Twin) -> Sequence[int]:
        """The arguments that NumPy may write the result over."""
        return ()


def type_of(operand: Operand) -> InternedType:
    found: InternedType = operand.overload.type if type(operand) is Deferred else operand[1]
    return found


def _range_of(number: int) -> range:
    """Return a key that is the same for all integers that fit the same dtypes."""
    return _RANGES[number < 0, min((~number if number < 0 else number).bit_length(), 65)]


_WIDTHS = (7, 8, 15, 16, 31, 32, 63, 64, 65)
_RANGES = {
    (is_negative, bits): range(-is_negative, next(width for width in _WIDTHS if bits <= width))
    for is_negative in (False, True)
    for bits in range(66)
}


def _frozen(option: UsersObject) -> tuple[object, ...] | None:
    """What stands for it in a key, if it cannot change."""
    kind = type(option)
    if kind is tuple:
        items = tuple([_frozen(item) for item in option])
        return None if None in items else (tuple, items)
    if kind is slice:
        bounds = option.start, option.stop, option.step
        return (slice, *bounds) if _BOUNDS.issuperset(map(type, bounds)) else None
    if CATEGORIES[kind] is NUMBER:
        return kind, repr(option) if isinstance(option, float | complex | np.inexact) else option
    is_fixed = option is None or option is ... or kind in (str, type, InternedType) or isinstance(option, np.dtype)
    return (kind, option) if is_fixed else None


def _class_name(value: object) -> str:
    return "array" if CATEGORIES[type(value)] in (ARRAY, PENDING) else type(value).__name__
