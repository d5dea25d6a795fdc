"""Tuning from inside a call, for ops built with ``tune=True``."""

import warnings

from cuops.autotune import cache
from cuops.autotune.files import TuningWarning
from cuops.backends import Backend
from cuops.kernels import Kernel

# Enough for some twenty candidates, and short enough to wait for.
SECONDS_PER_OP = 10.0


def ensure_tuned(kernel: Kernel, backend: Backend) -> None:
    """Search and save, unless the user's cache already has this kernel's entry."""
    cache.forget_files()
    if cache.choose(kernel, backend.device).source == "user":
        return
    if backend.is_capturing():
        raise RuntimeError("an op with tune=True cannot tune during graph capture; call it once beforehand")
    # Imported here, as it imports Optuna.
    from cuops.autotune.search import search

    try:
        result = search(kernel, backend, seconds=SECONDS_PER_OP)
    except MemoryError:
        warnings.warn(
            f"no memory for the scratch buffers to tune {kernel!r} on; it runs untuned", TuningWarning, stacklevel=2
        )
    else:
        cache.save(backend.device, kernel.tuning_key(backend.device), result.entry)
