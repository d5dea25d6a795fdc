"""The script that runs other packages' tests under `jit` tells faults from the differences that `jit` documents."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TESTS = """
import sys
import unittest

import numpy as np
import pytest

# The script passes this option only to its plain run.
IS_JITTED = "--only" not in sys.argv


class TestPasses(unittest.TestCase):
    def test_it(self):
        assert (np.arange(3.0) * 2 + 1).tolist() == [1, 3, 5]


def test_always_fails():
    assert np.ones(3).sum() == 4


def test_last_bits():
    np.testing.assert_array_equal(np.ones(3) + 1e-15 * IS_JITTED, 1)


def test_warning():
    with pytest.warns(RuntimeWarning):
        x = np.ones(3)
        assert np.isinf((x + x) / np.zeros(3) * 2 + x).all()


@pytest.mark.parametrize("error", [1e-9])
def test_wrong(error):
    assert 1 + error * IS_JITTED == 1
"""


@pytest.mark.slow
def test_each_kind_of_failure_is_counted_apart(tmp_path):
    (tmp_path / "test_theirs.py").write_text(TESTS)
    command = [sys.executable, ROOT / "scripts/foreign_tests.py", "test_theirs.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True, check=False
    )
    assert done.stdout.splitlines()[-1] == "passed: 1, fail plainly too: 1, last bits: 1, warnings: 1, faults: 1"
    assert f"faults: {tmp_path}/test_theirs.py::test_wrong[1e-09]" in done.stdout
    assert done.returncode == 1
