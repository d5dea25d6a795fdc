"""Losses. Each has a `_backward`, and an `_and_grad` that gives both from one pass.

`reduction` is "mean", "sum" or "none". Results have the float dtype of the scores, and gradients their
shapes. The slope exactly at a hinge is 0, NaN reaches the loss and the gradient, and an empty batch has
sum 0 and mean NaN. The upstream gradient `dy` is a scalar, or has the loss's shape.
"""

from typing import Literal, TypeAlias

from cuops.backends import Array, CallersArray
from cuops.functions.factory import calls, public
from cuops.primitives.cross_entropy import CROSS_ENTROPY, CrossEntropyOptions
from cuops.primitives.losses import HINGE_EMBEDDING, MARGIN_RANKING, MULTI_MARGIN, MultiMarginOptions, PairwiseOptions

__all__ = [
    "cross_entropy",
    "cross_entropy_and_grad",
    "cross_entropy_backward",
    "hinge_embedding_loss",
    "hinge_embedding_loss_and_grad",
    "hinge_embedding_loss_backward",
    "margin_ranking_loss",
    "margin_ranking_loss_and_grad",
    "margin_ranking_loss_backward",
    "multi_margin_loss",
    "multi_margin_loss_and_grad",
    "multi_margin_loss_backward",
]

LossReduction: TypeAlias = Literal["mean", "sum", "none"]


@calls(MARGIN_RANKING.forward)
@public
def margin_ranking_loss(
    x1: Array, x2: Array, y: Array | float, *, margin: float = 0.0, reduction: LossReduction = "mean"
) -> CallersArray:
    """Return ``max(0, -y * (x1 - x2) + margin)``, broadcast and then reduced."""
    return MARGIN_RANKING.forward.call(PairwiseOptions(reduction), x1, x2, y, margin)


@calls(MARGIN_RANKING.backward)
@public
def margin_ranking_loss_backward(
    dy: Array | float, x1: Array, x2: Array, y: Array | float, *, margin: float = 0.0, reduction: LossReduction = "mean"
) -> tuple[CallersArray, CallersArray]:
    """Return ``(dx1, dx2)``, given the gradient `dy` of `margin_ranking_loss`."""
    dx1, dx2 = MARGIN_RANKING.backward.call(PairwiseOptions(reduction), dy, x1, x2, y, margin)
    return dx1, dx2


@calls(MARGIN_RANKING.and_grad)
@public
def margin_ranking_loss_and_grad(
    x1: Array, x2: Array, y: Array | float, *, margin: float = 0.0, reduction: LossReduction = "mean"
) -> tuple[CallersArray, tuple[CallersArray, CallersArray]]:
    """Return ``(loss, (dx1, dx2))`` of `margin_ranking_loss`, for ``dy = 1``."""
    loss, dx1, dx2 = MARGIN_RANKING.and_grad.call(PairwiseOptions(reduction), x1, x2, y, margin)
    return loss, (dx1, dx2)


@calls(HINGE_EMBEDDING.forward)
@public
def hinge_embedding_loss(
    x: Array, y: Array | float, *, margin: float = 1.0, reduction: LossReduction = "mean"
) -> CallersArray:
    """Return `x` where ``y > 0`` and ``max(0, margin - x)`` elsewhere, broadcast and then reduced."""
    return HINGE_EMBEDDING.forward.call(PairwiseOptions(reduction), x, y, margin)


@calls(HINGE_EMBEDDING.backward)
@public
def hinge_embedding_loss_backward(
    dy: Array | float, x: Array, y: Array | float, *, margin: float = 1.0, reduction: LossReduction = "mean"
) -> CallersArray:
    """Return `dx`, given the gradient `dy` of `hinge_embedding_loss`."""
    return HINGE_EMBEDDING.backward.call(PairwiseOptions(reduction), dy, x, y, margin)


@calls(HINGE_EMBEDDING.and_grad)
@public
def hinge_embedding_loss_and_grad(
    x: Array, y: Array | float, *, margin: float = 1.0, reduction: LossReduction = "mean"
) -> tuple[CallersArray, CallersArray]:
    """Return ``(loss, dx)`` of `hinge_embedding_loss`, for ``dy = 1``."""
    loss, dx = HINGE_EMBEDDING.and_grad.call(PairwiseOptions(reduction), x, y, margin)
    return loss, dx


@calls(MULTI_MARGIN.forward)
@public
def multi_margin_loss(
    x: Array,
    target: Array,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: LossReduction = "mean",
    check: bool = True,
) -> CallersArray:
    """Return the multi-class hinge loss of each row of `x`, then reduced. `p` is 1 or 2.

    For a row with target `t` it is ``weight[t] * sum(max(0, margin - x[t] + x[j]) ** p for j != t)``,
    over the class count. With `check`, a target that is no class raises IndexError. Without it, the
    call does not wait for the device, and such a row gives NaN.
    """
    return MULTI_MARGIN.forward.call(MultiMarginOptions(p, reduction, check), x, target, weight, margin)


@calls(MULTI_MARGIN.backward)
@public
def multi_margin_loss_backward(
    dy: Array | float,
    x: Array,
    target: Array,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: LossReduction = "mean",
    check: bool = True,
) -> CallersArray:
    """Return `dx`, given the gradient `dy` of `multi_margin_loss`."""
    return MULTI_MARGIN.backward.call(MultiMarginOptions(p, reduction, check), dy, x, target, weight, margin)


@calls(MULTI_MARGIN.and_grad)
@public
def multi_margin_loss_and_grad(
    x: Array,
    target: Array,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: LossReduction = "mean",
    check: bool = True,
) -> tuple[CallersArray, CallersArray]:
    """Return ``(loss, dx)`` of `multi_margin_loss`, for ``dy = 1``."""
    loss, dx = MULTI_MARGIN.and_grad.call(MultiMarginOptions(p, reduction, check), x, target, weight, margin)
    return loss, dx


@calls(CROSS_ENTROPY.forward)
def cross_entropy(
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: LossReduction = "mean",
    check: bool = True,
) -> CallersArray:
    """Return ``-log_softmax(logits)`` at each row's target, reduced. Classes are on the last axis.

    `target` has a class for each row, or probabilities in the shape of `logits`. A row whose class is `ignore_index`
    counts for nothing. `weight` has a factor for each class, and the mean divides by the sum of the targets' factors.
    `label_smoothing` is the share of each target that is spread over all classes. With `check`, a target that is no
    class raises IndexError. Without it, the call does not wait for the device, and that row gives NaN.
    """
    return CROSS_ENTROPY.forward.call(
        CrossEntropyOptions(ignore_index, label_smoothing, reduction, check), logits, target, weight
    )


@calls(CROSS_ENTROPY.backward)
def cross_entropy_backward(
    dy: Array | float,
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: LossReduction = "mean",
    check: bool = True,
) -> CallersArray:
    """Return the gradient of `logits`, given the gradient `dy` of `cross_entropy`."""
    return CROSS_ENTROPY.backward.call(
        CrossEntropyOptions(ignore_index, label_smoothing, reduction, check), dy, logits, target, weight
    )


@calls(CROSS_ENTROPY.and_grad)
def cross_entropy_and_grad(
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: LossReduction = "mean",
    check: bool = True,
) -> tuple[CallersArray, CallersArray]:
    """Return ``(loss, dlogits)`` of `cross_entropy`, for ``dy = 1``. The probabilities are never written out."""
    loss, gradient = CROSS_ENTROPY.and_grad.call(
        CrossEntropyOptions(ignore_index, label_smoothing, reduction, check), logits, target, weight
    )
    return loss, gradient
