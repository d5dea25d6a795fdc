"""Losses. Each has a `_backward`, and an `_and_grad` that gives both from one pass.

`reduction` is "mean", "sum" or "none". Results have the float dtype of the scores, and gradients their
shapes. The slope exactly at a hinge is 0, NaN reaches the loss and the gradient, and an empty batch has
sum 0 and mean NaN. The upstream gradient `dy` is a scalar, or has the loss's shape.
"""

from typing import Any, Literal, TypeAlias

from cuops.backends import Array
from cuops.functions.factory import public
from cuops.ops.program_op import ProgramOp
from cuops.primitives.cross_entropy import CROSS_ENTROPY
from cuops.primitives.losses import HINGE_EMBEDDING, MARGIN_RANKING, MULTI_MARGIN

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

Reduction: TypeAlias = Literal["mean", "sum", "none"]

_RANKING, _RANKING_BACKWARD, _RANKING_AND_GRAD = map(ProgramOp, MARGIN_RANKING)
_HINGE, _HINGE_BACKWARD, _HINGE_AND_GRAD = map(ProgramOp, HINGE_EMBEDDING)
_ENTROPY, _ENTROPY_BACKWARD, _ENTROPY_AND_GRAD = map(ProgramOp, CROSS_ENTROPY)
_MULTI, _MULTI_BACKWARD, _MULTI_AND_GRAD = map(ProgramOp, MULTI_MARGIN)


@public
def margin_ranking_loss(x1: Array, x2: Array, y: Any, *, margin: float = 0.0, reduction: Reduction = "mean") -> Array:
    """Return ``max(0, -y * (x1 - x2) + margin)``, broadcast and then reduced."""
    return _RANKING.run((x1, x2, y, margin), (reduction,))


@public
def margin_ranking_loss_backward(
    dy: Any, x1: Array, x2: Array, y: Any, *, margin: float = 0.0, reduction: Reduction = "mean"
) -> tuple[Array, Array]:
    """Return ``(dx1, dx2)``, given the gradient `dy` of `margin_ranking_loss`."""
    dx1, dx2 = _RANKING_BACKWARD.run((dy, x1, x2, y, margin), (reduction,))
    return dx1, dx2


@public
def margin_ranking_loss_and_grad(
    x1: Array, x2: Array, y: Any, *, margin: float = 0.0, reduction: Reduction = "mean"
) -> tuple[Array, tuple[Array, Array]]:
    """Return ``(loss, (dx1, dx2))`` of `margin_ranking_loss`, for ``dy = 1``."""
    loss, dx1, dx2 = _RANKING_AND_GRAD.run((x1, x2, y, margin), (reduction,))
    return loss, (dx1, dx2)


@public
def hinge_embedding_loss(x: Array, y: Any, *, margin: float = 1.0, reduction: Reduction = "mean") -> Array:
    """Return `x` where ``y > 0`` and ``max(0, margin - x)`` elsewhere, broadcast and then reduced."""
    return _HINGE.run((x, y, margin), (reduction,))


@public
def hinge_embedding_loss_backward(
    dy: Any, x: Array, y: Any, *, margin: float = 1.0, reduction: Reduction = "mean"
) -> Array:
    """Return `dx`, given the gradient `dy` of `hinge_embedding_loss`."""
    return _HINGE_BACKWARD.run((dy, x, y, margin), (reduction,))


@public
def hinge_embedding_loss_and_grad(
    x: Array, y: Any, *, margin: float = 1.0, reduction: Reduction = "mean"
) -> tuple[Array, Array]:
    """Return ``(loss, dx)`` of `hinge_embedding_loss`, for ``dy = 1``."""
    loss, dx = _HINGE_AND_GRAD.run((x, y, margin), (reduction,))
    return loss, dx


@public
def multi_margin_loss(
    x: Array,
    target: Array,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: Reduction = "mean",
    check: bool = True,
) -> Array:
    """Return the multi-class hinge loss of each row of `x`, then reduced. `p` is 1 or 2.

    For a row with target `t` it is ``weight[t] * sum(max(0, margin - x[t] + x[j]) ** p for j != t)``,
    over the class count. With `check`, a target that is no class raises IndexError. Without it, the
    call does not wait for the device, and such a row gives NaN.
    """
    return _MULTI.run((x, target, weight, margin), (p, reduction, check))


@public
def multi_margin_loss_backward(
    dy: Any,
    x: Array,
    target: Array,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: Reduction = "mean",
    check: bool = True,
) -> Array:
    """Return `dx`, given the gradient `dy` of `multi_margin_loss`."""
    return _MULTI_BACKWARD.run((dy, x, target, weight, margin), (p, reduction, check))


@public
def multi_margin_loss_and_grad(
    x: Array,
    target: Array,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: Reduction = "mean",
    check: bool = True,
) -> tuple[Array, Array]:
    """Return ``(loss, dx)`` of `multi_margin_loss`, for ``dy = 1``."""
    loss, dx = _MULTI_AND_GRAD.run((x, target, weight, margin), (p, reduction, check))
    return loss, dx


def cross_entropy(
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    check: bool = True,
) -> Array:
    """Return ``-log_softmax(logits)`` at each row's target, reduced. Classes are on the last axis.

    `target` has a class for each row, or probabilities in the shape of `logits`. A row whose class is `ignore_index`
    counts for nothing. `weight` has a factor for each class, and the mean divides by the sum of the targets' factors.
    `label_smoothing` is the share of each target that is spread over all classes. With `check`, a target that is no
    class raises IndexError. Without it, the call does not wait for the device, and that row gives NaN.
    """
    return _ENTROPY.run((logits, target, weight), (ignore_index, label_smoothing, reduction, check))


def cross_entropy_backward(
    dy: Array | float,
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    check: bool = True,
) -> Array:
    """Return the gradient of `logits`, given the gradient `dy` of `cross_entropy`."""
    return _ENTROPY_BACKWARD.run((dy, logits, target, weight), (ignore_index, label_smoothing, reduction, check))


def cross_entropy_and_grad(
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    check: bool = True,
) -> tuple[Array, Array]:
    """Return ``(loss, dlogits)`` of `cross_entropy`, for ``dy = 1``. The probabilities are never written out."""
    loss, gradient = _ENTROPY_AND_GRAD.run((logits, target, weight), (ignore_index, label_smoothing, reduction, check))
    return loss, gradient
