"""Prove cuops on a GPU: the test suite, compute-sanitizer, tuning and the benchmark, into one archive.

A call stops in time, saves as it goes, and goes on from the calls before it. Unpacked in the root of a checkout,
the archive puts the tuning file and the figures where they are committed.
This script needs only the standard library, as it may have to install the rest.
"""

import argparse
import contextlib
import hashlib
import importlib.util
import json
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from report_files import ReportFiles

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / "wheels"
ARCHIVE = "gpu-report.tar.gz"
CALL_SECONDS = 480.0
# The share of a call's time that each stage may take, over all calls, before the later ones have had their turn.
# Three calls then leave the benchmark at least 9 of their 24 minutes.
ALLOWANCES = {"suite": 0.5, "sanitizer": 0.375, "programs": 0.25, "tuning": 0.75, "benchmark": math.inf}
STAGES = tuple(ALLOWANCES)
# Tuning and the benchmark stop themselves after this share of their time, as their last step may be long.
BUDGET_SHARE = 0.93
# With less than this share of a call, a stage would hardly get past its imports.
LEAST_SHARE = 0.04
SAVE_SECONDS = 5.0
# Each holds a CUDA context, and the largest tests take several gigabytes.
MAX_TEST_PROCESSES = 12
# By module: what pip calls it.
NEEDED = {
    name: name
    for name in ("numpy", "ml_dtypes", "optuna", "filelock", "rich", "bytecode", "scipy", "pytest", "hypothesis")
}
_SOURCES = ("cuops", "cuda_src", "tests")
# Its tests are slow ones, as they tune and start processes, but a GPU must run them.
MAIN_JOB = "tests/test_main_job.py"
# A file with tests for a GPU names a fixture that gives a device or its library, and one for the sanitizer its mark.
ON_A_DEVICE, SANITIZED = ("device", "xp."), ("mark.sanitize",)
# The status of pytest when a file has no test for the GPU.
_NO_TESTS = 5

# The simulator is thousands of times slower than a GPU.
REHEARSED_FILES = ("tests/ops/test_map.py",)
REHEARSED_TESTS = ("-k", "warm_cache_notices_overlap")
REHEARSED_WORKLOADS = ("--ops", "add", "--dtypes", "float16", "--layouts", "row", "tiny", "--max-bytes", "50000")
# It lacks CuPy's operators too. These programs are left out on a GPU, so only the rates are measured.
REHEARSED_PROGRAMS = ("pvlib", "--max-bytes", "4000")


def missing_packages() -> list[str]:
    return [package for module, package in NEEDED.items() if not importlib.util.find_spec(module)]


def can_run_offline() -> bool:
    """Whether this Python has CuPy, and has or can install from ./wheels all else."""
    wheels = [path.name.lower() for path in WHEELS.glob("*.whl")]
    carried = (any(w.startswith(f"{package.replace('-', '_')}-") for w in wheels) for package in missing_packages())
    return bool(importlib.util.find_spec("cupy")) and all(carried)


def files_with(words: Sequence[str]) -> list[str]:
    """The files of tests that hold one of the words, largest first."""
    paths = sorted((ROOT / "tests").rglob("test_*.py"), key=lambda path: -path.stat().st_size)
    return [str(path.relative_to(ROOT)) for path in paths if any(word in path.read_text("utf-8") for word in words)]


