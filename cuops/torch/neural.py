"""Activation functions. Their slopes are PyTorch's own kernels, which have second derivatives."""

import inspect
from collections.abc import Callable

import torch

from cuops.functions import arithmetic, neural
from cuops.runtime import torch_internals
from cuops.torch.operator import Argument, Gradient, Tensor, TorchFunction, TorchOperator, result_dtype

__all__ = [
    "elu",
    "gelu",
    "gelu_and_mul",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "mish",
    "prelu",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "silu_and_mul",
    "softplus",
]

_aten = torch_internals.aten()
# The options of NumPy's ufuncs, which an operator does not take.
_OF_UFUNCS = ("out", "where", "dtype", "casting")
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activation(
    function: TorchFunction,
    slope: Callable[..., Tensor],
    *,
    halves: bool = False,
    by_result: bool = False,
    autocast_like: str = "",
) -> Callable[..., Tensor]:
    """It has the cuops function's options. `slope` takes a gradient, `x`, those, and with `by_result` the result."""
    signature, name = inspect.signature(function), function.__name__
    kept = [parameter for parameter in signature.parameters.values() if parameter.name not in _OF_UFUNCS]
    defaults = {parameter.name: parameter.default for parameter in kept[1:]}

    def like(x: Tensor, *_: Argument) -> Tensor:
        shape = (*x.shape[:-1], x.shape[-1] // 2) if halves else x.shape
        return x.new_empty(shape, dtype=result_dtype(function, x))

    arguments = ", ".join(["Tensor x", *(f"{type(default).__name__} {option}" for option, default in defaults.items())])
    operator = TorchOperator(
        function,
        arguments,
        like,
        lambda *given: (slope(*given),),
        unsaved=("x",) if by_result else (),
        saves_result=by_result,
        autocast_like=autocast_like,
        is_elementwise=not halves,
    )

    def call(x: Tensor, /, **options: Argument) -> Tensor:
        for option in options:
            if option not in defaults:
                raise TypeError(f"{name}() got an unexpected keyword argument {option!r}")
        return operator(x, *{**defaults, **options}.values())

    call.__name__ = call.__qualname__ = name
    call.__doc__, call.__dict__["__signature__"] = function.__doc__, inspect.Signature(kept)
    return call


def _silu_slope(grad: Tensor, x: Tensor) -> Tensor:
    """PyTorch's kernel has no derivative of its own."""
    if not torch.is_grad_enabled():
        return _aten.silu_backward(grad, x)
    return grad * (gate := x.sigmoid()) * (1 + x * (1 - gate))


def _mish_slope(grad: Tensor, x: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return _aten.mish_backward(grad, x)
    return grad * ((gate := torch.nn.functional.softplus(x).tanh()) + x * x.sigmoid() * (1 - gate * gate))


def _gelu_slope(grad: Tensor, x: Tensor, approximate: str) -> Tensor:
    return _aten.gelu_backward(grad, x, approximate=approximate)


def _gated(activation: Callable[..., Tensor], slope: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def slopes(grad: Tensor, x: Tensor, *options: Argument) -> Tensor:
        first, gate = x.split(grad.shape[-1], -1) if grad.shape[-1] else (x, x)
        return torch.cat((slope(grad * gate, first, *options), grad * activation(first, *options)), -1)

    return slopes


relu = _activation(neural.relu, lambda grad, x, y: _aten.threshold_backward(grad, y, 0), by_result=True)
sigmoid = _activation(neural.sigmoid, lambda grad, x, y: _aten.sigmoid_backward(grad, y), by_result=True)
silu = _activation(neural.silu, _silu_slope)
mish = _activation(neural.mish, _mish_slope)
gelu = _activation(neural.gelu, _gelu_slope)
elu = _activation(neural.elu, lambda grad, x, alpha: _aten.elu_backward(grad, alpha, 1, 1, False, x))
selu = _activation(neural.selu, lambda grad, x: _aten.elu_backward(grad, _SELU_ALPHA, _SELU_SCALE, 1, False, x))
leaky_relu = _activation(neural.leaky_relu, lambda grad, x, slope: _aten.leaky_relu_backward(grad, x, slope, False))
hardsigmoid = _activation(neural.hardsigmoid, lambda grad, x: _aten.hardtanh_backward(grad / 6, x, -3, 3))
hardswish = _activation(neural.hardswish, _aten.hardswish_backward)
hardtanh = _activation(neural.hardtanh, _aten.hardtanh_backward)
softplus = _activation(neural.softplus, _aten.softplus_backward, autocast_like="softplus")
silu_and_mul = _activation(neural.silu_and_mul, _gated(silu, _silu_slope), halves=True)
gelu_and_mul = _activation(
    neural.gelu_and_mul, _gated(lambda x, approximate: gelu(x, approximate=approximate), _gelu_slope), halves=True
)


def _prelu_like(x: Tensor, weight: Tensor) -> Tensor:
    shape = x.shape if weight.dim() == 1 else torch.broadcast_shapes(x.shape, weight.shape)
    return x.new_empty(shape, dtype=result_dtype(arithmetic.divide, x, weight))


def _prelu_slopes(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Gradient, Gradient]:
    spread = weight.reshape((-1, *[1] * (x.dim() - 2)) if x.dim() else ()) if weight.dim() == 1 else weight
    return (
        lambda: torch.where(x > 0, grad, grad * spread),
        lambda: torch.where(x > 0, 0, grad * x).sum_to_size(spread.shape).reshape(weight.shape),
    )


_PRELU = TorchOperator(neural.prelu, "Tensor x, Tensor weight", _prelu_like, _prelu_slopes, autocast_like="prelu")


def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """As `cuops.prelu`."""
    return _PRELU(x, weight)
