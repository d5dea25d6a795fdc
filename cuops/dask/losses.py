"""The losses of Dask arrays: each chunk gives unreduced losses or gradients, and those are then summed."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import dask.array as da
import numpy as np

from cuops import dtypes
from cuops.backends import Array
from cuops.dask.blocks import DaskArray, Rule, beside, chunked, is_chunked, meta_like, on_blocks, reshaped
from cuops.dtypes import DType
from cuops.functions import arithmetic, comparison, copies, neural, reductions, selection
from cuops.functions.factory import Operand
from cuops.primitives.losses import HINGE_EMBEDDING, MARGIN_RANKING, MULTI_MARGIN, MultiMarginOptions, PairwiseOptions
from cuops.primitives.primitive import AnyPrimitive, WithOptions
from cuops.problems.indices import complain_of_indices
from cuops.runtime.arguments import host_array
from cuops.runtime.foreign import leaves
from cuops.tracing import fuse

_LossOptions: TypeAlias = PairwiseOptions | MultiMarginOptions
_LossesAndGradients: TypeAlias = tuple[DaskArray, list[DaskArray]]


def _pairwise(
    forward: AnyPrimitive, backward: AnyPrimitive, working: DType, dy: Operand, *inputs: Operand
) -> _LossesAndGradients:
    *scores, y, margin = inputs
    widened = [copies.astype(score, working, copy=False) if is_chunked(score) else score for score in scores]
    sample, unreduced = np.empty(0, working), PairwiseOptions("none")
    loss = on_blocks(WithOptions(forward, unreduced), *widened, y, margin, samples=sample)
    of_block = functools.partial(_whole_gradients, WithOptions(backward, unreduced))
    all_slopes, gradients = on_blocks(of_block, margin, dy, *widened, y, samples=(sample,) * len(scores)), []
    for score, slopes in zip(scores, all_slopes, strict=True):
        shape = (1,) * (slopes.ndim - np.ndim(score)) + np.shape(score)
        spread = tuple(axis for axis, extent in enumerate(shape) if extent != slopes.shape[axis])
        gradients.append(reshaped(reductions.sum(slopes, spread, keepdims=True), np.shape(score)) if spread else slopes)
    return loss, gradients


def _whole_gradients(backward: WithOptions[PairwiseOptions], margin: float, dy: Array, *operands: Array) -> object:
    """Each gradient has the whole block's shape."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    spread = [np.broadcast_to(operand, shape) if np.ndim(operand) else operand for operand in operands]
    return tuple(np.broadcast_to(gradient, shape) for gradient in leaves(backward(dy, *spread, margin)))


def _multi_margin(options: MultiMarginOptions, working: DType, dy: Operand, *inputs: Operand) -> _LossesAndGradients:
    x, target, weight, margin = map(chunked, inputs)
    x, (p, _, check) = copies.astype(x, working, copy=False), options
    if x.numblocks[-1] > 1:
        return _multi_margin_across_chunks(dy, x, target, weight, margin, p, check)
    rows, classes = tuple(range(x.ndim - 1)), (x.ndim - 1,)
    weights = (None, None) if weight is None else (weight.rechunk(-1), classes)
    common = (x, rows + classes, reshaped(target, x.shape[:-1]), rows, *weights)
    on_rows = functools.partial(da.blockwise, _multi_margin_block, p=p, margin=margin, check=check)
    loss = on_rows(rows, None, None, *common, concatenate=True, meta=meta_like(x, len(rows), working))
    upstream = (
        (reshaped(chunked(dy), x.shape[:-1]), rows) if np.ndim(dy) else (chunked(dy), () if is_chunked(dy) else None)
    )
    gradient = on_rows(rows + classes, *upstream, *common, meta=meta_like(x, x.ndim, working))
    return reshaped(loss, target.shape), [gradient]


