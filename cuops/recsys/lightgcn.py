"""LightGCN (He, Deng, Wang, Li, Zhang and Wang, 2020)."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuops.backends import Array
from cuops.functions import copies, elementary
from cuops.functions.embedding import embedding_backward
from cuops.integers import ceil_divide
from cuops.recsys.arguments import checked_seed
from cuops.recsys.interactions import Interactions
from cuops.recsys.model import Epoch, Model
from cuops.recsys.propagation import layer_mean
from cuops.recsys.sampling import Triples
from cuops.runtime import options
from cuops.tracing import fuse

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
# Each batch propagates over most of the graph, so with a fixed batch size an epoch would grow with the
# square of the data. The published batch size gives Gowalla 396 batches.
_PUBLISHED_BATCH, _MOST_BATCHES = 2048, 400


@fuse
def _adam_step(
    table: Array,
    mean: Array,
    square: Array,
    summed: Array,
    uses: Array,
    penalty: float,
    batch: int,
    rate: Array,
    unbias: Array,
) -> None:
    gradient = (summed + penalty * uses * table) / batch
    mean[...] = _BETAS[0] * mean + (1 - _BETAS[0]) * gradient
    square[...] = _BETAS[1] * square + (1 - _BETAS[1]) * gradient * gradient
    table -= rate * mean / (elementary.sqrt(square * unbias) + _EPSILON)


@fuse
def _next_corrections(decays: Array, rate: float, corrected_rate: Array, unbias: Array) -> None:
    """`decays` holds each beta to the power of the step's number."""
    decays[0] *= _BETAS[0]
    decays[1] *= _BETAS[1]
    corrected_rate[...] = rate / (1 - decays[0])
    unbias[...] = 1 / (1 - decays[1])


class Training(NamedTuple):
    triples: Triples
    batch: int
    step: Callable[[int], Array]  # trains on so many triples, and returns their mean loss
    embed: Callable[[], object]  # brings all of `factors` up to date
    factors: tuple[Array, Array]


@dataclass(kw_only=True, eq=False)
class LightGCN(Model):
    """Adam on the BPR loss of `lightgcn_embed`, which gives the factors. The defaults are the published ones.

    A triple's user is drawn first, uniformly. The penalty is `regularization` times half the squares of the
    batch's layer-0 rows, over the batch size, and is not part of the reported loss. The default `batch_size`
    is 2048, or as much more as keeps an epoch to 400 batches.
    """

    layers: int = 3
    learning_rate: float = 1e-3
    regularization: float = 1e-4
    iterations: int = 1000
    batch_size: int | None = None

    def epochs(self, train: Interactions) -> Iterator[Epoch]:
        training, dtype = self.training(train), np.dtype(self.dtype)
        for loss in training.triples.epoch_losses(training.batch, dtype, training.step):
            training.embed()
            yield Epoch(*(copies.astype(array, dtype) for array in (*training.factors, loss)))

    def training(self, train: Interactions) -> Training:
        backend, dtype, users, nodes = train.backend, np.dtype(self.dtype), train.shape[0], sum(train.shape)
        tables = self._initial_factors(train, lambda rng, shape: rng.normal(0, 0.1, shape))
        moments = [[backend.to_device(np.zeros(table.shape, dtype)) for _ in _BETAS] for table in tables]
        triples = Triples(train, checked_seed(self.seed), "uniform", by_user=True)
        decays, corrections = backend.to_device(np.ones(2)), [backend.to_device(np.zeros((), dtype)) for _ in _BETAS]
        batch = min(self.batch_size or max(_PUBLISHED_BATCH, ceil_divide(triples.pairs, _MOST_BATCHES)), triples.pairs)
        ones = backend.to_device(np.ones((3 * batch, 1), dtype))
        # On a CPU, every new array of this size would be mapped and zeroed by the system.
        empty = functools.partial(self._empty_table, backend)
        buffers, summed = [(empty(users), empty(nodes - users)) for _ in range(2)], empty(nodes)
        embed = functools.partial(layer_mean, train, dtype=dtype, layers=self.layers, buffers=buffers)
        factors = buffers[self.layers % len(buffers)] if self.layers else tables
        rate, penalty = self.learning_rate, self.regularization

        def step(count: int) -> Array:
            uses = embedding_backward(ones[: 3 * count], triples.next_rows(count, tables), nodes, check=False)
            # The loss reads only the batch's rows, and only those have a gradient.
            in_batch = uses[:users, 0], uses[users:, 0]
            embed(tables, targets=in_batch)
            loss, gradients, rows = triples.gradients(count, factors)
            embedding_backward(gradients, rows, nodes, out=summed, check=False)
            backward = embed((summed[:users], summed[users:]), sources=in_batch)
            _next_corrections(decays, rate, *corrections)
            sides = zip(tables, moments, backward, (uses[:users], uses[users:]), strict=True)
            for table, (mean, square), gradient, table_uses in sides:
                _adam_step(table, mean, square, gradient, table_uses, penalty, count, *corrections)
            return loss

        return Training(triples, batch, step, backend.repeated(lambda: embed(tables)), factors)

    def _likely_cause(self) -> str:
        return f"learning_rate = {self.learning_rate:g} is probably too high"

    def _check_extra_settings(self) -> None:
        self.layers = options.at_least(self.layers, 0, "layers")
        self.learning_rate = options.non_negative(self.learning_rate, "learning_rate")
        self.batch_size = None if self.batch_size is None else options.at_least(self.batch_size, 1, "batch_size")
