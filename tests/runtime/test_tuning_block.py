"""`cuops.tuning`. Searches are cut short here; tests/autotune has the search itself."""

import functools
import threading

import numpy as np
import pytest

import cuops
from cuops.autotune import cache, campaign, files
from cuops.runtime import tuning_block
from tests.processes import run_code

search = pytest.importorskip("cuops.autotune.search", exc_type=RuntimeError)
X = np.ones((64, 96), "f4")


@pytest.fixture
def searched(monkeypatch, tuning_folders):
    """The kernels that get a search, which keeps the rule at once."""
    kernels = []

    def keep_rule(kernel, backend, **options):
        kernels.append(kernel)
        config = kernel.default_config(backend.device)
        return search.SearchResult(files.Entry(config, 1e-5, 1e-5, {}, kernel.shape), config, 1)

    monkeypatch.setattr(search, "search", keep_rule)
    return kernels


def test_a_real_search_changes_no_result_and_is_used_afterwards(device, tuning_folders, monkeypatch):
    monkeypatch.setattr(tuning_block, "tune_launched", functools.partial(tuning_block.tune_launched, candidates=2))
    x = device.array(X)
    cuops.add(x, x, out=x)
    with cuops.tuning(budget=600) as report:
        cuops.add(x, x, out=x)
        total = cuops.sum(x, axis=1)
    assert (set(device.host(x).ravel()), set(device.host(total))) == ({4}, {384})
    assert cuops.explain(cuops.add, x, x, out=x).source == cuops.explain(cuops.sum, x, axis=1).source == "user"
    assert [job.tried for job in report] == [2, 2]
    assert all(word in str(report) for word in ("ContiguousMapKernel(Add", "RowReduceKernel(SumOf", "gain", "x "))


def test_the_costliest_come_first_and_each_key_once(searched):
    with cuops.tuning():
        cuops.exp(np.ones(300_000, "f4"))
        cuops.sum(X)
        worker = threading.Thread(target=lambda: [cuops.add(X, X) for _ in range(100)])
        worker.start()
        worker.join()
        cuops.multiply(X[1:], X[1:])
    assert [repr(kernel) for kernel in searched] == [
        "ContiguousMapKernel(Add, shape=(6144,))",
        "ContiguousMapKernel(Exp, shape=(300000,))",
        "RowReduceKernel(SumOf, (1,) by (6144,))",
    ]


def test_a_short_budget_says_what_it_left(searched, monkeypatch):
    monkeypatch.setattr(campaign, "_LEAST_SECONDS", 1e9)
    with cuops.tuning(budget=1) as report:
        cuops.sum(cuops.add(X, X))
    assert [job.entry is None for job in report] == [False, True]
    assert "not reached within the budget" in str(report)


def test_only_new_shapes_are_searched_again(searched):
    for x, again in ((X, False), (X, False), (X[1:], False), (X[1:], True)):
        with cuops.tuning(again=again):
            cuops.add(x, x)
    assert [kernel.shape for kernel in searched] == [(6144,), (6048,), (6048,)]


def test_each_fused_function_gets_a_search_of_its_own(searched):
    first, second = (cuops.fuse(body, tune=True) for body in (lambda x: x * x + 1, lambda x: x * x - x))
    for _ in range(2):
        first(X)
        second(X)
    assert len(searched) == 2
    assert cuops.explain(cuops.fuse(lambda x: x * x + 2), X).source == "rule"


def test_output_names_another_file(searched, tmp_path):
    with cuops.tuning(output=str(tmp_path / "mine.json")):
        cuops.add(X, X)
    assert len(files.read(tmp_path / "mine.json").entries) == 1
    assert not cache.user_folder().exists()


def test_an_exception_passes_through_and_nothing_is_tuned(searched):
    with pytest.raises(ZeroDivisionError), cuops.tuning():
        raise ZeroDivisionError(cuops.add(X, X))
    with cuops.tuning() as report:
        cuops.explain(cuops.add, X, X)
    assert (searched, str(report)) == ([], "no kernels were tuned")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"budget": 0}, ValueError, "budget must be a positive number"),
        ({"budget": float("nan")}, ValueError, "budget must be a positive number"),
        ({"budget": "60"}, TypeError, "budget must be a number"),
        ({"output": "."}, ValueError, "is a folder"),
        ({"output": __file__}, ValueError, "not valid JSON"),
    ],
)
def test_bad_options_are_refused_before_the_block_runs(options, error, message):
    with pytest.raises(error, match=message), cuops.tuning(**options):
        raise AssertionError("the block ran")


@pytest.mark.slow
def test_the_first_search_keeps_no_array_of_its_callers(tmp_path):
    code = """
        import gc, weakref, numpy as np, cuops
        cuops.autotune.on_request.SECONDS_PER_OP = 0.1

        def work():
            x = np.ones(100)
            cuops.fuse(lambda x: x + x, tune=True)(x)
            return weakref.ref(x)

        array = work()
        gc.collect()
        print(array())
    """
    assert run_code(code, CUOPS_CACHE_DIR=tmp_path) == "None"
