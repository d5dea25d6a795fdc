"""Bayesian personalised ranking (Rendle, Freudenthaler, Gantner and Schmidt-Thieme, 2009)."""

from collections.abc import Iterator
from dataclasses import dataclass

from cuops.functions import copies
from cuops.integers import ceil_divide
from cuops.recsys.arguments import checked_seed
from cuops.recsys.interactions import Interactions
from cuops.recsys.model import Epoch, Model
from cuops.recsys.programs.bpr import Action
from cuops.recsys.sampling import DISTRIBUTIONS, Triples
from cuops.runtime import options

# A batch's gradients all come from the factors before it. Summed over a whole epoch they blow up;
# over this share of one, they do as well as one triple at a time.
_LEAST_BATCHES = 32
_LARGEST_BATCH = 1 << 15
# Racing updates are stale only by those in flight, which a GPU keeps to about as many. So once the data is
# that large, a launch may be as long as the memory for its losses allows.
_LARGEST_RACING_BATCH = 1 << 22


@dataclass(kw_only=True, eq=False)
class BPR(Model):
    """SGD on the loss of `bpr_gradient`. An epoch draws as many triples as there are positives.

    `negatives` is "uniform" or "popularity". Without `deterministic`, updates race: that is
    faster, but a seed no longer fixes the result, and on a CPU one of two that meet in a row may be lost.
    """

    learning_rate: float = 0.05
    regularization: float = 0.001
    iterations: int = 100
    negatives: str = "uniform"
    deterministic: bool = True

    def epochs(self, train: Interactions) -> Iterator[Epoch]:
        users, items = self._initial_factors(train, lambda rng, shape: rng.uniform(-0.5, 0.5, shape) / self.factors)
        triples = Triples(train, checked_seed(self.seed), self.negatives, by_user=False)
        action: Action = "repeatable" if self.deterministic else "racing"
        batch = ceil_divide(triples.pairs, _LEAST_BATCHES)
        is_long_race = not self.deterministic and batch > _LARGEST_BATCH // 2
        batch = _LARGEST_RACING_BATCH if is_long_race else min(batch, _LARGEST_BATCH)
        given = (users, items), action, self.learning_rate, self.regularization
        for loss in triples.epoch_losses(batch, users.dtype, lambda count: triples.step(count, *given)):
            # A callback may keep the arrays, so it gets copies.
            yield Epoch(*(copies.astype(array, array.dtype) for array in (users, items, loss)))

    def _likely_cause(self) -> str:
        return f"learning_rate = {self.learning_rate:g} is probably too high"

    def _check_extra_settings(self) -> None:
        self.learning_rate = options.non_negative(self.learning_rate, "learning_rate")
        self.negatives = options.choice(self.negatives, DISTRIBUTIONS, "negatives")
        self.deterministic = options.flag(self.deterministic, "deterministic")
