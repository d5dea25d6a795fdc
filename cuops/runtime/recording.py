"""Counting the kernels that all threads launch. Only executables built meanwhile count, so others pay nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from cuops.backends.base import Backend, ListLauncher
from cuops.kernels import Kernel

Launches: TypeAlias = Counter[tuple[Kernel, Backend]]

# One for each recording that is under way, by its identity.
RECORDINGS: dict[int, Launches] = {}
# Under `cuops warmup`, each model that answers a request leaves here what compiles the kernels of its other requests.
WARM_UPS: list[dict[object, Callable[[], None]]] = []


def counted(kernels: Sequence[Kernel], backend: Backend, launcher: ListLauncher) -> ListLauncher:
    if not RECORDINGS:
        return launcher

    def count_and_launch(*arguments: object) -> None:
        for launches in list(RECORDINGS.values()):
            launches.update((kernel, backend) for kernel in kernels)
        launcher(*arguments)

    return count_and_launch
