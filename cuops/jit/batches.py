"""A batch is the deferred operations that are computed together. Its structure is the key to a compiled plan."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from cuops import autotune
from cuops.backends import CompileError, Device
from cuops.functions import copies
from cuops.graph.nodes import Node, SourceLine
from cuops.jit import costs
from cuops.jit.overloads import Overload, traced_arguments
from cuops.jit.pending import Deferred, Operand
from cuops.jit.twins import ASSIGNED
from cuops.jit.values import InternedType, Leaf, is_near, leaf_of, overlap
from cuops.kernels import Kernel
from cuops.kernels.map import MapKernel
from cuops.lowering.groups import add_graph
from cuops.runtime.executable import Detours, Executable
from cuops.runtime.overlap import Alias
from cuops.runtime.planning import executable_for
from cuops.runtime.steps import KernelStep
from cuops.tracing.arrays import Stored, new_array
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol

# In a key, these marks follow a result that a variable still holds, and one that must be computed.
_HELD, _WANTED = "held", "wanted"
# A held result is stored, and not computed again for its next use, if it takes more instructions than this.
_CHEAP_INSTRUCTIONS = 4
# A row or a column of the target is copied first. Otherwise a loop over the rows would need a plan for each.
_SMALL_PART = 8


class Batch:
    """`key` is a program for a stack: an overload takes its operands off it, and an integer repeats that entry's value.

    An array's type or a number's class takes the next argument. A source line stores a value in an array.
    """

    __slots__ = ("aliases", "arguments", "key", "leaves", "nodes", "passed", "positions")

    def __init__(self) -> None:
        self.key: list[object] = []
        self.nodes: list[Deferred] = []
        self.leaves: list[Leaf] = []
        self.arguments: list[UsersObject] = []
        self.passed: list[UsersObject] = []
        self.positions: dict[Hashable, int] = {}
        # These leaves overlap the one that is written. They are named by their numbers among the leaves.
        self.aliases: tuple[Alias, ...] = ()

    def add(self, operands: Sequence[Operand]) -> None:
        key, positions = self.key, self.positions
        for operand in operands:
            kind: UsersObject = type(operand)
            if kind is Deferred:
                if operand.leaf is not None:
                    operand = operand.leaf
                elif operand in positions:
                    key.append(positions[operand])
                    continue
                else:
                    self.add(operand.operands)
                    positions[operand] = len(key)
                    self.nodes.append(operand)
                    key.append(operand.overload)
                    if operand.holder() is not None:
                        key.append(_HELD)
                    continue
            elif kind is not tuple:
                self.arguments.append(operand)
                self.passed.append(operand)
                key.append(kind)
                continue
            array, kind, address = operand
            if (memory := (kind, address)) in positions:
                key.append(positions[memory])
                continue
            positions[memory] = len(key)
            self.leaves.append(operand)
            self.arguments.append(array)
            self.passed.append(address)
            key.append(kind)

    def want(self, deferred: Deferred) -> None:
        self.add((deferred,))
        self.key.append(_WANTED)

    def store(self, line: SourceLine, target: Leaf) -> None:
        """End with a store of the last value. What overlaps the target becomes a view of the same buffer."""
        _, kind, address = target
        low, high, overlapping = address + kind.reach.start, address + kind.reach.stop, []
        for number, leaf in enumerate(self.leaves):
            _, other, at = leaf
            # Most leaves lie far from the target, which is found here without a call.
            may_overlap = at + other.reach.start < high and low < at + other.reach.stop
            if may_overlap and (other is not kind or at != address) and overlap(leaf, target):
                if other.size * _SMALL_PART > kind.size:
                    overlapping.append((number, at - address))
                else:
                    self._replace(leaf, leaf_of(leaf[0].copy()))
        self.add((target,))
        self.key.append(line)
        if overlapping:
            written = next(n for n, leaf in enumerate(self.leaves) if leaf[1] is kind and leaf[2] == address)
            self.aliases = tuple([(number, written, distance) for number, distance in overlapping])

    def shifted_views(self) -> list[Alias]:
        """The leaves that are an earlier one shifted, as a stencil's are. As views of one buffer, they share loads."""
        found = []
        for number, (_, kind, address) in enumerate(self.leaves):
            for earlier, (_, other, at) in enumerate(self.leaves[:number]):
                if is_near(other, kind, address - at) and (other.strides, other.dtype) == (kind.strides, kind.dtype):
                    found.append((number, earlier, address - at))
                    break
        return found

    def has_aliases(self, aliases: Sequence[Alias]) -> bool:
        leaves = self.leaves
        return all([leaves[number][2] - leaves[other][2] == distance for number, other, distance in aliases])  # noqa: C419

    def _replace(self, leaf: Leaf, copy: Leaf) -> None:
        slot = next(slot for slot, argument in enumerate(self.arguments) if argument is leaf[0])
        self.arguments[slot], self.key[self.positions.pop(leaf[1:])], self.passed[slot] = copy
        self.leaves[[other is leaf for other in self.leaves].index(True)] = copy


