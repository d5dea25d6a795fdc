import pickle
from functools import partial

import numpy as np
import pytest

import cuops
from cuops import recsys
from cuops.autotune.scratch import Testbed as Bench
from cuops.bench import recsys_workloads
from cuops.bench.machine_code.inspection import inspect
from cuops.bench.machine_code.nvrtc import TARGETS
from tests.closeness import cases, slow
from tests.ops.test_programs import flat
from tests.recsys.matrices import factors, on, ratings
from tests.values import assert_same

USERS, ITEMS = factors(24, 64), factors(40, 64, seed=1)
IDS = np.arange(20), np.arange(20) % 7, np.arange(20) * 2
SHAPES, STEP = (USERS.shape, ITEMS.shape), {"learning_rate": 0.1, "deterministic": True, "check": False}

# From a matrix to the op, the function that it stands for, and the arrays of both.
OPS = {
    "als": lambda m: (
        recsys.ALSStepOp(m, 64, "f4", regularization=1),
        partial(recsys.als_step, m, regularization=1),
        (ITEMS, USERS),
    ),
    "cholesky": lambda m: (
        recsys.ALSStepOp(m, 64, "f4", regularization=1, solver="cholesky"),
        partial(recsys.als_step, m, regularization=1, solver="cholesky"),
        (ITEMS,),
    ),
    "gradient": lambda m: (recsys.BPRGradientOp(USERS.shape, "f4"), recsys.bpr_gradient, (USERS, -USERS, ITEMS[:24])),
    "step": lambda m: (
        recsys.BPRStepOp(*SHAPES, 20, "f4", **STEP),
        partial(recsys.bpr_step, **STEP),
        (USERS, ITEMS, *IDS),
    ),
    "pairs": lambda m: (
        recsys.DotScoreOp(*SHAPES, "f4", users=(20,), items=(20,), check=False),
        recsys.dot_score,
        (USERS, ITEMS, *IDS[:2]),
    ),
    "recommend": lambda m: (
        partial(recsys.RecommendOp(*SHAPES, "f4", k=5), exclude=m),
        partial(recsys.recommend, k=5, exclude=m),
        (USERS, ITEMS),
    ),
    "sample": lambda m: (
        partial(recsys.SampleNegativesOp(m, 20, 3, distribution="popularity", check=False), seed=1),
        partial(recsys.sample_negatives, m, n=3, seed=1, distribution="popularity"),
        IDS[:1],
    ),
    "propagate": lambda m: (
        recsys.LightGCNPropagateOp(m, 64, "f4"),
        partial(recsys.lightgcn_propagate, m),
        (USERS, ITEMS),
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_class_equals_its_function_also_after_pickling(device, name):
    op, function, hosts = OPS[name](on(device, ratings()))
    op = pickle.loads(pickle.dumps(op))
    results = flat(device.call(op, *hosts))
    for actual, expected in zip(results, flat(device.call(function, *hosts)), strict=True):
        assert_same(actual, expected)
    op = getattr(op, "func", op)
    assert (op.out_shape, op.N_total) == (results[0].shape, results[0].size)
    assert type(op.kernel) in op.default_kernel_map.values()


@pytest.mark.only_on("simulator", "cuda")
@pytest.mark.parametrize("name", ["gradient", "step", "pairs", "sample", "propagate", "embed"])
def test_what_neither_waits_nor_multiplies_can_be_captured(device, name):
    import cupy

    matrix = on(device, ratings())
    op, _, hosts = (
        (partial(recsys.lightgcn_embed, matrix), None, (USERS, ITEMS)) if name == "embed" else OPS[name](matrix)
    )
    expected, arrays, stream = flat(device.call(op, *hosts)), list(map(device.array, hosts)), cupy.cuda.Stream()
    with stream:
        stream.begin_capture()
        results = flat(op(*arrays))
        stream.end_capture().launch(stream)
        stream.synchronize()
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(device.host(actual), wanted)


@pytest.mark.only_on("simulator", "cuda")
def test_a_first_call_during_capture_is_refused_and_spoils_nothing(device):
    import cupy

    matrix, tables = on(device, ratings()), (device.array(USERS), device.array(ITEMS))
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="call it once beforehand"):
            recsys.lightgcn_propagate(matrix, *tables)
        stream.end_capture()
    assert_same(
        device.host(recsys.lightgcn_propagate(matrix, *tables)[0]),
        recsys.lightgcn_propagate(matrix.to("cpu"), USERS, ITEMS)[0],
    )


def plans_of(name, device):
    op, _, hosts = OPS[name](on(device, ratings()))
    plan = cuops.explain(op, *map(device.array, hosts))
    return plan, *plan.helpers


@pytest.mark.parametrize("name", cases([], OPS))
def test_the_tuner_can_run_and_judge_every_kernel(device, name):
    for plan in plans_of(name, device):
        other = next(plan.kernel.legal_configs(device.backend.device))
        assert Bench(plan.kernel, device.backend, plan.config).is_right(other), plan.kernel


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_rule_is_legal_for_every_factor_count(dtype):
    matrix = recsys.Interactions.from_pairs([1, 2], [1, 2])
    for count in (*range(1, 1025, 7), 1023, 1024):
        ops = [recsys.ALSStepOp(matrix, count, dtype, regularization=1, solver=solver) for solver in ("cg", "cholesky")]
        ops += [recsys.BPRGradientOp((5, count), dtype), recsys.LightGCNPropagateOp(matrix, count, dtype)]
        for device in (cuops.backends.get_backend("cpu").device, TARGETS["sm_75"].device):
            assert all(op.kernel.is_legal(op.kernel.default_config(device), device) for op in ops), count


@slow
def test_the_workloads_spill_nothing_and_fill_the_gpu(nvrtc):
    for workload in recsys_workloads.workloads():
        found, _ = inspect(workload, TARGETS["sm_90"])
        assert (found.local_bytes, found.blocks >= 132) == (0, True), workload.name


def test_bad_construction_and_other_arrays():
    with pytest.raises(ValueError, match="ALSStepOp: item_factors has 1025 factors"):
        recsys.ALSStepOp(recsys.Interactions.from_pairs([1], [1]), 1025, "f4", regularization=1)
    with pytest.raises(
        ValueError, match=r"RecommendOp: item_factors has shape \(24, 64\), but the op was built for \(40, 64\)"
    ):
        recsys.RecommendOp(*SHAPES, "f4", k=5)(USERS, USERS)
