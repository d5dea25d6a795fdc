"""Activation functions, with PyTorch's definitions and defaults."""

import dataclasses
import math
from collections.abc import Callable
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, common, like
from cuops.functions.copies import require_array
from cuops.functions.elementary import erfc
from cuops.functions.factory import Operand, UnaryFunction, declarer, elementwise, public, unary
from cuops.kernels.map import Cost
from cuops.layout import Shape
from cuops.primitives.elementwise import Bound, Elementwise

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

Approximation: TypeAlias = Literal["none", "tanh"]

_declare = declarer("neural.cuh")
_BOUND = Bound(4, 1e-6)
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _silu(x: Array) -> CallersArray:
    return x * sigmoid(x)


def _gelu(x: Array) -> CallersArray:
    return x * erfc(x * -math.sqrt(0.5)) / 2


def _gelu_by_tanh(x: Array) -> CallersArray:
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def _leaky(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, slope * x)


def _clamped(x: Array, low: float, high: float) -> Array:
    """Unlike `clip`, it has no slope at its ends."""
    return np.where(x <= low, low, np.where(x >= high, high, x))


def _hard_sigmoid(x: Array) -> Array:
    return _clamped(x / 6 + 0.5, 0, 1)


def _softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def _activation(
    name: str, functor: str, in_numpy: Callable[..., Array], cost: Cost = "medium", *numbers: str, bound: Bound = _BOUND
) -> Elementwise:
    return _declare(name, functor, like(np.exp), cost=cost, numbers=numbers, kinds="f", bound=bound, in_numpy=in_numpy)


def _gated(name: str, functor: str, gate: Callable[[Array], Array]) -> Elementwise:
    bound, halves = Bound(9, 1e-6, note="the absolute part is times the second half"), ("x", "x's second half")
    return _declare(
        name, functor, like(np.hypot), halves, cost="medium", bound=bound, in_numpy=lambda x, y: gate(x) * y
    )


_GELU, _ELU = _activation("gelu", "Gelu", _gelu), _activation("elu", "Elu", _elu, "medium", "alpha")
_LEAKY_RELU = _activation("leaky_relu", "LeakyRelu", _leaky, "light", "negative_slope", bound=Bound(2))
_PRELU = _declare("prelu", "LeakyRelu", like(np.hypot), ("x", "weight"), unrounded=("weight",), in_numpy=_leaky)
_HARDTANH = _activation("hardtanh", "Clip", _clamped, "light", "min_val", "max_val", bound=Bound())
_SOFTPLUS_BOUND = dataclasses.replace(_BOUND, note="for a beta of 1 or more")
_SOFTPLUS = _activation("softplus", "Softplus", _softplus, "heavy", "beta", "threshold", bound=_SOFTPLUS_BOUND)
_SILU_AND_MUL, _GELU_AND_MUL = _gated("silu_and_mul", "SiluAndMul", _silu), _gated("gelu_and_mul", "GeluAndMul", _gelu)

_GELUS = {"none": _GELU, "tanh": _activation("gelu", "GeluTanh", _gelu_by_tanh)}
_GATED_GELUS = {"none": _GELU_AND_MUL, "tanh": _gated("gelu_and_mul", "GeluTanhAndMul", _gelu_by_tanh)}


def _approximated(primitives: dict[str, Elementwise], approximate: object) -> Elementwise:
    if isinstance(approximate, str) and approximate in primitives:
        return primitives[approximate]
    raise ValueError(f"{primitives['none'].name}: approximate must be 'none' or 'tanh', not {approximate!r}")


def _halves(caller: str, x: Array) -> tuple[CallersArray, CallersArray]:
    require_array(caller, "x", x)
    if not x.shape or x.shape[-1] % 2:
        raise ValueError(f"{caller}: x must have a last axis of even length, but its shape is {x.shape}")
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]


