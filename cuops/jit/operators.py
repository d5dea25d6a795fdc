"""The hooks of operators. Each does what its instruction would, and gets past plain values first."""

import operator
from collections.abc import Sequence

import numpy as np

from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import callees
from cuops.jit.costs import Thresholds
from cuops.jit.inline_cache import InlineCache
from cuops.jit.journal import NO_KERNEL, SMALL
from cuops.jit.lists import convert_numbers
from cuops.jit.operations import Declined
from cuops.jit.pending import Pending, Selection, is_selection
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.twins import OPERATORS
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, NUMBER, NUMBERS, PENDING
from cuops.tracing.origins import UsersObject

_recorder, _ndarray = RECORDER.get, np.ndarray

_REUSING_FIRST = {"add", "sub", "mul", "truediv", "floordiv", "lshift", "rshift", "and", "or", "xor"}
_REUSING_EITHER = {"add", "mul", "and", "or", "xor"}
# Between containers, these look at the items.
_READING_ITEMS = {"eq", "ne", "lt", "le", "gt", "ge", "mod"}


def _is_small(first: object, second: object) -> bool:
    """Whether NumPy's arrays or numbers surely give few elements."""
    least = Thresholds.least_elements
    if type(first) is not _ndarray:
        return type(second) is _ndarray and second.size < least and type(first) in NUMBERS
    if first.size >= least:
        return False
    if type(second) is _ndarray:
        return first.shape == second.shape or first.size * second.size < least
    return type(second) in NUMBERS


class Operator:
    __slots__ = ("_is_first_literal", "_is_second_literal", "_line", "_name", "_small", "cache", "function")

    def __init__(self, line: SourceLine, name: str, slots: Sequence[Slot]) -> None:
        self._line, self._name, self.function = line, name, getattr(operator, f"__{name}__")
        count = (name in _REUSING_FIRST) + (name in _REUSING_EITHER)
        reusable = [position for position, slot in enumerate(slots[:count]) if slot is Slot.TEMPORARY]
        twin = OPERATORS.get(name)
        self.cache = InlineCache(line, twin, slots, reusable=reusable) if twin else None
        self._small = line, twin.name if twin else name, SMALL
        self._is_first_literal, self._is_second_literal = (slot is Slot.CONSTANT for slot in slots)

    def __getitem__(self, operands: list[UsersObject]) -> object:
        first, second = operands
        kind, other = type(first), type(second)
        if kind in NUMBERS and other in NUMBERS:
            return self.function(first, second)
        recorder = _recorder()
        if kind is not Pending is not other and not recorder.is_dirty and _is_small(first, second):
            recorder.journal.unfused[self._small] += 1
            return self.function(first, second)

        # This is what `InlineCache.record` does for a step that it has seen, unrolled. It takes a third of the time.
        key = (
            self,
            (kind is Pending and first.step)
            or (kind is float and kind)
            or recorder.references.get(id(first))
            or recorder.reference(first),
            (other is Pending and second.step)
            or (other is float and other)
            or recorder.references.get(id(second))
            or recorder.reference(second),
        )
        if (step := recorder.tape.following.get(key)) is None:
            del first, second
            return self._anew(recorder, operands, key)
        if step.taken:
            recorder.take(step.taken, operands[1:] if self._is_first_literal else operands)
        pending = Pending()
        pending.step = step
        pending.recorder = recorder
        recorder.results.append(pending)
        recorder.tape = step
        return pending

    def _anew(self, recorder: Recorder, operands: list[object], key: tuple[object, ...]) -> object:
        categories = [CATEGORIES[type(operand)] for operand in operands]
        if (most := max(categories)) <= CONTAINER:
            if most is CONTAINER and self._name in _READING_ITEMS:
                recorder.before_sharing(operands)
            return self.function(*operands)
        if most is FOREIGN:
            if (result := _by_a_special_method(recorder, self._name, operands, self._line)) is not NotImplemented:
                return result
            if callees.has_much(operands):
                recorder.journal.note(self._line, self._name, "an operand is no plain array", operands)
        elif self.cache:
            if CONTAINER in categories:
                convert_numbers(operands, categories.index(CONTAINER))
            # An exponent's value may decide the step.
            is_by_value = self._name == "pow" and categories[1] is NUMBER and not self._is_second_literal
            result = self.cache.record(recorder, operands, None if None in key or is_by_value else key)
            if type(result) is not Declined:
                return result
        else:
            recorder.journal.note(self._line, self._name, NO_KERNEL, operands)
        recorder.before_library(operands, may_write=False)
        return self.function(operands.pop(0), operands.pop())


