"""From a plan to its executable. The steps are replayed on the stand-ins of `fuse`, which makes their graph."""

import contextlib
import functools
import math
from collections.abc import Sequence

from cuops import autotune
from cuops.autotune.cache import has_schedules
from cuops.backends import Array, Backend, CompileError, Device
from cuops.functions import copies
from cuops.graph.builder import TooLargeError
from cuops.graph.nodes import Fresh, Map
from cuops.jit import costs
from cuops.jit.costs import Thresholds
from cuops.jit.library_run import LibraryRun
from cuops.jit.overloads import traced_arguments
from cuops.jit.plans import ALONE, Plan
from cuops.jit.steps import Operand
from cuops.jit.values import InternedType, dense_type
from cuops.kernels import Kernel
from cuops.lowering.tunable import schedules_of
from cuops.runtime.executable import Detours
from cuops.runtime.planning import executable_for
from cuops.runtime.schedules import LIBRARY, Schedules
from cuops.runtime.steps import HostStep, Steps
from cuops.runtime.tuning_block import GRAPH_RECORDINGS, recorded_graph
from cuops.tracing.arrays import Stored, Traced
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import UnfusableError
from cuops.tracing.views import is_in_c_order

FAULT = "planning failed, which is a fault in cuops"
_MEASURED, _MODELLED = "tuning found the array library faster", "its kernels would take longer than the array library"


class OtherOutcomeError(Exception):
    """A number does not suit an executable, which has then done nothing."""


def show_to_tuning(plan: Plan, arguments: Sequence[object]) -> None:
    """A tuning block records the plan. A tuning file may give it a kernel though it is alone."""
    is_open = plan.reason in ("", ALONE) and not plan.recorded
    if is_open and (GRAPH_RECORDINGS or (plan.is_alone and has_schedules(plan.backend.device))):
        values = [arguments[position] for position in plan.positions]
        # What cannot be traced is left to `compile_plan`, which gives the reason.
        with contextlib.suppress(Exception):
            schedules = _schedules_of(plan, values)
            plan.reason = plan.reason if schedules.chosen[LIBRARY] else ""
            plan.recorded = recorded_graph(schedules, values)
    plan.is_watched = plan.recorded is not None
    if plan.recorded:
        plan.recorded.runs += 1


def compile_plan(plan: Plan, values: Sequence[object]) -> None:
    """The executable takes the plan's arguments, which are `values` in this call, and then the arrays that it stores.

    It returns nothing, so that all its work is in the caller's hands however soon after it an interrupt comes.
    """
    try:
        schedules = plan.recorded.schedules if plan.recorded else _schedules_of(plan, values)
        if schedules.chosen[LIBRARY]:
            raise UnfusableError(_MEASURED if schedules.entry else _MODELLED)
        executable = schedules.build(
            lambda steps: executable_for("jit", steps, plan.backend, Detours(None, _refuse), tune=False)
        )
    except Exception as error:
        # The operations' lines have passed without an error, so the library must now give their results.
        is_expected = isinstance(error, CompileError | UnfusableError | TooLargeError | OverflowError)
        reason = str(error) if is_expected else f"{FAULT}: {error!r}"
        plan.reason, plan.gain = reason.partition("\n")[0], 0
        return
    plan.kernels = [_described(kernel, plan.backend.device) for kernel in schedules.built_kernels]
    passes = sum(step.overload.library_passes for step in plan.steps if not step.overload.is_view)
    plan.gain = _gain(plan, schedules) + costs.allowance_for(passes - len(plan.kernels), plan.backend)
    plan.executable = executable


def _gain(plan: Plan, schedules: Schedules) -> float:
    """What tuning has measured, or else the model's guess."""
    entry = schedules.entry
    if not (entry and entry.library_seconds and entry.shape):
        return plan.library_cost - _fused_cost(schedules.steps(schedules.chosen), plan.backend)
    # The library was timed with the loop that replays the steps, and perhaps at a nearby size.
    gain = costs.of_seconds(entry.library_seconds - entry.seconds, plan.backend) - costs.REPLAYING * len(plan.steps)
    return gain * min(max(math.prod(schedules.shape) / max(math.prod(entry.shape), 1), 1 / 4), 4)


def _fused_cost(steps: Steps, backend: Backend) -> float:
    """A product that stays the library's takes the time that it took."""
    cost = sum(costs.of_launch(step.kernel.bytes_moved, backend) for step in steps.kernel_steps)
    operands = [value for step in steps.steps if isinstance(step, HostStep) for value in step.operands]
    return cost + (costs.of_library_call(sum(value.nbytes for value in operands), backend) if operands else 0)


def _schedules_of(plan: Plan, values: Sequence[object]) -> Schedules:
    samples = [argument.type or value for argument, value in zip(plan.arguments, values, strict=True)]
    for index in plan.copied:
        leaf: InternedType = plan.arguments[index].type
        samples[index] = dense_type(leaf.shape, leaf.dtype, leaf.gpu)
    slots, pattern = {position: slot for slot, position in enumerate(plan.positions)}, plan.pattern
    aliases = [(slots[one], slots[other], gap) for one, other, gap in (*pattern.overlapping, *pattern.shifted)]
    trace, given = traced_arguments([*samples, *(step.type for step in plan.stored)], plan.backend, aliases)
    symbols: dict[Operand, Symbol] = dict(zip((*plan.arguments, *plan.stored), given, strict=True))
    for step in plan.steps:
        result = step.overload.traced(trace, [symbols[operand] for operand in step.operands])
        if step not in symbols:
            symbols[step] = result
        elif not (isinstance(contents := result.read().base, Fresh) and not contents.operands):
            _store(symbols[step], result)
    # The recorder has checked the indices.
    trace.graph.checks.clear()
    updates = [*{symbol.storage.version: None for symbol in given if isinstance(symbol, Stored)}]
    library = functools.partial(_by_the_library, plan)
    schedules = schedules_of(trace.program, trace.graph, [], updates, plan.backend, aliases, by_the_library=library)
    most_cost = Thresholds.slowest_fusion * plan.library_cost
    schedules.rule[LIBRARY] = int(
        plan.is_alone or _fused_cost(schedules.steps(schedules.rule), plan.backend) > most_cost
    )
    return schedules


def _by_the_library(plan: Plan, values: Sequence[object]) -> Sequence[Array]:
    run = LibraryRun(plan, values, [None] * len(plan.stored))
    run.resume()
    if run.error:
        raise run.error
    return run.results


def _store(target: UsersObject, result: Traced) -> None:
    """A reshaped copy, such as `repeat` makes, is stored in the copy's shape, or it would be copied twice."""
    whole = result.read().base
    is_copy = isinstance(whole, Map) and whole.formula.is_copy and whole.size == result.size
    if (
        is_copy
        and result.ndim
        and all(is_in_c_order(layout, result.itemsize) for layout in (whole.layout, result._layout))
    ):
        target, result = target.reshape(whole.shape), result.reshape(whole.shape)
    copies.copyto(target, result)


def _refuse(arguments: Sequence[object]) -> None:
    raise OtherOutcomeError


def _described(kernel: Kernel, device: Device) -> str:
    return f"{type(kernel).__name__} over {kernel.shape}, source {autotune.choose(kernel, device).source}"
