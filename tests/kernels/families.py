"""Calls that reach every kernel family, planned on arrays that take no memory."""

from functools import partial

import numpy as np

import cuops
from cuops import recsys
from cuops.layout import dense_strides
from tests.values import BF16


def blank(dtype, *shape, offset=0):
    """Only for `explain`, which reads nothing."""
    start = np.empty(offset + 1, dtype)[offset:]
    return np.lib.stride_tricks.as_strided(start, shape, dense_strides(shape, start.itemsize)).view(dtype)


def kernels_of(call):
    plan = cuops.explain(call)
    return [own.kernel for own in (plan, *plan.helpers) if own.kernel]


@cuops.fuse(static="axis")
def normalised(x, axis):
    return (x - x.min(axis, keepdims=True)) / x.std(axis, keepdims=True), x.argmax(axis)


@cuops.fuse
def column_statistics(x):
    return x.var(0), x.argmax(0), x.sum(0), x.mean(0), x.argmin(0)


@cuops.fuse
def widened(x):
    above = x - x.min(1, keepdims=True)
    return above.astype("c16"), (above // 2).astype("c16"), (above // 3).astype("c16")


@cuops.fuse
def blurred(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]


@cuops.fuse
def framed(x):
    return blurred(np.pad(x, 1))


def row_calls(x, ids):
    """For rows `x`, and an id for each."""
    reductions = (cuops.sum, cuops.std, cuops.max, cuops.argmin, cuops.logsumexp)
    yield from (partial(function, x, axis) for function in reductions for axis in (0, 1))
    yield from (partial(normalised, x, axis) for axis in (0, 1))
    yield from (partial(function, x) for function in (cuops.log_softmax, cuops.sort, column_statistics, widened))
    yield from (partial(cuops.softmax_topk, x, min(k, x.shape[1])) for k in (7, 1024, 2000))
    yield partial(cuops.embedding_lookup, x, ids)
    yield partial(cuops.embedding_bag, x, ids, ids, mode="mean", weights=x[:, 0], check=False)
    yield partial(cuops.embedding_backward, x, ids, 9, check=False)
    yield partial(cuops.multi_margin_loss_and_grad, x, ids, p=2, weight=x[0], check=False)
    yield from (partial(function, x, 0) for function in (cuops.cumsum, cuops.argsort))
    yield partial(cuops.layer_norm_backward, x, x)
    yield partial(cuops.cross_entropy_and_grad, x, ids, check=False)
    yield partial(cuops.segment_sum, x, ids, 9, check=False)
    yield partial(cuops.hinge_embedding_loss_backward, 1, x[:1], x)


_HALVES, _LONG, _IDS = blank(BF16, 1000, 1024), blank("f8", 8, 300_001), blank("i4", 1000)
_TABLE = blank("f8", 9, 64)
_MATRIX = recsys.Interactions.from_pairs([*[0] * 5000, 1], [*range(5000), 1])
_FACTORS = partial(recsys.als_step, _MATRIX, blank("f8", 5000, 64), regularization=1)

# Each name starts with its kernel class's. bfloat16 has other code before sm_80, and float64 takes the most room.
SAMPLES = {
    "ContiguousMap": partial(cuops.gelu, _HALVES),
    "StridedMap": partial(cuops.add, _HALVES, blank("f2", 1024), dtype="f2", casting="unsafe"),
    "TiledMap": partial(cuops.add, _HALVES, blank(BF16, 1024, 1000).T),
    "BandedMap": partial(blurred, _HALVES),
    "SeveralMaps": partial(framed, _HALVES),
    "RowReduce": partial(cuops.std, _LONG, 1),
    "ColumnReduce": partial(cuops.var, blank("f8", 100_000, 64), 0),
    "RowProgram": partial(cuops.layer_norm, _HALVES),
    "RowProgram-split": partial(cuops.cumsum, _LONG, 1),
    "RowProgram-across": partial(column_statistics, blank("u1", 1000, 63)),
    "RowProgram-turned": partial(widened, blank("u1", 1000, 8)),
    "RowProgram-peeled": partial(cuops.softmax, blank("f2", 1000, 1001)),
    "RowProgram-few-columns": partial(cuops.cumsum, blank("f2", 1_000_000, 3), 0),
    "MultiMargin": partial(cuops.multi_margin_loss_and_grad, _LONG, _IDS[:8], check=False),
    "ShortRows": partial(cuops.softmax_topk, blank(BF16, 1000, 64), 8),
    "FilterSelect": partial(cuops.topk, _LONG, 1024),
    "RadixSelect": partial(cuops.topk, _LONG, 2000),
    "Reorder": partial(cuops.topk, _LONG, 2000),
    "Emit": partial(cuops.softmax_topk, _LONG, 7),
    "RadixSort": partial(cuops.argsort, blank("f8", 3_000_000)),
    "RadixSort-on-chip": partial(cuops.argsort, blank("f8", 4, 2000)),
    "RadixSort-by-library": partial(cuops.sort, blank("f4", 3_000_000)),
    "Gather": partial(cuops.embedding_lookup, _HALVES, _IDS),
    "Gather-across-rows": partial(cuops.embedding_lookup, blank(BF16, 1000, 99), _IDS),
    "GatherSum-short-segments": partial(cuops.embedding_backward, blank("f4", 10**6, 64), blank("i4", 10**6), 10**6),
    "GatherSum": partial(cuops.embedding_backward, _HALVES, _IDS, 9, check=False),
    "Scatter": partial(cuops.segment_sum, _HALVES, _IDS, 9, check=False),
    "KeysOfIds": partial(cuops.segment_sum, _HALVES, _IDS, 9, check=False),
    "RunsOfIds": partial(cuops.segment_sum, _HALVES, _IDS, 9, check=False),
    "SegmentsOfIds": partial(cuops.segment_sum, _HALVES, _IDS, 10**6, check=False),
    "AlsConjugateGradients": _FACTORS,
    "AlsCholesky": partial(_FACTORS, solver="cholesky"),
    "Bpr": partial(recsys.bpr_step, _TABLE, blank("f8", 9, 64), _IDS, _IDS, _IDS, learning_rate=0.1, check=False),
    "PairDot": partial(recsys.dot_score, _TABLE, _TABLE, _IDS, _IDS),
    "SampleNegatives": partial(recsys.sample_negatives, _MATRIX, _IDS, n=3, seed=1, distribution="popularity"),
}


def sample_kernel(name):
    wanted = name.partition("-")[0] + "Kernel"
    return next(kernel for kernel in kernels_of(SAMPLES[name]) if type(kernel).__name__ == wanted)
