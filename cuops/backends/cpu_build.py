"""Building kernels into shared libraries, and keeping those between processes."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import uuid
import weakref
from pathlib import Path

from cuops.backends.base import CompileError
from cuops.backends.cpu_info import host_processor
from cuops.backends.disk_cache import CPU_CACHE, remove, remove_abandoned
from cuops.paths import get_include

INSTALL_HINT = "install g++ or clang++ (on Debian or Ubuntu: apt-get install g++), or point CXX at one"

# Lines move in words of 32 bytes, and a 64-byte load of two of them stalls until both are stored.
# With AVX-512 vectors, the benchmark ran 1.3 times slower on an EPYC, and some kernels 4 times.
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=256")
_FLAGS = (
    "-std=c++17",
    "-O3",
    "-ftree-vectorize",
    *(_X86_FLAGS if platform.machine() == "x86_64" else ("-mcpu=native",)),
    # As --fmad=false on the GPU.
    "-ffp-contract=off",
    # Nobody reads errno or the exception flags, and keeping them would stop vectorisation.
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-exceptions",
    "-fPIC",
    "-shared",
    "-pipe",
    "-w",
)
# The process has the C library already. Reading it, and that of C++, took two fifths of a small kernel's build.
_GLIBC_FLAGS = ("-DCUOPS_LIBMVEC", "-nodefaultlibs", "-lm", "-lgcc")
# These two passes of GCC tangle nested selections into branches, which kept one in four such formulas from SIMD.
_SELECTION_FLAGS = ("-fno-thread-jumps", "-fno-tree-pre")
# GCC 12 copies a line in 64-byte words unless it is told not to. Older ones, and those for ARM, refuse these flags.
_COPY_FLAGS = ("-mmove-max=256", "-mstore-max=256")
_BUILD_PREFIX = "cuops-build-"
# Many times what the largest build writes.
_ROOM_TO_BUILD = 16 << 20
_SEAL_BYTES = hashlib.sha256().digest_size


def compiler_command() -> list[str]:
    """CXX, or the first C++ compiler on the path. Raises CompileError if there is none."""
    chosen = os.environ.get("CXX", "").strip()
    if not chosen:
        for name in ("g++", "c++", "clang++"):
            if shutil.which(name):
                return [name]
        raise CompileError(f"cuops needs a C++ compiler for NumPy arrays, and found none; {INSTALL_HINT}")
    try:
        command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
    except ValueError:
        command = [chosen]
    if not shutil.which(command[0]):
        raise CompileError(f"the C++ compiler that CXX names, {chosen!r}, was not found; {INSTALL_HINT}")
    return command


@functools.cache
def _flags() -> tuple[str, ...]:
    """Kernels find glibc's vector maths in the process, so the linker need not. It is complete from glibc 2.35."""
    with contextlib.suppress(OSError):
        if hasattr(ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL), "_ZGVdN4v_erfc"):
            return (*_FLAGS, *_GLIBC_FLAGS)
    return _FLAGS


@functools.cache
def _gcc_flags(*command: str) -> tuple[str, ...]:
    """Return the flags for GCC that this compiler takes."""

    def is_taken(flags: tuple[str, ...]) -> bool:
        probe = [*command, *flags, "-E", "-xc++", os.devnull]
        return subprocess.run(probe, capture_output=True, check=False).returncode == 0

    together = (*_SELECTION_FLAGS, *_COPY_FLAGS)
    return next(filter(is_taken, (together, _SELECTION_FLAGS)), ())


def compiler_version() -> str:
    done = subprocess.run([*compiler_command(), "--version"], capture_output=True, text=True, check=False)
    return done.stdout.partition("\n")[0] or "unknown"


def load_library(source: str) -> ctypes.CDLL:
    """Load the library built from `source`, building it unless some process already has."""
    # The processor is part of the key because machines may share a home folder. The compiler's
    # version is not, so that an image that was warmed up needs no compiler.
    processor = host_processor()
    key = repr((source, _flags(), os.environ.get("CXX", ""), processor.name, processor.features))
    path = CPU_CACHE.folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    with contextlib.suppress(OSError):
        return _load_cached(path)
    with tempfile.TemporaryDirectory(prefix=_BUILD_PREFIX, dir=_folder_with_room()) as folder:
        built = _build(source, Path(folder, path.name))
        try:
            _save(built.read_bytes(), path)
            library = _load_cached(path)
        except OSError:
            # The cache is read-only, full, or mounted without the right to execute.
            return _load(built)
        CPU_CACHE.grew_by(built.stat().st_size)
        _sweep(Path(folder).parent, path.parent)
    return library


def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    # ctypes never unloads a library. Its functions keep this object alive.
    unload = weakref.finalize(library, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle))
    unload.atexit = False
    return library


def _load_cached(path: Path) -> ctypes.CDLL:
    """A damaged library would kill the process that loads it, so each ends with its own hash."""
    sealed = path.read_bytes()
    if hashlib.sha256(sealed[:-_SEAL_BYTES]).digest() != sealed[-_SEAL_BYTES:]:
        raise OSError(f"{path} is damaged")
    # The time marks the library as lately used.
    with contextlib.suppress(OSError):
        os.utime(path)
    return _load(path)


def _save(library: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"tmp{uuid.uuid4().hex}")
    try:
        draft.write_bytes(library + hashlib.sha256(library).digest())
        # The rename is atomic, so racing processes only repeat each other's work.
        os.replace(draft, path)
    finally:
        remove(draft)


@functools.cache
def _sweep(builds: Path, cache: Path) -> None:
    """Once in a process, remove what killed ones left."""
    remove_abandoned(builds, f"{_BUILD_PREFIX}*")
    remove_abandoned(cache, "tmp*")


def _folder_with_room() -> str:
    """The temporary folder is often on the same disk as the cache, and so full when that is."""
    for name_of in (tempfile.gettempdir, lambda: "/dev/shm"):
        with contextlib.suppress(OSError):
            if shutil.disk_usage(name_of()).free >= _ROOM_TO_BUILD:
                return name_of()
    raise CompileError("no temporary folder has room to compile in; free some space, or point TMPDIR at another")


def _build(source: str, library: Path) -> Path:
    compiler = compiler_command()
    command = [*compiler, "-I", get_include(), "-x", "c++", "-", "-o", str(library), *_flags(), *_gcc_flags(*compiler)]
    environment = {**os.environ, "TMPDIR": str(library.parent)}
    done = subprocess.run(
        command, input=source, capture_output=True, text=True, errors="replace", env=environment, check=False
    )
    if done.returncode != 0 or not library.exists():
        raise CompileError(
            f"the C++ compiler {command[0]!r} failed with status {done.returncode}:\n{done.stderr[:4000]}"
        )
    return library
