"""The slopes of elementwise functions, by the names that NumPy, SciPy and cuops give them."""

import importlib
import math
from collections.abc import Sequence

import numpy as np

from cuops.backends import Array
from cuops.grad import fusing
from cuops.grad.memory import is_array, library_of
from cuops.grad.refusals import later_refusal
from cuops.grad.stores import as_array
from cuops.grad.tape import Active, Function, Slope, apply, unchanged, unread
from cuops.jit.values import NUMBERS
from cuops.tracing.origins import UsersObject


def conj(value: Array) -> Array:
    return value.conjugate() if np.iscomplexobj(value) else value


def special(name: str, x: Array, *others: Array) -> Array:
    """Call a function of `scipy.special`, or of CuPy's module for it."""
    module = importlib.import_module(
        "scipy.special" if all(library_of(a) is np for a in (x, *others)) else "cupyx.scipy.special"
    )
    return mapped(name, getattr(module, name), (x, *others))


def cleared(g: Array, share: Array) -> Array:
    """What the result did not use adds nothing, even where its slope is not finite."""
    # In a small array, looking for NaN costs less than replacing it.
    if type(share) in NUMBERS:
        return share if share == share or g != 0 else type(share)(0)
    if not is_array(share):
        # Where `g` is 0, the share still has a slope by it.
        return np.where((g == 0) & (share != share), 0, share)
    if type(share) is np.ndarray and not fusing.is_recording and not np.isnan(share).any():
        return share
    return np.where(g == 0, 0, share)


def _is_tame(factor: UsersObject) -> bool:
    return type(factor) in (int, float) and 0 < abs(factor) < math.inf


def _times(g: Array, slope: Array) -> Array:
    return g * slope if _is_tame(slope) else cleared(g, g * conj(slope))


def _over(g: Array, inverse: Array) -> Array:
    return g / inverse if _is_tame(inverse) else cleared(g, g / conj(inverse))


def where(condition: Array, x: Array, y: Array) -> Array:
    """Unlike CuPy's, it takes a condition that is a number on the host."""
    if type(condition) is np.ndarray and not (isinstance(x, Active) or isinstance(y, Active)):
        return np.where(condition, x, y)
    library = next((found for found in map(library_of, (condition, x, y)) if found is not np), np)
    return mapped("where", lambda condition, x, y: library.where(library.asarray(condition), x, y), (condition, x, y))


def _of_base(g: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):
        return _times(g, 2 * x if y == 2 else y * x ** (y - 1)) if y else None
    return _times(g, y * x ** (y - 1.0 + ((y == 0) & (x == 0))))


def _of_exponent(g: Array, x: Array, r: Array) -> Array:
    base = x + (x == 0)
    return _times(g, r * np.log(base + 0j if np.iscomplexobj(unread(r)) else base))


def _share(g: Array, ours: Array, theirs: Array, r: Array) -> Array:
    """Ties share the gradient."""
    return where(ours == r, where(theirs == r, g / 2, g), where(r != r, g * r, 0))


def _direction(x: Array, length: Array) -> Array:
    return x / (length + (length == 0))


def _sinc_slope(x: Array, r: Array) -> Array:
    # The quotient cancels near 0, where the series is exact to rounding.
    is_small, t = abs(x) < 0.01, math.pi * x
    series = math.pi * t * (-1 / 3 + t * t * (1 / 30 + t * t * (t * t / 45360 - 1 / 840)))
    return where(is_small, series, (np.cos(t) - r) / (x + is_small))


def _no_rule(g: Array) -> None:
    """It marks an operand such as the order of a Bessel function."""


def _of_bessel(name: str, lower: int, higher: int) -> tuple[Slope, ...]:
    def slope(g: Array, x: Array, y: Array) -> Array:
        return _times(g, (lower * special(name, x - 1.0, y) + higher * special(name, x + 1.0, y)) / 2)

    return _no_rule, slope


def _gamma_density(shape: Array, x: Array) -> Array:
    return np.exp(special("xlogy", shape - 1.0, x) - x - special("gammaln", shape))


