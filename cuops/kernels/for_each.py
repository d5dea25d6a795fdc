"""Small jobs with one thread an item (cuda_src/kernels/for_each.cuh)."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from cuops.backends import Device, Launch
from cuops.kernels.base import Config, ConfigSpace, Kernel, TuningKey, ceil_divide, powers_of_two
from cuops.kernels.map import DEFAULT_BLOCK_SIZE
from cuops.kernels.source import Record
from cuops.kernels.view import start_record


class ForEachKernel(Kernel):
    """`unroll` is the number of items that a thread takes, one after another."""

    family: ClassVar[str]
    header: ClassVar[str]
    # The bytes that an item moves, and roughly how many times slower than a copy it is on a CPU.
    item_bytes: ClassVar[int] = 16
    slowdown: ClassVar[int] = 4

    count: int
    # For each slot, whether it holds an address.
    slots: Sequence[bool]

    @abstractmethod
    def job(self, record: Record, device: Device) -> str:
        """Add the job's constants to the record, and return its type."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count,)

    @property
    def bytes_moved(self) -> int:
        return self.count * self.item_bytes

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key(self.family, "medium", str(self.item_bytes), "items")

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "unroll": (256,)}
        return {"block_size": powers_of_two(64, 512), "unroll": (1, 2, 4)}

    def fits(self, config: Config, device: Device) -> bool:
        return config["block_size"] <= device.max_block_size and self._grid_size(config) <= device.max_grid_size

    def default_config(self, device: Device) -> Config:
        return (
            {"block_size": 1, "unroll": 256}
            if device.kind == "cpu"
            else {"block_size": DEFAULT_BLOCK_SIZE, "unroll": 1}
        )

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        record = start_record(*self.slots)
        record.fields(8, count=self.count)
        return [
            record.instantiate(
                "ForEach",
                (self.job(record, device), config["block_size"], config["unroll"]),
                headers=(self.header,),
                grid_size=self._grid_size(config),
                block_size=config["block_size"],
                effort=self.bytes_moved * self.slowdown,
            )
        ]

    def _grid_size(self, config: Config) -> int:
        return ceil_divide(self.count, config["block_size"] * config["unroll"])
