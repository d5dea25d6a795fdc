"""A model of what recording costs and what fusing saves, in microseconds.

Nothing is timed, so a program is fused alike on every run. The figures are rounded from a server processor's, and from
an H100's data sheet.
"""

from collections.abc import Hashable

from cuops.backends import Backend
from cuops.recent import remember

# On fewer elements, NumPy does an operation in the time that recording it takes.
LEAST_ELEMENTS = 2048
# What the hooks add to each of a function's instructions, and to an operation that is recorded.
INSTRUCTION, RECORDING = 0.035, 1.2

# The first so many forms at one place, and batches that end at one form, are worked out at once.
FREE_FORMS, FREE_BATCHES = 16, 8
# Any other waits until the library has spent as long on it as it takes to plan, or perhaps to compile.
PLANNING, COMPILING = 4000, 100_000

_MOST_ACCOUNTS = 1 << 14


def of_library_call(nbytes: int, backend: Backend) -> float:
    return 0.7 + nbytes / 40e3 if backend.gpu is None else max(8, nbytes / 3e6)


def of_launch(nbytes: int, backend: Backend) -> float:
    return 4 + nbytes / 40e3 if backend.gpu is None else max(6, nbytes / 3e6)


class Accounts(dict[Hashable, float]):
    """What the library has spent on things that were not planned yet."""

    def charge(self, key: Hashable, microseconds: float) -> float:
        remember(self, key, total := self.get(key, 0) + microseconds, _MOST_ACCOUNTS)
        return total
