"""The record of a differentiated call: its steps, what their slopes need, and checkpoints in place of that."""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from cuops.grad.fusing import is_unfilled, run, settle
from cuops.grad.memory import (
    Region,
    Value,
    are_equal,
    box_in,
    is_array,
    is_dense,
    is_inexact,
    is_sparse,
    library_of,
    may_overlap,
    region_in,
    root_of,
    view_of,
    whole,
)
from cuops.grad.refusals import REMEDY, GradientError, refusal
from cuops.jit.flushing import UNHELD
from cuops.jit.values import NUMBERS
from cuops.recent import remember

Function: TypeAlias = Callable[..., Value]
# A slope gives one operand's gradient from `g`, the result's. Its other parameters name what must be kept for it: the
# operands `x`, `y` and `z`, all `operands`, or the result `r`. None stands for an operand that has no gradient.
Slope: TypeAlias = Function | None
POSITIONS = {"x": 0, "y": 1, "z": 2, "r": -1}

# A segment may keep this many bytes, and this many of the largest array, so that only long programs are recomputed.
LEAST_BYTES, LEAST_ARRAYS = 4 << 20, 16
_MOST_CONSTANTS = 256


class Buffer:
    """An allocation, without its elements, which only the stand-ins and `Kept` hold."""

    __slots__ = ("before_first_write", "gpu_library", "home", "readers", "region", "segment", "tape")

    def __init__(self, tape: "Tape", memory: Value, segment: "Segment | None") -> None:
        # The segment is that of the step which made it, if one did.
        self.tape, self.region, self.segment = tape, whole(memory), segment
        self.gpu_library = None if (library := library_of(memory)) is np else library
        self.readers: weakref.WeakValueDictionary[Region | None, Kept] | None = None
        # The program's own array that it stands for.
        self.home: Callable[[], Value] | None = None
        self.before_first_write: Callable[[], None] | None = None


class Ref(NamedTuple):
    buffer: Buffer
    region: Region


class Active:
    """A value that depends on a differentiated argument: its elements, its whole allocation, and where it lies."""

    __slots__ = ("__weakref__", "_data", "_memory", "_ref")

    def __init__(self, data: Value, memory: Value, ref: Ref) -> None:
        self._data, self._memory, self._ref = data, memory, ref
        ref.buffer.tape.stand_ins[id(self)] = self


class Kept:
    """A value as it was when it was read. It is copied only once its buffer is about to be written.

    Inside another differentiated call it is a stand-in, so that the backward pass is recorded too.
    """

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Value) -> None:
        self.value = value


@dataclass(slots=True, eq=False)
class Step:
    """It makes `result`, or with an `index`, stores or adds its one operand there."""

    forward: Function
    operands: list[Value]  # each a `Ref` or a constant
    slopes: Sequence[Slope]
    result: Ref
    kept: dict[int, Kept]
    # The classes of those operands that are numbers, by position.
    numbers: dict[int, type]
    index: Value = None
    adds: bool = False
    # Both passes fuse up to here, so that all the rounds of a loop have the same kernels.
    ends_round: bool = False


@dataclass(eq=False)
class Segment:
    """A run of steps. Once it is *dropped*, what they kept must be computed again from its `inputs`."""

    steps: list[Step] = field(default_factory=list)
    inputs: dict[Buffer, Kept] = field(default_factory=dict)
    kept_bytes: int = 0
    is_dropped: bool = False
    # An inner call's backward pass needs what the steps kept.
    is_pinned: bool = False
    has_only_maps: bool = True


