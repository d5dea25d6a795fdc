"""Running a function on symbols, and recording each map that it calls."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuops import layout
from cuops.functions import copies, selection
from cuops.functions.fusion.graph import Graph, Leaf, Literal, Node, Operation, Scalar, TooLarge
from cuops.functions.fusion.memory import Memory
from cuops.functions.fusion.reduced import ENDS_FUSION, Reduced
from cuops.functions.fusion.symbols import InMemory, Number, Symbol, Temporary, Traced
from cuops.functions.fusion.twins import Untraceable, cupy_reduction_twin, cupy_twin
from cuops.ops.comparison import ComparisonOp, comparable
from cuops.ops.elementwise import Loop
from cuops.ops.map import MapOp
from cuops.ops.map_layout import check_mask, check_out
from cuops.ops.program_op import ProgramOp
from cuops.ops.reductions import REDUCTIONS
from cuops.runtime.arguments import Argument, describe, is_array
from cuops.runtime.options import errors_of


class Trace:
    def __init__(self, name: str, arguments: Sequence[Any], in_stages: bool) -> None:
        self.name = name
        self.graph = Graph(name, arguments)
        self.memory = Memory(self.graph, in_stages)
        self.is_open = True
        self.reduced_into: list[Reduced] = []
        self._arrays: dict[Leaf, InMemory] = {}

    def close(self) -> None:
        """Symbols refer to the trace and it to them, so it lets go of the caller's arrays at once."""
        self.is_open = False
        self.graph.values.clear()

    def array_at(self, leaf: Leaf) -> InMemory:
        return self._arrays.setdefault(leaf, InMemory(self, leaf))

    def cell_of(self, number: Any) -> int:
        return self.checked(number).cell if isinstance(number, Number) else self.graph.constant(number)

    def checked(self, value: Any, name: str = "an operand") -> Any:
        """A symbol of this trace, or a constant."""
        if isinstance(value, Symbol) and not value.belongs_to(self):
            raise TypeError(f"{name} comes from inside another call of a fused function")
        if isinstance(value, Reduced):
            raise TypeError(ENDS_FUSION)
        # NumPy hands its scalars over as 0-d arrays, and cuops' functions of constants return them.
        if isinstance(value, np.ndarray) and not value.shape:
            return value[()]
        if is_array(value):
            raise TypeError(f"{name} is an array from outside the fused function {self.name}; pass it as an argument")
        return value

    def record(
        self, op: MapOp, inputs: Sequence[Any], outs: Sequence[Any], where: Any, dtype: Any, casting: Any
    ) -> Traced:
        """What `MapOp.run` does in a trace, with the same checks."""
        try:
            if len(outs) != 1:
                raise TypeError("a function with several results cannot be fused")
            return self._record(op, inputs, outs[0], where, dtype, casting)
        except (TypeError, ValueError) as error:
            if isinstance(error, TooLarge) or str(error).startswith(f"{op.definition.name}: "):
                raise
            raise type(error)(f"{op.definition.name}: {error}") from None

    def record_reduction(self, op: ProgramOp, inputs: Sequence[Any], options: tuple[Any, ...], out: Any) -> Reduced:
        """What `ProgramOp.run` does in a trace."""
        if op.name not in REDUCTIONS:
            raise Untraceable(f"{op.name} cannot be fused, as it is neither elementwise nor a reduction")
        (array,) = inputs
        array = array if isinstance(self.checked(array), Traced) else copies.copy(array)
        with errors_of(op.name):
            reduced = Reduced(self, array.read(), REDUCTIONS[op.name], options)
            return reduced if out is None else reduced.into(out)

    def deliver(self, node: Node, out: Any, name: str, casting: Any, where: Any = True) -> Traced:
        """Write a result into `out`."""
        out = self.checked(out, name)
        target = self._describe(name, out)
        shapes = [("the result", node.shape), ("where", np.shape(where)), (name, target.shape)]
        check_out(target, layout.broadcast_shapes(shapes), node.dtype, casting)
        if node.dtype != out.dtype:
            node = self.memory.cast(self.memory.rounded(node), out.dtype)
        if where is not True:
            node = selection.where(where, Temporary(self, node), out).read()
        out.write(node)
        written: Traced = out
        return written

    # CuPy calls these two while it believes that its own fusion is under way.
    def call_ufunc(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        first, *rest = (self.checked(argument) for argument in args)
        # A function of constants is left to the kernel, so that it needs no compiler for the CPU.
        if not any(isinstance(argument, Symbol) for argument in args):
            first = Number(self, self.graph.constant(first))
        return cupy_twin(kernel)(first, *rest, **kwargs)

    def call_reduction(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return cupy_reduction_twin(kernel)(*args, **kwargs)

    def _record(self, op: MapOp, inputs: Sequence[Any], out: Any, where: Any, dtype: Any, casting: Any) -> Traced:
        names = op.definition.input_names
        inputs = [self.checked(value, name) for name, value in zip(names, inputs, strict=True)]
        if isinstance(op, ComparisonOp):
            inputs = [self._comparable(own, other) for own, other in zip(inputs, inputs[::-1], strict=True)]
        arguments = [self._describe(name, value) for name, value in zip(names, inputs, strict=True)]
        loop = op.resolve(arguments, dtype, casting)
        shapes = [(argument.name, argument.shape) for argument in arguments]
        shape = layout.broadcast_shapes(shapes)
        if where is not True:
            where = self.checked(where, "where")
            mask = self._describe("where", where)
            check_mask(mask)
            layout.broadcast_shapes([*shapes, ("where", mask.shape)])

        operands = [self._operand(op, loop, slot, value) for slot, value in enumerate(inputs)]
        operation = Operation(loop.functor, loop.inputs, loop.outputs[0], getattr(op.definition, "needs_stored", False))
        node = self.graph.apply(operation, operands, shape)
        if out is not None:
            return self.deliver(node, out, op.out_names[0], casting, where)
        result: Traced = Temporary(self, node)
        return result if where is True else selection.where(where, result, False)

    def _describe(self, name: str, value: Any) -> Argument:
        if isinstance(value, InMemory):
            return Argument(name, value.dtype, value.shape, value.leaf.description.strides)
        if isinstance(value, Traced):
            return Argument(name, value.dtype, value.shape, layout.dense_strides(value.shape, value.dtype.itemsize))
        return describe(name, self.graph.values[value.cell] if isinstance(value, Number) else value)

    def _operand(self, op: MapOp, loop: Loop, slot: int, value: Any) -> Node:
        if isinstance(value, Traced):
            return value.read()
        stored, encode = loop.scalars[slot]
        if not isinstance(value, Number):
            return self.graph.node(Literal, encode(value), stored)
        # An encoder checks and adjusts by the function and the operand, so those tell uses apart.
        use = (value.cell, stored, loop.inputs[slot], op.definition.name, op.definition.input_names[slot])
        return self.graph.node(Scalar, value.cell, stored, encode, key=use)

    def _comparable(self, own: Any, other: Any) -> Any:
        if not isinstance(other, Traced) or isinstance(own, Traced) or self._describe("x", own).type is not int:
            return own
        fit = functools.partial(comparable, other=other.dtype)
        return own.through(fit) if isinstance(own, Number) else fit(own)
