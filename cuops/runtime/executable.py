"""The executable: a planned call's steps, compiled, as one function. It is all that runs on a hit."""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from cuops.backends import Array, Backend, Launch, compile_side_by_side
from cuops.backends.base import CallersArray, ListLauncher, Progress
from cuops.dtypes import UINT8
from cuops.kernels.base import LibraryCall
from cuops.layout import ArrayType
from cuops.runtime import recording
from cuops.runtime.announcing import Work, announce
from cuops.runtime.arena import plan_arena
from cuops.runtime.arguments import WRITTEN, Value
from cuops.runtime.generated import FunctionText
from cuops.runtime.overlap import Hazard
from cuops.runtime.plan import Plan
from cuops.runtime.steps import Derived, Encoded, HostStep, KernelStep, NewArray, Steps, outcome_of

# Takes the arguments, and then for each what a kernel is passed: an array's address, or the number.
#
# A caller that must not run a step twice passes a new `Progress` last, and asks it after any exception:
# - not `has_started`: no argument has been written, and the call may be made again.
# - `has_finished`: all is written, and `results` has the arrays that would have been returned (before `Steps.pack`).
#   One Ctrl-C always leaves one of these two states, wherever it strikes, also after the executable has returned.
# - otherwise a host step, such as a check of indices, raised after a write.
Executable: TypeAlias = Callable[..., CallersArray]


class Detours(NamedTuple):
    """How to make a call that the steps are not right for. Each takes the arguments first."""

    # Then the hazards that strike, each with its distance.
    on_overlap: Callable[[Sequence[Array], tuple[tuple[Hazard, int], ...]], object] | None
    on_other_outcome: Callable[[Sequence[Array]], object] | None = None


def build(name: str, steps: Steps, plans: Sequence[Plan], backend: Backend, detours: Detours) -> Executable:
    """`plans` has one for each kernel. All are compiled now, so that a failure leaves nothing half written."""
    return _Writer(name, steps, backend, detours).executable(plans)


class _Planned(NamedTuple):
    step: KernelStep | HostStep
    launches: Sequence[Launch] = ()
    workspace: int | None = None  # its bytes, if the kernel takes one
    library: LibraryCall | None = None

    @property
    def is_on_host(self) -> bool:
        return isinstance(self.step, HostStep) or self.library is not None

    def stages(self) -> Sequence["_Planned"]:
        """Each is either launches or the host's work."""
        if not self.library:
            return [self]
        before, after = (self._replace(launches=some, library=None) for some in (self.launches[:1], self.launches[1:]))
        return before, self._replace(launches=()), after


