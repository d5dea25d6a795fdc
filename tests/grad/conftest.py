import pytest

from cuops.grad import fusing
from cuops.jit.costs import Thresholds
from tests.jit.conftest import no_compiler  # noqa: F401


@pytest.fixture
def xp(device):
    """NumPy or CuPy. A test that takes it is marked to leave the simulator out, which has no array library."""
    return device.backend.library


@pytest.fixture
def recorded(monkeypatch, no_compiler):  # noqa: F811
    """Arrays of any size go to `jit`'s recorder, and so are filled late."""
    monkeypatch.setattr(fusing, "LEAST_ELEMENTS", 0)
    monkeypatch.setattr(Thresholds, "least_elements", 0)
    monkeypatch.setattr(Thresholds, "overloads", 10**6)