@dataclass(eq=False)
class BatchPlan:
    """Without an executable, the library computes the batch, for `reason`."""

    operations: Counter[tuple[SourceLine, str]]
    reason: str = ""
    executable: Executable | None = None
    # Which of the batch's nodes it returns.
    results: Sequence[int] = ()
    kernels: Sequence[str] = field(default_factory=list)
    microseconds_saved: float = 0
    # It is right only for a batch whose leaves lie at these distances.
    shifted_views: Sequence[Alias] = ()


class OtherOutcomeError(Exception):
    """A number does not suit a plan, which has then done nothing."""


def _refuse(arguments: Sequence[object]) -> None:
    raise OtherOutcomeError


def by_the_library(batch: Batch, reason: str) -> BatchPlan:
    overloads = [node.overload for node in batch.nodes]
    operations = Counter((overload.line, overload.twin.name) for overload in overloads if not overload.is_view)
    return BatchPlan(operations, reason, microseconds_saved=-costs.RECORDING * len(overloads))


def is_worth_a_kernel(batch: Batch) -> bool:
    overloads = [node.overload for node in batch.nodes if not node.overload.is_view]
    passes = sum(
        overload.twin.library_passes for overload in overloads if overload.twin is not ASSIGNED or len(overloads) > 1
    )
    return passes + isinstance(batch.key[-1], SourceLine) > 1


def plan_for(batch: Batch, shifted_views: Sequence[Alias]) -> BatchPlan:
    if not is_worth_a_kernel(batch):
        return by_the_library(batch, "it has nothing to be fused with")
    try:
        return _Replay(batch, shifted_views).plan()
    except CompileError as error:
        return by_the_library(batch, str(error).partition("\n")[0])


@dataclass
class _Entry:
    """A value on the stack, with what computing it from memory takes."""

    symbol: Symbol
    reads: frozenset[tuple[int, int]] = frozenset()  # arrays, each as its position in the key and its bytes
    instructions: int = 0


