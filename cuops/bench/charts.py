"""Drawing a benchmark's report."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from cuops.bench.programs import PROGRAMS
from cuops.bench.report import Report

PLOT_HINT = 'in a checkout of cuops, run pip install ".[plot]"'
# Each contender has its figures by the labels of their rows.
_Series = Mapping[str, Mapping[str, float]]


def import_matplotlib() -> ModuleType:
    try:
        return importlib.import_module("matplotlib.figure")
    except ImportError as error:
        raise RuntimeError(f"a plot needs Matplotlib; {PLOT_HINT}") from error


def plot(report: Report, path: Path) -> None:
    """Draw the workloads, or the programs if there are only those."""
    if report.programs and not report.measurements:
        _plot_programs(report, path)
        return
    # The targets concern the large workloads.
    rows = [found for found in report.measurements if "copy" in found.seconds]
    rows = [found for found in rows if found.is_large] or rows
    series: dict[str, dict[str, float]] = {name: {} for name in ("cuops", *report.peers)}
    for found in rows:
        for name in series.keys() & found.seconds.keys():
            series[name][found.workload] = 100 * found.seconds["copy"] / found.seconds[name]
    labels = sorted(found.workload for found in rows)
    _dot_chart(path, report.title, labels, series, "bandwidth, % of a plain copy", baseline=100)


def _plot_programs(report: Report, path: Path) -> None:
    """The published ones come first, and each kind from the fastest down. A compiler that failed has no dot."""
    series: dict[str, dict[str, float]] = {}
    for found in report.programs:
        if found.speed:
            series.setdefault(found.compiler, {})[found.program] = found.speed
    first = next(iter(series.values()), {})
    labels = sorted(first, key=lambda name: (not (name in PROGRAMS and PROGRAMS[name].package), -first[name]))
    is_cpu = report.device.kind == "cpu"
    title, measure = report.device.name + ", one thread" * is_cpu, f"times as fast as {'NumPy' if is_cpu else 'CuPy'}"
    _dot_chart(path, title, labels, series, measure, baseline=1, is_logarithmic=True)


def _dot_chart(
    path: Path,
    title: str,
    labels: Sequence[str],
    series: _Series,
    measure: str,
    *,
    baseline: float,
    is_logarithmic: bool = False,
) -> None:
    # A bare Figure needs no display.
    figure = import_matplotlib().Figure(figsize=(9, 1.5 + 0.2 * len(labels)), layout="constrained")
    axes = figure.subplots()
    for (name, figures), marker in zip(series.items(), "osD^v<>", strict=False):
        if points := [(figures[label], row) for row, label in enumerate(labels) if label in figures]:
            axes.plot(*zip(*points, strict=True), marker, label=name, markersize=5)
    axes.axvline(baseline, color="gray", linewidth=1)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    if is_logarithmic:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.3g}")
    else:
        axes.set_xlim(0, None)
    axes.set(xlabel=measure, title=title, ylim=(len(labels), -1))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=100)
