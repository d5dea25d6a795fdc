import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cuops.scalars import encoder
from tests.values import BF16, INTEGERS, assert_same


def encoded(number, dtype):
    return np.frombuffer(encoder(np.dtype(dtype), "x")(number), dtype)


@given(st.floats(), st.sampled_from(["f2", "f4", "f8"]))
@example(65519.99, "f2")
@example(65520.0, "f2")
@example(-3.4028235677973366e38, "f4")
def test_floats_round_as_in_numpy(number, dtype):
    with np.errstate(over="ignore"):
        assert_same(encoded(number, dtype), np.array([number]).astype(dtype))


@given(st.floats(width=32))
@example(-0.0)
@example(float(np.float32(3.4e38)))
@example(2.0**-134)
@example(3 * 2.0**-134)
def test_bfloat16_rounds_as_in_ml_dtypes(number):
    with np.errstate(all="ignore"):
        assert_same(encoded(number, BF16), np.array([number], "f4").astype(BF16))


def test_bfloat16_rounds_a_double_once():
    assert float(encoded(1 + 2**-8 + 2**-40, BF16)[0]) == 1 + 2**-7
    assert float(encoded(-1.7976931348623157e308, BF16)[0]) == -np.inf


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_checked_at_both_limits(dtype):
    limits = np.iinfo(dtype)
    for inside, outside in ((limits.min, limits.min - 1), (limits.max, limits.max + 1)):
        assert encoded(inside, dtype).tolist() == [inside]
        with pytest.raises(OverflowError, match=f"x is {outside}, which is out of range for {dtype}"):
            encoded(outside, dtype)


def test_an_integer_past_every_float():
    with pytest.raises(OverflowError, match="too large for a float"):
        encoded(10**400, "f4")
