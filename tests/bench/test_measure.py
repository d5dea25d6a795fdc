import dataclasses

import pytest

from cuops.backends import get_backend
from cuops.bench import catalog
from cuops.bench.machine_code.nvrtc import TARGETS
from cuops.bench.measure import Measurement, measure
from cuops.bench.peers import installed_peers
from cuops.bench.report import Report


def small_add():
    return catalog.select(["add"], ["float32"], ["row"], max_bytes=50_000)[0]


def test_a_wrong_result_gets_no_time(device):
    assert measure(small_add(), device.backend, [], rounds=3).seconds.keys() == {"copy", "cuops"}
    idle = dataclasses.replace(small_add(), function=lambda a, b, out: small_add().function(a, a, out=out))
    found = measure(idle, device.backend, [], rounds=3)
    assert (found.seconds.keys(), "differs" in found.errors["cuops"]) == ({"copy"}, True)


@pytest.mark.slow
def test_torch_compile_as_a_peer():
    pytest.importorskip("torch")
    cpu = get_backend("cpu")
    found = measure(small_add(), cpu, installed_peers(cpu, ["torch.compile"]), rounds=3)
    assert (found.errors, "torch.compile" in found.seconds) == ({}, True)


def test_every_layout_of_add_has_a_size_of_256_mb_in_each_dtype():
    for dtype in ("float32", "float16", "bfloat16"):
        workloads = [workload for workload in catalog.select(["add"], [dtype]) if workload.layout != "tiny"]
        large = {workload.layout for workload in workloads if workload.result.buffer_bytes >= 256e6}
        assert large == {workload.layout for workload in workloads}
        assert large >= {"same-shape", "channel", "row", "column", "narrow", "transposed", "offset", "scalar"}


def test_missed_targets_are_named():
    def measured(name, speedups, **seconds):
        return Measurement(name, 10**9, True, False, 0.95, speedups, {}, "rule", seconds)

    rows = [
        measured("add fast", {}, cuops=1.0, copy=1.0, cupy=4.0),
        measured("add slow", {}, cuops=1.0, copy=0.9, cupy=0.81),
        measured("other", {"cupy": 3}, cuops=1.0, copy=1.0, cupy=2.5),
    ]
    assert Report(TARGETS["sm_90"].device, {}, ["cupy"], rows).missed_targets() == [
        "the geometric mean over cupy is 1.80, under 2.0",
        "add slow runs at 0.90 of copy, under 0.95",
        "add slow runs at 0.81 of cupy, under 0.98",
        "other runs at 2.50 of cupy, under 3",
    ]
    assert Report(get_backend("cpu").device, {}, ["cupy"], rows).missed_targets() == []
