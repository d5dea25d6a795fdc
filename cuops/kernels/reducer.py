"""What every kernel that reduces shares: the reducer, and the launch that merges the partial states of splits."""

from dataclasses import dataclass

from cuops.backends import Device, Launch
from cuops.dtypes import C_NAMES, DType
from cuops.kernels.base import ceil_divide, next_power_of_two
from cuops.kernels.map import DEFAULT_BLOCK_SIZE
from cuops.kernels.source import Record

# A thread of the second launch merges about this many partial states.
_PARTIALS_PER_THREAD = 4


@dataclass(frozen=True)
class Reducer:
    """A template of cuda_src/functors/reduce.cuh, with the dtype that it works in."""

    name: str
    dtype: DType

    @property
    def finds_place(self) -> bool:
        return self.name.startswith("PlaceOf")

    @property
    def fields(self) -> int:
        """The numbers in its state."""
        if self.name in ("VarianceOf", "DeviationOf"):
            return 4
        return 1 if self.name in ("SumOf", "MeanOf", "MaximumOf", "MinimumOf") else 2

    def state_bytes(self, index_size: int) -> int:
        return self.fields * max(self.dtype.itemsize, index_size * self.finds_place)

    def instance(self, index_size: int) -> str:
        return f"{self.name}<Computed<{C_NAMES[self.dtype]}>, u{8 * index_size}>"


def merge_launch(
    record: Record,
    reducer: str,
    result: DType,
    slots: tuple[int, int],
    counts: tuple[int, int],
    steps: tuple[int, int],
    device: Device,
) -> Launch:
    """The launch of kernels/reduce_merge.cuh, from a record that ends with the divisor.

    `slots` is their number and the result's; `counts` and `steps` are those of results and of splits.
    """
    results, splits = counts
    group = min(next_power_of_two(ceil_divide(splits, _PARTIALS_PER_THREAD)), device.max_block_size, 512)
    block_size = max(group, min(DEFAULT_BLOCK_SIZE, device.max_block_size))
    record.fields(8, results=results, splits=splits, result_step=steps[0], split_step=steps[1])
    return record.instantiate(
        "MergePartials",
        (reducer, C_NAMES[result], *slots, group, block_size),
        headers=("kernels/reduce_merge.cuh",),
        grid_size=ceil_divide(results * group, block_size),
        block_size=block_size,
        effort=16 * results * splits,
    )
