"""A small program under `cuops.jit`: tuned, started again on the tuned kernels, and checked against NumPy."""

import os
import subprocess
import sys
import tempfile

import numpy as np

import cuops
from cuops.backends import get_backend


def step(xp, x, bias, residual):
    shifted = x + bias
    hidden = shifted / (1 + xp.exp(-shifted)) * 0.5 + residual.T
    x[1:-1] = 0.25 * (hidden[2:] + hidden[:-2]) + 0.5 * hidden[1:-1]
    return (x * x).sum(axis=1)


fast_step = cuops.jit(step)


def inputs():
    rng = np.random.default_rng(0)
    return [rng.uniform(0, 2, shape).astype(np.float32) for shape in ((384, 256), 256, (256, 384))]


def tune(backend):
    on_gpu = backend.device.kind == "cuda"
    print(f"Running on the {'GPU' if on_gpu else 'CPU, as there is no usable GPU'}: {backend.device.name}")
    with cuops.tuning(budget=30) as report:
        fast_step(backend.library, *map(backend.to_device, inputs()))
    print(f"\n{report}", flush=True)


def run_tuned(backend):
    result = fast_step(backend.library, *map(backend.to_device, inputs()))
    print(f"\nIn a new process, which takes its configs from the user's tuning file:\n\n{fast_step.report()}")
    expected = step(np, *(array.astype(np.float64) for array in inputs()))
    np.testing.assert_allclose(backend.to_host(result), expected, rtol=1e-5)
    print("\nThe tuned program agrees with NumPy.")


if __name__ == "__main__":
    if sys.argv[1:] == ["--tuned"]:
        run_tuned(get_backend())
    else:
        # So that the demo leaves your own tuning file as it is.
        with tempfile.TemporaryDirectory() as os.environ["CUOPS_CACHE_DIR"]:
            tune(get_backend())
            subprocess.run([sys.executable, __file__, "--tuned"], check=True)
