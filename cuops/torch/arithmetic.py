"""The arithmetic group. Either operand may be a Python number."""

import functools
from collections.abc import Callable, Collection
from typing import TypeAlias

import torch

from cuops.functions import arithmetic
from cuops.functions.arithmetic import check_rounding_mode
from cuops.torch.operator import Argument, Gradient, Tensor, TorchFunction, TorchOperator, Unsaved, result_dtype

__all__ = [
    "add",
    "div",
    "divide",
    "floor_divide",
    "lerp",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multiply",
    "pow",
    "power",
    "remainder",
    "sub",
    "subtract",
    "true_divide",
]

Operand: TypeAlias = Tensor | complex


def _elementwise(
    function: TorchFunction,
    backward: TorchFunction,
    name: str = "",
    arguments: str = "Tensor x1, Tensor x2",
    unsaved: Collection[str] = (),
    autocast_like: str = "",
) -> TorchOperator:
    def like(*operands: Argument) -> Tensor:
        tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
        # A number that varies between compiled calls stands here as a symbol.
        typed = (
            0 if isinstance(operand, torch.SymInt) else 0.0 if isinstance(operand, torch.SymFloat) else operand
            for operand in operands
        )
        return tensors[0].new_empty(
            torch.broadcast_shapes(*(tensor.shape for tensor in tensors)), dtype=result_dtype(function, *typed)
        )

    def run(**named: Argument) -> Tensor:
        return function(*named.values(), out=like(*named.values()))

    return TorchOperator(
        run,
        arguments,
        like,
        backward,
        name=name or function.__name__,
        unsaved=unsaved,
        autocast_like=autocast_like,
        is_elementwise=True,
    )


def _scaled_sum(function: TorchFunction, sign: int) -> TorchOperator:
    def run(x1: Tensor, x2: Tensor, alpha: complex, out: Tensor | None = None) -> Tensor:
        return function(x1, x2, out, alpha=alpha)

    def slopes(grad: Tensor, x1: Unsaved, x2: Unsaved, alpha: complex) -> tuple[Gradient, Gradient]:
        scale = sign * (alpha.conjugate() if isinstance(alpha, complex) else alpha)
        return grad, lambda: grad if isinstance(scale, int) and scale == 1 else grad * scale

    return _elementwise(run, slopes, function.__name__, "Tensor x1, Tensor x2, Scalar alpha", unsaved=("x1", "x2"))


def _power_slopes(grad: Tensor, base: Tensor, exponent: Tensor) -> tuple[Gradient, Gradient]:
    """Both slopes are 0 where the power does not depend on them, as in PyTorch.

    There the base is taken as 1, or the next derivative would be 0 times infinity.
    """
    base, exponent = base.to(grad.dtype), exponent.to(grad.dtype)

    def by_base() -> Tensor:
        safe = torch.where((exponent == 0) & ((base == 0) | ~base.isfinite()), 1, base)
        return grad * torch.where(exponent == 0, 0, exponent * _POWER(safe, exponent - 1)).conj()

    def by_exponent() -> Tensor:
        safe = torch.where((base == 0) & (exponent.real >= 0), 1, base)
        return grad * (_POWER(safe, exponent) * safe.log()).conj()

    return by_base, by_exponent


