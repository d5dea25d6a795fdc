"""The record of a differentiated call: its steps, what their slopes need, and checkpoints in place of that."""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple, NoReturn, TypeAlias, TypeGuard

import numpy as np

from cuops.backends import Array, CallersArray
from cuops.dtypes import DType
from cuops.grad.constants import Constants, Kept
from cuops.grad.fusing import flushes, is_unfilled, run, settle
from cuops.grad.memory import (
    Region,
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
from cuops.layout import Shape, Strides
from cuops.tracing.origins import UsersObject

Function: TypeAlias = Callable[..., CallersArray]
# A slope gives one operand's gradient from `g`, the result's. Its other parameters name what must be kept for it: the
# operands `x`, `y` and `z`, all `operands`, or the result `r`. None stands for an operand that has no gradient.
Slope: TypeAlias = Function | None
POSITIONS = {"x": 0, "y": 1, "z": 2, "r": -1}

# A call may keep so many of its largest array, or so many bytes, before anything is left to be computed again. Of huge
# arrays it keeps fewer.
KEPT_ARRAYS, LEAST_BYTES, _MOST_BYTES, _KEPT_HUGE_ARRAYS = 64, 4 << 20, 1 << 30, 16
# A value that takes more steps than this to compute again is stored.
_LONGEST_RECIPE = 48


class Buffer:
    """An allocation, without its elements, which only the stand-ins and `Kept` hold."""

    __slots__ = ("before_first_write", "gpu_library", "home", "readers", "region", "segment", "tape")

    def __init__(self, tape: "Tape", memory: Array, segment: "Segment | None") -> None:
        # The segment is that of the step which made it, if one did.
        self.tape, self.region, self.segment = tape, whole(memory), segment
        self.gpu_library = None if (library := library_of(memory)) is np else library
        self.readers: weakref.WeakValueDictionary[Region | None, Kept] | None = None
        # The program's own array that it stands for.
        self.home: Callable[[], Array] | None = None
        self.before_first_write: Callable[[], None] | None = None


class Ref(NamedTuple):
    buffer: Buffer
    region: Region


class Active:
    """A value that depends on a differentiated argument: its elements, its whole allocation, and where it lies."""

    __slots__ = ("__weakref__", "_elements", "_memory", "_ref")
    # The subclass that the program holds has these, with all else that its value has.
    shape: Shape
    strides: Strides
    ndim: int
    dtype: DType

    def __init__(self, data: Array, memory: Array, ref: Ref) -> None:
        self._elements, self._memory, self._ref = data, memory, ref
        ref.buffer.tape.stand_ins[id(self)] = self


class Recipe(NamedTuple):
    """How to compute a map again, in the backward pass's kernel, so that it is never stored."""

    function: Function
    operands: Sequence[object]  # each a recipe, a `Kept` or a constant
    length: int


@dataclass(slots=True, eq=False)
class Step:
    """It makes `result`, or with an `index`, stores or adds its one operand there."""

    forward: Function
    operands: list[UsersObject]  # each a `Ref`, or a constant that may be in a `Kept`
    slopes: Sequence[Slope]
    result: Ref
    kept: dict[int, Kept | Recipe]
    is_map: bool = False
    index: UsersObject = None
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


class Tape:
    """Calls that nest share one."""

    def __init__(self, stand_in: type[Active], *, may_borrow: bool = False) -> None:
        self.stand_in, self.segments, self.depth = stand_in, [Segment()], 0
        self.stand_ins: weakref.WeakValueDictionary[int, Active] = weakref.WeakValueDictionary()
        # The program's own arrays that were stored into, by identity. Each has a stand-in.
        self.adopted: dict[int, tuple[Array, Active]] = {}
        # The differentiated arguments whose copies have been written to.
        self.overwritten: list[Array] = []
        self.kept_stand_ins: weakref.WeakSet[Kept] = weakref.WeakSet()
        self.has_adopted, self.has_checkpoints = False, True
        self.refusal: GradientError | None = None
        self.constants = Constants(may_borrow=may_borrow)
        # Those of the maps that have not run yet.
        self._recipes: dict[Buffer, Recipe] = {}
        self._checkpoint_bytes = self._largest = self._lasting = self._flushes = 0

    def refuse(self, cause: str, remedy: str = REMEDY) -> NoReturn:
        """The call fails even if the program catches the error, as it then goes another way than the plain function."""
        error = refusal(cause, remedy)
        self.refusal = self.refusal or error
        raise error

    def source(self, memory: Array, segment: Segment | None = None) -> Active:
        """Return a stand-in for a number, or for a dense array that nothing else holds."""
        buffer = Buffer(self, memory, segment)
        return self.stand_in(memory, memory, Ref(buffer, buffer.region))

    def record(
        self,
        forward: Function,
        operands: Sequence[Array],
        slopes: Sequence[Slope],
        result: Array,
        is_map: bool = False,
    ) -> Active:
        stand_in = self.source(result, self.segments[-1])
        if self._flushes != (count := flushes()):
            self._recipes, self._flushes = {}, count
        if is_map and self.depth == 1 and is_unfilled(result):
            parts = [self._source_of(operand) if is_active(operand) else operand for operand in operands]
            length = 1 + sum([part.length for part in parts if type(part) is Recipe])
            if length <= _LONGEST_RECIPE:
                buffer = stand_in._ref.buffer
                self._recipes[buffer] = Recipe(functools.partial(computed, forward, buffer), parts, length)
        self._add(Step(forward, [], slopes, stand_in._ref, {}, is_map), operands, stand_in)
        return stand_in

    def write(self, forward: Function, target: Active, index: object, value: UsersObject, adds: bool) -> None:
        """`forward` takes the target's elements, the index and the value. Constants are those of `constants`."""
        buffer = target._ref.buffer
        self._recipes.clear()
        if buffer.before_first_write:
            first, buffer.before_first_write = buffer.before_first_write, None
            first()
        self.constants.before_write(target._memory)
        for operand in (target, value):
            if issubclass(type(operand), Active):
                self._note_input(operand)
        self.detach_readers(buffer)
        run(forward, target._elements, index, value_of(unread(value)))
        self._add(Step(forward, [], (unchanged,), target._ref, {}, False, index, adds), (value,), target)

    def end_round(self) -> None:
        self._recipes.clear()
        settle()
        if steps := self.segments[-1].steps:
            steps[-1].ends_round = True
        self._end_full_segment(1)

    def move(self, buffer: Buffer, memory: Array) -> None:
        """Let all that reads a buffer read a copy of it."""
        for stand_in in list(self.stand_ins.values()):
            if stand_in._ref.buffer is buffer:
                is_whole = stand_in._elements is stand_in._memory
                stand_in._elements = memory if is_whole else view_of(memory, stand_in._ref.region)
                stand_in._memory = memory
        for region, kept in list(buffer.readers.items()) if buffer.readers else ():
            kept.value = memory if region is None else view_of(memory, region)

    def detach_readers(self, buffer: Buffer) -> None:
        readers, buffer.readers = buffer.readers, None
        for kept in list(readers.values()) if readers else ():
            is_recorded = is_active(kept.value)
            kept.value = copied(kept.value) if is_recorded else run(copy_of, unread(kept.value))

    def adopt(self, array: Array) -> Array:
        """Return a stand-in for an array of the program's own, which is about to be stored into.

        Until the call ends, its elements are in another buffer, and it holds a mark. So code without hooks cannot take
        them for constants.
        """
        root = root_of(array)
        if not (is_dense(root) and is_inexact(root)) or not is_array(root):
            self.refuse(
                "a differentiated value is stored in memory that cuops cannot follow", "Store it in a new array."
            )
        if type(root) is np.ndarray and not (array.flags.writeable and root.flags.writeable):
            raise ValueError("assignment destination is read-only")
        self.constants.before_write(root)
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
                # The program may have given it another shape.
                library_of(root).copyto(root, view_of(plain(stand_in), whole(root)), where=~is_unseen)
        self._lasting = len(self.adopted)

    def check_unmarked(self, value: Array) -> None:
        """The mark of an adopted array shows in what was computed from it without hooks."""
        if self.has_adopted and is_inexact(value) and (is_array(value := plain(value)) or type(value) in NUMBERS):
            parts = library_of(value).asarray(value).real
            bits = abs(parts[parts != parts].astype(float)).view(np.uint64)
            if (bits == np.float64(MARK).view(np.uint64)).any():
                cause = "code that cuops cannot look into read an array that holds differentiated values"
                self.refusal = self.refusal or refusal(cause)

    def seen(self, array: Array) -> Array:
        """Return the stand-in of an array that has been adopted, and any other array as it is."""
        root = root_of(array)
        if id(root) not in self.adopted:
            return array
        region = region_in(root, array)
        assert region
        return viewed(self.adopted[id(root)][1], region)

    def _add(self, step: Step, operands: Sequence[UsersObject], result: Active) -> None:
        segment = self.segments[-1]
        for operand in operands:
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
        for position in needs_of(step):
            if position < 0 or type(step.operands[position]) is Ref:
                step.kept[position] = kept = self._keep(result if position < 0 else operands[position])
                segment.kept_bytes += self._count(kept)
        segment.steps.append(step)
        segment.is_pinned |= self.depth > 1
        # A checkpoint is smallest at the end of a round, so it is worth waiting for one.
        self._end_full_segment(2)

    def _end_full_segment(self, budgets: int) -> None:
        """Segments shrink as the checkpoints use the allowance up. Then they grow with those, as a square root does."""
        segment, largest, checkpoints = self.segments[-1], self._largest, self._checkpoint_bytes
        if segment.kept_bytes <= LEAST_BYTES or self.depth > 1 or not self.has_checkpoints:
            return
        allowance = min(KEPT_ARRAYS * largest, max(_KEPT_HUGE_ARRAYS * largest, _MOST_BYTES))
        if segment.kept_bytes > budgets * max(allowance - checkpoints, checkpoints // 2):
            segment.is_dropped = not segment.is_pinned
            for step in segment.steps if segment.is_dropped else ():
                step.kept.clear()
            self.segments.append(Segment())

    def _note_input(self, operand: Active) -> None:
        buffer, segment = operand._ref.buffer, self.segments[-1]
        if self.has_checkpoints and buffer.segment is not segment and buffer not in segment.inputs:
            segment.inputs[buffer] = kept = self._share(buffer, None, operand._memory)
            self._checkpoint_bytes += self._count(kept)

    def _keep(self, operand: Active) -> Kept | Recipe:
        if self.depth == 1:
            return self._source_of(operand)
        buffer, region = operand._ref
        self.kept_stand_ins.add(kept := self._share(buffer, region._replace(offset=~region.offset), operand))
        return kept

    def _source_of(self, operand: Active) -> Kept | Recipe:
        """The slices of a stencil are kept as one array."""
        buffer, region = operand._ref
        source: Kept | Recipe | None = self._recipes.get(buffer)
        if source is None:
            if region is not buffer.region and 2 * region.size <= buffer.region.size:
                return self._share(buffer, region, operand._elements)
            source = self._share(buffer, None, operand._memory)
        if region == buffer.region:
            return source
        return Recipe(viewed, (source, region), source.length if type(source) is Recipe else 0)

    def _share(self, buffer: Buffer, key: Region | None, value: Array) -> Kept:
        if not is_array(unread(value)):
            return Kept(value)
        if buffer.readers is None:
            buffer.readers = weakref.WeakValueDictionary()
        if (kept := buffer.readers.get(key)) is None:
            buffer.readers[key] = kept = Kept(value)
        return kept

    def _count(self, source: object) -> int:
        """Return the bytes that keeping it adds."""
        if type(source) is Recipe:
            return sum(map(self._count, source.operands))
        if type(source) is not Kept or source.is_counted or not is_array(array := unread(source.value)):
            return 0
        source.is_counted, self._largest = True, max(self._largest, array.nbytes)
        return int(array.nbytes)


TAPE: ContextVar[Tape | None] = ContextVar("cuops_gradient_tape", default=None)
# A NaN whose payload survives arithmetic, and a cast to float32.
MARK = float(np.uint64(0x7FFC_5A5A_4000_0000).view(np.float64))


def unchanged(g: Array) -> Array:
    """The commonest slope, which the backward pass need not call."""
    return g


def value_of(source: object) -> Array:
    """Return what a recipe or a `Kept` stands for, and anything else as it is."""
    if type(source) is Recipe:
        return source.function(*map(value_of, source.operands))
    return source.value if type(source) is Kept else source


def computed(forward: Function, buffer: Buffer, *values: Array) -> Array:
    """Compute a buffer again, as it was laid out."""
    result = owned(run(forward, *values), values)
    if not is_array(result) or whole(result) == buffer.region:
        return result
    run(assign, memory := zeros_at(buffer.gpu_library or np, buffer.region), ..., result)
    return memory


def assign(target: Array, index: UsersObject, values: Array) -> None:
    target[index] = values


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


def is_active(value: UsersObject) -> TypeGuard[Active]:
    """A stand-in that has outlived its call is a constant."""
    return issubclass(type(value), Active) and value._ref.buffer.tape.depth > 0


def plain(value: UsersObject) -> UsersObject:
    """Return what a stand-in stands for, and anything else as it is."""
    if not issubclass(type(value), Active):
        return value
    settle()
    return value._elements


def unread(value: UsersObject) -> UsersObject:
    """As `plain`, but the array may not be filled yet."""
    return value._elements if issubclass(type(value), Active) else value


def seen(value: object) -> UsersObject:
    """Return a stand-in for an array that a differentiated value was stored into, and anything else as it is."""
    tape = TAPE.get()
    if tape and tape.overwritten and is_array(array := unread(value)):
        for argument in tape.overwritten:
            if root_of(argument) is root_of(array) and may_overlap(argument, array):
                tape.refuse("a differentiated argument was written to, and is used by another name", "Pass a copy.")
    if not (tape and tape.adopted):
        return value
    if is_array(value):
        return tape.seen(value)
    other = value.obj if type(value) is memoryview else getattr(value, "data", None) if is_sparse(value) else value
    if (is_array(other) or issubclass(type(other), np.ndarray)) and id(root_of(other)) in tape.adopted:
        tape.refuse(f"an array that holds differentiated values is used through a {type(value).__name__}")
    return value


def viewed(base: Array, region: Region) -> Array:
    """Return the region of a dense array, or of a stand-in's allocation."""
    if not is_active(base):
        return _region_of(base, region)
    return type(base)(_region_of(base._memory, region), base._memory, Ref(base._ref.buffer, region))


def _region_of(memory: Array, region: Region) -> Array:
    if is_unfilled(memory):
        if region == whole(memory):
            return memory
        if box := box_in(whole(memory), region):
            return run(_part_of, memory, box, region.shape)
        settle()
    return view_of(memory, region)


def _part_of(memory: Array, box: tuple[slice, ...], shape: Shape) -> Array:
    return memory[box].reshape(shape)


def copy_of(value: Array) -> Array:
    return value.copy("K") if is_array(value) else np.array(value)


def owned(result: Array, operands: Sequence[Array]) -> Array:
    """Return a result that is dense, and shares no operand's memory."""
    if not is_array(result) or (result.base is None and not any(result is operand for operand in operands)):
        return result
    roots = [root_of(operand) for operand in operands if is_array(operand)]
    is_new = type(result) is np.ndarray and is_dense(result) and not any(root_of(result) is root for root in roots)
    return result if is_new and result.flags.writeable else run(copy_of, result)


def zeros_at(library: ModuleType, region: Region) -> Array:
    return view_of(library.zeros(region.size, region.dtype), region)


def apply(forward: Function, operands: Sequence[Array], *slopes: Slope, is_map: bool = False) -> Array:
    """Compute a new value, and record it if it has a gradient. Neither `forward` nor a slope may hold an array."""
    operands = list(map(seen, operands))
    followed = [operand for operand, slope in zip(operands, slopes, strict=False) if slope and is_active(operand)]
    if not followed:
        return forward(*map(plain, operands))
    tape: Tape = followed[0]._ref.buffer.tape
    operands = [operand if is_active(operand) else tape.constants.of(unread(operand)) for operand in operands]
    values = [operand.value if type(operand) is Kept else unread(operand) for operand in operands]
    result = run(forward, *values)
    if type(result) not in NUMBERS and not (is_array(result) and result.dtype.kind != "O"):
        tape.refuse(f"a differentiated value would become part of a {type(result).__name__}")
    if not is_inexact(result):
        settle()
        return result
    return tape.record(forward, operands, slopes, owned(result, values), is_map)


def copied(value: Array) -> Array:
    """Return a new array, for a number too."""
    return apply(copy_of, (value,), unchanged, is_map=True)
