"""Gradients through published packages, as they were written."""

import numpy as np

from cuops.bench.programs import PROGRAMS
from cuops.bench.programs.program import Inputs
from cuops.runtime import trees
from tests.grad.differences import assert_matches_differences


def check_task(name, extent):
    """The gradient is for the call's first large array of floats."""
    program = PROGRAMS[name]

    def floats_in(value):
        return [leaf for leaf in value if isinstance(leaf, np.ndarray | float) and np.asarray(leaf).dtype.kind == "f"]

    def task(x):
        call = prepared.pop()
        at = next(at for at, argument in enumerate(call.args) if isinstance(argument, np.ndarray))
        result = call.func(*call.args[:at], x, *call.args[at + 1 :], **call.keywords)
        parts = floats_in(trees.leaves_of(getattr(result, "__dict__", result)))
        return [np.nan_to_num(part) for part in parts]

    prepared = [program.prepare(Inputs(np), extent) for _ in range(5)]
    x = next(argument for argument in prepared.pop().args if isinstance(argument, np.ndarray))
    assert_matches_differences(np, task, x, directions=1, tolerance=1e-4)
