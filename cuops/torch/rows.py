"""Softmax and the norms."""

import torch

from cuops.functions import norms, ranking
from cuops.torch.operator import Tensor, TorchFunction, TorchOperator, floats_like, slopes_of

__all__ = ["layer_norm", "log_softmax", "rms_norm", "softmax"]


def _softmax(function: TorchFunction, backward: TorchFunction, slopes: TorchFunction) -> TorchOperator:
    gradient = TorchOperator(backward, "Tensor dy, Tensor y, int axis", lambda dy, y, axis: floats_like(y), slopes)
    return TorchOperator(
        function,
        "Tensor x, int axis",
        lambda x, axis: floats_like(x),
        lambda dy, x, axis, y: (gradient(dy, y, axis),),
        unsaved=("x",),
        saves_result=True,
        autocast_like=f"{function.__name__}.int",
    )


def _softmax_second(grad: Tensor, dy: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    along = (grad * y).sum(axis, keepdim=True)
    return y * (grad - along), grad * (dy - (dy * y).sum(axis, keepdim=True)) - dy * along


def _log_softmax_second(grad: Tensor, dy: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    weighted = grad * y.exp()
    return grad - weighted.sum(axis, keepdim=True), -weighted * dy.sum(axis, keepdim=True)


def _norm(function: TorchFunction, backward: TorchFunction, *factors: str) -> TorchOperator:
    def gradients_like(dy: Tensor, x: Tensor, weight: Tensor | None, eps: float) -> tuple[Tensor, ...]:
        return floats_like(x), *(floats_like(x if weight is None else weight, x.shape[-1:]) for _ in factors)

    def formula(dy: Tensor, x: Tensor, weight: Tensor | None, eps: float) -> tuple[Tensor, ...]:
        def centred(rows: Tensor) -> Tensor:
            return rows - rows.mean(-1, keepdim=True) if "bias" in factors else rows

        wide = torch.promote_types(x.dtype, torch.float32)
        dy, x = dy.to(wide), centred(x.to(wide))
        scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
        normed, weighted = x * scale, dy if weight is None else dy * weight
        dx = scale * (centred(weighted) - normed * (weighted * normed).mean(-1, keepdim=True))
        return (dx, (dy * normed).sum_to_size(x.shape[-1:]), dy.sum_to_size(x.shape[-1:]))[:results]

    results, arguments = 1 + len(factors), "Tensor dy, Tensor x, Tensor? weight, float eps"
    gradients = TorchOperator(backward, arguments, gradients_like, slopes_of(formula, results), results=results)
    return TorchOperator(
        function,
        f"Tensor x, {', '.join(f'Tensor? {name}' for name in factors)}, float eps",
        lambda x, *_: floats_like(x),
        lambda dy, x, weight, *rest: gradients(dy, x, weight, rest[-1]),
        unsaved=("bias",),
        autocast_like=function.__name__,
    )


_SOFTMAX = _softmax(ranking.softmax, ranking.softmax_backward, _softmax_second)
_LOG_SOFTMAX = _softmax(ranking.log_softmax, ranking.log_softmax_backward, _log_softmax_second)
_LAYER_NORM = _norm(norms.layer_norm, norms.layer_norm_backward, "weight", "bias")
_RMS_NORM = _norm(norms.rms_norm, norms.rms_norm_backward, "weight")


def softmax(x: Tensor, axis: int = -1, *, dim: int | None = None) -> Tensor:
    """As `cuops.softmax`, along one axis. `dim` is PyTorch's name for it."""
    return _SOFTMAX(x, axis if dim is None else dim)


def log_softmax(x: Tensor, axis: int = -1, *, dim: int | None = None) -> Tensor:
    """As `cuops.log_softmax`, along one axis. `dim` is PyTorch's name for it."""
    return _LOG_SOFTMAX(x, axis if dim is None else dim)


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5) -> Tensor:
    """As `cuops.layer_norm`."""
    if weight is None and bias is not None:
        # The gradient of the bias is rounded to the weight's dtype.
        weight = torch.ones_like(bias)
    return _LAYER_NORM(x, weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6) -> Tensor:
    """As `cuops.rms_norm`."""
    return _RMS_NORM(x, weight, eps)
