"""From a schedule to a program: memory for what is stored, and a kernel family's problem for each group."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from cuops import dtypes
from cuops.dtypes import DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import (
    Call,
    Check,
    Formula,
    Index,
    Input,
    Literal,
    Node,
    Parameter,
    PartialSums,
    Passed,
    Reduce,
    Result,
    Scan,
    Scatter,
    order_of,
)
from cuops.graph.passes import optimised
from cuops.graph.printing import graph_text
from cuops.kernels import Functor
from cuops.kernels.access import ADDRESS, COUNTER
from cuops.kernels.row_program import SummedOutputs
from cuops.layout import Layout, Shape, dense_strides
from cuops.lowering.codegen import map_functor
from cuops.lowering.kinds import Kind
from cuops.lowering.row_codegen import RowWriter, Store
from cuops.problems.maps import Loop, lay_out
from cuops.problems.program import COPY_FUNCTOR, Program
from cuops.problems.reduce import Elements, add_reduction, add_row_program, loop_dtype
from cuops.problems.scatter import add_scatter
from cuops.problems.several_maps import LaidOutMap, add_maps
from cuops.runtime.arguments import Value
from cuops.schedule.group import Group
from cuops.schedule.launches import Launch
from cuops.schedule.policy import DEFAULT_POLICY, Policy
from cuops.schedule.printing import schedule_text
from cuops.schedule.scheduler import schedule
from cuops.schedule.terms import Apply, Load, RowResult, Running, Task, Term, in_order, stored_dtype


def add_graph(
    program: Program, graph: Graph, results: Sequence[Node], updates: Iterable[Node], policy: Policy = DEFAULT_POLICY
) -> list[Value]:
    """Add the steps that compute `results`, which are in memory, and carry out the `updates` of arguments."""
    roots = optimised([*(node.base for node in results), *updates, *graph.checks])
    scheduled, memory = schedule(roots, policy), _Memory(program)
    program.describe_graph = lambda: (graph_text(scheduled.nodes), schedule_text(scheduled))
    last_use = {buffer: launch for launch in scheduled.launches for buffer in _buffers_of(launch)}
    kept = {node.buffer for node in roots}
    for launch in scheduled.launches:
        first = launch.main.group.tasks[0]
        if isinstance(first.node, Call):
            memory.call(first.node, first.results)
        elif isinstance(first.node, Scatter):
            _add_scatter(program, memory, first.node, first.results)
        elif launch.boxes:
            _add_with_boxes(program, [_GroupLowering(program, memory, one.group, one.stores) for one in launch.parts])
        else:
            _GroupLowering(program, memory, launch.main.group, launch.main.stores).add()
        memory.release(buffer for buffer in _buffers_of(launch) if last_use[buffer] is launch and buffer not in kept)
    return [memory.value(root, node.dtype, node.layout) for root, node in zip(roots, results, strict=False)]


def _add_scatter(program: Program, memory: "_Memory", node: Scatter, reads: Sequence[Term]) -> None:
    *lists, term = reads
    inputs = [part for part in in_order([term]) if isinstance(part, Load | Parameter)]
    values = [memory.operand(part, None) for part in inputs]
    elements = Elements(map_functor(program.name, inputs, [term]), values, [*map(loop_dtype, values)], term.dtype)
    target, sorted_ids = memory.value(node, node.dtype, node.layout), [memory.operand(part, None) for part in lists]
    add_scatter(program, elements, node.operands[-1].shape, target, node.axis, sorted_ids)


def _add_with_boxes(program: Program, parts: Sequence["_GroupLowering"]) -> None:
    main, *boxes = parts
    # The main map reads the most, so the boxes are likeliest to share its functor.
    functor = main.functor(main.results)
    functors, maps = {Kind.of(main.results, main.stored): functor}, [main.laid_out(functor, main.values)]
    for box in boxes:
        kinds = (*functors, Kind.of(box.results, box.stored))
        kind, inputs = next((k, found) for k in kinds if (found := k.inputs_for(box.results, box.stored)) is not None)
        if kind not in functors:
            functors[kind] = map_functor(f"box{len(functors)}_{program.name}", kind.inputs, kind.results)
        maps.append(box.laid_out(functors[kind], box.operands(inputs)))
    add_maps(program, maps)


def _as_counted(term: Term, node: Reduce) -> Term:
    """A test's outcome is cast where it is computed, as a CPU would pack a line of bools only to unpack it."""
    if not (isinstance(term, Apply) and term.dtype == dtypes.BOOL != node.reducer.dtype):
        return term
    counting = dtypes.computed(node.reducer.dtype)
    return Apply(Formula(COPY_FUNCTOR, (counting,), counting), (term,), 0)


