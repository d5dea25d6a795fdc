"""Choosing schedules in `cuops.tuning`. Candidates really run and are compared, but their times are scripted."""

import dataclasses
import inspect
import json

import numpy as np
import pytest

import cuops
from cuops.autotune import cache, files
from cuops.backends import CompileError, get_backend
from cuops.jit import compiling
from cuops.kernels import Kernel
from cuops.layout import ArrayType
from cuops.lowering import groups, tunable
from cuops.ops import forget_plans
from cuops.runtime import samples, tuning_block
from cuops.runtime.graph_testbed import GraphTestbed
from cuops.schedule.policy import KNOBS, Policy
from cuops.schedule.scheduler import schedule
from cuops.schedule.verifier import verify_schedule
from cuops.tracing import fused
from tests.processes import run_code
from tests.schedule import programs

search = pytest.importorskip("cuops.autotune.search", exc_type=RuntimeError)
X = np.random.default_rng(0).integers(-9, 10, 4000).astype("f4")


def two_steps(x):
    y = x[2:] + x[:-2] * x[1:-1]
    return y[2:] - y[:-2]


@pytest.fixture
def favour(monkeypatch, tuning_folders):
    """Make the schedules with these knobs twice as fast as the others. Kernels keep the rule at once."""
    real_search, real_timer = search.search, GraphTestbed.timer

    def of_schedules_only(subject, backend, **options):
        if not isinstance(subject, Kernel):
            return real_search(subject, backend, **options)
        config = subject.default_config(backend.device)
        return search.SearchResult(files.Entry(config, 1e-5, 1e-5, {}, subject.shape), config, 1)

    def favour(**knobs):
        def timer(testbed, config):
            assert real_timer(testbed, config)() > 0
            return lambda: 1e-4 if knobs.items() <= config.items() else 2e-4

        monkeypatch.setattr(GraphTestbed, "timer", timer)

    monkeypatch.setattr(search, "search", of_schedules_only)
    monkeypatch.setattr(tunable, "KNOBS", {"storing_instructions": (0, 20, 40)})
    return favour


def launches_of(function, *arguments):
    return len(cuops.explain(cuops.fuse(function), *arguments).schedule.splitlines())


@pytest.mark.slow
def test_the_winner_serves_that_structure_and_size_and_its_kernels_are_tuned(device, favour):
    favour(storing_instructions=0)
    x = device.array(X)
    with cuops.tuning() as report:
        result = cuops.fuse(two_steps)(x)
    assert [job.tried for job in report.schedules] == [2]
    assert sorted(job.kernel.shape for job in report) == [(3996,), (3998,)]
    assert all(word in str(report) for word in ("two_steps over", "test_schedule_tuning.py", "2.00x"))
    assert [launches_of(two_steps, device.array(np.resize(X, size))) for size in (4000, 3000, 500)] == [2, 2, 1]
    assert launches_of(lambda x: -two_steps(x), x) == 1
    for found in (result, cuops.fuse(two_steps)(x)):
        np.testing.assert_array_equal(device.host(found), two_steps(X), strict=True)
    with cuops.tuning() as report:
        cuops.fuse(two_steps)(x)
    assert [job.note for job in (*report.schedules, *report)] == ["before"] * 3


def test_jit_leaves_a_piece_to_a_faster_library_and_runs_the_users_code_once(favour):
    calls, x = [], X.copy()

    @cuops.jit
    def step(x):
        calls.append(1)
        x[1:] += x[:-1] * 2

    favour(library=1)
    with cuops.tuning():
        step(x)
    step(x)
    assert "tuning found the array library faster" in step.report()
    assert len(calls) == 2
    expected = X.copy()
    for _ in range(2):
        step.__wrapped__(expected)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("library_seconds", "outcome"),
    [pytest.param(10**400, "fused into", id="damaged"), (1e-2, "fused into"), (1.01e-4, "ran plainly")],
)
def test_the_measured_gain_decides_whether_recording_pays(favour, tuning_folders, library_seconds, outcome):
    function = cuops.jit(two_steps)
    favour(library=0)
    with cuops.tuning() as report:
        function(X)
    (job,), device = report.schedules, get_backend("cpu").device
    entry = cache.saved_entry(device, job.key)
    assert entry.library_seconds > 0
    cache.save(device, job.key, dataclasses.replace(entry, library_seconds=library_seconds))
    forget_plans()
    for _ in range(3):
        np.testing.assert_array_equal(function(X), two_steps(X))
    assert outcome in function.report()


def test_jit_gives_a_lone_operation_a_faster_kernel(favour):
    double = cuops.jit(lambda x: x + x)
    favour(library=0)
    with cuops.tuning() as report:
        double(X)
    assert "nothing to be fused with" in double.report()
    assert len(report) == 1
    np.testing.assert_array_equal(double(X), X + X)
    assert "fused into 1 launch" in double.report()


