import importlib.util
import json

import pytest

from cuops.cli import main
from tests.processes import finish, run_code, start


def test_info_names_what_is_there_and_what_is_missing(tuning_folders, monkeypatch, capsys):
    tuning_folders[0].mkdir()
    (tuning_folders[0] / "cut.json").write_text("{")
    monkeypatch.setenv("CXX", "/no/such/compiler")
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("numpy", "threads", "apt-get install g++", "cut.json is not valid JSON"))


@pytest.mark.slow
def test_after_warmup_no_compiler_is_needed(tmp_path):
    finish(
        start("-m", "cuops", "warmup", "--device", "cpu", "--ops", "add", "--dtypes", "int16", CUOPS_CACHE_DIR=tmp_path)
    )
    code = """
        import numpy as np, cuops
        x = np.ones((100, 256), "i2")
        print([int(cuops.add(x, other).max()) for other in (x, 2, x[0], x[:, :1].copy())])
    """
    assert run_code(code, CUOPS_CACHE_DIR=tmp_path, PATH="") == "[2, 3, 2, 2]"


@pytest.mark.slow
def test_bench_prints_a_table_and_writes_json_and_a_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    chosen = "--ops add --layouts transposed tiny --dtypes bfloat16 --max-bytes 1000000 --rounds 3"
    files = ["--json", str(tmp_path / "a.json"), "--plot", str(tmp_path / "a.png")]
    assert main(["bench", "--device", "cpu", *chosen.split(), *files]) == 0
    assert "GB/s   of copy   vs numpy" in capsys.readouterr().out
    tiny, transposed = json.loads((tmp_path / "a.json").read_text())["measurements"]
    peers = {"numpy", "torch"} if importlib.util.find_spec("torch") else {"numpy"}
    assert tiny["seconds"].keys() == {"cuops", *peers}
    assert (transposed["seconds"].keys(), transposed["errors"]) == ({"copy", "cuops", *peers}, {})
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_bench_times_a_whole_program(tmp_path, capsys):
    options = ["--peers", "--rounds", "1", "--tune", "0.1", "--json", str(tmp_path / "figures.json")]
    assert main(["bench", "--device", "cpu", "--programs", "heat_2d/250k", *options]) == 0
    report = json.loads((tmp_path / "figures.json").read_text())
    timing, tuned = report["programs"]
    assert (tuned["compiler"], tuned["error"]) == ("tuned jit", "")
    assert (timing["program"], timing["compiler"], timing["error"], report["measurements"]) == (
        "heat_2d/250k",
        "jit",
        "",
        [],
    )
    assert f"{timing['plain_seconds'] / timing['seconds']:.2f}x" in capsys.readouterr().out


def test_bench_resumes_after_its_budget(tmp_path, capsys):
    path = tmp_path / "a.json"
    chosen = "bench --device cpu --ops add --layouts tiny --dtypes float32 bfloat16 --rounds 1 --resume --budget 1e-9"
    command, runs = [*chosen.split(), "--json", str(path), "--peers"], []
    for _ in range(2):
        assert main(command) == 0
        runs.append(json.loads(path.read_text()))
    assert [(len(run["measurements"]), len(run["not_reached"])) for run in runs] == [(1, 1), (2, 0)]
    assert runs[1]["measurements"][0] == runs[0]["measurements"][0]
    assert main([*command, "numpy"]) == 1
    assert "cannot resume from" in capsys.readouterr().err
    assert json.loads(path.read_text()) == runs[1]


@pytest.mark.usefixtures("nvrtc")
def test_inspect_needs_no_gpu(tmp_path, capsys):
    chosen = "--ops add --layouts scalar --dtypes float32 --max-bytes 30000000"
    assert main(["inspect", *chosen.split(), "--json", str(tmp_path / "a.json"), "--dump", str(tmp_path / "code")]) == 0
    assert "KiB in flight" in capsys.readouterr().out
    (row,) = json.loads((tmp_path / "a.json").read_text())["workloads"]
    assert (row["load_bits"], row["local_bytes"], row["limits_missed"]) == (128, 0, [])
    assert [path.read_bytes()[:4] for path in (tmp_path / "code").iterdir()] == [b"\x7fELF"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bench --ops nonsense", "no workload has the op 'nonsense'; choose from add"),
        ("bench --programs nonsense", "there is no program 'nonsense'; choose from scikit-image"),
        ("bench --peers jax", "there is no peer 'jax'"),
        ("bench --json .", ". is a folder"),
        ("inspect --arch sm_1", "the architecture must be one of"),
        ("warmup --ops nonsense", "there is no op 'nonsense'"),
        ("warmup --dtypes float8", "--dtypes must be a dtype"),
    ],
)
def test_bad_options_are_named(command, message, capsys):
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("budget", ["0", "-3", "nan", "soon"])
def test_bad_budget(budget, capsys):
    with pytest.raises(SystemExit):
        main(["tune", f"--budget={budget}"])
    assert "must be a positive number of seconds" in capsys.readouterr().err
