"""From a scatter's operands to the problem that its kernel sees."""

from collections.abc import Sequence

from cuops import layout
from cuops.kernels import Kernel, MapProblem
from cuops.kernels.scatter import ScatterKernel, ScatterProblem
from cuops.layout import Shape
from cuops.problems.program import Program
from cuops.problems.reduce import Elements, walk
from cuops.problems.sorted_ids import ID_KERNELS
from cuops.runtime.arguments import Value

SCATTER_KERNELS: dict[str, type[Kernel]] = {"scatter": ScatterKernel, **ID_KERNELS}


def add_scatter(
    program: Program, elements: Elements, shape: Shape, target: Value, axis: int, sorted_ids: Sequence[Value]
) -> None:
    """The elements have `shape`: the target's, with that of the indices in place of `axis`."""
    strides, count = target.spread(len(target.shape)), len(shape) - len(target.shape) + 1
    first_row = target.viewed(shape, (*strides[:axis], *[0] * count, *strides[axis + 1 :]))
    arrays, indexed = (*elements.inputs, first_row), range(axis, axis + count)
    # Positions count the indices in C order.
    order = [
        *(own for own in layout.memory_order([first_row.spread(len(shape))], len(shape)) if own not in indexed),
        *indexed,
    ]
    rank, extents, operands, _ = walk(shape, order, indexed, arrays, (*elements.loop_dtypes, target.dtype), False)
    mapped, is_by_row = MapProblem(elements.functor, extents, operands[:-1], operands[-1:]), len(sorted_ids) == 2
    problem = ScatterProblem(mapped, rank, target.shape[axis], strides[axis], sorted_ids[0].dtype, is_by_row)
    program.add("scatter", problem, *arrays, *sorted_ids, *[program.unused()] * is_by_row, main=True)