def _multi_margin_block(dy: Array, x: Array, target: Array, weight: Array, p: int, margin: float, check: bool) -> Array:
    options = MultiMarginOptions(p, "none", check)
    operands = x, np.asarray(target) if isinstance(target, np.generic) else target, weight, margin
    if dy is None:
        return MULTI_MARGIN.forward.call(options, *operands)
    return MULTI_MARGIN.backward.call(options, dy, *operands)


def _multi_margin_across_chunks(
    dy: Array, x: DaskArray, target: DaskArray, weight: Array, margin: Array, p: int, check: bool
) -> _LossesAndGradients:
    """The kernel needs whole rows, so rows that span chunks are spelled as maps and sums."""
    axes, count = tuple(range(x.ndim)), x.shape[-1]
    indexed = (x, axes, reshaped(target, x.shape[:-1]), axes[:-1], da.arange(count, chunks=x.chunks[-1:]), axes[-1:])
    meta = meta_like(x, x.ndim, dtypes.BOOL)
    is_target = da.blockwise(_is_target, axes, *indexed, count=count, check=check, meta=meta)
    dy = reshaped(chunked(dy), (*x.shape[:-1], 1)) if np.ndim(dy) else dy
    dy, weight, margin = (
        copies.astype(factor, x.dtype, copy=False) if is_chunked(factor) else float(factor)
        for factor in (dy, 1 if weight is None else weight, margin)
    )
    loss, gradient = _hinges(dy, x, is_target, weight, margin, p)
    return reshaped(loss, target.shape), [gradient]


def _is_target(x: Array, target: Array, classes: Array, count: int, check: bool) -> Array:
    target = host_array(target)
    if check:
        complain_of_indices("multi_margin_loss: target", target, (target < 0) | (target >= count), count, "classes")
    return comparison.equal(beside(x, target[..., None]), beside(x, classes))


@fuse(static="p")
def _hinges(dy: Array, x: Array, is_target: Array, weight: Array, margin: Array, p: int) -> tuple[Array, Array]:
    def at_target(values: Array) -> Array:
        return selection.where(is_target, values, 0).sum(-1, keepdims=True, dtype=x.dtype)

    # A row whose target is no class gives NaN.
    scale = selection.where(is_target.any(-1, keepdims=True), at_target(weight) / x.shape[-1], math.nan)
    hinges = selection.where(is_target, 0, neural.relu(margin - at_target(x) + x))
    slopes = 2 * hinges if p == 2 else selection.where(hinges > 0, 1, hinges)
    gradient = selection.where(is_target, -slopes.sum(-1, keepdims=True), slopes) * (scale * dy)
    return (hinges * hinges if p == 2 else hinges).sum(-1, keepdims=True) * scale, gradient


def _loss(
    forms: Sequence[AnyPrimitive], primitive: AnyPrimitive, options: _LossOptions, dtype: DType, *inputs: Operand
) -> object:
    """Both the loss and the gradients are laid out; Dask computes only what is returned."""
    forward, backward, _ = forms
    is_backward, reduction, working = primitive is backward, options.reduction, dtypes.computed(dtype)
    with_dy = inputs if is_backward else (1.0, *inputs)
    if isinstance(options, MultiMarginOptions):
        each, gradients = _multi_margin(options, working, *with_dy)
    else:
        each, gradients = _pairwise(forward, backward, working, *with_dy)
    if reduction == "mean":
        gradients = [arithmetic.divide(gradient, max(math.prod(each.shape), 1)) for gradient in gradients]
    loss = each if reduction == "none" else reductions.mean(each) if reduction == "mean" else reductions.sum(each)
    wanted = gradients if is_backward else [loss] if primitive is forward else [loss, *gradients]
    results = tuple(copies.astype(result, dtype, copy=False) for result in wanted)
    return results[0] if len(results) == 1 else results


_LOSSES: list[Sequence[AnyPrimitive]] = [MARGIN_RANKING, HINGE_EMBEDDING, MULTI_MARGIN]
RULES: dict[AnyPrimitive, Rule] = {form: functools.partial(_loss, forms) for forms in _LOSSES for form in forms}
