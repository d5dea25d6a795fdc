"""Every config that the tuner may pick gives the right answer, and the rule's is always legal."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuops
from cuops import dtypes
from cuops.bench.machine_code.nvrtc import TARGETS
from cuops.functions.arithmetic import SUBTRACT
from cuops.kernels import Functor
from cuops.kernels.indexing import divisor
from cuops.primitives.elementwise import Elementwise
from tests.kernels.forcing import with_config
from tests.kernels.test_map_layouts import DTYPES, make, views
from tests.values import assert_same

# Large enough for the largest block's body, and a tail.
PROBLEMS = {
    "contiguous": lambda d: (make(d, 70_003)[1:], make(d, 70_002), make(d, 70_005)[3:]),
    "strided": lambda d: (make(d, 67, 1031), make(d, 1031), make(d, 67, 1031)),
    "narrow": lambda d: (make(d, 23_000, 3), make(d, 3), make(d, 23_000, 3)),
    "tiled": lambda d: (make(d, 272, 272), make(d, 272, 272).T, make(d, 272, 272)),
    "ragged tiled": lambda d: (make(d, 267, 270), make(d, 270, 267).T, make(d, 267, 270)),
}
SHARES = 8


def _shares():
    """One share of float32's configs is quick. Most of what a line width changes shows in one dtype."""
    for name in PROBLEMS:
        for dtype in ("f4", "f2", "i1") if name in ("contiguous", "tiled") else ("f4",):
            for share in range(SHARES):
                yield pytest.param(name, dtype, share, marks=() if (dtype, share) == ("f4", 3) else pytest.mark.slow)


@pytest.mark.parametrize(("name", "dtype", "share"), list(_shares()))
def test_every_legal_config(device, name, dtype, share):
    a, b, out = PROBLEMS[name](dtype)
    inputs = device.mirror(a), device.mirror(b)
    kernel = cuops.explain(cuops.subtract, *inputs, out=device.mirror(out)).kernel
    configs = list(kernel.legal_configs(device.backend.device))
    # A CPU may have fewer configs than there are shares.
    for config in configs[share % len(configs) :: SHARES]:
        op, target = with_config(SUBTRACT, config), device.mirror(out)
        assert cuops.explain(op.apply, inputs, target).config == config
        assert_same(device.host(op.apply(inputs, target)), a - b)


@pytest.mark.slow
@settings(max_examples=400)
@given(data=st.data())
def test_the_rule_is_legal_everywhere(data):
    cpu = cuops.backends.get_backend("cpu")
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 16, 17, 64, 1000]), min_size=1, max_size=3).map(tuple))
    count = data.draw(st.sampled_from([1, 2, 5, 100]))
    kinds = [data.draw(views(shape, data.draw(st.sampled_from(DTYPES)), True)) for _ in range(min(count, 3))]
    arrays = [view.of(cpu, np.empty(view.buffer_bytes, "u1")) for view in kinds if view.buffer_bytes < 2**31] or [
        np.ones(3)
    ]
    names = tuple(f"x{index}" for index in range(count))
    op = Elementwise("any", Functor("Any", (), data.draw(st.sampled_from(["light", "heavy"]))), dtypes.common, names)
    kernel = cuops.explain(op.apply, tuple((arrays * count)[:count])).kernel
    for device in (cpu.device, TARGETS["sm_75"].device, TARGETS["sm_90"].device):
        assert kernel.is_legal(kernel.default_config(device), device)


def test_the_rule_gives_small_arrays_a_block_for_each_multiprocessor():
    h100 = TARGETS["sm_90"].device
    for count in (2**17, 2**18, 2**20, 2**24):
        kernel = cuops.explain(cuops.add, np.empty(count, "f4"), 1).kernel
        assert kernel.launches(kernel.default_config(h100), h100)[0].grid_size >= h100.multiprocessors


@pytest.mark.parametrize("bits", [32, 64])
@settings(max_examples=300)
@given(data=st.data())
def test_division_by_multiplication(bits, data):
    top = 2 ** (bits - 1) - 1
    value, multiplier, shift = divisor(data.draw(st.integers(1, top)), bits)
    assert multiplier < 2**bits
    for n in (data.draw(st.integers(0, top)), top, top // value * value, top // value * value - 1):
        assert ((n * multiplier >> bits) + n) % 2**bits >> shift == n // value


@pytest.mark.sanitize
@pytest.mark.parametrize("transposed", [False, True])
def test_several_outputs_of_several_dtypes(device, transposed):
    a, b, c = make("f4", 64, 64), make("f2", 64, 64, seed=1), make("i1", 64)
    b = b.T if transposed else b
    function, less = cuops.fuse(lambda a, b, c: (a + b + c, a < b)), device.empty((64, 64), bool)
    arrays = device.mirror(a), device.mirror(b), device.mirror(c)
    assert len(cuops.explain(function, *arrays, out=(None, less)).sequence) == 1
    total, same = function(*arrays, out=(None, less))
    assert same is less
    assert_same(device.host(total), a + b + c)
    assert_same(device.host(less), a < b)
