"""Small jobs with one thread an item (cuda_src/kernels/for_each.cuh)."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from cuops.backends import Device, Launch
from cuops.integers import ceil_divide, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Kernel, TuningKey
from cuops.kernels.map import DEFAULT_BLOCK_SIZE
from cuops.kernels.source import Grid, Record


class ForEachKernel(Kernel):
    """`unroll` is the number of items that a thread takes, one after another."""

    family: ClassVar[str]
    header: ClassVar[str]
    # The bytes that an item moves, and roughly how many times slower than a copy it is on a CPU.
    item_bytes: ClassVar[int] = 16
    slowdown: ClassVar[int] = 4

    # For each slot, whether it holds an address.
    slots: Sequence[bool]

    def __init__(self, count: int) -> None:
        self.count, self.shape, self.bytes_moved = count, (count,), count * self.item_bytes

    @abstractmethod
    def job(self, record: Record, device: Device) -> str:
        """Add the job's constants to the record, and return its type."""

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key(self.family, "medium", str(self.item_bytes), "items")

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "unroll": (256,)}
        return {"block_size": powers_of_two(64, 512), "unroll": (1, 2, 4)}

    def fits(self, config: Config, device: Device) -> bool:
        return self._grid(config).fits(device)

    def default_config(self, device: Device) -> Config:
        unroll = self.config_space(device)["unroll"][0]
        return {"block_size": min(DEFAULT_BLOCK_SIZE, device.max_block_size), "unroll": unroll}

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        record = Record(*self.slots)
        record.fields(8, count=self.count)
        arguments = self.job(record, device), config["block_size"], config["unroll"]
        effort = self.bytes_moved * self.slowdown
        return [record.instantiate("ForEach", arguments, self._grid(config), headers=[self.header], effort=effort)]

    def _grid(self, config: Config) -> Grid:
        return Grid(ceil_divide(self.count, config["block_size"] * config["unroll"]), config["block_size"])
