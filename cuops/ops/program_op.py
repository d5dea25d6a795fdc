"""The op behind every function that is more than a map: it plans a program once, and caches the plan."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cuops import dtypes, layout
from cuops.kernels import Kernel
from cuops.ops.base import Op, StandIn, as_value_error, check_fixed
from cuops.primitives.operation import Operation
from cuops.problems.program import Program
from cuops.runtime.arguments import Value, common_backend, value_of
from cuops.runtime.options import errors_of


class ProgramOp(Op):
    """Runs one operation on arrays of any shape, dtype and layout."""

    def __init__(
        self, operation: Operation, *, kernel_map: Mapping[str, type[Kernel]] | None = None, tune: bool = False
    ) -> None:
        self.operation = operation
        super().__init__(operation.name, (*operation.arguments, "out"), kernel_map, tune, operation.arguments)

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {**self.operation.kernels, **super().default_kernel_map}

    def run(self, inputs: tuple[Any, ...], options: tuple[Any, ...] = (), out: Any = None) -> Any:
        """Return the result, or a tuple of them."""
        # 1, 1.0 and True are equal, but are not all valid in the same places.
        return self.call((options, *map(type, options)), *inputs, out)

    def program_for(self, values: Sequence[Value | None], options: Sequence[Any]) -> Program:
        """`values` ends with `out`."""
        program = Program(self.name, self.kernel_map, values, values[-1])
        self.operation.lower(program, *values[:-1], *options)
        program.finish()
        return program

    def sample_results(self, inputs: tuple[Any, ...], options: tuple[Any, ...]) -> tuple[Value, ...]:
        """Check a call, and describe its results."""
        with errors_of(self.name):
            return self.program_for(self.described((*inputs, None)), options).results

    def described(
        self, arguments: Sequence[Any], describe: Callable[[str, Any, int], Value] = value_of
    ) -> list[Value | None]:
        """`arguments` ends with `out`."""
        optional = (*self.operation.optional, "out")
        return [
            None if argument is None and label in optional else describe(label, argument, slot)
            for slot, (label, argument) in enumerate(zip(self.labels, arguments, strict=True))
        ]

    def _hand_over(self, stand_in: StandIn, options: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        return stand_in.run_program(self, tuple(arguments[:-1]), options[0], arguments[-1])

    def _steps(self, options: tuple[Any, ...], arguments: Sequence[Any]) -> Program:
        values = self.described(arguments)
        self._check_inputs(values)
        common_backend([value for value in values if value])
        return self.program_for(values, options[0])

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
        main = program.main_step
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
