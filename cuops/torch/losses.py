"""The margin losses. Gradients flow to the scores, and not to labels or class weights."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cuops.functions import arithmetic, losses
from cuops.torch.library import Tensor, operator, result_dtype


def _loss(
    name: str, arguments: str, scores: int, call: Callable[..., Any], shape_of: Callable[..., Sequence[int]]
) -> Any:
    """``call(function, *arguments)`` spells them for cuops. The first `scores` have gradients; the last reduces."""

    def dtype_of(given: Sequence[Any]) -> Any:
        dtype = result_dtype(arithmetic.maximum, given[0], given[scores - 1])
        return dtype if dtype.is_floating_point else torch.float64

    def fake(*given: Any) -> Tensor:
        return given[0].new_empty(shape_of(*given) if given[-1] == "none" else (), dtype=dtype_of(given))

    def gradients(dy: Tensor, *given: Any) -> Any:
        return call(lambda *rest, **options: getattr(losses, f"{name}_backward")(dy, *rest, **options), *given)

    def fake_gradients(dy: Tensor, *given: Any) -> Any:
        found = tuple(score.new_empty(score.shape, dtype=dtype_of(given)) for score in given[:scores])
        return found if scores > 1 else found[0]

    returns = "(Tensor, Tensor)" if scores > 1 else "Tensor"
    backward = operator(f"{name}_backward", f"(Tensor dy, {arguments}) -> {returns}", gradients, fake_gradients)
    return operator(
        name,
        f"({arguments}) -> Tensor",
        lambda *given: call(getattr(losses, name), *given),
        fake,
        backward if scores > 1 else lambda *given: (backward(*given),),
    )


def _pairwise(function: Callable[..., Any], *given: Any) -> Any:
    return function(*given[:-2], margin=given[-2], reduction=given[-1])


def _broadcast_shape(*given: Any) -> Any:
    return torch.broadcast_shapes(*(tensor.shape for tensor in given[:-2]))


def _multi(function: Callable[..., Any], x: Tensor, target: Tensor, *given: Any) -> Any:
    return function(x, target, **dict(zip(("weight", "p", "margin", "check", "reduction"), given, strict=True)))


_RANKING = _loss(
    "margin_ranking_loss", "Tensor x1, Tensor x2, Tensor y, float margin, str reduction", 2, _pairwise, _broadcast_shape
)
_HINGE = _loss(
    "hinge_embedding_loss", "Tensor x, Tensor y, float margin, str reduction", 1, _pairwise, _broadcast_shape
)
_MULTI = _loss(
    "multi_margin_loss",
    "Tensor x, Tensor target, Tensor? weight, int p, float margin, bool check, str reduction",
    1,
    _multi,
    lambda x, target, *_: target.shape,
)


def margin_ranking_loss(x1: Tensor, x2: Tensor, y: Tensor, *, margin: float = 0.0, reduction: str = "mean") -> Tensor:
    """As `cuops.margin_ranking_loss`."""
    return _RANKING(x1, x2, y, margin, reduction)


def hinge_embedding_loss(x: Tensor, y: Tensor, *, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """As `cuops.hinge_embedding_loss`."""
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
    """As `cuops.multi_margin_loss`."""
    return _MULTI(x, target, weight, p, margin, check, reduction)
