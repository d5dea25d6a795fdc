"""The package as a whole: what importing it costs, which way its imports point, and what its wheel holds."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.processes import ROOT, run_code

# Each may import only those after it.
LAYERS = [
    *("__main__", "cli", "commands", "bench", "torch", "dask", "recsys", "ops", "profiling", "grad", "jit"),
    *("tile", "tracing", "bytecode", "functions"),
    *("primitives", "lowering", "schedule", "graph", "problems", "runtime"),
    *(
        "autotune",
        "kernels",
        "backends",
        "scalars",
        "layout",
        "dtypes",
        "recent",
        "forks",
        "integers",
        "paths",
        "version",
    ),
    "atomic_files",
]


def test_import_is_light():
    heavy = ("cupy", "optuna", "rich", "filelock", "scipy", "torch", "dask")
    assert run_code(f"import sys, cuops; cuops.add(1, 2); print([m for m in {heavy} if m in sys.modules])") == "[]"


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            name = getattr(node.args[0], "value", "")
            yield from [name] if isinstance(name, str) and name.startswith("cuops.") else []


def test_imports_point_down():
    for path in (ROOT / "cuops").rglob("*.py"):
        layer = path.relative_to(ROOT / "cuops").parts[0].removesuffix(".py")
        for top, *rest in (module.split(".") for module in imported_modules(path) if layer != "__init__"):
            if top == "cuops":
                assert LAYERS.index(rest[0]) >= LAYERS.index(layer), f"{path} imports cuops.{rest[0]}"
            assert top != "cupy" or layer in ("backends", "bench"), f"{path} imports CuPy"
            assert top != "optuna" or path.name == "search.py", f"{path} imports Optuna"


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions, for type checkers and by name count too."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "cuops").rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    imports = {
        name: {module if module in paths else module.rpartition(".")[0] for module in imported_modules(path)}
        & paths.keys()
        for name, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(paths)


def test_private_parts_of_cupy_and_pytorch_are_used_in_one_file_each():
    private = re.compile(
        r"\b(cupyx?|torch|forward_ad)[\w.]*\._[a-zA-Z]|\bcuda\.(driver|compiler|nvrtc)\b|cupy_backends"
    )
    sources = (path for folder in ("cuops", "scripts", "examples") for path in (ROOT / folder).rglob("*.py"))
    assert {path.name for path in sources if private.search(path.read_text())} <= {
        "cupy_internals.py",
        "torch_internals.py",
    }


def test_it_imports_where_there_is_no_fork():
    assert run_code("import os; del os.register_at_fork, os.fork; import cuops; print(cuops.add(1, 2))") == "3"


@pytest.mark.slow
def test_the_gpus_share_needs_neither_the_simulator_nor_optuna():
    code = """
        import sys, pytest
        sys.modules["optuna"] = sys.modules["tests.simulator.machine"] = None
        from cuops.backends import cuda
        cuda.current_gpu = lambda: 0
        sys.exit(pytest.main(["--device", "cuda", "--collect-only", "-q", "-p", "no:cacheprovider"]))
    """
    tests = [line for line in run_code(code).splitlines() if "::" in line]
    assert len(tests) > 500
    assert all("cuda" in test.partition("[")[2] for test in tests)


@pytest.mark.slow
def test_the_wheel_holds_the_sources_and_the_tuning_inside_cuops(tmp_path):
    pytest.importorskip("build")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "wheels")
    shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, tmp_path / "checkout"]
    # With no option, the wheel is built from the sdist, which checks both.
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path / "site")
    bundled = [path.relative_to(ROOT) for path in ROOT.glob("cuda_src/**/*.cuh")]
    bundled += [f"shipped_tuning/{path.name}" for path in ROOT.glob("tuning/cache/*.json")]
    own = [*ROOT.glob("cuops/**/*.py"), ROOT / "cuops" / "py.typed"]
    assert names == {*(f"cuops/{p}" for p in bundled), *(str(p.relative_to(ROOT)) for p in own)}

    code = "import cuops; print(cuops.add(1, 2), cuops.get_include(), cuops.paths.SHIPPED_TUNING)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "site", capture_output=True, text=True)
    assert done.stdout.split() == ["3", f"{tmp_path}/site/cuops/cuda_src", f"{tmp_path}/site/cuops/shipped_tuning"]
