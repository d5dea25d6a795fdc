"""The op behind every elementwise function: it plans a call once, and caches the plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cuops import dtypes, scalars
from cuops.backends import Array
from cuops.compiler.elementwise import COPY_DECLARATION, Elementwise, Loop, MapDefinition
from cuops.compiler.lower.maps import MapLayout, lay_out, role_of
from cuops.compiler.program import Program
from cuops.kernels import MapKernel
from cuops.ops.base import Op, StandIn
from cuops.runtime.arguments import Argument, common_backend, describe, value_of


class MapOp(Op):
    """Runs one definition of the map family on arrays of any shape, dtype and layout.

    Messages call the outputs by `out_names`.
    """

    def __init__(
        self,
        definition: MapDefinition,
        *,
        results: int = 1,
        out_names: Sequence[str] = (),
        kernel_map: Mapping[str, type[MapKernel]] | None = None,
        tune: bool = False,
    ) -> None:
        identity = (definition.functor.name, definition.input_names) if isinstance(definition, Elementwise) else None
        self.definition = definition
        self.out_names = out_names or (["out"] if results == 1 else [f"out[{index}]" for index in range(results)])
        self._results = results
        labels = (*definition.input_names, "where", *self.out_names)
        super().__init__(definition.name, labels, kernel_map, tune, identity)

    def run(
        self, inputs: tuple[Any, ...], out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        """Return the result, or a tuple of them. `out` is an array, or a tuple of arrays and None."""
        if self._results == 1:
            return self.call((dtype, casting), *inputs, where, out)
        outs = out if type(out) is tuple else (None,) * self._results if out is None else (out,)
        if len(outs) != self._results:
            raise ValueError(f"{self.name}: out must hold {self._results} array(s), not {len(outs)}")
        return self.call((dtype, casting), *inputs, where, *outs)

    def resolve(self, inputs: Sequence[Argument], dtype: Any, casting: Any) -> Loop:
        """Check the inputs and the options, and settle the types."""
        dtypes.check_casting(casting)
        self._check_inputs(inputs)
        return self.definition.resolve(inputs, None if dtype is None else dtypes.supported(dtype, "dtype"), casting)

    def kernel_for(self, laid_out: MapLayout) -> MapKernel | None:
        if not laid_out.problem:
            return None
        kernel_class: type[MapKernel] = self.kernel_map[role_of(laid_out.problem, self.kernel_map)]
        return kernel_class(laid_out.problem)

    def _hand_over(self, stand_in: StandIn, options: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        count = len(self.definition.input_names)
        return stand_in.run_map(self, tuple(arguments[:count]), arguments[count + 1 :], arguments[count], *options)

    def _steps(self, options: tuple[Any, ...], arguments: Sequence[Any]) -> Program:
        (dtype, casting), count = options, len(self.definition.input_names)
        values = [
            None if own is (True if slot == count else None) and slot >= count else value_of(label, own, slot)
            for slot, (label, own) in enumerate(zip(self.labels, arguments, strict=True))
        ]
        inputs, mask, outs = [value for value in values[:count] if value], values[count], values[count + 1 :]
        common_backend([value for value in values if value])
        loop = self.resolve(inputs, dtype, casting)
        if mask and not mask.is_array:
            by_value = {count: (dtypes.BOOL, scalars.encoder(dtypes.BOOL, "where"))}
            loop = dataclasses.replace(loop, scalars={**loop.scalars, **by_value})
        laid_out, program = lay_out(loop, inputs, mask, outs, casting), Program(self.name, self.kernel_map, values)
        sources = [
            value if value.is_array else program.encoded(value, *loop.scalars[value.slot])
            for value in values[: count + 1]
            if value
        ]
        results = []
        for out, result_dtype in zip(outs, loop.outputs, strict=True):
            if out:
                program.written[out.slot] = True
            results.append(out or program.new(laid_out.shape, result_dtype, laid_out.order))
            if mask and not out:
                # Where a mask leaves a new array unwritten, it holds 0 and not what the memory held before.
                program.fill(results[-1], 0)
        program.results = tuple(results)
        program.add_map(laid_out, [*sources, *results], main=True)
        return program

    def _check_inputs(self, inputs: Sequence[Argument]) -> None:
        """For subclasses that take only some arrays. What passes once is cached."""


def temporary_copy(array: Array) -> Array:
    copy = COPY.run((array,))
    return common_backend([describe("a copy", copy)]).keep_for_graph(copy)


COPY = MapOp(COPY_DECLARATION)
