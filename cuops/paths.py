"""Where cuops finds its own files, installed or in a checkout, and where it keeps the user's."""

import functools
import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# Each plan asks for the tuning folder several times, and parsing a path is slow.
_path = functools.lru_cache(maxsize=16)(Path)


def _bundled(installed: str, in_checkout: str) -> Path:
    folder = _PACKAGE / installed
    return folder if folder.is_dir() else _PACKAGE.parent / in_checkout


CUDA_SOURCES = _bundled("cuda_src", "cuda_src")
SHIPPED_TUNING = _bundled("shipped_tuning", "tuning/cache")


def get_include() -> str:
    """Return the folder of cuops' CUDA headers, for the ``-I`` option of your own kernels."""
    return str(CUDA_SOURCES)


def cache_dir(*below: str) -> Path:
    """The folder of the user's tuning files and CPU builds, or one below it. It may not exist, or be read-only."""
    if chosen := os.environ.get("CUOPS_CACHE_DIR"):
        return _path(os.path.expanduser(chosen), *below)
    return _path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cuops", *below)


def cupy_cache_dir() -> Path:
    """The folder in which CuPy keeps compiled GPU kernels, cuops' among them."""
    return Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
