"""The state of one call: putting operations on its tape, and flushing that before anything else could tell."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from sys import getrefcount
from types import CodeType
from typing import NamedTuple

import numpy as np

from cuops.backends import Array, Backend
from cuops.backends.cpu import address
from cuops.jit.flushing import UNHELD, TapeValues
from cuops.jit.overloads import Overload
from cuops.jit.pending import Pending, Selected, Selection, gathered, is_selection, known_type
from cuops.jit.steps import UNCHECKED, Argument, Operand, Step, empty_tape
from cuops.jit.values import (
    ARRAY,
    CATEGORIES,
    CONTAINER,
    FOREIGN,
    NUMBER,
    PENDING,
    SMALL_INTEGERS,
    address_of,
    flags_of,
    is_harmless,
    overlap,
    range_of,
    type_of,
)
from cuops.layout import PHASES
from cuops.tracing.origins import UsersObject

# A longer container is not searched for arrays, but taken to hold anything.
_MOST_ITEMS = 64
# Before a large array is placed, or more than so many, those that the program has dropped are freed.
LARGE_BYTES, _MOST_PLACED = 1 << 18, 32
_ndarray = np.ndarray


class Rewritten(NamedTuple):
    code: CodeType
    cost: float  # what its hooks add to a call, outside its loops


@dataclass
class Owner:
    """What all calls of one decorated function share."""

    package: str
    rewrite: Callable[[CodeType], Rewritten | str]
    # The instructions of installed code that were given hooks though no large array was in sight.
    speculated: int = 0
    # A tape may keep this many large arrays alive that the program has dropped.
    most_abandoned: int = 2


class Recorder(TapeValues):
    __slots__ = (
        "_graph_memory",
        "_uses_gpu",
        "idle_instructions",
        "is_speculating",
        "loops",
        "owner",
        "selections",
        "visited",
    )

    def __init__(self, owner: Owner) -> None:
        super().__init__()
        self.owner = owner
        self.selections: list[weakref.ref[Selection]] = []
        # The state of each loop, and the blocks of loops that have run since a round began.
        self.loops: dict[object, UsersObject] = {}
        self.visited: list[UsersObject] = []
        # A tape, and the instructions of the functions that were entered only so as not to flush it.
        self.idle_instructions: tuple[object, int] = None, 0
        # Whether a function was entered only to find out if it records anything.
        self.is_speculating = False
        # This serves a capture begun in the function. It ends before foreign code, which may change the allocator.
        self._graph_memory: AbstractContextManager[None] | None = None
        self._uses_gpu = False

    def obstacle(self, backend: Backend) -> str:
        """Start a tape for the back end. Return why nothing can be recorded for it now, if so."""
        if backend.gpu is None and acts_on_errors():
            return "NumPy is set to act on floating-point errors"
        if backend.current_gpu() != backend.gpu:
            return "the arrays are on another GPU than the current one"
        if self.tape.length:
            self.flush()
        self._uses_gpu |= backend.gpu is not None
        if self._graph_memory is None and backend.must_keep_for_graph():
            self._graph_memory = backend.keeping_for_graph()
            self._graph_memory.__enter__()
        self.tape = empty_tape(backend)
        return ""

    def reference(self, value: UsersObject) -> object:
        """Return what stands for an operand in a step's key: where the tape has it, or else its signature."""
        kind = type(value)
        if kind is _ndarray:
            return self.references.get(id(value)) or (value.shape, value.strides, value.dtype, value.flags.num)
        category = CATEGORIES[kind]
        if category is NUMBER:
            return kind if kind is not int else SMALL_INTEGERS if 0 <= value < 128 else range_of(value)
        if category is PENDING:
            return value.step or self.reference(value.array)
        if category is not ARRAY:
            return None
        if found := self.references.get(id(value)):
            return found
        data = value.data
        return value.shape, value.strides, value.dtype, data.ptr % PHASES, data.device_id

    def step_for(self, overload: Overload, values: Sequence[UsersObject]) -> Step:
        """Find or make the step that would come next."""
        tape, references = self.tape, list(map(self.reference, values))
        if step := tape.following.get(key := (overload, *references)):
            return step
        operands: list[Operand] = []
        count = tape.argument_count
        for value, reference in zip(values, references, strict=True):
            if not isinstance(reference, Step | Argument):
                value = value.array if CATEGORIES[type(value)] is PENDING else value
                is_array = CATEGORIES[type(value)] is ARRAY
                reference = Argument(count, type_of(value), flags_of(value)) if is_array else Argument(count, None)
                count += 1
            operands.append(reference)
        return tape.following.setdefault(key, Step(tape, overload, operands))

    def take(self, taken: Iterable[tuple[int, Argument]], values: Sequence[UsersObject]) -> None:
        """Add the values that are new to the tape. `taken` has the index of each, and what it becomes."""
        for index, argument in taken:
            value = passed = values[index]
            if argument.type:
                if type(value) is not _ndarray and CATEGORIES[type(value)] is PENDING:
                    value = value.array
                self.references[id(value)] = argument
                passed = address(value) if type(value) is _ndarray else value.data.ptr
            self.arguments.append(value)
            self.passed.append(passed)

    def record(self, step: Step, values: Sequence[object]) -> UsersObject:
        """Return a stand-in for the result, or None for a store. No selection may be waiting at a store."""
        if step.taken:
            self.take(step.taken, values)
        if step.overload.writes:
            self.is_dirty = True
            self.tape = step
            return None
        pending = Pending()
        pending.step = step
        pending.recorder = self
        self.results.append(pending)
        self.tape = step
        return pending

    def stand_in_for(self, value: UsersObject) -> UsersObject:
        """Return the stand-in of a placed array, the array of a computed stand-in, and anything else as it is."""
        if CATEGORIES[type(value)] is PENDING:
            if value.step or (type(value) is Selection and value.array is None):
                return value
            if value.array is None:
                raise self.lost()
            return value.array
        found = self.references.get(id(value))
        return self.results[found.position] if type(found) is Step else value

    def is_on_tape(self, value: object) -> bool:
        """Whether it is a step's result, placed or not."""
        return value.step is not None if type(value) is Pending else type(self.references.get(id(value))) is Step

    def placed_array(self, value: object) -> UsersObject:
        """Return the array of a stand-in, which need not be filled yet. The hooks see to that before it is read."""
        if CATEGORIES[type(value := self.stand_in_for(value))] is not PENDING:
            return value
        step = value.step
        if step is None:
            return value.computed()
        if isinstance(step.root, Argument):
            return self._detached(value)
        if value.array is None:
            if len(self.placed) > _MOST_PLACED or step.root.type.nbytes > LARGE_BYTES:
                self.release_unheld()
            self.is_dirty = True
            root = self.results[step.root.position]
            root.step, root.recorder = step.root, self
            if root.array is None:
                try:
                    self._give(root, step.root.type.allocate())
                except MemoryError:
                    # A flush frees what the program has dropped.
                    return value.computed()
            if value is not root:
                self._give(value, self.array_for(step))
        return value.array

    def place(self, values: list[object]) -> None:
        """Put arrays in place of the stand-ins, which are about to go into a container of this call's."""
        for index, value in enumerate(values):
            if CATEGORIES[type(value)] is PENDING:
                values[index] = self.placed_array(value)

    def realise(self, values: list[UsersObject]) -> None:
        """Put arrays in place of the stand-ins, and fill all the arrays among the values."""
        if self.selections:
            for selection in list(filter(is_selection, values)):
                if selection.array is None:
                    self._select(selection)
            selection = None
        wanted, is_stale = [], False
        for index, value in enumerate(values):
            category = CATEGORIES[type(value)]
            if category is PENDING or (category is ARRAY and self.is_dirty):
                values[index] = value = self.stand_in_for(value)
                if type(value) is Pending and value.step and type(value.step.root) is Step:
                    wanted.append(value.step)
                else:
                    values[index] = value = self._detached(value) if type(value) is Pending else value
                    is_stale = is_stale or (self.is_dirty and self.is_written(value))
        if wanted or is_stale:
            self.flush(() if is_stale else tuple(wanted))
            values[:] = map(self.stand_in_for, values)

    def scalar_of(self, results: list[Pending]) -> np.generic:
        """Compute the one result, which has no axes, and return its element."""
        assert results[0].step
        self.flush((results[0].step,))
        element: np.generic = self.stand_in_for(results[0])[()]
        return element

    def is_written(self, array: Array) -> bool:
        """Whether a store on the tape overlaps an array in memory."""
        return self._overlaps(array, (root for root in self.tape.written if type(root) is Argument))

    def is_used(self, array: Array) -> bool:
        return id(array) in self.references or self._overlaps(array, self.tape.leaves)

    def before_library(self, values: list[object], *, may_write: bool) -> None:
        """Prepare the arguments of a function that touches no other arrays, and calls no code but theirs."""
        most = max([CATEGORIES[type(value)] for value in values], default=NUMBER)
        if most < CONTAINER:
            return
        if not (self.tape.length or self.selections or most is FOREIGN):
            if most is PENDING:
                self.realise(values)
            return
        found: list[UsersObject] = []
        if not _find_arrays(values, found):
            self.before_foreign_code()
        elif found:
            self.interruptions += 1
            self.realise(found)
            for array in found if may_write else ():
                self.before_write(array)
        if most >= PENDING:
            self.realise(values)

    def before_write(self, array: object) -> None:
        """The library is about to write to an array that `before_library` was given."""
        if CATEGORIES[type(array)] is ARRAY:
            if self.selections:
                self.select_readers(array)
            if self.tape.length and self.is_used(array):
                self.flush()

    def before_sharing(self, values: list[object]) -> None:
        """Compute what goes where other code can find it, or is compared there."""
        if self.is_dirty:
            is_complete = _find_arrays(values, found := list[object](), passes_over_objects=True)
            self.realise(found) if is_complete else self.flush()
        if PENDING in [CATEGORIES[type(value)] for value in values]:
            self.realise(values)

    def before_foreign_code(self) -> None:
        if self.selections:
            self.select_all()
        if self.tape.length:
            self.flush()
        self.dismiss()

    def before_wait(self) -> None:
        """A program that has waited for its stream may count on all earlier operations, also from another stream."""
        if self._uses_gpu:
            self.flush()

    def before_handler(self, error: BaseException | None) -> None:
        """A handler may be there to leave a stream or to release a lock, so no later flush must fail in it."""
        self.drop_unrecorded()
        with contextlib.suppress(MemoryError):
            self.flush(may_compile=isinstance(error, Exception))
        with contextlib.suppress(MemoryError):
            self.select_all()

    def dismiss(self) -> None:
        """The stream, the device or the allocator may change from here on. The tape is empty."""
        self.tape = UNCHECKED
        if (graph_memory := self._graph_memory) is not None:
            self._graph_memory = None
            graph_memory.__exit__(None, None, None)

    def select_all(self) -> None:
        """Compute the selections that the program still holds, as their arrays are about to change."""
        while self.selections:
            if (selection := self.selections[0]()) is not None and selection.array is None:
                self._select(selection)
            del self.selections[0]

    def select_readers(self, target: object) -> None:
        """The same, for those that read an array which is about to be written."""
        for selection in [reference() for reference in self.selections]:
            if selection is not None and selection.array is None:
                _find_sources(selection.elements, sources := [selection.mask], set())
                if any(self._may_share(source, target) for source in sources if known_type(source)):
                    self._select(selection)
        self.selections = [reference for reference in self.selections if is_selection(reference())]

    def limit_memory(self) -> None:
        """Flush if the tape keeps large arrays alive that the plain function would have freed by now."""
        arguments = self.arguments
        large = [leaf.position for leaf in self.tape.leaves if leaf.owns_data and leaf.type.nbytes > LARGE_BYTES]
        if sum([getrefcount(arguments[position]) <= UNHELD for position in large]) > self.owner.most_abandoned:
            self.flush()

    def _give(self, pending: Pending, array: Array) -> None:
        assert pending.step
        self.placed.append(pending)
        pending.array, self.references[id(array)] = array, pending.step

    def _detached(self, view: Pending) -> Array:
        """A view of a leaf is made for real without a flush. It leaves its step to a stand-in that nothing holds."""
        step, other = view.step, Pending()
        assert step
        array, other.step, other.recorder = self.array_for(step), step, self
        view.array, view.step, self.results[step.position] = array, None, other
        return array

    def _may_share(self, *pair: object) -> bool:
        roots = [
            value.step.root if type(value) is Pending and value.step else value
            for value in map(self.stand_in_for, pair)
        ]
        if Step in map(type, roots):
            return roots[0] is roots[1]
        first, second = (self.arguments[root.position] if type(root) is Argument else root for root in roots)
        return overlap(type_of(first), type_of(second), address_of(second) - address_of(first))

    def _overlaps(self, array: Array, leaves: Iterable[UsersObject]) -> bool:
        kind, at, passed = type_of(array), address_of(array), self.passed
        return any(overlap(kind, leaf.type, passed[leaf.position] - at) for leaf in leaves)

    def _select(self, selection: Selection) -> None:
        """Compute a selection with the library, from only the elements under the mask. Those that use it come along."""
        users = [
            other
            for reference in self.selections
            if (other := reference()) is not None and other.array is None and _uses(other.elements, selection.elements)
        ]
        sources, parts, seen = [selection.mask], dict[int, Array](), set[int]()
        for user in users:
            _find_sources(user.elements, sources, seen)
        self.realise(arrays := sources.copy())
        array_of = dict(zip(map(id, sources), arrays, strict=True))

        def part_of(operand: object) -> UsersObject:
            if type(operand) is not Selected:
                return array_of.get(id(operand), operand)
            if id(operand) not in parts:
                overload, given = operand.overload, list(map(part_of, operand.operands))
                parts[id(operand)] = (
                    overload.by_the_library(given) if overload else gathered(given[0], arrays[0], operand.following)
                )
                if overload:
                    reason = "the elements under a mask are used alone"
                    self.journal.note(overload.line, overload.twin.name, reason, given)
            return parts[id(operand)]

        with np.errstate(all="ignore"):
            for user in users:
                user.array = part_of(user.elements)
        # The function refers to itself, so only the garbage collector would free what it holds.
        for holder in (sources, arrays, array_of, parts):
            holder.clear()
        for user in users:
            del user.elements, user.mask


