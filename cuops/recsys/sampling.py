"""Drawing negatives, and the triples that BPR and LightGCN train on."""

import functools
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from cuops.backends import Array, CallersArray, HostArray
from cuops.dtypes import DType
from cuops.functions import arithmetic, copies
from cuops.kernels.bpr import Drawn
from cuops.kernels.sampling import Seen
from cuops.recsys.arguments import checked_seed
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.programs.bpr import BPR_DRAWN, Action, DrawnOptions
from cuops.recsys.programs.sampling import SAMPLE_NEGATIVES, SampleOptions
from cuops.runtime import options
from cuops.runtime.foreign import takes_foreign_arrays

DISTRIBUTIONS = ("uniform", "popularity")


@takes_foreign_arrays
def sample_negatives(
    interactions: Matrix,
    users: Array,
    n: int = 1,
    *,
    seed: int,
    distribution: Literal["uniform", "popularity"] = "uniform",
    check: bool = True,
) -> CallersArray:
    """Return ``(len(users), n)`` items that each user has not seen, drawn independently; -1 if there is none.

    All are equally likely, or by "popularity" as likely as they have entries. A seed gives the same draws
    on every device. With `check`, a bad user raises IndexError; without it, such a user gets -1.
    """
    interactions = as_interactions(interactions)
    with options.errors_of("sample_negatives"):
        arrays, seen = seen_arguments(interactions, distribution)
        seed, chosen = checked_seed(seed), SampleOptions(seen, options.at_least(n, 0, "n"), check)
    return SAMPLE_NEGATIVES.call(chosen, *arrays, users, seed)


def seen_arguments(interactions: Interactions, distribution: str) -> tuple[tuple[Array | None, ...], Seen]:
    by_popularity = options.choice(distribution, DISTRIBUTIONS, "distribution") == "popularity"
    seen = Seen(*interactions.shape, interactions.nnz, by_popularity)
    if not by_popularity:
        return (interactions.starts, interactions.items, None, None), seen
    items = interactions.host.indices

    def masses() -> list[Array]:
        popularity = np.bincount(items, minlength=seen.items)
        return [interactions.uploaded(_before_each(counts)) for counts in (popularity, popularity[items])]

    return (interactions.starts, interactions.items, *interactions.derived("masses", masses)), seen


def _before_each(counts: HostArray) -> HostArray:
    return np.append(0, np.cumsum(counts, dtype=np.int64))


class Triples:
    """An endless, numbered series of (user, positive, unseen item). Each is drawn inside the kernel that uses it.

    A positive pair is drawn with replacement; with `by_user`, its user is drawn first, uniformly.
    """

    def __init__(self, interactions: Interactions, seed: int, distribution: str, *, by_user: bool) -> None:
        positives = interactions.derived("positives", lambda: interactions.subset(interactions.host.data > 0))
        run_starts = positives.on_device("run_starts", lambda: np.unique(positives.host.indptr).astype(np.int64))
        arrays, seen = seen_arguments(interactions, distribution)
        self.pairs = positives.nnz
        pair_users = positives.on_device("users", positives.entry_rows)
        self._inputs = (*arrays, pair_users, positives.items, run_starts if by_user else None, seed)
        self._drawn = Drawn(seen, self.pairs, run_starts.size - 1 if by_user else None)
        self._backend = interactions.backend
        # On the device, so that a graph that is replayed draws new triples.
        self._used = interactions.uploaded(np.zeros(1, np.int64))

    def step(
        self, count: int, tables: tuple[Array, Array], action: Action, rate: float, regularization: float
    ) -> Array:
        """Take a "repeatable" or "racing" step of BPR on the next triples, and return their mean loss."""
        loss = self._run(count, tables, action, rate, regularization)
        arithmetic.add(self._used, count, out=self._used)
        return loss

    def gradients(self, count: int, tables: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        """Return the next triples' mean loss, a gradient for each of their ids, and its row. Items follow users."""
        loss, gradients, rows = self._run(count, tables, "gradients")
        arithmetic.add(self._used, count, out=self._used)
        return loss, gradients, rows

    def next_rows(self, count: int, tables: tuple[Array, Array]) -> Array:
        """The rows that `gradients` will give next. Only the shapes of the tables matter."""
        return self._run(count, tables, "gradients")[2]

    def epoch_losses(self, batch: int, dtype: DType, step: Callable[[int], Array]) -> Iterator[Array]:
        """Train for ever. `step` takes so many triples, returns their mean loss, and must suit `Backend.repeated`."""
        total = self._backend.to_device(np.zeros((), dtype))

        def counted_step(count: int) -> None:
            arithmetic.add(total, step(count), alpha=count / self.pairs, out=total)

        counts = [min(batch, self.pairs - first) for first in range(0, self.pairs, batch)]
        steps = {count: self._backend.repeated(functools.partial(counted_step, count)) for count in set(counts)}
        while True:
            copies.fill(total, 0)
            for count in counts:
                steps[count]()
            yield total

    def _run(
        self, count: int, tables: tuple[Array, Array], action: Action, rate: float = 0.0, penalty: float = 0.0
    ) -> Array:
        chosen = DrawnOptions(self._drawn, count, action)
        return BPR_DRAWN.call(chosen, *tables, rate, penalty, *self._inputs, self._used)
