"""Central differences in float64, as the oracle of gradients."""

import numpy as np
import pytest

import cuops
from cuops.runtime import trees

STEP = 1e-6
on_both_libraries = pytest.mark.only_on("cpu", "cuda")


def host(value):
    return value.get() if hasattr(value, "get") else np.asarray(value)


def scalar(xp, function):
    """The results are weighted unevenly, so that a gradient in the wrong place shows."""

    def weighted(*args):
        total = 0.0
        results = function(*args)
        for part in results if isinstance(results, tuple | list) else [results]:
            part = xp.asarray(part)
            weights = xp.asarray(np.sin(np.arange(1.0, part.size + 1)).reshape(part.shape))
            total = total + (part * weights * (1 + 0.7j if part.dtype.kind == "c" else 1)).real.sum()
        return total

    return weighted


def assert_matches_differences(xp, function, *arrays, directions=2, tolerance=2e-6, step=STEP):
    """Each argument is moved by itself, in random directions. The value and the writes must be the plain ones."""
    rng, loss = np.random.default_rng(1), scalar(xp, function)

    def fresh():
        return [xp.array(array) for array in arrays]

    value, gradients = cuops.value_and_grad(loss, tuple(range(len(arrays))))(*(ours := fresh()))
    np.testing.assert_allclose(host(value), host(loss(*(theirs := fresh()))), rtol=1e-9, atol=1e-11)
    for written, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(host(written), host(expected), rtol=1e-9, atol=1e-11)
    for at, (array, gradient) in enumerate(zip(arrays, trees.leaves_of(gradients), strict=True)):
        assert (type(gradient), gradient.shape, gradient.dtype) == (xp.ndarray, array.shape, array.dtype)
        for _ in range(directions):
            direction = rng.normal(size=array.shape) + (
                1j * rng.normal(size=array.shape) if array.dtype.kind == "c" else 0
            )
            ends = []
            for sign in (1, -1):
                moved = fresh()
                moved[at] += xp.asarray(sign * step * direction)
                ends.append(float(loss(*moved)))
            found, expected = np.vdot(host(gradient), direction).real, (ends[0] - ends[1]) / (2 * step)
            scale = max(abs(expected), 1, 1e-3 * abs(ends[0]))
            assert abs(found - expected) <= tolerance * scale, f"argument {at}: {found} is not {expected}"
