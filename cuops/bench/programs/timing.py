"""Timing a program beside its plain self. Each compiler gets a new process and empty caches, for a true first call."""

import dataclasses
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

import numpy as np

from cuops.backends import Array, Backend, HostArray, get_backend
from cuops.bench.programs import PROGRAMS
from cuops.bench.programs.program import Inputs, WholeProgram, assert_same_outcome
from cuops.jit import jit
from cuops.runtime.tuning_block import tuning

JIT, TUNED_JIT, TORCH_COMPILE = "jit", "tuned jit", "torch.compile"
# A process may take this long, nearly all of it in the first call.
MOST_SECONDS = 120
_CACHES = ("CUOPS_CACHE_DIR", "CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_THREADS = ("CUOPS_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Without it, SciPy and scikit-learn refuse CuPy's arrays.
ARRAY_API = ("SCIPY_ARRAY_API",)
_ToDevice = Callable[[HostArray], Array]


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


def time_program(
    program: WholeProgram, compiler: str, backend: Backend, rounds: int, budget: float = 0
) -> ProgramTiming:
    """On a CPU, the program gets one thread. With a `budget`, it is tuned for so long after its first call."""
    most_seconds = MOST_SECONDS + 2 * budget
    kind = backend.device.kind
    with tempfile.TemporaryDirectory() as folder:
        settings = {**dict.fromkeys(_CACHES, folder), **dict.fromkeys(_THREADS if kind == "cpu" else ARRAY_API, "1")}
        command = [sys.executable, "-m", __name__, program.name, compiler, kind, str(rounds), str(budget)]
        try:
            done = subprocess.run(
                command, env=os.environ | settings, capture_output=True, text=True, timeout=most_seconds, check=False
            )
        except subprocess.TimeoutExpired:
            return ProgramTiming(program.name, compiler, error=f"it did not finish in {most_seconds:g} s")
    if done.returncode:
        return ProgramTiming(program.name, compiler, error=done.stderr.strip().rpartition("\n")[2] or "it crashed")
    return ProgramTiming(**json.loads(done.stdout.splitlines()[-1]))


def _compiled_by_torch(function: Callable[..., object], backend: Backend) -> tuple[Callable[..., object], _ToDevice]:
    """Return it with what makes its arrays. PyTorch takes NumPy's code, and on a GPU tensors."""
    torch = importlib.import_module("torch")
    if backend.gpu is None:
        return torch.compile(function), np.asarray
    torch.set_default_device("cuda")
    return torch.compile(torch.compiler.wrap_numpy(function)), torch.as_tensor


def _measure(program: WholeProgram, compiler: str, backend: Backend, rounds: int, budget: float) -> ProgramTiming:
    xp, extent = backend.library, program.extents[backend.device.kind]

    def run(function: Callable[..., object], make: Inputs) -> tuple[float, object]:
        call = program.prepare(make, extent)
        backend.synchronize()
        start = time.perf_counter()
        result = function(*call.args, **call.keywords)
        backend.synchronize()
        return time.perf_counter() - start, [result, call.args]

    plain = program.prepare(Inputs(xp), program.extents["test"]).func
    is_ours = compiler != TORCH_COMPILE
    compiled, to_device = (jit(plain), xp.asarray) if is_ours else _compiled_by_torch(plain, backend)
    library = xp if is_ours else np
    # The plain call comes first, so that no compiler pays for the package's lazy imports or for CuPy's own kernels.
    (_, expected), (first, actual) = run(plain, Inputs(xp)), run(compiled, Inputs(library, to_device))
    if budget:
        with tuning(budget):
            run(compiled, Inputs(xp))
        _, actual = run(compiled, Inputs(xp))
    if is_ours:
        try:
            assert_same_outcome(actual, expected)
        except AssertionError:
            return ProgramTiming(program.name, compiler, error="its results are not the plain function's")
    del actual, expected
    times = [(run(compiled, Inputs(library, to_device))[0], run(plain, Inputs(xp))[0]) for _ in range(rounds)]
    seconds, plain_seconds = map(statistics.median, zip(*times, strict=True))
    return ProgramTiming(program.name, compiler, first, seconds, plain_seconds)


if __name__ == "__main__":
    _name, _compiler, _device, _rounds, _budget = sys.argv[1:]
    _timing = _measure(PROGRAMS[_name], _compiler, get_backend(_device), int(_rounds), float(_budget))
    print(json.dumps(dataclasses.asdict(_timing)))
