"""What one call did, and its report."""

import linecache
from collections import Counter, defaultdict

from cuops.graph.nodes import SourceLine
from cuops.jit import costs
from cuops.jit.plans import Plan

SMALL = "the arrays are small"
NO_KERNEL = "jit has no kernel for it"


class Journal:
    """It refers to no array."""

    __slots__ = ("microseconds_saved", "plans", "unfused")

    def __init__(self) -> None:
        self.microseconds_saved: float = -costs.CALL
        self.plans: defaultdict[Plan, int] = defaultdict(int)
        # The operations that ran unfused are counted by line, name and reason.
        self.unfused: defaultdict[tuple[SourceLine, str, str], int] = defaultdict(int)

    def note(self, line: SourceLine, name: str, reason: str) -> None:
        self.unfused[line, name, reason] += 1
        self.microseconds_saved -= costs.DECLINING

    def note_unfused(self, plan: Plan, reason: str) -> None:
        for (line, name), count in plan.operations.items():
            self.unfused[line, name, reason] += count
        self.microseconds_saved += plan.microseconds_saved


class JitReport(str):
    """Text, which a prompt shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def report_of(name: str, journal: Journal) -> JitReport:
    notes: defaultdict[SourceLine, list[str]] = defaultdict(list)
    unfused, kernels, fused_count, launches = Counter(journal.unfused), list[str](), 0, 0
    for plan, count in journal.plans.items():
        numbers = ", ".join(str(len(kernels) + 1 + n) for n in range(len(plan.kernels)))
        kernels += [f"{kernel}, {_counted(count, 'launch', 'launches')}" for kernel in plan.kernels]
        fused_count, launches = fused_count + count * plan.operations.total(), launches + count * len(plan.kernels)
        for line in dict.fromkeys(line for line, _ in plan.operations):
            operations = (_times(operation, times) for (at, operation), times in plan.operations.items() if at == line)
            notes[line].append(f"fused into kernel{'s' * (len(plan.kernels) > 1)} {numbers}: {', '.join(operations)}")
    for line, reason in dict.fromkeys((line, reason) for line, _, reason in unfused):
        operations = (
            _times(operation, n) for (at, operation, why), n in unfused.items() if (at, why) == (line, reason)
        )
        notes[line].append(f"unfused, as {reason}: {', '.join(operations)}")

    lines = [
        f"{name}: {_counted(fused_count, 'operation')} fused into {_counted(launches, 'launch', 'launches')} "
        f"of {_counted(len(kernels), 'kernel')}, and {unfused.total():,} unfused"
    ]
    for line in sorted(notes):
        lines.append(f"{line.file}:{line.number}: {linecache.getline(*line).strip()}".rstrip())
        lines += [f"    {note}" for note in notes[line]]
    return JitReport("\n".join([*lines, *(f"kernel {n}: {kernel}" for n, kernel in enumerate(kernels, 1))]))


def _counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"


def _times(name: str, count: int) -> str:
    return name if count == 1 else f"{name} ({count:,} times)"
