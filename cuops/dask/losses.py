"""The losses of Dask arrays: each chunk gives unreduced losses or gradients, and those are then summed."""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from cuops import dtypes
from cuops.compiler.lower.losses import HINGE_EMBEDDING, MARGIN_RANKING, MULTI_MARGIN, Loss
from cuops.compiler.operation import Operation
from cuops.dask.blocks import chunked, is_chunked, meta_like, on_blocks, rechunked, reshaped
from cuops.functions import arithmetic, copies, losses, reductions
from cuops.ops.program_op import ProgramOp

# The function that gives a pairwise loss, and the one that gives its gradients.
_Functions = tuple[Callable[..., Any], Callable[..., Any]]
_PAIRWISE: dict[Loss, _Functions] = {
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


def _multi_margin(dy: Any, inputs: tuple[Any, ...], options: tuple[Any, ...], working: Any) -> tuple[Any, list[Any]]:
    x, target, weight, margin = map(chunked, inputs)
    x, (p, _, check) = rechunked(copies.astype(x, working, copy=False), {x.ndim - 1: -1}), options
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


def _loss(declared: Loss, op: ProgramOp, inputs: tuple[Any, ...], options: tuple[Any, ...], samples: Any) -> Any:
    """Both the loss and the gradients are laid out; Dask computes only what is returned."""
    is_backward, dtype = op.operation is declared.backward, samples[0].dtype
    dy, inputs = (inputs[0], inputs[1:]) if is_backward else (1.0, inputs)
    if declared is MULTI_MARGIN:
        reduction, (each, gradients) = options[1], _multi_margin(dy, inputs, options, dtypes.computed(dtype))
    else:
        reduction, (each, gradients) = options[0], _pairwise(_PAIRWISE[declared], dy, inputs, dtypes.computed(dtype))
    if reduction == "mean":
        gradients = [arithmetic.divide(own, max(math.prod(each.shape), 1)) for own in gradients]
    loss = each if reduction == "none" else reductions.mean(each) if reduction == "mean" else reductions.sum(each)
    wanted = gradients if is_backward else [loss] if op.operation is declared.forward else [loss, *gradients]
    results = tuple(copies.astype(own, dtype, copy=False) for own in wanted)
    return results[0] if len(results) == 1 else results


RULES: dict[Operation, Callable[..., Any]] = {
    form: functools.partial(_loss, declared) for declared in (*_PAIRWISE, MULTI_MARGIN) for form in declared
}
