"""What every kernel that reduces shares: the reducer, and the launch that merges the partial states of splits."""

from dataclasses import dataclass
from typing import Literal

from cuops.backends import Device, Launch
from cuops.dtypes import C_NAMES, FLOAT32, DType
from cuops.integers import ceil_divide, next_power_of_two
from cuops.kernels.map import DEFAULT_BLOCK_SIZE
from cuops.kernels.source import Grid, Record

# A thread of the second launch merges about this many partial states.
_PARTIALS_PER_THREAD = 4
# Where the states of neighbouring results lie together, so many fill a sector.
_RESULTS_SIDE_BY_SIDE = 8


@dataclass(frozen=True)
class Reducer:
    """A C++ template like those of cuda_src/functors/reduce.cuh, with the dtype that it works in."""

    name: str
    fields: int = 1  # the numbers in its state
    finds_position: bool = False  # whether its result is a position, as an int64
    definition: str = ""  # source, if that header does not have it
    # What merges the results of a row's parts into that of the row, so that Dask can take it as a tree.
    of_parts: "Reducer | Literal['itself'] | None" = None
    # Or else, reducers whose results make a row that gives the same result as the whole one.
    summary: tuple["Reducer", ...] = ()
    dtype: DType = FLOAT32

    def of(self, dtype: DType) -> "Reducer":
        return Reducer(self.name, self.fields, self.finds_position, self.definition, self.of_parts, self.summary, dtype)

    @property
    def template(self) -> "Reducer":
        """The reducer as it was declared, whatever the dtype."""
        return self.of(FLOAT32)

    def state_bytes(self, index_size: int) -> int:
        return self.fields * max(self.dtype.itemsize, index_size * self.finds_position)

    def instance(self, index_size: int) -> str:
        return self.instance_with(f"u{8 * index_size}")

    def instance_with(self, position_type: str) -> str:
        return f"{self.name}<Computed<{C_NAMES[self.dtype]}>, {position_type}>"

    def assertion(self, index_size: int) -> str:
        """Workspaces are sized from `fields`."""
        size = f"sizeof({self.instance(index_size)}::State) <= {self.state_bytes(index_size)}"
        return f'static_assert({size}, "the state has more fields than its Reducer declares");\n'


SUM_OF, MEAN_OF = Reducer("SumOf", of_parts="itself"), Reducer("MeanOf")
RUNNING_SUM_OF, PRODUCT_OF = Reducer("RunningSumOf"), Reducer("ProductOf", of_parts="itself")
# These leave NaN out. A NaN among partial sums or products must not be left out, though.
SUM_OF_NUMBERS = Reducer("SumOfNumbers", of_parts=SUM_OF)
PRODUCT_OF_NUMBERS = Reducer("ProductOfNumbers", of_parts=PRODUCT_OF)
LARGEST_NUMBER_OF = Reducer("LargestNumberOf", of_parts="itself")
SMALLEST_NUMBER_OF = Reducer("SmallestNumberOf", of_parts="itself")
MEAN_OF_NUMBERS = Reducer("MeanOfNumbers", 2)
VARIANCE_OF, DEVIATION_OF = Reducer("VarianceOf", 4), Reducer("DeviationOf", 4)
CENTRED_VARIANCE_OF, CENTRED_DEVIATION_OF = Reducer("CentredVarianceOf", 3), Reducer("CentredDeviationOf", 3)
MAXIMUM_OF, MINIMUM_OF = Reducer("MaximumOf", of_parts="itself"), Reducer("MinimumOf", of_parts="itself")
POSITION_OF_MAXIMUM, POSITION_OF_MINIMUM = Reducer("PlaceOfMaximum", 2, True), Reducer("PlaceOfMinimum", 2, True)
LOG_SUM_EXP_OF, SUM_OF_EXP_OF = Reducer("LogSumExpOf", 2, of_parts="itself"), Reducer("SumOfExpOf", 2)
SHIFT_OF, EXCESS_OF_EXP_OF = Reducer("ShiftOf", of_parts="itself"), Reducer("ExcessOfExpOf", 2)
EXCESS_OVER_ONE_OF = Reducer("ExcessOverOneOf", 2)
SOFTMAX_SCALE_OF = Reducer("SoftmaxScaleOf", 2)


def merge_launch(
    record: Record,
    reducer: str,
    result: DType,
    slots: tuple[int, int],
    counts: tuple[int, int],
    steps: tuple[int, int],
    device: Device,
    definitions: str = "",
) -> Launch:
    """The launch of kernels/reduce_merge.cuh, from a record that ends with the divisor.

    `slots` is their number and the result's; `counts` and `steps` are those of results and of splits.
    """
    results, splits = counts
    across = min(_RESULTS_SIDE_BY_SIDE, next_power_of_two(results), device.warp_size) if steps[0] == 1 else 1
    group = min(next_power_of_two(ceil_divide(splits, _PARTIALS_PER_THREAD)), min(device.max_block_size, 512) // across)
    block_size = max(across * group, min(DEFAULT_BLOCK_SIZE, device.max_block_size))
    record.fields(8, results=results, splits=splits, result_step=steps[0], split_step=steps[1])
    arguments = reducer, C_NAMES[result], *slots, across, group, block_size
    grid, headers = Grid(ceil_divide(results * group, block_size), block_size), ["kernels/reduce_merge.cuh"]
    effort = 16 * results * splits
    return record.instantiate("MergePartials", arguments, grid, headers=headers, effort=effort, definitions=definitions)
