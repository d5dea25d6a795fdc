"""The search, with scripted times in place of the clock's."""

import dataclasses

import numpy as np
import pytest

import cuops
from cuops.autotune import cache, files, on_request, scratch
from cuops.backends import get_backend
from cuops.kernels import ContiguousMapKernel
from tests.processes import run_code

pytest.importorskip("optuna")
from cuops.autotune.search import search

X = np.ones(3000, "f4")


class FewConfigs(ContiguousMapKernel):
    def config_space(self, device):
        return {**{knob: (value,) for knob, value in self.default_config(device).items()}, "unroll": (1, 2, 4, 8)}

    def default_config(self, device):
        return {"block_size": min(device.max_block_size, 64), "line_width": 4, "unroll": 1}

    def fits(self, config, device):
        return config["unroll"] != 8


def kernel_of(kind=FewConfigs):
    return kind(cuops.explain(cuops.add, X, X).kernel.problem)


@pytest.fixture
def script(monkeypatch):
    """Takes ``seconds(unroll, earlier samples)``, and returns the list of the unrolls that get sampled."""

    def install(seconds):
        sampled = []

        def timer(self, config):
            def sample():
                sampled.append(config["unroll"])
                return seconds(config["unroll"], sampled.count(config["unroll"]) - 1)

            return sample

        monkeypatch.setattr(scratch.Testbed, "timer", timer)
        return sampled

    return install


def test_a_clear_winner_is_kept(device, script):
    sampled = script(lambda unroll, _: {1: 1.0, 2: 0.7, 4: 3.0}[unroll])
    result = search(kernel_of(), device.backend, seconds=600)
    assert (result.entry.config["unroll"], result.entry.seconds, result.entry.default_seconds) == (2, 0.7, 1.0)
    assert {"cuops", "optuna"} < result.entry.software.keys()
    assert sampled[0] == 1, "the rule's config comes first"
    assert (sampled.count(4), sampled.count(8)) == (1, 0), "a hopeless config gets one sample, an illegal one none"


def test_a_lucky_winner_is_dropped_when_timed_again(device, script):
    script(lambda unroll, earlier: 0.8 if unroll == 2 and earlier < 3 else 1.0)
    result = search(kernel_of(), device.backend, seconds=600)
    assert result.entry.config == result.default


def test_a_fast_config_with_a_wrong_output_is_rejected(device, script):
    class SkipsTheTail(FewConfigs):
        def launches(self, config, device):
            (launch,) = super().launches(config, device)
            return [dataclasses.replace(launch, grid_size=launch.grid_size - (config["unroll"] == 2))]

    script(lambda unroll, _: {1: 1.0, 2: 0.1, 4: 0.9}[unroll])
    with pytest.warns(cuops.TuningWarning, match="its output differs"):
        assert search(kernel_of(SkipsTheTail), device.backend, seconds=600).entry.config["unroll"] == 4


@pytest.mark.parametrize("failure", ["does not compile", "does not run", "has no memory"])
def test_a_config_that_fails_is_skipped(device, script, failure):
    class FailsAtTwo(FewConfigs):
        def launches(self, config, device):
            (launch,) = super().launches(config, device)
            is_broken = config["unroll"] == 2 and failure == "does not compile"
            return [dataclasses.replace(launch, source="#error too large\n") if is_broken else launch]

        def bind(self, config, backend):
            def refuse(values):
                raise (MemoryError if failure == "has no memory" else RuntimeError)("too large")

            launcher = super().bind(config, backend)
            return refuse if config["unroll"] == 2 else launcher

    script(lambda unroll, _: {1: 1.0, 2: 0.1, 4: 0.9}[unroll])
    with pytest.warns(cuops.TuningWarning, match=r"(?s)skips .*'unroll': 2.*too large"):
        assert search(kernel_of(FailsAtTwo), device.backend, seconds=600).entry.config["unroll"] == 4


def test_without_time_only_the_rule_runs(device, script):
    sampled = script(lambda unroll, _: 1 / unroll)
    assert search(kernel_of(), device.backend, seconds=0).candidates == 1
    assert set(sampled) == {1}


def test_tune_true_searches_once_on_scratch_buffers(device, tuning_folders, script):
    sampled = script(lambda unroll, _: 0.5 if unroll == 4 else 1.0)

    def build():
        return cuops.ops.AddFwdOp(X.shape, X.shape, "f4", kernel_map={"contiguous": FewConfigs}, tune=True)

    op, x = build(), device.array(X)
    assert cuops.explain(op, x, x).source == "rule"
    assert not sampled
    op(x, x, out=x)
    assert set(device.host(x)) == {2}
    assert (cuops.explain(op, x, x).source, cuops.explain(op, x, x).config["unroll"]) == ("user", 4)
    assert len(files.read(cache.user_file(device.backend.device)).entries) == 1
    sampled.clear()
    assert set(device.host(build()(x, x))) == {4}
    assert not sampled


def test_tune_true_with_the_real_clock(device, tuning_folders, monkeypatch):
    monkeypatch.setattr(on_request, "SECONDS_PER_OP", 600)
    op = cuops.ops.AddFwdOp(X.shape, X.shape, "f4", kernel_map={"contiguous": FewConfigs}, tune=True)
    assert set(device.call(op, X, X)) == {2}
    (entry,) = files.read(cache.user_file(device.backend.device)).entries.values()
    assert 0 < entry.seconds <= entry.default_seconds


def test_missing_optuna_is_named(tmp_path):
    code = """
        import sys
        sys.modules["optuna"] = None
        import numpy as np, cuops
        try:
            cuops.ops.AddFwdOp((9,), (9,), "f8", tune=True)(np.ones(9), np.ones(9))
        except RuntimeError as error:
            print(error)
    """
    assert run_code(code, CUOPS_CACHE_DIR=tmp_path).startswith("tuning needs Optuna")


def test_a_cpu_gets_no_line_too_short_to_vectorise(monkeypatch):
    class AnyWidth(ContiguousMapKernel):
        def config_space(self, device):
            return {"block_size": (1,), "line_width": (8, 16, 64), "unroll": (1,)}

    monkeypatch.setattr(scratch.Testbed, "timer", lambda self, config: lambda: config["line_width"] * 1e-6)
    result = search(kernel_of(AnyWidth), get_backend("cpu"), seconds=600)
    assert (result.entry.config["line_width"], result.candidates) == (16, 2)


def test_configs_that_launch_alike_are_tried_once(device, script):
    class IgnoresHalf(FewConfigs):
        def launches(self, config, device):
            return super().launches({**config, "unroll": min(config["unroll"], 2)}, device)

    sampled = script(lambda unroll, _: 1.0)
    assert search(kernel_of(IgnoresHalf), device.backend, seconds=600).candidates == 2
    assert set(sampled) == {1, 2}


def test_the_winner_fits_the_other_kernels_of_its_key(script):
    class AtMostTwo(FewConfigs):
        def fits(self, config, device):
            return config["unroll"] <= 2

    script(lambda unroll, _: 1 / unroll)
    result = search(kernel_of(), get_backend("cpu"), seconds=600, others=[kernel_of(AtMostTwo)])
    assert result.entry.config["unroll"] == 2
