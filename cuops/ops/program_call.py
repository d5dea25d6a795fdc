"""A planned program: what the op cache holds, and all that runs on a hit."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cuops.backends import Backend
from cuops.ops.arguments import check_writeable
from cuops.ops.overlap import Hazard
from cuops.ops.plan import Plan
from cuops.ops.program import Check, Encoded, NewArray, Product, Program, Step

# Takes each slot's address or bytes, and each slot's array.
_Runner = Callable[[list[Any], Sequence[Any]], None]


class ProgramCall:
    """Runs calls whose arguments have the same types, layouts, options and device."""

    def __init__(self, name: str, program: Program, plans: Sequence[Plan], backend: Backend) -> None:
        self.backend = backend
        self._name, self._program, self._plans = name, program, plans
        self._runners: list[_Runner] | None = None
        self._result_slots = [result.slot for result in program.results]
        extras = list(enumerate(program.extras, len(program.arguments) + 1))
        self._constants = [extra if isinstance(extra, bytes) else None for _, extra in extras]
        self._encoded = [(slot, extra.slot, extra.encode) for slot, extra in extras if isinstance(extra, Encoded)]
        self._allocators = [
            (slot, backend.allocator(extra.shape, extra.dtype, extra.order), slot not in self._result_slots)
            for slot, extra in extras
            if isinstance(extra, NewArray)
        ]
        arrays = [value for value in (*program.arguments, program.out) if value and value.is_array and value.size]
        self._written = [
            value for value in (*program.arguments, program.out) if value and value.slot in program.written
        ]
        self._hazards = [
            Hazard.between(array.slot, array, out.slot, out, program.written[out.slot])
            for out in self._written
            for array in arrays
            if out.size and array is not out
        ]

    def overlapping(self, values: Sequence[Any], arguments: Sequence[Any]) -> set[int]:
        """Check the arrays that are written, and return the slots of the inputs that must be copied first."""
        for out in self._written:
            check_writeable(arguments[out.slot], f"{self._name}: {out.name}", self.backend)
        slots = {
            hazard.slot for hazard in self._hazards if hazard.strikes(values[hazard.slot] - values[hazard.out_slot])
        }
        if clashing := [out.name for out in self._written if out.slot in slots]:
            raise ValueError(f"{self._name}: {' and '.join(clashing)} overlap, and both are written")
        return slots

    def run(self, values: list[Any], arguments: Sequence[Any]) -> Any:
        backend = self.backend
        values += self._constants
        arrays = [*arguments, *self._constants]
        for slot, source, encode in self._encoded:
            values[slot] = encode(values[source])
        if self._runners is None:
            # All kernels are built before the first runs, so that a failure leaves nothing half written.
            plans = iter(self._plans)
            self._runners = [self._runner(step, plans) for step in self._program.steps]
        for slot, allocate, is_temporary in self._allocators:
            arrays[slot] = backend.keep_for_graph(allocate()) if is_temporary else allocate()
            values[slot] = backend.address(arrays[slot])
        for runner in self._runners:
            runner(values, arrays)
        results = [arrays[slot] for slot in self._result_slots]
        return results[0] if len(results) == 1 else tuple(results)

    def _runner(self, step: Step | Check | Product, plans: Iterator[Plan]) -> _Runner:
        if isinstance(step, Check):
            return self._checker(step)
        if isinstance(step, Product):
            return self._multiplier(step)
        launch = step.kernel.bind(next(plans).config, self.backend)
        places = [(operand.slot, operand.offset) for operand in step.operands]
        return lambda values, _: launch([values[slot] + offset if offset else values[slot] for slot, offset in places])

    def _multiplier(self, product: Product) -> _Runner:
        def multiply(_: list[Any], arrays: Sequence[Any]) -> None:
            factors = zip((product.left, product.right), product.transposed, strict=True)
            left, right = (arrays[value.slot].T if turned else arrays[value.slot] for value, turned in factors)
            self.backend.matmul(left, right, arrays[product.out.slot])

        return multiply

    def _checker(self, check: Check) -> _Runner:
        def wait_and_check(_: list[Any], arrays: Sequence[Any]) -> None:
            if self.backend.is_capturing():
                raise RuntimeError(f"{self._name}: checking waits for the GPU, which a graph cannot; pass check=False")
            if self.backend.to_host(arrays[check.flags.slot]).any():
                try:
                    check.complain(self.backend, arrays)
                except (IndexError, ValueError) as error:
                    raise type(error)(f"{self._name}: {error}") from None

        return wait_and_check
