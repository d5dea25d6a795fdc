"""`profile`, on a clock that only the tests move."""

import bdb
import contextlib
import importlib
import inspect
import itertools
import json
import linecache
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import cuops
from cuops.backends import get_backend
from cuops.cli import main
from cuops.jit.costs import Thresholds
from cuops.jit.library_run import LibraryRun
from cuops.ops import forget_plans
from cuops.profiling import rows, timeline
from tests.graphs import captured

SIZE = 4096
PACKAGE = """
def scaled(x, clock=None):
    if clock:
        clock.spend(3)
    return x * 2

def ordered(x):
    return __import__("numpy").partition(x, 1)
"""


def unseen(function):
    """Return it as if it were in the standard library, which a profile does not follow."""
    exec(compile(inspect.getsource(function), "<frozen tests>", "exec"), names := {"__name__": "os"})
    return names[function.__name__]


def spend(self, seconds):
    self.now += seconds


class Clock:
    now, spend = 0, unseen(spend)

    def __call__(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    """A launch on the CPU takes 12 seconds, and a copy moves 1,000 bytes in one."""
    clock, backend = Clock(), type(get_backend("cpu"))
    monkeypatch.setattr(timeline, "perf_counter", clock)
    monkeypatch.setattr(timeline, "marks_if_in_use", lambda _: None)
    # These small calls would otherwise give up recording.
    monkeypatch.setattr(Thresholds, "patience", 1e12)
    monkeypatch.setattr(rows, "copy_rate", lambda _: 1000)
    monkeypatch.setattr(backend, "launcher", unseen(slow_launcher)(backend.launcher, clock))
    forget_plans()
    yield clock
    forget_plans()


def slow_launcher(launcher, clock):
    def make(self, launches):
        launch = launcher(self, launches)
        clock.now += 100
        return lambda *fields: (setattr(clock, "now", clock.now + 12), launch(*fields))

    return make


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "some_package.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("some_package")
    del sys.modules["some_package"]


def by_text(found):
    return {linecache.getline(row.file, row.line).strip(): row for row in found}


def seconds_of(found):
    return {text: pytest.approx(row.seconds) for text, row in by_text(found).items() if row.seconds}


def test_each_line_has_its_own_time_and_that_of_the_packages_it_calls(clock, package):
    def helper():
        clock.spend(5)

    with cuops.profile() as profile:
        for _ in range(2):
            clock.spend(1)
        helper()
        package.scaled(1, clock)
    assert seconds_of(profile.rows) == {"clock.spend(5)": 5, "package.scaled(1, clock)": 3, "clock.spend(1)": 2}
    assert [row.seconds for row in profile.rows[:3]] == [5, 3, 2]
    assert {row.file for row in profile.rows} == {__file__}
    assert seconds_of(profile.rows[1].inside) == {"clock.spend(3)": 3}
    assert profile.totals == {"compiling": 0, "recording": 0, "kernels": 0, "library": 10}
    lines = str(profile).splitlines()
    assert lines[1].split()[:3] == ["5.00", "s", "50%"]
    assert lines[2].strip() == "not fused, as it is outside jit and fuse"
    assert lines[5].endswith("> some_package.py:4: clock.spend(3)")
    assert lines[-1].startswith("10.00 s in all: compiling 0.00 ms")


def doubled_twice(x):
    y = x * 2
    return y * 2


@pytest.mark.parametrize("decorator", [cuops.jit, cuops.fuse])
def test_a_launch_is_shared_among_its_lines(clock, decorator):
    function, x = decorator(doubled_twice), np.ones(SIZE)
    with cuops.profile() as cold:
        function(x)
    assert cold.totals == {"compiling": 100, "recording": 0, "kernels": 12, "library": 0}
    assert sum(row.compiling_seconds for row in cold.rows) == pytest.approx(100)
    with cuops.profile() as warm:
        results = [function(x), function(x)]
    assert seconds_of(warm.rows).keys() == {"y = x * 2", "return y * 2"}
    assert sum(row.seconds for row in warm.rows) == pytest.approx(24)
    assert sum(row.bytes for row in warm.rows) == pytest.approx(4 * x.nbytes, abs=1)
    for row in warm.rows[:2]:
        assert (row.fused, row.reason, row.launches) == (True, "", 2)
        assert row.bandwidth == pytest.approx(2 * x.nbytes / 12 / 1000)
    assert all((result == 4).all() for result in results)


def test_a_plain_function_is_charged_to_each_line_that_calls_it(clock):
    cuops.negative(x := np.ones(SIZE))
    with cuops.profile() as profile:
        y = cuops.negative(x)
        cuops.negative(y)
    assert seconds_of(profile.rows) == {"y = cuops.negative(x)": 12, "cuops.negative(y)": 12}
    assert all(row.fused for row in profile.rows[:2])


def test_a_packages_operations_go_to_the_line_that_called_them(clock, package):
    @cuops.jit
    def twice(x):
        y = package.scaled(x)
        z = package.scaled(y)
        return package.ordered(z)

    twice(x := np.ones(SIZE))
    with cuops.profile() as profile:
        twice(x)
    assert seconds_of(profile.rows) == {"y = package.scaled(x)": 6, "z = package.scaled(y)": 6}
    assert seconds_of(profile.rows[0].inside) == {"return x * 2": 6}
    unfused = by_text(profile.rows)["return package.ordered(z)"]
    assert (unfused.fused, unfused.reason) == (False, "jit has no kernel for it (partition)")

    lines = twice.report().splitlines()
    assert [line.rpartition(": ")[2] for line in lines[1:-1]] == [
        *("y = package.scaled(x)", "multiply", "return x * 2  (fused)"),
        *("z = package.scaled(y)", "multiply", "return x * 2  (fused)"),
        *("return package.ordered(z)", "partition", "partition)"),
    ]
    (decorated := cuops.jit(package.ordered))(x)
    assert decorated.report().splitlines()[1].startswith("some_package.py:8: return")


def test_what_jit_leaves_to_the_library_is_the_librarys(clock, monkeypatch):
    class Slow(np.ndarray):
        __array_ufunc__ = unseen(slow_ufunc)

    @cuops.jit
    def lone(x, slow):
        y = x + 1
        z = slow + x
        return y, z

    monkeypatch.setattr(LibraryRun, "resume", unseen(slow_run)(LibraryRun.resume, clock))
    x, slow = np.ones(SIZE), np.ones(SIZE).view(Slow)
    slow.clock = clock
    with cuops.profile() as profile:
        lone(x, slow)
    assert seconds_of(profile.rows) == {"y = x + 1": 7, "z = slow + x": 4}
    assert profile.totals["library"] == 11
    assert [(row.fused, row.reason) for row in profile.rows[:2]] == [
        (False, "it has nothing to be fused with"),
        (False, "an operand is no plain array (add)"),
    ]


def slow_ufunc(self, *args):
    self.clock.now += 4


def slow_run(resume, clock):
    return lambda self: (setattr(clock, "now", clock.now + 7), resume(self))


def test_it_says_why_a_function_ran_plainly(clock, monkeypatch):
    monkeypatch.setenv("CUOPS_JIT", "0")
    with cuops.profile() as profile:
        cuops.jit(lambda: clock.spend(1))()
    assert profile.rows[0].reason == "CUOPS_JIT is 0"


def test_many_lines_fit_a_screen(clock):
    lines = [f"    np.partition(x[: {300 + 10 * n}], 1); clock.spend(1)" for n in range(40)]
    source = "\n".join(["def many(x):", *lines, "    np.unique(x)"])
    exec(compile(source, "many.py", "exec"), names := {"np": np, "clock": clock})
    with cuops.profile() as profile:
        (many := cuops.jit(names["many"]))(np.ones(SIZE))
    for text in (str(profile), many.report()):
        assert len(text.splitlines()) <= 40
        assert "cheaper lines" in text
    assert "many.py:42\n    unfused, as jit has no kernel for it: unique" in many.report()
    assert many.report().endswith("25 cheaper lines: 0 fused, and 25 unfused: partition (25 times)")


def test_exceptions_generators_nesting_and_threads(clock):
    def items():
        while True:
            clock.spend(1)
            yield

    def fail(array):
        clock.spend(2)
        raise KeyError

    before, generator, array = sys.gettrace(), items(), np.ones(1)
    reference = weakref.ref(array)
    with contextlib.suppress(KeyError), contextlib.ExitStack() as stack:
        outer = stack.enter_context(cuops.profile())
        with pytest.raises(RuntimeError, match="has not ended"):
            _ = outer.rows
        with cuops.profile() as inner:
            next(generator)
        next(generator)
        (thread := threading.Thread(target=lambda: clock.spend(4))).start(), thread.join()
        fail(array)
    del array
    next(generator)
    assert (sys.gettrace(), reference()) == (before, None)
    assert seconds_of(inner.rows) == {"clock.spend(1)": 1}
    assert [row.seconds for row in outer.rows[:4]] == [4, 2, 2, 0]
    assert "thread.join()" in next(iter(by_text(outer.rows)))


def test_blocks_may_end_in_the_order_in_which_they_began():
    before, first, second = sys.gettrace(), cuops.profile(), cuops.profile()
    first.__enter__(), second.__enter__(), first.__exit__(), second.__exit__()
    doubled_twice(1)
    assert sys.gettrace() is before


@pytest.mark.parametrize("sets_itself_again", [False, True])
def test_another_trace_function_gets_all_its_events(clock, sets_itself_again):
    """The tracer of coverage.py sets itself again at each call."""

    def block(manager):
        with manager as profile:
            doubled_twice(1)
            clock.spend(1)
        doubled_twice(2)
        return profile

    def events_of(manager):
        def trace(frame, event, argument):
            if sets_itself_again and event == "call":
                sys.settrace(trace)
            if frame.f_code in (block.__code__, doubled_twice.__code__):
                events.append((event, frame.f_lineno))
            return trace

        events, before = [], sys.gettrace()
        sys.settrace(trace)
        try:
            return block(manager), events, sys.gettrace() is trace
        finally:
            sys.settrace(before)

    profile, *seen = events_of(cuops.profile())
    assert seen == [events_of(contextlib.nullcontext())[1], True]
    assert seconds_of(profile.rows) == {"clock.spend(1)": 1}


def test_a_debugger_steps_into_the_block_and_continues(clock):
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code is doubled_twice.__code__:
                stops.append(frame.f_locals["x"])
                self.set_continue()

    def block():
        with cuops.profile() as profile:
            doubled_twice(1)
            doubled_twice(2)
            clock.spend(1)
        return profile

    stops, before = [], sys.gettrace()
    try:
        assert Debugger().runcall(block).seconds == 1
    finally:
        sys.settrace(before)
    assert stops == [1]


def test_a_gpus_time_goes_to_the_line_that_queued_the_work(clock, monkeypatch):
    gpu, read_at = SimpleNamespace(done=0), []
    marks = SimpleNamespace(
        new=lambda: [max(gpu.done, clock.now)], time_of=lambda mark: read_at.append(clock.now) or mark[0]
    )
    monkeypatch.setattr(timeline, "marks_if_in_use", lambda _: marks)
    with cuops.profile() as profile:
        gpu.done = 10
        clock.spend(4)  # behind the GPU's work
        clock.spend(7)  # until 1 after it
        gpu.done = clock.now + 5
    assert seconds_of(profile.rows) == {
        "gpu.done = 10": 10,
        "clock.spend(7)  # until 1 after it": 1,
        "gpu.done = clock.now + 5": 5,
    }
    assert set(read_at) == {11}


@pytest.mark.only_on("cuda")
def test_on_a_gpu_with_streams_and_graphs(device, monkeypatch):
    cupy, function = device.backend.library, cuops.jit(doubled_twice)
    monkeypatch.setattr(timeline, "_MOST_MARKS", 16)
    function(x := cupy.ones(SIZE))
    with cuops.profile() as profile:
        y = function(x) + 1
        graph, z = captured(stream := cupy.cuda.Stream(), lambda: function(y))
        graph.launch(stream)
        stream.begin_capture()
        with stream:
            cuops.negative(z, out=x)
        stream.end_capture().launch(stream)
        stream.synchronize()
    assert (x == -20).all()
    assert all(row.seconds >= 0 for row in profile.rows)
    found = by_text(profile.rows)
    assert found["y = x * 2"].fused
    assert found["y = x * 2"].bandwidth > 0
    assert not found["y = function(x) + 1"].fused


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("raise KeyboardInterrupt", 130)])
def test_the_command(tmp_path, monkeypatch, capsys, ending, status):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timeline, "perf_counter", itertools.count().__next__)
    (tmp_path / "a.py").write_text(
        f"import os, sys\nprint(sys.argv[1:], '[b]:x:')\nos.chdir('..'); os.stat(__file__)\n{ending}"
    )
    assert main(["profile", "--json", "out.json", "--", "a.py", "--json"]) == status
    printed = capsys.readouterr().out
    assert printed.startswith("['--json'] [b]:x:\n")
    assert "a.py:2: print(sys.argv[1:], '[b]:x:')" in printed
    found = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert {row["line"] for row in found if row["file"] == str(tmp_path / "a.py")} == {1, 2, 3, 4}
    assert __file__ not in {row["file"] for row in found}


@pytest.mark.parametrize(
    ("words", "message"),
    [("", "a script must follow"), ("-- missing.py", "no script"), ("--json . -- a.py", "is a folder")],
)
def test_the_command_refuses_bad_input(capsys, words, message):
    assert main(["profile", *words.split()]) == 1
    assert message in capsys.readouterr().err
