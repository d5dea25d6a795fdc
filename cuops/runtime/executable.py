"""The executable: a planned call's steps, compiled, as one function. It is all that runs on a hit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from cuops.backends import Backend, compile_side_by_side
from cuops.runtime import recording
from cuops.runtime.arguments import WRITTEN, Value
from cuops.runtime.generated import FunctionText
from cuops.runtime.overlap import Hazard
from cuops.runtime.plan import Plan
from cuops.runtime.steps import Encoded, KernelStep, NewArray, Steps

# Takes the arguments, and then for each what a kernel is passed: an array's address, or the number.
Executable: TypeAlias = Callable[..., Any]
# Takes the arguments and the slots of those that overlap a written one, and makes the call in another way.
OnOverlap: TypeAlias = Callable[[Sequence[Any], set[int]], Any]


def build(name: str, steps: Steps, plans: Sequence[Plan], backend: Backend, on_overlap: OnOverlap) -> Executable:
    """`plans` has one for each kernel. All are compiled now, so that a failure leaves nothing half written."""
    if len(plans) > 1:
        compile_side_by_side(backend, [launch for plan in plans for launch in plan.launches])
    return _Writer(name, steps, backend).executable(plans, on_overlap)


class _Writer:
    """In the text, slot n's array is `an`, and what kernels are passed for it `pn`."""

    def __init__(self, name: str, steps: Steps, backend: Backend) -> None:
        self._name, self._steps, self._backend = name, steps, backend
        slots = range(len(steps.arguments))
        self._arrays, self._passed = [f"a{slot}" for slot in slots], [f"p{slot}" for slot in slots]
        self._text = FunctionText([*self._arrays, *self._passed])

    def executable(self, plans: Sequence[Plan], on_overlap: OnOverlap) -> Executable:
        text, backend, steps = self._text, self._backend, self._steps
        if backend.gpu is not None:
            text.lines.append(f"if {text.name(backend.current_gpu)}() != {text.name(backend.gpu)}:")
            again = f"call({', '.join([*self._arrays, *self._passed])})"
            text.lines.append(f" with {text.name(backend.activate)}(): return {again}")
        written = [value for value in steps.arguments if value and value.slot in steps.written]
        self._check_writeable(written)
        self._check_overlap(written, on_overlap)
        self._fill_extras()
        remaining = iter(plans)
        for step in steps.steps:
            if isinstance(step, KernelStep):
                launcher = recording.counted(step.kernel, backend, step.kernel.bind(next(remaining).config, backend))
                text.lines.append(f"{text.name(launcher)}(({''.join(f'{self._at(own)}, ' for own in step.operands)}))")
            else:
                arrays = ", ".join(f"a{slot}" for slot in step.slots)
                text.lines.append(f"{text.name(step.run)}({text.name(backend)}, {arrays})")
        text.lines.append(f"return {', '.join(f'a{result.slot}' for result in steps.results) or '()'}")
        return text.function()

    def _at(self, operand: Value) -> str:
        return f"p{operand.slot} + {self._text.name(operand.offset)}" if operand.offset else f"p{operand.slot}"

    def _check_writeable(self, written: Sequence[Value]) -> None:
        text = self._text
        # CuPy has no such flag.
        for value in written if self._backend.gpu is None else ():
            message = text.name(f"{self._name}: {value.name} is read-only")
            text.lines.append(f"if not a{value.slot}.flags.writeable: raise ValueError({message})")
        if written:
            arrays = "".join(f"a{value.slot}, " for value in written)
            text.lines.append(f"if (written := {text.name(WRITTEN.get)}()) is not None: written += ({arrays})")

    def _check_overlap(self, written: Sequence[Value], on_overlap: OnOverlap) -> None:
        text, steps = self._text, self._steps
        hazards = [
            Hazard.between(array.slot, array, out.slot, out, steps.written[out.slot] and array not in written)
            for out in written
            for array in steps.arguments
            if array and array.is_array and array.size and out.size and array is not out
        ]
        if not hazards:
            return
        near = " or ".join(
            f"{text.name(own.low)} < p{own.slot} - p{own.out_slot} < {text.name(own.high)}"
            + f" and p{own.slot} != p{own.out_slot}" * own.is_safe_in_place
            for own in hazards
        )
        overlapping = functools.partial(_overlapping, self._name, hazards, written)
        text.lines.append(f"if ({near}) and (slots := {text.name(overlapping)}([{', '.join(self._passed)}])):")
        text.lines.append(f" return {text.name(on_overlap)}([{', '.join(self._arrays)}], slots)")

    def _fill_extras(self) -> None:
        text, backend, steps = self._text, self._backend, self._steps
        extras = list(enumerate(steps.extras, len(steps.arguments)))
        for slot, extra in extras:
            if isinstance(extra, bytes):
                text.lines.append(f"p{slot} = {text.name(extra)}")
            elif isinstance(extra, Encoded):
                text.lines.append(f"p{slot} = {text.name(extra.encode)}(p{extra.slot})")
        returned = {result.slot for result in steps.results}
        for slot, extra in extras:
            if isinstance(extra, NewArray):
                new = f"{text.name(backend.allocator(extra.shape, extra.dtype, extra.order))}()"
                if backend.gpu is None:
                    text.lines.append(f"a{slot} = {new}; p{slot} = {text.name(backend.address)}(a{slot})")
                else:
                    new = new if slot in returned else f"{text.name(backend.keep_for_graph)}({new})"
                    text.lines.append(f"a{slot} = {new}; p{slot} = a{slot}.data.ptr")


def _overlapping(name: str, hazards: Sequence[Hazard], written: Sequence[Value], addresses: Sequence[int]) -> set[int]:
    slots = {hazard.slot for hazard in hazards if hazard.strikes(addresses[hazard.slot] - addresses[hazard.out_slot])}
    if clashing := [out.name for out in written if out.slot in slots]:
        raise ValueError(f"{name}: {' and '.join(clashing)} overlap, and both are written")
    return slots
