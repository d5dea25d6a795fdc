"""What one call did, and its report."""

import linecache
from collections import Counter, defaultdict

from cuops.graph.nodes import SourceLine
from cuops.jit import costs
from cuops.jit.batches import Recipe

SMALL = "the arrays are small"
NO_KERNEL = "jit has no kernel for it"


class Journal:
    """It refers to no array."""

    __slots__ = ("instructions", "recipes", "unfused")

    def __init__(self) -> None:
        self.instructions = 0
        self.recipes: defaultdict[Recipe, int] = defaultdict(int)
        # By line, operation and reason.
        self.unfused: defaultdict[tuple[SourceLine, str, str], int] = defaultdict(int)

    def note_unfused(self, recipe: Recipe) -> None:
        for (line, name), count in recipe.operations.items():
            self.unfused[line, name, recipe.reason] += count
        self.instructions -= round(recipe.microseconds_saved / costs.INSTRUCTION)

    @property
    def microseconds_saved(self) -> float:
        saved = sum([recipe.microseconds_saved * count for recipe, count in self.recipes.items()])
        return saved - costs.CALL - costs.INSTRUCTION * self.instructions - costs.DECLINING * sum(self.unfused.values())


class JitReport(str):
    """Text, which a prompt shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def report_of(name: str, journal: Journal) -> JitReport:
    notes: defaultdict[SourceLine, list[str]] = defaultdict(list)
    unfused, kernels, fused_count, launches = Counter(journal.unfused), list[str](), 0, 0
    for recipe, count in journal.recipes.items():
        numbers = ", ".join(str(len(kernels) + 1 + n) for n in range(len(recipe.kernels)))
        kernels += [f"{own}, {_counted(count, 'launch', 'launches')}" for own in recipe.kernels]
        fused_count, launches = fused_count + count * recipe.operations.total(), launches + count * len(recipe.kernels)
        for line in dict.fromkeys(line for line, _ in recipe.operations):
            operations = (_times(own, times) for (at, own), times in recipe.operations.items() if at == line)
            notes[line].append(f"fused into kernel{'s' * (len(recipe.kernels) > 1)} {numbers}: {', '.join(operations)}")
    for line, reason in dict.fromkeys((line, reason) for line, _, reason in unfused):
        operations = (_times(own, n) for (at, own, why), n in unfused.items() if (at, why) == (line, reason))
        notes[line].append(f"unfused, as {reason}: {', '.join(operations)}")

    lines = [
        f"{name}: {_counted(fused_count, 'operation')} fused into {_counted(launches, 'launch', 'launches')} "
        f"of {_counted(len(kernels), 'kernel')}, and {unfused.total():,} unfused"
    ]
    for line in sorted(notes):
        lines.append(f"{line.file}:{line.number}: {linecache.getline(*line).strip()}".rstrip())
        lines += [f"    {note}" for note in notes[line]]
    return JitReport("\n".join([*lines, *(f"kernel {n}: {own}" for n, own in enumerate(kernels, 1))]))


def _counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"


def _times(name: str, count: int) -> str:
    return name if count == 1 else f"{name} ({count:,} times)"