class Report:
    def __init__(self, work: Path, files: ReportFiles, options: argparse.Namespace) -> None:
        self._work, self._files, self._options = work, files, options
        self._progress = files.progress
        self._deadline = self._end = time.monotonic() + 60 * options.minutes
        # The stage that is running, and when its time was last booked.
        self._stage, self._booked_at = "", 0.0
        self._environment = {**os.environ, "PYTHONUNBUFFERED": "1", "CUOPS_CACHE_DIR": str(work / "cache")}
        self._add_to_path(ROOT)
        # The tuner adds to the report's tuning file, and the benchmark then dispatches from it.
        (work / "cache").mkdir()
        (work / "cache" / "tuning").symlink_to(files.tuning)

    def prepare(self) -> None:
        if missing := missing_packages():
            self._install(missing)
        self._run({"info": self._cuops("info")})
        gpus = [line for line in self._log("info").splitlines() if line.startswith("gpu 0")]
        sources = sorted(
            path for kind in ("*.py", "*.cuh") for folder in _SOURCES for path in (ROOT / folder).rglob(kind)
        )
        fingerprint = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + "".join(gpus).encode()).hexdigest()[:16]
        if self._progress.fingerprint != fingerprint:
            self._progress.fingerprint, self._progress.passed_jobs = fingerprint, []
            for stage in ("suite", "sanitizer"):
                self._progress.seconds.pop(stage, None)
                self._progress.verdicts.pop(stage, None)

    def run_stages(self, stages: Sequence[str]) -> None:
        call, verdicts, spent = 60 * self._options.minutes, self._progress.verdicts, self._progress.seconds
        for stage in stages:
            # One that has its verdict is run again only by name, or if it failed. It then repeats nothing that passed.
            if stage not in verdicts or verdicts[stage] == "unfinished":
                self._run_stage(stage, ALLOWANCES[stage] * call - spent.get(stage, 0))
            elif verdicts[stage] == "FAILED" or self._options.stages:
                self._run_stage(stage, ALLOWANCES[stage] * call)
        for stage in stages:
            if verdicts.get(stage, "unfinished") == "unfinished" and self._options.seconds == math.inf:
                self._run_stage(stage, math.inf)

    def _run_stage(self, stage: str, allowed: float) -> None:
        seconds = min(allowed, self._end - time.monotonic())
        if seconds < LEAST_SHARE * 60 * self._options.minutes:
            return
        self._stage, self._booked_at = stage, time.monotonic()
        self._deadline = self._booked_at + min(seconds, self._options.seconds)
        self._progress.verdicts[stage] = "unfinished"
        try:
            self._progress.verdicts[stage] = getattr(self, f"_{stage}")()
        except OSError as error:
            (self._files.logs / f"{stage}.log").write_text(f"{error}\n")
            print(error)
            self._progress.verdicts[stage] = "FAILED"
        self._save()

    def _suite(self) -> str:
        marks = {file: "" if file == MAIN_JOB else "not slow" for file in self._tests(ON_A_DEVICE)}
        return self._test({f"suite-{_label(file)}": self._pytest(file, marks[file]) for file in marks})

    def _sanitizer(self) -> str:
        program = shutil.which(self._options.sanitizer) or shutil.which("compute-sanitizer", path=_toolkit_folder())
        if not program:
            raise FileNotFoundError("compute-sanitizer was not found; it comes with the CUDA toolkit")
        # CuPy's runtime may be newer than the driver, and its probes for new entry points would count as errors.
        options = ["--error-exitcode", "1", "--report-api-errors", "no"]
        return self._test(
            {
                f"sanitizer-{tool}-{_label(file)}": [
                    *(program, "--tool", tool, *options),
                    *self._pytest(file, "sanitize and not slow", "--no-pool"),
                ]
                for tool in ("memcheck", "racecheck")
                for file in self._tests(SANITIZED)
            }
        )

    def _programs(self) -> str:
        """It measures the cost model's rates, and then tunes the benchmark's whole programs."""
        chosen = ("--programs", *(REHEARSED_PROGRAMS if self._options.rehearse else ()))
        status = self._run({"programs": self._cuops("tune", *self._timed_options(), *chosen)})["programs"]
        return _verdict([status], is_unfinished="again to go on" in self._log("programs"))

    def _tuning(self) -> str:
        few = ("--trials", "3") if self._options.rehearse else ()
        status = self._run({"tuning": self._cuops("tune", *self._workload_options(), *few)})["tuning"]
        return _verdict([status], is_unfinished="again to go on" in self._log("tuning"))

    def _benchmark(self) -> str:
        figures = self._files.results / f"{self._options.name}.json"
        command = self._cuops("bench", *self._workload_options(), "--resume", "--json", str(figures))
        if importlib.util.find_spec("matplotlib"):
            command += ["--plot", str(figures.with_suffix(".png"))]
        status = self._run({"benchmark": command})["benchmark"]
        # A workload that failed does not keep the rest from their turn.
        if figures.exists() and json.loads(figures.read_bytes())["not_reached"]:
            return "unfinished"
        return _verdict([status])

    def _tests(self, words: Sequence[str]) -> Sequence[str]:
        return REHEARSED_FILES if self._options.rehearse else files_with(words)

    def _test(self, jobs: Mapping[str, Sequence[str]]) -> str:
        """A file's tests are one job, so that a call that is stopped loses only those under way."""
        pending = {name: command for name, command in jobs.items() if name not in self._progress.passed_jobs}
        return _verdict(list(self._run(pending, self._progress.passed_jobs).values()))

    def _workload_options(self) -> list[str]:
        chosen = [*(REHEARSED_WORKLOADS if self._options.rehearse else ()), *shlex.split(self._options.workloads)]
        return [*self._timed_options(), *chosen]

    def _timed_options(self) -> list[str]:
        return ["--device", "cuda", "--budget", f"{BUDGET_SHARE * (self._deadline - time.monotonic()):.3g}"]

    def _cuops(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "tests.simulator" if self._options.rehearse else "cuops", *arguments]

    def _pytest(self, file: str, marks: str, *arguments: str) -> list[str]:
        chosen = ("--device", "simulator", *REHEARSED_TESTS) if self._options.rehearse else ("--device", "cuda")
        plain = ("-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:xdist")
        return [sys.executable, "-m", "pytest", *plain, *chosen, file, "-m", marks, *arguments]

    def _install(self, packages: Sequence[str]) -> None:
        """Into a folder of our own, which comes after this Python's packages so that it replaces none."""
        site = self._work / "site"
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile"]
        self._run({"install": [*pip, "--find-links", str(WHEELS), "--target", str(site), *packages]})
        self._add_to_path(*map(Path, filter(None, sys.path[1:])), site)

    def _add_to_path(self, *folders: Path) -> None:
        before = self._environment.get("PYTHONPATH")
        self._environment["PYTHONPATH"] = os.pathsep.join([*([before] if before else []), *map(str, folders)])

    def _run(self, jobs: Mapping[str, Sequence[str]], passed: list[str] | None = None) -> dict[str, int | None]:
        """Side by side, until the deadline. Return each one's exit status, or None if it did not finish."""
        statuses: dict[str, int | None] = dict.fromkeys(jobs)
        waiting, running = list(jobs), dict[str, subprocess.Popen[bytes]]()
        saved_at = time.monotonic()
        try:
            while (waiting or running) and time.monotonic() < self._deadline:
                while waiting and len(running) < min(os.cpu_count() or 1, MAX_TEST_PROCESSES):
                    running[waiting[0]] = self._start(waiting[0], jobs[waiting[0]])
                    del waiting[0]
                time.sleep(0.05)
                for name in [name for name, process in running.items() if process.poll() is not None]:
                    status = statuses[name] = _stop(running.pop(name))
                    if passed is not None and status in (0, _NO_TESTS):
                        statuses[name] = 0
                        passed.append(name)
                    lines = self._log(name).splitlines()[-(30 if statuses[name] or passed is None else 1) :]
                    print(f"{name}:", *lines, sep="\n  ", flush=True)
                if self._stage and time.monotonic() > saved_at + SAVE_SECONDS:
                    self._save()
                    saved_at = time.monotonic()
        finally:
            for name, process in running.items():
                _stop(process)
                with (self._files.logs / f"{name}.log").open("a") as file:
                    file.write("\nstopped: the stage ran out of time\n")
        return statuses

    def _start(self, name: str, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        with (self._files.logs / f"{name}.log").open("wb") as file:
            # A group of its own can be stopped whole. It stays in this session, for whoever stops that.
            return subprocess.Popen(
                command, cwd=ROOT, env=self._environment, stdout=file, stderr=subprocess.STDOUT, process_group=0
            )

    def _log(self, name: str) -> str:
        return (self._files.logs / f"{name}.log").read_text(errors="replace")

    def _save(self) -> None:
        now, spent = time.monotonic(), self._progress.seconds
        spent[self._stage], self._booked_at = round(spent.get(self._stage, 0) + now - self._booked_at, 1), now
        self._files.save()


def _label(file: str) -> str:
    return "-".join(Path(file).with_suffix("").parts[1:])


def _stop(process: "subprocess.Popen[bytes]") -> int:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def _verdict(statuses: Sequence[int | None], *, is_unfinished: bool = False) -> str:
    return "FAILED" if any(statuses) else "unfinished" if is_unfinished or None in statuses else "passed"


def _toolkit_folder() -> str:
    return str(Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin"))


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), metavar="DIR", help="default: %(default)s")
    parser.add_argument(
        "--keep",
        type=Path,
        default=ROOT / "gpu-report",
        metavar="DIR",
        help="a second place for the archive, in case --out is emptied (default: gpu-report in the checkout)",
    )
    parser.add_argument("--stages", nargs="+", choices=STAGES, help="default: those that have not passed")
    parser.add_argument("--minutes", type=float, default=CALL_SECONDS / 60, help="for the call (default: %(default)g)")
    parser.add_argument("--seconds", type=float, default=math.inf, help="at most, for each stage")
    parser.add_argument("--workloads", default="", metavar="OPTIONS", help='for tune and bench, as "--ops softmax"')
    parser.add_argument("--name", default="gpu", help="of the benchmark's files in docs/results (default: gpu)")
    parser.add_argument("--sanitizer", default="compute-sanitizer", metavar="PROGRAM")
    parser.add_argument("--rehearse", action="store_true", help="run a little of each stage on the simulator")
    parser.add_argument(
        "--check", action="store_true", help="only tell, by the exit status, whether it can run offline"
    )
    return parser.parse_args(arguments)


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    if options.check:
        return int(not can_run_offline())
    # A stop that is asked for ends the stage's processes too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    archive = options.out.resolve() / ARCHIVE
    # Nothing of a rehearsal may land where a GPU's files are committed.
    kept, prefix = ("rehearsal.tar.gz", Path("gpu-report/rehearsal")) if options.rehearse else (ARCHIVE, Path())
    archives = list(dict.fromkeys([options.keep.resolve() / kept, archive]))
    stages = [stage for stage in STAGES if stage in (options.stages or STAGES)]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        try:
            files = ReportFiles(work / "files", ROOT, archives, prefix, options.name)
        except (OSError, ValueError) as error:
            print(error, file=sys.stderr)
            return 1
        report = Report(work, files, options)
        try:
            report.prepare()
            report.run_stages(stages)
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
        files.save()
    verdicts = {stage: files.progress.verdicts.get(stage, "unfinished") for stage in STAGES}
    print(*(f"{stage}: {verdicts[stage]}, {files.progress.seconds.get(stage, 0):.0f} s" for stage in STAGES), sep="\n")
    print(
        f"To commit the results, or to go on from them on another machine, run this in the checkout: tar xf {archive}"
    )
    if any(verdicts[stage] == "unfinished" for stage in stages):
        print("Run the same command again to go on.")
    return int(any(verdicts[stage] == "FAILED" for stage in stages))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
