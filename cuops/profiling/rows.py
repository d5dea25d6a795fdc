"""From the time of each state to a row for each of the user's lines."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from cuops.backends import Backend
from cuops.dtypes import UINT8
from cuops.graph.nodes import SourceLine
from cuops.jit.journal import SMALL
from cuops.profiling.states import COMPILING, KERNELS, LIBRARY, NOTHING_RECORDED, Account, State

# A copy between two arrays of this size is as slow as memory, whatever the cache.
_COPIED_BYTES, _COPIES = 64 << 20, 3
_COPY_RATES: dict[Backend, float] = {}


@dataclass(frozen=True)
class Row:
    """A source line's part of a profile."""

    file: str
    line: int
    seconds: float
    # Whether cuops' kernels did its work, or the greater part of it.
    fused: bool
    # Why some of its work was left to NumPy or CuPy, if any was.
    reason: str
    # The launches that it had a part in, and its share of their bytes.
    launches: int
    bytes: int
    # Their bytes in a second, as a share of a copy's.
    bandwidth: float | None
    # The part of `seconds` that went to planning and compiling.
    compiling_seconds: float
    # The lines of packages that it called, costliest first.
    inside: tuple["Row", ...] = ()


@dataclass
class _Sums:
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    # The reasons that `jit` gave, and the library's time by the reason that holds otherwise.
    given: dict[str, set[str]] = field(default_factory=dict)
    assumed: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    launches: int = 0
    nbytes: float = 0
    copy_seconds: float = 0


# A row's line, and then the line beneath it, if the sums are that one's.
_Path = tuple[SourceLine, ...]


def rows_of(account: Account) -> list[Row]:
    sums: defaultdict[_Path, _Sums] = defaultdict(_Sums)
    for state, seconds in account.timeline.seconds.items():
        for path, share in _paths_of(state):
            sums[path].seconds[state.activity] += share * seconds
            sums[path].assumed[state.reason] += share * seconds * (state.activity is LIBRARY)
    for state, times in account.runs.items():
        assert state.work
        for path, share in _paths_of(state):
            sums[path].launches += times * state.work.launches
            sums[path].nbytes += (nbytes := share * times * state.work.nbytes)
            sums[path].copy_seconds += nbytes / copy_rate(state.work.backend)
    for (state, reason), names in account.unfused.items():
        for path, _ in _paths_of(state):
            sums[path].given.setdefault(reason, set()).update(names)
    beneath: defaultdict[_Path, list[Row]] = defaultdict(list)
    for path in sorted(sums, key=lambda path: (-len(path), -sum(sums[path].seconds.values()))):
        beneath[path[:-1]].append(_row(path[-1], sums[path], tuple(beneath.get(path, ()))))
    return beneath[()]


def _paths_of(state: State) -> Iterator[tuple[_Path, float]]:
    """Where no line of the user's is running, a package's line has a row of its own."""
    weights, shares = Counter[_Path](), state.shares or Counter([(None, None)])
    for (line, inner), weight in shares.items():
        path = tuple(filter(None, (line, inner) if line else (state.line, inner or state.inner)))
        weights.update({path[:length]: weight for length in range(1, len(path) + 1)})
    return ((path, weight / shares.total()) for path, weight in weights.items())


def _row(line: SourceLine, sums: _Sums, inside: tuple[Row, ...]) -> Row:
    seconds, total = sums.seconds, sum(sums.seconds.values())
    is_the_librarys = 2 * seconds[LIBRARY] > total
    given = {reason: names for reason, names in sums.given.items() if reason != SMALL}
    reasons = [f"{reason} ({', '.join(sorted(names))})" if names else reason for reason, names in given.items()]
    if not reasons and is_the_librarys:
        reasons.append(max(sums.assumed, key=sums.assumed.__getitem__))
    # Python's own time may outweigh a line's share of a small kernel.
    is_fused = sums.launches > 0 and (not is_the_librarys or reasons == [NOTHING_RECORDED])
    return Row(
        *(line.file, line.number, total),
        fused=is_fused,
        reason="; ".join(reasons) if given or not is_fused else "",
        launches=sums.launches,
        bytes=round(sums.nbytes),
        bandwidth=sums.copy_seconds / seconds[KERNELS] if sums.copy_seconds and seconds[KERNELS] else None,
        compiling_seconds=seconds[COMPILING],
        inside=inside,
    )


def copy_rate(backend: Backend) -> float:
    """Return the bytes that the platform's own copy reads and writes in a second, which is measured once."""
    if backend not in _COPY_RATES:
        # A program that fills the device still gets its profile, without bandwidths.
        with backend.activate(), contextlib.suppress(MemoryError):
            source, destination = (backend.library.ones(_COPIED_BYTES, UINT8) for _ in range(2))
            timer = backend.timer([lambda: backend.copy_bytes(destination, source)], capture=False)
            _COPY_RATES[backend] = 2 * _COPIED_BYTES / min(timer() for _ in range(_COPIES))
    return _COPY_RATES.get(backend, math.inf)