class Tape:
    """Calls that nest share one."""

    def __init__(self, stand_in: type[Active]) -> None:
        self.stand_in, self.segments, self.depth = stand_in, [Segment()], 0
        self.stand_ins: weakref.WeakValueDictionary[int, Active] = weakref.WeakValueDictionary()
        # The program's own arrays that were stored into, by identity. Each has a stand-in.
        self.adopted: dict[int, tuple[Value, Active]] = {}
        # The differentiated arguments whose copies have been written to.
        self.overwritten: list[Value] = []
        self.kept_stand_ins: weakref.WeakSet[Kept] = weakref.WeakSet()
        self.has_adopted = False
        self.refusal: GradientError | None = None
        self._constants: Value = {}
        self._checkpoint_bytes = self._largest = self._lasting = 0

    def refuse(self, cause: str, remedy: str = REMEDY) -> NoReturn:
        """The call fails even if the program catches the error, as it then goes another way than the plain function."""
        error = refusal(cause, remedy)
        self.refusal = self.refusal or error
        raise error

    def source(self, memory: Value, segment: Segment | None = None) -> Value:
        """Return a stand-in for a number, or for a dense array that nothing else holds."""
        buffer = Buffer(self, memory, segment)
        return self.stand_in(memory, memory, Ref(buffer, buffer.region))

    def record(self, forward: Function, operands: Sequence[Value], slopes: Sequence[Slope], result: Value) -> Value:
        stand_in = self.source(result, self.segments[-1])
        self._add(Step(forward, [], slopes, stand_in._ref, {}, {}), operands, stand_in)
        return stand_in

    def write(self, forward: Function, target: Active, index: Value, value: Value, slope: Slope, adds: bool) -> None:
        """`forward` takes the target's elements, the index and the value."""
        buffer, self.segments[-1].has_only_maps = target._ref.buffer, False
        if buffer.before_first_write:
            first, buffer.before_first_write = buffer.before_first_write, None
            first()
        for operand in (target, value):
            if issubclass(type(operand), Active):
                self._note_input(operand)
        self.detach_readers(buffer)
        index, value = self.constant(index), value if is_active(value) else self.constant(unread(value))
        run(forward, target._data, index, unread(value))
        self._add(Step(forward, [], (slope,), target._ref, {}, {}, index, adds), (value,), target)

    def end_round(self) -> None:
        settle()
        if steps := self.segments[-1].steps:
            steps[-1].ends_round, self.segments[-1].has_only_maps = True, False
        self._end_full_segment(1)

    def detach_readers(self, buffer: Buffer) -> None:
        readers, buffer.readers = buffer.readers, None
        for kept in list(readers.values()) if readers else ():
            is_recorded = is_active(kept.value)
            kept.value = copied(kept.value) if is_recorded else run(copy_of, unread(kept.value))

    def constant(self, value: Value) -> Value:
        """Return a copy, as any code may write to the original. One copy serves for as long as they are equal."""
        if type(value) in (tuple, list):
            return type(value)(map(self.constant, value))
        if type(value) is dict:
            return {name: self.constant(item) for name, item in value.items()}
        if is_sparse(value):
            matrix, known = value.tocsr(), self._constants.get(id(value))
            parts = ("data", "indices", "indptr")
            is_known = type(known) is type(matrix) and known.shape == matrix.shape
            if not (is_known and all(are_equal(getattr(known, part), getattr(matrix, part)) for part in parts)):
                remember(self._constants, id(value), known := matrix.copy(), _MOST_CONSTANTS)
            return known
        if not is_array(value):
            return value
        if type(value) is np.ndarray and value.size < 256:
            return value.copy("K")
        if 0 in value.strides and value.size:
            distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
            if distinct.size < value.size:
                return np.broadcast_to(self.constant(distinct), value.shape)
        key = id(root := root_of(value)), region_in(root, value)
        known = self._constants.get(key)
        if type(known) is not type(value) or not are_equal(known, value):
            remember(self._constants, key, known := value.copy("K"), _MOST_CONSTANTS)
        return known

    def adopt(self, array: Value) -> Value:
        """Return a stand-in for an array of the program's own, which is about to be stored into.

        Until the call ends, its elements are in another buffer, and it holds a mark. So code without hooks cannot take
        them for constants.
        """
        root = root_of(array)
        if not (is_dense(root) and is_inexact(root)) or isinstance(root.base, np.memmap):
            self.refuse(
                "a differentiated value is stored in memory that cuops cannot follow", "Store it in a new array."
            )
        if type(root) is np.ndarray and not (array.flags.writeable and root.flags.writeable):
            raise ValueError("assignment destination is read-only")
        if root.any():
            stand_in = self.source(root.copy("K"))
        else:
            zeros = functools.partial(zeros_at, library_of(root), whole(root))
            stand_in = self.record(zeros, (), (), root.copy("K"))
        if len(self.adopted) > 2 * self._lasting or root.nbytes > LEAST_BYTES // 64:
            self.give_back(only_dropped=True)
        stand_in._ref.buffer.home, self.adopted[id(root)] = weakref.ref(root), (root, stand_in)
        self.has_adopted = True
        root.fill(complex(MARK, MARK) if root.dtype.kind == "c" else MARK)
        return self.seen(array)

    def give_back(self, *, only_dropped: bool = False) -> None:
        """Let go of the adopted arrays that the program has dropped, or else put the elements back in all of them."""
        for key in list(self.adopted):
            if only_dropped and sys.getrefcount(self.adopted[key][0]) > UNHELD:
                continue
            root, stand_in = self.adopted.pop(key)
            is_unseen = (root.real == root.real) | (root.imag == root.imag) if root.dtype.kind == "c" else root == root
            if is_unseen.any():
                cause = "code that cuops cannot look into wrote to an array that holds differentiated values"
                self.refusal = self.refusal or refusal(cause)
            if not only_dropped:
                self.check_unmarked(stand_in)
                library_of(root).copyto(root, plain(stand_in), where=~is_unseen)
        self._lasting = len(self.adopted)

    def check_unmarked(self, value: Value) -> None:
        """The mark of an adopted array shows in what was computed from it without hooks."""
        if self.has_adopted and is_inexact(value) and (is_array(value := plain(value)) or type(value) in NUMBERS):
            parts = library_of(value).asarray(value).real
            bits = abs(parts[parts != parts].astype(float)).view(np.uint64)
            if (bits == np.float64(MARK).view(np.uint64)).any():
                cause = "code that cuops cannot look into read an array that holds differentiated values"
                self.refusal = self.refusal or refusal(cause)

    def seen(self, array: Value) -> Value:
        """Return the stand-in of an array that has been adopted, and any other array as it is."""
        root = root_of(array)
        if id(root) not in self.adopted:
            return array
        region = region_in(root, array)
        assert region
        return viewed(self.adopted[id(root)][1], region)

    def _add(self, step: Step, operands: Sequence[Value], result: Active) -> None:
        segment = self.segments[-1]
        for position, operand in enumerate(operands):
            if not is_active(operand):
                step.operands.append(operand)
                continue
            if operand._ref.buffer.tape is not self:
                self.refuse(
                    "values of two differentiated calls meet, which run in different threads", "Use one thread."
                )
            step.operands.append(operand._ref)
            if step.index is None:
                self._note_input(operand)
            if not is_array(operand._data):
                step.numbers[position] = type(operand._data)
        for position in needs_of(step):
            if position < 0 or type(step.operands[position]) is Ref:
                step.kept[position], added = self._keep(result if position < 0 else operands[position])
                segment.kept_bytes += added
        segment.steps.append(step)
        segment.is_pinned |= self.depth > 1
        # A checkpoint is smallest at the end of a round, so it is worth waiting for one.
        self._end_full_segment(2)

    def _end_full_segment(self, budgets: int) -> None:
        """Segments grow with the checkpoints, so both take memory as the square root of the program's length."""
        segment = self.segments[-1]
        budget = max(LEAST_BYTES, LEAST_ARRAYS * self._largest, self._checkpoint_bytes)
        if self.depth == 1 and segment.kept_bytes > budgets * budget:
            self._end_segment()

    def before_other_than_a_map(self) -> None:
        """Maps that have not run yet are computed again in the backward pass's kernel, and so are never stored."""
        segment = self.segments[-1]
        if segment.has_only_maps and self.depth == 1:
            unfilled = {id(kept) for step in segment.steps for kept in step.kept.values() if is_unfilled(kept.value)}
            if len(unfilled) > len(segment.inputs):
                self._end_segment()
        self.segments[-1].has_only_maps = False

    def _end_segment(self) -> None:
        segment = self.segments[-1]
        segment.is_dropped = not segment.is_pinned
        for step in segment.steps if segment.is_dropped else ():
            step.kept.clear()
        self.segments.append(Segment())

    def _note_input(self, operand: Active) -> None:
        buffer, segment = operand._ref.buffer, self.segments[-1]
        if buffer.segment is not segment and buffer not in segment.inputs:
            segment.inputs[buffer], added = self._share(buffer, None, operand._memory)
            self._checkpoint_bytes += added

    def _keep(self, operand: Active) -> tuple[Kept, int]:
        buffer, region = operand._ref
        if self.depth > 1:
            kept, added = self._share(buffer, region._replace(offset=~region.offset), operand)
            self.kept_stand_ins.add(kept)
            return kept, added
        return self._share(buffer, region, operand._data)

    def _share(self, buffer: Buffer, key: Region | None, value: Value) -> tuple[Kept, int]:
        """Return what keeps a value, and the bytes that this adds."""
        if not is_array(unread(value)):
            return Kept(value), 0
        if buffer.readers is None:
            buffer.readers = weakref.WeakValueDictionary()
        if (kept := buffer.readers.get(key)) is not None:
            return kept, 0
        buffer.readers[key] = kept = Kept(value)
        self._largest = max(self._largest, value.nbytes)
        return kept, value.nbytes


