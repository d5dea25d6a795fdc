"""The cost model: where its rates come from, and what they decide."""

import dataclasses

import numpy as np
import pytest

import cuops
from cuops.autotune import cache, files
from cuops.autotune.rates import key_of, rates_of
from cuops.backends.rates import estimated_rates
from cuops.bench import rates
from cuops.bench.machine_code.nvrtc import TARGETS
from cuops.schedule.policy import policy_for

CPU, H100 = cuops.backends.get_backend("cpu").device, TARGETS["sm_90"].device


def save(device, **measured):
    for name, seconds in measured.items():
        cache.save(device, key_of(name), files.Entry({}, seconds, seconds, {}))
    cuops.ops.forget_plans()


def test_a_measured_rate_replaces_the_estimate_unless_it_is_absurd_or_foreign(tuning_folders):
    save(CPU, launch=3e-6, instruction=1e300, memory_byte=10**400)
    save(H100, library_call=2e-6)
    assert rates_of(CPU) == estimated_rates(CPU)._replace(launch=3e-6)


@pytest.mark.slow
def test_hooks_that_do_not_run_keep_their_estimates(monkeypatch):
    monkeypatch.setenv("CUOPS_JIT", "0")
    monkeypatch.setattr(rates, "_SECONDS_PER_RATE", 0.01)
    assert rates.measure_rates(cuops.backends.get_backend("cpu"), 1 << 16)[-2:] == estimated_rates(CPU)[-2:]


def test_slow_float64_is_stored_sooner(tuning_folders):
    l4 = dataclasses.replace(H100, name="L4", architecture="sm_89", multiprocessors=58)
    found = [policy_for(gpu, 1 << 26, np.dtype(dtype)) for gpu in (H100, l4) for dtype in ("f4", "f8")]
    assert [policy.storing_instructions for policy in found] == [40, 40, 80, 10]


@pytest.mark.parametrize(
    ("size", "memory_byte", "launches"), [(1 << 15, 1e-10, 2), (1 << 26, 1e-10, 1), (1 << 26, 2e-11, 2)]
)
def test_a_stencil_is_stored_where_memory_is_fast(tuning_folders, size, memory_byte, launches):
    def five(u):
        return u[:-4] + u[1:-3] + u[2:-2] + u[3:-1] + u[4:]

    save(CPU, memory_byte=memory_byte)
    plan = cuops.explain(cuops.fuse(lambda u: five(five(u) * 0.2)), np.empty(size, "f4"))
    assert len(plan.sequence) == launches


def test_jit_leaves_to_the_library_what_launches_would_slow_down(tuning_folders):
    save(CPU, launch=1e-4)
    function, x = cuops.jit(lambda x: x * 2 + 1), np.ones(2500)
    assert set(function(x)) == {3}
    assert "its kernels would take longer" in function.report()


@pytest.mark.parametrize(("hook_instruction", "outcome"), [(1e-10, "fused into 1 launch"), (1e-6, "ran plainly")])
def test_a_slow_interpreter_runs_small_work_plainly(tuning_folders, hook_instruction, outcome):
    save(CPU, hook_instruction=hook_instruction)
    function, x = cuops.jit(lambda x: x * 2 + 1), np.ones(4000)
    for _ in range(3):
        assert set(function(x)) == {3}
    assert outcome in function.report()


@pytest.mark.parametrize(("tangent", "outcome"), [(1e-9, "nothing to be fused with"), (2e-8, "fused into 1 launch")])
def test_a_lone_function_gets_a_kernel_where_numpy_has_no_simd_for_it(tuning_folders, tangent, outcome):
    save(CPU, library_tangent=tangent)
    function, x = cuops.jit(lambda x: np.tan(x)), np.linspace(0, 1, 40_000)
    np.testing.assert_allclose(function(x), np.tan(x), rtol=1e-14)
    assert outcome in function.report()
