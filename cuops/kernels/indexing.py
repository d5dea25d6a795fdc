"""The host's half of cuda_src/core/indexing.cuh."""

from collections.abc import Sequence

from cuops.kernels.source import Record
from cuops.layout import Shape, Strides


def index_bytes(*reaches: int) -> int:
    """The width of indices that go as far as these. The margin covers threads that lie past the end."""
    return 4 if max(reaches) < 2**31 - 2**20 else 8


def divisor(value: int, bits: int) -> tuple[int, int, int]:
    """Return (value, multiplier, shift), by Granlund and Montgomery's method of rounding up."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << bits) // value + 1, shift


def steps(extents: Sequence[int], strides: Sequence[int]) -> list[int]:
    """What an offset gains from each axis's quotient. Axes are listed fastest first."""
    carried = [0, *(extent * stride for extent, stride in zip(extents, strides, strict=True))]
    return [stride - carry for stride, carry in zip(strides, carried, strict=False)]


def add_indexer(
    record: Record, member: str, size: int, extents: Sequence[int], strides: Sequence[Sequence[int]]
) -> None:
    """Add an Indexer with indices of `size` bytes, for operands with these strides."""
    record.constants(f"{member}.extents", size, (n for extent in extents for n in divisor(extent, 8 * size)))
    record.constants(f"{member}.steps", size, (n for operand in strides for n in steps(extents, operand)))


def add_axes(
    record: Record, size: int, shape: Shape, kept_rank: int, operands: Sequence[Strides], last: Strides
) -> None:
    """Add the indexers of a reduction's kept and reduced axes. The second has one more operand, with strides `last`."""
    reduced = [max(extent, 1) for extent in shape[kept_rank:]]
    along_rows = [*(strides[kept_rank:] for strides in operands), last]
    add_indexer(record, "axes.kept", size, shape[:kept_rank][::-1], [strides[:kept_rank][::-1] for strides in operands])
    add_indexer(record, "axes.reduced", size, reduced[::-1], [strides[::-1] for strides in along_rows])