TAPE: ContextVar[Tape | None] = ContextVar("cuops_gradient_tape", default=None)
# A NaN whose payload survives arithmetic, and a cast to float32.
MARK = float(np.uint64(0x7FFC_5A5A_4000_0000).view(np.float64))


def needs_of(step: Step) -> set[int]:
    """Return the positions of the values that a step's slopes take."""
    needs: set[int] = set()
    for operand, slope in zip(step.operands, step.slopes, strict=False):
        if slope and type(operand) is Ref:
            for name in parameters_of(slope):
                needs.update(range(len(step.operands)) if name == "operands" else (POSITIONS[name],))
    return needs


def parameters_of(slope: Function) -> tuple[str, ...]:
    code = slope.__code__
    return code.co_varnames[1 : code.co_argcount]


def is_active(value: Value) -> bool:
    """A stand-in that has outlived its call is a constant."""
    return issubclass(type(value), Active) and value._ref.buffer.tape.depth > 0


def plain(value: Value) -> Value:
    """Return what a stand-in stands for, and anything else as it is."""
    if not issubclass(type(value), Active):
        return value
    settle()
    return value._data


def unread(value: Value) -> Value:
    """As `plain`, but the array may not be filled yet."""
    return value._data if issubclass(type(value), Active) else value


def seen(value: Value) -> Value:
    """Return a stand-in for an array that a differentiated value was stored into, and anything else as it is."""
    tape = TAPE.get()
    if tape and tape.overwritten and is_array(array := unread(value)):
        for argument in tape.overwritten:
            if root_of(argument) is root_of(array) and may_overlap(argument, array):
                tape.refuse("a differentiated argument was written to, and is used by another name", "Pass a copy.")
    return tape.seen(value) if tape and tape.adopted and is_array(value) else value


