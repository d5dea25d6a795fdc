"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008)."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cuops.backends import Array, CallersArray
from cuops.functions import arithmetic, reductions, selection
from cuops.recsys import folding, serving, updates
from cuops.recsys.cluster import DaskClient, Shards
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.model import Epoch, Model
from cuops.recsys.programs.als import ALS_STEP
from cuops.recsys.scoring import dot_score
from cuops.recsys.steps import SOLVERS, als_arguments, als_step, gram_of, solved
from cuops.runtime import options
from cuops.tracing import fuse

# Each epoch starts from the last one's factors, so this many reach the exact solver's recall.
_CG_STEPS = 3
# With counts of a mean in the hundreds, recall fell to a third. Ratings from 1 to 5 are well below both of these.
_ABSURD_MEAN_VALUE, _ABSURD_MEAN_CONFIDENCE = 5, 400


@fuse
def _beyond_unseen(score: Array, rating: Array, alpha: float) -> Array:
    """What the entries' loss is above that of unseen pairs with the same scores."""
    miss = (rating > 0).astype(score.dtype) - score
    terms = (1 + alpha * abs(rating).astype(score.dtype)) * miss * miss - score * score
    return terms.sum(dtype=np.float64, keepdims=True)


@fuse
def _sum_of_products(a: Array, b: Array) -> Array:
    return (a * b).sum(dtype=np.float64)


def _solve(
    side: Interactions, fixed: Array, start: Array, regularization: float, alpha: float, solver: str, with_loss: bool
) -> tuple[Array, Array | None, Array | None]:
    """New factors for the rows; from the exact solver, a flag for each that failed; and perhaps the entries' loss."""
    inputs, chosen = als_arguments(side, fixed.shape[1], regularization, alpha, solver, _CG_STEPS)
    results = ALS_STEP.call(chosen, fixed, start, *inputs)
    factors, failures = (results, None) if solver == "cg" else results
    if not with_loss:
        return factors, failures, None
    scores = dot_score(factors, fixed, side.on_device("users", side.entry_rows), side.items, check=False)
    return factors, failures, _beyond_unseen(scores, side.values, alpha)


def _total_size(train: Interactions) -> float:
    return train.derived("size", lambda: float(np.abs(train.host.data).sum(dtype=np.float64)))


def _solver_of(side: Interactions, client: DaskClient) -> Callable[..., Sequence[Array]]:
    if client is None:
        return functools.partial(_solve, side)
    shards = Shards(client, side)

    def solve_on_workers(fixed: Array, start: Array, *settings: object) -> list[Array]:
        results = shards.map(_solve, fixed, start, *settings)
        return [None if result is None else side.backend.to_device(result) for result in results]

    return solve_on_workers


