"""The losses. The gradients of their scores come from cuops' backward functions."""

import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch

from cuops.functions import arithmetic, losses
from cuops.torch.operator import (
    Argument,
    Gradient,
    Tensor,
    TorchFunction,
    TorchOperator,
    floats_like,
    result_dtype,
    slopes_of,
)
from cuops.torch.rows import log_softmax

__all__ = ["cross_entropy", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss"]


def _loss(
    function: TorchFunction,
    arguments: str,
    shape_of: Callable[..., Sequence[int]],
    of_others: Callable[..., Sequence[Gradient]],
    formula: TorchFunction,
    *,
    scores: int = 1,
    autocast_like: str = "",
) -> TorchOperator:
    """The first arguments are the `scores`, and the last is the reduction. `of_others` has the next ones' gradients.

    `formula` is the loss in PyTorch's own operations, from which second derivatives come.
    """

    def empty(given: Sequence[Argument], shape: Sequence[int]) -> Tensor:
        dtype = result_dtype(arithmetic.maximum, given[0], given[scores - 1])
        return floats_like(given[0].new_empty(0, dtype=dtype), shape)

    def gradients_like(dy: Tensor, *given: Argument) -> Argument:
        found = tuple(empty(given, score.shape) for score in given[:scores])
        return found if scores > 1 else found[0]

    backward = getattr(losses, f"{function.__name__}_backward")

    def by_formula(dy: Tensor, *given: Argument) -> Argument:
        loss, pullback = torch.func.vjp(lambda *first: formula(*first, *given[scores:]), *given[:scores])
        return pullback(dy.to(loss.dtype))

    second = slopes_of(by_formula, scores)
    of_scores = TorchOperator(backward, f"Tensor dy, {arguments}", gradients_like, second, results=scores)

    def gradients(*given: Argument) -> tuple[Gradient, ...]:
        found = of_scores(*given)
        return *(found if scores > 1 else (found,)), *of_others(*given)

    return TorchOperator(
        function,
        arguments,
        lambda *given: empty(given, shape_of(*given) if given[-1] == "none" else ()),
        gradients,
        autocast_like=autocast_like or function.__name__,
    )


def _pairwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """It warns as it runs, as a compiled graph cannot hold a warning."""

    @functools.wraps(function)
    def warning_of_ranks(**named: Argument) -> Tensor:
        shapes = {
            name: tuple(value.shape) for name, value in named.items() if isinstance(value, torch.Tensor) and value.dim()
        }
        if len(set(map(len, shapes.values()))) > 1:
            given = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
            whole = np.broadcast_shapes(*shapes.values())
            message = f"the ranks differ ({given}), so they broadcast to {whole}; give them one shape"
            warnings.warn(f"{function.__name__}: {message}", stacklevel=2)
        return function(**named)

    return warning_of_ranks


def _broadcast_shape(*given: Argument) -> Argument:
    return torch.broadcast_shapes(*(tensor.shape for tensor in given[:-2]))


def _of_signs(dy: Tensor, x1: Tensor, x2: Tensor, y: Tensor, margin: float, reduction: str) -> tuple[Gradient]:
    def gradient() -> Tensor:
        each = torch.where(y * (x2 - x1) + margin <= 0, 0, dy * (x2 - x1))
        return each / each.numel() if reduction == "mean" else each

    return (gradient,)


def _of_probabilities(
    dy: Tensor, logits: Tensor, target: Tensor, weight: Tensor | None, ignored: int, smoothing: float, *rest: Argument
) -> tuple[Gradient]:
    def gradient() -> Tensor:
        each = (smoothing - 1) * dy.unsqueeze(-1) * log_softmax(logits) * (1 if weight is None else weight)
        return each / (each.numel() // each.shape[-1]) if rest[-1] == "mean" else each

    return (gradient,)


def _reduced(each: Tensor, reduction: str) -> Tensor:
    return each if reduction == "none" else getattr(each, reduction)()


def _multi_margin_formula(
    x: Tensor, target: Tensor, weight: Tensor | None, p: int, margin: float, check: bool, reduction: str
) -> Tensor:
    classes = target.long().unsqueeze(-1)
    each = ((margin - x.gather(-1, classes) + x).relu() ** p).scatter(-1, classes, 0).mean(-1)
    return _reduced(each if weight is None else each * weight[classes[..., 0]], reduction)


def _cross_entropy_formula(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignored: int, smoothing: float, check: bool, reduction: str
) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1]).to(torch.promote_types(logits.dtype, torch.float32))
    is_soft, weight = target.is_floating_point(), None if weight is None else weight.detach().to(rows.dtype)
    losses = torch.nn.functional.cross_entropy(
        rows,
        target.reshape(rows.shape).to(rows.dtype) if is_soft else target.reshape(-1).long(),
        weight,
        ignore_index=-100 if is_soft else ignored,
        label_smoothing=smoothing,
        reduction=reduction,
    )
    return losses.reshape(logits.shape[:-1]) if reduction == "none" else losses


_RANKING = _loss(
    _pairwise(losses.margin_ranking_loss),
    "Tensor x1, Tensor x2, Tensor y, float margin, str reduction",
    _broadcast_shape,
    _of_signs,
    lambda x1, x2, y, margin, reduction: _reduced((margin - y * (x1 - x2)).relu(), reduction),
    scores=2,
)
_HINGE = _loss(
    _pairwise(losses.hinge_embedding_loss),
    "Tensor x, Tensor y, float margin, str reduction",
    _broadcast_shape,
    lambda *_: (None,),
    lambda x, y, margin, reduction: _reduced(torch.where(y > 0, x, (margin - x).relu()), reduction),
)
_MULTI = _loss(
    losses.multi_margin_loss,
    "Tensor x, Tensor target, Tensor? weight, int p, float margin, bool check, str reduction",
    lambda x, target, *_: target.shape,
    lambda *_: (None, None),
    _multi_margin_formula,
)
_CROSS_ENTROPY = _loss(
    losses.cross_entropy,
    "Tensor logits, Tensor target, Tensor? weight, int ignore_index, float label_smoothing, bool check, str reduction",
    lambda logits, *_: logits.shape[:-1],
    _of_probabilities,
    _cross_entropy_formula,
    autocast_like="nll_loss",
)


def margin_ranking_loss(x1: Tensor, x2: Tensor, y: Tensor, *, margin: float = 0.0, reduction: str = "mean") -> Tensor:
    """As `cuops.margin_ranking_loss`. Operands of different ranks broadcast, with a warning."""
    return _RANKING(x1, x2, y, margin, reduction)


def hinge_embedding_loss(x: Tensor, y: Tensor, *, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """As `cuops.hinge_embedding_loss`. Operands of different ranks broadcast, with a warning."""
    return _HINGE(x, y, margin, reduction)


def multi_margin_loss(
    x: Tensor,
    target: Tensor,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    check: bool = True,
) -> Tensor:
    """As `cuops.multi_margin_loss`. The class weights get no gradient."""
    return _MULTI(x, target, weight, p, margin, check, reduction)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    check: bool = True,
) -> Tensor:
    """As `cuops.cross_entropy`, so classes are on the last axis. Probabilities as the target have a gradient too."""
    return _CROSS_ENTROPY(logits, target, weight, ignore_index, label_smoothing, check, reduction)
