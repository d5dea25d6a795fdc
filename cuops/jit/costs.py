"""A model of what recording costs and what fusing saves, in microseconds.

Nothing is timed, so a program is fused alike on every run. The figures are rounded from a server processor's, and from
an H100's data sheet.
"""

import sys

from cuops.backends import Backend
from cuops.recent import remember

# What the hooks add to a call of the decorated function, to one of another, to an instruction, to an operation that is
# recorded, to one that is not, and to a flush.
CALL, ENTERING, INSTRUCTION, RECORDING, DECLINING, FLUSH = 8, 3, 0.05, 0.5, 3, 5
# What the hook at the head of a loop takes.
ROUND = 1
# What the library takes to make a view.
VIEW = 0.2
# What a kernel saves on one of the instructions that an element takes.
INSTRUCTION_SAVED = 4e-5
# A shape that is met in the middle of a run waits until the library has spent as long on it as planning takes, or
# compiling.
PLANNING, COMPILING = 1500, 100_000

# Bytes in a microsecond.
_CACHE_RATE, _MEMORY_RATE, _GPU_RATE = 25e3, 10e3, 3e6
_CACHED_BYTES = 2 << 20
_MOST_ACCOUNTS = 1 << 14


class Thresholds:
    """Where `jit` stops trying."""

    # On fewer elements, NumPy does an operation in the time that recording it takes.
    least_elements = 256
    # On fewer than this, a tape is compiled only once the library has spent `repeated_time` on it.
    compiled_elements, repeated_time = 2048, 500
    # A call compiles this many tapes when it first meets them. It leaves any others until they come again.
    compiled_tapes = 16
    # The first so many overloads of one instruction, and plans that end at one overload, are made at once.
    overloads, plans = 24, 16
    # A loop or a function may lose this much time to the hooks before it runs plainly.
    patience = 200


def fuse_everything() -> None:
    """For tests: record arrays of any size, and compile every tape at once."""
    Thresholds.least_elements = Thresholds.compiled_elements = Thresholds.repeated_time = 0
    Thresholds.compiled_tapes = Thresholds.overloads = Thresholds.plans = Thresholds.patience = sys.maxsize


def of_library_call(nbytes: int, backend: Backend) -> float:
    return 0.8 + _moving(nbytes) if backend.gpu is None else max(10, nbytes / _GPU_RATE)


def of_launch(nbytes: int, backend: Backend) -> float:
    return 0.5 + _moving(nbytes) if backend.gpu is None else max(5, nbytes / _GPU_RATE)


def _moving(nbytes: int) -> float:
    cached = min(nbytes, _CACHED_BYTES)
    return cached / _CACHE_RATE + (nbytes - cached) / _MEMORY_RATE


class Accounts(dict[object, float]):
    """What the library has spent on things that were not planned yet."""

    def charge(self, key: object, microseconds: float) -> float:
        remember(self, key, total := self.get(key, 0) + microseconds, _MOST_ACCOUNTS)
        return total
