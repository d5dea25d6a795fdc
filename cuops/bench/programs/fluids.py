"""Steps of fluid solvers, and an equation of state."""

from cuops.backends import Array
from cuops.bench.programs.calculus import minmod
from cuops.bench.programs.program import program
from cuops.bench.spellings import Library


@program(lambda make, n: (make.uniform(n, n), make.uniform(n, n, low=-1), 5, 0.3), (70, 500, 4096))
def limited_advection(xp: Library, density: Array, wind: Array, steps: int, courant: float) -> None:
    for _ in range(steps):
        slope = minmod(xp, density[1:-1] - density[:-2], density[2:] - density[1:-1])
        left = density[1:-2] + 0.5 * slope[:-1]
        right = density[2:-1] - 0.5 * slope[1:]
        face = wind[1:-2]
        flux = xp.where(face > 0, face * left, face * right)
        density[2:-2] -= courant * (flux[1:] - flux[:-1])
        density[:2] = density[2]
        density[-2:] = density[-3]


@program(
    lambda make, n: (make.uniform(n, n, low=1, high=2), make.uniform(n, n), make.uniform(n, n), 10, 0.01),
    (70, 200, 4096),
)
def shallow_water(xp: Library, h: Array, u: Array, v: Array, steps: int, dt: float) -> Array:
    gravity, drag, dx = 9.81, 0.01, 1.0
    for _ in range(steps):
        speed = xp.sqrt(u[1:-1, 1:-1] ** 2 + v[1:-1, 1:-1] ** 2)
        u[1:-1, 1:-1] -= dt * (gravity * (h[1:-1, 2:] - h[1:-1, 1:-1]) / dx + drag * speed * u[1:-1, 1:-1])
        v[1:-1, 1:-1] -= dt * (gravity * (h[2:, 1:-1] - h[1:-1, 1:-1]) / dx + drag * speed * v[1:-1, 1:-1])
        u[:, 0] = u[:, -1] = 0
        v[0, :] = v[-1, :] = 0
        east, north = h * u, h * v
        h[1:-1, 1:-1] -= dt * (east[1:-1, 1:-1] - east[1:-1, :-2] + north[1:-1, 1:-1] - north[:-2, 1:-1]) / dx
    return (0.5 * h * (u**2 + v**2) + 0.5 * gravity * h**2).sum()


@program(lambda make, n: (make.uniform(n, n, low=0.1, high=2), make.uniform(n, n, low=1, high=3)), (70, 1000, 4096))
def gas_state(xp: Library, density: Array, temperature: Array) -> tuple[Array, Array]:
    """A cubic equation of state, in reduced units."""
    softening = (1 + 0.48 * (1 - xp.sqrt(temperature))) ** 2
    volume = 1 / density
    attraction = 3.85 * softening / (volume * (volume + 0.26))
    pressure = 3 * temperature / (volume - 0.26) - attraction
    stiffness = 3 * temperature / (volume - 0.26) ** 2 - attraction * (2 * volume + 0.26) / (volume * (volume + 0.26))
    return pressure, volume * xp.sqrt(xp.maximum(1.4 * stiffness, 0))


@program(
    lambda make, n: (
        make.uniform(n, n, low=250, high=310),
        make.uniform(n, n, low=5e4, high=1e5),
        make.uniform(n, n, high=0.02),
    ),
    (70, 1000, 4096),
)
def moist_air(xp: Library, temperature: Array, pressure: Array, vapour: Array) -> Array:
    saturation = 611.2 * xp.exp(17.67 * (temperature - 273.15) / (temperature - 29.65))
    most = 0.622 * saturation / (pressure - 0.378 * saturation)
    condensed = xp.maximum(vapour - most, 0) / (1 + 1.35e7 * most / temperature**2)
    return (temperature + 2490 * condensed) * (1e5 / pressure) ** 0.286
