"""Programs over pairs of particles, and over the points of a plane."""

from cuops.backends import Array
from cuops.bench.programs.program import program
from cuops.bench.spellings import Library


@program(
    lambda make, n: (make.uniform(n, 3), make.uniform(n, 3), make.uniform(n, high=1 / n), 3, 0.01), (70, 700, 4096)
)
def n_body(xp: Library, position: Array, velocity: Array, mass: Array, steps: int, dt: float) -> None:
    for _ in range(steps):
        x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
        dx, dy, dz = x.T - x, y.T - y, z.T - z
        pull = mass * (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
        velocity += dt * xp.stack([(dx * pull).sum(axis=1), (dy * pull).sum(axis=1), (dz * pull).sum(axis=1)], axis=1)
        position += dt * velocity


@program(lambda make, n: (make.uniform(n, n), 40), (70, 500, 4096))
def shortest_paths(xp: Library, distance: Array, steps: int) -> None:
    for k in range(steps):
        distance[:] = xp.minimum(distance, distance[:, k, None] + distance[None, k, :])


@program(lambda make, n: (n, 40), (70, 400, 3000))
def escape_time(xp: Library, n: int, steps: int) -> Array:
    c = xp.linspace(-2, 0.6, n) + 1j * xp.linspace(-1.3, 1.3, n)[:, None]
    z = xp.zeros_like(c)
    counts = xp.zeros(c.shape, dtype=xp.int32)
    for step in range(steps):
        inside = xp.abs(z) < 2
        counts[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return counts