def _buffers_of(launch: Launch) -> list[Node]:
    groups = [part.group for part in launch.parts]
    return [
        node.buffer for group in groups for node in (*(t.node for t in group.tasks), *(t.version for t in group.loads))
    ]


class _Memory:
    """Finds each buffer's slot, and allocates it when it is first named, unless a released one is just like it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._values: dict[Node, Value] = {}
        self._results: dict[Node, Sequence[Value]] = {}
        self._constants: dict[Node, Value] = {}
        self._released: defaultdict[Hashable, list[Value]] = defaultdict(list)

    def release(self, buffers: Iterable[Node]) -> None:
        for buffer in buffers:
            if value := self._values.pop(buffer, None):
                self._released[value.shape, value.dtype, value.strides].append(value)

    def call(self, node: Call, operands: Sequence[Term]) -> None:
        values = (self.operand(term, None) for term in operands)
        given = [argument and dataclasses.replace(next(values), name=argument.name) for argument in node.arguments]
        # A failed check is an error of the call that it is part of.
        name = self._program.name if isinstance(node, Check) else node.primitive.name
        part = self._program.part(name, node.primitive.kernel_map, given)
        node.primitive.lower(part, node.options, given)
        self._results[node] = [part.laid_out_as(*pair) for pair in zip(part.results, node.results, strict=True)]

    def operand(self, term: Term, group: Group | None) -> Value:
        if isinstance(term, Load):
            layout = group.lifted(term.layout) if group else term.layout
            value = self.value(term.version, (term.reach or term).dtype, layout)
            return dataclasses.replace(value, dtype=ADDRESS) if term.reach else value
        if isinstance(term, Passed | Literal):
            if term not in self._constants:
                self._constants[term] = Value(term.dtype, name="a constant", slot=self._program.add_extra(term.stored))
            return self._constants[term]
        assert isinstance(term, Parameter)
        return term.value

    def value(self, version: Node, dtype: DType, layout: Layout) -> Value:
        buffer = version.buffer
        if isinstance(buffer, Index):
            return self._program.counter(layout)
        stored = stored_dtype(buffer, dtype)
        scale = stored.itemsize // dtype.itemsize
        strides = tuple(stride * scale for stride in layout.strides)
        return self._whole(buffer).viewed(layout.shape, strides, layout.offset * scale, stored)

    def _whole(self, buffer: Node) -> Value:
        if isinstance(buffer, Input):
            return buffer.value
        if isinstance(buffer, Result):
            return self._results[buffer.operands[0]][buffer.number]
        if buffer not in self._values:
            dtype, order = stored_dtype(buffer, buffer.dtype), order_of([buffer], len(buffer.shape))
            alike = self._released[buffer.shape, dtype, dense_strides(buffer.shape, dtype.itemsize, order)]
            self._values[buffer] = alike.pop() if alike else self._program.new(buffer.shape, dtype, order)
        return self._values[buffer]


class _GroupLowering:
    def __init__(self, program: Program, memory: _Memory, group: Group, stores: Sequence[Task]) -> None:
        self._program, self._memory, self._group, self._stores = program, memory, group, stores
        self._outs = [memory.value(task.node, task.node.dtype, group.lifted(task.write)) for task in stores]
        terms = self._with_local_results()
        self.results = [_unrounded(terms[task], out.dtype) for task, out in zip(stores, self._outs, strict=True)]
        self._terms = in_order(self.results)
        self._inputs: list[Term] = [term for term in self._terms if isinstance(term, Load | Parameter)]
        self.stored = tuple(out.dtype for out in self._outs)

    @functools.cached_property
    def values(self) -> list[Value]:
        return self.operands(self._inputs)

    def add(self) -> None:
        reductions = [term for term in self._terms if isinstance(term, RowResult | Running)]
        if any(isinstance(task.node, PartialSums) for task in self._stores):
            self._add_rows()
        elif not reductions and all(task.domain == self._stores[0].domain for task in self._stores):
            self._program.add_map(*self.laid_out(self.functor(self.results), self.values), main=True)
        elif not (len(reductions) == 1 and self.results == reductions and self._added_reduction(reductions[0])):
            self._add_rows()

    def _with_local_results(self) -> dict[Task, Term]:
        """Each task's term, in which loads of the group's own results are those results."""
        group, results = self._group, dict[Task, Term]()
        replaced: dict[Term, Term] = {}
        unique: dict[Hashable, Term] = {}
        for task in group.tasks:
            for term in (term for term in task.terms if term not in replaced):
                if isinstance(term, Apply):
                    operands = tuple(replaced[operand] for operand in term.operands)
                    new = Apply(term.formula, operands, term.instructions)
                    replaced[term] = unique.setdefault((term.formula, operands), new)
                elif term in group.local:
                    replaced[term] = results[group.local[term]]
                elif isinstance(term, Load) and group.axes is not None and not (term.reach or term.box):
                    # A value of the row is loaded once, for the maps over the row and for those of its results.
                    replaced[term] = unique.setdefault((term.version, term.dtype, group.lifted(term.layout)), term)
                else:
                    replaced[term] = term
            node, results[task] = task.node, replaced[task.results[0]]
            if isinstance(node, Reduce):
                results[task] = RowResult(node.reducer, node.divisor, node.dtype, (_as_counted(results[task], node),))
            elif isinstance(node, Scan):
                results[task] = Running(node.reducer, node.dtype, (results[task],))
        return results

    def operands(self, inputs: Iterable[Term]) -> list[Value]:
        return [self._memory.operand(term, self._group) for term in inputs]

    def functor(self, results: Sequence[Term]) -> Functor:
        return map_functor(self._program.name, self._inputs, results)

    def laid_out(self, functor: Functor, values: Sequence[Value]) -> LaidOutMap:
        # A result is rounded once, by the store.
        outputs = tuple(
            out.dtype if dtypes.computed(out.dtype) == dtypes.computed(term.dtype) else term.dtype
            for term, out in zip(self.results, self._outs, strict=True)
        )
        kept = list(range(len(self._group.domain)))
        if self._stores[0].domain != self._group.domain:
            kept = [axis for axis in kept if axis not in (self._group.axes or ())]
        values, outs = ([v.transposed(kept) if v.is_array else v for v in side] for side in (values, self._outs))
        loop = Loop(functor, tuple(map(loop_dtype, values)), outputs)
        return LaidOutMap(lay_out(loop, values, None, outs, "unsafe"), [*values, *outs])

    def _added_reduction(self, result: RowResult | Running) -> bool:
        """The reduce family serves one reduction whose results lie as it makes them."""
        if isinstance(result, Running):
            return False
        (term,), (out,), axes = result.operands, self._outs, self._group.axes or ()
        elements = Elements(
            self.functor([term]), self.values, [*map(loop_dtype, self.values)], dtypes.computed(term.dtype)
        )
        if elements.shape != self._group.domain or not any(value.is_array for value in self.values):
            return False
        shape, order = elements.result_layout(axes, keepdims=False)
        kept = out.transposed([axis for axis in range(len(out.shape)) if axis not in axes])
        fills_rows = any(out.spread(len(out.shape))[axis] for axis in axes)
        if fills_rows or kept.shape != shape or not kept.is_dense(order):
            return False
        add_reduction(self._program, elements, axes, result.reducer, kept, divisor=result.divisor, main=True)
        return True

    def _add_rows(self) -> None:
        domain, axes = self._group.domain, self._group.axes or ()
        arrays = {term: value.spread(len(domain)) for term, value in zip(self._inputs, self.values, strict=True)}
        varying = [term for term, strides in arrays.items() if any(strides[axis] for axis in axes)]
        streamed = [
            term
            for term, value in zip(self._inputs, self.values, strict=True)
            if term in varying and value.dtype not in (COUNTER, ADDRESS)
            if all(stride or extent == 1 for stride, extent in zip(arrays[term], domain, strict=True))
        ]
        kinds = [_kind_of(task, domain) for task in self._stores]
        writer = RowWriter(
            self._program.name, self._inputs, varying, streamed, list(zip(self.results, kinds, strict=True))
        )
        parts = {
            slot: task.node.shape[0] for slot, task in enumerate(self._stores) if isinstance(task.node, PartialSums)
        }
        if math.prod(extent for axis, extent in enumerate(domain) if axis not in axes):
            add_row_program(
                self._program,
                domain,
                axes,
                self.values,
                self._outs,
                bodies=writer.bodies(),
                reducers=writer.reducers,
                passes=writer.passes,
                summed=SummedOutputs(tuple(parts), max(parts.values())) if parts else None,
            )


def _kind_of(task: Task, domain: Shape) -> Store:
    if isinstance(task.node, PartialSums):
        return Store.SUMMED
    return Store.OF_ROW if isinstance(task.node, Reduce) or task.domain != domain else Store.OF_ELEMENT


def _unrounded(term: Term, stored: DType) -> Term:
    """Drop a last rounding that the store does anyway."""
    is_rounding = isinstance(term, Apply) and term.formula.is_copy and term.dtype == stored
    return term.operands[0] if is_rounding and term.operands[0].dtype == stored else term
