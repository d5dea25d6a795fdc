"""The configs that a search may try: one for each distinct way to run."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from cuops.backends import Device
from cuops.kernels import Config, Kernel
from cuops.kernels.base import ConfigSpace


class Candidates:
    """The configs not yet taken. `effect` is equal for configs that run alike, and None for one not to be tried."""

    def __init__(
        self, space: ConfigSpace, rule: Config, configs: Iterable[Config], effect: Callable[[Config], Hashable]
    ) -> None:
        self.space, self.rule, self._effect = space, rule, effect
        # Of configs that run alike, the one nearest to the rule's stands for all.
        self._left = sorted(configs, key=lambda config: self._distance(config, rule))
        self._seen = {None, effect(rule)}

    @classmethod
    def of_kernel(cls, kernel: Kernel, device: Device, others: Sequence[Kernel] = ()) -> "Candidates":
        """They fit `kernel` and all the `others`, which the winner is to serve as well."""
        rule = kernel.default_config(device)

        def effect(config: Config) -> Hashable:
            is_usable = kernel.is_candidate(config, device) and all(one.is_legal(config, device) for one in others)
            return launched(kernel, config, device) if is_usable or config == rule else None

        return cls(kernel.config_space(device), rule, kernel.legal_configs(device), effect)

    def positions(self, config: Config) -> dict[str, int]:
        """Each knob's position among its values: neighbouring powers of two behave alike."""
        return {knob: sum(value < config[knob] for value in values) for knob, values in self.space.items()}

    def take_nearest(self, wanted: Config) -> Config | None:
        for config in sorted(self._left, key=lambda config: self._distance(config, wanted)):
            self._left.remove(config)
            if (effect := self._effect(config)) not in self._seen:
                self._seen.add(effect)
                return config
        return None

    def _distance(self, first: Config, second: Config) -> int:
        return sum(
            abs(a - b) for a, b in zip(self.positions(first).values(), self.positions(second).values(), strict=True)
        )


def launched(kernel: Kernel, config: Config, device: Device) -> Hashable:
    launches = kernel.launches(config, device)
    return tuple((launch.source, launch.grid_size, launch.block_size, launch.constants) for launch in launches)
