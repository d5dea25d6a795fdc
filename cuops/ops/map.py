"""The op behind every elementwise function: it plans a call once, and caches the plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cuops import dtypes, scalars
from cuops.backends import Array, Backend
from cuops.kernels import Functor, MapKernel
from cuops.ops.arguments import READERS, Argument, common_backend, describe
from cuops.ops.base import Op, stand_in_among
from cuops.ops.elementwise import ALL_KINDS, Elementwise, Loop, MapDefinition
from cuops.ops.map_call import MapCall
from cuops.ops.map_layout import MapLayout, lay_out
from cuops.ops.options import errors_of
from cuops.ops.plan import EXPLAINING, Planned

_is_explaining = EXPLAINING.get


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
        super().__init__(definition.name, kernel_map, tune, identity)
        self.definition = definition
        self.out_names = out_names or (["out"] if results == 1 else [f"out[{index}]" for index in range(results)])
        self._results = results

    def run(
        self, inputs: tuple[Any, ...], out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        """Return the result, or a tuple of them. `out` is an array, or a tuple of arrays and None."""
        key = [dtype, casting]
        arguments = inputs
        if where is not True:
            key.append("where")
            arguments += (where,)
        outs: tuple[Any, ...] = ()
        if out is not None or where is not True or self._results != 1:
            outs = out if type(out) is tuple else (None,) * self._results if out is None else (out,)
            if len(outs) != self._results:
                raise ValueError(f"{self.definition.name}: out must hold {self._results} array(s), not {len(outs)}")
            arguments += outs
        values = []
        for argument in arguments:
            description, value = READERS[type(argument)](argument)
            key.append(description)
            values.append(value)
        try:
            call = self._calls[tuple(key)]
        except (KeyError, TypeError):
            call = None
        if call is None or _is_explaining():
            if (stand_in := stand_in_among(arguments)) is not None:
                return stand_in.run_map(self, inputs, outs or (None,), where, dtype, casting)
            call = self._plan(inputs, outs or (None,), where, dtype, casting)
            self._remember(tuple(key), call)

        if not call.is_current():
            with call.backend.activate():
                return self.run(inputs, out, where, dtype, casting)
        if not outs:
            return call.into_new(values)
        if overlapping := call.check(values, arguments):
            copied = [temporary_copy(array) if slot in overlapping else array for slot, array in enumerate(arguments)]
            mask = where if where is True else copied[len(inputs)]
            return self.run(tuple(copied[: len(inputs)]), out, mask, dtype, casting)
        if where is not True and any(given is None for given in outs):
            return self.run(inputs, _zeros_for_missing(call, outs), where, dtype, casting)
        results = call.into(values, outs)
        return results[0] if self._results == 1 else results

    def resolve(self, inputs: Sequence[Argument], dtype: Any, casting: Any) -> Loop:
        """Check the inputs and the options, and settle the types."""
        dtypes.check_casting(casting)
        self._check_inputs(inputs)
        return self.definition.resolve(inputs, None if dtype is None else dtypes.supported(dtype, "dtype"), casting)

    def kernel_for(self, laid_out: MapLayout) -> MapKernel | None:
        kernel_class: type[MapKernel] = self.kernel_map[laid_out.role]
        return kernel_class(laid_out.problem) if laid_out.problem else None

    def _plan(self, inputs: Sequence[Any], outs: Sequence[Any], where: Any, dtype: Any, casting: Any) -> MapCall:
        with errors_of(self.name):
            laid_out, backend = self._lay_out(inputs, outs, where, dtype, casting)
        kernel = self.kernel_for(laid_out)
        plan = self._plans_of([kernel], backend)[0] if kernel else self._empty_plan(backend)
        if _is_explaining():
            raise Planned(plan)
        return MapCall(laid_out, plan, backend)

    def _lay_out(
        self, values: Sequence[Any], out_values: Sequence[Any], where: Any, dtype: Any, casting: Any
    ) -> tuple[MapLayout, Backend]:
        inputs = [describe(name, value) for name, value in zip(self.definition.input_names, values, strict=True)]
        mask = None if where is True else describe("where", where)
        outs = [None if out is None else describe(self.out_names[index], out) for index, out in enumerate(out_values)]
        backend = common_backend([argument for argument in (*inputs, mask, *outs) if argument])
        loop = self.resolve(inputs, dtype, casting)
        if mask and not mask.is_array:
            by_value = {len(inputs): (dtypes.BOOL, scalars.encoder(dtypes.BOOL, "where"))}
            loop = dataclasses.replace(loop, scalars={**loop.scalars, **by_value})
        return lay_out(loop, inputs, mask, outs, casting), backend

    def _check_inputs(self, inputs: Sequence[Argument]) -> None:
        """For subclasses that take only some arrays. What passes once is cached."""


def temporary_copy(array: Array) -> Array:
    copy = COPY.run((array,))
    return common_backend([describe("a copy", copy)]).keep_for_graph(copy)


def _zeros_for_missing(call: MapCall, outs: Sequence[Array | None]) -> tuple[Array, ...]:
    """Where a mask leaves a new array unwritten, it holds 0 and not what the memory held before."""
    arrays = call.allocate(outs)
    for given, array in zip(outs, arrays, strict=True):
        if given is None:
            COPY.run((False,), array, dtype=array.dtype)
    return arrays


COPY_DECLARATION = Elementwise("copy", Functor("Copy", ("functors/copy.cuh",)), dtypes.common, ("x",), kinds=ALL_KINDS)
COPY = MapOp(COPY_DECLARATION)
