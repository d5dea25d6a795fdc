"""A call's journal on one screen: the user's costliest lines, each with what was fused and what was not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

from cuops.graph.nodes import SourceLine
from cuops.jit.journal import Journal, Operations
from cuops.jit.plans import Plan
from cuops.tracing.origins import is_cuops_file, shown_line

# These keep a report within some 40 lines. The last is of a package's lines beneath one of the user's.
_MOST_TEXT_LINES, _MOST_KERNELS, _MOST_NAMES, _MOST_BENEATH = 32, 5, 6, 3
# Fused operations take a fraction of the library's time, and the reader looks for the others.
_FUSED_SHARE = 0.25

_Entry: TypeAlias = tuple[Operations, Plan | None]
_Key = TypeVar("_Key", bound=Hashable)


class JitReport(str):
    """Text, which a prompt shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def report_of(name: str, journal: Journal) -> JitReport:
    entries, runs = list(journal.operations()), Counter[Plan]()
    for (plan, reason, *_), times in list(journal.flushes.items()):
        runs[plan] += 0 if reason else times
    kernels: list[tuple[str, int]] = []
    numbers: dict[Plan, range] = {}
    for costly in filter(None, _costliest_first(entries, lambda _, plan: plan)):
        numbers[costly] = range(len(kernels) + 1, len(kernels) + len(costly.kernels) + 1)
        kernels += [(kernel, runs[costly]) for kernel in costly.kernels]
    fused, unfused = (sum(each.times for each in part) for part in _fused_and_not(entries))
    first = (
        f"{name}: {_counted(fused, 'operation')} fused into {_launches(sum(times for _, times in kernels))} "
        f"of {_counted(len(kernels), 'kernel')}, and {unfused:,} unfused"
    )
    return JitReport("\n".join([first, *_by_line(entries, numbers), *_by_kernel(kernels)]))


def _by_line(entries: Sequence[_Entry], numbers: Mapping[Plan, range]) -> Iterator[str]:
    by_line = _costliest_first(entries, lambda each, _: each.caller or each.line)
    shown: dict[SourceLine, list[str]] = {}
    for line, its in by_line.items():
        text = list(_of_line(line, its, numbers))
        if sum(map(len, shown.values())) + len(text) > _MOST_TEXT_LINES:
            break
        shown[line] = text
    for line in sorted(shown):
        yield from shown[line]
    if rest := [entry for line, its in by_line.items() if line not in shown for entry in its]:
        fused, unfused = _fused_and_not(rest)
        counts = f"{sum(each.times for each in fused):,} fused, and {sum(each.times for each in unfused):,} unfused"
        names = f": {_names(unfused)}" if unfused else ""
        yield f"{_counted(len(by_line) - len(shown), 'cheaper line')}: {counts}{names}"


def _of_line(line: SourceLine, entries: Sequence[_Entry], numbers: Mapping[Plan, range]) -> Iterator[str]:
    yield "the call itself" if is_cuops_file(line.file) else ": ".join(filter(None, shown_line(line)))
    fused, unfused = _fused_and_not(entries)
    if fused:
        kernels = sorted({number for _, plan in entries if plan for number in numbers[plan]})
        yield f"    fused into kernel{'s' * (len(kernels) > 1)} {_listed(kernels)}: {_names(fused)}"
    for reason, its in _costliest_first([(each, None) for each in unfused], lambda each, _: each.reason).items():
        yield f"    unfused, as {reason}: {_names([each for each, _ in its])}"
    inside = [(each, plan) for each, plan in entries if each.caller and not is_cuops_file(each.line.file)]
    for inner, its in list(_costliest_first(inside, lambda each, _: each.line).items())[:_MOST_BENEATH]:
        left = _fused_and_not(its)[1]
        yield f"        {': '.join(shown_line(inner))}  ({f'unfused: {_names(left)}' if left else 'fused'})"


def _by_kernel(kernels: Sequence[tuple[str, int]]) -> Iterator[str]:
    for number, (kernel, times) in enumerate(kernels[:_MOST_KERNELS], 1):
        yield f"kernel {number}: {kernel}, {_launches(times)}"
    if rest := kernels[_MOST_KERNELS:]:
        sources = Counter(kernel.rpartition(", source ")[2] for kernel, _ in rest)
        counts = ", ".join(f"source {source} for {count}" for source, count in sources.most_common())
        yield f"{_counted(len(rest), 'more kernel')}: {counts}, {_launches(sum(times for _, times in rest))}"


def _costliest_first(
    entries: Iterable[_Entry], key: Callable[[Operations, Plan | None], _Key]
) -> dict[_Key, list[_Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(*entry)].append(entry)
    costs = {key: sum(each.cost * (_FUSED_SHARE if plan else 1) for each, plan in its) for key, its in groups.items()}
    return {key: groups[key] for key in sorted(costs, key=costs.__getitem__, reverse=True)}


def _fused_and_not(entries: Sequence[_Entry]) -> tuple[list[Operations], list[Operations]]:
    return [each for each, plan in entries if plan], [each for each, plan in entries if not plan]


def _names(operations: Iterable[Operations]) -> str:
    """A few fused ones come in the program's order. Otherwise the costliest come first."""
    times, costs, is_fused = Counter[str](), Counter[str](), True
    for each in operations:
        times[each.name] += each.times
        costs[each.name] += each.cost
        is_fused = not each.reason
    names = list(times) if is_fused and len(times) <= _MOST_NAMES else [name for name, _ in costs.most_common()]
    return _listed([name if times[name] == 1 else f"{name} ({times[name]:,} times)" for name in names])


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_MOST_NAMES])) + f" and {len(items) - _MOST_NAMES} more" * (
        len(items) > _MOST_NAMES
    )


def _launches(count: int) -> str:
    return _counted(count, "launch", "launches")


def _counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"
