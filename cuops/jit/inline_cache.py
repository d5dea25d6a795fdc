"""Each hooked instruction has an inline cache for each function that it calls. It finds steps and overloads by key."""

import itertools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from cuops.backends import Backend, get_backend
from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import costs
from cuops.jit.callees import note_work
from cuops.jit.costs import Thresholds
from cuops.jit.operations import Declined, all_applied, applied, has_pending, is_repeatable, step_for
from cuops.jit.overloads import HOLE, CallShape, Overload
from cuops.jit.pending import is_selection, known_type
from cuops.jit.plans import ALONE
from cuops.jit.recorder import Recorder
from cuops.jit.selections import applied_under_mask
from cuops.jit.steps import UNCHECKED, Step
from cuops.jit.twins import INDEX
from cuops.jit.values import ARRAY, CATEGORIES, NO_VALUE, NUMBER, PENDING, InternedType, range_of
from cuops.primitives.primitive import Kind
from cuops.recent import remember
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import UnfusableError
from cuops.tracing.twins import Twin

_MOST_OVERLOADS = 4096
# A longer list is data rather than an option.
_MOST_ITEMS = 64
# The libraries, or the kernels, have a cheaper way for these.
_SPECIAL_EXPONENTS = frozenset((-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 3, 4))
# How a number is taken: passed to the kernel, compiled into it, or either by its value.
_OPERAND, _CONSTANT, _EXPONENT = range(3)
_BOUNDS = {int, type(None), np.int64, np.int32, np.intp}
_OPTIONS = {str, type, np._CopyMode, *map(type, (None, ..., NO_VALUE))}
_CALLS_LEFT_ALONE = 7
_UNPLANNED = costs.Accounts()
_Describe = Callable[[UsersObject], object]


