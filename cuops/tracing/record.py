"""What a call of a primitive adds to a trace. The checks and the types come from the primitive."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from cuops import layout, scalars
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType
from cuops.functions import selection
from cuops.graph.builder import TooLargeError
from cuops.graph.nodes import Formula, Literal, Node, Parameter
from cuops.primitives.composition import Composed
from cuops.primitives.elementwise import Comparison, Elementwise, MapOptions, comparable
from cuops.primitives.primitive import Handwritten, Options, Primitive
from cuops.primitives.reduction import Reduction
from cuops.problems.maps import Loop, check_mask, check_out
from cuops.runtime.arguments import Value, describe
from cuops.tracing import twins
from cuops.tracing.arrays import Stored, Traced, as_array, new_array
from cuops.tracing.masks import Masked, record_masked
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol, TracedNumber, checked, slot_of
from cuops.tracing.trace import Trace


class Recording(Trace):
    def record(self, primitive: Primitive[Options], options: Options, operands: Sequence[Array], out: Array) -> Array:
        self.note_line()
        if any(isinstance(value, Masked) for value in (*operands, out)):
            return record_masked(self, primitive, options, operands, out)
        try:
            given = [checked(self, value, name) for name, value in zip(primitive.operand_names, operands, strict=True)]
            if isinstance(primitive, Elementwise):
                return _record_map(self, primitive, cast(MapOptions, options), given, out)
            return _record_expanded(self, primitive, options, given, out)
        except (TypeError, ValueError, IndexError) as error:
            if isinstance(error, TooLargeError) or str(error).startswith(f"{primitive.name}: "):
                raise
            raise type(error)(f"{primitive.name}: {error}") from None

    def twin_of(self, original: object) -> Callable[..., Array]:
        return twins.function_for(original, self) or twins.refuse_function(self, original)

    def twin_named(self, name: str) -> Callable[..., CallersArray]:
        return twins.ARRAY_TWINS[name].function


def _record_map(
    trace: Trace, primitive: Elementwise, options: MapOptions, given: Sequence[Array], out: Array
) -> Traced:
    *inputs, where = given
    if isinstance(primitive, Comparison):
        inputs = [_comparable(value, other) for value, other in zip(inputs, inputs[::-1], strict=True)]
    *described, mask, _ = primitive.described([*inputs, where, None], functools.partial(_described, trace))
    arguments = [argument for argument in described if argument]
    loop, shapes = primitive.resolve(arguments, *options), [(argument.name, argument.shape) for argument in arguments]
    shape = layout.broadcast_shapes(shapes)
    if mask:
        check_mask(mask)
        layout.broadcast_shapes([*shapes, ("where", mask.shape)])

    operands = [_operand(trace, primitive, loop, slot, value, shape) for slot, value in enumerate(inputs)]
    node = trace.graph.map(Formula(loop.functor, loop.inputs, loop.outputs[0], primitive.needs_stored), operands, shape)
    if out is not None:
        return deliver(trace, node, out, primitive.out_name, options[1], where)
    result: Traced = new_array(trace, node)
    return result if where is True else selection.where(where, result, False)


def _record_expanded(
    trace: Trace, primitive: Primitive[Options], options: Options, given: Sequence[Array], out: Array
) -> Array:
    graph, (*described, target) = trace.graph, primitive.described([*given, out], functools.partial(_described, trace))
    if isinstance(primitive, Composed) and primitive.updates_first:
        return _record_update(trace, primitive, options, given)
    read = _in_memory if isinstance(primitive, Handwritten) else _read
    operands = [read(trace, value, shown) if shown else None for value, shown in zip(given, described, strict=True)]
    expand = functools.partial(primitive.expand, graph, options)
    nodes = expand(operands, target.dtype if target else None)
    results = [new_array(trace, node) for node in nodes]
    if isinstance(primitive, Reduction):
        kept = [node and graph.as_it_is_now(node) for node in operands]
        results[0]._retaken = nodes[0], functools.partial(expand, kept)
    if not target:
        return results[0] if len(results) == 1 else tuple(results)
    check_out(target, results[0]._shape, results[0].dtype, primitive.out_casting)
    return deliver(trace, results[0].read(), out, "out", primitive.out_casting)


def _record_update(trace: Trace, primitive: Primitive[Options], options: Options, given: Sequence[Array]) -> Traced:
    target, *others = (as_array(trace, value) for value in given)
    if not isinstance(target, Stored):
        trace.refuse(
            f"{primitive.name} cannot update a part of a complex array in a fused function", "update the whole"
        )
    operands = [array.read() for array in others]
    check_out(target.described(primitive.operand_names[0]), target._shape, target.dtype, "no")
    target.storage.put_in_memory()
    (target.storage.version,) = primitive.expand(trace.graph, options, [target.read(), *operands], None)
    target.note_written(in_part=True)
    return target


def _read(trace: Trace, value: object, described: Value) -> Node:
    return as_array(trace, value).read()


def _in_memory(trace: Trace, value: object, described: Value) -> Node:
    """Return an operand for a primitive that has kernels of its own, which read only from memory."""
    if not isinstance(value, Traced):
        return trace.graph.add(Parameter(dataclasses.replace(described, slot=slot_of(trace, value))))
    array = value if isinstance(value, Stored) else value.copied()
    array.storage.put_in_memory()
    return array.read()


def deliver(trace: Trace, node: Node, out: UsersObject, name: str, casting: Casting, where: object = True) -> Traced:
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


def _described(trace: Trace, name: str, value: object, slot: int = -1) -> Value:
    if isinstance(value, Traced):
        return value.described(name, slot)
    value = checked(trace, value, name)
    return describe(name, trace.numbers[value.slot] if isinstance(value, TracedNumber) else value, slot)


def _operand(trace: Trace, primitive: Elementwise, loop: Loop, slot: int, value: object, shape: layout.Shape) -> Node:
    if isinstance(value, Traced):
        # If a write comes between, it is then the small operand that is kept. But a copy of a broadcast view would
        # have other strides, and so change the order of the result.
        is_as_it_is = value._shape == shape or 0 in value._layout.squeezed().strides
        return value.read() if is_as_it_is else trace.graph.as_it_is_now(value.read())
    stored, encode = loop.scalars[slot]
    if not isinstance(value, TracedNumber):
        return trace.constant_operand(encode(value), stored)
    # An encoder checks and adjusts by the function and the operand, so those tell uses apart.
    use = (stored, loop.inputs[slot], primitive.name, primitive.input_names[slot])
    encoded = trace.derived(encode, value.slot, key=use)
    return trace.graph.add(Parameter(Value(stored, name=trace.name_of(value.slot), slot=encoded)), is_counted=False)


def number_node(trace: Trace, number: TracedNumber | np.generic) -> Node:
    """Return the node of a NumPy scalar, which keeps its dtype."""
    if not isinstance(number, TracedNumber):
        return trace.graph.add(Literal(number.tobytes(), number.dtype))
    return Parameter(Value(number.dtype, name="a number", slot=trace.derived(scalars.as_stored, number.slot)))


def _comparable(value: object, other: object) -> CallersArray:
    if not isinstance(other, Traced) or isinstance(value, Traced | bool) or not isinstance(value, int):
        return value
    return value.through(_fitting(other.dtype)) if isinstance(value, TracedNumber) else comparable(value, other.dtype)


@functools.cache
def _fitting(dtype: DType) -> Callable[[int], float]:
    return functools.partial(comparable, other=dtype)
