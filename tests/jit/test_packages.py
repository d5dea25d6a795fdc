"""Calls into installed packages."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from tests.jit.agreement import LARGE, assert_agrees, counts

SOURCE = """
import functools

import numpy as np


def checked(function):
    @functools.wraps(function)
    def wrapper(x, *args, **kwargs):
        if not isinstance(x, np.ndarray) or np.result_type(x, 1.0) != np.float64:
            raise TypeError("x must be an array of doubles")
        return function(np.atleast_1d(np.asarray(x)), *args, **kwargs)

    return wrapper


@checked
def scaled(x, factor=2):
    xp = x.__array_namespace__()
    x, factor = xp.broadcast_arrays(x, xp.asarray(factor))
    return xp.abs(x) * factor


def layer(x, training):
    return (x * 2 + 1) * x if training else x
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "published.py").write_text(SOURCE)
    return SimpleNamespace(**runpy.run_path(str(folder / "published.py"), run_name="published"))


def large():
    return [np.linspace(-1, 1, 40 * LARGE)]


def test_decorators_checks_and_wrappers_force_no_value(package):
    jitted = assert_agrees(lambda x: package.scaled(x - 1, factor=3) + 1, large)
    assert counts(jitted)[:2] == (4, 1)
    assert_agrees(lambda x: package.scaled(x.astype("c16")), large)


@pytest.mark.usefixtures("patient")
def test_a_function_that_had_no_array_work_for_long_is_fused_once_it_has(package):
    def run(x):
        for step in range(140):
            result = package.layer(x, step >= 100)
        return result

    jitted = assert_agrees(run, large, calls=2)
    assert counts(jitted)[1] == 40
