"""The losses of Dask arrays: each chunk gives unreduced losses or gradients, and those are then summed."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from cuops import dtypes
from cuops.dask.blocks import Rule, beside, chunked, is_chunked, meta_like, on_blocks, reshaped
from cuops.functions import arithmetic, comparison, copies, losses, neural, reductions, selection
from cuops.primitives.losses import (
    HINGE_EMBEDDING,
    MARGIN_RANKING,
    MULTI_MARGIN,
    Loss,
    MultiMarginOptions,
    PairwiseOptions,
)
from cuops.primitives.primitive import AnyPrimitive
from cuops.problems.indices import complain_of_indices
from cuops.runtime.arguments import Value, host_array
from cuops.tracing import fuse

# The function that gives a pairwise loss, and the one that gives its gradients.
_Functions = tuple[Callable[..., Any], Callable[..., Any]]
_PAIRWISE: dict[Loss[PairwiseOptions], _Functions] = {
    MARGIN_RANKING: (losses.margin_ranking_loss, losses.margin_ranking_loss_backward),
    HINGE_EMBEDDING: (losses.hinge_embedding_loss, losses.hinge_embedding_loss_backward),
}


def _pairwise(functions: _Functions, dy: Any, inputs: tuple[Any, ...], working: Any) -> tuple[Any, list[Any]]:
    *scores, y, margin = inputs
    widened = [copies.astype(score, working, copy=False) if is_chunked(score) else score for score in scores]
    sample = np.empty(0, working)
    loss = on_blocks(_pairwise_block, functions, margin, None, *widened, y, samples=sample)
    gradients = []
    for score, slopes in zip(
        scores,
        on_blocks(_pairwise_block, functions, margin, dy, *widened, y, samples=(sample,) * len(scores)),
        strict=True,
    ):
        shape = (1,) * (slopes.ndim - np.ndim(score)) + np.shape(score)
        spread = tuple(axis for axis, extent in enumerate(shape) if extent != slopes.shape[axis])
        gradients.append(reshaped(reductions.sum(slopes, spread, keepdims=True), np.shape(score)) if spread else slopes)
    return loss, gradients


def _pairwise_block(functions: _Functions, margin: float, dy: Any, *operands: Any) -> Any:
    """With `dy`, the gradients, each of the whole block's shape."""
    if dy is None:
        return functions[0](*operands, margin=margin, reduction="none")
    shape = np.broadcast_shapes(*map(np.shape, operands))
    spread = [np.broadcast_to(own, shape) if np.ndim(own) else own for own in operands]
    gradients = functions[1](dy, *spread, margin=margin, reduction="none")
    return tuple(np.broadcast_to(own, shape) for own in (gradients if isinstance(gradients, tuple) else (gradients,)))


def _multi_margin(dy: Any, inputs: tuple[Any, ...], options: MultiMarginOptions, working: Any) -> tuple[Any, list[Any]]:
    x, target, weight, margin = map(chunked, inputs)
    x, (p, _, check) = copies.astype(x, working, copy=False), options
    if x.numblocks[-1] > 1:
        return _multi_margin_across_chunks(dy, x, target, weight, margin, p, check)
    rows, classes = tuple(range(x.ndim - 1)), (x.ndim - 1,)
    common = (
        x,
        rows + classes,
        reshaped(target, x.shape[:-1]),
        rows,
        *((None, None) if weight is None else (weight.rechunk(-1), classes)),
    )
    named = {"p": p, "margin": margin, "check": check}
    loss = da.blockwise(
        _multi_margin_block, rows, None, None, *common, concatenate=True, meta=meta_like(x, len(rows), working), **named
    )
    upstream = (
        (reshaped(chunked(dy), x.shape[:-1]), rows) if np.ndim(dy) else (chunked(dy), () if is_chunked(dy) else None)
    )
    gradient = da.blockwise(
        _multi_margin_block, rows + classes, *upstream, *common, meta=meta_like(x, x.ndim, working), **named
    )
    return reshaped(loss, target.shape), [gradient]


