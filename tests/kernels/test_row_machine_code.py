"""The row kernels' machine code and traffic meet the limits."""

import numpy as np
import pytest

import cuops
from cuops.bench import array_workloads, fused_workloads, row_workloads
from cuops.bench.inputs import ArraySpec
from cuops.bench.machine_code.inspection import inspect, misses
from cuops.bench.machine_code.nvrtc import compile_cubin
from cuops.paths import CUDA_SOURCES
from tests.closeness import slow
from tests.kernels.test_machine_code import H100

pytestmark = pytest.mark.usefixtures("nvrtc")
WORKLOADS = [*row_workloads.workloads(), *fused_workloads.workloads()]


def has_target(workload):
    # Rows of ten are stored in pieces of a sector, and are not held to the limits.
    return bool(workload.share_of_copy or workload.speedups) and workload.layout != "classes-10"


def parameters(workloads):
    def is_quick(workload):
        return has_target(workload) and workload.dtype == "f4" and workload.layout in ("rows", "row-4096")

    return [pytest.param(w, id=w.name, marks=() if is_quick(w) else slow) for w in workloads]


@pytest.mark.parametrize("workload", parameters(WORKLOADS))
def test_machine_code_meets_the_limits(workload):
    found, _ = inspect(workload, H100)
    assert found.local_bytes == 0
    assert found.blocks >= 132
    if has_target(workload):
        assert found.load_bits == 128
        assert found.store_bits == 128 or workload.op in ("sum", "topk", "fused_distance")
        assert found.bytes_in_flight >= 48 << 10
        assert found.instructions_per_byte <= 7


@pytest.mark.parametrize("workload", parameters(filter(has_target, WORKLOADS)))
def test_memory_traffic_meets_the_limits(simulator, workload):
    backend, rng, small = cuops.backends.get_backend("cuda"), np.random.default_rng(0), workload.at_most(1 << 21)
    specs = (*small.arguments, small.result)
    *arguments, out = [spec.view(backend, backend.to_device(spec.random_buffer(rng))) for spec in specs]
    assert all(isinstance(spec, ArraySpec) for spec in specs)
    with simulator.profiling(blocks=10**6 if workload.op == "topk" else 2):
        small.function(*arguments, out=out)
    launch = simulator.launches[0]
    assert len(simulator.launches) == 1 or not workload.op.startswith("fused")
    assert 0 < launch.used_bytes <= launch.sector_bytes <= 1.25 * launch.used_bytes
    # The banks of a histogram follow the data.
    assert launch.worst_conflict <= 2 or workload.op == "topk"


@slow
@pytest.mark.parametrize("workload", list(array_workloads.workloads()), ids=lambda w: w.name)
def test_norms_scans_sorts_and_scatters_meet_the_limits(workload):
    assert misses(workload, inspect(workload, H100)[0], H100) == []


@pytest.mark.parametrize("workload", [w for w in array_workloads.workloads() if w.share_of_copy], ids=lambda w: w.name)
def test_rows_that_fit_on_chip_are_read_once(workload):
    assert sum(kernel.bytes_moved for kernel in workload.kernels()) <= 1.1 * workload.bytes_moved


def test_all_headers_can_be_included_together():
    headers = [path.relative_to(CUDA_SOURCES) for path in sorted(CUDA_SOURCES.rglob("*.cuh"))]
    source = "".join(f'#include "{header}"\n' for header in headers if header.parts[0] != "platform")
    assert compile_cubin(source, "sm_90").startswith(b"\x7fELF")
