import json

import numpy as np
import pytest

from cuops.backends import get_backend
from cuops.bench import sweep
from cuops.bench.machine_code.inspection import inspect, shares_of_limits
from cuops.bench.machine_code.nvrtc import TARGETS
from cuops.bench.measure import measure
from cuops.cli import main
from tests import known_misses

FAMILIES = 16


def described(workloads):
    return [(workload.name, workload.result.shape) for workload in workloads]


def test_a_seed_fixes_the_calls_and_a_longer_sweep_adds_to_them():
    first = described(sweep.sweep(20, 10**6))
    assert described(sweep.sweep(40, 10**6))[:20] == first != described(sweep.sweep(20, 10**6, seed=1))


def test_a_sweep_has_every_family_and_dtype_and_odd_extents():
    workloads = sweep.sweep(160, 10**6)
    assert len({workload.op for workload in workloads}) == FAMILIES
    assert {workload.dtype.name for workload in workloads} == {"float16", "bfloat16", "float32", "float64"}
    lengths = np.array([workload.arguments[0].shape[-1] for workload in workloads])
    assert (lengths % 2).mean() > 0.2
    assert lengths.min() <= 3 < 30_000 < lengths.max()


@pytest.mark.slow
@pytest.mark.parametrize("workload", sweep.sweep(3 * FAMILIES, 200_000), ids=lambda workload: workload.name)
def test_drawn_calls_are_right(workload):
    assert measure(workload, get_backend("cpu"), [], rounds=1).errors == {}


# The calls that miss a limit, by their number in the sweep, and the most of each limit that they may take.
MISSED = {
    14: {"bytes in flight": 1.1},
    15: {"launches": 1.25},
    46: {"instructions": 1.9, "bytes in flight": 2},
}
GPU_CALLS = [
    known_misses.case(workload, MISSED.get(number, {}), workload.name)
    for number, workload in enumerate(sweep.sweep(3 * FAMILIES, sweep.USUAL_BYTES["cuda"]))
]


@pytest.mark.slow
@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(("workload", "allowed"), GPU_CALLS)
def test_drawn_calls_meet_the_limits_of_an_h100(workload, allowed):
    target = TARGETS["sm_90"]
    known_misses.assert_within_limits(shares_of_limits(workload, inspect(workload, target)[0], target), allowed)


@pytest.mark.parametrize(
    ("shares", "error"),
    [
        ({"traffic": 1.1, "launches": 1}, AssertionError),
        ({"traffic": 1.3, "launches": 1}, pytest.fail.Exception),
        ({"traffic": 1.1, "launches": 1.1}, pytest.fail.Exception),
    ],
)
def test_only_a_known_miss_is_an_expected_failure(shares, error):
    with pytest.raises(error):
        known_misses.assert_within_limits(shares, {"traffic": 1.2})


def test_the_worst_tenth():
    assert sweep.summary(range(100, 0, -1)) == {"median": 50.5, "worst tenth": 91, "worst": 100}


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.slow
def test_inspect_lists_the_worst_first(tmp_path, capsys):
    assert main(["inspect", "--sweep", "3", "--ops", "power", "--json", str(tmp_path / "a.json")]) == 0
    assert "of 3 calls are within the limits" in capsys.readouterr().out
    found = json.loads((tmp_path / "a.json").read_text())
    shares = [row["share_of_limit"] for row in found["workloads"]]
    assert shares == sorted(shares, reverse=True)
    assert found["sweep"]["median"] == shares[1]


def test_bench_sums_up_a_sweep(tmp_path, capsys):
    options = "--device cpu --sweep 2 --ops sum --max-bytes 20000 --peers numpy"
    assert main(["bench", *options.split(), "--json", str(tmp_path / "a.json")]) == 0
    assert "Speed over the best peer: geometric mean" in capsys.readouterr().out
    spread = json.loads((tmp_path / "a.json").read_text())["sweep"]["the best peer"]
    assert 0 < spread["worst"] <= spread["median"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ops add", "the sweep has no op 'add'"),
        ("--layouts row", "does not go with"),
        ("--max-bytes 9", "4096 bytes"),
    ],
)
def test_bad_options_are_named(options, message, capsys):
    assert main(["inspect", "--sweep", "2", *options.split()]) == 1
    assert message in capsys.readouterr().err