class _Replay:
    """Runs the twins of a batch's overloads, which makes its graph."""

    def __init__(self, batch: Batch, shifted_views: Sequence[Alias]) -> None:
        self._batch, self._backend = batch, batch.nodes[0].overload.backend
        types = iter(leaf[1] for leaf in batch.leaves)
        is_array = [isinstance(item, InternedType) for item in batch.key if isinstance(item, InternedType | type)]
        samples = [next(types) if array else sample for array, sample in zip(is_array, batch.arguments, strict=True)]
        slots = [slot for slot, array in enumerate(is_array) if array]
        aliases = [(slots[one], slots[other], distance) for one, other, distance in (*batch.aliases, *shifted_views)]
        self._trace, self._symbols = traced_arguments(samples, self._backend.library.ndarray, aliases)
        self._results: dict[int, Node] = {}
        self._updates: list[Node] = []
        self._plan = by_the_library(batch, "")
        self._plan.shifted_views = shifted_views
        self._library_time = 0.0
        self._run()

    def plan(self) -> BatchPlan:
        program, plan = self._trace.program, self._plan
        program.results = tuple(add_graph(program, self._trace.graph, list(self._results.values()), self._updates))
        program.pack = lambda *results: results
        plan.executable = executable_for("jit", program, self._backend, Detours(None, _refuse), tune=False)
        plan.results = list(self._results)
        kernels = [step.kernel for step in program.steps if isinstance(step, KernelStep)]
        plan.kernels = [_described(kernel, self._backend.device) for kernel in kernels]
        fused_time = sum(
            costs.of_launch(kernel.bytes_moved, self._backend, reduces=not isinstance(kernel, MapKernel))
            for kernel in kernels
        )
        plan.microseconds_saved += self._library_time - fused_time
        return plan

    def _run(self) -> None:
        key, symbols, count = self._batch.key, iter(self._symbols), 0
        wanted = {_position_before(key, position) for position, item in enumerate(key) if item is _WANTED}
        stack: list[_Entry] = []
        entries: dict[int, _Entry] = {}
        for position, item in enumerate(key):
            if isinstance(item, Overload):
                operands = [stack.pop() for _ in item.operands][::-1]
                is_held = key[position + 1 : position + 2] == [_HELD]
                entries[position] = self._applied(item, operands, position, count, position in wanted, is_held)
                count += 1
            elif isinstance(item, InternedType):
                entries[position] = _Entry(next(symbols), frozenset([(position, len(item.reach))]))
            elif isinstance(item, type):
                entries[position] = _Entry(next(symbols))
            elif isinstance(item, SourceLine):
                self._store(item, stack[-2].symbol, stack[-1].symbol)
            if isinstance(item, int) or position in entries:
                stack.append(entries[item if isinstance(item, int) else position])

    def _applied(
        self, overload: Overload, operands: Sequence[_Entry], position: int, number: int, is_wanted: bool, is_held: bool
    ) -> _Entry:
        symbols = [entry.symbol for entry in operands]
        result = overload.traced(symbols)
        reads = frozenset[tuple[int, int]]().union(*(entry.reads for entry in operands))
        instructions = overload.instructions + sum(entry.instructions for entry in operands)
        if not overload.is_view:
            moved = overload.type.nbytes + sum(math.prod(symbol._shape) * symbol.itemsize for symbol in symbols)
            self._library_time += overload.twin.library_passes * costs.of_library_call(moved, self._backend)
        is_costly = instructions > _CHEAP_INSTRUCTIONS or sum(size for _, size in reads) > 1.5 * overload.type.nbytes
        if not (is_wanted or (is_held and is_costly)):
            return _Entry(result, reads, instructions)
        stored = self._results[number] = self._trace.graph.fresh(result.read(), overload.type.layout)
        return _Entry(new_array(self._trace, stored), frozenset([(position, overload.type.nbytes)]))

    def _store(self, line: SourceLine, value: Symbol, target: Symbol) -> None:
        assert isinstance(target, Stored)
        self._trace.graph.line = line
        copies.copyto(target, value, "unsafe")
        self._updates.append(target.storage.version)
        self._plan.operations[line, "store"] += 1
        self._library_time += costs.of_library_call(2 * target.nbytes, self._backend)


def _described(kernel: Kernel, device: Device) -> str:
    return f"{type(kernel).__name__} over {kernel.shape}, source {autotune.choose(kernel, device).source}"


def _position_before(key: Sequence[object], mark: int) -> int:
    """Return the position in the key of the value that a mark follows."""
    position = mark - 1 - (key[mark - 1] is _HELD)
    item = key[position]
    return item if isinstance(item, int) else position
