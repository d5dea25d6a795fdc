"""Our own programs, for what the published ones lack: long loops of short steps, and a loop over single elements."""

import functools
from collections.abc import Callable

from cuops.backends import Array
from cuops.bench.programs.program import SHORT_STEPS, TIME_STEPS, Call, Inputs, WholeProgram
from cuops.bench.spellings import Library

PROGRAMS: list[WholeProgram] = []
# Each grid's name, side, steps and group. Smaller grids take more steps, so that a call is long enough to time.
_GRIDS = (("2k", 45, 200, SHORT_STEPS), ("15k", 123, 100, TIME_STEPS), ("250k", 500, 12, TIME_STEPS))


def _on_grids(*fields: tuple[int, ...], share_of_steps: float = 1) -> Callable[[Callable[..., object]], None]:
    """The function takes the library, a number of steps, and a square array for each field, with these axes before."""

    def prepare(function: Callable[..., object], steps: int, make: Inputs, n: int) -> Call:
        return functools.partial(function, make.xp, steps, *(make.uniform(*axes, n, n, low=0.9) for axes in fields))

    def register(function: Callable[..., object]) -> None:
        for grid, n, steps, group in _GRIDS:
            name, extents = f"{function.__name__}/{grid}", {"test": 50, "cpu": n, "cuda": n}
            make_call = functools.partial(prepare, function, round(steps * share_of_steps))
            PROGRAMS.append(WholeProgram(name, make_call, extents, (group,)))

    return register


@_on_grids(())
def heat_2d(xp: Library, steps: int, u: Array) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        u[0], u[-1] = 1, 0
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]


@_on_grids((), (), ())
def shallow_water(xp: Library, steps: int, h: Array, u: Array, v: Array) -> Array:
    gravity, drag, dx, dt = 9.81, 0.01, 1.0, 0.002
    for _ in range(steps):
        speed = xp.sqrt(u[1:-1, 1:-1] ** 2 + v[1:-1, 1:-1] ** 2)
        u[1:-1, 1:-1] -= dt * (gravity * (h[1:-1, 2:] - h[1:-1, 1:-1]) / dx + drag * speed * u[1:-1, 1:-1])
        v[1:-1, 1:-1] -= dt * (gravity * (h[2:, 1:-1] - h[1:-1, 1:-1]) / dx + drag * speed * v[1:-1, 1:-1])
        u[:, 0] = u[:, -1] = 0
        v[0, :] = v[-1, :] = 0
        east, north = h * u, h * v
        h[1:-1, 1:-1] -= dt * (east[1:-1, 1:-1] - east[1:-1, :-2] + north[1:-1, 1:-1] - north[:-2, 1:-1]) / dx
    return (0.5 * h * (u**2 + v**2) + 0.5 * gravity * h**2).sum()


def _periodic_laplacian(xp: Library, u: Array) -> Array:
    return xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u


@_on_grids((), ())
def reaction_diffusion(xp: Library, steps: int, u: Array, v: Array) -> None:
    for _ in range(steps):
        reaction = u * v * v
        u += 0.2 * (0.16 * _periodic_laplacian(xp, u) - reaction + 0.035 * (1 - u))
        v += 0.2 * (0.08 * _periodic_laplacian(xp, v) + reaction - 0.095 * v)


@_on_grids((9,), share_of_steps=0.25)
def lattice_boltzmann(xp: Library, steps: int, f: Array) -> None:
    moves = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    for _ in range(steps):
        density = f.sum(axis=0)
        u, v = (f[6:].sum(axis=0) - f[:3].sum(axis=0)) / density, (f[2::3].sum(axis=0) - f[::3].sum(axis=0)) / density
        kinetic = 1.5 * (u**2 + v**2)
        for i, (x, y) in enumerate(moves):
            along = 3 * (x * u + y * v)
            equilibrium = 4 / 9 / 4 ** (abs(x) + abs(y)) * density * (1 + along + 0.5 * along**2 - kinetic)
            f[i] = xp.roll(f[i] + 1.2 * (equilibrium - f[i]), (x, y), axis=(0, 1))


@_on_grids(())
def conjugate_gradients(xp: Library, steps: int, source: Array) -> Array:
    x, direction, residual = xp.zeros_like(source), xp.zeros_like(source), source[1:-1, 1:-1].copy()
    direction[1:-1, 1:-1], square = residual, (residual * residual).sum()
    for _ in range(steps):
        inner = direction[1:-1, 1:-1]
        image = 4 * inner - direction[2:, 1:-1] - direction[:-2, 1:-1] - direction[1:-1, 2:] - direction[1:-1, :-2]
        length = square / (inner * image).sum()
        x += length * direction
        residual -= length * image
        earlier, square = square, (residual * residual).sum()
        inner[...] = residual + square / earlier * inner
    return x


def tridiagonal(diagonal: Array, beside: Array, right: Array) -> Array:
    """Fusing cannot help it, and must not slow it down."""
    for i in range(1, len(diagonal)):
        factor = beside[i - 1] / diagonal[i - 1]
        diagonal[i] -= factor * beside[i - 1]
        right[i] -= factor * right[i - 1]
    right[-1] /= diagonal[-1]
    for i in range(len(diagonal) - 2, -1, -1):
        right[i] = (right[i] - beside[i] * right[i + 1]) / diagonal[i]
    return right


def _tridiagonal_system(make: Inputs, n: int) -> Call:
    return functools.partial(tridiagonal, make.uniform(n, low=3, high=4), make.uniform(n), make.uniform(n))


PROGRAMS.append(WholeProgram("tridiagonal", _tridiagonal_system, {"test": 20, "cpu": 20_000, "cuda": 300}))
