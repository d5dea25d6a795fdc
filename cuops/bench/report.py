"""Presenting measurements: a table, a verdict on the targets, and JSON."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from rich import box
from rich.table import Column, Table

from cuops.autotune.timing import duration
from cuops.backends import Device
from cuops.bench import sweep
from cuops.bench.measure import Measurement
from cuops.bench.programs import PROGRAMS
from cuops.bench.programs.program import PUBLISHED, SHORT_STEPS, TIME_STEPS
from cuops.bench.programs.timing import JIT, ProgramTiming

# The H100 targets that span workloads (docs/performance.md).
_MEAN_TARGETS = {"cupy": 2.0, "torch": 1.3}
_LEAST_OF_BEST_PEER = 0.98
_PROGRAM_TARGETS = {PUBLISHED: 4.0, SHORT_STEPS: 5.0, TIME_STEPS: 5.0}
_SWEEP_TARGET = 0.85


@dataclass
class Report:
    device: Device
    versions: dict[str, str]
    peers: list[str]
    measurements: list[Measurement] = field(default_factory=list)
    programs: list[ProgramTiming] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list)  # within the budget
    is_sweep: bool = False

    @property
    def title(self) -> str:
        unit = "threads" if self.device.kind == "cpu" else "multiprocessors"
        return f"{self.device.name} ({self.device.kind}, {self.device.multiprocessors} {unit})"

    def as_json(self) -> dict[str, object]:
        verdicts = {"geometric_means": self.means(), "missed_targets": self.missed_targets(), "sweep": self.sweep()}
        return dataclasses.asdict(self) | verdicts

    def resume(self, path: Path) -> None:
        """Take the figures from the JSON of an earlier run, which must be of this device and these peers."""
        try:
            earlier = json.loads(path.read_bytes())
            if (earlier["device"]["name"], earlier["peers"]) != (self.device.name, self.peers):
                raise ValueError(f"it is of {earlier['device']['name']}, with the peers {earlier['peers']}")
            self.measurements = [Measurement(**found) for found in earlier["measurements"]]
            self.programs = [ProgramTiming(**found) for found in earlier.get("programs", ())]
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"cannot resume from {path}: {error}") from None

    def table(self) -> Table:
        table = new_table(self.title, "workload", "time", "GB/s", "of copy", *(f"vs {peer}" for peer in self.peers))
        worst_first = sorted(self.measurements, key=lambda one: one.speed_over_best_peer or one.speed_over("copy") or 0)
        for found in worst_first if self.is_sweep else self.measurements:
            seconds = found.seconds.get("cuops")
            speed = f"{found.bytes_moved / seconds / 1e9:.1f}" if seconds and "copy" in found.seconds else ""
            ratios = (_shown(found.speed_over(peer), "{:.2f}x") for peer in self.peers)
            time = duration(seconds) if seconds else "failed"
            table.add_row(found.workload, time, speed, _shown(found.speed_over("copy"), "{:.0%}"), *ratios)
        return table

    def program_table(self) -> Table:
        title = f"Whole programs on {self.device.name}{', with one thread' * (self.device.kind == 'cpu')}"
        compilers = list(dict.fromkeys(found.compiler for found in self.programs))
        headings = (f"{compiler}: {what}" for compiler in compilers for what in ("speed", "first call"))
        table = new_table(title, "program", "plain", *headings)
        for name in dict.fromkeys(found.program for found in self.programs):
            timings = {found.compiler: found for found in self.programs if found.program == name}
            plain = next((duration(found.plain_seconds) for found in timings.values() if not found.error), "")
            table.add_row(name, plain, *(cell for compiler in compilers for cell in _cells(timings.get(compiler))))
        return table

    def program_speeds(self) -> dict[tuple[str, str], list[float]]:
        """For each compiler and each group of programs, its speeds on those that it ran."""
        speeds: dict[tuple[str, str], list[float]] = {}
        for found in self.programs:
            # A resumed file may name programs that the benchmark no longer has.
            if found.speed and found.program in PROGRAMS:
                for group in PROGRAMS[found.program].groups:
                    speeds.setdefault((found.compiler, group), []).append(found.speed)
        return speeds

    def means(self) -> dict[str, float]:
        """For each peer, the geometric mean of cuops' speed over it, on the large layouts of `add`."""
        targeted = (found for found in self.measurements if found.is_large and found.share_of_copy_target)
        additions = [found for found in targeted if found.workload.startswith("add ")]
        ratios = {peer: [ratio for found in additions if (ratio := found.speed_over(peer))] for peer in self.peers}
        return {peer: statistics.geometric_mean(speeds) for peer, speeds in ratios.items() if speeds}

    def sweep(self) -> dict[str, dict[str, float]]:
        """How cuops' speed is spread over a sweep's calls, beside each thing that it is compared with."""
        measurements = self.measurements if self.is_sweep else []
        speeds = {
            "the best peer": sorted(filter(None, (found.speed_over_best_peer for found in measurements))),
            "copy": sorted(filter(None, (found.speed_over("copy") for found in measurements))),
        }
        return {
            other: {"geometric mean": statistics.geometric_mean(ratios), **sweep.summary(ratios)}
            for other, ratios in speeds.items()
            if ratios
        }

    def missed_targets(self) -> list[str]:
        """The targets are an H100's, so nothing is judged on a CPU."""
        if self.device.kind != "cuda":
            return []
        missed = [
            f"the geometric mean over {peer} is {mean:.2f}, under {_MEAN_TARGETS[peer]}"
            for peer, mean in self.means().items()
            if mean < _MEAN_TARGETS.get(peer, 0)
        ]
        for (compiler, group), speeds in self.program_speeds().items():
            mean, target = statistics.geometric_mean(speeds), _PROGRAM_TARGETS.get(group, 0)
            if compiler == JIT and mean < target:
                missed.append(f"jit's geometric mean over CuPy is {mean:.2f} on {group}, under {target}")
        if (median := self.sweep().get("copy", {}).get("median", 1)) < _SWEEP_TARGET:
            missed.append(f"the sweep's median is {median:.2f} of copy, under {_SWEEP_TARGET}")
        for found in self.measurements:
            if found.is_call_overhead or self.is_sweep:
                missed += _shortfalls(found, {"cupy": 1})
            elif found.seconds_target and found.seconds.get("cuops", 0) > found.seconds_target:
                taken, allowed = duration(found.seconds["cuops"]), duration(found.seconds_target)
                missed.append(f"{found.workload} takes {taken}, over {allowed}")
            elif found.is_large and (found.share_of_copy_target or found.speedup_targets):
                of_peers = dict.fromkeys(self.peers, _LEAST_OF_BEST_PEER) | found.speedup_targets
                missed += _shortfalls(found, {"copy": found.share_of_copy_target or 0, **of_peers})
        return missed

    def notes(self) -> list[str]:
        return [
            *(f"Geometric mean over {peer}, large layouts of add: {mean:.2f}x" for peer, mean in self.means().items()),
            *(
                f"Geometric mean of {compiler}, {group}: {statistics.geometric_mean(speeds):.2f}x over {len(speeds)}"
                for (compiler, group), speeds in self.program_speeds().items()
            ),
            *(f"Speed over {other}: {sweep.in_words(spread)}" for other, spread in self.sweep().items()),
            *(f"Failed: {found.compiler} on {found.program}: {found.error}" for found in self.programs if found.error),
            *(f"Missed (H100 target): {miss}" for miss in self.missed_targets()),
            *(
                f"Failed: {name} on {found.workload}: {why}"
                for found in self.measurements
                for name, why in found.errors.items()
            ),
            *([f"{len(self.not_reached)} workloads were not reached."] if self.not_reached else []),
        ]


def new_table(title: str, first: str, *headings: str) -> Table:
    """The first column holds names, and the others figures."""
    figures = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    return Table(Column(first, no_wrap=True), *figures, title=title, box=box.SIMPLE_HEAD, pad_edge=False)


def _shown(value: float | None, template: str) -> str:
    return "" if value is None else template.format(value)


def _cells(timing: ProgramTiming | None) -> tuple[str, str]:
    if timing is None or timing.error:
        return "failed" if timing else "", ""
    return f"{timing.speed:.2f}x", duration(timing.first_seconds)


def _shortfalls(found: Measurement, wanted: dict[str, float]) -> list[str]:
    ratios = ((other, found.speed_over(other), least) for other, least in wanted.items())
    return [
        f"{found.workload} runs at {ratio:.2f} of {other}, under {least}"
        for other, ratio, least in ratios
        if ratio and ratio < least
    ]
