import json
import signal
import time
from types import SimpleNamespace

import pytest

from cuops.autotune import campaign, files
from cuops.backends import get_backend
from cuops.backends.rates import estimated_rates
from cuops.bench import catalog
from cuops.bench.machine_code.nvrtc import TARGETS
from cuops.cli import main
from cuops.commands import tune
from tests.processes import finish, run_code, start

pytest.importorskip("optuna")
SMALL = ["tune", "--device", "cpu", "--ops", "add", "--dtypes", "float32", "--max-bytes", "400000", "--trials", "2"]


def entries(path):
    return json.loads(path.read_text())["entries"] if path.exists() else {}


@pytest.mark.slow
def test_the_next_process_dispatches_from_the_result(tmp_path):
    stdout, stderr = finish(start("-m", "cuops", *SMALL, "--layouts", "scalar", CUOPS_CACHE_DIR=tmp_path))
    assert "[1/1] tuning map/light/4>4/contiguous/18" in stderr
    assert all(word in stdout for word in ("gain", "ContiguousMapKernel", "1 tuned now"))
    (path,) = (tmp_path / "tuning").glob("*.json")
    code = """
        import json, sys, numpy as np, cuops
        x = np.ones(50_000, "f4")
        plan = cuops.explain(cuops.multiply, x, 2)
        print(json.dumps([plan.source, plan.config, int(cuops.multiply(x, 2).sum()), "optuna" in sys.modules]))
    """
    (entry,) = entries(path).values()
    assert json.loads(run_code(code, CUOPS_CACHE_DIR=tmp_path)) == ["user", entry["config"], 100_000, False]


@pytest.mark.parametrize(("interruption", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_it_resumes_with_nothing_lost(tmp_path, interruption, status):
    path = tmp_path / "tuned.json"
    command = ["-m", "cuops", *SMALL, "--layouts", "scalar", "row", "column", "narrow", "transposed", "--output", path]
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = start(*command, CUOPS_CACHE_DIR=tmp_path)
    signal.signal(signal.SIGINT, previous)
    while not entries(path) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(interruption)
    assert "Traceback" not in finish(process, status)[1]
    finished = entries(path)
    stdout, _ = finish(start(*command))
    assert f"and {len(finished)} before" in stdout
    assert entries(path).items() > finished.items()


@pytest.mark.slow
def test_it_keeps_to_the_budget(tmp_path, monkeypatch, capsys):
    from cuops.autotune import search

    clock = [0.0]

    def scripted(kernel, backend, *, seconds, candidates, others):
        clock[0] += seconds
        config = kernel.default_config(backend.device)
        return search.SearchResult(files.Entry(config, 1.0, 1.0, {}), config, 1)

    monkeypatch.setattr(search, "search", scripted)
    for module in (tune, campaign):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    assert main(["tune", "--device", "cpu", "--budget", "30", "--output", str(tmp_path / "a.json")]) == 0
    assert 25 < clock[0] <= 30
    assert {key.partition("/")[0] for key in entries(tmp_path / "a.json")} >= {"rate", "map"}
    assert "again to go on" in capsys.readouterr().out


@pytest.mark.slow
def test_it_measures_the_rates_once_and_tunes_whole_programs(tmp_path, capsys):
    command = ["tune", "--device", "cpu", "--programs", "heat_2d/2k", "--max-bytes", "400000", "--trials", "1"]
    for is_first in (True, False):
        assert main([*command, "--output", str(tmp_path / "a.json")]) == 0
        stdout = capsys.readouterr().out
        assert ("memory_byte" in stdout, "before" in stdout, "at loops.py" in stdout) == (is_first, not is_first, True)
    assert {key.partition("/")[0] for key in entries(tmp_path / "a.json")} >= {"rate", "schedule", "map"}


def test_a_bad_output_file_is_refused_before_any_work(tmp_path, capsys):
    path = tmp_path / "a.json"
    path.write_text('{"format": "cuops-tuning", "version": 9}')
    assert main([*SMALL, "--output", str(path)]) == 1
    assert f"{path} cannot be used: it has version 9" in capsys.readouterr().err
    assert path.read_text() == '{"format": "cuops-tuning", "version": 9}'


@pytest.mark.slow
def test_the_offline_script_takes_the_same_options(tmp_path):
    finish(start("tuning/tune.py", *SMALL[1:], "--layouts", "scalar", "--output", tmp_path / "a.json"))
    assert len(entries(tmp_path / "a.json")) == 1


@pytest.mark.slow
def test_the_first_kernels_cover_every_family():
    keys = list(tune.kernels_to_tune(catalog.select(), TARGETS["sm_90"].device))
    families = {key.family for key in keys}
    assert {key.family for key in keys[: len(families)]} == families


SCRIPT = """
import sys
import numpy as np
import cuops
from beside import SIZE

x = np.ones(SIZE, "i2")
print(__name__, sys.argv[1:], cuops.explain(cuops.add, x, x).source, int(cuops.add(x, x).max()))
sys.exit(int(sys.argv[-1]))
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "beside.py").write_text("SIZE = 5000")
    (tmp_path / "my script.py").write_text(SCRIPT)
    return tmp_path / "my script.py"


@pytest.mark.slow
def test_a_script_is_tuned_and_then_needs_no_compiler_after_warmup(script, tmp_path):
    def cuops(*words, status=0):
        return finish(start("-m", "cuops", *words, CUOPS_CACHE_DIR=tmp_path, CUPY_CACHE_DIR=tmp_path), status)

    assert "ended with status 3, so nothing was tuned" in cuops("tune", "--", script, "3", status=3)[1]
    stdout, _ = cuops("tune", "--trials", "2", "--", script, "--budget", "--", "0")
    assert stdout.startswith("__main__ ['--budget', '--', '0'] rule 2")
    assert "map/light/2,2>2/contiguous/14" in stdout
    assert "CPU: removed 2 kernels" in cuops("cache", "--clear")[0]
    assert "1 kernels are ready" in cuops("warmup", "--", script, "0")[0]
    assert "CPU: 1 kernels" in cuops("cache")[0]
    assert finish(start(script, "0", CUOPS_CACHE_DIR=tmp_path, PATH=""))[0] == "__main__ ['0'] user 2\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune -- missing.py", "there is no script 'missing.py'"),
        ("tune -- python a.py", "leave out the interpreter"),
        ("warmup -- -m missing", "there is no module 'missing'"),
        ("tune --", "a script must follow"),
        ("tune --ops add -- a.py", "--ops does not go with a script"),
        ("tune --programs --ops add", "--programs does not go with"),
        ("bench -- a.py", "only tune, warmup and profile"),
    ],
)
def test_a_bad_script_is_named(command, message, capsys):
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["tune", "profile", "warmup"])
def test_a_script_is_the_first_to_import_what_reads_its_settings(command, tmp_path):
    (script := tmp_path / "script.py").write_text("import sys; print({'scipy', 'cupy', 'torch'} & set(sys.modules))")
    assert finish(start("-m", "cuops", command, "--", script))[0].startswith("set()\n")


def test_rates_from_small_arrays_are_measured_again_for_large_ones(tmp_path, monkeypatch):
    backend, sizes = get_backend("cpu"), []
    monkeypatch.setattr(tune, "measure_rates", lambda _, size: sizes.append(size) or estimated_rates(backend.device))
    for most_bytes in (1000, 1000, None, None, 1000):
        tune.save_rates(backend, most_bytes, tune.Search(1, tmp_path / "a.json", False, 1))
    assert sizes == [1000, None]
