"""The losses of Dask arrays: each chunk gives unreduced losses or gradients, and those are then summed."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from cuops import dtypes
from cuops.dask.blocks import chunked, is_chunked, meta_like, on_blocks, rechunked, reshaped
from cuops.functions import arithmetic, copies, losses, reductions
from cuops.ops.program_op import ProgramOp

_NAMES = ("margin_ranking_loss", "hinge_embedding_loss", "multi_margin_loss")


def _pairwise(name: str, dy: Any, inputs: tuple[Any, ...], working: Any) -> tuple[Any, list[Any]]:
    *scores, y, margin = inputs
    widened = [copies.astype(score, working, copy=False) if is_chunked(score) else score for score in scores]
    sample = np.empty(0, working)
    loss = on_blocks(_pairwise_block, name, margin, None, *widened, y, samples=sample)
    gradients = []
    for score, slopes in zip(
        scores, on_blocks(_pairwise_block, name, margin, dy, *widened, y, samples=(sample,) * len(scores)), strict=True
    ):
        shape = (1,) * (slopes.ndim - np.ndim(score)) + np.shape(score)
        spread = tuple(axis for axis, extent in enumerate(shape) if extent != slopes.shape[axis])
        gradients.append(reshaped(reductions.sum(slopes, spread, keepdims=True), np.shape(score)) if spread else slopes)
    return loss, gradients


def _pairwise_block(name: str, margin: float, dy: Any, *operands: Any) -> Any:
    """With `dy`, the gradients, each of the whole block's shape."""
    if dy is None:
        return getattr(losses, name)(*operands, margin=margin, reduction="none")
    shape = np.broadcast_shapes(*map(np.shape, operands))
    spread = [np.broadcast_to(own, shape) if np.ndim(own) else own for own in operands]
    gradients = getattr(losses, f"{name}_backward")(dy, *spread, margin=margin, reduction="none")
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


def _loss(op: ProgramOp, inputs: tuple[Any, ...], options: tuple[Any, ...], samples: Any) -> Any:
    """Both the loss and the gradients are laid out; Dask computes only what is returned."""
    name = next(own for own in _NAMES if op.name.startswith(own))
    is_backward, dtype = op.name.endswith("_backward"), samples[0].dtype
    dy, inputs = (inputs[0], inputs[1:]) if is_backward else (1.0, inputs)
    if name == "multi_margin_loss":
        reduction, (each, gradients) = options[1], _multi_margin(dy, inputs, options, dtypes.computed(dtype))
    else:
        reduction, (each, gradients) = options[0], _pairwise(name, dy, inputs, dtypes.computed(dtype))
    if reduction == "mean":
        gradients = [arithmetic.divide(own, max(math.prod(each.shape), 1)) for own in gradients]
    loss = each if reduction == "none" else getattr(reductions, reduction)(each)
    wanted = gradients if is_backward else [loss] if op.name == name else [loss, *gradients]
    results = tuple(copies.astype(own, dtype, copy=False) for own in wanted)
    return results[0] if len(results) == 1 else results


RULES: dict[str, Callable[..., Any]] = {
    name + form: _loss for name in _NAMES for form in ("", "_backward", "_and_grad")
}
