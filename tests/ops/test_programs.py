"""What all ops that run programs have in common: op classes, tuning, graphs and streams."""

import functools

import numpy as np
import pytest

import cuops
from cuops import ops
from cuops.autotune.scratch import Testbed as Bench
from cuops.kernels.reduce import RowReduceKernel
from tests.closeness import cases, normal
from tests.kernels.forcing import sampled_configs
from tests.values import assert_same

X, Y = normal("f4", 200, 328), np.sign(normal("f4", 200, 328, seed=1))
IDS, OFFSETS = np.arange(200) % 7, np.array([0, 3, 190])
SHAPE = X.shape


def reduction(op_class, name, **options):
    return op_class, (SHAPE,), options, name, (X,)


# By op class: its shapes and options, the function that it stands for, and the arguments of both.
OPS = {
    row[0].__name__: row
    for row in [
        reduction(ops.SumFwdOp, "sum", axis=1, keepdims=True),
        reduction(ops.MeanFwdOp, "mean", axis=0),
        reduction(ops.VarFwdOp, "var", axis=1, ddof=1),
        reduction(ops.StdFwdOp, "std", axis=1),
        reduction(ops.MaxFwdOp, "max", axis=1),
        reduction(ops.MinFwdOp, "min", axis=1),
        reduction(ops.ArgmaxFwdOp, "argmax", axis=1),
        reduction(ops.ArgminFwdOp, "argmin", axis=0),
        reduction(ops.LogSumExpFwdOp, "logsumexp", axis=1),
        reduction(ops.ProdFwdOp, "prod", axis=1),
        reduction(ops.AnyFwdOp, "any", axis=1),
        reduction(ops.AllFwdOp, "all", axis=1),
        reduction(ops.NanSumFwdOp, "nansum", axis=1),
        reduction(ops.NanProdFwdOp, "nanprod", axis=1),
        reduction(ops.NanMeanFwdOp, "nanmean", axis=1),
        reduction(ops.NanMaxFwdOp, "nanmax", axis=1),
        reduction(ops.NanMinFwdOp, "nanmin", axis=1),
        reduction(ops.CountNonzeroFwdOp, "count_nonzero", axis=1),
        reduction(ops.VectorNormFwdOp, "vector_norm", axis=1, ord=1),
        reduction(ops.CumsumFwdOp, "cumsum", axis=1),
        reduction(ops.CumprodFwdOp, "cumprod", axis=0),
        reduction(ops.SortFwdOp, "sort", descending=True),
        reduction(ops.ArgsortFwdOp, "argsort"),
        reduction(ops.LayerNormFwdOp, "layer_norm", eps=0.5),
        reduction(ops.RMSNormFwdOp, "rms_norm"),
        (ops.VecdotFwdOp, (SHAPE,) * 2, {}, "vecdot", (X, Y)),
        (ops.LayerNormBwdOp, (SHAPE,), {}, "layer_norm_backward", (Y, X)),
        (ops.RMSNormBwdOp, (SHAPE,), {"eps": 0.5}, "rms_norm_backward", (Y, X)),
        (ops.SoftmaxBwdOp, (SHAPE,), {}, "softmax_backward", (Y, X)),
        (ops.LogSoftmaxBwdOp, (SHAPE,), {"axis": 0}, "log_softmax_backward", (Y, X)),
        (ops.CrossEntropyFwdOp, (SHAPE,), {"check": False}, "cross_entropy", (X, IDS)),
        (ops.CrossEntropyBwdOp, (SHAPE,), {"check": False}, "cross_entropy_backward", (2.0, X, IDS)),
        (ops.CrossEntropyAndGradOp, (SHAPE,), {"check": False}, "cross_entropy_and_grad", (X, IDS)),
        (ops.TakeFwdOp, (SHAPE, IDS.shape), {"axis": 1, "check": False}, "take", (X, IDS)),
        (ops.TakeAlongAxisFwdOp, (SHAPE, (200, 1)), {"check": False}, "take_along_axis", (X, IDS[:, None])),
        (ops.SegmentSumFwdOp, (SHAPE, IDS.shape), {"num_segments": 9, "check": False}, "segment_sum", (X, IDS)),
        reduction(ops.SoftmaxFwdOp, "softmax"),
        reduction(ops.LogSoftmaxFwdOp, "log_softmax", axis=0),
        reduction(ops.TopKFwdOp, "topk", k=3, largest=False),
        reduction(ops.SoftmaxTopKFwdOp, "softmax_topk", k=3),
        (ops.EmbeddingLookupFwdOp, (SHAPE, IDS.shape), {"check": False}, "embedding_lookup", (X, IDS)),
        (
            ops.EmbeddingBagFwdOp,
            (SHAPE, IDS.shape, (3,)),
            {"mode": "mean", "check": False},
            "embedding_bag",
            (X, IDS, OFFSETS),
        ),
        (ops.EmbeddingBwdOp, (SHAPE, IDS.shape), {"num_rows": 9, "check": False}, "embedding_backward", (X, IDS)),
        (ops.MarginRankingLossFwdOp, (SHAPE,) * 3, {"margin": 0.5}, "margin_ranking_loss", (X, -X, Y)),
        (ops.MarginRankingLossBwdOp, (SHAPE,) * 3, {}, "margin_ranking_loss_backward", (2.0, X, -X, Y)),
        (ops.MarginRankingLossAndGradOp, (SHAPE,) * 3, {}, "margin_ranking_loss_and_grad", (X, -X, Y)),
        (ops.HingeEmbeddingLossFwdOp, (SHAPE,) * 2, {"reduction": "sum"}, "hinge_embedding_loss", (X, Y)),
        (ops.HingeEmbeddingLossBwdOp, (SHAPE,) * 2, {"margin": 2}, "hinge_embedding_loss_backward", (2.0, X, Y)),
        (ops.HingeEmbeddingLossAndGradOp, (SHAPE,) * 2, {}, "hinge_embedding_loss_and_grad", (X, Y)),
        (ops.MultiMarginLossFwdOp, (SHAPE,), {"p": 2, "check": False}, "multi_margin_loss", (X, IDS)),
        (ops.MultiMarginLossBwdOp, (SHAPE,), {"check": False}, "multi_margin_loss_backward", (2.0, X, IDS)),
        (ops.MultiMarginLossAndGradOp, (SHAPE,), {"check": False}, "multi_margin_loss_and_grad", (X, IDS)),
    ]
}

