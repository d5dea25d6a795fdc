"""A finished trace: its launches, and all that runs when a call finds it in the cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuops.functions.fusion.closing import closing_reduction
from cuops.functions.fusion.graph import Leaf, Load, Node, check_operand_count
from cuops.functions.fusion.reduced import Reduced
from cuops.functions.fusion.source import Expression, expression
from cuops.functions.fusion.symbols import InMemory, Number, Traced
from cuops.functions.fusion.trace import Trace
from cuops.layout import Shape
from cuops.ops.map import COPY, MapOp, temporary_copy
from cuops.ops.program_op import ProgramOp
from cuops.runtime.arguments import common_backend
from cuops.runtime.plan import EXPLAINING


@dataclass(frozen=True)
class _Output:
    cell: int
    node: Node
    leaf: Leaf | None = None  # None for a new array
    reduced: Reduced | None = None  # if it is a reduction of the node


@dataclass
class _Launch:
    expression: Expression
    op: MapOp | ProgramOp
    outputs: Sequence[_Output]
    input_cells: list[int] = field(default_factory=list)
    # As (from, to): the cells to copy first, as this launch or a later one may overwrite them.
    snapshots: list[tuple[int, int]] = field(default_factory=list)

    def run(self, cells: list[Any]) -> None:
        if not EXPLAINING.get():
            for source, copy in self.snapshots:
                cells[copy] = temporary_copy(cells[source])
        inputs = tuple([cells[cell] for cell in self.input_cells])
        if isinstance(self.op, ProgramOp):
            cells[self.outputs[0].cell] = self.op.run(inputs)
        elif len(self.outputs) == 1:
            cell = self.outputs[0].cell
            cells[cell] = self.op.run(inputs, cells[cell])
        else:
            results = self.op.run(inputs, tuple([cells[output.cell] for output in self.outputs]))
            for output, result in zip(self.outputs, results, strict=True):
                cells[output.cell] = result


class Program:
    """One launch for each reduction and each shape of result; or, for a trace in stages, one more for each write."""

    def __init__(self, trace: Trace, returned: Any, argument_count: int, tune: bool) -> None:
        self._name, self._tune = trace.name, tune
        graph, memory = trace.graph, trace.memory
        new: dict[int, _Output] = {}
        self._returns_tuple = isinstance(returned, tuple)
        self._returned = [_cell_for(value, trace, new) for value in (returned if self._returns_tuple else [returned])]

        self._deliveries = [(_reduction_cell(own, trace, new), own.out) for own in trace.reduced_into if own.out]
        maps = [output for output in new.values() if output.reduced is None]
        reductions = [[output] for output in new.values() if output.reduced is not None]

        if memory.in_stages:
            groups = [[_Output(leaf.cell, node, leaf)] for leaf, node in memory.writes] + _by_shape(maps) + reductions
        else:
            written = [_Output(leaf.cell, node, leaf) for leaf, node in dict(memory.writes).items()]
            # Their expressions start from the arrays as they were, so reductions come before any write.
            groups = reductions + _by_shape([*written, *maps])
        self._launches = [self._launch(outputs) for outputs in groups]
        self._connect_inputs(trace)
        self._pairs = [] if memory.in_stages else _bounded([*memory.assumed_apart(), *self._read_after_written()])
        self._steps = graph.steps
        self._later_cells = [graph.constants.get(cell) for cell in range(argument_count, len(graph.values))]

    def formula(self) -> tuple[Any, ...] | None:
        """What it computes, whatever the shapes; None unless it only reads its arguments, and whole."""
        nodes = (node for launch in self._launches for node in launch.expression.inputs)
        if self._written() or any(isinstance(node, Load) and node.leaf.cell != node.leaf.argument for node in nodes):
            return None
        return {launch.expression.loop.functor.definition for launch in self._launches}, repr(self._later_cells)

    def prepare(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Take the host's steps, and return the cells; or None if the numbers now have other types."""
        cells = [*arguments, *self._later_cells]
        for cell, function, operands, result_type in self._steps:
            cells[cell] = result = function(*[cells[operand] for operand in operands])
            if type(result) is not result_type:
                return None
        return cells

    def meets_overlap(self, addresses: Sequence[int]) -> bool:
        """Whether a write could change what is read or written after it through another array."""
        for written, other, shift, low, high, footprints in self._pairs:
            distance = addresses[other] - addresses[written] + shift
            if low < distance < high and footprints[0].overlaps(footprints[1], distance):
                return True
        return False

    def run(self, cells: list[Any]) -> Any:
        if len(self._launches) > 1 or self._deliveries:
            self._check_all(cells)
        for launch in self._launches:
            launch.run(cells)
        for cell, leaf in self._deliveries:
            out = cells[leaf.cell]
            # A graph that is being recorded will read the result after this call has let go of it.
            COPY.run((common_backend([leaf.description]).keep_for_graph(cells[cell]),), out, casting="unsafe")
        if self._returns_tuple:
            return tuple([cells[cell] for cell in self._returned])
        return cells[self._returned[0]]

    def _check_all(self, cells: Sequence[Any]) -> None:
        """What each launch would find out for itself only after an earlier one had written."""
        for launch in self._launches:
            for slot, (_, encode) in launch.expression.loop.scalars.items():
                encode(cells[launch.input_cells[slot]])
        for leaf in self._written():
            array = cells[leaf.cell]
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                raise ValueError(f"{self._name}: {leaf.description.name} is read-only")

    def _written(self) -> list[Leaf]:
        outputs = (output for launch in self._launches for output in launch.outputs)
        return [*(output.leaf for output in outputs if output.leaf), *(leaf for _, leaf in self._deliveries)]

    def _launch(self, outputs: Sequence[_Output]) -> _Launch:
        definition = expression(self._name, [output.node for output in outputs])
        check_operand_count(self._name, len(definition.inputs) + len(outputs))
        if (reduced := outputs[0].reduced) is not None:
            return _Launch(definition, ProgramOp(closing_reduction(definition, reduced), tune=self._tune), outputs)
        names = [output.leaf.description.name if output.leaf else "the result" for output in outputs]
        return _Launch(definition, MapOp(definition, results=len(outputs), out_names=names, tune=self._tune), outputs)

    def _connect_inputs(self, trace: Trace) -> None:
        """In stages, launch number e makes the write that ends epoch e, and later ones need a snapshot."""
        snapshots: dict[Load, int] = {}
        writes = len(trace.memory.writes) if trace.memory.in_stages else 0
        for number, launch in enumerate(self._launches):
            for node in launch.expression.inputs:
                if isinstance(node, Load) and node.epoch < min(number, writes) and node not in snapshots:
                    snapshots[node] = trace.graph.new_cell()
                    self._launches[node.epoch].snapshots.append((node.leaf.cell, snapshots[node]))
                launch.input_cells.append(snapshots.get(node, node.leaf.cell) if isinstance(node, Load) else node.cell)

    def _read_after_written(self) -> list[tuple[Leaf, Leaf]]:
        """Each leaf that a launch writes, with each that a later launch reads or writes."""
        pairs: list[tuple[Leaf, Leaf]] = []
        written: list[Leaf] = []
        for launch in self._launches:
            read = [node.leaf for node in launch.expression.inputs if isinstance(node, Load)]
            own = [output.leaf for output in launch.outputs if output.leaf]
            pairs += [(earlier, leaf) for earlier in written for leaf in (*read, *own)]
            written += own
        return pairs


