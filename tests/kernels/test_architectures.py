"""Every kernel family builds for every architecture, and its launches keep within that architecture's limits."""

import dataclasses
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuops
from cuops.backends import cuda, cuda_device, get_backend
from cuops.bench.machine_code.nvrtc import TARGETS, compile_cubin
from cuops.bench.machine_code.sass import read_cubin
from cuops.paths import CUDA_SOURCES
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.families import SAMPLES, blank, column_statistics, kernels_of, row_calls, sample_kernel
from tests.values import assert_same


class Multiprocessor(NamedTuple):
    threads: int
    blocks: int
    shared_kib: int
    reserved_bytes: int  # of shared memory, for each block


# From "Technical Specifications per Compute Capability" in NVIDIA's CUDA C++ Programming Guide, as libcu++ has that
# table in cuda/__device/arch_traits.h.
LIMITS = {
    "sm_70": Multiprocessor(2048, 32, 96, 0),
    "sm_75": Multiprocessor(1024, 16, 64, 0),
    "sm_80": Multiprocessor(2048, 32, 164, 1024),
    "sm_86": Multiprocessor(1536, 16, 100, 1024),
    "sm_87": Multiprocessor(1536, 16, 164, 1024),
    "sm_89": Multiprocessor(1536, 24, 100, 1024),
    "sm_90": Multiprocessor(2048, 32, 228, 1024),
    "sm_100": Multiprocessor(2048, 32, 228, 1024),
    "sm_120": Multiprocessor(1536, 24, 100, 1024),
}
# These are the same on all. Drivers from 530 on take more arguments.
BLOCK_THREADS, GRID_BLOCKS, STATIC_SHARED_BYTES, ARGUMENT_BYTES = 1024, 2**31 - 1, 48 << 10, 4096
THREAD_REGISTERS, BLOCK_REGISTERS, THREAD_LOCAL_BYTES = 255, 65_536, 512 << 10


def gpu(architecture, multiprocessors=None):
    """From properties as the driver reports them."""
    major, minor = divmod(int(architecture.removeprefix("sm_")), 10)
    return cuda_device.describe(
        {
            "name": architecture.encode(),
            "major": major,
            "minor": minor,
            "multiProcessorCount": multiprocessors or TARGETS[architecture].device.multiprocessors,
            "maxThreadsPerMultiProcessor": LIMITS[architecture].threads,
            "warpSize": 32,
            "maxThreadsPerBlock": BLOCK_THREADS,
            "maxGridSize": (GRID_BLOCKS, 65_535, 65_535),
            "sharedMemPerBlock": STATIC_SHARED_BYTES,
            "l2CacheSize": 4 << 20,
        }
    )


def corners(kernel, device):
    """For each corner of the search space, the legal config that is nearest to it."""
    space, legal = kernel.config_space(device), list(kernel.legal_configs(device))

    def steps_from(corner, config):
        return sum(abs(space[knob].index(config[knob]) - end) for knob, end in zip(space, corner, strict=True))

    ends = itertools.product(*({0, len(values) - 1} for values in space.values()))
    return [min(legal, key=partial(steps_from, corner)) for corner in ends]


def assert_can_start(launch):
    assert 1 <= launch.block_size <= BLOCK_THREADS
    assert 1 <= launch.grid_size <= GRID_BLOCKS
    assert launch.record.size <= ARGUMENT_BYTES


@functools.cache
def resources(source, architecture):
    return read_cubin(compile_cubin(source, architecture), disassemble=False)


