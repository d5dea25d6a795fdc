"""NVRTC compiles everything, under CuPy's own options, and its machine code meets the limits."""

import functools

import numpy as np
import pytest

import cuops
from cuops.bench import function_workloads, map_workloads
from cuops.bench.machine_code.inspection import inspect
from cuops.bench.machine_code.nvrtc import TARGETS, compile_cubin
from cuops.functions import ELEMENTWISE
from cuops.tracing.signature import MAX_OPERANDS
from tests.functions.rows import ROWS, batches, fused
from tests.kernels.test_map_layouts import LAYOUTS
from tests.values import BF16, COMPLEXES, REALS

pytestmark = pytest.mark.usefixtures("nvrtc")
H100 = TARGETS["sm_90"]

FUNCTIONS = {
    **ELEMENTWISE,
    "add_scaled": functools.partial(cuops.add, alpha=True),
    "subtract_scaled": functools.partial(cuops.subtract, alpha=True),
    "trunc_divide": functools.partial(cuops.divide, rounding_mode="trunc"),
}


def assert_compiles(kernel, architecture):
    device = TARGETS[architecture].device
    for launch in kernel.launches(kernel.default_config(device), device):
        cubin = compile_cubin(launch.source, architecture)
        assert cubin.startswith(b"\x7fELF")
        assert launch.entry.encode() in cubin


def kernels_by_dtype(name):
    for dtype in (*REALS, *COMPLEXES):
        for arity in (1, 2, 3):
            try:
                yield dtype, cuops.explain(FUNCTIONS[name], *[np.empty((2048, 2048), dtype)] * arity).kernel
            except TypeError:
                continue
            break


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_functor_compiles(name):
    kernels = dict(kernels_by_dtype(name))
    assert_compiles(kernels.get(np.dtype("f2")) or kernels.get(np.dtype("i4")) or kernels[np.dtype(bool)], "sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in {row.name for row in ROWS}])
def test_arithmetic_compiles_for_every_dtype(name):
    # Others only cast on their way to one of these loops.
    kernels = {kernel.problem.inputs[-1].loop_dtype: kernel for _, kernel in kernels_by_dtype(name)}
    assert kernels
    for kernel in kernels.values():
        assert_compiles(kernel, "sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*REALS, *COMPLEXES], ids=str)
def test_the_other_functors_compile_for_every_dtype(dtype):
    # Scattered elements keep the line width at 1, and so each functor is compiled just once.
    # The oldest architecture lacks the most instructions.
    x = np.empty((64, 1), dtype)[::2]
    for rows in batches(dtype):
        outs = tuple(np.empty((64, 1), row.result_dtype(dtype))[::2] for row in rows)
        assert_compiles(cuops.explain(fused(rows), x, x, x, out=outs).kernel, "sm_75")


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["offset output", "odd row", "transposed"])
@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_every_path_and_dtype_compiles(dtype, layout):
    assert_compiles(cuops.explain(cuops.add, *LAYOUTS[layout][1](dtype)).kernel, "sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_compiles(layout):
    a, b, *out = LAYOUTS[layout][1]("f2")
    assert_compiles(cuops.explain(cuops.add, a, b, *out).kernel, "sm_90")
    assert_compiles(cuops.explain(cuops.add, a, b, *out, where=np.ones_like(a, bool)).kernel, "sm_90")


def update_parts(z, row):
    z.imag[...] = row
    return cuops.nextafter(z.real.astype(BF16) * 3, 0) * (1 - 2j)


def test_all_that_fuse_generates_compiles():
    kernel = cuops.explain(cuops.fuse(update_parts), np.empty((64, 64), "c8"), np.empty(64, "f2")).kernel
    assert_compiles(kernel, "sm_90")


@pytest.mark.slow
def test_the_most_operands_compile():
    arrays = [np.empty((2048, 2048), "f4")[:, :-4] for _ in range(MAX_OPERANDS - 1)]
    assert_compiles(cuops.explain(cuops.fuse(lambda *arrays: sum(arrays)), *arrays).kernel, "sm_90")


def test_64_bit_indices_compile():
    huge = np.broadcast_to(np.ones(3, "f4"), (2**31, 3))
    kernel = cuops.explain(cuops.add, huge, huge).kernel
    assert "u64" in kernel.launches(kernel.default_config(H100.device), H100.device)[0].source
    assert_compiles(kernel, "sm_90")


def large_workloads(quick):
    """The quick suite has each op's first workload in those dtypes."""
    large = [
        workload for workload in (*map_workloads.workloads(), *function_workloads.workloads()) if workload.is_large
    ]
    first = {workload.op: workload.name for workload in large[::-1] if workload.dtype.name in quick}.values()
    return [pytest.param(one, id=one.name, marks=() if one.name in first else pytest.mark.slow) for one in large]


# Instructions an element, stated here so that a workload cannot loosen its own limit.
ADD_LIMITS = {
    **dict.fromkeys(["same-shape", "scalar"], 8),
    **dict.fromkeys(["channel", "row", "column", "odd-row", "odd-column"], 12),
    **dict.fromkeys(["narrow", "offset", "transposed"], 20),
}


@pytest.mark.parametrize("workload", large_workloads(quick=["float32"]))
def test_machine_code_meets_the_limits(workload):
    found, _ = inspect(workload, H100)
    assert found.local_bytes == 0
    assert found.store_bits == 128
    assert found.load_bits == 128 or workload.layout == "offset"
    assert found.bytes_in_flight >= 48 << 10
    assert found.blocks >= 132
    assert found.instructions_per_byte <= 7
    if workload.op == "add":
        assert found.instructions_per_element <= ADD_LIMITS[workload.layout]


@pytest.mark.parametrize("workload", large_workloads(quick=[]))
def test_memory_traffic_meets_the_limits(simulator, workload):
    backend = cuops.backends.get_backend("cuda")
    *arguments, out = [
        spec.view(backend, backend.allocator((spec.buffer_bytes,), np.dtype("u1"), [0])())
        if hasattr(spec, "view")
        else spec
        for spec in (*workload.arguments, workload.result)
    ]
    with simulator.profiling(blocks=3):
        workload.function(*arguments, out=out)
    (launch,) = simulator.launches
    assert launch.used_bytes > 0
    assert launch.sector_bytes <= 1.25 * launch.used_bytes
    assert launch.worst_conflict <= 2
    assert launch.grid[0] >= 132
