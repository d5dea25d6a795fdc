"""Recover a map of wave speeds from what receivers recorded, through the gradient of an ordinary simulation.

Run it as ``python examples/wave_inversion.py [PICTURE]``. The picture needs Matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import cuops


def simulate(speed, steps):
    """Send a pulse from each side of the square, and record along all four."""
    n = len(speed)
    before, now = np.zeros((4, n, n)), np.zeros((4, n, n))
    records = np.zeros((steps, 4, 4 * n))
    stiffness = speed[1:-1, 1:-1] ** 2
    for step in range(steps):
        inner = now[:, 1:-1, 1:-1]
        around = now[:, 2:, 1:-1] + now[:, :-2, 1:-1] + now[:, 1:-1, 2:] + now[:, 1:-1, :-2] - 4 * inner
        before[:, 1:-1, 1:-1] = 2 * inner - before[:, 1:-1, 1:-1] + stiffness * around
        before, now = now, before
        now[range(4), [2, -3, n // 2, n // 2], [n // 2, n // 2, 2, -3]] += np.exp(-(((step - 8) / 3) ** 2))
        records[step] = np.concatenate([now[:, 2], now[:, -3], now[:, :, 2], now[:, :, -3]], axis=1)
    return records


def main(picture="wave_inversion.png", n=28, iterations=40):
    y, x = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    true = (
        0.5
        + 0.06 * np.exp(-((x - 0.4) ** 2 + (y - 0.6) ** 2) * 50)
        - 0.05 * np.exp(-((x - 0.65) ** 2 + (y - 0.35) ** 2) * 80)
    )
    measured, start = simulate(true, 3 * n), np.full(n * n, 0.5)

    def misfit(speed):
        return ((simulate(speed.reshape(n, n), 3 * n) - measured) ** 2).sum()

    options = {"method": "L-BFGS-B", "bounds": [(0.4, 0.6)] * n**2, "options": {"maxiter": iterations}}
    found = minimize(cuops.value_and_grad(misfit), start, jac=True, **options).x.reshape(n, n)

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    for axes, (title, speed) in zip(figure.subplots(1, 2), {"true": true, "recovered": found}.items(), strict=True):
        image = axes.imshow(speed, cmap="RdBu_r", vmin=0.44, vmax=0.56)
        axes.set_title(title)
    figure.colorbar(image, ax=figure.axes, label="cells in a step")
    figure.savefig(picture)
    error = np.linalg.norm(found - true) / np.linalg.norm(true - 0.5)
    print(f"The error is {error:.0%} of the anomaly. See {picture}.")
    return error


if __name__ == "__main__":
    main(*sys.argv[1:2])
