"""Random programs with views, aliasing, stores, branches on data and library calls, against the plain function."""

from unittest import mock

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from cuops.jit.costs import Thresholds
from tests.jit.agreement import ON_REAL_LIBRARIES, assert_agrees
from tests.jit.programs import Program

pytestmark = [ON_REAL_LIBRARIES, pytest.mark.usefixtures("patient")]
PROGRAMS = st.builds(Program, st.randoms(use_true_random=True), st.sampled_from(["f4", "f8", "f2", "i8"]))


def check(device, program):
    """By the fourth call, stretches have their shortcuts. Without patience, loops keep going to their plain copies."""
    note(program)
    xp = device.backend.library
    function = program.function(xp)
    for patience, calls in ((1e12, 4), (-1, 1)):
        with mock.patch.object(Thresholds, "patience", patience):
            assert_agrees(function, lambda: program.arguments(xp), calls=calls)


@settings(max_examples=6)
@given(program=PROGRAMS)
def test_some_programs(device, program):
    check(device, program)


@pytest.mark.slow
@settings(max_examples=80)
@given(program=PROGRAMS)
def test_many_programs(device, program):
    check(device, program)


@pytest.mark.only_on("cpu")
@settings(max_examples=150)
@given(program=PROGRAMS)
@pytest.mark.slow
def test_without_a_compiler_the_library_computes_what_was_recorded(device, no_compiler, program):
    check(device, program)
