"""What a call of an op adds to a trace. The checks and the types are the op's own."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuops import layout, scalars
from cuops.dtypes import Casting, DType
from cuops.functions import selection
from cuops.graph.builder import TooLargeError
from cuops.graph.nodes import Call, Formula, Literal, Node, Parameter, Result
from cuops.layout import Layout
from cuops.ops.comparison import ComparisonOp, comparable
from cuops.ops.map import MapOp
from cuops.ops.program_op import ProgramOp
from cuops.primitives.reduction import ReduceOperation
from cuops.problems.maps import Loop, check_mask, check_out
from cuops.problems.program import Program
from cuops.runtime.arguments import Value, value_of
from cuops.tracing.arrays import Stored, Traced, as_array, new_array
from cuops.tracing.symbols import Number, Symbol, checked, slot_of
from cuops.tracing.trace import Trace


def _naming_the_op(record: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(record)
    def named(trace: Trace, op: MapOp | ProgramOp, *rest: Any) -> Any:
        trace.note_line()
        try:
            return record(trace, op, *rest)
        except (TypeError, ValueError, IndexError) as error:
            if isinstance(error, TooLargeError) or str(error).startswith(f"{op.name}: "):
                raise
            raise type(error)(f"{op.name}: {error}") from None

    return named


@_naming_the_op
def record_map(
    trace: Trace, op: MapOp, inputs: Sequence[Any], out: Any, where: Any, dtype: Any, casting: Casting
) -> Traced:
    names = op.definition.input_names
    inputs = [checked(trace, value, name) for name, value in zip(names, inputs, strict=True)]
    if isinstance(op, ComparisonOp):
        inputs = [_comparable(own, other) for own, other in zip(inputs, inputs[::-1], strict=True)]
    arguments = [_described(trace, name, value) for name, value in zip(names, inputs, strict=True)]
    loop = op.resolve(arguments, dtype, casting)
    shapes = [(argument.name, argument.shape) for argument in arguments]
    shape = layout.broadcast_shapes(shapes)
    if where is not True:
        where = checked(trace, where, "where")
        mask = _described(trace, "where", where)
        check_mask(mask)
        layout.broadcast_shapes([*shapes, ("where", mask.shape)])

    operands = [_operand(trace, op, loop, slot, value, shape) for slot, value in enumerate(inputs)]
    formula = Formula(loop.functor, loop.inputs, loop.outputs[0], getattr(op.definition, "needs_stored", False))
    node = trace.graph.map(formula, operands, shape)
    if out is not None:
        return deliver(trace, node, out, op.out_name, casting, where)
    result: Traced = new_array(trace, node)
    return result if where is True else selection.where(where, result, False)


@_naming_the_op
def record_operation(trace: Trace, op: ProgramOp, inputs: Sequence[Any], options: tuple[Any, ...], out: Any) -> Any:
    operation, graph = op.operation, trace.graph
    inputs = [checked(trace, value, name) for name, value in zip(operation.arguments, inputs, strict=True)]
    described = op.described([*inputs, out], functools.partial(_described, trace))
    if operation.expand is None:
        results = _record_call(trace, op, inputs, options, described)
    else:
        arrays = [None if value is None else as_array(trace, value) for value in inputs]
        if operation.updates_first:
            return _record_update(trace, op, arrays, options)
        operands = [array if array is None else array.read() for array in arrays]
        nodes = operation.expand(graph, *operands, *options, described[-1].dtype if described[-1] else None)
        results = [new_array(trace, node) for node in nodes]
        if isinstance(operation, ReduceOperation):
            retake = functools.partial(
                operation.expand, graph, *map(graph.as_it_is_now, filter(None, operands)), *options
            )
            results[0]._retaken = nodes[0], retake
    if out is None:
        return results[0] if len(results) == 1 else tuple(results)
    casting = operation.casting
    assert described[-1]
    check_out(described[-1], results[0]._shape, results[0].dtype, casting)
    return deliver(trace, results[0].read(), out, "out", casting)


def _record_update(trace: Trace, op: ProgramOp, arrays: Sequence[Traced | None], options: tuple[Any, ...]) -> Traced:
    target, others = arrays[0], [own if own is None else own.read() for own in arrays[1:]]
    if not isinstance(target, Stored) or not op.operation.expand:
        trace.refuse(f"{op.name} cannot update a part of a complex array in a fused function", "update the whole")
    check_out(target.described(op.labels[0]), target._shape, target.dtype, "no")
    target.storage.put_in_memory()
    (target.storage.version,) = op.operation.expand(trace.graph, target.read(), *others, *options, None)
    target.note_written(in_part=True)
    return target


def _record_call(
    trace: Trace, op: ProgramOp, inputs: Sequence[Any], options: tuple[Any, ...], described: Sequence[Value | None]
) -> list[Stored]:
    """An operation that launches its own kernels, between those of the graph."""
    given = [*described[:-1], None]
    sample = op.program_for(given, options)
    if sample.written:
        trace.refuse(f"{op.name} updates its arguments, and cannot be fused", "call it outside")
    operands: list[Node] = []
    for value, own in zip(inputs, given, strict=False):
        if isinstance(value, Traced):
            array = value if isinstance(value, Stored) else value.copied()
            array.storage.put_in_memory()
            operands.append(array.read())
        elif own:
            operands.append(trace.graph.add(Parameter(dataclasses.replace(own, slot=slot_of(trace, value)))))

    def lower(program: Program, values: Sequence[Value]) -> Sequence[Value]:
        remaining = iter(values)
        named = [own and dataclasses.replace(next(remaining), name=own.name) for own in given]
        part = program.part(op.name, op.kernel_map, named)
        op.operation.lower(part, *named[:-1], *options)
        return [part.laid_out_as(found, own) for found, own in zip(part.results, sample.results, strict=True)]

    call = trace.graph.add(Call(op.name, lower, operands))
    places = [Layout(own.shape, own.strides or ()) for own in sample.results]
    return [
        new_array(trace, trace.graph.add(Result(call, n, own.dtype, places[n]))) for n, own in enumerate(sample.results)
    ]


def deliver(trace: Trace, node: Node, out: Any, name: str, casting: Casting, where: Any = True) -> Traced:
    """Write a result into `out`."""
    target = _described(trace, name, checked(trace, out, name))
    if not isinstance(out, Symbol) and isinstance(out, np.ndarray):
        trace.refuse(f"{name} is an array from outside the fused function {trace.name}", "pass it as an argument")
    shapes = [("the result", node.shape), ("where", getattr(where, "_shape", ())), (name, target.shape)]
    check_out(target, layout.broadcast_shapes(shapes), node.dtype, casting)
    if node.dtype != out.dtype:
        node = trace.graph.copy(trace.graph.copy(node, rounds=True), out.dtype)
    if where is not True:
        node = selection.where(where, new_array(trace, trace.graph.as_it_is_now(node)), out).read()
    assert isinstance(out, Traced)
    out.write(node)
    return out


def _described(trace: Trace, name: str, value: Any, slot: int = -1) -> Value:
    if isinstance(value, Traced):
        return dataclasses.replace(value.described(name), slot=slot) if slot >= 0 else value.described(name)
    value = checked(trace, value, name)
    return value_of(name, trace.numbers[value.slot] if isinstance(value, Number) else value, slot)


def _operand(trace: Trace, op: MapOp, loop: Loop, slot: int, value: Any, shape: layout.Shape) -> Node:
    if isinstance(value, Traced):
        # If a write comes between, it is then the small operand that is kept.
        return value.read() if value._shape == shape else trace.graph.as_it_is_now(value.read())
    stored, encode = loop.scalars[slot]
    if not isinstance(value, Number):
        return trace.constant_operand(encode(value), stored)
    # An encoder checks and adjusts by the function and the operand, so those tell uses apart.
    use = (stored, loop.inputs[slot], op.name, op.definition.input_names[slot])
    encoded = trace.derived(encode, value.slot, key=use)
    return trace.graph.add(Parameter(Value("a number", stored, slot=encoded)), is_counted=False)


def number_node(trace: Trace, number: Number | np.generic) -> Node:
    """For a NumPy scalar, in its own dtype."""
    if not isinstance(number, Number):
        return trace.graph.add(Literal(number.tobytes(), number.dtype))
    return Parameter(Value("a number", number.dtype, slot=trace.derived(scalars.as_stored, number.slot)))


def _comparable(own: Any, other: Any) -> Any:
    if not isinstance(other, Traced) or isinstance(own, Traced | bool) or not isinstance(own, int):
        return own
    return own.through(_fitting(other.dtype)) if isinstance(own, Number) else comparable(own, other.dtype)


@functools.cache
def _fitting(dtype: DType) -> Callable[[int], float]:
    return functools.partial(comparable, other=dtype)


Symbol.record_map, Symbol.record_operation = record_map, record_operation
