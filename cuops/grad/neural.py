"""The primitives for networks, in NumPy's operations. `grad` follows these to get their derivatives."""

import numpy as np

from cuops.backends import Array
from cuops.grad.maps import where
from cuops.grad.memory import library_of
from cuops.grad.stores import as_array, scattered, store
from cuops.grad.table import rule
from cuops.grad.tape import Function, plain
from cuops.primitives.by_index import INDEX_ADD, SEGMENT_SUM, IndexOptions
from cuops.primitives.cross_entropy import CROSS_ENTROPY, CrossEntropyOptions
from cuops.primitives.embedding import BAG, BagOptions
from cuops.primitives.losses import (
    HINGE_EMBEDDING,
    MARGIN_RANKING,
    MULTI_MARGIN,
    REDUCTIONS,
    MultiMarginOptions,
    PairwiseOptions,
)
from cuops.primitives.norms import LAYER_NORM, RMS_NORM
from cuops.primitives.primitive import AnyPrimitive, NoOptions
from cuops.primitives.softmax import LOG_SOFTMAX, SOFTMAX
from cuops.primitives.topk import SOFTMAX_TOPK, TopKOptions
from cuops.runtime.options import Axes, choice


def _log_sum_exp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    most = np.max(plain(a), axis, keepdims=True)
    most = np.where(np.isfinite(most), most, 0)
    result = np.log(np.sum(np.exp(a - most), axis, keepdims=True)) + most
    return result if keepdims else np.squeeze(result, axis)[()]


def _log_softmax(x: Array, axis: Axes = -1) -> Array:
    x = x - np.max(plain(x), axis, keepdims=True)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))


def _softmax(x: Array, axis: Axes = -1) -> Array:
    return np.exp(_log_softmax(x, axis))


def _rms_norm(options: NoOptions, x: Array, eps: Array, weight: Array) -> Array:
    scaled = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)
    return scaled if weight is None else (scaled * weight).astype(scaled.dtype, copy=False)


def _layer_norm(options: NoOptions, x: Array, eps: Array, weight: Array, bias: Array) -> Array:
    scaled = _rms_norm(options, x - x.mean(-1, keepdims=True), eps, weight)
    return scaled if bias is None else (scaled + bias).astype(scaled.dtype, copy=False)


def _relu(x: Array) -> Array:
    return where(x <= 0, 0, x)


def _reduced(each: Array, reduction: str, count: Array | None = None) -> Array:
    if choice(reduction, REDUCTIONS, "reduction") == "none":
        return each
    return each.sum() / (1 if reduction == "sum" else each.size if count is None else count)


def _margin_ranking(options: PairwiseOptions, x1: Array, x2: Array, y: Array, margin: Array) -> Array:
    return _reduced(_relu(margin - y * (x1 - x2)), options.reduction)


def _hinge_embedding(options: PairwiseOptions, x: Array, y: Array, margin: Array) -> Array:
    return _reduced(where(plain(y) > 0, x, _relu(margin - x)), options.reduction)


def _cross_entropy(options: CrossEntropyOptions, logits: Array, target: Array, weight: Array) -> Array:
    ignore_index, label_smoothing, reduction, _ = options
    weight = np.ones_like(logits, shape=logits.shape[-1]) if weight is None else weight
    each, count = -_log_softmax(logits) * weight, None
    if target.dtype.kind == "f":
        total, is_counted = (where(np.isinf(each) & (target == 0), 0, each) * target).sum(-1), True
    else:
        is_counted = target != ignore_index
        classes = np.where(is_counted, target, 0)
        total = np.take_along_axis(each, classes[..., None], -1)[..., 0]
        count = where(is_counted, weight[classes], 0).sum()
    if label_smoothing:
        total = (1 - label_smoothing) * total + label_smoothing * each.mean(-1)
    return _reduced(where(is_counted, total, 0), reduction, count)


def _multi_margin(options: MultiMarginOptions, x: Array, target: Array, weight: Array, margin: Array) -> Array:
    p, reduction, _ = options
    is_target = library_of(x).arange(x.shape[-1]) == target[..., None]
    each = where(is_target, 0, _relu(margin - np.take_along_axis(x, target[..., None], -1) + x) ** p).mean(-1)
    return _reduced(each if weight is None else each * weight[target], reduction)


def _bags(options: BagOptions, table: Array, indices: Array, offsets: Array, weights: Array) -> Array:
    bags = np.searchsorted(offsets, library_of(table).arange(len(indices)), "right") - 1
    rows = table[indices] if weights is None else table[indices] * weights[:, None]
    sums, lengths = (scattered(part, bags, (len(offsets), part.shape[1])) for part in (rows, np.ones_like(rows[:, :1])))
    return sums if options.mode == "sum" else sums / np.maximum(lengths, 1)


def _softmax_topk(options: TopKOptions, logits: Array) -> Array:
    indices = np.argsort(-plain(logits), -1, kind="stable")[..., : options.k]
    return np.take_along_axis(_softmax(logits), indices, -1), indices


def _index_add(options: IndexOptions, x: Array, indices: Array, values: Array) -> Array:
    # The kernels check the indices, with their own errors.
    INDEX_ADD.call(options._replace(check=True), np.zeros_like(plain(x)), indices, plain(values))
    store(x, (*[slice(None)] * ((options.axis or 0) % x.ndim), indices), values, adds=True)
    return x


# Each takes its primitive's options, and then the operands.
DEFINITIONS: dict[AnyPrimitive, Function] = {
    SOFTMAX: lambda options, x: _softmax(x, options.axis),
    LOG_SOFTMAX: lambda options, x: _log_softmax(x, options.axis),
    SOFTMAX_TOPK: _softmax_topk,
    LAYER_NORM: _layer_norm,
    RMS_NORM: _rms_norm,
    CROSS_ENTROPY.forward: _cross_entropy,
    MULTI_MARGIN.forward: _multi_margin,
    MARGIN_RANKING.forward: _margin_ranking,
    HINGE_EMBEDDING.forward: _hinge_embedding,
    BAG: _bags,
    SEGMENT_SUM: lambda options, values, ids: scattered(values, ids, (options.num_segments, *values.shape[1:])),
    INDEX_ADD: _index_add,
}
_IN_SCIPY: dict[str, Function] = {"softmax": _softmax, "log_softmax": _log_softmax, "logsumexp": _log_sum_exp}


@rule("logsumexp special.logsumexp special.softmax special.log_softmax")
def _in_scipy(f: Function, /, x: Array, axis: Axes = None, **options: object) -> Array:
    if set(options) - {"keepdims"} or np.iscomplexobj(x):
        return NotImplemented
    return _IN_SCIPY[f.__name__](as_array(x), axis, **options)
