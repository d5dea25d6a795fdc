"""A complex field passes through a screen that dims it and shifts its phase, in place."""

import numpy as np

import cuops
from cuops.backends import get_backend


@cuops.fuse
def apply_screen(field, loss, phase):
    field *= cuops.exp(loss + 1j * phase)


def apply_screen_in_numpy(field, loss, phase):
    field *= np.exp(loss + 1j * phase)


def main(backend):
    rng = np.random.default_rng(0)
    # Three wavelengths share one screen.
    expected = rng.standard_normal((3, 64, 256), np.float32).view(np.complex64)
    loss, phase = (rng.uniform(low, high, (64, 128)).astype(np.float32) for low, high in ((-2, 0), (-50, 50)))
    field = backend.to_device(expected)
    apply_screen(field, backend.to_device(loss), backend.to_device(phase))
    apply_screen_in_numpy(expected, loss, phase)
    np.testing.assert_allclose(backend.to_host(field), expected, rtol=2e-6)
    print(f"The phase screen on {backend.device.name}: agrees with NumPy")


if __name__ == "__main__":
    main(get_backend())
