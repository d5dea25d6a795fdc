import pytest

from cuops.backends import CompileError
from cuops.jit import compiling, costs, flushing
from cuops.jit.costs import Thresholds
from cuops.ops import forget_plans


@pytest.fixture
def no_compiler(monkeypatch):
    """The library computes all that is recorded."""

    def fail(*args, **kwargs):
        raise CompileError("there is no compiler")

    monkeypatch.setattr(compiling, "executable_for", fail)
    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def patient(monkeypatch):
    """No function and no loop gives its hooks up, and each stretch is learnt as soon as it can be."""
    monkeypatch.setattr(costs, "LEARNING", 0)
    monkeypatch.setattr(costs, "RELEARNING", 0)
    monkeypatch.setattr(Thresholds, "patience", 1e12)


@pytest.fixture(autouse=True)
def no_hidden_fault(monkeypatch):
    """A fault in planning costs users only speed, as the library takes over. Here it fails the test."""
    reasons, compile_plan = [], flushing.compile_plan

    def noting(plan, *arguments):
        compile_plan(plan, *arguments)
        reasons.append(plan.reason)

    monkeypatch.setattr(flushing, "compile_plan", noting)
    yield
    assert not [reason for reason in reasons if reason.startswith(compiling.FAULT)]
