"""Timing a program beside its plain self. Each compiler gets a new process and empty caches, for a true first call."""

import dataclasses
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from cuops.backends import Backend, get_backend
from cuops.bench.programs import PROGRAMS
from cuops.bench.programs.program import Inputs, WholeProgram, host_arrays
from cuops.bench.spellings import Library
from cuops.jit import jit

JIT, TORCH_COMPILE = "jit", "torch.compile"
# A process may take this long, nearly all of it in the first call.
MOST_SECONDS = 120
_CACHES = ("CUOPS_CACHE_DIR", "CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_THREADS = ("CUOPS_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass
class ProgramTiming:
    program: str
    compiler: str
    first_seconds: float = 0
    # Medians of warm calls.
    seconds: float = 0
    plain_seconds: float = 0
    error: str = ""

    @property
    def speed(self) -> float | None:
        return None if self.error else self.plain_seconds / self.seconds


def time_program(program: WholeProgram, compiler: str, backend: Backend, rounds: int) -> ProgramTiming:
    """On a CPU, the program gets one thread."""
    kind = backend.device.kind
    with tempfile.TemporaryDirectory() as folder:
        settings = {**dict.fromkeys(_CACHES, folder), **dict.fromkeys(_THREADS if kind == "cpu" else (), "1")}
        command = [sys.executable, "-m", __name__, program.name, compiler, kind, str(rounds)]
        try:
            done = subprocess.run(
                command, env=os.environ | settings, capture_output=True, text=True, timeout=MOST_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return ProgramTiming(program.name, compiler, error=f"it did not finish in {MOST_SECONDS} s")
    if done.returncode:
        return ProgramTiming(program.name, compiler, error=done.stderr.strip().rpartition("\n")[2] or "it crashed")
    return ProgramTiming(**json.loads(done.stdout.splitlines()[-1]))


def _compiled_by_torch(program: WholeProgram, backend: Backend) -> tuple[Callable[..., object], Library]:
    """Return it with the library that makes its arguments. PyTorch takes NumPy's code, and on a GPU tensors."""
    torch, function = importlib.import_module("torch"), functools.partial(program.function, np)
    if backend.gpu is None:
        return torch.compile(function), np
    torch.set_default_device("cuda")
    return torch.compile(torch.compiler.wrap_numpy(function)), SimpleNamespace(asarray=torch.as_tensor)


def _measure(program: WholeProgram, compiler: str, backend: Backend, rounds: int) -> ProgramTiming:
    xp, extent = backend.library, program.extents[1 if backend.gpu is None else 2]
    plain = functools.partial(program.function, xp), xp
    jitted = functools.partial(jit(program.function), xp), xp
    compiled = jitted if compiler == JIT else _compiled_by_torch(program, backend)

    def run(function: Callable[..., object], library: Library) -> tuple[float, object]:
        arguments = program.arguments(Inputs(library), extent)
        backend.synchronize()
        start = time.perf_counter()
        result = function(*arguments)
        backend.synchronize()
        return time.perf_counter() - start, [result, arguments]

    (first, actual), (_, expected) = run(*compiled), run(*plain)
    if compiler == JIT:
        for array, wanted in zip(host_arrays(actual), host_arrays(expected), strict=True):
            if not np.allclose(array, wanted, rtol=1e-3, atol=1e-4):
                return ProgramTiming(program.name, compiler, error="its results are not the plain function's")
    del actual, expected
    times = [(run(*compiled)[0], run(*plain)[0]) for _ in range(rounds)]
    seconds, plain_seconds = map(statistics.median, zip(*times, strict=True))
    return ProgramTiming(program.name, compiler, first, seconds, plain_seconds)


if __name__ == "__main__":
    _name, _compiler, _device, _rounds = sys.argv[1:]
    print(json.dumps(dataclasses.asdict(_measure(PROGRAMS[_name], _compiler, get_backend(_device), int(_rounds)))))
