"""Building kernels into shared libraries, and keeping those between processes."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from cuops.backends.base import CompileError
from cuops.backends.cpu_info import host_processor
from cuops.paths import cache_dir, get_include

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


def compiler_version() -> str:
    done = subprocess.run([*compiler_command(), "--version"], capture_output=True, text=True, check=False)
    return done.stdout.partition("\n")[0] or "unknown"


def load_library(source: str) -> ctypes.CDLL:
    """Load the library built from `source`, building it unless some process already has."""
    # The processor is part of the key because machines may share a home folder. The compiler's
    # version is not, so that an image that was warmed up needs no compiler.
    processor = host_processor()
    key = repr((source, _FLAGS, os.environ.get("CXX", ""), processor.name, processor.features))
    library = cache_dir() / "cpu" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    try:
        return ctypes.CDLL(str(library))
    except OSError:
        pass
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            # The rename is atomic, so racing processes only repeat each other's work.
            os.replace(_build(source, Path(folder, library.name)), library)
        return ctypes.CDLL(str(library))
    except OSError:
        # The cache is read-only, full, or mounted without the right to execute.
        with tempfile.TemporaryDirectory() as folder:
            return ctypes.CDLL(str(_build(source, Path(folder, library.name))))


def _build(source: str, library: Path) -> Path:
    command = [*compiler_command(), *_FLAGS, "-I", get_include(), "-x", "c++", "-", "-o", str(library)]
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0 or not library.exists():
        raise CompileError(
            f"the C++ compiler {command[0]!r} failed with status {done.returncode}:\n{done.stderr[:4000]}"
        )
    with library.open("rb") as file:
        # A library cut short by a power failure would crash whoever loads it.
        os.fsync(file.fileno())
    return library
