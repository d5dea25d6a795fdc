"""Each function that `jit` fuses gives its library's answer, on the values where libraries differ."""

import math

import numpy as np
import pytest

import cuops
from cuops.jit.costs import Thresholds
from cuops.jit.twins import recorded_twin
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_alike, counts, host
from tests.values import assert_same, operand_grid, random_values

pytestmark = ON_REAL_LIBRARIES

UFUNCS = {
    ufunc.__name__: ufunc.nin
    for ufunc in [*vars(np).values()]
    # One with a signature, such as vecdot, is a reduction, and is tested among those.
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc.nout == 1 and recorded_twin(ufunc)
}
# These have an error bound. NumPy's own is 4 ulps.
BOUNDED = ("sin", "cos", "tan", "exp", "log", "pow", "**", "hypot", "cbrt", "angle", "sinc", "i0")
SIGNS = ("+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", ">=")
OPERATORS = [*(f"x {sign} y" for sign in SIGNS), "-x", "~x", "abs(x)"]
WITH_NUMBERS = [
    *(f"x ** {exponent}" for exponent in (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.0, 3, 4, 5, 0.3)),
    *(f"x {sign} {number}" for sign in ("+", "*", "/", "//", "%", "<", "==") for number in (3, -1, 0, 0.1, 300, 2**70)),
    *("2 ** x", "1 / x", "7 // x", "x * 1j", "x + True", "x * np.float32(0.1)", "x - np.int8(3)", "np.float64(3) * x"),
]
OTHERS = [
    *("xp.clip(x, 0, 2)", "x.clip(-0.0, y)", "xp.clip(x, None, y)", "x.clip(3, 1)", "xp.clip(x, -300, 300)"),
    *(
        "xp.where(x, y, 1)",
        "xp.where(x > y, 0.5, x)",
        "xp.where(x > y, 300, y)",
        "xp.maximum(x, 0)",
        "xp.minimum(0, x)",
    ),
    *("x.round(-1)", "xp.round(x, decimals=3)", "xp.power(x, -1)", "x ** (y > 0)", "xp.modf(x)[0]"),
    *("xp.round(x)", "x.round(1)", "xp.nan_to_num(x)", "xp.angle(x)", "x.real + 1", "x.imag + 1", "x.conj()"),
    *(f"x.astype('{name}')" for name in ("?", "u1", "i4", "f2", "f4", "f8", "c8")),
    *(
        "xp.add(x, y, dtype='f4')",
        "xp.polyval(x[:3], y)",
        "xp.diff(x)",
        "xp.fix(x)",
        "xp.i0(x)",
        "xp.i0(x * 0 + 89)",
        "xp.i0(x * 0 - 711)",
        "xp.sinc(x)",
    ),
]
EXPRESSIONS = {
    "ufuncs": [f"xp.{name}({'x, y' if count == 2 else 'x'})" for name, count in sorted(UFUNCS.items())],
    "operators": OPERATORS,
    "numbers": WITH_NUMBERS,
    "others": OTHERS,
}


@pytest.fixture(autouse=True)
def compile_every_tape(monkeypatch):
    monkeypatch.setattr(Thresholds, "compiled_tapes", math.inf)


def function_of(expressions, xp, order="C"):
    """The copies give each operation something to be fused with. One function has them all, for few compiles."""
    lines = ["def f(a, b):"]
    for number, expression in enumerate(expressions):
        lines += [f" x, y = a.copy({order!r}), b.copy({order!r})"]
        lines += [f" try: v{number} = {expression}", f" except Exception as error: v{number} = type(error).__name__"]
    lines.append(f" return {''.join(f'v{number}, ' for number in range(len(expressions)))}")
    exec("\n".join(lines), names := {"xp": xp, "np": np})
    return names["f"]


def compare(expression, actual, expected, operands):
    if isinstance(expected, str) or isinstance(actual, str):
        assert str(actual) == str(expected)
        return
    actual, expected = host(actual), host(expected)
    is_complex = any(array.dtype.kind == "c" for array in (expected, *operands))
    if expected.dtype.kind in "fc" and (is_complex or any(name in expression for name in BOUNDED)):
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(actual, expected, 8 * float(limits.eps), 4 * float(limits.tiny), strict=True)
    else:
        assert_same(actual, expected, *(array[: len(expected)] for array in operands))


def cases():
    quick = {("operators", "f4"), ("operators", "i4")}
    for group in EXPRESSIONS:
        for name in ("f8", "f4", "f2", "i4", "u1", "i8", "?", "c16", "f4 i8", "u8 i1"):
            yield pytest.param(group, name, marks=() if (group, name) in quick else pytest.mark.slow)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("group", "names"), list(cases()))
def test_maps(device, group, names):
    dtypes = [np.dtype(name) for name in (names.split() * 2)[:2]]
    operands = [operand_grid(dtype, 2)[position] for position, dtype in enumerate(dtypes)]
    operands = [np.resize(operand, max(LARGE, len(operands[0]))) for operand in operands]
    function = function_of(EXPRESSIONS[group], device.backend.library)
    jitted, arguments, wrong = cuops.jit(function), [device.array(operand) for operand in operands], []
    for expression, *results in zip(EXPRESSIONS[group], jitted(*arguments), function(*arguments), strict=True):
        try:
            compare(expression, *results, operands)
        except AssertionError as error:
            wrong.append(f"{expression}: {error}")
    assert not wrong, "\n".join(wrong)
    assert counts(jitted)[0] >= len(EXPRESSIONS[group]) / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["f4", *(pytest.param(name, marks=pytest.mark.slow) for name in ["f2", "u1", "i4", "?", "c16"])]
)
def test_reductions(device, name):
    calls = (
        "sum()",
        "sum(0)",
        "mean(axis=1, keepdims=True)",
        "max(1)",
        "min()",
        "argmax(0)",
        "std(0, ddof=1)",
        "var()",
    )
    expressions = [f"x.{call}" for call in calls] + ["xp.add.reduce(x)", "x.sum(2)", "xp.sum(x, dtype='f8')"]
    expressions += ["x.cumsum(1)", "xp.cumsum(x.T, 0)", "xp.cumsum(x)", "(x > 1).any(0)", "xp.nansum(x, 1)"]
    expressions += [
        "xp.count_nonzero(x, 1)",
        "xp.count_nonzero(x)",
        "x[xp.arange(-40, 40)]",
        "x.take(xp.arange(50), 1)",
    ]
    expressions += ["x[:, :3].prod(1)", "x[:, :5].argmin(-1)", "x.T.argmax(1)", "xp.nanmean(x, 0)"]
    function = function_of(expressions, device.backend.library)
    x = device.array(abs(random_values(np.dtype(name), (50, 60))).astype(name))
    assert_alike(cuops.jit(function)(x, x), function(x, x), ulps=16)
