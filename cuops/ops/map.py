"""The op behind every elementwise function: it plans a call once, and caches the plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cuops import dtypes, scalars
from cuops.backends import Array
from cuops.kernels import MapKernel
from cuops.ops.base import Op, StandIn
from cuops.primitives.elementwise import COPY_DECLARATION, Elementwise, MapDefinition
from cuops.problems.maps import Loop, MapLayout, lay_out, role_of
from cuops.problems.program import Program
from cuops.runtime.arguments import Argument, common_backend, kept_for_graph, value_of


class MapOp(Op):
    """Runs one definition of the map family on arrays of any shape, dtype and layout.

    Messages call the output by `out_name`.
    """

    def __init__(
        self,
        definition: MapDefinition,
        *,
        out_name: str = "out",
        kernel_map: Mapping[str, type[MapKernel]] | None = None,
        tune: bool = False,
    ) -> None:
        identity = (definition.functor.name, definition.input_names) if isinstance(definition, Elementwise) else None
        self.definition, self.out_name = definition, out_name
        labels = (*definition.input_names, "where", out_name)
        super().__init__(definition.name, labels, kernel_map, tune, identity)

    def run(
        self, inputs: tuple[Any, ...], out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        return self.call((dtype, casting), *inputs, where, out)

    def resolve(self, inputs: Sequence[Argument], dtype: Any, casting: Any) -> Loop:
        """Check the inputs and the options, and settle the types."""
        dtypes.check_casting(casting)
        self._check_inputs(inputs)
        return self.definition.resolve(inputs, None if dtype is None else dtypes.supported(dtype, "dtype"), casting)

    def kernel_for(self, laid_out: MapLayout) -> MapKernel | None:
        if not laid_out.problem:
            return None
        kernel_class: type[MapKernel] = self.kernel_map[role_of(laid_out.problem)]
        return kernel_class(laid_out.problem)

    def _hand_over(self, stand_in: StandIn, options: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        *inputs, where, out = arguments
        return stand_in.run_map(self, tuple(inputs), out, where, *options)

    def _steps(self, options: tuple[Any, ...], arguments: Sequence[Any]) -> Program:
        (dtype, casting), count = options, len(self.definition.input_names)
        values = [
            None if own is (True if slot == count else None) and slot >= count else value_of(label, own, slot)
            for slot, (label, own) in enumerate(zip(self.labels, arguments, strict=True))
        ]
        inputs, (mask, out) = [value for value in values[:count] if value], values[count:]
        common_backend([value for value in values if value])
        loop = self.resolve(inputs, dtype, casting)
        if mask and not mask.is_array:
            by_value = {count: (dtypes.BOOL, scalars.encoder(dtypes.BOOL, "where"))}
            loop = dataclasses.replace(loop, scalars={**loop.scalars, **by_value})
        laid_out, program = lay_out(loop, inputs, mask, [out], casting), Program(self.name, self.kernel_map, values)
        sources = [
            value if value.is_array else program.encoded(value, *loop.scalars[value.slot])
            for value in values[: count + 1]
            if value
        ]
        if out:
            program.written[out.slot] = True
        result = out or program.new(laid_out.shape, loop.outputs[0], laid_out.order)
        if mask and not out:
            # Where a mask leaves a new array unwritten, it holds 0 and not what the memory held before.
            program.fill(result, 0)
        program.results = (result,)
        program.add_map(laid_out, [*sources, result], main=True)
        return program

    def _check_inputs(self, inputs: Sequence[Argument]) -> None:
        """For subclasses that take only some arrays. What passes once is cached."""


def temporary_copy(array: Array) -> Array:
    return kept_for_graph(COPY.run((array,)))


COPY = MapOp(COPY_DECLARATION)
