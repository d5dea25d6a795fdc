"""The roles that kernels play in a program: for each, its name in a `kernel_map`, its class and its operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar

from cuops.kernels import BandedMapKernel, ContiguousMapKernel, Kernel, StridedMapKernel, TiledMapKernel
from cuops.kernels.gather import GatherKernel, GatherSumKernel
from cuops.kernels.key_jobs import EmitKernel, KeysOfIdsKernel, ReorderKernel, RunsOfIdsKernel, SegmentsOfIdsKernel
from cuops.kernels.multi_margin import MultiMarginKernel
from cuops.kernels.radix_sort import RadixSortKernel
from cuops.kernels.reduce import ColumnReduceKernel, RowReduceKernel
from cuops.kernels.row_program import RowProgramKernel
from cuops.kernels.scatter import ScatterKernel
from cuops.kernels.select import FilterSelectKernel, RadixSelectKernel
from cuops.kernels.several_maps import SeveralMapsKernel
from cuops.kernels.short_rows import ShortRowsKernel
from cuops.runtime.arguments import Value

_Problem = TypeVar("_Problem")
_Operands = ParamSpec("_Operands")
# A kernel's operands in the order of its record, with None for a slot that it does not use.
Slots: TypeAlias = Sequence[Value | None]


class KernelCall(NamedTuple):
    role: str
    problem: object
    slots: Slots


@dataclass(frozen=True)
class Role(Generic[_Problem, _Operands]):
    """A type checker holds each call to the problem that `kernel` takes, and to the parameters of `slots`."""

    name: str
    kernel: Callable[[_Problem], Kernel]
    slots: Callable[_Operands, Slots]

    def __call__(self, problem: _Problem, /, *args: _Operands.args, **operands: _Operands.kwargs) -> KernelCall:
        return KernelCall(self.name, problem, self.slots(*args, **operands))


@dataclass(frozen=True)
class role(Generic[_Problem]):
    """Declares a `Role`, as a decorator of the function that puts its operands in order."""

    name: str
    kernel: Callable[[_Problem], Kernel]

    def __call__(self, slots: Callable[_Operands, Slots]) -> Role[_Problem, _Operands]:
        return Role(self.name, self.kernel, slots)


def kernels_of(*roles: Role[Any, ...]) -> dict[str, type[Kernel]]:
    """Their default classes by name, as a `kernel_map` has them."""
    return {role.name: role.kernel for role in roles if isinstance(role.kernel, type)}


def _map_slots(*, inputs: Sequence[Value], outs: Sequence[Value]) -> Slots:
    return *inputs, *outs


def _reduce_slots(*, inputs: Sequence[Value], result: Value) -> Slots:
    return *inputs, result


def _select_slots(*, rows: Value, excluded: tuple[Value, Value] | None, keys: Value, scales: Value | None) -> Slots:
    """`excluded` has the starts and the positions of the exclusions."""
    return rows, *(excluded or (None, None)), keys, scales


def _sort_slots(*, rows: Value, values: Value | None, positions: Value | None) -> Slots:
    return rows, values, positions


contiguous_map = Role("contiguous", ContiguousMapKernel, _map_slots)
strided_map = Role("strided", StridedMapKernel, _map_slots)
tiled_map = Role("tiled", TiledMapKernel, _map_slots)
banded_map = Role("banded", BandedMapKernel, _map_slots)
row_program = Role("row_program", RowProgramKernel, _map_slots)
reduce_rows = Role("rows", RowReduceKernel, _reduce_slots)
reduce_columns = Role("columns", ColumnReduceKernel, _reduce_slots)
filter_select = Role("filter", FilterSelectKernel, _select_slots)
radix_select = Role("radix", RadixSelectKernel, _select_slots)
radix_sort = Role("sort", RadixSortKernel, _sort_slots)
short_rows = Role("short_rows", ShortRowsKernel, _sort_slots)


@role("several_maps", SeveralMapsKernel)
def several_maps(*, of_boxes: Sequence[Value], of_main: Sequence[Value]) -> Slots:
    return *of_boxes, *of_main


@role("reorder", ReorderKernel)
def reorder(*, keys: Value, positions: Value, out: Value) -> Slots:
    return keys, positions, out


@role("emit", EmitKernel)
def emit(*, rows: Value, keys: Value, scales: Value | None, values: Value, positions: Value) -> Slots:
    return rows, keys, scales, values, positions


@role("keys_of_ids", KeysOfIdsKernel)
def keys_of_ids(*, ids: Value, keys: Value) -> Slots:
    return ids, keys


@role("runs_of_ids", RunsOfIdsKernel)
def runs_of_ids(*, sorted_keys: Value, starts: Value) -> Slots:
    return sorted_keys, starts


@role("segments_of_ids", SegmentsOfIdsKernel)
def segments_of_ids(*, sorted_keys: Value, starts: Value, rows: Value) -> Slots:
    return sorted_keys, starts, rows


@role("scatter", ScatterKernel)
def scatter(*, inputs: Sequence[Value], target: Value, positions: Value, starts: Value, rows: Value | None) -> Slots:
    return *inputs, target, positions, starts, rows


@role("gather", GatherKernel)
def gather(*, table: Value, ids: Value, out: Value) -> Slots:
    return table, ids, out


@role("gather_sum", GatherSumKernel)
def gather_sum(
    *,
    table: Value,
    ids: Value,
    starts: Value,
    weights: Value | None,
    other: Value | None,
    scale: Value | None,
    out: Value,
) -> Slots:
    return table, ids, starts, weights, other, scale, out


@role("multi_margin", MultiMarginKernel)
def multi_margin(
    *,
    x: Value,
    target: Value,
    weight: Value,
    upstream: Value,
    margin: Value,
    loss: Value | None,
    gradient: Value | None,
) -> Slots:
    return x, target, weight, upstream, margin, loss, gradient


MAP_KERNELS = kernels_of(contiguous_map, strided_map, tiled_map, banded_map)
REDUCE_KERNELS = kernels_of(reduce_rows, reduce_columns)
SELECT_KERNELS = kernels_of(filter_select, radix_select, radix_sort, reorder, emit, short_rows)
ID_KERNELS = kernels_of(keys_of_ids, radix_sort, runs_of_ids, segments_of_ids)
GRAPH_KERNELS = MAP_KERNELS | REDUCE_KERNELS | kernels_of(scatter) | ID_KERNELS | kernels_of(row_program, several_maps)
