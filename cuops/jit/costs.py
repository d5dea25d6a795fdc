"""A model of what recording costs and what fusing saves, in microseconds.

Nothing is timed, so a program is fused alike on every run. The figures are rounded from a server processor's, and from
an H100's data sheet.
"""

from collections.abc import Hashable

from cuops.backends import Backend
from cuops.recent import remember

# On fewer elements, NumPy does an operation in the time that recording it takes.
LEAST_ELEMENTS = 2048
# What the hooks add to a call, to each of its instructions, to an operation that is recorded, and to one that is not.
CALL, INSTRUCTION, RECORDING, DECLINING = 25, 0.05, 2.2, 2

# The first so many overloads of one instruction, and batches that end at one overload, are worked out at once.
FREE_OVERLOADS, FREE_BATCHES = 16, 8
# Any other waits until the library has spent as long on it as it takes to plan, or perhaps to compile.
PLANNING, COMPILING = 1500, 100_000

# Bytes in a microsecond.
_CACHE_RATE, _MEMORY_RATE, _GPU_RATE = 40e3, 15e3, 3e6
_CACHED_BYTES = 8 << 20
_MOST_ACCOUNTS = 1 << 14


def of_library_call(nbytes: int, backend: Backend) -> float:
    return 1 + _moving(nbytes) if backend.gpu is None else max(10, nbytes / _GPU_RATE)


def of_launch(nbytes: int, backend: Backend, *, reduces: bool) -> float:
    """In a CPU's cache, a kernel that reduces is bound by its arithmetic."""
    if backend.gpu is not None:
        return max(12, nbytes / _GPU_RATE)
    return 10 + (nbytes / _MEMORY_RATE if reduces else _moving(nbytes))


def _moving(nbytes: int) -> float:
    cached = min(nbytes, _CACHED_BYTES)
    return cached / _CACHE_RATE + (nbytes - cached) / _MEMORY_RATE


class Accounts(dict[Hashable, float]):
    """What the library has spent on things that were not planned yet."""

    def charge(self, key: Hashable, microseconds: float) -> float:
        remember(self, key, total := self.get(key, 0) + microseconds, _MOST_ACCOUNTS)
        return total
