"""From a scatter's operands to the problem that its kernel sees."""

from collections.abc import Sequence

from cuops import layout
from cuops.kernels import MapProblem
from cuops.kernels.scatter import ScatterProblem
from cuops.layout import Shape
from cuops.problems import roles
from cuops.problems.program import Program
from cuops.problems.reduce import Elements, walk
from cuops.runtime.arguments import Value


def add_scatter(
    program: Program, elements: Elements, shape: Shape, target: Value, axis: int, sorted_ids: Sequence[Value]
) -> None:
    """The elements have `shape`: the target's, with that of the indices in place of `axis`."""
    strides, count = target.spread(len(target.shape)), len(shape) - len(target.shape) + 1
    first_row = target.viewed(shape, (*strides[:axis], *[0] * count, *strides[axis + 1 :]))
    arrays, indexed = (*elements.inputs, first_row), range(axis, axis + count)
    # Positions count the indices in C order.
    order = [
        *(other for other in layout.memory_order([first_row.spread(len(shape))], len(shape)) if other not in indexed),
        *indexed,
    ]
    rank, extents, operands, _ = walk(shape, order, indexed, arrays, (*elements.loop_dtypes, target.dtype), False)
    mapped, (positions, starts, *rows) = MapProblem(elements.functor, extents, operands[:-1], operands[-1:]), sorted_ids
    problem = ScatterProblem(mapped, rank, target.shape[axis], strides[axis], positions.dtype, is_by_row=not rows)
    call = roles.scatter(
        problem,
        inputs=elements.inputs,
        target=first_row,
        positions=positions,
        starts=starts,
        rows=rows[0] if rows else None,
    )
    program.add(call, main=True)
