"""The executable: a planned call's steps, compiled, as one function. It is all that runs on a hit."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from cuops.backends import Array, Backend, compile_side_by_side
from cuops.backends.base import CallersArray
from cuops.dtypes import UINT8
from cuops.layout import ArrayType
from cuops.runtime import recording
from cuops.runtime.arguments import WRITTEN, Value
from cuops.runtime.generated import FunctionText
from cuops.runtime.overlap import Hazard
from cuops.runtime.plan import Plan
from cuops.runtime.steps import Derived, Encoded, KernelStep, NewArray, Steps, outcome_of

# Takes the arguments, and then for each what a kernel is passed: an array's address, or the number.
Executable: TypeAlias = Callable[..., CallersArray]


class Detours(NamedTuple):
    """How to make a call that the steps are not right for. Each takes the arguments first."""

    # Then the hazards that strike, each with its distance.
    on_overlap: Callable[[Sequence[Array], tuple[tuple[Hazard, int], ...]], object] | None
    on_other_outcome: Callable[[Sequence[Array]], object] | None = None


def build(name: str, steps: Steps, plans: Sequence[Plan], backend: Backend, detours: Detours) -> Executable:
    """`plans` has one for each kernel. All are compiled now, so that a failure leaves nothing half written."""
    if len(plans) > 1:
        compile_side_by_side(backend, [launch for plan in plans for launch in plan.launches])
    return _Writer(name, steps, backend, detours).executable(plans)


class _Writer:
    """In the text, slot n's array is `an`, and what kernels are passed for it `pn`. The workspace is slot w."""

    def __init__(self, name: str, steps: Steps, backend: Backend, detours: Detours) -> None:
        self._name, self._steps, self._backend, self._detours = name, steps, backend, detours
        slots = range(len(steps.arguments))
        self._arrays, self._passed = [f"a{slot}" for slot in slots], [f"p{slot}" for slot in slots]
        self._extras = list(enumerate(steps.extras, len(slots)))
        self._text = FunctionText([*self._arrays, *self._passed])

    def executable(self, plans: Sequence[Plan]) -> Executable:
        text, backend, steps = self._text, self._backend, self._steps
        if backend.gpu is not None:
            text.lines.append(f"if {text.name(backend.current_gpu)}() != {text.name(backend.gpu)}:")
            again = f"call({', '.join([*self._arrays, *self._passed])})"
            text.lines.append(f" with {text.name(backend.activate)}(): return {again}")
        written = [value for value in steps.arguments if value and value.slot in steps.written]
        self._derive_numbers()
        self._check_writeable(written)
        self._check_overlap(written)
        # All memory is allocated before the first launch, so that running out of it leaves nothing half written.
        self._fill_extras()
        kernels = [(step.kernel, plan.config) for step, plan in zip(steps.kernel_steps, plans, strict=True)]
        workspaces = [kernel.workspace_bytes(config, backend.device) for kernel, config in kernels]
        if largest := max(filter(None, workspaces), default=0):
            # The kernels run one after the other, so they share it.
            self._allocate("w", NewArray.in_order((largest,), UINT8), is_returned=False)
        remaining = zip(kernels, workspaces, strict=True)
        for step in steps.steps:
            if isinstance(step, KernelStep):
                (kernel, config), workspace = next(remaining)
                launcher = recording.counted(kernel, backend, kernel.launcher(config, backend))
                values = [*map(self._at, step.operands), *([] if workspace is None else ["pw" if workspace else "0"])]
                text.lines.append(f"{text.name(launcher)}(({''.join(f'{value}, ' for value in values)}))")
            else:
                arrays = ", ".join(map(self._object, step.operands))
                # CuPy's own functions make temporaries too.
                keeping = "" if backend.gpu is None else f"with {text.name(backend.keeping_for_graph)}(): "
                text.lines.append(f"{keeping}{text.name(step.run)}({text.name(backend)}, {arrays})")
        results = ", ".join(map(self._object, steps.results))
        text.lines.append(f"return {text.name(steps.pack) if steps.pack else ''}({results})")
        return text.function()

    def _at(self, operand: Value) -> str:
        return f"p{operand.slot} + {self._text.name(operand.offset)}" if operand.offset else f"p{operand.slot}"

    def _object(self, value: Value) -> str:
        """The array or number itself."""
        if value.strides is None:
            return f"p{value.slot}"
        whole = [*self._steps.arguments, *self._steps.extras][value.slot]
        assert isinstance(whole, ArrayType)
        is_alike = (value.shape, value.dtype, value.offset) == (whole.shape, whole.dtype, 0)
        if is_alike and value.spread(len(value.shape)) == whole.spread(len(value.shape)):
            return f"a{value.slot}"
        view = self._text.name((value.offset, value.shape, value.strides, value.dtype))
        return f"{self._text.name(self._backend.view)}(a{value.slot}, *{view})"

    def _derive_numbers(self) -> None:
        text, tests = self._text, []
        for slot, extra in self._extras:
            if isinstance(extra, Derived):
                function, operands = text.name(extra.function), "".join(f"p{source}, " for source in extra.slots)
                raises = issubclass(extra.outcome, Exception)
                call = f"{text.name(outcome_of)}({function}, {operands})" if raises else f"{function}({operands})"
                tests.append(f"type(p{slot} := {call}) is {text.name(extra.outcome)}")
        if tests:
            text.lines += [f"try: is_as_planned = {' and '.join(tests)}", "except Exception: is_as_planned = False"]
            detour = f"{text.name(self._detours.on_other_outcome)}([{', '.join(self._arrays)}])"
            text.lines.append(f"if not is_as_planned: return {detour}")

    def _check_writeable(self, written: Sequence[Value]) -> None:
        text = self._text
        # CuPy has no such flag.
        for value in written if self._backend.gpu is None else ():
            message = text.name(f"{self._name}: {value.name} is read-only")
            text.lines.append(f"if not a{value.slot}.flags.writeable: raise ValueError({message})")
        if written:
            arrays = "".join(f"a{value.slot}, " for value in written)
            text.lines.append(f"if (written := {text.name(WRITTEN.get)}()) is not None: written += ({arrays})")

    def _check_overlap(self, written: Sequence[Value]) -> None:
        text, steps = self._text, self._steps
        hazards = [
            Hazard.between(array.slot, array, out.slot, out, steps.written[out.slot] and array not in written)
            for out in written
            for array in steps.arguments
            if array and array.is_array and array.size and out.size and array is not out
        ]
        if not hazards or not self._detours.on_overlap:
            return
        near = " or ".join(
            f"{text.name(hazard.low)} < p{hazard.slot} - p{hazard.out_slot} < {text.name(hazard.high)}"
            + f" and p{hazard.slot} != p{hazard.out_slot}" * hazard.is_safe_in_place
            for hazard in hazards
        )
        striking = text.name(functools.partial(_striking, hazards))
        text.lines.append(f"if ({near}) and (found := {striking}([{', '.join(self._passed)}])):")
        text.lines.append(f" return {text.name(self._detours.on_overlap)}([{', '.join(self._arrays)}], found)")

    def _fill_extras(self) -> None:
        text, steps = self._text, self._steps
        for slot, extra in self._extras:
            if isinstance(extra, bytes):
                text.lines.append(f"p{slot} = {text.name(extra)}")
            elif isinstance(extra, Encoded):
                text.lines.append(f"p{slot} = {text.name(extra.encode)}(p{extra.slot})")
        returned = {result.slot for result in steps.results}
        for slot, extra in self._extras:
            if isinstance(extra, NewArray):
                self._allocate(slot, extra, is_returned=slot in returned)

    def _allocate(self, slot: int | str, array: NewArray, *, is_returned: bool) -> None:
        text, backend = self._text, self._backend
        new = f"{text.name(backend.allocator(array.shape, array.dtype, array.order))}()"
        if backend.gpu is None:
            text.lines.append(f"a{slot} = {new}; p{slot} = {text.name(backend.address)}(a{slot})")
        else:
            new = new if is_returned else f"{text.name(backend.keep_for_graph)}({new})"
            text.lines.append(f"a{slot} = {new}; p{slot} = a{slot}.data.ptr")


def _striking(hazards: Sequence[Hazard], addresses: Sequence[int]) -> tuple[tuple[Hazard, int], ...]:
    return tuple(
        [
            (hazard, gap)
            for hazard in hazards
            if hazard.strikes(gap := addresses[hazard.slot] - addresses[hazard.out_slot])
        ]
    )
