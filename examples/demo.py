"""A small program: checked against NumPy, tuned with `cuops.tuning`, and then explained kernel by kernel."""

import os
import tempfile

import numpy as np

import cuops
from cuops.backends import get_backend


@cuops.fuse
def gated(x, bias):
    return cuops.silu(x + bias) * 0.5


def step(x, bias, residual):
    hidden = gated(x, bias)
    return cuops.sum(cuops.add(hidden, residual.T), axis=1)


def step_in_numpy(x, bias, residual):
    shifted = x.astype(np.float64) + bias
    return (shifted / (1 + np.exp(-shifted)) * 0.5 + residual.T).sum(axis=1)


def main():
    backend = get_backend()
    on_gpu = backend.device.kind == "cuda"
    print(f"Running on the {'GPU' if on_gpu else 'CPU, as there is no usable GPU'}: {backend.device.name}")

    rng = np.random.default_rng(0)
    hosts = [rng.uniform(0, 2, shape).astype(np.float32) for shape in ((1024, 768), 768, (768, 1024))]
    x, bias, residual = map(backend.to_device, hosts)

    with cuops.tuning(budget=30) as report:
        step(x, bias, residual)
    print(f"\n{report}")

    for call in ((gated, x, bias), (cuops.add, x, residual.T), (cuops.sum, x, 1)):
        print(f"\n{cuops.explain(*call)}")
    np.testing.assert_allclose(backend.to_host(step(x, bias, residual)), step_in_numpy(*hosts), rtol=1e-5)
    print("\nThe tuned program agrees with NumPy.")


if __name__ == "__main__":
    # So that the demo leaves your own tuning file as it is.
    with tempfile.TemporaryDirectory() as os.environ["CUOPS_CACHE_DIR"]:
        main()
