"""Counting the kernels that all threads launch. Only executables built meanwhile count, so others pay nothing."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from cuops.backends import Backend, Launcher
from cuops.kernels import Kernel

Launches: TypeAlias = Counter[tuple[Kernel, Backend]]

# One for each recording that is under way, by its identity.
RECORDINGS: dict[int, Launches] = {}


def counted(kernel: Kernel, backend: Backend, launcher: Launcher) -> Launcher:
    if not RECORDINGS:
        return launcher

    def count_and_launch(values: Sequence[int | bytes]) -> None:
        for launches in list(RECORDINGS.values()):
            launches[kernel, backend] += 1
        launcher(values)

    return count_and_launch
