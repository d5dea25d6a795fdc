"""Random bodies of maps, reductions, views and stores, on arguments that may overlap, against plain NumPy."""

import re

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import cuops
from tests.tracing.bodies import Body

BODIES = st.builds(Body, st.randoms(use_true_random=True), st.sampled_from(["f4", "f4", "f2", "i8", "f8"]))


def check(device, body):
    note(body)
    # CuPy's elements are views, and its ravel copies less often.
    if device.name != "cpu":
        body.text = re.sub(r"= (\w+\[-1\]), (\w+\[0\])", r"= \1.copy(), \2.copy()", body.text).replace(
            "ravel", "flatten"
        )
    expected_memory, memory = body.memory(), device.array(body.memory())
    expected = body.function()(*body.arguments(expected_memory), 2)
    actual = cuops.fuse(body.function())(*body.arguments(memory), 2)
    for found, wanted in zip([*actual, memory], [*expected, expected_memory], strict=True):
        np.testing.assert_array_equal(device.host(found), wanted, strict=True)


@settings(max_examples=4)
@given(body=BODIES)
def test_some_bodies(device, body):
    check(device, body)


@pytest.mark.slow
@settings(max_examples=60)
@given(body=BODIES)
def test_many_bodies(device, body):
    check(device, body)


@pytest.mark.slow
@settings(max_examples=300)
@given(body=BODIES)
def test_every_body_has_a_schedule_of_few_launches(body):
    plan = cuops.explain(cuops.fuse(body.function()), *body.arguments(body.memory()), 2)
    # A roll over two axes is four stores. Indices are stored, checked and sorted.
    assert len(plan.sequence) <= 5 * body.text.count("\n") + 4 * body.text.count(".at(")
