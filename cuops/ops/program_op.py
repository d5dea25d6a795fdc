"""The op behind every function that is more than a map: it plans a program once, and caches the plan."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cuops import autotune, dtypes, layout
from cuops.backends import Backend, Device
from cuops.kernels import ContiguousMapKernel, Kernel, StridedMapKernel, TiledMapKernel
from cuops.ops.arguments import READERS, common_backend, describe
from cuops.ops.map import _ALL_OPS, COPY, MAX_CACHED_PLANS, StandIn
from cuops.ops.plan import EXPLAINING, Plan, Planned
from cuops.ops.program import Program, Step, Value
from cuops.ops.program_call import ProgramCall

_MAP_KERNELS = {"contiguous": ContiguousMapKernel, "strided": StridedMapKernel, "tiled": TiledMapKernel}
_is_explaining = EXPLAINING.get


@dataclass(frozen=True)
class Operation:
    """The declaration of a function whose calls are programs."""

    name: str
    # Arrays, and numbers that may change from call to call.
    arguments: tuple[str, ...]
    # Takes a Program, a Value for each argument, and then the options, which are part of the cache's key.
    build: Callable[..., None]
    # By role. Those of the map family are always there too.
    kernels: Mapping[str, type[Kernel]]
    optional: tuple[str, ...] = ()  # arguments that may be None


class ProgramOp:
    """Runs one operation on arrays of any shape, dtype and layout. `kernel_map` and `tune` are as for MapOp."""

    def __init__(
        self, operation: Operation, *, kernel_map: Mapping[str, type[Kernel]] | None = None, tune: bool = False
    ) -> None:
        self.operation, self.tune = operation, tune
        self.kernel_map = self._merged_kernel_map({} if kernel_map is None else kernel_map)
        self._calls: dict[Hashable, ProgramCall] = {}
        self._tuned_on: set[Device] = set()
        _ALL_OPS.add(self)  # type: ignore[arg-type]

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {**self.operation.kernels, **_MAP_KERNELS}

    def run(self, inputs: tuple[Any, ...], options: tuple[Any, ...] = (), out: Any = None) -> Any:
        """Return the result, or a tuple of them."""
        arguments = (*inputs, out[0] if type(out) is tuple and len(out) == 1 else out)
        # 1, 1.0 and True are equal, but are not all valid in the same places.
        key = [options, *map(type, options)]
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
            for argument in arguments:
                if isinstance(argument, StandIn):
                    raise TypeError(f"{self.operation.name} cannot be used here")
            call = self._plan(arguments, options)
            if len(self._calls) >= MAX_CACHED_PLANS:
                self._calls.clear()
            if _is_hashable(options):
                self._calls[tuple(key)] = call

        backend = call.backend
        if not backend.is_current():
            with backend.activate():
                return self.run(inputs, options, out)
        if slots := call.overlapping(values, arguments):
            copies = (backend.keep_for_graph(COPY.run((a,))) if slot in slots else a for slot, a in enumerate(inputs))
            return self.run(tuple(copies), options, out)
        return call.run(values, arguments)

    def program_for(self, values: Sequence[Value | None], options: Sequence[Any]) -> Program:
        """`values` ends with `out`."""
        program = Program(self.kernel_map, values[:-1], values[-1])
        self.operation.build(program, *values[:-1], *options)
        program.finish()
        return program

    def _plan(self, arguments: Sequence[Any], options: Sequence[Any]) -> ProgramCall:
        name, optional = self.operation.name, (*self.operation.optional, "out")
        try:
            values = [
                None if argument is None and label in optional else value_of(label, argument, slot)
                for slot, (label, argument) in enumerate(
                    zip((*self.operation.arguments, "out"), arguments, strict=True)
                )
            ]
            self._check_inputs(values)
            backend = common_backend([value for value in values if value])
            program = self.program_for(values, options)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        steps = [step for step in program.steps if isinstance(step, Step)]
        if self.tune and steps and backend.device not in self._tuned_on and not _is_explaining():
            for step in steps:
                autotune.ensure_tuned(step.kernel, backend)
            self._tuned_on.add(backend.device)
        plans = [self._plan_of(step.kernel, backend) for step in steps]
        if _is_explaining():
            main = _main_step(program)
            if main is None:
                raise Planned(Plan(name, backend.device, None, {}, (0,), "rule"))
            plan = plans.pop(steps.index(main))
            raise Planned(dataclasses.replace(plan, helpers=tuple(plans)))
        return ProgramCall(name, program, plans, backend)

    def _plan_of(self, kernel: Kernel, backend: Backend) -> Plan:
        config, source, origin = autotune.choose(kernel, backend.device)
        return Plan(self.operation.name, backend.device, kernel, config, kernel.shape, source, origin)

    def _check_inputs(self, values: Sequence[Value | None]) -> None:
        """For subclasses that take only some arrays. What passes once is cached."""

    def _merged_kernel_map(self, replacements: Mapping[str, type[Kernel]]) -> dict[str, Any]:
        defaults, name = self.default_kernel_map, type(self).__name__
        if not isinstance(replacements, Mapping):
            raise ValueError(f"{name}: kernel_map must be a dict of kernel classes, not {replacements!r}")
        for role, kernel in replacements.items():
            if role not in defaults:
                raise ValueError(
                    f"{name}: kernel_map has the unknown role {role!r}; the roles are {', '.join(defaults)}"
                )
            if not (isinstance(kernel, type) and issubclass(kernel, Kernel)):
                raise ValueError(f"{name}: kernel_map[{role!r}] must be a subclass of Kernel, not {kernel!r}")
        return {**defaults, **replacements}


class FixedProgramOp(ProgramOp):
    """An op that takes arrays of fixed shapes, in any layout and on any device.

    Attributes: `out_shape`, that of the first result; its element count `N_total`; `dtype`; and
    `kernel`, the main kernel that C-ordered arrays get (None if nothing runs).
    """

    def __init__(
        self,
        operation: Operation,
        dtype: Any,
        *,
        data: Mapping[str, Any],
        others: Mapping[str, tuple[Any, Any]] | None = None,
        numbers: Mapping[str, Any] | None = None,
        options: tuple[Any, ...] = (),
        kernel_map: Mapping[str, type[Kernel]] | None,
        tune: bool,
    ) -> None:
        """`data` has the shapes of the arrays of `dtype`. `others` has a shape and a usual dtype for
        arrays that may have another, as ids and labels may. `numbers` has a value for each scalar.
        """
        name = type(self).__name__
        super().__init__(dataclasses.replace(operation, name=name), kernel_map=kernel_map, tune=tune)
        self._options, self._data = options, data.keys()
        with as_value_error(self):
            self.dtype = dtypes.supported(dtype, "dtype")
            arrays = {**{label: (shape, self.dtype) for label, shape in data.items()}, **(others or {})}
            self._shapes = {
                label: layout.as_shape(shape, f"the shape of {label}") for label, (shape, _) in arrays.items()
            }
            values: list[Value | None] = []
            for slot, label in enumerate(operation.arguments):
                if label in arrays:
                    shape, own = self._shapes[label], dtypes.supported(arrays[label][1], "dtype")
                    values.append(Value(label, own, shape, layout.dense_strides(shape, own.itemsize), slot=slot))
                else:
                    values.append(value_of(label, numbers[label], slot) if numbers and label in numbers else None)
            program = self.program_for([*values, None], options)
        main = _main_step(program)
        self.kernel = main and main.kernel
        self.out_shape = program.results[0].shape
        self.N_total = math.prod(self.out_shape)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{label}={shape}" for label, shape in self._shapes.items())
        return f"<{type(self).__name__} {shapes}, dtype={self.dtype}>"

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """The same as `forward`."""
        return self.forward(*arguments, **named)

    forward: Callable[..., Any]

    def _check_inputs(self, values: Sequence[Value | None]) -> None:
        for given in values:
            if given and given.shape != self._shapes.get(given.name, given.shape):
                raise ValueError(
                    f"{given.name} has shape {given.shape}, but the op was built for {self._shapes[given.name]}"
                )
            if given and given.name in self._data and (dtypes.is_weak(given.type) or given.type != self.dtype):
                raise ValueError(
                    f"{given.name} has dtype {dtypes.type_name(given.type)}, but the op was built for {self.dtype}"
                )


@contextlib.contextmanager
def as_value_error(op: object) -> Iterator[None]:
    """Whatever is wrong with the arguments of an op class is a ValueError that names it."""
    name = type(op).__name__
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None


def value_of(name: str, argument: Any, slot: int) -> Value:
    return Value(**vars(describe(name, argument)), slot=slot)


def _main_step(program: Program) -> Step | None:
    return max((step for step in program.steps if isinstance(step, Step)), key=lambda step: step.is_main, default=None)


def _is_hashable(options: tuple[Any, ...]) -> bool:
    try:
        hash(options)
    except TypeError:
        return False
    return True