# The quick suite has one of each kind.
_QUICK = ["SumFwdOp", "ArgminFwdOp", "SoftmaxTopKFwdOp", "EmbeddingBwdOp", "MultiMarginLossAndGradOp"]
_QUICK += ["LayerNormBwdOp", "SegmentSumFwdOp"]
NAMES = cases(_QUICK, [name for name in OPS if name not in _QUICK])


def flat(results):
    return [own for result in results for own in flat(result)] if isinstance(results, tuple) else [results]


def prepared(device, name):
    op_class, shapes, options, function, arguments = OPS[name]
    arrays = [device.array(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return op_class(*shapes, "f4", **options), functools.partial(getattr(cuops, function), **options), arrays


@pytest.mark.parametrize("name", NAMES)
def test_an_op_class_equals_its_function(device, name):
    op, function, arrays = prepared(device, name)
    results = flat(op(*arrays))
    for actual, expected in zip(results, flat(function(*arrays)), strict=True):
        assert_same(device.host(actual), device.host(expected))
    assert (op.out_shape, op.N_total) == (results[0].shape, results[0].size)
    assert type(op.kernel) is type(cuops.explain(function, *arrays).kernel)
    assert type(op.kernel) in op.default_kernel_map.values()


@pytest.mark.only_on("simulator", "cuda")
@pytest.mark.parametrize("name", NAMES)
def test_a_graph_replays_the_call_and_keeps_its_scratch(device, name):
    import cupy

    op, _, arrays = prepared(device, name)
    expected = [device.host(result) for result in flat(op(*arrays))]
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        stream.begin_capture()
        results = flat(op(*arrays))
        graph = stream.end_capture()
        # These would take any memory that the call has freed.
        canaries = [device.array(np.zeros(size, "u1")) for size in (256, 2048, 8192) for _ in range(4)]
        graph.launch(stream)
        stream.synchronize()
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(device.host(actual), wanted)
    assert not any(device.host(canary).any() for canary in canaries)


@pytest.mark.only_on("simulator", "cuda")
def test_a_check_during_capture_names_the_way_out(device):
    import cupy

    table, ids = device.array(X), device.array(IDS)
    cuops.embedding_lookup(table, ids)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match=r"embedding_lookup: .* pass check=False"):
            cuops.embedding_lookup(table, ids)
        stream.end_capture()


_TUNED = ["MeanFwdOp", "SoftmaxFwdOp", "SoftmaxTopKFwdOp", "EmbeddingLookupFwdOp", "EmbeddingBwdOp"]
_TUNED += ["MarginRankingLossAndGradOp", "MultiMarginLossAndGradOp", "CumsumFwdOp", "ArgsortFwdOp", "TakeFwdOp"]
_TUNED += ["SegmentSumFwdOp", "CrossEntropyAndGradOp"]


@pytest.mark.parametrize("name", cases([], _TUNED))
def test_the_tuner_can_run_and_judge_every_kernel(device, name):
    op, _, arrays = prepared(device, name)
    plan = cuops.explain(op, *arrays)
    for own in (plan, *plan.helpers):
        bench = Bench(own.kernel, device.backend, own.config)
        assert all(bench.is_right(config) for config in sampled_configs(own.kernel, device, 2)), own.kernel


def test_tune_true_and_kernel_map(device, tuning_folders):
    pytest.importorskip("optuna")

    class OneConfig(RowReduceKernel):
        def config_space(self, device):
            return {knob: values[:1] for knob, values in super().config_space(device).items()}

        def default_config(self, device):
            return next(self.legal_configs(device))

    op = ops.SumFwdOp((4, 50), "i4", axis=1, kernel_map={"rows": OneConfig}, tune=True)
    x = device.array(np.ones((4, 50), "i4"))
    assert device.host(op(x)).tolist() == [50] * 4
    assert (type(op.kernel), cuops.explain(op, x).source) == (OneConfig, "user")


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: ops.SumFwdOp((2, 3), "f4", axis=2), "SumFwdOp: axis 2 is out of bounds"),
        (lambda: ops.SoftmaxFwdOp((2, -3), "f4"), "SoftmaxFwdOp: the shape of x has a negative extent"),
        (lambda: ops.MaxFwdOp((2,), "c8"), "MaxFwdOp: not defined for a of complex64"),
        (lambda: ops.TopKFwdOp((2,), "f4", k=3), "TopKFwdOp: k must be from 0 to 2"),
        (lambda: ops.MultiMarginLossFwdOp((2, 3), "f4", margin="wide"), "MultiMarginLossFwdOp: margin must be"),
        (lambda: ops.SumFwdOp((2,), "f4", kernel_map={"fast": RowReduceKernel}), "unknown role 'fast'"),
        (
            lambda: ops.SortFwdOp((2,), "f4", kernel_map={"sort": RowReduceKernel}),
            "must be a subclass of RadixSortKernel",
        ),
        (lambda: ops.SumFwdOp((2,), "f4")(np.ones(3, "f4")), r"a has shape \(3,\), but the op was built for \(2,\)"),
        (lambda: ops.SumFwdOp((2,), "f4")(np.ones(2)), "a has dtype float64, but the op was built for float32"),
    ],
)
def test_bad_construction_and_other_arrays(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_explain_names_the_other_kernels():
    assert "with    EmitKernel" in str(cuops.explain(cuops.topk, X[:2], 3))


def test_the_op_classes_that_count_and_add_in_place(device):
    ids, counts = device.array(IDS), device.array(np.zeros(9, "i8"))
    assert ops.IndexAddFwdOp((9,), IDS.shape, (), "i8")(counts, ids, device.array(1)) is counts
    assert_same(device.host(counts), np.bincount(IDS, minlength=9))
    assert_same(device.host(ops.BincountFwdOp(IDS.shape, "i8", length=9)(ids)), device.host(counts))
