"""The schedules of small programs, what a policy changes, and that the verifier finds a wrong order."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

import cuops
from cuops.graph.verifier import VerificationError
from cuops.lowering import groups
from cuops.schedule.policy import Policy
from cuops.schedule.scheduler import schedule
from cuops.schedule.verifier import verify_schedule
from tests.schedule import programs
from tests.values import assert_same

PROGRAMS = dict(inspect.getmembers(programs, inspect.isfunction))


def arguments():
    x, y = np.random.default_rng(0).integers(-9, 10, (2, 64, 48)).astype("f4")
    return x, y, np.arange(48, dtype="f4")[::-1].copy()


def launches_of(program):
    text = cuops.explain(cuops.fuse(program), *arguments()).schedule
    return [re.sub(r"%\d+", "new", re.sub(r"^\d+\. |  #.*", "", line)) for line in text.splitlines()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_expected_schedule(name):
    assert launches_of(PROGRAMS[name]) == inspect.getdoc(PROGRAMS[name]).splitlines()


def test_a_launch_names_the_users_lines():
    first = programs.both_versions.__code__.co_firstlineno + 6
    text = cuops.explain(cuops.fuse(programs.both_versions), *arguments()).schedule
    assert re.findall(r"# (.*)", text) == [f"programs.py:{first + offset}" for offset in range(3)]


@pytest.mark.parametrize(
    ("name", "policy", "launches"),
    [
        ("cheap_stencil_twice", Policy(storing_instructions=0, repeats=1), 2),
        ("costly_work_under_shifts", Policy(storing_instructions=1000), 1),
        ("several_row_statistics", Policy(row_reductions=1), 3),
    ],
)
def test_a_policy_changes_the_cuts_and_not_the_result(name, policy, launches, monkeypatch):
    expected = cuops.fuse(PROGRAMS[name])(*arguments())
    monkeypatch.setattr(groups, "schedule", lambda roots, _: schedule(roots, policy))
    assert len(launches_of(PROGRAMS[name])) == launches
    assert_same(np.asarray(cuops.fuse(PROGRAMS[name])(*arguments())), np.asarray(expected))


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("read_before_a_write", "reads elements that were overwritten"),
        ("update_from_neighbours", "reads elements before they are written"),
        ("matrix_product", "reads the result of a call that comes later"),
        ("checked_gather_before_a_write", "writes before an earlier check has passed"),
    ],
)
def test_the_verifier_refuses_launches_in_reverse(name, fault, monkeypatch):
    def reversed_schedule(roots, policy):
        scheduled = schedule(roots, policy)
        verify_schedule(dataclasses.replace(scheduled, launches=scheduled.launches[::-1]))

    monkeypatch.setattr(groups, "schedule", reversed_schedule)
    with pytest.raises(VerificationError, match=fault):
        launches_of(PROGRAMS[name])
