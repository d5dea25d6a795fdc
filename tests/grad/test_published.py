"""Gradients through published packages, as they were written."""

import importlib.metadata
import json

import numpy as np
import pytest

from cuops.bench import gradients
from cuops.bench.programs import PROGRAMS
from cuops.bench.programs.program import Inputs
from cuops.cli import main
from cuops.runtime import trees
from tests.grad.differences import assert_matches_differences

# Optical flow is refused, as it interpolates in compiled code. The others repeat these on larger grids.
TASKS = [name for name in PROGRAMS if not name.endswith(("optical_flow", "/15k", "/250k"))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TASKS)
def test_a_task(name):
    """The gradient is for the call's first array."""
    program = PROGRAMS[name]
    extent = min(program.extents["test"], 16 if program.extents["test"] < 100 else 40)
    if program.package and not list(importlib.metadata.distributions(name=program.package)):
        pytest.skip(f"{program.package} is not installed")

    def floats_in(value):
        return [leaf for leaf in value if isinstance(leaf, np.ndarray | float) and np.asarray(leaf).dtype.kind == "f"]

    def task(x):
        call = prepared.pop()
        at = next(at for at, argument in enumerate(call.args) if isinstance(argument, np.ndarray))
        result = call.func(*call.args[:at], x, *call.args[at + 1 :], **call.keywords)
        parts = floats_in(trees.leaves_of(getattr(result, "__dict__", result)))
        return [np.nan_to_num(part) for part in parts]

    prepared = [program.prepare(Inputs(np), extent) for _ in range(5)]
    x = next(argument for argument in prepared.pop().args if isinstance(argument, np.ndarray))
    assert_matches_differences(np, task, x, directions=1, tolerance=1e-4, step=10 if "solar" in name else 1e-6)


@pytest.mark.slow
def test_the_benchmark_of_gradients(monkeypatch, tmp_path, capsys):
    """It checks each gradient against PyTorch's."""
    monkeypatch.setattr(gradients, "PROGRAMS", {name: (f, 12) for name, (f, _) in gradients.PROGRAMS.items()})
    assert main(["bench", "--device", "cpu", "--gradients", "--rounds", "1", "--json", str(tmp_path / "t.json")]) == 0
    assert "value_and_grad" in capsys.readouterr().out
    assert list(json.loads((tmp_path / "t.json").read_text())) == ["formula", "heat", "reaction"]