_CHOICE = (lambda g, x, y, r: cleared(g, _share(g, x, y, r)), lambda g, x, y, r: cleared(g, _share(g, y, x, r)))
_ROOT_PI = math.sqrt(math.pi)
_SLOPES: dict[str, Slope | tuple[Slope, ...]] = {
    "add": (unchanged, unchanged),
    "subtract sub": (unchanged, lambda g: -g),
    "multiply mul": (lambda g, y: _times(g, y), lambda g, x: _times(g, x)),
    "divide true_divide truediv": (lambda g, y: _over(g, y), lambda g, y, r: _times(g, -r / y)),
    "power pow float_power": (_of_base, _of_exponent),
    "remainder mod": (unchanged, lambda g, x, y: _times(g, -(x // y))),
    "fmod": (unchanged, lambda g, x, y, r: _times(g, np.rint((r - x) / y))),
    "maximum minimum fmax fmin": _CHOICE,
    "where": (None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g)),
    "positive pos": unchanged,
    "negative neg": lambda g: -g,
    "conjugate conj": lambda g: conj(g),
    "absolute abs fabs": lambda g, x: cleared(g, g * np.sign(x)),
    "copysign": (lambda g, x, r: g * np.sign(x) * np.sign(r), None),
    "heaviside": (None, lambda g, x: g * (x == 0)),
    "nextafter": (unchanged, None),
    "ldexp": (lambda g, y: np.ldexp(g, y), None),
    "nan_to_num": lambda g, x: where(np.isfinite(x), g, 0),
    "reciprocal": lambda g, r: _times(g, -r * r),
    "square": lambda g, x: _times(g, 2 * x),
    "sqrt": lambda g, r: _over(g, 2 * r),
    "rsqrt": lambda g, r: _times(g, -0.5 * r**3),
    "cbrt": lambda g, r: _over(g, 3 * r * r),
    "hypot": (lambda g, x, r: _times(g, _direction(x, r)), lambda g, y, r: _times(g, _direction(y, r))),
    "exp": lambda g, r: _times(g, r),
    "exp2": lambda g, r: _times(g, math.log(2) * r),
    "expm1": lambda g, x: _times(g, np.exp(x)),
    "log": lambda g, x: _over(g, x),
    "log2": lambda g, x: _over(g, math.log(2) * x),
    "log10": lambda g, x: _over(g, math.log(10) * x),
    "log1p": lambda g, x: _over(g, 1 + x),
    "logaddexp": (lambda g, x, r: _times(g, np.exp(x - r)), lambda g, y, r: _times(g, np.exp(y - r))),
    "logaddexp2": (lambda g, x, r: _times(g, np.exp2(x - r)), lambda g, y, r: _times(g, np.exp2(y - r))),
    "sin": lambda g, x: _times(g, np.cos(x)),
    "cos": lambda g, x: _times(g, -np.sin(x)),
    "tan": lambda g, r: _times(g, 1 + r * r),
    "sinh": lambda g, x: _times(g, np.cosh(x)),
    "cosh": lambda g, x: _times(g, np.sinh(x)),
    "tanh": lambda g, r: _times(g, 1 - r * r),
    "sinc": lambda g, x, r: _times(g, _sinc_slope(x, r)),
    "arcsin asin": lambda g, x: _over(g, np.sqrt((1 - x) * (1 + x))),
    "arccos acos": lambda g, x: _over(g, -np.sqrt((1 - x) * (1 + x))),
    "arctan atan": lambda g, x: _over(g, 1 + x * x),
    "arcsinh asinh": lambda g, r: _over(g, np.cosh(r)),
    "arccosh acosh": lambda g, r: _over(g, np.sinh(r)),
    "arctanh atanh": lambda g, x: _over(g, (1 - x) * (1 + x)),
    "arctan2 atan2": (
        lambda g, x, y: _times(g, _direction(y, x * x + y * y)),
        lambda g, x, y: _times(g, _direction(-x, x * x + y * y)),
    ),
    "deg2rad radians": lambda g: g * (math.pi / 180),
    "rad2deg degrees": lambda g: g * (180 / math.pi),
    "erf": lambda g, x: _times(g, 2 / _ROOT_PI * np.exp(-x * x)),
    "erfc": lambda g, x: _times(g, -2 / _ROOT_PI * np.exp(-x * x)),
    "erfinv": lambda g, r: _times(g, _ROOT_PI / 2 * np.exp(r * r)),
    "ndtr": lambda g, x: _times(g, np.exp(-x * x / 2) / math.sqrt(2 * math.pi)),
    "expit sigmoid": lambda g, r: _times(g, r * (1 - r)),
    "logit": lambda g, x: _over(g, x * (1 - x)),
    "xlogy": (lambda g, y: _times(g, np.log(y)), lambda g, x, y: _times(g, x / (y + ((x == 0) & (y == 0))))),
    "erfcx": lambda g, x, r: _times(g, 2 * x * r - 2 / _ROOT_PI),
    "erfcinv": lambda g, r: _times(g, -_ROOT_PI / 2 * np.exp(r * r)),
    "wofz": lambda g, x, r: _times(g, 2j / _ROOT_PI - 2 * x * r),
    "ndtri": lambda g, r: _times(g, math.sqrt(2 * math.pi) * np.exp(r * r / 2)),
    "log_ndtr": lambda g, x: _over(g, math.sqrt(math.pi / 2) * special("erfcx", -x / math.sqrt(2))),
    "log_expit": lambda g, x: _times(g, special("expit", -x)),
    "xlog1py": (lambda g, y: _times(g, np.log1p(y)), lambda g, x, y: _times(g, x / (1 + y + ((x == 0) & (y == -1))))),
    "entr": lambda g, x: _times(g, -1 - np.log(x)),
    "rel_entr": (lambda g, x, y: _times(g, 1 + np.log(x / y)), lambda g, x, y: _times(g, -x / (y + (x == 0)))),
    "huber": (
        lambda g, x, y: _times(g, np.maximum(abs(y) - x, 0)),
        lambda g, x, y: _times(g, np.minimum(np.maximum(y, -x), x)),
    ),
    "exp1": lambda g, x: _times(g, -np.exp(-x) / x),
    "expi": lambda g, x: _times(g, np.exp(x) / x),
    "gammaln loggamma": lambda g, x: _times(g, special("psi", x)),
    "gamma": lambda g, x, r: _times(g, r * special("psi", x)),
    "psi": lambda g, x: _times(g, special("zeta", 2 + 0 * x, x)),
    "betaln": (
        lambda g, x, y: _times(g, special("psi", x) - special("psi", x + y)),
        lambda g, x, y: _times(g, special("psi", y) - special("psi", x + y)),
    ),
    "gammainc": (_no_rule, lambda g, x, y: _times(g, _gamma_density(x, y))),
    "gammaincc": (_no_rule, lambda g, x, y: _times(g, -_gamma_density(x, y))),
    "i0": lambda g, x: _times(g, special("i1", x)),
    "i1": lambda g, x, r: _times(g, where(x == 0, 0.5, special("i0", x) - r / (x + (x == 0)))),
    "i0e": lambda g, x, r: _times(g, special("i1e", x) - np.sign(x) * r),
    "j0": lambda g, x: _times(g, -special("j1", x)),
    "j1": lambda g, x, r: _times(g, where(x == 0, 0.5, special("j0", x) - r / (x + (x == 0)))),
    "y0": lambda g, x: _times(g, -special("y1", x)),
    "y1": lambda g, x, r: _times(g, special("y0", x) - r / x),
    "k0": lambda g, x: _times(g, -special("k1", x)),
    "k1": lambda g, x, r: _times(g, -special("k0", x) - r / x),
    **{name: _of_bessel(name, 1, -1) for name in ("jv", "yv", "hankel1", "hankel2")},
    "iv": _of_bessel("iv", 1, 1),
    "kv": _of_bessel("kv", -1, -1),
}
SLOPES = {
    name: slopes if isinstance(slopes, tuple) else (slopes,)
    for names, slopes in _SLOPES.items()
    for name in names.split()
}


def mapped(name: str, forward: Function, operands: Sequence[Array]) -> Array:
    operands = [as_array(operand) if type(operand) in (tuple, list) else operand for operand in operands]
    slopes: Sequence[Slope] = SLOPES.get(name) or [_no_rule] * len(operands)
    if _no_rule in slopes:
        # A result that the gradient never reaches, such as a p-value beside a statistic, does no harm.
        refusal = later_refusal()

        def missing(g: Array) -> None:
            raise refusal(f"cuops has no rule for {'this' if name in SLOPES else 'the'} gradient of {name}")

        slopes = [missing if slope is _no_rule else slope for slope in slopes]
    return apply(forward, operands, *slopes, is_map=name in SLOPES)
