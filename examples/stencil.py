"""Heat diffusion with a five-point stencil, on shifted views of one grid."""

import numpy as np

import cuops
from cuops.backends import get_backend


@cuops.fuse
def diffuse(centre, north, south, west, east, rate):
    return centre + rate * (north + south + west + east - 4 * centre)


def step(grid, following, rate):
    """It writes into a second grid. Writing into the first is as right, but copies the views that overlap."""
    neighbours = grid[:-2, 1:-1], grid[2:, 1:-1], grid[1:-1, :-2], grid[1:-1, 2:]
    diffuse(grid[1:-1, 1:-1], *neighbours, rate, out=following[1:-1, 1:-1])


def step_in_numpy(grid, rate):
    centre = grid[1:-1, 1:-1]
    centre += rate * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:] - 4 * centre)


def main(backend):
    expected = np.random.default_rng(0).uniform(0, 100, (130, 130)).astype(np.float32)
    grid, following = backend.to_device(expected), backend.to_device(expected)
    for _ in range(10):
        step(grid, following, 0.2)
        grid, following = following, grid
        step_in_numpy(expected, 0.2)
    np.testing.assert_array_equal(backend.to_host(grid), expected)
    print(f"The stencil on {backend.device.name}: agrees with NumPy, bit for bit")


if __name__ == "__main__":
    main(get_backend())
