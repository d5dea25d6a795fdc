"""The op cache, and `explain`."""

import dataclasses
import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuops
from cuops.functions.arithmetic import ADD
from cuops.primitives.elementwise import USUAL_OPTIONS
from cuops.primitives.primitive import Dispatcher
from cuops.runtime import calls
from tests.values import assert_same


@pytest.mark.sanitize
@pytest.mark.parametrize("shift", [-16, 16, 4080])
def test_a_warm_cache_notices_overlap(device, shift):
    host = np.arange(20_000, dtype="f4")
    x = device.array(host)
    cuops.add(x[:4096], 1, out=device.empty((4096,), "f4"))
    cuops.add(x[8000:12096], 1, out=x[8000 + shift : 12096 + shift])
    host[8000 + shift : 12096 + shift] = host[8000:12096] + 1
    assert_same(device.host(x), host)


def test_a_broadcast_row_of_out_is_read_before_it_is_written(device):
    host = np.arange(64 * 128, dtype="f4").reshape(64, 128)
    x = device.array(host)
    cuops.subtract(x, x[0], out=x)
    assert_same(device.host(x), host - host[0])


def test_a_warm_cache_notices_a_read_only_out():
    x, out = np.ones(8), np.zeros(8)
    cuops.add(x, x, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="add: out is read-only"):
        cuops.add(x, 2 * x, out=out)
    assert out.tolist() == [2] * 8
    assert cuops.add(out, out).tolist() == [4] * 8


def test_a_warm_cache_notices_a_scalar_out_of_range(device):
    x = device.array([100, 100], "i1")
    assert device.host(cuops.floor_divide(x, 20, out=x)).tolist() == [5, 5]
    with pytest.raises(OverflowError, match="floor_divide: x2 is 200"):
        cuops.floor_divide(x, 200, out=x)
    assert device.host(x).tolist() == [5, 5]


def test_a_warm_cache_notices_alignment(device):
    host = np.arange(5000, dtype="i2")
    x = device.array(host)
    for start in range(9):
        assert_same(device.host(cuops.add(x[start : start + 4096], 1)), host[start : start + 4096] + 1)


def test_equal_scalars_of_different_types_get_different_plans(device):
    x = np.array([True, False])
    assert [device.call(cuops.add, x, one).dtype for one in (True, 1, 1.0, np.int8(1))] == [bool, "i8", "f8", "i1"]


def test_in_place_and_interleaved_calls_make_no_temporary(simulator):
    x = cuops.backends.get_backend("cuda").to_device(np.ones((64, 64), "f4"))
    cuops.add(x, x, out=x)
    cuops.add(x[:, ::2], 1, out=x[:, 1::2])
    assert [launch.name for launch in simulator.launches] == ["cuops_Add_contiguous"] * 2
    assert simulator.synchronizations == 0


def test_a_new_size_or_scalar_compiles_nothing(simulator):
    backend = cuops.backends.get_backend("cuda")
    cuops.add(backend.to_device(np.ones((9, 64), "f4")), backend.to_device(np.ones(64, "f4")), alpha=2)
    simulator.reset()
    cuops.add(backend.to_device(np.ones((50, 128), "f4")), backend.to_device(np.ones(128, "f4")), alpha=0.5)
    assert (len(simulator.launches), simulator.compiled) == (1, [])


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(calls, "MAX_CACHED_PLANS", 5)
    op = Dispatcher(ADD)
    for count in range(2, 30):
        assert op.call(USUAL_OPTIONS, np.ones(count), 1.0, True).tolist() == [2] * count
        assert len(op._calls) == min(count - 1, 5)


def test_calls_from_several_threads(device):
    results = {}

    def work(number):
        x = device.array(np.full(100 + number, number, "f4"))
        for _ in range(20):
            cuops.add(x, 1, out=x)
        results[number] = device.host(x)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {number: set(result) for number, result in results.items()} == {n: {n + 20} for n in range(6)}


def test_explain_runs_nothing(device):
    x, out = device.array(np.ones((2, 128, 768), "f4")), device.array(np.zeros((2, 128, 768), "f4"))
    row = device.array(np.ones(768, "f4"))
    for _ in ("cold", "warm"):
        plan = cuops.explain(cuops.add, x, row, out=out)
        assert not device.host(out).any()
        cuops.add(x, row, out=device.empty(x.shape, "f4"))
    assert (plan.shape, plan.source, set(plan.config)) == ((256, 768), "rule", {"block_size", "line_width", "unroll"})
    assert all(word in str(plan) for word in ("add on", "StridedMapKernel", "(256, 768)", "line_width=", "rule"))


def test_explain_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    assert cuops.explain(cuops.power, np.ones(5, "u4"), np.ones((3, 1), "i2")).shape == (3, 5)
    assert "nothing runs" in str(cuops.explain(cuops.add, np.ones(0), 1))


def test_explain_never_runs_the_users_code():
    x = np.array([1.0, 2.0])

    def doubling(x):
        x *= 2
        return cuops.exp(x)

    class Doubling(cuops.ops.MulFwdOp):
        def forward(self, input, other, out=None):
            return doubling(input)

    for call in [
        (doubling, x),
        (lambda: doubling(x),),
        (functools.wraps(cuops.exp)(lambda x: doubling(x)), x),
        (functools.partial(np.negative, out=x), x),
        (x.fill, 0),
        (Doubling((2,), (2,), "f8"), x, x),
    ]:
        with pytest.raises(TypeError, match="explain runs no other code"):
            cuops.explain(*call)
    assert cuops.explain(cuops.fuse(doubling), x).shape == (2,)
    assert cuops.explain(functools.partial(cuops.add, x), x, out=x).shape == (2,)
    assert x.tolist() == [1, 2]


def test_plans_may_be_forgotten_while_another_thread_makes_ops():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as pool:
            making = pool.submit(lambda: [dataclasses.replace(ADD) for _ in range(2000)])
            while not making.done():
                cuops.ops.forget_plans()
    finally:
        sys.setswitchinterval(interval)
    assert len(making.result()) == 2000


def test_explain_refuses_other_functions_and_passes_errors_on():
    with pytest.raises(TypeError, match="explain: 'add' is not a cuops function"):
        cuops.explain(np.add, 1, 2)
    with pytest.raises(ValueError, match="do not broadcast"):
        cuops.explain(cuops.add, np.ones(2), np.ones(3))
    assert cuops.add(np.ones(2), 1).tolist() == [2, 2]
