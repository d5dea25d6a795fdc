"""Fused functions on Dask arrays. The body is traced at the call, on the whole shapes, and only its graph travels."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array
from cuops.dask.blocks import DaskArray, chunked, is_chunked, on_blocks, refuse_out, require_sizes, sample_of
from cuops.dask.reductions import SCANS, reduced, scanned
from cuops.dtypes import DType
from cuops.functions import copies
from cuops.functions.factory import Operand
from cuops.graph.nodes import Formula, Input, Literal, Map, Node, Parameter, Passed, Reduce, Scan, ViewNode, order_of
from cuops.runtime import trees
from cuops.tracing import Fused, symbols
from cuops.tracing.arrays import Stored, Traced, new_array
from cuops.tracing.body import TRACING, TracedCall
from cuops.tracing.fused import FlatCall
from cuops.tracing.record import number_node


class _Maps(NamedTuple):
    """Elementwise work. Values are numbered: the inputs, then the literals, and then the result of each step."""

    inputs: tuple[DType, ...]  # as they were traced. A 16-bit intermediate arrives in float32.
    literals: tuple[tuple[bytes, DType], ...]
    steps: tuple[tuple[Formula, tuple[int, ...]], ...]
    results: tuple[tuple[int, DType], ...]

    def __call__(self, *inputs: Traced | symbols.TracedNumber | np.generic) -> tuple[Traced, ...]:
        trace = TRACING.get()
        assert trace
        graph, values = trace.graph, list[Node]()
        for given, dtype in zip(inputs, self.inputs, strict=True):
            node = given.read() if isinstance(given, Traced) else number_node(trace, given)
            values.append(graph.relabelled(node, dtype))
        values += [graph.add(Literal(*literal)) for literal in self.literals]
        for formula, numbers in self.steps:
            operands = [values[number] for number in numbers]
            shape = layout.broadcast_shapes([("", operand.shape) for operand in operands])
            values.append(graph.map(formula, operands, shape))
        shape = layout.broadcast_shapes([("", value.shape) for value in values])
        order = order_of(values, len(shape))
        return tuple(
            new_array(trace, graph.copy(values[number], dtype, layout.Layout.dense(shape, dtype.itemsize, order)))
            for number, dtype in self.results
        )


def _run_maps(name: str, maps: _Maps, *chunks: Array) -> object:
    return _fused(name, maps)(*chunks)


@functools.lru_cache(maxsize=256)
def _fused(name: str, maps: _Maps) -> Fused[..., object]:
    return Fused(lambda *inputs: maps(*inputs), name)


def run(call: FlatCall, leaves: Sequence[Operand]) -> object:
    function = call.fused
    if "out" in call.signature.keywords and not function.parameters.has_out_parameter:
        structure = call.signature.structures[call.signature.keywords.index("out") - len(call.signature.keywords)]
        if not isinstance(structure, trees.Constant):
            refuse_out(function.name)
    samples = [*map(_untouched_sample_of, leaves)]
    traced = TracedCall(function.name, function.function, function.parameters, call.signature, samples)
    return _Layout(traced, leaves).results()


class _Layout:
    """It lays a graph out as Dask's tasks: one for each chunk of the maps between reductions."""

    def __init__(self, traced: TracedCall, leaves: Sequence[Operand]) -> None:
        self._traced, self._leaves, self._trace = traced, leaves, traced.trace
        self._arrays: dict[Node, DaskArray] = {}

    def results(self) -> object:
        trace, results = self._trace, self._traced.results
        if not any(isinstance(result, Traced) for result in results):
            raise TypeError(f"{trace.name} must return arrays to run on Dask arrays, which it cannot update")
        if trace.program.written:
            self._refuse("writes to an argument")
        if trace.graph.checks:
            self._refuse("must test its indices or its mask before it goes on")
        if trace.has_shown_a_shape:
            require_sizes(trace.name, self._leaves)
        nodes = {id(result): result.read() for result in results if isinstance(result, Stored)}
        by_shape: dict[Hashable, list[Node]] = {}
        for node in dict.fromkeys(nodes.values()):
            if isinstance(node, Map):
                by_shape.setdefault(node.shape, []).append(node)
        final: dict[Node, DaskArray] = {}
        for alike in by_shape.values():
            final.update(zip(alike, self._mapped(alike, True), strict=True))

        def finished(result: object) -> object:
            if isinstance(result, symbols.TracedNumber):
                return trace.numbers[result.slot]
            node = nodes[id(result)]
            return final[node] if node in final else copies.astype(self._array(node), node.dtype, copy=False)

        return trees.rebuilt(self._traced.structure, map(finished, results))

    def _array(self, node: Node) -> DaskArray:
        """A 16-bit intermediate is in float32."""
        if node not in self._arrays:
            self._arrays[node] = self._laid_out(node)
        return self._arrays[node]

    def _laid_out(self, node: Node) -> DaskArray:
        if isinstance(node, Input):
            return chunked(self._leaves[node.value.slot])
        if isinstance(node, Map):
            return self._mapped([node], False)[0]
        require_sizes(self._trace.name, self._leaves)
        if isinstance(node, Reduce):
            terms = self._array(node.operands[0])
            return reduced(terms, node.reducer, node.axes, node.divisor, dtypes.computed(node.dtype))
        if isinstance(node, Scan) and node.reducer.template in SCANS:
            return scanned(self._array(node.operands[0]), node.reducer, node.axes[0])
        if type(node) is not ViewNode or node.layout.squeezed() != node.base.layout.squeezed():
            self._refuse(
                "views or indexes an array, stores to part of one, or calls more than maps, reductions and running sums"
            )
        without_units = self._array(node.base)[tuple(0 if extent == 1 else slice(None) for extent in node.base.shape)]
        return without_units[tuple(None if extent == 1 else slice(None) for extent in node.shape)]

    def _mapped(self, roots: Sequence[Node], is_final: bool) -> tuple[DaskArray, ...]:
        pending, found = list(roots), set(roots)
        while pending:
            new = {operand for operand in pending.pop().operands if operand not in found}
            found |= new
            pending += [node for node in new if isinstance(node, Map)]
        ordered = sorted(found, key=lambda node: node.serial)
        literals = [node for node in ordered if isinstance(node, Literal)]
        maps = [node for node in ordered if isinstance(node, Map)]
        inputs = [node for node in ordered if not isinstance(node, Literal | Map)]
        shapes = [node.shape for node in inputs if not isinstance(node, Parameter)]
        if not shapes or np.broadcast_shapes(*shapes) != roots[0].shape:
            # Arguments that are not read can still give the result its chunks.
            arguments = (Input(value) for value in self._trace.program.arguments if value and value.is_array)
            inputs += arguments
            if np.broadcast_shapes(*(node.shape for node in inputs)) != roots[0].shape:
                self._refuse("makes an array that has another shape than its arguments")
        values = [self._number(node) if isinstance(node, Parameter) else self._array(node) for node in inputs]
        numbers = {node: number for number, node in enumerate((*inputs, *literals, *maps))}
        kinds = [root.dtype if is_final else dtypes.computed(root.dtype) for root in roots]
        work = _Maps(
            tuple(node.dtype for node in inputs),
            tuple((node.stored, node.dtype) for node in literals),
            tuple((node.formula, tuple(numbers[operand] for operand in node.operands)) for node in maps),
            tuple((numbers[root], kind) for root, kind in zip(roots, kinds, strict=True)),
        )
        samples = tuple(np.empty(0, kind) for kind in kinds)
        return tuple(on_blocks(functools.partial(_run_maps, self._trace.name, work), *values, samples=samples))

    def _number(self, node: Parameter) -> np.generic:
        stored = node.stored if isinstance(node, Passed) else self._trace.numbers[node.value.slot]
        assert isinstance(stored, bytes)
        number: np.generic = np.frombuffer(stored, node.dtype)[0]
        return number

    def _refuse(self, reason: str) -> NoReturn:
        raise TypeError(f"{self._trace.name} cannot run chunk by chunk: it {reason}")


def _untouched_sample_of(value: Operand) -> Array:
    """The sample has strides that let a trace write to it. A trace reads no element, so none need exist."""
    if not is_chunked(value):
        return value
    sample = sample_of(value)
    return np.lib.stride_tricks.as_strided(sample, strides=layout.dense_strides(sample.shape, sample.itemsize))