def test_a_schedule_with_another_result_is_rejected(favour, monkeypatch):
    favour(library=1)
    monkeypatch.setattr(compiling, "_by_the_library", lambda plan, values: [two_steps(values[0]) * 1.01])
    with pytest.warns(cuops.TuningWarning, match="its output differs"), cuops.tuning() as report:
        cuops.jit(two_steps)(X)
    assert report.schedules[0].entry.keeps_rule


def test_a_damaged_foreign_or_stale_entry_leaves_the_rule(favour, monkeypatch):
    favour(storing_instructions=0)
    with cuops.tuning() as report:
        cuops.fuse(two_steps)(X)
    path, key = cache.user_file(get_backend("cpu").device), str(report.schedules[0].key)
    saved = path.read_text()
    for config, name, launches in [
        ({"storing_instructions": -5}, None, 1),
        ({"storing_instructions": 0, "boxes": 0}, None, 1),
        ({"library": 1}, None, 1),
        ({"storing_instructions": 0}, "another processor", 1),
        ({"storing_instructions": 0}, None, 2),
    ]:
        document = json.loads(saved)
        document["entries"][key]["config"], document["device"]["name"] = config, name or document["device"]["name"]
        path.write_text(json.dumps(document))
        forget_plans()
        assert launches_of(two_steps, X) == launches
        np.testing.assert_array_equal(cuops.fuse(two_steps)(X), two_steps(X))

    def only_one_kernel(name, steps, *others, build=fused.executable_for, **options):
        if len(steps.steps) > 1:
            raise CompileError("it does not build")
        return build(name, steps, *others, **options)

    monkeypatch.setattr(fused, "executable_for", only_one_kernel)
    np.testing.assert_array_equal(cuops.fuse(two_steps)(X), two_steps(X))


def test_the_costliest_piece_comes_first_and_ctrl_c_keeps_it(favour, monkeypatch):
    favour(storing_instructions=0)
    searches = [search.search]

    def interrupted(*arguments, **options):
        if not searches:
            raise KeyboardInterrupt
        return searches.pop()(*arguments, **options)

    monkeypatch.setattr(search, "search", interrupted)
    function = cuops.fuse(two_steps)
    with pytest.raises(KeyboardInterrupt), cuops.tuning():
        [function(x) for x in (np.resize(X, 16_000), X, X, X)]
    assert [launches_of(two_steps, x) for x in (X, np.resize(X, 16_000))] == [2, 1]
    assert not tuning_block.GRAPH_RECORDINGS


def test_scratch_arguments_keep_ranges_order_and_overlaps(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_OTHERS", 64)
    pairs, table = np.random.default_rng(0).integers(0, [3, 900], (1000, 2)), np.arange(1000)
    real, backend = [pairs, table[1:], table[-2::-1], 2.5], get_backend("cpu")
    types = [ArrayType(array.dtype, array.shape, array.strides) for array in real[:3]]
    taken = [samples.sampled(value, backend) for value in real]
    assert max(sample.elements.size for sample in taken[:3]) <= 64
    arguments = samples.ScratchArguments(types, taken, [(2, 1, 997 * 8)], backend)
    found, rising, falling, number = arguments.values
    assert (found[:, 0].max(), number) == (2, 2.5)
    assert 3 < found[:, 1].max() < 900
    assert (np.diff(falling) <= 0).all()
    rising[0] = -1
    assert falling[-2] == -1
    arguments.restore([1])
    assert min(falling.min(), table.min()) == 0


@pytest.mark.slow
def test_every_value_of_every_knob_gives_a_valid_schedule(monkeypatch):
    def under_each_policy(roots, policy):
        for knob, values in KNOBS.items():
            for value in values:
                verify_schedule(other := schedule(roots, Policy(**{knob: value})))
                counts.add((knob, len(other.launches) != len(schedule(roots, policy).launches)))
        return schedule(roots, policy)

    counts, x = set(), np.ones((64, 48), "f4")
    monkeypatch.setattr(groups, "schedule", under_each_policy)
    for _, program in inspect.getmembers(programs, inspect.isfunction):
        cuops.explain(cuops.fuse(program), x, x.copy(), x[0].copy())
    assert {knob for knob, differs in counts if differs} >= KNOBS.keys() - {"kernel_arrays"}


@pytest.mark.slow
def test_a_real_search_with_indices_holds_in_another_process(tmp_path):
    code = """
        import sys, numpy as np, cuops
        from cuops.runtime.graph_testbed import GraphTestbed

        @cuops.jit
        def step(table, ids):
            picked = table[ids] * 2 + 1
            ids += 1
            return picked

        table, ids = np.arange(5000.0), np.arange(4999)
        if {tunes}:
            timer = GraphTestbed.timer
            GraphTestbed.timer = lambda bed, config: lambda: timer(bed, config)() + (not config["library"])
            with cuops.tuning(budget=1):
                step(table, ids.copy())
        print(step(table, ids).sum(), ids.sum(), "library faster" in step.report(), "optuna" in sys.modules)
    """
    for tunes in (True, False):
        assert run_code(code.format(tunes=tunes), CUOPS_CACHE_DIR=tmp_path) == f"{4999**2}.0 {4999 * 2500} True {tunes}"
