"""Stencils in time loops."""

from cuops.backends import Array
from cuops.bench.programs.calculus import laplacian
from cuops.bench.programs.program import Inputs, program
from cuops.bench.spellings import Library


@program(lambda make, n: (make.uniform(n, n), 20, 0.2), (70, 500, 4096))
def heat_2d(xp: Library, u: Array, steps: int, rate: float) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


@program(lambda make, n: (make.uniform(n, n, n), make.uniform(n, n, n, high=0.4), 10), (18, 80, 256))
def wave_3d(xp: Library, now: Array, speed: Array, steps: int) -> Array:
    before, after = now.copy(), xp.zeros_like(now)
    for _ in range(steps):
        centre = now[1:-1, 1:-1, 1:-1]
        curvature = (
            now[2:, 1:-1, 1:-1]
            + now[:-2, 1:-1, 1:-1]
            + now[1:-1, 2:, 1:-1]
            + now[1:-1, :-2, 1:-1]
            + now[1:-1, 1:-1, 2:]
            + now[1:-1, 1:-1, :-2]
            - 6 * centre
        )
        after[1:-1, 1:-1, 1:-1] = 2 * centre - before[1:-1, 1:-1, 1:-1] + speed[1:-1, 1:-1, 1:-1] ** 2 * curvature
        before, now, after = now, after, before
    return now


@program(lambda make, n: (n, 1e-12, 20), (70, 400, 4096))
def poisson(xp: Library, n: int, tolerance: float, most_steps: int) -> tuple[Array, int]:
    """It takes no array, and stops on a test of the data."""
    x = xp.linspace(0, 1, n)
    grid_x, grid_y = xp.meshgrid(x, x)
    source = xp.exp(-50 * ((grid_x - 0.4) ** 2 + (grid_y - 0.6) ** 2))
    potential, spacing = xp.zeros((n, n)), 1 / (n - 1)
    steps, change = 0, 1.0
    while change > tolerance and steps < most_steps:
        old = potential.copy()
        potential[1:-1, 1:-1] = 0.25 * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] + spacing**2 * source[1:-1, 1:-1]
        )
        change = xp.abs(potential - old).max()
        steps += 1
    return potential, steps


class GrayScott:
    """It keeps its arrays on `self`, and calls a helper in another module."""

    def __init__(self, inputs: Inputs, n: int) -> None:
        self.u, self.v = inputs.uniform(n, n, low=0.5), inputs.uniform(n, n, high=0.25)
        self.feed, self.kill, self.time = 0.035, 0.06, 0.0

    def step(self, dt: float) -> None:
        u, v = self.u[1:-1, 1:-1], self.v[1:-1, 1:-1]
        reaction = u * v * v
        du = 0.16 * laplacian(self.u, 1.0) - reaction + self.feed * (1 - u)
        dv = 0.08 * laplacian(self.v, 1.0) + reaction - (self.feed + self.kill) * v
        u += dt * du
        v += dt * dv
        self.time += dt


@program(lambda make, n: (GrayScott(make, n), 10), (70, 256, 4096))
def reaction_diffusion(xp: Library, model: GrayScott, steps: int) -> None:
    for _ in range(steps):
        model.step(1.0)
