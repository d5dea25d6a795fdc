"""From a call's steps to its executable: each kernel gets its config, and `explain` stops here."""

import dataclasses

from cuops import autotune
from cuops.backends import Backend, CompileError, Device
from cuops.runtime import executable
from cuops.runtime.executable import Detours, Executable
from cuops.runtime.plan import EXPLAINING, Plan, Planned
from cuops.runtime.steps import HostStep, KernelStep, Steps


def executable_for(name: str, steps: Steps, backend: Backend, detours: Detours, *, tune: bool) -> Executable:
    """With `tune`, a kernel that has no config of its own gets a search first."""
    kernels, is_explained = steps.kernel_steps, EXPLAINING.get()
    for step in kernels if tune and not is_explained else ():
        autotune.ensure_tuned(step.kernel, backend)
    plans = [_plan_of(name, step, backend.device) for step in kernels]
    if not is_explained:
        try:
            return executable.build(name, steps, plans, backend, detours)
        except CompileError:
            if not any(autotune.pass_over_if_refused(step.kernel, backend) for step in kernels):
                raise
        return executable_for(name, steps, backend, detours, tune=False)
    remaining = iter(plans)
    sequence = tuple(step.description if isinstance(step, HostStep) else next(remaining) for step in steps.steps)
    main = steps.main_step
    plan = plans.pop(kernels.index(main)) if main else Plan(name, backend.device, None, {}, (0,), "rule")
    graph, schedule = steps.describe_graph() if steps.describe_graph else ("", "")
    plan = dataclasses.replace(plan, helpers=tuple(plans), sequence=sequence, temporaries=tuple(steps.temporaries))
    raise Planned(dataclasses.replace(plan, graph=graph, schedule=schedule))


def _plan_of(name: str, step: KernelStep, device: Device) -> Plan:
    choice = autotune.choose(step.kernel, device)
    return Plan(name, device, step.kernel, choice.config, step.kernel.shape, choice.source, choice.origin)
