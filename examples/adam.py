"""An Adam step that updates the parameters and both moments in place, in one pass."""

import numpy as np

import cuops
from cuops.backends import get_backend


def step_in_numpy(parameter, gradient, mean, square, step, rate=1e-3, beta1=0.9, beta2=0.999, epsilon=1e-8):
    mean += (1 - beta1) * (gradient - mean)
    square += (1 - beta2) * (gradient * gradient - square)
    parameter -= rate / (1 - beta1**step) * mean / (np.sqrt(square / (1 - beta2**step)) + epsilon)


# The same body. `step` and `rate` are run-time values, so a schedule compiles nothing new.
fused_step = cuops.fuse(step_in_numpy, kernel_name="adam")


def main(backend):
    rng = np.random.default_rng(0)
    expected = [rng.standard_normal(20_000, np.float32), np.zeros(20_000, np.float32), np.zeros(20_000, np.float32)]
    parameter, mean, square = map(backend.to_device, expected)
    for step in range(1, 6):
        gradient = rng.standard_normal(20_000, np.float32)
        fused_step(parameter, backend.to_device(gradient), mean, square, step, rate=0.01 / step)
        step_in_numpy(expected[0], gradient, expected[1], expected[2], step, rate=0.01 / step)
    for actual, wanted in zip((parameter, mean, square), expected, strict=True):
        np.testing.assert_array_equal(backend.to_host(actual), wanted)
    print(f"Adam on {backend.device.name}: agrees with NumPy, bit for bit")


if __name__ == "__main__":
    main(get_backend())