class InlineCache:
    __slots__ = (
        "_backend",
        "_in_place",
        "_keywords",
        "_overloads",
        "_reusable",
        "_roles",
        "_varies",
        "calls_left_alone",
        "line",
        "twin",
    )

    def __init__(
        self,
        line: SourceLine,
        twin: Twin,
        slots: Sequence[Slot],
        keywords: Sequence[str] = (),
        *,
        in_place: Callable[..., object] | None = None,
        reusable: Sequence[int] = (),
    ) -> None:
        """There is a slot for each argument, and the last have `keywords`. NumPy may write over those `reusable`."""
        self.line, self.twin, self._keywords, self._in_place, self._reusable = line, twin, keywords, in_place, reusable
        self._overloads: dict[object, Overload | Declined] = {}
        # It is set while calls here go on the tape, so that the next is worth looking for there.
        self._backend: Backend | None = None
        # After a call that gave a view of an array in memory, the next ones with such arrays are not even looked at.
        self.calls_left_alone = 0
        self._roles = [
            _role_of(twin, position, name, slot)
            for position, (slot, name) in enumerate(
                zip(slots, [*[""] * (len(slots) - len(keywords)), *keywords], strict=True)
            )
        ]
        self._varies = [slot is not Slot.CONSTANT for slot in slots]

    def call(self, recorder: Recorder, values: list[object]) -> UsersObject:
        """Do as `record` does, where only literals have constant slots. It is quicker if the rest are operands."""
        operands = list(itertools.compress(values, self._varies))
        step = recorder.tape.following.get(key := (None, self, *map(recorder.reference, operands)))
        if step is None or (recorder.selections and step.overload.writes):
            del operands
            return self.record(recorder, values, key if self._has_only_operands(values) else None)
        result, same = recorder.record(step, operands), step.overload.same
        return result if same is None else operands[same]

    def _has_only_operands(self, values: Sequence[object]) -> bool:
        """Whether the operands are just the arguments that vary. A literal tuple may have become an array."""
        for value, role, varies in zip(values, self._roles, self._varies, strict=True):
            category = CATEGORIES[type(value)]
            if varies != (category is ARRAY or category is PENDING or (category is NUMBER and role == _OPERAND)):
                return False
        return True

    def record(self, recorder: Recorder, values: list[object], key: object = None) -> UsersObject:
        """Return what the call gives, or `Declined`. It empties `values` before it computes a NumPy scalar.

        A hook that has looked for its step under a `key` of its own passes that, and will find it next time.
        """
        if recorder.tape is UNCHECKED and self._backend and self._backend.gpu is None:
            recorder.obstacle(self._backend)
        recorder.journal.spent += costs.LOOKING_UP
        tape, keys, operands = recorder.tape, [] if key is None else [key], list[UsersObject]()
        try:
            if self._backend:
                keys.append(self.key(values, recorder.reference, operands))
                if (step := tape.following.get(keys[-1])) and not (recorder.selections and step.overload.writes):
                    if key is not None and not step.overload.gives_a_scalar:
                        tape.following[key] = step
                    return _result_of(recorder, step, values, operands)
                operands.clear()
            result = self._record_anew(recorder, values, keys)
        except _UnknownOptionError as error:
            result = Declined(f"it is given a {error}")
        if type(result) is Declined and result:
            recorder.journal.note(self.line, self.twin.name, result, values)
        return result

    def _record_anew(self, recorder: Recorder, values: list[UsersObject], keys: list[object]) -> UsersObject:
        recorder.journal.spent += costs.CHECKING
        if self.twin.name == "power" and len(values) > 1 and _is_number_in_an_array(recorder, values[1]):
            values[1], keys = values[1][()], []
        types = self.key(values, _type_or_class, operands := list[UsersObject]())
        if self.twin.kind is Kind.MAKER:
            types += (self._backend_without_arrays(),)
        overload = self._overloads.get(types) or self._new_overload(types, values, operands)
        self._backend = None
        if isinstance(overload, Declined):
            return overload
        if recorder.selections and any(map(is_selection, operands)):
            if overload.twin.kind is not Kind.REDUCTION or len(values) > 1:
                return applied_under_mask(recorder, overload, operands)
            # The one argument is the one operand, and only the caller's list may hold it.
            operands.clear()
            return applied_under_mask(recorder, overload, values)
        if overload.base is not None and not overload.writes and type(operands[overload.base]) is np.ndarray:
            self.calls_left_alone = _CALLS_LEFT_ALONE
        if overload.same is not None and not overload.writes:
            return operands[overload.same]
        if overload.container:
            return all_applied(recorder, overload, operands)
        if overload.is_view and self.twin is not INDEX and not recorder.is_on_tape(operands[overload.base or 0]):
            return applied(recorder, overload, operands)
        is_alone = overload.library_passes == 1 and not (recorder.is_dirty or has_pending(operands))
        if overload.gives_a_scalar and is_alone:
            recorder.journal.note(self.line, self.twin.name, ALONE, operands)
            return Declined()
        tape, references = recorder.tape, list(map(recorder.reference, operands))
        if isinstance(step := step_for(recorder, overload, operands), Declined):
            return step
        self._backend = overload.backend
        if recorder.tape is tape and is_repeatable(step) and references == list(map(recorder.reference, operands)):
            keys = [self.key(values, recorder.reference, []), *keys * (not overload.gives_a_scalar)]
            tape.following.update(dict.fromkeys(keys, step))
            # Only what will come again counts against recording.
            recorder.journal.spent -= costs.CHECKING
        return _result_of(recorder, step, values, operands)

    def key(self, values: Sequence[object], describe: _Describe, operands: list[object]) -> tuple[object, ...]:
        """`describe` gives the part of the key for an operand, and `operands` collects those."""
        key: list[object] = [self]
        for value, role in zip(values, self._roles):  # noqa: B905
            category = CATEGORIES[type(value)]
            if category is ARRAY or category is PENDING or (category is NUMBER and _is_passed(value, role)):
                operands.append(value)
                key.append(describe(value))
            else:
                key.append(_frozen(value, describe, operands))
        return tuple(key)

    @property
    def has_recorded(self) -> bool:
        """Whether a call here has ever had an overload that goes on the tape."""
        overloads = list(self._overloads.values())
        return any(type(overload) is Overload and (overload.writes or overload.same is None) for overload in overloads)

    def describer(self, position: int, value: object) -> tuple[bool, _Describe | None]:
        """Return whether an argument is an operand, and what gives its part of a key, unless its reference does."""
        category, role = CATEGORIES[type(value)], self._roles[position]
        if category is NUMBER and role == _EXPONENT:
            return _is_passed(value, role), _as_exponent
        is_operand = category is ARRAY or category is PENDING or (category is NUMBER and role == _OPERAND)
        return is_operand, None if is_operand else _as_option

    def _new_overload(
        self, types: tuple[object, ...], values: Sequence[object], operands: Sequence[object]
    ) -> Overload | Declined:
        samples = [operand if CATEGORIES[type(operand)] is NUMBER else _type_or_class(operand) for operand in operands]
        arrays = [sample for sample in samples if isinstance(sample, InternedType)]
        if not arrays and self.twin.kind is not Kind.MAKER:
            return Declined()
        backend = arrays[0].backend if arrays else self._backend_without_arrays()
        if len(self._overloads) >= Thresholds.overloads:
            spent = costs.of_library_call(3 * max((array.nbytes for array in arrays), default=0), backend)
            if _UNPLANNED.charge(types, spent) < costs.PLANNING:
                return Declined("its shapes keep changing")
        arguments = [
            HOLE if CATEGORIES[type(value)] is NUMBER and _is_passed(value, role) else _with_holes(value)
            for value, role in zip(values, self._roles, strict=True)
        ]
        overload: Overload | Declined
        try:
            overload = Overload(
                self.line, CallShape(self.twin, arguments, self._keywords, self._in_place, types[1:]), samples, backend
            )
            reusable = [arguments[:position].count(HOLE) for position in self._reusable if arguments[position] is HOLE]
            overload.allow_reuse(reusable)
            if not overload.is_small and overload.same is None:
                note_work()
        except UnfusableError as error:
            overload = Declined(error)
        remember(self._overloads, types, overload, _MOST_OVERLOADS)
        return overload

    def _backend_without_arrays(self) -> Backend:
        owner = getattr(self.twin.original, "__self__", self.twin.original)
        return get_backend("cuda" if str(getattr(owner, "__module__", "")).startswith("cupy") else "cpu")


