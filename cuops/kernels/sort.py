"""Sorting rows of keys (cuda_src/kernels/sort.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Device, Launch
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey, ceil_divide, powers_of_two
from cuops.kernels.indexing import divisor
from cuops.kernels.rows import length_class
from cuops.kernels.select import keys_view
from cuops.kernels.view import start_record

_INPUT, _OUTPUT, _WORKSPACE = range(3)


@dataclass(frozen=True)
class SortProblem:
    """The keys are dense, and all different within a row."""

    rows: int
    length: int
    word: int


class SortKernel(Kernel):
    """`line_width` is the number of keys that a thread merges."""

    def __init__(self, problem: SortProblem) -> None:
        self.problem = problem
        self._keys = keys_view(problem.word, problem.rows, problem.length)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.problem.rows, self.problem.length

    @property
    def bytes_moved(self) -> int:
        return 2 * self._keys.nbytes

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key("sort", "heavy", str(2 * self.problem.word), length_class(self.problem.length))

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": powers_of_two(16, 1024)}
        return {"block_size": powers_of_two(64, 512), "line_width": powers_of_two(2, 16)}

    def fits(self, config: Config, device: Device) -> bool:
        run_bytes = config["block_size"] * config["line_width"] * 2 * self.problem.word
        return run_bytes <= device.shared_bytes and config["block_size"] <= device.max_block_size

    def default_config(self, device: Device) -> Config:
        # Four 8-byte keys fill a sector. A CPU spreads the cost of its bisection over more.
        return {"block_size": 1, "line_width": 128} if device.kind == "cpu" else {"block_size": 512, "line_width": 4}

    def workspace_bytes(self, config: Config, device: Device) -> int:
        return self._keys.nbytes * (self.problem.length > config["block_size"] * config["line_width"])

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, block_keys = self.problem, config["block_size"] * config["line_width"]
        blocks = ceil_divide(problem.length, block_keys)
        runs = [1, *(block_keys << merge for merge in range((blocks - 1).bit_length()))]
        # Counted from the end, so that the last launch writes the output.
        buffers = [_INPUT, *(_WORKSPACE if later % 2 else _OUTPUT for later in reversed(range(len(runs))))]
        launches = []
        for run, source, destination in zip(runs, buffers, buffers[1:], strict=False):
            record = start_record(True, True, True)
            record.fields(8, **{"from": source, "to": destination, "length": problem.length, "sorted_run": run})
            record.constants("blocks_in_row", 8, divisor(blocks, 64))
            launches.append(
                record.instantiate(
                    "SortKeys",
                    (f"u{8 * problem.word}", config["block_size"], config["line_width"]),
                    headers=("kernels/sort.cuh",),
                    grid_size=problem.rows * blocks,
                    block_size=config["block_size"],
                    effort=self.bytes_moved * (16 if run == 1 else 4),
                )
            )
        return launches

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        count = self.problem.length
        keys = np.stack([np.arange(1, count + 1), rng.integers(0, 2**31, count)], axis=1)
        return [self._keys.input(rng, keys.ravel()), self._keys.output()]
