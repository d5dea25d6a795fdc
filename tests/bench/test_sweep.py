import json

import numpy as np
import pytest

from cuops.backends import get_backend
from cuops.bench import sweep
from cuops.bench.measure import measure
from cuops.cli import main

FAMILIES = 16


def described(workloads):
    return [(own.name, own.result.shape) for own in workloads]


def test_a_seed_fixes_the_calls_and_a_longer_sweep_adds_to_them():
    first = described(sweep.sweep(20, 10**6))
    assert described(sweep.sweep(40, 10**6))[:20] == first != described(sweep.sweep(20, 10**6, seed=1))


def test_a_sweep_has_every_family_and_dtype_and_odd_extents():
    workloads = sweep.sweep(160, 10**6)
    assert len({own.op for own in workloads}) == FAMILIES
    assert {own.dtype.name for own in workloads} == {"float16", "bfloat16", "float32", "float64"}
    lengths = np.array([own.arguments[0].shape[-1] for own in workloads])
    assert (lengths % 2).mean() > 0.2
    assert lengths.min() <= 3 < 30_000 < lengths.max()


@pytest.mark.slow
@pytest.mark.parametrize("workload", sweep.sweep(3 * FAMILIES, 200_000), ids=lambda workload: workload.name)
def test_drawn_calls_are_right(workload):
    assert measure(workload, get_backend("cpu"), [], rounds=1).errors == {}


def test_the_worst_tenth():
    assert sweep.summary(range(100, 0, -1)) == {"median": 50.5, "worst tenth": 91, "worst": 100}


@pytest.mark.usefixtures("nvrtc")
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
