"""Activation functions, with PyTorch's definitions and defaults."""

import dataclasses
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, common, like
from cuops.functions.copies import require_array
from cuops.functions.factory import Operand, declarer, elementwise, public, unary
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


def _activation(name: str, functor: str, cost: Cost = "medium", *numbers: str, bound: Bound = _BOUND) -> Elementwise:
    return _declare(name, functor, like(np.exp), cost=cost, numbers=numbers, kinds="f", bound=bound)


def _gated(name: str, functor: str) -> Elementwise:
    bound = Bound(9, 1e-6, note="the absolute part is times the second half")
    return _declare(name, functor, like(np.hypot), ("x", "x's second half"), cost="medium", bound=bound)


_GELU, _ELU = _activation("gelu", "Gelu"), _activation("elu", "Elu", "medium", "alpha")
_LEAKY_RELU = _activation("leaky_relu", "LeakyRelu", "light", "negative_slope", bound=Bound(2))
_PRELU = _declare("prelu", "LeakyRelu", like(np.hypot), ("x", "weight"), unrounded=("weight",))
_HARDTANH = _activation("hardtanh", "Clip", "light", "min_val", "max_val", bound=Bound())
_SOFTPLUS = _activation(
    "softplus",
    "Softplus",
    "heavy",
    "beta",
    "threshold",
    bound=dataclasses.replace(_BOUND, note="for a beta of 1 or more"),
)
_SILU_AND_MUL, _GELU_AND_MUL = _gated("silu_and_mul", "SiluAndMul"), _gated("gelu_and_mul", "GeluAndMul")

_GELUS = {"none": _GELU, "tanh": _activation("gelu", "GeluTanh")}
_GATED_GELUS = {"none": _GELU_AND_MUL, "tanh": _gated("gelu_and_mul", "GeluTanhAndMul")}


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


relu = unary(_declare("relu", "Relu", common), "Return ``maximum(x, 0)``.")
sigmoid = unary(_activation("sigmoid", "Sigmoid"), "Return ``1 / (1 + exp(-x))``.")
silu = unary(_activation("silu", "Silu"), "Return ``x * sigmoid(x)``.")
mish = unary(_activation("mish", "Mish"), "Return ``x * tanh(softplus(x))``.")
selu = unary(_activation("selu", "Selu"), "Return ``1.0507... * elu(x, alpha=1.6732...)``.")
hardsigmoid = unary(_activation("hardsigmoid", "HardSigmoid", "light"), "Return ``clip(x / 6 + 1 / 2, 0, 1)``.")
hardswish = unary(_activation("hardswish", "HardSwish", "light"), "Return ``x * hardsigmoid(x)``.")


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
