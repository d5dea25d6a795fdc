"""Random fused expressions equal the unfused calls."""

import functools

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import cuops
from tests.values import BF16, assert_same, random_values, special_values

# Each step of shrinking would compile a kernel.
NO_SHRINKING = [Phase.generate]
# Not copysign, which would show the sign of a NaN: no compiler keeps that.
UNARY = [
    *("negative", "abs", "exp", "log", "sqrt", "tanh", "sin", "sigmoid"),
    *("gelu", "relu", "floor", "square", "erf", "silu", "softplus", "reciprocal"),
]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "remainder", "hypot"]
# Steps with options or three operands. Their numbers are exact in 16 bits, where a scalar is rounded first.
OTHERS = [
    lambda a, b, c: cuops.where(cuops.less(a, b), c, a),
    lambda a, b, c: cuops.add(a, b, alpha=0.3),
    lambda a, b, c: cuops.lerp(a, b, c),
    lambda a, b, c: cuops.clip(a, b, c),
    lambda a, b, c: cuops.leaky_relu(a, negative_slope=0.1),
    lambda a, b, c: cuops.add(cuops.multiply(a, b), c),
]
CONSTANTS = [2, -1, 0.5, 3, 1.0, 0.0, -0.375]

earlier = st.integers(0, 63)


def step(names):
    return st.tuples(st.sampled_from(names), earlier, earlier, earlier)


# Steps name their operands by how far back they lie, so that some are shared and some are dead.
programs = st.lists(
    st.one_of(
        step(UNARY),
        step(BINARY),
        step(OTHERS),
        st.tuples(
            st.sampled_from(BINARY), earlier, st.sampled_from([*([c] for c in CONSTANTS), "number"]), st.booleans()
        ),
    ),
    min_size=6,
    max_size=16,
)


def evaluate(program, x, y, z, number):
    values = [x, y, z]
    for function, first, second, third in program:
        a = values[~(first % len(values))]
        if isinstance(second, int):
            operands = [a, values[~(second % len(values))], values[~(third % len(values))]]
        else:
            scalar = 1 - number / 2 if second == "number" else second[0]
            operands = [scalar, a] if third else [a, scalar]
        if isinstance(function, str):
            values.append(getattr(cuops, function)(*operands[: 1 if function in UNARY else 2]))
        else:
            values.append(function(*operands))
    return tuple(values[-4:])


def check(device, program, dtype):
    specials = special_values(dtype)
    hosts = [np.concatenate([random_values(dtype, 2048, seed), np.roll(specials, 7 * seed)]) for seed in range(3)]
    fused = device.call(cuops.fuse(functools.partial(evaluate, program)), *hosts, 0.75)
    wide = [host.astype("f4") if dtype.itemsize == 2 else host for host in hosts]
    for actual, unfused in zip(fused, device.call(functools.partial(evaluate, program), *wide, 0.75), strict=True):
        with np.errstate(all="ignore"):
            assert_same(actual, unfused.astype(dtype), *hosts)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f2")], ids=str)
@settings(max_examples=5, phases=NO_SHRINKING)
@given(program=programs)
def test_a_few(device, dtype, program):
    check(device, program, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8"), np.dtype("f2"), BF16], ids=str)
@settings(max_examples=15, phases=NO_SHRINKING)
@given(program=programs)
def test_many(device, dtype, program):
    check(device, program, dtype)
