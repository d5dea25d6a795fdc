"""What tuning found, as a table."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cuops.autotune.campaign import Graph, Job
from cuops.autotune.timing import duration
from cuops.kernels import Kernel


@dataclass
class TuningReport:
    """It has a job for each kernel, in the order of tuning. A job's `entry` is None if it was not tuned.

    `schedules` has a job for each piece of a `jit` or `fuse` program, which was timed as a whole.
    """

    jobs: list[Job[Kernel]] = field(default_factory=list)
    schedules: Sequence[Job[Graph]] = ()

    def __iter__(self) -> Iterator[Job[Kernel]]:
        return iter(self.jobs)

    def __len__(self) -> int:
        return len(self.jobs)

    def __str__(self) -> str:
        if not (self.jobs or self.schedules):
            return "no kernels were tuned"
        # Imported here, to keep importing cuops light.
        from rich import box
        from rich.console import Console
        from rich.table import Table

        headings = (
            "piece or kernel" if self.schedules else "kernel",
            "key",
            "tried",
            "rule",
            "tuned",
            "gain",
            "config",
        )
        table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for job in list[Job[Kernel | Graph]]((*self.schedules, *self.jobs)):
            table.add_row(repr(job.kernel), str(job.key), *_outcome(job))
        text = io.StringIO()
        Console(file=text, width=400, markup=False, highlight=False).print(table)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _outcome(job: Job[Kernel | Graph]) -> tuple[str, ...]:
    entry = job.entry
    if entry is None:
        return "", "", "", "", job.note
    gain = f"{entry.default_seconds / entry.seconds:.2f}x"
    config = "the rule's" if entry.keeps_rule else ", ".join(f"{knob}={value}" for knob, value in entry.config.items())
    return job.note or str(job.tried), duration(entry.default_seconds), duration(entry.seconds), gain, config
