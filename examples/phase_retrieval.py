"""Retrieve the phase across a telescope's pupil from images of a star, through the gradient of FFTs.

Run it as ``python examples/phase_retrieval.py [PICTURE]``. The picture needs Matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import cuops


def main(picture="phase_retrieval.png", n=32, iterations=100):
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    square = x**2 + y**2
    pupil = square <= 1
    true = 0.8 * (x**2 - y**2) + 0.7 * (3 * square - 2) * y
    # Images on both sides of the focus tell a phase from its mirror image.
    defocus = np.multiply.outer([-3, 0, 3], square)

    def amplitudes(phase):
        field = np.zeros((3, 2 * n, 2 * n), complex)
        field[:, :n, :n] = pupil * np.exp(1j * (phase + defocus))
        return abs(np.fft.fftshift(np.fft.fft2(field, norm="ortho"), axes=(1, 2)))

    measured = amplitudes(true)
    misfit = cuops.value_and_grad(lambda phase: ((amplitudes(phase.reshape(n, n)) - measured) ** 2).sum())
    found = minimize(misfit, np.zeros(n * n), jac=True, method="L-BFGS-B", options={"maxiter": iterations}).x
    # No image shows a constant phase.
    true, found = (np.where(pupil, phase - phase[pupil].mean(), np.nan) for phase in (true, found.reshape(n, n)))

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    star, *phases = figure.subplots(1, 3)
    star.imshow(measured[2], cmap="gray")
    star.set_title("one image, out of focus")
    for axes, (title, phase) in zip(phases, {"true phase": true, "retrieved": found}.items(), strict=True):
        image = axes.imshow(phase, cmap="RdBu_r", vmin=-1.5, vmax=1.5)
        axes.set_title(title)
    figure.colorbar(image, ax=phases, label="radians")
    figure.savefig(picture)
    error = np.nanstd(found - true) / np.nanstd(true)
    print(f"The error is {error:.2%} of the phase. See {picture}.")
    return error


if __name__ == "__main__":
    main(*sys.argv[1:2])