relu = unary(_declare("relu", "Relu", common, in_numpy=lambda x: np.where(x <= 0, 0, x)), "Return ``maximum(x, 0)``.")
sigmoid: UnaryFunction = unary(
    _declare("sigmoid", "Sigmoid", like(np.exp), cost="medium", kinds="f", bound=_BOUND),
    "Return ``1 / (1 + exp(-x))``.",
)
silu = unary(_activation("silu", "Silu", _silu), "Return ``x * sigmoid(x)``.")
mish = unary(
    _activation("mish", "Mish", lambda x: x * np.tanh(np.logaddexp(0, x))), "Return ``x * tanh(softplus(x))``."
)
selu = unary(
    _activation("selu", "Selu", lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA)),
    "Return ``1.0507... * elu(x, alpha=1.6732...)``.",
)
hardsigmoid = unary(
    _activation("hardsigmoid", "HardSigmoid", _hard_sigmoid, "light"), "Return ``clip(x / 6 + 1 / 2, 0, 1)``."
)
hardswish = unary(
    _activation("hardswish", "HardSwish", lambda x: x * _hard_sigmoid(x), "light"), "Return ``x * hardsigmoid(x)``."
)


@elementwise(_GELU)
def gelu(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    approximate: Approximation = "none",
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` times the normal distribution function of `x`, or with "tanh" its usual approximation."""
    return _approximated(_GELUS, approximate).apply((x,), out, where, dtype, casting)


@elementwise(_ELU)
def elu(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    alpha: float = 1.0,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""
    return _ELU.apply((x, alpha), out, where, dtype, casting)


@elementwise(_LEAKY_RELU)
def leaky_relu(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    negative_slope: float = 0.01,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` where it is positive, and ``negative_slope * x`` elsewhere."""
    return _LEAKY_RELU.apply((x, negative_slope), out, where, dtype, casting)


@elementwise(_PRELU)
@public
def prelu(
    x: Operand,
    weight: CallersArray,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` where it is positive, and ``weight * x`` elsewhere.

    As in PyTorch, a 1-d `weight` has one value, or one for each channel, which is axis 1 of `x`.
    """
    if getattr(weight, "ndim", 0) == 1:
        shape: Shape = getattr(x, "shape", ())
        channels = shape[1] if len(shape) > 1 else 1
        if weight.shape[0] not in (1, channels):
            raise ValueError(f"prelu: weight has {weight.shape[0]} values, but x {shape} has {channels} channel(s)")
        weight = weight[(..., *[None] * (len(shape) - 2)) if shape else (0, ...)]
    return _PRELU.apply((x, weight), out, where, dtype, casting)


@elementwise(_HARDTANH)
def hardtanh(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    min_val: float = -1.0,
    max_val: float = 1.0,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return ``clip(x, min_val, max_val)``, as a float."""
    if issubclass(type(min_val), Real) and issubclass(type(max_val), Real) and min_val > max_val:
        raise ValueError(f"hardtanh: min_val is {min_val}, which is above max_val, {max_val}")
    return _HARDTANH.apply((x, min_val, max_val), out, where, dtype, casting)


@elementwise(_SOFTPLUS)
def softplus(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    beta: float = 1.0,
    threshold: float = 20.0,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return ``log(1 + exp(beta * x)) / beta``, or `x` where ``beta * x`` is above `threshold`."""
    return _SOFTPLUS.apply((x, beta, threshold), out, where, dtype, casting)


@elementwise(_SILU_AND_MUL)
@public
def silu_and_mul(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `silu` of the first half of the last axis, times the second half."""
    return _SILU_AND_MUL.apply(_halves("silu_and_mul", x), out, where, dtype, casting)


@elementwise(_GELU_AND_MUL)
@public
def gelu_and_mul(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    approximate: Approximation = "none",
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `gelu` of the first half of the last axis, times the second half."""
    return _approximated(_GATED_GELUS, approximate).apply(_halves("gelu_and_mul", x), out, where, dtype, casting)
