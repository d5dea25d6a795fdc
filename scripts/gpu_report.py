"""Prove cuops on a GPU: the test suite, compute-sanitizer, tuning and the benchmark, into one archive.

Stages add to the archive that is already in the folder, so each can run alone. Unpacked in the root
of a checkout, the archive puts the tuning file and the figures where they are committed.
This script needs only the standard library, as it may have to install the rest.
"""

import argparse
import contextlib
import filecmp
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ROOT / "tuning" / "cache"
WHEELS = ROOT / "wheels"
ARCHIVE = "gpu-report.tar.gz"
STAGES = ("suite", "sanitizer", "tuning", "benchmark")
STAGE_SECONDS = 235.0
# Tuning and the benchmark stop themselves after this share of a stage, as their last step may be long.
BUDGET_SHARE = 0.75
# By module: what pip calls it.
NEEDED = {name: name for name in ("numpy", "ml_dtypes", "optuna", "filelock", "rich", "scipy", "pytest", "hypothesis")}
NEEDED["xdist"] = "pytest-xdist"

# The simulator is thousands of times slower than a GPU.
REHEARSED_TESTS = ("tests/ops/test_map.py", "-k", "warm_cache_notices_overlap")
REHEARSED_WORKLOADS = ("--ops", "add", "--dtypes", "float16", "--layouts", "row", "tiny", "--max-bytes", "50000")


def missing_packages() -> list[str]:
    return [package for module, package in NEEDED.items() if not importlib.util.find_spec(module)]


def can_run_offline() -> bool:
    """Whether this Python has CuPy, and has or can install from ./wheels all else."""
    wheels = [path.name.lower() for path in WHEELS.glob("*.whl")]
    carried = (any(w.startswith(f"{package.replace('-', '_')}-") for w in wheels) for package in missing_packages())
    return bool(importlib.util.find_spec("cupy")) and all(carried)


