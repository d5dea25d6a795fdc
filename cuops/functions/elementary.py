"""Powers, logarithms, trigonometry and the error function."""

import numpy as np

from cuops.dtypes import like
from cuops.functions.factory import X1_X2, BinaryFunction, UnaryFunction, binary, declarer, unary
from cuops.kernels import Functor, functors
from cuops.kernels.map import Cost
from cuops.primitives.elementwise import ALL_KINDS, Bound, Elementwise

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "reciprocal",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
]

_declare, _HEADERS = declarer("elementary.cuh"), ("functors/elementary.cuh",)
# CUDA counts its errors from the rounded result, so where it states 4 ulp the bound is 4.5.
_USUAL = Bound(4)
# As in functors/elementary.cuh. A function that is not listed has float32 and float64.
_LIBRARY_DTYPES = {**dict.fromkeys(("exp2", "tanh"), "d"), "hypot": "", "log": ""}


def _of_float(
    name: str, doc: str, cost: Cost | Functor = "heavy", bound: Bound = _USUAL, kinds: str = "f"
) -> UnaryFunction:
    """The functor has the function's name. One that is declared elsewhere is given in place of its cost."""
    served = _LIBRARY_DTYPES.get(name, "fd")
    functor = cost if isinstance(cost, Functor) else Functor(name.capitalize(), _HEADERS, cost, library_dtypes=served)
    return unary(_declare(name, functor, like(np.exp), bound=bound, kinds=kinds), doc)


def _of_floats(name: str, functor: str, doc: str, bound: Bound = _USUAL) -> BinaryFunction:
    served = _LIBRARY_DTYPES.get(name, "fd")
    return binary(_declare(name, functor, like(np.hypot), X1_X2, cost="heavy", library_dtypes=served, bound=bound), doc)


exp = _of_float("exp", "Return e to the power `x`.", functors.EXP, Bound(4, complex_ulps=16), "fc")
exp2 = _of_float("exp2", "Return 2 to the power `x`.", "light")
expm1 = _of_float("expm1", "Return ``exp(x) - 1``, accurately for a small `x`.", functors.EXPM1)
log = _of_float("log", "Return the natural logarithm.", "medium", Bound(4, complex_ulps=16), "fc")
log2 = _of_float("log2", "Return the logarithm to base 2.", "medium")
log10 = _of_float("log10", "Return the logarithm to base 10.", "medium")
log1p = _of_float("log1p", "Return ``log(1 + x)``, accurately for a small `x`.", functors.LOG1P)
logaddexp = _of_floats("logaddexp", "LogAddExp", "Return ``log(exp(x1) + exp(x2))``, without overflow.", Bound(4, 5e-7))

sqrt = _of_float("sqrt", "Return the square root.", functors.SQRT, Bound(complex_ulps=6), "fc")
rsqrt = _of_float("rsqrt", "Return ``1 / sqrt(x)``.", functors.RSQRT)
cbrt = _of_float("cbrt", "Return the cube root.")
hypot = _of_floats("hypot", "Hypot", "Return ``sqrt(x1**2 + x2**2)``, without overflow.")
square = unary(
    _declare("square", functors.SQUARE, like(np.square), kinds=ALL_KINDS, bound=Bound(complex_ulps=3)),
    "Return ``x * x``.",
)
reciprocal = unary(
    _declare("reciprocal", "Reciprocal", like(np.reciprocal), cost="medium"),
    "Return ``1 / x``. As in NumPy, integers stay integers: all but 1 and -1 give 0.",
)
fmod = binary(
    Elementwise(
        "fmod",
        Functor("TruncRemainder", ("functors/arithmetic.cuh",), "heavy", shortcut_operands=(0, 1)),
        like(np.fmod),
    ),
    "Return the remainder that has the sign of `x1`. An integer modulo 0 gives 0.",
)

sin = _of_float("sin", "Return the sine of an angle in radians.")
cos = _of_float("cos", "Return the cosine of an angle in radians.")
tan = _of_float("tan", "Return the tangent of an angle in radians.", bound=Bound(4.5))
asin = arcsin = _of_float("asin", "Return the inverse sine, from -pi/2 to pi/2.", "medium")
acos = arccos = _of_float("acos", "Return the inverse cosine, from 0 to pi.", "medium")
atan = arctan = _of_float("atan", "Return the inverse tangent, from -pi/2 to pi/2.", "medium")
atan2 = arctan2 = _of_floats("atan2", "Atan2", "Return the angle of the point ``(x2, x1)``, from -pi to pi.")
sinh = _of_float("sinh", "Return the hyperbolic sine.", "medium")
cosh = _of_float("cosh", "Return the hyperbolic cosine.", "medium")
tanh = _of_float("tanh", "Return the hyperbolic tangent.", "medium")
asinh = arcsinh = _of_float("asinh", "Return the inverse hyperbolic sine.")
acosh = arccosh = _of_float("acosh", "Return the inverse hyperbolic cosine.", bound=Bound(4.5))
atanh = arctanh = _of_float("atanh", "Return the inverse hyperbolic tangent.")

erf = _of_float("erf", "Return the error function.", "medium")
erfc = _of_float("erfc", "Return ``1 - erf(x)``, accurately for a large `x`.", bound=Bound(5.5))
