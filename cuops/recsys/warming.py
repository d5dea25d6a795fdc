"""Compiling ahead all that a model's requests can need, whatever the sizes of their batches and filters."""

import contextlib
import functools
from typing import Protocol

import numpy as np
import scipy.sparse

from cuops.backends import Array
from cuops.recsys.fitted import Fitted
from cuops.recsys.serving import Filter, Lists, ranked, rows_of
from cuops.runtime.recording import WARM_UPS

# A kernel serves every k up to a power of two, from 32 on.
_USUAL_KS = (32, 64, 128)
# Larger batches are taken in pieces that are no larger, and would only be slow to try.
_MOST_SCORES = 1 << 28


class Serving(Protocol):
    """What warming needs of a model."""

    @property
    def fitted(self) -> Fitted: ...

    def recommend_for(self, interactions: object, k: int, /) -> object: ...


def note_request(model: Serving, k: int) -> None:
    for warm_ups in WARM_UPS:
        for served in (*_USUAL_KS, k):
            warm_ups[model, served] = functools.partial(_warm_up, model, served)


def _warm_up(model: Serving, k: int) -> None:
    fitted = model.fitted
    for side in (fitted.items, fitted.users):
        _try_sizes(fitted, fitted.directions(side), k)
    # Without a penalty a system may be singular, which shows only after its kernel has run.
    with contextlib.suppress(np.linalg.LinAlgError):
        model.recommend_for(scipy.sparse.eye(1, fitted.items.count), 1)


def _try_sizes(fitted: Fitted, table: Array, k: int) -> None:
    """Kernels differ by the power of two of an extent, and by whether it is even."""
    backend, count = fitted.seen.backend, len(table)
    sizes = {min((1 << power) + more, count) for power in range(count.bit_length() + 1) for more in (-1, 0, 8)}
    filters = [Filter(), *(Filter(np.arange(size)) for size in sizes)]
    for batch in (1, 2, 16, 128, 1024):
        queries = rows_of(table, np.zeros(batch, np.int64), backend)
        for only in filters if batch <= 16 else filters[:1] * (batch * count <= _MOST_SCORES):
            ranked(queries, table, k, Lists.empty(batch), only, backend)
