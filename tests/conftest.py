"""Every test of behaviour takes `device`, and runs on the CPU, the simulator and, if there is one, the GPU."""

import collections
import functools
import os
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cuops import paths
from cuops.autotune import cache
from cuops.backends import cuda, get_backend
from cuops.graph.passes.rewriting import rewritten
from cuops.graph.verifier import verify_graph
from cuops.ops import forget_plans
from cuops.schedule.scheduler import schedule
from cuops.schedule.verifier import verify_schedule
from tests.devices import DeviceUnderTest
from tests.simulator import why_unavailable

ROOT = Path(__file__).parents[1]
DEVICES = ("cpu", "simulator", "cuda")
SHIPPED_TUNING = paths.SHIPPED_TUNING

os.environ["CUOPS_CACHE_DIR"] = str(ROOT / ".cache" / "cuops")

# Seeded, so that runs repeat and find their kernels in the compile cache.
settings.register_profile(
    "cuops", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("cuops")


@functools.cache
def why_not(name):
    if name == "cuda":
        try:
            cuda.current_gpu()
        except RuntimeError as error:
            return str(error)
    return why_unavailable() if name == "simulator" else None


def pytest_addoption(parser):
    parser.addoption("--device", action="append", choices=DEVICES, help="run only this device's share of the tests")
    parser.addoption(
        "--third",
        type=int,
        help="of the slow cases, run only this third, or this sixth of a long sweep; any number will do",
    )
    parser.addoption("--no-pool", action="store_true", help="allocate each GPU array alone, for compute-sanitizer")


def pytest_configure(config):
    if config.getoption("no_pool"):
        # An overrun inside one of the pool's blocks would pass for a valid access.
        cuda.import_cupy().cuda.set_allocator(None)
    for name in config.getoption("device") or ():
        if reason := why_not(name):
            raise pytest.UsageError(f"--device {name}: {reason}")
    # A green CI must not hide a simulator that never ran.
    if os.environ.get("CI") and not config.getoption("device") and (reason := why_not("simulator")):
        raise pytest.UsageError(reason)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        names = metafunc.config.getoption("device") or [name for name in DEVICES if not why_not(name)]
        metafunc.parametrize("device", [name for name in names if not only or name in only.args], indirect=True)


def _period_of(cases, device):
    """One in so many of a test's slow cases runs at a commit, which keeps CI well within 45 minutes."""
    return 6 if len(cases) >= 9 else 3 if len(cases) >= 3 or device == "simulator" else 1


def _left_out_of_sweeps(items, third):
    sweeps = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            sweeps[item.function, _device_of(item)].append(item)
    left_out = set()
    for (function, device), cases in sweeps.items():
        # Each device starts elsewhere, so that more cases run on one or the other. So does each short test.
        first = (device == "simulator") + (len(cases) < 3) * zlib.crc32(function.__name__.encode())
        left_out.update(
            item for number, item in enumerate(cases, first) if (number - third) % _period_of(cases, device)
        )
    return left_out


def _device_of(item):
    return item.callspec.params["device"] if "device" in item.fixturenames else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in () if config.getoption("device") else items:
        # The simulator's builds take longest, so the quick suite has only the share with every kernel family.
        if _device_of(item) == "simulator" and not any(map(item.get_closest_marker, ("sanitize", "only_on"))):
            item.add_marker("slow")
    left_out = set() if config.getoption("third") is None else _left_out_of_sweeps(items, config.getoption("third"))

    def is_wanted(item):
        if item in left_out:
            return False
        if "device" in item.fixturenames:
            return _device_of(item) in DEVICES
        return not config.getoption("device")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, scope="session")
def _no_tuning_files():
    """Tests get the rule's configs, whatever has been tuned on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "user_folder", lambda: ROOT / ".cache" / "no-such-folder")
        patch.setattr(paths, "SHIPPED_TUNING", ROOT / ".cache" / "no-such-folder")
        yield


@pytest.fixture
def tuning_folders(tmp_path, monkeypatch):
    """Empty folders for the user's and the shipped tuning files."""
    user, shipped = tmp_path / "user", tmp_path / "shipped"
    monkeypatch.setattr(cache, "user_folder", lambda: user)
    monkeypatch.setattr(paths, "SHIPPED_TUNING", shipped)
    monkeypatch.setattr(cache, "_unsaved", {})
    forget_plans()
    yield user, shipped
    forget_plans()


@pytest.fixture
def simulator():
    if reason := why_not("simulator"):
        pytest.skip(reason)
    from tests.simulator.machine import SIMULATOR

    SIMULATOR.reset()
    with SIMULATOR.installed():
        yield SIMULATOR


@pytest.fixture
def device(request):
    if request.param == "simulator":
        request.getfixturevalue("simulator")
    return DeviceUnderTest(request.param, get_backend("cpu" if request.param == "cpu" else "cuda"))


@pytest.fixture
def nvrtc():
    pytest.importorskip("cupy", reason="NVRTC comes through CuPy")


@pytest.fixture(autouse=True, scope="session")
def _verified():
    """Every graph that a test makes is verified after each pass, and so is its schedule."""

    def verified_rewrite(nodes, roots, rewrites):
        verify_graph(nodes)
        return rewritten(nodes, roots, rewrites)

    def verified_schedule(roots, policy):
        verify_schedule(scheduled := schedule(roots, policy))
        return scheduled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cuops.graph.passes.rewritten", verified_rewrite)
        patch.setattr("cuops.lowering.groups.schedule", verified_schedule)
        yield
