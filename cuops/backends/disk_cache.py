"""The folders of compiled kernels: what they hold, and keeping that within a limit."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from cuops import paths
from cuops.backends import cupy_internals

# That holds some 15,000 kernels for the CPU.
DEFAULT_MEGABYTES = 256
# Listing a full folder takes as long as a compile, so it waits until this share of the limit has been written.
_TRIM_EVERY = 1 / 32
# No compile takes this long, so whatever is older was left by a process that was killed.
_ABANDONED_SECONDS = 3600


class CachedFile(NamedTuple):
    changed: float
    size: int
    path: Path


def limit_bytes() -> int:
    text = os.environ.get("CUOPS_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise ValueError(f"CUOPS_CACHE_MB must be a positive whole number, not {text!r}")
    return int(text) << 20


class DiskCache:
    """Other processes may add and remove files at any time, and the folder may be read-only."""

    def __init__(self, folder: Callable[[], Path], pattern: str, marker: bytes = b"") -> None:
        """In a folder that is shared with others, cuops' own files are those that hold `marker`."""
        self.folder, self._pattern, self._marker = folder, pattern, marker
        self._written_since_trim: int | None = None

    def kernels(self) -> list[CachedFile]:
        return self._marked(listed(self.folder(), self._pattern))

    def changed_at(self) -> int | None:
        """When a file was last added or removed."""
        with contextlib.suppress(OSError):
            return self.folder().stat().st_mtime_ns
        return None

    def clear(self) -> None:
        """Raises OSError if a file cannot be removed."""
        for file in self.kernels():
            file.path.unlink(missing_ok=True)

    def grew_by(self, size: int) -> None:
        """Note a new kernel, and now and then remove the oldest ones that are past the limit."""
        limit = limit_bytes()
        if self._written_since_trim is not None and self._written_since_trim + size < _TRIM_EVERY * limit:
            self._written_since_trim += size
            return
        self._written_since_trim = 0
        files = listed(self.folder(), self._pattern)
        if sum(file.size for file in files) <= limit:
            return
        room = (1 - _TRIM_EVERY) * limit
        for file in sorted(self._marked(files), reverse=True):
            room -= file.size
            if room < 0:
                remove(file.path)

    def _marked(self, files: Iterable[CachedFile]) -> list[CachedFile]:
        marked = []
        for file in files:
            with contextlib.suppress(OSError):
                if not self._marker or self._marker in file.path.read_bytes():
                    marked.append(file)
        return marked


def listed(folder: Path, pattern: str) -> list[CachedFile]:
    files = []
    with contextlib.suppress(OSError):
        for path in folder.glob(pattern):
            with contextlib.suppress(OSError):
                status = path.stat()
                files.append(CachedFile(status.st_mtime, status.st_size, path))
    return files


def remove(path: Path) -> None:
    """A file or a folder, if that can be done."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def remove_abandoned(folder: Path, pattern: str) -> None:
    for file in listed(folder, pattern):
        if file.changed < time.time() - _ABANDONED_SECONDS:
            remove(file.path)


CPU_CACHE = DiskCache(lambda: paths.cache_dir() / "cpu", "*.so")
# CuPy names these files itself. Every kernel's entry point starts with the marker.
GPU_CACHE = DiskCache(paths.cupy_cache_dir, cupy_internals.CACHED_KERNELS, b"cuops_")