def _cell_for(value: Any, trace: Trace, new: dict[int, _Output]) -> int:
    """The cell that holds a returned value after the launches. `new` collects the arrays to make, by identity."""
    if isinstance(value, Reduced) and value.belongs_to(trace):
        return value.out.cell if value.out else _reduction_cell(value, trace, new)
    checked = trace.checked(value, "the result")
    if isinstance(checked, InMemory):
        return checked.leaf.cell
    if isinstance(checked, Traced):
        if id(checked) not in new:
            new[id(checked)] = _Output(trace.graph.new_cell(), checked.read())
        return new[id(checked)].cell
    if checked is None or isinstance(checked, Number | int | float | complex | np.generic | str):
        return trace.cell_of(checked)
    raise TypeError(
        f"{trace.name}: a fused function returns an array, a tuple of them or nothing, not a {type(value).__name__}"
    )


def _reduction_cell(reduced: Reduced, trace: Trace, new: dict[int, _Output]) -> int:
    if id(reduced) not in new:
        new[id(reduced)] = _Output(trace.graph.new_cell(), reduced.node, reduced=reduced)
    return new[id(reduced)].cell


def _by_shape(outputs: Sequence[_Output]) -> list[list[_Output]]:
    """The largest come first: they may read the smaller ones, broadcast, but not the other way round."""
    groups: dict[Shape, list[_Output]] = {}
    for output in outputs:
        groups.setdefault(output.leaf.description.shape if output.leaf else output.node.shape, []).append(output)
    return [groups[shape] for shape in sorted(groups, key=lambda shape: (-math.prod(shape), -len(shape)))]


def _bounded(pairs: Sequence[tuple[Leaf, Leaf]]) -> list[tuple[Any, ...]]:
    """For each pair: the arguments, their leaves' shift, and the distances between which their bounds meet."""
    bounded = []
    for written, other in dict.fromkeys(pairs):
        own, theirs = footprints = written.description.footprint, other.description.footprint
        if 0 not in own.shape + theirs.shape:
            low, high = own.start - theirs.end, own.end - theirs.start
            bounded.append((written.argument, other.argument, other.offset - written.offset, low, high, footprints))
    return bounded
