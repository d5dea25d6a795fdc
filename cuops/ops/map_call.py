"""A planned map: what the op cache holds, and all that runs on a hit."""

from collections.abc import Sequence
from typing import Any

from cuops.backends import Array, Backend, Launcher
from cuops.ops.arguments import check_writeable
from cuops.ops.map_layout import MapLayout
from cuops.ops.overlap import Hazard
from cuops.ops.plan import Plan


class MapCall:
    """Runs calls whose arguments have the same types, layouts and device.

    `values` holds each operand's address or scalar, in the order of the kernel's slots.
    """

    def __init__(self, laid_out: MapLayout, plan: Plan, backend: Backend) -> None:
        self.plan = plan
        self.backend = backend
        self.is_current = backend.is_current
        self._address = backend.address
        self._launch: Launcher = self._compile_and_launch
        self._encoders = [(slot, encode) for slot, (_, encode) in laid_out.loop.scalars.items()]
        self._shifts = [(slot, shift) for slot, shift in enumerate(laid_out.shifts) if shift]
        self._allocators = [backend.allocator(laid_out.shape, dtype, laid_out.order) for dtype in laid_out.loop.outputs]
        self._first_out = len(laid_out.sources)
        self._arguments = arguments = (*laid_out.sources, *laid_out.outs)
        self._out_slots = [slot for slot, out in enumerate(laid_out.outs, self._first_out) if out]
        self._out_names = [(slot, f"{plan.op}: {self._name(slot)}") for slot in self._out_slots]
        self._hazards = [
            Hazard.between(slot, array, out_slot, out, may_be_in_place=slot < self._first_out)
            for out_slot in self._out_slots
            for slot, array in enumerate(arguments[:out_slot])
            if laid_out.problem and array and array.is_array and (out := arguments[out_slot])
        ]

    def into_new(self, values: list[Any]) -> Array:
        """Run a map with one result, and no `out`."""
        for slot, encode in self._encoders:
            values[slot] = encode(values[slot])
        out = self._allocators[0]()
        values.append(self._address(out))
        for slot, shift in self._shifts:
            values[slot] += shift
        self._launch(values)
        return out

    def check(self, values: list[Any], arguments: Sequence[Any]) -> set[int]:
        """Check the outputs, and return the slots of the inputs that must be copied first."""
        for slot, name in self._out_names:
            check_writeable(arguments[slot], name, self.backend)
        overlapping = set()
        for hazard in self._hazards:
            if hazard.strikes(values[hazard.slot] - values[hazard.out_slot]):
                if hazard.slot >= self._first_out:
                    raise ValueError(
                        f"{self.plan.op}: {self._name(hazard.slot)} and {self._name(hazard.out_slot)} overlap"
                    )
                overlapping.add(hazard.slot)
        return overlapping

    def allocate(self, outs: Sequence[Array | None]) -> tuple[Array, ...]:
        return tuple(make() if out is None else out for make, out in zip(self._allocators, outs, strict=True))

    def into(self, values: list[Any], outs: Sequence[Array | None]) -> Sequence[Array]:
        """Run a map whose outputs were checked. Those that are None are allocated."""
        for slot, encode in self._encoders:
            values[slot] = encode(values[slot])
        if len(self._out_slots) < len(outs):
            outs = self.allocate(outs)
            values[self._first_out :] = map(self._address, outs)
        for slot, shift in self._shifts:
            values[slot] += shift
        self._launch(values)
        return outs

    def _name(self, slot: int) -> str:
        argument = self._arguments[slot]
        return argument.name if argument else "out"

    def _compile_and_launch(self, values: Sequence[int | bytes]) -> None:
        if self.plan.kernel is not None:
            self._launch = self.plan.kernel.bind(self.plan.config, self.backend)
            self._launch(values)
