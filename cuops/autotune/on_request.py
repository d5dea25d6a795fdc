"""Tuning from inside a call, for ops built with ``tune=True``."""

import threading
import time

from cuops.autotune import cache
from cuops.autotune.campaign import Job, run_jobs
from cuops.backends import Backend
from cuops.kernels import Kernel

# Enough for some twenty candidates, and short enough to wait for.
SECONDS_PER_OP = 10.0

# Searches side by side would spoil each other's times, and may be of the same kernel.
_searching = threading.RLock()


def ensure_tuned(kernel: Kernel, backend: Backend) -> None:
    """Search and save, unless the user's cache already has this kernel's entry."""
    device = backend.device
    with _searching:
        cache.forget_files()
        key = kernel.search_key(device)
        if (entry := cache.saved_entry(device, key)) and cache.config_from(entry, kernel, device):
            return
        if backend.is_capturing():
            raise RuntimeError("an op with tune=True cannot tune during graph capture; call it once beforehand")
        deadline = time.monotonic() + SECONDS_PER_OP
        run_jobs([Job(key, kernel, backend)], deadline, lambda _, entry: cache.save(device, key, entry))