def _by_a_special_method(recorder: Recorder, name: str, operands: list[object], line: SourceLine) -> object:
    """Apply an object's operator to an array, with hooks. NotImplemented leaves the operator to Python."""
    first, second = operands
    if CATEGORIES[type(second)] not in (ARRAY, PENDING) or name in _READING_ITEMS or isinstance(first, _ndarray):
        return NotImplemented
    method = callees.special_method(first, f"__{name}__", recorder, operands, line)
    if method is None or (result := method(second)) is not NotImplemented:
        return NotImplemented if method is None else result
    # Python would now try the array's reflected method, and must not run this one again.
    recorder.before_library(operands, may_write=False)
    return getattr(operands[1], f"__r{name}__")(first)


class InPlace:
    __slots__ = ("_small", "cache", "function", "operator")

    def __init__(self, line: SourceLine, name: str, slots: Sequence[Slot]) -> None:
        self.function, self.operator = (
            getattr(operator, f"__i{name}__"),
            Operator(line, name, [Slot.UNKNOWN, slots[1]]),
        )
        twin = None if name == "matmul" else OPERATORS[name]
        self.cache = InlineCache(line, twin, [Slot.UNKNOWN, slots[1]], in_place=self.function) if twin else None
        self._small = line, twin.name if twin else name, SMALL

    def __getitem__(self, operands: list[UsersObject]) -> object:
        category, other = CATEGORIES[type(operands[0])], CATEGORIES[type(operands[1])]
        if category is NUMBER and other is not FOREIGN:
            return self.function(*operands) if other is NUMBER else self.operator[operands]
        recorder = _recorder()
        if category <= CONTAINER >= other:
            recorder.before_sharing(operands[1:])
            return self.function(*operands)
        if not (recorder.tape.length or recorder.selections) and category is ARRAY and _is_small(*operands):
            recorder.journal.unfused[self._small] += 1
            return self.function(*operands)
        if is_selection(target := operands[0]):
            if self._updated_selection(recorder, target, operands):
                return target
        elif self.cache and CONTAINER < category < FOREIGN and other is not FOREIGN and not is_selection(operands[1]):
            result = self.cache.call(recorder, operands)
            if type(result) is not Declined:
                return result
        recorder.before_library(operands, may_write=False)
        recorder.before_write(operands[0])
        return self.function(*operands)

    def _updated_selection(self, recorder: Recorder, target: Selection, operands: list[object]) -> bool:
        if not (self.cache and self.operator.cache and CATEGORIES[type(operands[1])] is not FOREIGN):
            return False
        result = self.operator.cache.record(recorder, operands)
        if is_alike := is_selection(result) and result.elements.type.dtype == target.elements.type.dtype:
            target.elements = result.elements
        return is_alike


class Unary:
    __slots__ = ("cache", "function")

    def __init__(self, line: SourceLine, name: str) -> None:
        self.function, self.cache = (
            getattr(operator, f"__{name}__"),
            InlineCache(line, OPERATORS[name], [Slot.UNKNOWN]),
        )

    def __getitem__(self, operands: list[object]) -> object:
        category = CATEGORIES[type(operands[0])]
        if category <= CONTAINER or (not (recorder := _recorder()).is_dirty and _is_small(operands[0], 0)):
            return self.function(operands[0])
        if category is not FOREIGN and type(result := self.cache.call(recorder, operands)) is not Declined:
            return result
        recorder.before_library(operands, may_write=False)
        return self.function(operands[0])
