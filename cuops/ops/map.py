"""The op behind every elementwise function: it plans a call once, and caches the plan."""

import dataclasses
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cuops import autotune, dtypes, scalars
from cuops.backends import Array, Backend, Device
from cuops.kernels import ContiguousMapKernel, Functor, MapKernel, StridedMapKernel, TiledMapKernel
from cuops.ops.arguments import READERS, Argument, common_backend, describe
from cuops.ops.elementwise import ALL_KINDS, Elementwise, Loop, MapDefinition
from cuops.ops.map_call import MapCall
from cuops.ops.map_layout import MapLayout, lay_out
from cuops.ops.plan import EXPLAINING, Plan, Planned

# A plan takes a few kilobytes, and a model rarely gives one op more than a few hundred layouts.
MAX_CACHED_PLANS = 1024

_ALL_OPS: "weakref.WeakSet[MapOp]" = weakref.WeakSet()
_is_explaining = EXPLAINING.get


def forget_plans() -> None:
    """Drop every cached plan and read the tuning files again, as after tuning in another process."""
    autotune.forget_files()
    for op in list(_ALL_OPS):
        op._calls.clear()


class StandIn(ABC):
    """An operand that takes over the maps it is passed to, as the values inside a fused function do."""

    @abstractmethod
    def run_map(
        self, op: "MapOp", inputs: tuple[Any, ...], outs: Sequence[Any], where: Any, dtype: Any, casting: Any
    ) -> Any:
        """Called in place of `MapOp.run`. `outs` has an entry for each result."""

    @abstractmethod
    def read_only_view(self, index: tuple[Any, ...]) -> Any: ...


def read_only_view(array: Array, index: tuple[Any, ...]) -> Array:
    """``array[index]``, to be read at once. A stand-in can give that even where it has no true views."""
    return array.read_only_view(index) if isinstance(array, StandIn) else array[index]


class MapOp:
    """Runs one definition of the map family on arrays of any shape, dtype and layout.

    `kernel_map` replaces kernel classes by role. With `tune`, the first call on each device
    searches for the best config, on scratch buffers, and saves it in the user's cache. Messages
    call the outputs by `out_names`.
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
        self.definition = definition
        self.tune = tune
        self.kernel_map = self._merged_kernel_map({} if kernel_map is None else kernel_map)
        self.out_names = out_names or (["out"] if results == 1 else [f"out[{index}]" for index in range(results)])
        self._results = results
        self._calls: dict[Hashable, MapCall] = {}
        self._tuned_on: set[Device] = set()
        _ALL_OPS.add(self)

    @property
    def default_kernel_map(self) -> dict[str, type[MapKernel]]:
        return {"contiguous": ContiguousMapKernel, "strided": StridedMapKernel, "tiled": TiledMapKernel}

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
            # No plan is ever kept for a stand-in, so a hit need not look for one.
            for argument in arguments:
                if isinstance(argument, StandIn):
                    return argument.run_map(self, inputs, outs or (None,), where, dtype, casting)
            call = self._plan(inputs, outs or (None,), where, dtype, casting)
            if len(self._calls) >= MAX_CACHED_PLANS:
                self._calls.clear()
            self._calls[tuple(key)] = call

        if not call.is_current():
            with call.backend.activate():
                return self.run(inputs, out, where, dtype, casting)
        if not outs:
            return call.into_new(values)
        if overlapping := call.check(values, arguments):
            copied = [COPY.run((array,)) if slot in overlapping else array for slot, array in enumerate(arguments)]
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
        return self.kernel_map[laid_out.role](laid_out.problem) if laid_out.problem else None

    def _plan(self, inputs: Sequence[Any], outs: Sequence[Any], where: Any, dtype: Any, casting: Any) -> MapCall:
        name = self.definition.name
        try:
            laid_out, backend = self._lay_out(inputs, outs, where, dtype, casting)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        kernel = self.kernel_for(laid_out)
        if kernel is None:
            plan = Plan(name, backend.device, None, {}, (0,), "rule")
        else:
            if self.tune and backend.device not in self._tuned_on and not _is_explaining():
                autotune.ensure_tuned(kernel, backend)
                self._tuned_on.add(backend.device)
            config, source, origin = autotune.choose(kernel, backend.device)
            plan = Plan(name, backend.device, kernel, config, kernel.problem.shape, source, origin)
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

    def _merged_kernel_map(self, replacements: Mapping[str, type[MapKernel]]) -> dict[str, type[MapKernel]]:
        defaults, name = self.default_kernel_map, type(self).__name__
        if not isinstance(replacements, Mapping):
            raise ValueError(f"{name}: kernel_map must be a dict of kernel classes, not {replacements!r}")
        for role, kernel in replacements.items():
            if role not in defaults:
                raise ValueError(
                    f"{name}: kernel_map has the unknown role {role!r}; the roles are {', '.join(defaults)}"
                )
            if not (isinstance(kernel, type) and issubclass(kernel, MapKernel)):
                raise ValueError(f"{name}: kernel_map[{role!r}] must be a subclass of MapKernel, not {kernel!r}")
        return {**defaults, **replacements}


def _zeros_for_missing(call: MapCall, outs: Sequence[Array | None]) -> tuple[Array, ...]:
    """Where a mask leaves a new array unwritten, it holds 0 and not what the memory held before."""
    arrays = call.allocate(outs)
    for given, array in zip(outs, arrays, strict=True):
        if given is None:
            COPY.run((False,), array, dtype=array.dtype)
    return arrays


COPY_DECLARATION = Elementwise("copy", Functor("Copy", ("functors/copy.cuh",)), dtypes.common, ("x",), kinds=ALL_KINDS)
COPY = MapOp(COPY_DECLARATION)