RECORDER: ContextVar[Recorder] = ContextVar("cuops_recorder")


def acts_on_errors() -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def _uses(elements: Selected, part: Selected) -> bool:
    """Whether it is that part, or is made directly of it and of nothing else under the mask."""
    inner = [operand for operand in elements.operands if type(operand) is Selected]
    return elements is part or (bool(inner) and all(operand is part for operand in inner))


def _find_sources(elements: Selected, found: list[object], seen: set[int]) -> None:
    for operand in elements.operands:
        if id(operand) not in seen:
            seen.add(id(operand))
            _find_sources(operand, found, seen) if type(operand) is Selected else found.append(operand)


def _find_arrays(values: UsersObject, found: list[object], depth: int = 0, passes_over_objects: bool = False) -> bool:
    """Collect the arrays among the values. Return False if there may be more, or anything that runs code of its own."""
    for value in values:
        category = CATEGORIES[type(value)]
        if category is ARRAY or category is PENDING:
            if (known := known_type(value)) and known.dtype.hasobject and not passes_over_objects:
                return False
            found.append(value)
        elif category is CONTAINER:
            items = value.values() if isinstance(value, dict) else value
            if len(value) > _MOST_ITEMS or depth > 2 or not _find_arrays(items, found, depth + 1, passes_over_objects):
                return False
        elif category is FOREIGN and not (passes_over_objects or is_harmless(value)):
            return False
    return True
