"""The host's half of cuda_src/kernels/segments.cuh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cuops.backends import Launch
from cuops.integers import ceil_divide
from cuops.kernels.base import Config
from cuops.kernels.indexing import divisor
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import View

# A thread sums at most 2**7 entries, and as many partial sums of each level. Fewer would add
# launches and traffic; more would leave the threads of short segments waiting for the long ones.
_CHUNK_BITS = 7


@dataclass(frozen=True)
class Segments:
    entries: int
    count: int
    starts: View  # the last one given ends where the entries do
    columns: int
    longest: int  # a bound on the segments' lengths
    together: int = 1  # the segments that a thread takes

    @property
    def layout_class(self) -> str:
        return f"sums{min(1 << (self.entries // self.count).bit_length(), 256)}"

    def workspace_elements(self, config: Config) -> int:
        return sum(map(self._tasks, range(1, self._levels + 1))) * self._lines_in_row(config) * config["line_width"]

    def grid(self, config: Config, level: int = 0) -> Grid:
        threads = self._tasks(level) * self._lines_in_row(config)
        return Grid(ceil_divide(threads, config["block_size"]), config["block_size"])

    def launches(
        self,
        job: str,
        pointers: Sequence[bool],
        add_constants: Callable[[Record], None],
        config: Config,
        *,
        headers: Sequence[str],
        effort: int,
        definitions: str = "",
    ) -> list[Launch]:
        """`pointers` says which slots hold one. `add_constants` adds the job's constants to a record."""
        launches = []
        for level in (*range(1, self._levels + 1), 0):
            record, lines = Record(*pointers), self._lines_in_row(config)
            record.fields(8, "segments.", start_stride=self.starts.stride(0), entries=self.entries)
            record.fields(8, "segments.", start_count=self.starts.shape[0], count=self.count)
            record.fields(8, "segments.", level=level, levels=self._levels)
            record.fields(8, "segments.", threads=self._tasks(level) * lines)
            record.constants("segments.lines_in_row", 8, divisor(lines, 64))
            add_constants(record)
            arguments = job, _CHUNK_BITS, config["block_size"], config["unroll"], 1 if level else self.together
            grid, share = self.grid(config, level), effort >> (level and 1 + (level - 1) * _CHUNK_BITS)
            launches.append(
                record.instantiate(
                    "SegmentSums", arguments, grid, headers=headers, effort=share, definitions=definitions
                )
            )
        return launches

    @property
    def _levels(self) -> int:
        return max((self.longest - 1).bit_length() - 1, 0) // _CHUNK_BITS

    def _tasks(self, level: int) -> int:
        return ceil_divide(self.entries, 1 << level * _CHUNK_BITS) if level else ceil_divide(self.count, self.together)

    def _lines_in_row(self, config: Config) -> int:
        return ceil_divide(self.columns, config["line_width"])