class Report:
    """Runs stages in `work`, whose ``files`` folder becomes the archive."""

    def __init__(self, work: Path, archive: Path, options: argparse.Namespace) -> None:
        self._work, self._archive, self._options = work, archive, options
        self._files = work / "files"
        # Nothing of a rehearsal may land where a GPU's files are committed.
        self._root = self._files / "gpu-report" / "rehearsal" if options.rehearse else self._files
        self._logs = self._root / "gpu-report" / "logs"
        self._tuning_folder = self._root / "tuning" / "cache"
        self._deadline = 0.0
        self._environment = {**os.environ, "PYTHONUNBUFFERED": "1", "CUOPS_CACHE_DIR": str(work / "cache")}
        self._add_to_path(ROOT)

        for folder in (self._logs, self._tuning_folder, work / "cache"):
            folder.mkdir(parents=True)
        # Tuning goes on from what ships, or from an earlier run's; the benchmark then dispatches from it.
        for path in SHIPPED.glob("*.json"):
            shutil.copy(path, self._tuning_folder)
        (work / "cache" / "tuning").symlink_to(self._tuning_folder)
        self._unpack()

    def prepare(self) -> None:
        self._deadline = time.monotonic() + STAGE_SECONDS
        if missing := missing_packages():
            self._install(missing)
        self._run("info", self._cuops("info"))

    def stage(self, name: str) -> bool:
        start = time.monotonic()
        self._deadline = start + self._options.seconds
        try:
            passed: bool = getattr(self, f"_{name}")()
        except OSError as error:
            (self._logs / f"{name}.log").write_text(f"{error}\n")
            print(error)
            passed = False
        verdict = f"{name}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s"
        (self._logs / f"{name}.verdict").write_text(verdict + "\n")
        self._pack()
        return passed

    def verdicts(self) -> str:
        return "".join(path.read_text() for name in STAGES if (path := self._logs / f"{name}.verdict").exists())

    def _suite(self) -> bool:
        # Each worker holds a CUDA context, and the largest tests take several gigabytes.
        workers = min(os.cpu_count() or 1, 2 if self._options.rehearse else 12)
        return self._run("suite", self._pytest("-m", "not slow", "-n", str(workers), "--dist", "worksteal"))

    def _sanitizer(self) -> bool:
        program = shutil.which(self._options.sanitizer) or shutil.which("compute-sanitizer", path=_toolkit_folder())
        if not program:
            raise FileNotFoundError("compute-sanitizer was not found; it comes with the CUDA toolkit")
        tests = self._pytest("-m", "sanitize and not slow", "--no-pool", "-p", "no:xdist")
        # CuPy's runtime may be newer than the driver, and its probes for new entry points would count as errors.
        options = ["--error-exitcode", "1", "--report-api-errors", "no"]
        # Side by side, as both spend most of their time on the host.
        tools = {
            tool: self._start(f"sanitizer-{tool}", [program, "--tool", tool, *options, *tests])
            for tool in ("memcheck", "racecheck")
        }
        finished = [self._finish(f"sanitizer-{tool}", process) for tool, process in tools.items()]
        return all(finished)

    def _tuning(self) -> bool:
        few = ("--trials", "3") if self._options.rehearse else ()
        return self._run("tuning", self._cuops("tune", *self._workload_options(), *few))

    def _benchmark(self) -> bool:
        folder = self._root / "docs" / "results"
        command = self._cuops(
            "bench", *self._workload_options(), "--resume", "--json", str(folder / f"{self._options.name}.json")
        )
        if importlib.util.find_spec("matplotlib"):
            command += ["--plot", str(folder / f"{self._options.name}.png")]
        return self._run("benchmark", command)

    def _workload_options(self) -> list[str]:
        chosen = [*(REHEARSED_WORKLOADS if self._options.rehearse else ()), *shlex.split(self._options.workloads)]
        return ["--device", "cuda", "--budget", str(BUDGET_SHARE * self._options.seconds), *chosen]

    def _cuops(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "tests.simulator" if self._options.rehearse else "cuops", *arguments]

    def _pytest(self, *arguments: str) -> list[str]:
        chosen = ("--device", "simulator", *REHEARSED_TESTS) if self._options.rehearse else ("--device", "cuda")
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen, *arguments]

    def _install(self, packages: Sequence[str]) -> None:
        """Into a folder of our own, which comes after this Python's packages so that it replaces none."""
        site = self._work / "site"
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile"]
        self._run("install", [*pip, "--find-links", str(WHEELS), "--target", str(site), *packages])
        self._add_to_path(*map(Path, filter(None, sys.path[1:])), site)

    def _add_to_path(self, *folders: Path) -> None:
        before = self._environment.get("PYTHONPATH")
        self._environment["PYTHONPATH"] = os.pathsep.join([*([before] if before else []), *map(str, folders)])

    def _run(self, log: str, command: Sequence[str]) -> bool:
        return self._finish(log, self._start(log, command))

    def _start(self, log: str, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        print(f"$ {shlex.join(command)}", flush=True)
        with (self._logs / f"{log}.log").open("wb") as file:
            return subprocess.Popen(
                command, cwd=ROOT, env=self._environment, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
            )

    def _finish(self, log: str, process: "subprocess.Popen[bytes]") -> bool:
        path = self._logs / f"{log}.log"
        try:
            process.wait(max(self._deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            with path.open("a") as file:
                file.write("\nstopped: the stage ran out of time\n")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        print("\n".join(path.read_text(errors="replace").splitlines()[-20:]), flush=True)
        return process.wait() == 0

    def _unpack(self) -> None:
        if not self._archive.exists():
            return
        with tarfile.open(self._archive) as archive:
            for member in archive:
                target = (self._files / member.name).resolve()
                if member.isfile() and target.is_relative_to(self._files) and (source := archive.extractfile(member)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(source.read())

    def _pack(self) -> None:
        draft = self._archive.with_suffix(".draft")
        with tarfile.open(draft, "w:gz") as archive:
            for path in sorted(self._files.rglob("*")):
                shipped = SHIPPED / path.name
                is_unchanged = shipped.is_file() and filecmp.cmp(path, shipped, shallow=False)
                if path.is_file() and not path.name.startswith(".") and not is_unchanged:
                    archive.add(path, path.relative_to(self._files))
        draft.replace(self._archive)


def _toolkit_folder() -> str:
    return str(Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin"))


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--seconds", type=float, default=STAGE_SECONDS, help="for each stage (default: %(default)g)")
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
    archive = options.out.resolve() / ARCHIVE
    with tempfile.TemporaryDirectory() as work:
        try:
            archive.parent.mkdir(parents=True, exist_ok=True)
            report = Report(Path(work).resolve(), archive, options)
        except (OSError, EOFError, tarfile.TarError) as error:
            print(f"cannot use {archive}: {error}", file=sys.stderr)
            return 1
        report.prepare()
        passed = [report.stage(name) for name in STAGES if name in options.stages]
        print(f"\n{report.verdicts()}To commit the results, run this in the checkout: tar xf {archive}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
