import pytest

from cuops.backends import CompileError
from cuops.jit import compiling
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
    """No function and no loop gives its hooks up."""
    monkeypatch.setattr(Thresholds, "patience", 1e12)