def _result_of(recorder: Recorder, step: Step, values: list[object], operands: list[object]) -> UsersObject:
    overload, results = step.overload, [recorder.record(step, operands)]
    if not overload.gives_a_scalar:
        return results[0] if overload.same is None else operands[overload.same]
    # Now nothing holds the call's temporary arguments, so they are not stored.
    values.clear()
    operands.clear()
    return recorder.scalar_of(results)


class _UnknownOptionError(Exception):
    """Its message is the class of an argument that may change, or run code."""


def _refuse(operand: object) -> NoReturn:
    raise _UnknownOptionError("slice between arrays")


def _as_option(value: object) -> object:
    return _frozen(value, _refuse, [])


def _as_exponent(value: object) -> object:
    is_passed = CATEGORIES[type(value)] is NUMBER and _is_passed(value, _EXPONENT)
    return _type_or_class(value) if is_passed else _as_option(value)


def _role_of(twin: Twin, position: int, keyword: str, slot: Slot) -> int:
    if slot is Slot.CONSTANT or not (keyword in twin.operand_keywords if keyword else position < twin.operands):
        return _CONSTANT
    return _EXPONENT if twin.name == "power" and position == 1 else _OPERAND


def _is_number_in_an_array(recorder: Recorder, value: object) -> bool:
    """NumPy takes such an exponent for a number, and so has a cheaper way for some."""
    is_alone = type(value) is np.ndarray and not value.ndim and CATEGORIES[value.dtype.type] is NUMBER
    return is_alone and not (recorder.is_on_tape(value) or recorder.is_written(value))


def _is_passed(number: object, role: int) -> bool:
    return role == _OPERAND or (role == _EXPONENT and number not in _SPECIAL_EXPONENTS)


def _type_or_class(operand: UsersObject) -> object:
    if CATEGORIES[kind := type(operand)] is NUMBER:
        return range_of(operand) if kind is int else kind
    if is_selection(operand):
        return operand.elements.type
    # A stand-in that found no memory raises its error here.
    return known_type(operand) or operand.computed()


def _with_holes(value: UsersObject) -> object:
    if type(value) in (tuple, list):
        return type(value)(map(_with_holes, value))
    return HOLE if CATEGORIES[type(value)] in (ARRAY, PENDING) else value


def _frozen(option: UsersObject, describe: _Describe, operands: list[object]) -> object:
    """Return what stands for an argument in a key. The arrays in a tuple or a list are operands."""
    kind = type(option)
    category = CATEGORIES[kind]
    if category is NUMBER:
        return kind, repr(option) if isinstance(option, float | complex | np.inexact) else option
    if category is ARRAY or category is PENDING:
        operands.append(option)
        return describe(option)
    if (kind is tuple or kind is list) and len(option) <= _MOST_ITEMS:
        return kind, *[_frozen(item, describe, operands) for item in option]
    if kind is slice:
        bounds = option.start, option.stop, option.step
        return (slice, *bounds) if _BOUNDS.issuperset(map(type, bounds)) else (slice, _as_option(bounds))
    if kind in _OPTIONS or isinstance(option, np.dtype):
        return kind, option
    raise _UnknownOptionError(kind.__name__)
