"""The configs that a search may try: one for each distinct launch."""

from collections.abc import Hashable, Sequence

from cuops.backends import Device
from cuops.kernels import Config, Kernel


class Candidates:
    """The configs not yet taken. They fit `kernel` and all the `others`, which the winner is to serve as well."""

    def __init__(self, kernel: Kernel, device: Device, others: Sequence[Kernel] = ()) -> None:
        self._kernel, self._device, self._others = kernel, device, others
        self.space = kernel.config_space(device)
        self.rule = kernel.default_config(device)
        # Of configs that launch alike, the one nearest to the rule's stands for all.
        self._left = sorted(kernel.legal_configs(device), key=lambda config: self._distance(config, self.rule))
        self._launched = {self._launches_of(self.rule)}

    def positions(self, config: Config) -> dict[str, int]:
        """Each knob's position among its values: neighbouring powers of two behave alike."""
        return {knob: sum(value < config[knob] for value in values) for knob, values in self.space.items()}

    def take_nearest(self, wanted: Config) -> Config | None:
        for config in sorted(self._left, key=lambda config: self._distance(config, wanted)):
            self._left.remove(config)
            if (
                self._kernel.is_candidate(config, self._device)
                and (launches := self._launches_of(config)) not in self._launched
                and all(other.is_legal(config, self._device) for other in self._others)
            ):
                self._launched.add(launches)
                return config
        return None

    def _distance(self, first: Config, second: Config) -> int:
        return sum(
            abs(a - b) for a, b in zip(self.positions(first).values(), self.positions(second).values(), strict=True)
        )

    def _launches_of(self, config: Config) -> Hashable:
        launches = self._kernel.launches(config, self._device)
        return tuple((launch.source, launch.grid_size, launch.block_size, launch.constants) for launch in launches)
