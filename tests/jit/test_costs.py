"""What `jit` launches, compiles, allocates and reports."""

import re
import sys
import tracemalloc

import numpy as np
import pytest

import cuops
from cuops.backends import cpu_build
from cuops.runtime import executable
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, counts


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * u[1:-1] + 0.25 * (u[2:] + u[:-2])


def decay(u, steps):
    for step in range(steps):
        u = u * 0.999 + step / steps
    return u


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def compiled(monkeypatch):
    """The sources of the kernels that are loaded from now on."""
    sources, load = [], cpu_build.load_library
    monkeypatch.setattr(cpu_build, "load_library", lambda source: sources.append(source) or load(source))
    return sources


# A step that reads its target's neighbours goes through a temporary, which a second launch copies.
@pytest.mark.parametrize(("function", "launches"), [(diffuse, 20_000), (decay, 10_000)])
@pytest.mark.usefixtures("patient")
def test_a_long_loop_compiles_what_a_short_one_does_and_its_memory_stays_flat(function, launches, compiled):
    u = np.linspace(0, 1, 4 * LARGE)
    cuops.jit(function)(u, 2)
    before, short = len(compiled), peak_bytes(cuops.jit(function), u, 2)
    assert peak_bytes(jitted := cuops.jit(function), u, 10_000) < short + u.nbytes
    assert (len(compiled), counts(jitted)[1]) == (before, launches)


def test_peak_memory_is_below_the_plain_functions():
    def pairwise(x):
        gaps = x[:, None] - x
        return np.exp(-gaps * gaps).sum(axis=1)

    x, jitted = np.linspace(0, 1, 1000), cuops.jit(pairwise)
    jitted(x)
    assert peak_bytes(jitted, x) < peak_bytes(pairwise, x) / 100


def test_thousands_of_shapes_compile_few_kernels(compiled):
    def suffixes(x):
        for k in range(3000):
            x[k:] = x[k:] * 0.5 + 1

    assert_agrees(suffixes, lambda: [np.linspace(0, 1, 6000)])
    assert 0 < len(compiled) <= 4


def test_scalar_loops_run_plainly_after_one_call():
    def total(x):
        result = 0
        for i in range(len(x)):
            result += x[i] * 2
        return result

    assert "ran plainly" in assert_agrees(total, lambda: [np.arange(100.0)], calls=2).report()


def test_a_column_of_the_target_is_copied_and_not_the_result():
    def relax(distance):
        distance[:] = np.minimum(distance, distance[:, 3, None] + distance[3] - 1)

    jitted = assert_agrees(relax, lambda: [np.arange(600 * 600.0).reshape(600, 600) % 11])
    assert peak_bytes(jitted, distance := np.ones((600, 600))) < distance.nbytes / 10


def instructions_run_by(call):
    count = 0

    def trace(frame, event, _):
        nonlocal count
        frame.f_trace_opcodes = True
        count += event == "opcode"
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return count


class Spring:
    stiffness = 0.5

    def force(self, x):
        return -self.stiffness * np.asarray(x).reshape(x.shape)

    def relax(self, u, steps):
        for _ in range(steps):
            u += 0.1 * self.force(u) * np.cos(u)


def orthogonalise(u, steps):
    for _ in range(steps):
        u = u - (u * u).sum() * 1e-9 * np.sin(u[::-1])


@pytest.mark.parametrize("steps", [1, 20])
@pytest.mark.parametrize("function", [diffuse, decay, Spring().relax, orthogonalise])
@pytest.mark.usefixtures("patient")
def test_the_model_counts_the_instructions_that_the_hooks_run(function, steps):
    u = np.linspace(0, 1, 4 * LARGE)
    for _ in range(5):
        cuops.jit(function)(u, steps)
    jitted = cuops.jit(function)
    counted = instructions_run_by(lambda: jitted(u, steps))
    assert 2 / 3 < jitted._hook_instructions / counted < 3 / 2


def test_the_report_goes_by_line():
    @cuops.jit
    def mixed(x):
        y = np.sqrt(x * 2 + 1)
        return np.partition(y, 1)

    assert "has not been called" in mixed.report()
    mixed(np.ones(LARGE))
    lines = [line.strip() for line in mixed.report().splitlines()]
    assert lines[0].endswith("mixed: 3 operations fused into 1 launch of 1 kernel, and 1 unfused")
    assert lines[1].endswith(": y = np.sqrt(x * 2 + 1)")
    assert lines[2] == "fused into kernel 1: multiply, add, sqrt"
    assert lines[4] == "unfused, as jit has no kernel for it: partition"


def test_a_tuning_block_tunes_its_kernels(tuning_folders):
    x, jitted = np.linspace(0, 1, 100 * LARGE), cuops.jit(decay)
    with cuops.tuning(1):
        jitted(x, 2)
    assert list(tuning_folders[0].glob("*.json"))
    assert_alike(jitted(x, 2), decay(x, 2))


def biharmonic(u, new):
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    new[2:-2, 2:-2] = (
        laplacian[2:, 1:-1] + laplacian[:-2, 1:-1] + laplacian[1:-1, 2:] + laplacian[1:-1, :-2] - u[2:-2, 2:-2]
    )


def smoothed_in_place(u, new):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


@ON_REAL_LIBRARIES
@pytest.mark.parametrize("stencil", [biharmonic, smoothed_in_place])
def test_a_stencil_gets_the_kernels_that_fuse_gives_it(device, stencil, monkeypatch):
    def arguments():
        return [device.array(np.arange(64 * 64.0).reshape(64, 64) ** 2 % 17) for _ in range(2)]

    def described(kernels):
        target = device.backend.device
        launches = (launch for kernel in kernels for launch in kernel.launches(kernel.default_config(target), target))
        return [(re.sub(r"Fused_\w+", "", launch.source), launch.constants) for launch in launches]

    kernels, build = [], executable.build
    monkeypatch.setattr(
        executable, "build", lambda *given: kernels.extend(plan.kernel for plan in given[2]) or build(*given)
    )
    assert_agrees(stencil, arguments)
    fused = cuops.explain(cuops.fuse(stencil), *arguments()).sequence
    assert described(kernels) == described(step.kernel for step in fused)


@ON_REAL_LIBRARIES
@pytest.mark.usefixtures("patient")
def test_views_whose_shifts_vary_take_two_kernels_and_stay_right(device):
    def correlate(x, out):
        for lag in range(1, 40):
            out[lag] = x[lag : lag + LARGE] * x[:LARGE] + 1

    jitted = assert_agrees(
        correlate, lambda: [device.array(np.arange(LARGE + 40.0)), device.array(np.ones((40, LARGE)))]
    )
    assert counts(jitted)[1] == 39
    assert counts(jitted)[2] <= (2 if device.name == "cpu" else 4)
