"""Compiling the runtime and kernels with g++, into a cache that test processes share."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "simulator"

_COMMON = ["-std=c++17", "-fPIC", "-shared", "-pipe", "-w"]
# Fortified longjmp refuses to jump between stacks.
_RUNTIME = [*_COMMON, "-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_KERNEL = [
    *_COMMON,
    # -Og keeps a 16-byte access whole, and every float operation scalar, which flush.h needs.
    *("-Og", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-fno-rtti", "-fno-builtin"),
    *("-fsanitize=thread,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-fno-sanitize=vptr"),
    *("--param=tsan-instrument-func-entry-exit=0", "-fvisibility=hidden", "-fno-gnu-unique"),
    *("-I", str(HERE / "include"), "-include", "device.h"),
    # The sanitizers' hooks come from the runtime, not from their own libraries.
    "-nodefaultlibs",
]


class BuildError(Exception):
    pass


@functools.cache
def _own_digest():
    files = sorted(path for path in HERE.rglob("*") if path.suffix in (".h", ".cpp"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _library(source, before, after=()):
    key = hashlib.sha256(repr((source, before, after, _own_digest())).encode()).hexdigest()[:32]
    path = CACHE / f"{key}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder, path.name)
            command = ["g++", *before, "-x", "c++", "-", "-o", str(draft), *after]
            done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise BuildError(done.stderr[:6000])
            os.replace(draft, path)
    return str(path)


@functools.cache
def runtime():
    # PyDLL keeps the GIL, which makes each launch atomic to other Python threads.
    library = ctypes.PyDLL(_library('#include "runtime.cpp"', [*_RUNTIME, "-I", str(HERE)]), ctypes.RTLD_GLOBAL)
    library.sim_allocate.argtypes = (ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int64)
    library.sim_free.argtypes = library.sim_device_of.argtypes = (ctypes.c_uint64,)
    library.sim_device_of.restype = ctypes.c_int64
    library.sim_launch.restype = ctypes.c_bool
    return library


def kernel_library(code, name, include_options):
    runtime()
    return ctypes.CDLL(_library(f"{code}\nSIM_EXPORT({name})\n", [*_KERNEL, *include_options], ["-lm", "-lgcc"]))
