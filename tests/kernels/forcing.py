"""Running an op with a config of the test's choosing."""

import random

from cuops.ops import MapOp
from cuops.ops.program_op import ProgramOp


def with_config(declaration, config, **options):
    def forced(kernel):
        return type(kernel.__name__, (kernel,), {"default_config": lambda self, device: config})

    defaults = MapOp(declaration).default_kernel_map
    return MapOp(declaration, kernel_map={role: forced(kernel) for role, kernel in defaults.items()}, **options)


def with_configs(operation, **configs):
    """An op of a program, with a config for each named role."""

    def forced(role):
        return type(role, (operation.kernels[role],), {"default_config": lambda self, device: configs[role]})

    return ProgramOp(operation, kernel_map={role: forced(role) for role in configs})


def sampled_configs(kernel, device, count):
    """A seeded sample of the legal configs, in which every value of every knob comes as early as it can."""
    configs = list(kernel.legal_configs(device.backend.device))
    random.Random(0).shuffle(configs)
    chosen, seen = [], set()
    while configs and len(chosen) < count:
        chosen.append(max(configs, key=lambda config: len(config.items() - seen)))
        seen |= chosen[-1].items()
        configs.remove(chosen[-1])
    return chosen
