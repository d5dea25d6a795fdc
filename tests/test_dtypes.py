import itertools

import numpy as np
import pytest

import cuops
from tests.values import BF16, REALS

NUMPY_DTYPES = [dtype for dtype in REALS if dtype != BF16]
NAMES = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "maximum", "minimum"]


def planned_dtype(function, *operands, **options):
    try:
        return cuops.explain(function, *operands, **options).kernel.problem.outputs[0].dtype
    except TypeError:
        return TypeError


def numpy_dtype(function, *operands, **options):
    try:
        return function(*operands, **options).dtype
    except TypeError:
        return TypeError


@pytest.mark.parametrize("name", NAMES)
def test_promotion_is_numpys(name):
    operands = [*(np.ones(2, dtype) for dtype in NUMPY_DTYPES), np.float32(1), np.uint8(1), True, 1, 1.0]
    for a, b in itertools.product(operands, repeat=2):
        assert str(planned_dtype(getattr(cuops, name), a, b)) == str(numpy_dtype(getattr(np, name), a, b)), (a, b)


@pytest.mark.parametrize("name", ["add", "divide"])
@pytest.mark.parametrize("casting", ["no", "safe", "same_kind", "unsafe"])
def test_dtype_and_casting_are_numpys(name, casting):
    for source, dtype in itertools.product(NUMPY_DTYPES, repeat=2):
        a, options = np.ones(2, source), {"dtype": dtype, "casting": casting}
        assert str(planned_dtype(getattr(cuops, name), a, a, **options)) == str(
            numpy_dtype(getattr(np, name), a, a, **options)
        )


@pytest.mark.parametrize(
    ("other", "expected"),
    {
        "?": BF16,
        "i1": BF16,
        "u1": BF16,
        "i2": "f4",
        "u2": "f4",
        "i4": "f8",
        "u8": "f8",
        "f2": "f4",
        "f4": "f4",
        "f8": "f8",
    }.items(),
)
def test_bfloat16_promotion(other, expected):
    for operands in itertools.permutations([np.ones(2, BF16), np.ones(2, other)]):
        assert planned_dtype(cuops.add, *operands) == expected


def test_bfloat16_as_a_dtype_argument():
    assert planned_dtype(cuops.add, np.ones(2, "f2"), np.ones(2, "f8"), dtype="bfloat16") == BF16
    assert planned_dtype(cuops.add, np.ones(2, BF16), 1, dtype="f2") == np.float16
    assert planned_dtype(cuops.add, np.ones(2, BF16), 1, dtype="f2", casting="safe") is TypeError
