"""The benchmark's whole programs give the same results under `jit`, and the command copes with a missing package."""

import importlib.metadata
import os

import numpy as np
import pytest

import cuops
from cuops.bench import programs
from cuops.bench.programs.program import Inputs, assert_same_outcome, host_arrays
from cuops.cli import main

# A time-step program is the same on every grid.
NAMES = [name for name in programs.PROGRAMS if not name.endswith(("/2k", "/15k"))]


@pytest.mark.slow
@pytest.mark.only_on("cpu", "cuda")
@pytest.mark.parametrize("name", NAMES)
def test_a_program_agrees_with_its_plain_self(device, name):
    program, xp = programs.PROGRAMS[name], device.backend.library
    if device.name not in program.extents:
        pytest.skip("it takes only NumPy's arrays")
    if device.name == "cuda" and program.package in ("scipy", "scikit-learn") and "SCIPY_ARRAY_API" not in os.environ:
        pytest.skip("it takes CuPy's arrays only with SCIPY_ARRAY_API=1")
    if program.package and not any(importlib.metadata.distributions(name=program.package)):
        pytest.skip(f"{program.package} is not installed")
    plain, other = (program.prepare(Inputs(xp), program.extents["test"]) for _ in range(2))
    expected = [plain(), plain.args]
    assert_same_outcome([cuops.jit(other.func)(*other.args, **other.keywords), other.args], expected)
    assert any(np.isfinite(array).any() for array in host_arrays(expected))


@pytest.mark.parametrize("wrong", [np.array([1, 2.001]), np.array([1, np.nan]), np.array([1, 2], "f4"), np.ones(3)])
def test_a_wrong_outcome_is_noticed(wrong):
    assert_same_outcome({"x": (np.array([1, 2 + 1e-12]),)}, {"x": (np.array([1.0, 2]),)})
    with pytest.raises(AssertionError):
        assert_same_outcome({"x": (wrong,)}, {"x": (np.array([1.0, 2]),)})


def test_programs_are_chosen_by_name_or_by_family():
    chosen = [program.name for program in programs.select(["heat_2d", "pvlib/tracker"])]
    assert chosen == ["pvlib/tracker", "heat_2d/2k", "heat_2d/15k", "heat_2d/250k"]


def test_the_tasks_of_a_missing_package_are_left_out(monkeypatch, capsys):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version(name.replace("pvlib", "no-such-package")))
    assert main(["bench", "--device", "cpu", "--programs", "pvlib", "--peers"]) == 0
    assert 'The tasks of pvlib are left out. For them, run pip install ".[programs]"' in capsys.readouterr().out
