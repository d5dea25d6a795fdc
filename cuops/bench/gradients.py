"""Gradients of memory-bound programs, beside their forward runs and eager PyTorch. All take the same source."""

import importlib
import importlib.util
import statistics
from collections.abc import Callable

import numpy as np

from cuops.backends import Array, Backend, CallersArray
from cuops.bench.measure import wall_seconds
from cuops.bench.programs.program import assert_same_outcome
from cuops.bench.spellings import Library
from cuops.grad import value_and_grad
from cuops.jit import jit

_STEPS = 20


def formula(xp: Library, x: Array, y: Array) -> Array:
    return (xp.exp(-0.5 * (x - y) ** 2) * xp.sqrt(x * x + 1) + 0.3 * x * y / (1 + y * y)).sum()


def heat(xp: Library, start: Array, target: Array) -> Array:
    u = start * 1
    for _ in range(_STEPS):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return ((u - target) ** 2).sum()


def reaction(xp: Library, rate: Array, u: Array) -> Array:
    for _ in range(_STEPS):
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u
        u = u + 0.1 * around + 0.05 * rate * u * (1 - u)
    return (u * u).sum()


# Each comes with the side of its two square arrays on a CPU. The gradient is for the first.
PROGRAMS = {"formula": (formula, 1448), "heat": (heat, 700), "reaction": (reaction, 700)}


def time_gradient(name: str, backend: Backend, rounds: int) -> dict[str, float]:
    """Return the seconds of each way to run a program, which are medians except for the first call."""
    (function, side), xp = PROGRAMS[name], backend.library
    side *= 1 if backend.gpu is None else 4
    x, y = (xp.asarray(part) for part in np.random.default_rng(0).random((2, side, side)))

    def seconds(call: Callable[[], object], count: int = rounds) -> float:
        return statistics.median(wall_seconds(call, backend) for _ in range(count))

    forward, both = jit(function), value_and_grad(function, 1)
    forward(xp, x, y)
    found = {"plain": seconds(lambda: function(xp, x, y)), "jit": seconds(lambda: forward(xp, x, y))}
    found["first gradient"] = seconds(lambda: both(xp, x, y), 1)
    found["value_and_grad"] = seconds(lambda: both(xp, x, y))
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    if torch and (backend.gpu is None or torch.cuda.is_available()):
        tensors = torch.from_dlpack(x).requires_grad_(), torch.from_dlpack(y)

        def by_torch() -> CallersArray:
            return torch.autograd.grad(function(torch, *tensors), tensors[0])[0]

        assert_same_outcome(both(xp, x, y)[1], by_torch().cpu().numpy())
        found["PyTorch"] = seconds(by_torch)
    return found