def _multi_margin_block(dy: Any, x: Any, target: Any, weight: Any, **options: Any) -> Any:
    target = target if np.ndim(target) or not isinstance(target, np.generic) else np.asarray(target)
    if dy is None:
        return losses.multi_margin_loss(x, target, weight=weight, reduction="none", **options)
    return losses.multi_margin_loss_backward(dy, x, target, weight=weight, reduction="none", **options)


def _multi_margin_across_chunks(
    dy: Any, x: Any, target: Any, weight: Any, margin: Any, p: int, check: bool
) -> tuple[Any, list[Any]]:
    """The kernel needs whole rows, so rows that span chunks are spelled as maps and sums."""
    axes, count = tuple(range(x.ndim)), x.shape[-1]
    indexed = (x, axes, reshaped(target, x.shape[:-1]), axes[:-1], da.arange(count, chunks=x.chunks[-1:]), axes[-1:])
    meta = meta_like(x, x.ndim, dtypes.BOOL)
    is_target = da.blockwise(_is_target, axes, *indexed, count=count, check=check, meta=meta)
    dy = reshaped(chunked(dy), (*x.shape[:-1], 1)) if np.ndim(dy) else dy
    dy, weight, margin = (
        copies.astype(own, x.dtype, copy=False) if is_chunked(own) else float(own)
        for own in (dy, 1 if weight is None else weight, margin)
    )
    loss, gradient = _hinges(dy, x, is_target, weight, margin, p)
    return reshaped(loss, target.shape), [gradient]


def _is_target(x: Any, target: Any, classes: Any, count: int, check: bool) -> Any:
    target = host_array(target)
    if check:
        complain_of_indices("multi_margin_loss: target", target, (target < 0) | (target >= count), count, "classes")
    return comparison.equal(beside(x, target[..., None]), beside(x, classes))


@fuse(static="p")
def _hinges(dy: Any, x: Any, is_target: Any, weight: Any, margin: Any, p: int) -> tuple[Any, Any]:
    def at_target(values: Any) -> Any:
        return selection.where(is_target, values, 0).sum(-1, keepdims=True, dtype=x.dtype)

    # A row whose target is no class gives NaN.
    scale = selection.where(is_target.any(-1, keepdims=True), at_target(weight) / x.shape[-1], math.nan)
    hinges = selection.where(is_target, 0, neural.relu(margin - at_target(x) + x))
    slopes = 2 * hinges if p == 2 else selection.where(hinges > 0, 1, hinges)
    gradient = selection.where(is_target, -slopes.sum(-1, keepdims=True), slopes) * (scale * dy)
    return (hinges * hinges if p == 2 else hinges).sum(-1, keepdims=True) * scale, gradient


def _loss(
    declared: Loss[Any], primitive: AnyPrimitive, options: Any, inputs: tuple[Any, ...], samples: Sequence[Value]
) -> Any:
    """Both the loss and the gradients are laid out; Dask computes only what is returned."""
    is_backward, dtype = primitive is declared.backward, samples[0].dtype
    dy, inputs = (inputs[0], inputs[1:]) if is_backward else (1.0, inputs)
    if declared is MULTI_MARGIN:
        reduction, (each, gradients) = options.reduction, _multi_margin(dy, inputs, options, dtypes.computed(dtype))
    else:
        reduction, (each, gradients) = (
            options.reduction,
            _pairwise(_PAIRWISE[declared], dy, inputs, dtypes.computed(dtype)),
        )
    if reduction == "mean":
        gradients = [arithmetic.divide(own, max(math.prod(each.shape), 1)) for own in gradients]
    loss = each if reduction == "none" else reductions.mean(each) if reduction == "mean" else reductions.sum(each)
    wanted = gradients if is_backward else [loss] if primitive is declared.forward else [loss, *gradients]
    results = tuple(copies.astype(own, dtype, copy=False) for own in wanted)
    return results[0] if len(results) == 1 else results


_LOSSES: list[Loss[Any]] = [*_PAIRWISE, MULTI_MARGIN]
RULES: dict[AnyPrimitive, Rule] = {
    form: functools.partial(_loss, declared) for declared in _LOSSES for form in declared
}