@dataclass(kw_only=True, eq=False)
class ALS(Model):
    """Minimises ``sum(c * (p - x @ y) ** 2)`` over all pairs, plus `regularization` times the factors' squares.

    An entry `r` has ``c = 1 + alpha * abs(r)`` and ``p = r > 0``; other pairs have 1 and 0. The loss that
    `fit` reports is that sum over the sum of all `c`. `solver` is "cg" or the exact, slower "cholesky".
    """

    regularization: float = 100.0
    alpha: float = 40.0
    iterations: int = 15
    solver: str = "cg"

    def fold_in(
        self, interactions: Matrix, *, regularization: float | None = None, alpha: float | None = None
    ) -> CallersArray:
        """Return the exact factors of new users, one row for each of theirs, and leave the model as it is."""
        regularization = self.regularization if regularization is None else regularization
        alpha = self.alpha if alpha is None else alpha
        return super().fold_in(interactions, regularization=regularization, alpha=alpha)

    def fit(
        self,
        train: Matrix,
        progress: bool = True,
        callback: Callable[[int, float], object] | None = None,
        *,
        client: DaskClient = None,
    ) -> Self:
        """As for every model. With `client`, a Dask client, its workers each hold and solve a share of the rows."""
        self._check_settings()
        self._warn_of_counts(train := as_interactions(train))
        return self._fit(train, progress, callback, functools.partial(self.epochs, client=client))

    def partial_fit(self, interactions: Matrix) -> Self:
        """Add these interactions, with any new users and items, and solve again for the users and items that they name.

        The count of a pair that the model already has is added to, and counts are weighted as the training values were.
        All other factors stay as they are.
        """
        fitted, more = self.fitted, as_interactions(interactions)
        regularization, alpha = self._folding_settings()
        solve = functools.partial(als_step, regularization=regularization, alpha=alpha, solver="cholesky")
        with options.errors_of("ALS.partial_fit"), fitted.seen.backend.activate():
            fitted.require_values()
            users, items, seen = updates.updated(fitted, more, solve)
        self._fitted = dataclasses.replace(fitted, user_factors=users, item_factors=items, seen=seen)
        return self

    def explain(self, user: object, item: object, k: int) -> tuple[CallersArray, CallersArray]:
        """Return ``(ids, shares)`` of up to `k` of the user's items that add the most to that score, largest first.

        The shares of all the user's items sum to the score that the factors from `fold_in` give.
        """
        fitted = self.fitted
        with options.errors_of("ALS.explain"):
            fitted.require_values()
            k, row, column = options.at_least(k, 0, "k"), fitted.users.numbers(user), fitted.items.numbers(item)
            if row.ndim or column.ndim:
                raise ValueError("it takes one user and one item")
        items, shares = folding.shares_of_score(fitted, int(row), int(column), *self._folding_settings())
        best = np.argsort(-shares, kind="stable")[None, :k]
        return serving.as_given(fitted, fitted.items, (), items[best], shares[best])

    def epochs(self, train: Interactions, client: DaskClient = None) -> Iterator[Epoch]:
        users, items = self._initial_factors(train, lambda rng, shape: rng.uniform(0, 0.01, shape))
        settings = self.regularization, self.alpha, self.solver
        of_users, of_items = (_solver_of(side, client) for side in (train, train.T))
        while True:
            users, user_failures, _ = of_users(items, users, *settings, False)
            items, item_failures, of_entries = of_items(users, items, *settings, True)
            loss = self._loss(train, users, items, of_entries)
            yield self._epoch(train, users, items, loss, (user_failures, item_failures))

    def _loss(self, train: Interactions, users: Array, items: Array, of_entries: Array) -> Array:
        # The squared scores of all pairs come from two small matrices.
        loss = arithmetic.add(reductions.sum(of_entries), _sum_of_products(gram_of(users), gram_of(items)))
        for table in (users, items):
            loss = arithmetic.add(loss, _sum_of_products(table, table), alpha=self.regularization)
        size = _total_size(train)
        return arithmetic.divide(loss, math.prod(train.shape) + self.alpha * size)

    def _epoch(
        self, train: Interactions, users: Array, items: Array, loss: Array, failures: tuple[Array, Array]
    ) -> Epoch:
        if self.solver == "cg":
            return Epoch(users, items, loss)
        for flags in failures:
            loss = selection.where(reductions.max(flags), math.nan, loss)

        def diagnose() -> None:
            solved((users, failures[0]), train, "ALS.fit, among the users")
            solved((items, failures[1]), train.T, "ALS.fit, among the items")

        return Epoch(users, items, loss, diagnose)

    def _folding_settings(self) -> tuple[float, float]:
        return options.non_negative(self.regularization, "regularization"), options.non_negative(self.alpha, "alpha")

    def _warn_of_counts(self, train: Interactions) -> None:
        mean = _total_size(train) / max(train.nnz, 1)
        if mean > _ABSURD_MEAN_VALUE and self.alpha * mean > _ABSURD_MEAN_CONFIDENCE:
            warnings.warn(
                f"ALS.fit: the values have a mean of {mean:.3g}, so alpha = {self.alpha:g} gives confidences near "
                f"{self.alpha * mean:.0f}, which spoil the recommendations; for counts, fit on "
                'interactions.weighted("bm25"), or "log"',
                stacklevel=3,
            )

    def _likely_cause(self) -> str:
        return f"the values times alpha = {self.alpha:g} are probably too large for the regularization"

    def _check_extra_settings(self) -> None:
        self.alpha = options.non_negative(self.alpha, "alpha")
        self.solver = options.choice(self.solver, SOLVERS, "solver")