def viewed(base: Value, region: Region) -> Value:
    """Return the region of a dense array, or of a stand-in's allocation."""
    if not is_active(base):
        return _region_of(base, region)
    return type(base)(_region_of(base._memory, region), base._memory, Ref(base._ref.buffer, region))


def _region_of(memory: Value, region: Region) -> Value:
    if is_unfilled(memory):
        if region == whole(memory):
            return memory
        if box := box_in(whole(memory), region):
            return run(_part_of, memory, box, region.shape)
        settle()
    return view_of(memory, region)


def _part_of(memory: Value, box: tuple[slice, ...], shape: Value) -> Value:
    return memory[box].reshape(shape)


def copy_of(value: Value) -> Value:
    return value.copy("K") if is_array(value) else np.array(value)


def owned(result: Value, operands: Sequence[Value]) -> Value:
    """Return a result that is dense, and shares no operand's memory."""
    if not is_array(result) or (result.base is None and not any(result is operand for operand in operands)):
        return result
    roots = [root_of(operand) for operand in operands if is_array(operand)]
    is_new = type(result) is np.ndarray and is_dense(result) and not any(root_of(result) is root for root in roots)
    return result if is_new and result.flags.writeable else run(copy_of, result)


def zeros_at(library: Value, region: Region) -> Value:
    return view_of(library.zeros(region.size, region.dtype), region)


def apply(forward: Function, operands: Sequence[Value], *slopes: Slope, is_map: bool = False) -> Value:
    """Compute a new value, and record it if it has a gradient. Neither `forward` nor a slope may hold an array."""
    operands = list(map(seen, operands))
    followed = [operand for operand, slope in zip(operands, slopes, strict=False) if slope and is_active(operand)]
    if not followed:
        return forward(*map(plain, operands))
    tape: Tape = followed[0]._ref.buffer.tape
    if not is_map:
        tape.before_other_than_a_map()
    operands = [operand if is_active(operand) else tape.constant(unread(operand)) for operand in operands]
    values = list(map(unread, operands))
    result = run(forward, *values)
    if type(result) not in NUMBERS and not (is_array(result) and result.dtype.kind != "O"):
        tape.refuse(f"a differentiated value would become part of a {type(result).__name__}")
    if not is_inexact(result):
        settle()
        return result
    return tape.record(forward, operands, slopes, owned(result, values))


def copied(value: Value) -> Value:
    """Return a new array, for a number too."""
    return apply(copy_of, (value,), lambda g: g)
