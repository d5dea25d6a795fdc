"""All of the report's Python runs here, on the simulator, so that its first run on a GPU meets no typo."""

import json
import shutil
import subprocess
import sys
import tarfile
import time

import pytest

from tests.processes import ROOT, finish, run_code, start

pytestmark = pytest.mark.usefixtures("simulator")
REHEARSAL = "gpu-report/rehearsal/"


def command(out, *options):
    return "scripts/gpu_report.py", "--rehearse", "--out", out, "--keep", out.with_name("kept"), *options


def files_in(out):
    with tarfile.open(out / "gpu-report.tar.gz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    assert all(name.startswith(REHEARSAL) for name in files), "a rehearsal must not unpack into the committed folders"
    return {name.removeprefix(REHEARSAL): data for name, data in files.items()}


def rehearse(out, *options, status=0):
    stdout, _ = finish(start(*command(out, *options)), status)
    assert [path.name for path in out.iterdir()] == ["gpu-report.tar.gz"]
    return stdout, files_in(out)


def stand_in_sanitizer(folder, body):
    path = folder / "sanitizer"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.slow
def test_every_stage_across_a_kill_and_an_emptied_folder(tmp_path):
    out, calls = tmp_path / "out", tmp_path / "calls"
    # The first time, racecheck hangs until the report is killed.
    hang = (
        f"test $2 = racecheck && ! test -e {calls}.hung && touch {calls}.hung && while kill -0 $PPID; do sleep 1; done"
    )
    sanitizer = stand_in_sanitizer(tmp_path, f'echo $2 >> {calls}; {hang}\necho "$1 $2 $3 $4"; shift 6; exec "$@"')
    process = start(*command(out, "--sanitizer", sanitizer))
    while process.poll() is None and not (
        (out / "gpu-report.tar.gz").exists() and b"memcheck" in files_in(out)["docs/results/gpu-report.json"]
    ):
        time.sleep(0.1)
    process.kill()
    finish(process, -9)
    shutil.rmtree(out)

    stdout, files = rehearse(out, "--sanitizer", sanitizer)
    assert all(f"{stage}: passed" in stdout for stage in ("suite", "sanitizer", "programs", "tuning", "benchmark"))
    assert "suite-" not in stdout
    assert sorted(calls.read_text().split()) == ["memcheck", "racecheck", "racecheck"]
    assert b"3 passed" in files["gpu-report/logs/suite-ops-test_map.log"]
    for tool in ("memcheck", "racecheck"):
        log = files[f"gpu-report/logs/sanitizer-{tool}-ops-test_map.log"].decode()
        assert log.startswith(f"--tool {tool} --error-exitcode 1")
        assert "3 passed" in log

    assert [name for name in files if name.startswith("tuning/")] == ["tuning/cache/cuops-simulator.json"]
    tuned = json.loads(files["tuning/cache/cuops-simulator.json"])
    assert (tuned["device"]["name"], tuned["device"]["architecture"]) == ("cuops simulator", "sm_00")
    assert {key.partition("/")[0] for key in tuned["entries"]} >= {"rate", "map"}
    results = json.loads(files["docs/results/gpu.json"])
    assert results["device"]["name"] == "cuops simulator"
    row = results["measurements"][-1]
    assert (row["config_source"], row["errors"]) == ("user", {})
    assert {"copy", "cuops", "cupy"} <= row["seconds"].keys()
    assert files["docs/results/gpu.png"].startswith(b"\x89PNG")


@pytest.mark.slow
def test_it_goes_on_after_a_failure_and_stages_add_up(tmp_path):
    out, sanitizer = tmp_path / "out", stand_in_sanitizer(tmp_path, "echo a planted fault; exit 1")
    stdout, files = rehearse(out, "--stages", "sanitizer", "tuning", "--sanitizer", sanitizer, status=1)
    assert "sanitizer: FAILED" in stdout
    assert "tuning: passed" in stdout

    hanging = stand_in_sanitizer(tmp_path, "sleep 600")
    stdout, later = rehearse(out, "--stages", "sanitizer", "--sanitizer", hanging, "--seconds", "1")
    assert b"ran out of time" in later["gpu-report/logs/sanitizer-memcheck-ops-test_map.log"]
    assert "sanitizer: unfinished" in stdout
    assert "tuning: passed" in stdout
    assert later["tuning/cache/cuops-simulator.json"] == files["tuning/cache/cuops-simulator.json"]


@pytest.mark.slow
@pytest.mark.parametrize(("words", "marks"), [("ON_A_DEVICE", ""), ("SANITIZED", "sanitize")])
def test_no_file_with_tests_for_a_device_is_left_out(words, marks):
    collected, _ = finish(start("-m", "pytest", "--collect-only", "-q", "--device", "cpu", "-m", marks))
    wanted = {line.partition("::")[0] for line in collected.splitlines() if "::" in line}
    chosen = run_code(f"import sys; sys.path += ['scripts']; from gpu_report import *; print(*files_with({words}))")
    assert wanted
    assert wanted <= set(chosen.split())


def test_a_damaged_archive_is_named_and_kept(tmp_path):
    (tmp_path / "gpu-report.tar.gz").write_bytes(b"not an archive")
    _, stderr = finish(start("scripts/gpu_report.py", "--out", tmp_path, "--keep", tmp_path / "kept"), 1)
    assert f"cannot use {tmp_path}/gpu-report.tar.gz" in stderr
    assert (tmp_path / "gpu-report.tar.gz").read_bytes() == b"not an archive"


def test_make_passes_its_variables_on_and_installs_nothing():
    command = ["make", "gpu-report", f"PYTHON={sys.executable}", "VENV=/no/such/folder", "OUT=a b", "ARGS=--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--rehearse" in done.stdout
