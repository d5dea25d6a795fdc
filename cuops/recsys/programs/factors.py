"""Checking tables of factors, and the programs that score with them."""

from typing import NamedTuple

from cuops import dtypes, layout
from cuops.dtypes import INT64, DType
from cuops.kernels.factors import MAX_FACTORS, PairDotKernel, PairDotProblem
from cuops.primitives.primitive import Checked, Handwritten, NoOptions
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, float_for, require_array
from cuops.problems.roles import REDUCE_KERNELS, SELECT_KERNELS, Slots, kernels_of, role
from cuops.problems.selection import add_selection
from cuops.runtime.arguments import Value


class BestOptions(NamedTuple):
    k: int
    first_item: int = 0  # the number that the first of these items has among the exclusions


def factor_dtype(*tables: Value, takes_halves: bool = False) -> DType:
    """Check tables that have one row of factors for each id, and return the dtype to work in."""
    first = tables[0]
    for table in tables:
        require_array(table, rank=2)
        if table.shape[1] != first.shape[1]:
            raise ValueError(f"{first.name} has {first.shape[1]} factors, but {table.name} has {table.shape[1]}")
    if not 1 <= first.shape[1] <= MAX_FACTORS:
        raise ValueError(f"{first.name} has {first.shape[1]} factors, and there must be from 1 to {MAX_FACTORS}")
    dtype = float_for(dtypes.common([table.dtype for table in tables], None)[-1])
    if dtype.itemsize == 2 and not takes_halves:
        raise TypeError(f"{first.name} must be of float32 or float64, not {dtype}")
    return dtype


def require_rows(table: Value, count: int, what: str) -> None:
    if table.shape[0] != count:
        raise ValueError(f"{table.name} has {table.shape[0]} rows, but the interactions have {count} {what}")


def add_gram(program: Program, table: Value) -> Value:
    gram = program.new((table.shape[1],) * 2, table.dtype)
    program.multiply(table, table, gram, (True, False))
    return gram


def _gram(program: Program, _: NoOptions, table: Value) -> None:
    program.results = (add_gram(program, program.dense(table)),)


def _add_scores(program: Program, users: Value, items: Value, dtype: DType) -> Value:
    """16-bit factors are widened first, so that their scores are not rounded."""
    computed = dtypes.computed(dtype)
    scores = program.new((users.shape[0], items.shape[0]), computed)
    if scores.size:
        left, right = (program.dense(table, computed, aligned=False) for table in (users, items))
        program.multiply(left, right, scores, (False, True))
    return scores


@role("pair_dot", PairDotKernel)
def _pair_dot(*, user_factors: Value, item_factors: Value, users: Value, items: Value, scores: Value) -> Slots:
    return user_factors, item_factors, users, items, scores


def _dot_score(
    program: Program,
    chosen: Checked,
    user_factors: Value,
    item_factors: Value,
    users: Value | None,
    items: Value | None,
) -> None:
    dtype = factor_dtype(user_factors, item_factors, takes_halves=True)
    if not (users or items):
        program.results = (program.dense(_add_scores(program, user_factors, item_factors, dtype), dtype),)
        return
    if not (users and items):
        raise ValueError("users and items must be given together")
    for ids in (users, items):
        if dtypes.kind_of(ids.type) not in "iu":
            raise TypeError(f"{ids.name} must be integers, not of {dtypes.type_name(ids.type)}")
    shape = layout.broadcast_shapes([(ids.name, ids.shape) for ids in (users, items)])
    program.results = (scores,) = (program.new(shape, dtype),)
    users, items = (program.operand(ids, INT64) for ids in (users, items))
    limits = (users, user_factors.shape[0], "users"), (items, item_factors.shape[0], "items")
    check_indices(program, chosen.check, *limits)
    if scores.size:
        inner = min(len(shape), 1)
        spread = (ids if ids.is_array else program.copy(ids, program.new((), INT64)) for ids in (users, items))
        users, items = (
            program.merged(ids.viewed(shape, ids.spread(len(shape))), len(shape) - inner, inner) for ids in spread
        )
        left, right = program.dense(user_factors, dtype), program.dense(item_factors, dtype)
        problem = PairDotProblem(left.view, right.view, users.view, items.view)
        call = _pair_dot(problem, user_factors=left, item_factors=right, users=users, items=items, scores=scores)
        program.add(call, main=True)


def _best_items(
    program: Program,
    chosen: BestOptions,
    user_factors: Value,
    item_factors: Value,
    starts: Value | None,
    items: Value | None,
) -> None:
    dtype = factor_dtype(user_factors, item_factors, takes_halves=True)
    _best_scores(program, chosen, _add_scores(program, user_factors, item_factors, dtype), starts, items)


def _best_candidates(
    program: Program,
    chosen: BestOptions,
    user: Value,
    item_factors: Value,
    zero: Value,
    candidates: Value,
    starts: Value,
    items: Value,
) -> None:
    row = candidates.viewed((1, candidates.size), candidates.spread(2))
    _dot_score(program, Checked(False), user, item_factors, zero, row)
    _best_scores(program, chosen, program.results[0], starts, items)


def _best_scores(
    program: Program, chosen: BestOptions, scores: Value, starts: Value | None = None, items: Value | None = None
) -> None:
    k, first_item = chosen
    shape, excluded = (scores.shape[0], k), (starts, items) if starts and items else None
    program.results = results = program.new(shape, scores.dtype), program.new(shape, INT64)
    if results[0].size:
        add_selection(
            program,
            scores,
            k,
            results,
            order="LargestNumber",
            what="Numbers",
            excluded=excluded,
            first_excluded=first_item,
        )


GRAM = Handwritten("gram", ("table",), _gram)
DOT_SCORE = Handwritten(
    "dot_score",
    ("user_factors", "item_factors", "users", "items"),
    _dot_score,
    kernels=kernels_of(_pair_dot) | REDUCE_KERNELS,
    optional=("users", "items"),
)
# The (scores, numbers) of each user's k best among some items.
BEST_ITEMS = Handwritten(
    "recommend",
    ("user_factors", "item_factors", "starts", "items"),
    _best_items,
    kernels=SELECT_KERNELS,
    optional=("starts", "items"),
)
# The same for one user, whose row is `zero`, among the items that a list names.
BEST_CANDIDATES = Handwritten(
    "recommend",
    ("user", "item_factors", "zero", "candidates", "starts", "items"),
    _best_candidates,
    kernels=kernels_of(_pair_dot) | SELECT_KERNELS,
)
BEST_SCORES = Handwritten("recommend", ("scores",), _best_scores, kernels=SELECT_KERNELS)
