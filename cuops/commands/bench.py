"""``cuops bench``: cuops beside its peers and the copy limit."""

import collections
import functools
import importlib.metadata
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.table import Table

from cuops.autotune import choose
from cuops.autotune.files import check_writable
from cuops.backends import Backend, compile_side_by_side
from cuops.bench import charts, gradients
from cuops.bench.measure import measure
from cuops.bench.peers import Torch, installed_peers
from cuops.bench.programs.program import WholeProgram
from cuops.bench.programs.timing import JIT, TORCH_COMPILE, TUNED_JIT, time_program
from cuops.bench.report import Report
from cuops.bench.workload import Workload
from cuops.commands import output
from cuops.version import __version__

_Jobs = dict[str, Callable[[], None]]


def _label(program: str, compiler: str) -> str:
    return f"{program} with {compiler}"


def runnable(programs: Sequence[WholeProgram], device_kind: str) -> tuple[list[WholeProgram], dict[str, str]]:
    """Return those that can run here, with their packages' versions, and say why the others cannot."""
    if only_numpy := [program.name for program in programs if device_kind not in program.extents]:
        print(f"These take only NumPy's arrays, and are left out: {', '.join(only_numpy)}.")
    programs = [program for program in programs if device_kind in program.extents]
    versions, missing = {}, []
    for package in dict.fromkeys(program.package for program in programs if program.package):
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            missing.append(package)
    if missing:
        print(f'The tasks of {", ".join(missing)} are left out. For them, run pip install ".[programs]" in a checkout.')
    return [program for program in programs if program.package not in missing], versions


def _by_priority(workloads: Sequence[Workload]) -> list[Workload]:
    """In case the budget runs out, the large ones come first, and of those one of each op in turn."""
    turns: dict[tuple[bool, str], Iterator[int]] = collections.defaultdict(itertools.count)

    def priority(workload: Workload) -> tuple[bool, int]:
        is_small = not (workload.is_large or workload.times_call_overhead)
        return is_small, next(turns[is_small, workload.op])

    return sorted(workloads, key=priority)


def _compile_ahead(workloads: Sequence[Workload], backend: Backend) -> None:
    """A GPU's host has many cores, which would otherwise compile one kernel at a time."""
    device = backend.device
    kernels = (kernel for workload in workloads if device.kind == "cuda" for kernel in workload.kernels())
    launches = (launch for kernel in kernels for launch in kernel.launches(choose(kernel, device).config, device))
    compile_side_by_side(backend, launches)


def run_gradients(backend: Backend, *, rounds: int, json_path: Path | None) -> int:
    check_writable(json_path)
    names = output.tracked(list(gradients.PROGRAMS), "timing")
    found = {name: gradients.time_gradient(name, backend, rounds) for name in names}
    table = Table("program", *next(iter(found.values())), title=f"Milliseconds on {backend.device.name}")
    for name, seconds in found.items():
        table.add_row(name, *(f"{1e3 * each:.1f}" for each in seconds.values()))
    output.show(table)
    if json_path:
        output.write_json(json_path, found)
    return 0


def run(
    backend: Backend,
    workloads: Sequence[Workload],
    *,
    peer_names: Sequence[str] | None,
    rounds: int,
    budget: float | None,
    json_path: Path | None,
    plot_path: Path | None,
    resume: bool = False,
    programs: Sequence[WholeProgram] = (),
    is_sweep: bool = False,
    tuning_budget: float | None = None,
) -> int:
    deadline = time.monotonic() + (budget or math.inf)
    check_writable(json_path)
    check_writable(plot_path)
    if plot_path:
        formats = charts.import_matplotlib().Figure().canvas.get_supported_filetypes()
        if plot_path.suffix[1:].lower() not in formats:
            raise ValueError(f"the plot's name must end in one of {', '.join(formats)}, not {plot_path.name!r}")
    peers = installed_peers(backend, peer_names)
    versions = {"cuops": __version__, **backend.versions(), **{peer.name: peer.version() or "" for peer in peers}}
    programs, package_versions = runnable(programs, backend.device.kind)
    report = Report(backend.device, versions | package_versions, [peer.name for peer in peers], is_sweep=is_sweep)
    if resume and json_path and json_path.exists():
        report.resume(json_path)
    done = {found.workload for found in report.measurements} | {_label(o.program, o.compiler) for o in report.programs}
    workloads = [workload for workload in workloads if workload.runs_on(backend)]
    ordered = [workload for workload in _by_priority(workloads) if workload.name not in done]

    def time_workload(workload: Workload) -> None:
        report.measurements.append(measure(workload, backend, peers, rounds))

    def time_with(compiler: str, program: WholeProgram) -> None:
        seconds = tuning_budget if tuning_budget and compiler == TUNED_JIT else 0
        report.programs.append(time_program(program, compiler, backend, rounds, seconds))

    def jobs_of(compiler: str) -> _Jobs:
        return {_label(program.name, compiler): functools.partial(time_with, compiler, program) for program in programs}

    jobs = jobs_of(JIT) | {workload.name: functools.partial(time_workload, workload) for workload in ordered}
    if tuning_budget:
        jobs |= jobs_of(TUNED_JIT)
    if programs and (TORCH_COMPILE in peer_names if peer_names is not None else Torch.name in report.peers):
        jobs |= jobs_of(TORCH_COMPILE)
    report.not_reached = [name for name in jobs if name not in done]
    _compile_ahead(ordered, backend)
    try:
        for count, name in enumerate(output.tracked(list(report.not_reached), "timing")):
            if count and time.monotonic() > deadline:
                break
            jobs[name]()
            report.not_reached.remove(name)
            if json_path:
                output.write_json(json_path, report.as_json())
    finally:
        if workloads:
            output.show(report.table())
        if report.programs:
            output.show(report.program_table())
        print("\n".join(report.notes()))
    if plot_path:
        charts.plot(report, plot_path)
    has_failed = any(found.error for found in report.programs if found.compiler != TORCH_COMPILE)
    return int(has_failed or any("cuops" in found.errors for found in report.measurements))
