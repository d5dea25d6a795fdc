"""The main job: a program under `jit` is tuned, and a new process runs it on the saved configs with NumPy's results."""

import re

import numpy as np
import pytest

from tests.jit.agreement import ON_REAL_LIBRARIES
from tests.processes import finish, start
from tests.test_docs import blocks_of

pytest.importorskip("optuna")
pytestmark = [pytest.mark.slow, ON_REAL_LIBRARIES]


def sources_of_configs(report):
    return re.findall(r"^kernel \d+: .*, source (\w+),", report, re.M)


def test_the_readmes_program(device, tmp_path):
    program, saved, script = blocks_of("README.md")[0], tmp_path / "heat.npy", tmp_path / "heat.py"
    library = device.backend.library.__name__
    script.write_text(f"{program.replace('import numpy', f'import {library}')}\nnp.save({str(saved)!r}, heat)\n")

    first, _ = finish(start("-m", "cuops", "tune", "--budget", 5, "--", script, CUOPS_CACHE_DIR=tmp_path))
    saved.unlink()
    second, _ = finish(start(script, CUOPS_CACHE_DIR=tmp_path))

    assert "user" not in sources_of_configs(first)
    # The loop's kernel comes first. Whether the lines before the loop have one too is the tuner's choice.
    assert sources_of_configs(second)[0] == "user"
    exec(program.replace("@cuops.jit", "").replace("print(diffuse.report())", ""), plain := {})
    np.testing.assert_array_equal(np.load(saved), plain["heat"], strict=True)


def test_the_demo(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device.name == "cpu" else {}
    stdout, _ = finish(start("examples/demo.py", **hidden))
    assert stdout.startswith(f"Running on the {'CPU' if device.name == 'cpu' else 'GPU'}")
    assert set(sources_of_configs(stdout)) == {"user"}
    assert "and 0 unfused" in stdout
    assert stdout.endswith("agrees with NumPy.\n")


def test_tuning_a_task_of_scipys(device, tmp_path, monkeypatch):
    monkeypatch.delenv("SCIPY_ARRAY_API", raising=False)
    options = ["--device", device.backend.device.kind, "--max-bytes", 100_000, "--trials", 1, "--budget", 1]
    stdout, _ = finish(
        start("-m", "cuops", "tune", "--programs", "scipy/logsumexp", *options, CUOPS_CACHE_DIR=tmp_path)
    )
    assert "at _logsumexp.py" in stdout
