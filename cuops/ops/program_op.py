"""The op behind every function that is more than a map: it plans a program once, and caches the plan."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cuops import dtypes, layout
from cuops.kernels import Kernel
from cuops.ops.arguments import READERS, common_backend, describe
from cuops.ops.base import Op, as_value_error, check_fixed, stand_in_among
from cuops.ops.map import temporary_copy
from cuops.ops.options import errors_of
from cuops.ops.plan import EXPLAINING, Planned
from cuops.ops.program import Program, Step, Value
from cuops.ops.program_call import ProgramCall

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
    is_shared: bool = True  # whether it is declared on import, and so is the same in every process


class ProgramOp(Op):
    """Runs one operation on arrays of any shape, dtype and layout."""

    def __init__(
        self, operation: Operation, *, kernel_map: Mapping[str, type[Kernel]] | None = None, tune: bool = False
    ) -> None:
        self.operation = operation
        super().__init__(operation.name, kernel_map, tune, operation.arguments if operation.is_shared else None)

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {**self.operation.kernels, **super().default_kernel_map}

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
            if (stand_in := stand_in_among(arguments)) is not None:
                return stand_in.run_program(self, inputs, options, arguments[-1])
            call = self._plan(arguments, options)
            self._remember(tuple(key), call)

        backend = call.backend
        if not backend.is_current():
            with backend.activate():
                return self.run(inputs, options, out)
        if slots := call.overlapping(values, arguments):
            copies = (temporary_copy(a) if slot in slots else a for slot, a in enumerate(inputs))
            return self.run(tuple(copies), options, out)
        return call.run(values, arguments)

    def program_for(self, values: Sequence[Value | None], options: Sequence[Any]) -> Program:
        """`values` ends with `out`."""
        program = Program(self.kernel_map, values[:-1], values[-1])
        self.operation.build(program, *values[:-1], *options)
        program.finish()
        return program

    def sample_results(self, inputs: tuple[Any, ...], options: tuple[Any, ...]) -> tuple[Value, ...]:
        """Check a call, and describe its results."""
        with errors_of(self.name):
            return self.program_for(self._described((*inputs, None)), options).results

    def _described(self, arguments: Sequence[Any]) -> list[Value | None]:
        optional = (*self.operation.optional, "out")
        return [
            None if argument is None and label in optional else value_of(label, argument, slot)
            for slot, (label, argument) in enumerate(zip((*self.operation.arguments, "out"), arguments, strict=True))
        ]

    def _plan(self, arguments: Sequence[Any], options: Sequence[Any]) -> ProgramCall:
        with errors_of(self.name):
            values = self._described(arguments)
            self._check_inputs(values)
            backend = common_backend([value for value in values if value])
            program = self.program_for(values, options)
        steps = [step for step in program.steps if isinstance(step, Step)]
        plans = self._plans_of([step.kernel for step in steps], backend)
        if _is_explaining():
            main = _main_step(program)
            plan = plans.pop(steps.index(main)) if main else self._empty_plan(backend)
            raise Planned(dataclasses.replace(plan, helpers=tuple(plans)))
        return ProgramCall(self.name, program, plans, backend)

    def _check_inputs(self, values: Sequence[Value | None]) -> None:
        """For subclasses that take only some arrays. What passes once is cached."""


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
            if given and given.name in self._shapes:
                check_fixed(given, self._shapes[given.name], self.dtype if given.name in self._data else None)


def value_of(name: str, argument: Any, slot: int) -> Value:
    return Value(**vars(describe(name, argument)), slot=slot)


def _main_step(program: Program) -> Step | None:
    return max((step for step in program.steps if isinstance(step, Step)), key=lambda step: step.is_main, default=None)
