"""The program of the ALS step."""

from typing import NamedTuple

from cuops import dtypes
from cuops.kernels.als import AlsCholeskyKernel, AlsConjugateGradientsKernel, AlsProblem, TaskCounts
from cuops.primitives.primitive import Handwritten
from cuops.problems.program import Program
from cuops.problems.roles import Role, Slots, kernels_of
from cuops.recsys.programs.factors import add_gram, factor_dtype, require_rows
from cuops.runtime.arguments import Value


class AlsOptions(NamedTuple):
    shape: tuple[int, int]  # of the interactions
    counts: TaskCounts
    solver: str
    steps: int
    is_regularized: bool


def _slots(
    *,
    table: Value,
    gram: Value,
    start: Value | None,
    matrix: tuple[Value, Value],
    tasks: Value,
    regularization: Value,
    alpha: Value,
    out: Value,
    failures: Value | None,
) -> Slots:
    """`table` is the other side's dense factors, and `matrix` has the items and ratings of the interactions."""
    return table, gram, start, *matrix, tasks, regularization, alpha, out, failures


_CONJUGATE_GRADIENTS = Role("cg", AlsConjugateGradientsKernel, _slots)
_CHOLESKY = Role("cholesky", AlsCholeskyKernel, _slots)


def _build(
    program: Program,
    chosen: AlsOptions,
    item_factors: Value,
    user_factors: Value | None,
    items: Value,
    ratings: Value,
    tasks: Value,
    regularization: Value,
    alpha: Value,
    gram: Value | None,
) -> None:
    """The results are the new factors and, from the exact solver, whether each row's system was singular."""
    shape, counts, solver, steps, is_regularized = chosen
    dtype = factor_dtype(item_factors, *[user_factors] if user_factors else [])
    require_rows(item_factors, shape[1], "items")
    if user_factors:
        require_rows(user_factors, shape[0], "users")
    out = program.new((shape[0], item_factors.shape[1]), dtype)
    failures = program.new(shape[:1], dtypes.BOOL) if solver == "cholesky" else None
    program.results = (out, failures) if failures else (out,)
    if not out.size:
        return
    factors = program.dense(item_factors, dtype)
    start = program.dense(user_factors, dtype) if user_factors and solver == "cg" else None
    problem = AlsProblem(factors.view, items.size, ratings.dtype, counts, bool(start), steps, is_regularized)
    call = (_CHOLESKY if solver == "cholesky" else _CONJUGATE_GRADIENTS)(
        problem,
        table=factors,
        gram=program.dense(gram) if gram else add_gram(program, factors),
        start=start,
        matrix=(items, ratings),
        tasks=tasks,
        regularization=program.number(regularization, dtype),
        alpha=program.number(alpha, dtype),
        out=out,
        failures=failures,
    )
    program.add(call, main=True)


ALS_STEP = Handwritten(
    "als_step",
    ("item_factors", "user_factors", "interactions", "ratings", "tasks", "regularization", "alpha", "gram"),
    _build,
    kernels=kernels_of(_CONJUGATE_GRADIENTS, _CHOLESKY),
    optional=("user_factors", "gram"),
)
