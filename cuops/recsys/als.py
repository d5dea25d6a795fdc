"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuops.backends import Array
from cuops.functions import arithmetic, reductions, selection
from cuops.functions.fusion import fuse
from cuops.ops import options
from cuops.ops.factors import GRAM
from cuops.ops.program_op import ProgramOp
from cuops.recsys.interactions import Interactions
from cuops.recsys.model import Epoch, Model
from cuops.recsys.scoring import dot_score
from cuops.recsys.steps import ALS_OP, SOLVERS, als_arguments, solved

# Each epoch starts from the last one's factors, so this many reach the exact solver's recall.
_CG_STEPS = 3

_GRAM = ProgramOp(GRAM)


@fuse
def _beyond_unseen(score: Array, rating: Array, alpha: float) -> Array:
    """What an entry's loss is above that of an unseen pair with the same score."""
    miss = (rating > 0).astype(score.dtype) - score
    return (1 + alpha * abs(rating).astype(score.dtype)) * miss * miss - score * score


@dataclass(kw_only=True, eq=False)
class ALS(Model):
    """Minimises ``sum(c * (p - x @ y) ** 2)`` over all pairs, plus `regularization` times the factors' squares.

    An entry `r` has ``c = 1 + alpha * abs(r)`` and ``p = r > 0``; other pairs have 1 and 0. The loss that
    `fit` reports is that sum over the sum of all `c`. `solver` is "cg" or the exact, slower "cholesky".
    """

    regularization: float = 60.0
    alpha: float = 20.0
    iterations: int = 15
    solver: str = "cg"

    def fold_in(self, interactions: Any, *, regularization: float | None = None, alpha: float | None = None) -> Array:
        """Return the exact factors of new users, one row for each of theirs, and leave the model as it is."""
        regularization = self.regularization if regularization is None else regularization
        return super().fold_in(
            interactions, regularization=regularization, alpha=self.alpha if alpha is None else alpha
        )

    def solve(self, side: Interactions, fixed: Array, start: Array) -> tuple[Array, Array | None]:
        """New factors for the rows of `side`, and from the exact solver a flag for each that failed."""
        inputs, chosen = als_arguments(side, self.factors, self.regularization, self.alpha, self.solver, _CG_STEPS)
        results = ALS_OP.run((fixed, start, *inputs), chosen)
        return (results, None) if self.solver == "cg" else results

    def loss_of_entries(self, side: Interactions, own: Array, other: Array) -> Array:
        scores = dot_score(own, other, side.on_device("users", side.entry_rows), side.items, check=False)
        return reductions.sum(_beyond_unseen(scores, side.values, self.alpha), dtype=np.float64)

    def whole_loss(self, train: Interactions, users: Array, items: Array, of_entries: Array) -> Array:
        def total(a: Array, b: Array) -> Array:
            return reductions.sum(arithmetic.multiply(a, b), dtype=np.float64)

        # The squared scores of all pairs, from two small matrices.
        loss = arithmetic.add(of_entries, total(_GRAM.run((users,)), _GRAM.run((items,))))
        loss = arithmetic.add(loss, arithmetic.add(total(users, users), total(items, items)), alpha=self.regularization)
        size = train.derived("size", lambda: float(np.abs(train.host.data).sum(dtype=np.float64)))
        return arithmetic.divide(loss, math.prod(train.shape) + self.alpha * size)

    def _start(self, train: Interactions) -> list[Array]:
        return self._initial_factors(train, lambda rng, shape: rng.uniform(0, 0.01, shape))

    def _epochs(self, train: Interactions) -> Iterator[Epoch]:
        users, items = self._start(train)
        while True:
            users, user_failures = self.solve(train, items, users)
            items, item_failures = self.solve(train.T, users, items)
            loss = self.whole_loss(train, users, items, self.loss_of_entries(train, users, items))
            yield self._epoch(train, users, items, loss, (user_failures, item_failures))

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

    def _likely_cause(self) -> str:
        return f"the values times alpha = {self.alpha:g} are probably too large for the regularization"

    def _check_own_settings(self) -> None:
        self.alpha, self.solver = (
            options.non_negative(self.alpha, "alpha"),
            options.choice(self.solver, SOLVERS, "solver"),
        )