def assert_builds_and_fits(kernel, config, device):
    limits = LIMITS[device.architecture]
    for launch in kernel.launches(config, device):
        assert_can_start(launch)
        code = resources(launch.source, device.architecture)
        # Warps get their registers in units of 256, and from four equal banks.
        warps, warp_registers = -(-launch.block_size // 128) * 4, -(-code.registers // 8) * 256
        assert code.registers <= THREAD_REGISTERS, config
        assert warps * warp_registers <= BLOCK_REGISTERS, config
        # From sm_90 on, a cubin counts the reserved bytes too.
        assert code.shared_bytes <= STATIC_SHARED_BYTES + limits.reserved_bytes, config
        assert code.shared_bytes + limits.reserved_bytes <= limits.shared_kib << 10, config
        assert code.local_bytes <= THREAD_LOCAL_BYTES, config
        assert launch.block_size <= limits.threads, config


def test_no_family_is_left_out():
    modules = (
        importlib.import_module(f"cuops.kernels.{own.name}") for own in pkgutil.iter_modules(cuops.kernels.__path__)
    )
    classes = {own for module in modules for _, own in inspect.getmembers(module, inspect.isclass)}
    families = {own for own in classes if issubclass(own, cuops.kernels.Kernel) and not inspect.isabstract(own)}
    kernels, device = [*map(sample_kernel, SAMPLES)], gpu("sm_75")
    assert {*map(type, kernels)} == families - {cuops.kernels.map_flat.FlatMapKernel}

    def with_includes(text):
        headers = re.findall(r'#include "(kernels/\w+\.cuh)"', text)
        return set(headers).union(*(with_includes((CUDA_SOURCES / own).read_text()) for own in headers))

    text = "".join(launch.source for own in kernels for launch in own.launches(own.default_config(device), device))
    only_for_cpus = {"kernels/map_rows.cuh"}
    assert with_includes(text) == {f"kernels/{own.name}" for own in CUDA_SOURCES.glob("kernels/*")} - only_for_cpus


def test_the_inspectors_targets_have_these_limits():
    assert TARGETS.keys() == LIMITS.keys()
    for name, target in TARGETS.items():
        threads, shared_kib = target.device.threads_per_multiprocessor, target.shared_bytes_per_multiprocessor >> 10
        assert (threads, target.blocks_per_multiprocessor, shared_kib) == LIMITS[name][:3]


# sm_87 is compiled as sm_86 is.
_COMPILED = [own for own in LIMITS if own != "sm_87"]
_QUICK = [*(("ContiguousMap", own) for own in _COMPILED), ("RowProgram-across", "sm_75")]


@pytest.mark.parametrize(
    ("name", "architecture"), cases(_QUICK, [own for own in itertools.product(SAMPLES, _COMPILED) if own not in _QUICK])
)
def test_the_rules_config_builds_and_fits(nvrtc, name, architecture):
    if architecture == "sm_70" and not cuda.load_nvrtc().startswith("12."):
        pytest.skip("only CUDA 12 compiles for sm_70")
    kernel, device = sample_kernel(name), gpu(architecture)
    assert kernel.is_legal(kernel.default_config(device), device)
    assert_builds_and_fits(kernel, kernel.default_config(device), device)


@slow
@pytest.mark.parametrize("name", SAMPLES)
def test_the_corners_of_the_search_space_build_and_fit(nvrtc, name):
    kernel = sample_kernel(name)
    # All are checked for each architecture, but compiled for one in turn, as a block's limits are the same on all.
    for device in (gpu(own, count) for own in LIMITS for count in (1, None)):
        for config in corners(kernel, device):
            for launch in kernel.launches(config, device):
                assert_can_start(launch)
    by_source = {kernel.launches(own, device)[0].source: own for own in corners(kernel, device)}
    first = list(SAMPLES).index(name)
    for config, architecture in zip(by_source.values(), itertools.islice(itertools.cycle(_COMPILED[1:]), first, None)):  # noqa: B905
        assert_builds_and_fits(kernel, config, gpu(architecture))


def assert_rule_can_start(call, *devices):
    for kernel, device in itertools.product(kernels_of(call), devices):
        config = kernel.default_config(device)
        assert kernel.is_legal(config, device), kernel
        for launch in kernel.launches(config, device) if device.kind == "cuda" else ():
            assert_can_start(launch)


@slow
@settings(max_examples=50)
@given(
    st.sampled_from([1, 2, 33, 1000, 70_000]),
    st.one_of(st.integers(1, 300), st.sampled_from([1023, 4096, 16_383, 16_384, 32_767, 32_768, 50_257])),
    st.sampled_from(["f2", "f4", "f8"]),
    st.integers(0, 1),
    st.builds(gpu, st.sampled_from(list(LIMITS)), st.sampled_from([1, 2, 8, 14, 40, 132, 188])),
)
def test_the_rule_is_legal_everywhere(rows, length, dtype, offset, device):
    for call in row_calls(blank(dtype, rows, length, offset=offset), blank("u1", rows)):
        assert_rule_can_start(call, get_backend("cpu").device, device)


@pytest.mark.parametrize("length", cases([3], [1, 64, 5000, 2**20 + 1, 2**34]))
def test_the_rule_keeps_the_grid_of_the_largest_arrays(length):
    # With its result, this fills the largest GPU.
    x = blank("f2", 2**36 // length, length)
    for call in (*row_calls(x, blank("u1", len(x))), partial(cuops.add, x, x[0]), partial(cuops.add, x[:, ::-1], x)):
        assert_rule_can_start(call, gpu("sm_100"))


def test_a_grid_beyond_the_limit_is_refused(simulator):
    import cupy

    endless = cupy.broadcast_to(cupy.empty(1, "f4"), (2**30, 2**30))
    with pytest.raises(cuops.CompileError, match=r"needs \d+ blocks, and cuops simulator takes at most 2147483647"):
        cuops.max(endless)


def sum_of_slices(*arrays):
    total = sum(arrays)
    return sum(total[part] for part in range(9))


def broadcast_apart(count, rank):
    """Arrays of which no two axes can be merged."""
    shapes = ([1 + (axis % 5 == own % 5 or axis == own % rank) for axis in range(rank)] for own in range(count))
    return [normal("f4", *shape, seed=seed).round() for seed, shape in enumerate(shapes)]


_MANY_OPERANDS = {
    "views of a sum": (sum_of_slices, [normal("f4", 9, 50, seed=seed).round() for seed in range(40)]),
    "many axes": (lambda *arrays: sum(arrays), broadcast_apart(60, 14)),
    "many axes, reduced": (lambda *arrays: sum(arrays).sum(axis=(1, 5)), broadcast_apart(60, 14)),
    "short rows, reduced": (lambda *arrays: sum(arrays).sum(1), [blank("f8", 40, 5) for _ in range(20)]),
    "many axes and results": (lambda *arrays: [own + arrays[-1] for own in arrays], broadcast_apart(30, 14)),
}


@pytest.mark.parametrize("name", _MANY_OPERANDS)
def test_arguments_stay_within_what_every_driver_takes(name):
    function, arrays = _MANY_OPERANDS[name]
    assert_rule_can_start(partial(cuops.fuse(function), *arrays), gpu("sm_75"))


@pytest.mark.only_on("cpu", "cuda")
@pytest.mark.parametrize("name", cases([], ["views of a sum", "many axes, reduced"]))
def test_a_function_that_is_cut_for_its_arguments_is_right(device, name):
    function, arrays = _MANY_OPERANDS[name]
    np.testing.assert_array_equal(device.call(cuops.fuse(function), *arrays), function(*arrays))


@slow
def test_rows_that_would_outgrow_shared_memory_are_right(device):
    x = np.random.default_rng(0).integers(1, 256, (1000, 63), "u1")
    variance, largest, total, mean, smallest = device.call(column_statistics, x)
    np.testing.assert_allclose([variance, mean], [x.var(0), x.mean(0)], rtol=1e-12)
    np.testing.assert_array_equal([largest, total, smallest], [x.argmax(0), x.sum(0), x.argmin(0)])


@slow
@pytest.mark.only_on("simulator")
def test_a_gpu_with_one_small_multiprocessor_gives_right_results(device, monkeypatch, request):
    small = dataclasses.replace(device.backend.device, multiprocessors=1, threads_per_multiprocessor=1024)
    monkeypatch.setattr(device.backend, "device", small)
    cuops.ops.forget_plans()
    request.addfinalizer(cuops.ops.forget_plans)
    x = normal("f4", 9, 40_001)
    for axis in (0, 1):
        assert_close(device.call(cuops.sum, x, axis), wide(x).sum(axis), "f4", scale=np.abs(x).sum(axis))
    assert_close(device.call(cuops.cumsum, x, 1), wide(x).cumsum(1), "f4", scale=np.abs(x).cumsum(1))
    assert_same(device.call(cuops.sort, x[0]), np.sort(x[0]))
    assert_same(device.call(cuops.topk, x, 5)[0], -np.sort(-x)[:, :5])
