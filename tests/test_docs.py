"""The manual says what the code does. Every block that is marked ``python`` runs."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cuops
from cuops.autotune import files
from cuops.graph.builder import MAX_NODES
from cuops.tracing.signature import MAX_OPERANDS
from tests.closeness import cases, normal
from tests.processes import ROOT, finish, start
from tests.values import assert_same

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CONTRIBUTING = "docs/internals/contributing.md"


def blocks_of(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def code_of(page, *, for_cupy=False):
    return "\n".join(block for block in blocks_of(page) if ("import cupy" in block) == for_cupy)


@pytest.mark.only_on("cpu", "cuda")
def test_the_readmes_examples(device, capsys):
    code, names = code_of("README.md"), {}
    exec(code.replace("import numpy", f"import {device.backend.library.__name__}"), names)
    assert re.search("# (.* fused .*)", code)[1] in capsys.readouterr().out
    assert_same(device.host(names["heat"]), device.host(names["diffuse"].__wrapped__(300, 20)))
    x, bias = (device.host(names[name]) for name in ("x", "bias"))
    assert_same(device.host(names["best"]), np.argsort(-np.maximum(x + 2 * bias, 0), kind="stable")[:, :2])


NEEDS = {"recommenders": "pandas", "frameworks": "torch", "scaling": "distributed"}
SLOW = ["tutorial", "tuning", "scaling"]
WITH_CODE = {page.stem: page for page in PAGES[1:] if blocks_of(page) and page.stem != "contributing"}


@pytest.mark.usefixtures("tuning_folders")
@pytest.mark.parametrize("page", cases([page for page in WITH_CODE if page not in SLOW], SLOW))
def test_the_code_of_a_page_passes_its_own_asserts(page, tmp_path, monkeypatch):
    pytest.importorskip(NEEDS.get(page, "numpy"))
    monkeypatch.chdir(tmp_path)
    code = code_of(WITH_CODE[page])
    assert "assert" in code
    exec(code, {})


@pytest.mark.sanitize
@pytest.mark.only_on("simulator", "cuda")
def test_the_code_for_cupy_passes_its_own_asserts(device):
    code = "\n".join(code_of(page, for_cupy=True) for page in PAGES)
    assert "assert" in code
    exec(code, {})


@pytest.mark.only_on("simulator", "cuda")
def test_the_kernel_of_the_page_on_tiles(device):
    import cupy

    (source,), matrix, centres = blocks_of("docs/tile.md", "cpp"), normal("f4", 32, 64), normal("f4", 32, seed=1)
    module = cupy.RawModule(code=source, options=("--std=c++17", "-I" + cuops.get_include()))
    module.get_function("squared_gaps")((1,), (256,), (result := device.array(matrix), device.array(centres)))
    assert_same(device.host(result), (matrix - centres[:, None]) ** 2)


def test_only_the_recipe_for_real_gpus_is_not_run():
    assert ["dask_cuda" in block for page in PAGES for block in blocks_of(page, "py")] == [True]


@pytest.mark.slow
def test_after_the_tutorials_commands_its_script_needs_no_compiler(tmp_path):
    program, *_, improved = blocks_of("docs/tutorial.md")[:3]
    (tmp_path / "clean.py").write_text(program + improved)
    for command in blocks_of("docs/tutorial.md", "sh")[0].splitlines():
        finish(start("-m", *command.split()[:-1], tmp_path / "clean.py", CUOPS_CACHE_DIR=tmp_path))
    reports = [finish(start(tmp_path / "clean.py", CUOPS_CACHE_DIR=tmp_path, **more))[0] for more in ({"PATH": ""}, {})]
    assert "operations fused" in reports[0] == reports[1]


def test_the_sample_tuning_file_is_valid(tmp_path):
    (sample,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "formats.md").read_text(), re.S)
    (tmp_path / "sample.json").write_text(sample)
    assert len(files.read(tmp_path / "sample.json").entries) == 1


def test_every_link_leads_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {name}#{anchor}"


def test_every_page_and_public_name_is_listed():
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    public = {*cuops.__all__, *cuops.ops.__all__, *cuops.recsys.__all__} - {"__version__"}
    assert {re.sub("(?<=_loss)_.*", "", name) for name in public} - words == set()


def test_the_table_of_functions_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "function_table.py"))
    assert script["updated_page"]() == script["PAGE"].read_text(), "run python scripts/function_table.py"


def test_the_limits_of_fuse_are_stated():
    page = " ".join((ROOT / "docs" / "fuse.md").read_text().split())
    assert f" {MAX_OPERANDS} arrays, numbers and results, and {MAX_NODES:,} operations" in page


def test_the_architecture_page_shows_what_its_program_prints(tmp_path, capsys):
    (tmp_path / "centre.py").write_text(code_of("docs/internals/architecture.md"))
    runpy.run_path(str(tmp_path / "centre.py"))
    assert capsys.readouterr().out == "\n".join(blocks_of("docs/internals/architecture.md", "text"))


def run_in_edited_copy(folder, edits, *arguments):
    for name in ("cuda_src", "cuops", "tests"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "pyproject.toml", folder)
    for name, anchor, addition in edits:
        before, found, after = (folder / name).read_text().rpartition(anchor)
        assert found, f"{name} has no {anchor}"
        (folder / name).write_text(before + addition + anchor + after)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_contributors_three_steps_add_a_map(tmp_path):
    functor, (declaration, row) = blocks_of(CONTRIBUTING, "cpp")[0], blocks_of(CONTRIBUTING)[:2]
    edits = [
        ("cuda_src/functors/neural.cuh", "struct Relu {", functor),
        ("cuops/functions/neural.py", "\nrelu = ", f"\n{declaration}__all__ += ['softsign']"),
        ("tests/functions/rows.py", '    Row("relu"', f"    {row.strip()},\n"),
    ]
    chosen = "softsign and cpu and (public_call or bfloat16)"
    assert "2 passed" in run_in_edited_copy(
        tmp_path, edits, "-m", "pytest", "tests/functions/test_accuracy.py", "-k", chosen
    )


USES_OF_PTP = """
import dask.array as da, dask.callbacks, numpy as np, cuops

x = np.random.default_rng(0).normal(size=(300, 500))
expected, spread = x.max(1) - x.min(1), lambda x: np.ptp(2 * x, axis=1) / 2
jitted = cuops.jit(spread)
assert (cuops.ptp(x, axis=1) == expected).all()
assert (cuops.fuse(spread)(x) == expected).all()
assert (jitted(x) == expected).all() and "3 operations fused" in jitted.report()
assert (cuops.ops.ReduceFwdOp(cuops.ptp, x.shape, x.dtype, axis=1)(x) == expected).all()
# On Dask it is a tree, so no task is handed a whole row.
sizes = []
with dask.callbacks.Callback(posttask=lambda key, block, *_: sizes.append(np.shape(block)[1:])):
    assert (cuops.ptp(da.from_array(x, chunks=100), axis=1).compute(optimize_graph=False) == expected).all()
print(max(sizes) <= (100,))
"""


@pytest.mark.slow
def test_the_contributors_two_steps_add_a_reduction(tmp_path):
    pytest.importorskip("dask")
    reducer, declaration = blocks_of(CONTRIBUTING, "cpp")[1], blocks_of(CONTRIBUTING)[2]
    edits = [
        ("cuda_src/functors/reduce.cuh", "}  // namespace cuops", reducer),
        ("cuops/functions/reductions.py", "\nnanmin = ", f"\n{declaration}__all__ += ['ptp']"),
    ]
    assert run_in_edited_copy(tmp_path, edits, "-c", USES_OF_PTP) == "True\n"
