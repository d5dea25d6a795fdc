"""From a reduction's operands to the problem that a kernel sees."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cuops import dtypes, layout
from cuops.backends import Array, Backend
from cuops.dtypes import INT64, DType
from cuops.kernels import Functor, MapOperand, MapProblem, functors
from cuops.kernels.access import ADDRESS, COUNTER
from cuops.kernels.reduce import ReduceProblem
from cuops.kernels.reducer import SUM_OF, Reducer
from cuops.kernels.row_program import RowBody, RowProblem, SummedOutputs
from cuops.layout import Shape
from cuops.problems import roles
from cuops.problems.program import Program
from cuops.runtime.arguments import Value
from cuops.runtime.options import errors_of
from cuops.runtime.steps import HostStep

# Raises the error that names the first bad index, given the contents of the arrays that were checked.
Complaint: TypeAlias = Callable[[Backend, Sequence[Array]], None]
_READ = Functor("Read", ("functors/copy.cuh",))


def reduced_shape(shape: Shape, axes: Collection[int], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape) if keepdims or axis not in axes)


@dataclass(frozen=True)
class Elements:
    """What is reduced: a functor's first result, over its inputs broadcast together."""

    functor: Functor
    inputs: Sequence[Value]
    loop_dtypes: Sequence[DType]
    dtype: DType

    @classmethod
    def of(cls, value: Value, dtype: DType) -> "Elements":
        """An array's own elements, cast to `dtype`."""
        return cls(_READ, (value,), (dtype,), dtype)

    @property
    def shape(self) -> Shape:
        return layout.broadcast_shapes([(value.name, value.shape) for value in self.inputs])

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, slowest first."""
        rank = len(self.shape)
        return layout.memory_order([value.spread(rank) for value in self.inputs], rank)

    def result_layout(self, axes: Collection[int], keepdims: bool) -> tuple[Shape, list[int]]:
        """The shape of the results, and the order that they must lie in."""
        left = [axis for axis in range(len(self.shape)) if keepdims or axis not in axes]
        return reduced_shape(self.shape, axes, keepdims), [left.index(axis) for axis in self.order if axis in left]


def add_reduction(
    program: Program,
    elements: Elements,
    axes: Sequence[int],
    reducer: Reducer,
    result: Value,
    *,
    divisor: float = 1,
    main: bool = False,
) -> None:
    """`result` is dense, as `result_layout` says."""
    shape, order = elements.shape, elements.order
    if math.prod(extent for axis, extent in enumerate(shape) if axis not in axes) == 0:
        return
    kept_rank, extents, operands, positions = walk(
        shape, order, axes, elements.inputs, elements.loop_dtypes, reducer.finds_position
    )
    mapped = MapProblem(elements.functor, extents, operands, ())
    problem = ReduceProblem(mapped, kept_rank, elements.dtype, reducer, result.dtype, divisor, positions)
    role = roles.reduce_columns if problem.is_by_columns else roles.reduce_rows
    program.add(role(problem, inputs=elements.inputs, result=result), main=main)


def add_row_program(
    program: Program,
    domain: Shape,
    axes: Sequence[int],
    inputs: Sequence[Value],
    outs: Sequence[Value],
    *,
    bodies: tuple[RowBody, RowBody],
    reducers: Sequence[tuple[Reducer, float]],
    passes: int,
    summed: SummedOutputs | None,
) -> None:
    """Arrays have the shape `domain`. `bodies` has that for rows that are read again, and that for the others."""
    arrays = (*inputs, *outs)
    order = layout.memory_order([value.spread(len(domain)) for value in arrays], len(domain))
    finds_position = any(reducer.finds_position for reducer, _ in reducers)
    kept_rank, extents, operands, positions = walk(
        domain, order, axes, arrays, [*map(loop_dtype, arrays)], finds_position
    )
    mapped = MapProblem(bodies[0].functor, extents, operands[: len(inputs)], operands[len(inputs) :])
    problem = RowProblem(mapped, kept_rank, bodies[1], tuple(reducers), passes, positions, summed)
    program.add(roles.row_program(problem, inputs=inputs, outs=outs), main=True)


def loop_dtype(value: Value) -> DType:
    return INT64 if value.dtype in (COUNTER, ADDRESS) else value.dtype


def walk(
    shape: Shape,
    order: Sequence[int],
    axes: Sequence[int],
    arrays: Sequence[Value],
    loop_dtypes: Sequence[DType],
    finds_position: bool,
) -> tuple[int, Shape, tuple[MapOperand, ...], layout.Strides]:
    """Coalesce the kept axes, and then the reduced ones.

    Return how many are kept, all the extents, the operands, and what a step along each reduced axis adds to a position.
    """
    positions = dict(zip(axes, layout.dense_strides(tuple(shape[axis] for axis in axes), finds_position), strict=True))
    walked = [
        *(value.spread(len(shape)) for value in arrays),
        tuple(positions.get(axis, 0) for axis in range(len(shape))),
    ]

    def coalesced(chosen: Sequence[int]) -> tuple[Shape, list[layout.Strides]]:
        return layout.coalesce(
            tuple(shape[axis] for axis in chosen), [tuple(steps[axis] for axis in chosen) for steps in walked]
        )

    kept, kept_strides = coalesced([axis for axis in order if axis not in axes])
    reduced, reduced_strides = coalesced([axis for axis in order if axis in axes])
    operands = tuple(
        MapOperand(
            value.dtype,
            kept + reduced,
            kept_strides[slot] + reduced_strides[slot] if value.is_array else None,
            value.phase,
            loop_dtype=loop,
        )
        for slot, (value, loop) in enumerate(zip(arrays, loop_dtypes, strict=True))
    )
    return len(kept), kept + reduced, operands, reduced_strides[-1]


def add_bounds_check(
    program: Program,
    bounded: Sequence[tuple[Value, Value | int, int]],
    complain: Complaint,
    shown: Sequence[Value],
) -> None:
    """Stop the program if any of the (integers, lowest, highest) are out of bounds. It waits just once.

    `complain` then gets the contents of `shown`.
    """
    bounded = [bounds for bounds in bounded if bounds[0].size]
    if not bounded:
        return
    flags = program.new((len(bounded),), dtypes.BOOL)
    for index, (values, *limits) in enumerate(bounded):
        bounds = (limit if isinstance(limit, Value) else program.constant(limit, INT64) for limit in limits)
        elements = Elements(functors.IS_OUTSIDE, (values, *bounds), (INT64,) * 3, dtypes.BOOL)
        flag = flags.viewed((), (), index)
        add_reduction(program, elements, range(len(values.shape)), SUM_OF.of(dtypes.BOOL), flag)
    add_check(program, flags, complain, shown)


def add_check(program: Program, flags: Value, complain: Complaint, shown: Sequence[Value]) -> None:
    check = functools.partial(_wait_and_check, program.name, complain)
    program.steps.append(HostStep("a check of the indices, which waits for the device", check, (flags, *shown)))


def _wait_and_check(name: str, complain: Complaint, backend: Backend, flags: Array, *arguments: Array) -> None:
    if backend.is_capturing():
        raise RuntimeError(f"{name}: checking waits for the GPU, which a graph cannot; pass check=False")
    if backend.to_host(flags).any():
        with errors_of(name):
            complain(backend, arguments)
