"""The kernels that a back end has loaded. Each is built once, however many threads ask for it."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cuops.backends.base import Launch
from cuops.recent import remember

_Function = TypeVar("_Function")

# A library takes five of the 65,530 memory maps that Linux allows a process.
MAX_LOADED = 2048


class LoadedKernels(Generic[_Function]):
    def __init__(self, load: Callable[[Launch], _Function]) -> None:
        self._load = load
        self._functions: dict[str, _Function] = {}
        # The key holds the process too, so that a forked child waits for no thread of its parent's.
        self._loading: dict[tuple[int, str], threading.RLock] = {}

    def __contains__(self, launch: Launch) -> bool:
        return launch.source in self._functions

    def __getitem__(self, launch: Launch) -> _Function:
        function = self._functions.get(launch.source)
        if function is None:
            key = os.getpid(), launch.source
            with self._loading.setdefault(key, threading.RLock()):
                try:
                    function = self._functions.get(launch.source)
                    if function is None:
                        function = self._load(launch)
                        remember(self._functions, launch.source, function, MAX_LOADED)
                finally:
                    self._loading.pop(key, None)
        return function
