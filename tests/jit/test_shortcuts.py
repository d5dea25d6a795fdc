"""A stretch of code that was learnt is recorded at once, and only where its hooks would have done the same."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import cuops
from tests.jit.agreement import LARGE, assert_alike
from tests.jit.test_loops import calls_into_cuops

pytestmark = pytest.mark.usefixtures("no_compiler", "patient")


def step(model, v, k, power):
    model.u[k:] += model.rate / math.sqrt(4) * (v[:-k] - model.u[k:]) ** power * model.weights[1]
    rolled = np.roll(v * 2, k).reshape(2, -1).T + k
    v[0:2] = model.u[1:3] * 2 - 1
    return rolled, v[3] * v + model.u


class Lazy:
    def __init__(self, **values):
        self.__dict__.update(values)

    @property
    def rate(self):
        self.u[:] = 1
        return 2


def arguments(kind=SimpleNamespace, k=1, power=2, dtype=float, rate=0.5, second=lambda u: u * 0 + 3, weights=None):
    u = (np.arange(LARGE) % 7).astype(dtype)
    return kind(u=u, rate=rate, weights=weights(u) if weights else [1, 2]), second(u), k, power


CHANGES = [
    *({"k": 2}, {"k": True}, {"k": 0}, {"k": 1.0}, {"power": 3}, {"power": 6}, {"power": 2.0}, {"dtype": "f4"}),
    *({"dtype": int}, {"rate": 3}, {"rate": 1j}, {"rate": "a"}, {"rate": np.float32(2)}, {"kind": Lazy}),
    *({"second": lambda u: u}, {"second": lambda u: u[::-1]}, {"second": lambda u: np.broadcast_to(u, u.shape)}),
    *({"second": np.ma.array}, {"weights": lambda u: u}, {"weights": lambda u: [1]}, {"weights": lambda u: [0, u[1:]]}),
]


@pytest.mark.parametrize("is_learnt_changed", [False, True])
@pytest.mark.parametrize("change", CHANGES, ids=range(len(CHANGES)))
def test_what_differs_from_the_runs_that_it_was_learnt_from(change, is_learnt_changed):
    def outcome(function, options):
        given = arguments(**options)
        try:
            return function(*given), given[0].u, given[1]
        except Exception as error:
            return repr(error), given[0].u, given[1]

    # A new code object has new hooks.
    jitted = cuops.jit(type(step)(step.__code__.replace(), globals()))
    for options in [change] * 4 + [{}] * 4 if is_learnt_changed else [{}] * 4 + [change] * 4:
        assert_alike(outcome(jitted, options), outcome(step, options))


def test_only_a_view_of_the_target_is_not_stored():
    def program(x, i):
        t = x + i
        t += x * 2
        x[i] = t[2] * 1
        t = x + i
        t += x * 2
        x[i] = t

    jitted = cuops.jit(program)
    for _ in range(5):
        given, wanted = np.ones((3, LARGE)), np.ones((3, LARGE))
        for function, x in ((jitted, given), (program, wanted)):
            with pytest.raises(ValueError, match="could not broadcast"):
                function(x, 0)
        assert_alike(given, wanted)


def test_a_time_step_takes_few_calls():
    def advance(u, v, steps):
        for _ in range(steps):
            v[1:-1] = u[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.2 * u[1:-1] * (u[2:] - u[:-2])
            u[1:-1] = v[1:-1] + 0.1 * (v[2:] - 2 * v[1:-1] + v[:-2]) - 0.2 * v[1:-1] * (v[2:] - v[:-2])

    def hooks_called(steps):
        return calls_into_cuops(cuops.jit(advance), np.ones(LARGE), np.ones(LARGE), steps, modules=HOOKS)

    hooks_called(5)
    assert hooks_called(50) == 0


HOOKS = ("cuops.jit.operators", "cuops.jit.subscripts")