class _Writer:
    """In the text, slot n's array is `an`, and what kernels are passed for it `pn`. The arena is slot w."""

    def __init__(self, name: str, steps: Steps, backend: Backend, detours: Detours) -> None:
        self._name, self._steps, self._backend, self._detours = name, steps, backend, detours
        slots = range(len(steps.arguments))
        self._arrays, self._passed = [f"a{slot}" for slot in slots], [f"p{slot}" for slot in slots]
        self._extras = list(enumerate(steps.extras, len(slots)))
        self._text = FunctionText([*self._arrays, *self._passed, "progress=None"])
        self._in_arena: dict[int, int] = {}  # offsets, by slot

    def executable(self, plans: Sequence[Plan]) -> Executable:
        text, backend, steps = self._text, self._backend, self._steps
        configs, planned = (plan.config for plan in plans), []
        for step in steps.steps:
            if isinstance(step, HostStep):
                planned.append(_Planned(step))
                continue
            kernel, asked = step.kernel, (next(configs), backend.device)
            launches = kernel.checked_launches(*asked)
            planned.append(_Planned(step, launches, kernel.workspace_bytes(*asked), kernel.library_call(*asked)))
        compile_side_by_side(backend, [launch for step in planned for launch in step.launches])
        if backend.gpu is not None:
            text.lines.append(f"if {text.name(backend.current_gpu)}() != {text.name(backend.gpu)}:")
            again = f"call({', '.join([*self._arrays, *self._passed, 'progress'])})"
            text.lines.append(f" with {text.name(backend.activate)}(): return {again}")
        written = [value for value in steps.arguments if value and value.slot in steps.written]
        self._derive_numbers()
        self._check_writeable(written)
        self._check_overlap(written)
        self._encode_numbers()
        # All memory is allocated before the first launch, so that running out of it leaves nothing half written.
        self._allocate_all(planned)
        text.lines.append(f"results = ({''.join(f'{self._object(result)}, ' for result in steps.results)})")
        kernels = [step.kernel for step in steps.kernel_steps]
        work = Work(backend, len(kernels), sum(kernel.bytes_moved for kernel in kernels), steps.lines)
        text.lines.append(f"if {text.name(sys.gettrace)}(): {text.name(announce)}({text.name(work)})")
        self._run(planned)
        plain = "results[0]" if len(steps.results) == 1 else "results"
        text.lines.append(f"return {text.name(steps.pack)}(*results)" if steps.pack else f"return {plain}")
        return text.function()

    def _run(self, planned: Sequence[_Planned]) -> None:
        """Each run of kernels between host steps is one part."""
        text, backend = self._text, self._backend
        parts: list[tuple[str, str]] = []  # a function, and what it takes after the progress
        stages = [(number, stage) for number, each in enumerate(planned) for stage in each.stages()]
        first_write, latest = len(stages), None
        for is_host, group in itertools.groupby(stages, lambda pair: pair[1].is_on_host):
            run = list(group)
            if any(value.slot in self._steps.written for _, each in run for value in each.step.operands):
                first_write = min(first_write, len(parts))
            kernels, launches, fields = [], list[Launch](), list[str]()
            for number, (step, its_launches, workspace, library) in run:
                if isinstance(step, HostStep):
                    run_step = text.name(functools.partial(_run_host_step, step, backend))
                    parts.append((run_step, ", ".join(map(self._object, step.operands))))
                    continue
                values = [*map(self._at, step.operands)]
                if workspace is not None:
                    values.append(f"pw + {text.name(self._in_arena[~number])}" if workspace else "0")
                if library:
                    parts.append((text.name(functools.partial(_run_library, library, backend)), ", ".join(values)))
                kernels += [step.kernel] * (number != latest)
                latest = number
                launches += its_launches
                fields += [field for launch in its_launches for field in (*values, text.name(launch.constants))]
            if not is_host and launches:
                launcher = recording.counted(kernels, backend, backend.launcher(launches))
                parts.append((text.name(launcher), ", ".join(fields)))
        parts = parts or [(text.name(_count), "")]
        first_write = min(first_write, len(parts) - 1)
        text.lines += [f"{function}(None, {arguments})" for function, arguments in parts[:first_write]]
        counted = parts[first_write:]
        text.lines.append(f"if progress is not None: progress.parts, progress.results = {len(counted)}, results")
        if len(counted) == 1:
            text.lines.append(f"{counted[0][0]}(progress, {counted[0][1]})")
        else:
            listed = ", ".join(f"({function}, [{arguments}])" for function, arguments in counted)
            text.lines.append(f"{text.name(_run_to_the_end)}(progress or {text.name(Progress)}(), [{listed}])")

    def _at(self, operand: Value) -> str:
        start = self._in_arena.get(operand.slot)
        base, offset = (f"p{operand.slot}", operand.offset) if start is None else ("pw", start + operand.offset)
        return f"{base} + {self._text.name(offset)}" if offset else base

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

    def _encode_numbers(self) -> None:
        text = self._text
        for slot, extra in self._extras:
            if isinstance(extra, bytes):
                text.lines.append(f"p{slot} = {text.name(extra)}")
            elif isinstance(extra, Encoded):
                text.lines.append(f"p{slot} = {text.name(extra.encode)}(p{extra.slot})")

    def _allocate_all(self, planned: Sequence[_Planned]) -> None:
        """What only kernels use lies in the arena. There, the workspace of step n has the slot ~n."""
        returned = {result.slot for result in self._steps.results}
        hosts = {value.slot for each in planned if isinstance(each.step, HostStep) for value in each.step.operands}
        sizes = {~number: each.workspace for number, each in enumerate(planned) if each.workspace}
        for slot, extra in self._extras:
            if isinstance(extra, NewArray) and (slot in returned or slot in hosts or not extra.size):
                self._allocate(slot, extra, is_returned=slot in returned)
            elif isinstance(extra, NewArray):
                sizes[slot] = extra.nbytes
        uses = [(~number, *(value.slot for value in each.step.operands)) for number, each in enumerate(planned)]
        self._in_arena, size = plan_arena(sizes, [[slot for slot in slots if slot in sizes] for slots in uses])
        if size:
            self._allocate("w", NewArray.in_order((size,), UINT8), is_returned=False)

    def _allocate(self, slot: int | str, array: NewArray, *, is_returned: bool) -> None:
        text, backend = self._text, self._backend
        new = f"{text.name(backend.allocator(array.shape, array.dtype, array.order))}()"
        if backend.gpu is None:
            text.lines.append(f"a{slot} = {new}; p{slot} = {text.name(backend.address)}(a{slot})")
        else:
            new = new if is_returned else f"{text.name(backend.keep_for_graph)}({new})"
            text.lines.append(f"a{slot} = {new}; p{slot} = a{slot}.data.ptr")


def _count(progress: Progress | None) -> None:
    if progress is not None:
        progress.parts_done += 1


def _run_host_step(step: HostStep, backend: Backend, progress: Progress | None, *operands: Array) -> None:
    # CuPy's own functions make temporaries too.
    with backend.keeping_for_graph():
        step.run(backend, *operands)
    _count(progress)


def _run_library(call: LibraryCall, backend: Backend, progress: Progress | None, *values: int | bytes) -> None:
    call.run(backend, values)
    _count(progress)


def _run_to_the_end(progress: Progress, parts: Sequence[tuple[ListLauncher, Sequence[Array]]]) -> None:
    """Once a part is done, Ctrl-C waits for the rest, unless it comes again. A host step may so be run twice."""
    try:
        for function, arguments in parts:
            function(progress, *arguments)
    except KeyboardInterrupt:
        for function, arguments in parts[progress.parts_done :] if progress.has_started else ():
            function(progress, *arguments)
        raise


def _striking(hazards: Sequence[Hazard], addresses: Sequence[int]) -> tuple[tuple[Hazard, int], ...]:
    gaps = [(hazard, addresses[hazard.slot] - addresses[hazard.out_slot]) for hazard in hazards]
    return tuple([(hazard, gap) for hazard, gap in gaps if hazard.strikes(gap)])
