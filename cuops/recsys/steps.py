"""The training steps of ALS and BPR."""

from typing import Literal

import numpy as np

from cuops.backends import Array, CallersArray
from cuops.kernels.als import TaskCounts, piece_length, plan_tasks
from cuops.recsys.arguments import check_tables
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.programs.als import ALS_STEP, AlsOptions
from cuops.recsys.programs.bpr import BPR_GRADIENT, BPR_STEP, StepOptions
from cuops.recsys.programs.factors import GRAM
from cuops.runtime import options
from cuops.runtime.foreign import takes_foreign_arrays

SOLVERS = ("cg", "cholesky")
# Conjugate gradients are exact after as many steps as there are factors, rounding aside.
MAX_STEPS = 10_000


@takes_foreign_arrays
def als_step(
    interactions: Matrix,
    item_factors: Array,
    user_factors: Array | None = None,
    *,
    regularization: float,
    alpha: float = 40.0,
    solver: Literal["cg", "cholesky"] = "cg",
    steps: int = 3,
) -> CallersArray:
    """Return new user factors for fixed item factors. Pass ``interactions.T`` for the items.

    Each row minimises ``sum(c * (p - x @ y) ** 2) + regularization * x @ x`` over all items, where
    ``c = 1 + alpha * abs(r)`` and ``p = r > 0``; a row with no entries gets zeros. "cg" takes `steps` of
    conjugate gradients from `user_factors`, or from 0. "cholesky" is exact; it waits for the device, and
    raises LinAlgError, naming the row, if a system is singular.
    """
    interactions = as_interactions(interactions)
    with options.errors_of("als_step"):
        check_tables(interactions, item_factors=item_factors, user_factors=user_factors)
        inputs, chosen = als_arguments(interactions, item_factors.shape[1], regularization, alpha, solver, steps)
    return solved(ALS_STEP.call(chosen, item_factors, user_factors, *inputs), interactions)


def als_arguments(
    interactions: Interactions, factors: int, regularization: float, alpha: float, solver: str, steps: int
) -> tuple[tuple[Array, ...], AlsOptions]:
    """The primitive's operands after the two tables, and its options."""
    numbers = options.non_negative(regularization, "regularization"), options.non_negative(alpha, "alpha")
    if options.at_least(steps, 0, "steps") > MAX_STEPS:
        raise ValueError(f"steps must be at most {MAX_STEPS}, not {steps}; the solver 'cholesky' is exact")
    longest = piece_length(options.choice(solver, SOLVERS, "solver"), factors)

    def plan() -> tuple[Array, TaskCounts]:
        tasks, counts = plan_tasks(interactions.host.indptr, longest)
        return interactions.uploaded(tasks), counts

    tasks, counts = interactions.derived(("als", longest), plan)
    chosen = AlsOptions(interactions.shape, counts, str(solver), int(steps), numbers[0] > 0)
    return (interactions.items, interactions.values, tasks, *numbers, None), chosen


def gram_of(table: Array) -> Array:
    """``table.T @ table``."""
    return GRAM.call((), table)


def solved(results: Array | tuple[Array, Array], interactions: Interactions, function: str = "als_step") -> Array:
    """The factors among the op's results, unless a row failed."""
    if not isinstance(results, tuple):
        return results
    for row in np.flatnonzero(interactions.backend.to_host(results[1]))[:1]:
        named = "" if interactions.user_ids is None else f" (id {interactions.user_ids[row : row + 1].tolist()[0]!r})"
        raise np.linalg.LinAlgError(
            f"{function}: the system of row {row}{named} is singular, or not finite; raise the regularization"
        )
    return results[0]


@takes_foreign_arrays
def bpr_gradient(
    user: Array, positive: Array, negative: Array, *, regularization: float = 0.0
) -> tuple[CallersArray, CallersArray, CallersArray, CallersArray]:
    """Return ``(loss, d_user, d_positive, d_negative)`` for rows of embeddings of one shape.

    Each row's loss is ``-log(sigmoid(u @ (p - n))) + regularization / 2 * (u @ u + p @ p + n @ n)``.
    """
    penalty = options.non_negative(regularization, "bpr_gradient: regularization")
    loss, d_user, d_positive, d_negative = BPR_GRADIENT.call((), user, positive, negative, penalty)
    return loss, d_user, d_positive, d_negative


@takes_foreign_arrays
def bpr_step(
    user_factors: Array,
    item_factors: Array,
    users: Array,
    positives: Array,
    negatives: Array,
    *,
    learning_rate: float,
    regularization: float = 0.0,
    deterministic: bool = False,
    check: bool = True,
) -> CallersArray:
    """Take one SGD step, in place, on the summed losses of `bpr_gradient`, and return their mean before it.

    With `deterministic`, all gradients come from the factors as passed, and the same inputs give the same
    bits. Without it, updates race, but none is lost. With `check`, a bad id raises IndexError before
    anything is written; without it, the call does not wait for the device, and such a triple is skipped.
    """
    rates = checked_rates("bpr_step", learning_rate, regularization)
    ids = users, positives, negatives
    return BPR_STEP.call(StepOptions(deterministic, check), user_factors, item_factors, *ids, *rates)


def checked_rates(function: str, learning_rate: float, regularization: float) -> tuple[float, float]:
    rate = options.non_negative(learning_rate, f"{function}: learning_rate")
    return rate, options.non_negative(regularization, f"{function}: regularization")
