import pytest


@pytest.fixture
def xp(device):
    """NumPy or CuPy. A test that takes it is marked to leave the simulator out, which has no array library."""
    return device.backend.library
