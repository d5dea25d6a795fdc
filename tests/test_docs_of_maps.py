"""The pages on the maps say what the code does."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest

from cuops.functions.fusion import MAX_NODES, MAX_OPERANDS
from tests.processes import ROOT


def test_the_table_of_functions_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "function_table.py"))
    assert script["updated_page"]() == script["PAGE"].read_text(), "run python scripts/function_table.py"


def test_the_limits_of_fuse_are_stated():
    page = (ROOT / "docs" / "fuse.md").read_text()
    assert f"| {MAX_OPERANDS} |" in page
    assert f"| {MAX_NODES:,} |" in page


@pytest.mark.slow
def test_the_contributors_three_steps_add_an_op(tmp_path):
    functor, declaration, row = re.findall(
        r"```(?:cpp|python)\n(.*?)```", (ROOT / "docs" / "contributing.md").read_text(), re.S
    )
    for folder in ("cuda_src", "cuops", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for name, old, new in (
        ("cuda_src/functors/neural.cuh", "struct Relu {", f"{functor}struct Relu {{"),
        ("cuops/functions/neural.py", "\nrelu = ", f"\n{declaration}__all__ += ['softsign']\nrelu = "),
        ("tests/functions/rows.py", "ROWS = [", f"ROWS = [{row},"),
    ):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    chosen = "softsign and cpu and (public_call or bfloat16)"
    command = [sys.executable, "-m", "pytest", "-q", "tests/functions/test_accuracy.py", "-k", chosen]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