def _extreme_slopes(loses: Callable[..., Tensor], grad: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """A tie is shared equally, as in PyTorch."""
    shared = torch.where(x1 == x2, grad / 2, grad)
    return shared.masked_fill(loses(x1, x2), 0), shared.masked_fill(loses(x2, x1), 0)


def _flat(grad: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(grad), torch.zeros_like(grad)


def _divide_slopes(grad: Tensor, x1: Tensor, x2: Tensor) -> tuple[Gradient, Gradient]:
    by_first = _DIVIDE(grad, x2.conj())
    return by_first, lambda: -_MULTIPLY(by_first, _DIVIDE(x1, x2).conj())


def _lerp_slopes(grad: Tensor, start: Tensor, end: Tensor, weight: Operand) -> tuple[Gradient, ...]:
    return lambda: grad * (1 - weight), lambda: grad * weight, lambda: grad * (end - start)


_ADD, _SUBTRACT = _scaled_sum(arithmetic.add, 1), _scaled_sum(arithmetic.subtract, -1)
_MULTIPLY: TorchOperator = _elementwise(
    arithmetic.multiply, lambda g, x1, x2: (lambda: _MULTIPLY(g, x2.conj()), lambda: _MULTIPLY(g, x1.conj()))
)
_DIVIDE = _elementwise(arithmetic.divide, _divide_slopes)
_TRUNC_DIVIDE = _elementwise(functools.partial(arithmetic.divide, rounding_mode="trunc"), _flat, "trunc_divide")
_FLOOR_DIVIDE = _elementwise(arithmetic.floor_divide, _flat)
_REMAINDER = _elementwise(arithmetic.remainder, lambda g, x1, x2: (g, -g * _FLOOR_DIVIDE(x1, x2)))
_POWER = _elementwise(arithmetic.power, _power_slopes, autocast_like="pow.Tensor_Tensor")
_MAXIMUM = _elementwise(arithmetic.maximum, functools.partial(_extreme_slopes, torch.lt))
_MINIMUM = _elementwise(arithmetic.minimum, functools.partial(_extreme_slopes, torch.gt))
_LERP = _elementwise(arithmetic.lerp, _lerp_slopes, "lerp", "Tensor start, Tensor end, Tensor weight")
# A number for a weight is not rounded to 16 bits, so it cannot travel as a tensor of the others' dtype.
_LERP_BY_NUMBER = _elementwise(
    arithmetic.lerp, _lerp_slopes, "lerp_by_number", "Tensor start, Tensor end, Scalar weight"
)


def _tensors(x1: Operand, x2: Operand) -> tuple[Tensor, Tensor]:
    if isinstance(x1, torch.Tensor):
        return x1, x2 if isinstance(x2, torch.Tensor) else _beside(x2, x1)
    if not isinstance(x2, torch.Tensor):
        raise TypeError(
            f"cuops.torch needs a tensor among the operands, not {type(x1).__name__} and {type(x2).__name__}"
        )
    return _beside(x1, x2), x2


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _beside(number: Argument, tensor: Tensor) -> Tensor:
    """A Python number as a 0-d tensor that promotes as the number would."""
    dtype = tensor.dtype
    if isinstance(number, complex) and not dtype.is_complex:
        dtype = torch.complex64 if dtype.is_floating_point and dtype != torch.float64 else torch.complex128
    elif not (dtype.is_floating_point or dtype.is_complex or isinstance(number, bool)):
        dtype = torch.float64 if isinstance(number, float) else torch.int64 if dtype == torch.bool else dtype
    if dtype.is_floating_point and not abs(number) <= torch.finfo(dtype).max:
        # PyTorch would refuse it, where NumPy gives infinity.
        return torch.full((), number, dtype=torch.float64, device=tensor.device).to(dtype)
    if _is_integer(dtype) and not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
        raise OverflowError(f"the Python integer {number} is out of bounds for {dtype}")
    return torch.full((), number, dtype=dtype, device=tensor.device)


def add(x1: Operand, x2: Operand, /, *, alpha: float = 1) -> Tensor:
    """Return ``x1 + alpha * x2``."""
    return _ADD(*_tensors(x1, x2), alpha)


def subtract(x1: Operand, x2: Operand, /, *, alpha: float = 1) -> Tensor:
    """Return ``x1 - alpha * x2``."""
    return _SUBTRACT(*_tensors(x1, x2), alpha)


def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """Return ``x1 * x2``."""
    return _MULTIPLY(*_tensors(x1, x2))


def divide(x1: Operand, x2: Operand, /, *, rounding_mode: str | None = None) -> Tensor:
    """Return ``x1 / x2``, rounded toward zero or down if `rounding_mode` is "trunc" or "floor"."""
    check_rounding_mode("divide", rounding_mode)
    if rounding_mode is None:
        # The quotient is a float, so an integer need not fit the tensor's dtype.
        return _DIVIDE(*_tensors(*(float(operand) if type(operand) is int else operand for operand in (x1, x2))))
    return (_TRUNC_DIVIDE if rounding_mode == "trunc" else _FLOOR_DIVIDE)(*_tensors(x1, x2))


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """Return ``x1 // x2``, whose gradients are 0."""
    return _FLOOR_DIVIDE(*_tensors(x1, x2))


def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """Return ``x1 % x2``, which has the sign of `x2`."""
    return _REMAINDER(*_tensors(x1, x2))


def power(x1: Operand, x2: Operand, /) -> Tensor:
    """Return ``x1 ** x2``."""
    base, exponent = _tensors(x1, x2)
    if isinstance(x2, int) and _is_integer(exponent.dtype) and x2 < 0:
        raise ValueError(f"power: integers cannot be raised to the negative power {x2}")
    return _POWER(base, exponent)


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the larger operand. A tie gives each half of the gradient."""
    return _MAXIMUM(*_tensors(x1, x2))


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the smaller operand. A tie gives each half of the gradient."""
    return _MINIMUM(*_tensors(x1, x2))


def lerp(start: Operand, end: Operand, weight: Operand) -> Tensor:
    """Return ``start + weight * (end - start)``."""
    if not isinstance(weight, torch.Tensor):
        return _LERP_BY_NUMBER(*_tensors(start, end), weight)
    if not (isinstance(start, torch.Tensor) or isinstance(end, torch.Tensor)):
        start = _beside(start, weight)
    return _LERP(*_tensors(start, end), weight)


sub = subtract
mul = multiply
div = true_divide = divide
mod = remainder
pow = power
