"""Running a primitive with a config of the test's choosing."""

import dataclasses
import random


def with_configs(primitive, **configs):
    """A primitive that takes a config for each named role."""

    def forced(role):
        kernel = primitive.kernel_map[role]
        return type(kernel.__name__, (kernel,), {"default_config": lambda self, device: configs[role]})

    return dataclasses.replace(primitive, kernels={**primitive.kernels, **{role: forced(role) for role in configs}})


def with_config(primitive, config):
    """An elementwise primitive that takes this config on every path."""
    return with_configs(primitive, **dict.fromkeys(primitive.kernel_map, config))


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
