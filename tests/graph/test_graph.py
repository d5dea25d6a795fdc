"""Building, printing and verifying graphs, and what each pass makes of one."""

import numpy as np
import pytest

import cuops
from cuops.dtypes import FLOAT32
from cuops.graph import passes
from cuops.graph.builder import Graph
from cuops.graph.nodes import Input, Map, Pieces, Update, needed_for
from cuops.graph.verifier import VerificationError, verify_graph
from cuops.kernels import functors
from cuops.layout import Layout
from cuops.lowering import groups
from cuops.runtime.arguments import describe


def centred(x, scale):
    gaps = x - x.mean(-1, keepdims=True)
    return gaps[1:] * scale + 2


def test_a_graph_prints_with_its_source_lines():
    line = centred.__code__.co_firstlineno
    assert cuops.explain(cuops.fuse(centred), np.ones((4, 8), "f4"), 3.0).graph.splitlines() == [
        f"# test_graph.py:{line + 1}: gaps = x - x.mean(-1, keepdims=True)",
        "%1: float32[4, 1] = Reduce(x) by MeanOf along [1]",
        "%2: float32[4, 8] = Subtract(x, %1)",
        f"# test_graph.py:{line + 2}: return gaps[1:] * scale + 2",
        "%3: float32[3, 8] = View(%2) at strides [32, 4] from byte 32",
        "%4: float32[3, 8] = Multiply(%3, scale)",
        "%5: float32[3, 8] = Add(%4, 2.0)",
        "%6: float32[3, 8] = Copy(%5)",
        "%7: float32[3, 8] = Fresh(%6)",
    ]


def test_equal_values_are_one_node_and_new_arrays_are_not():
    graph = Graph("test")
    x = graph.add(Input(describe("x", np.ones(4, "f4"), 0)))
    first, second = (graph.apply(functors.ADD, FLOAT32, x, graph.literal(1, FLOAT32)) for _ in range(2))
    assert first is second
    assert graph.apply(functors.ADD, FLOAT32, x, graph.literal(2, FLOAT32)) is not first
    assert graph.fresh(first) is not graph.fresh(first)


@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        (lambda graph, x: graph.view(x, FLOAT32, Layout((4,), (4,), 4)), "reaches outside its buffer"),
        (lambda graph, x: graph.copy(x, layout=Layout.dense((3,), 4)), "does not broadcast"),
        (lambda graph, x: graph.copy(x, layout=Layout((4,), (8,))), "not dense"),
        (lambda graph, x: Map(x.formula, [x, x], x.layout), "another number of operands"),
        (lambda graph, x: Pieces(FLOAT32, x.layout, {(range(3),): x}), "does not fit its box"),
        (lambda graph, x: Pieces(FLOAT32, Layout((5,), (4,)), {(range(4),): x}), "in no box"),
        (lambda graph, x: Update(x, FLOAT32, x.layout, x), "needs an operand in memory"),
    ],
)
def test_the_verifier_names_a_broken_node(broken, fault):
    graph = Graph("test")
    x = graph.copy(graph.add(Input(describe("x", np.ones(4, "f4"), 0))))
    with pytest.raises(VerificationError, match=f"%2 .*{fault}"):
        verify_graph(needed_for([broken(graph, x)]))


def softmax_sums(x):
    return np.exp(x - x.max(-1, keepdims=True)).sum(-1)


def written_in_between(x):
    gaps = x - x.mean(-1, keepdims=True)
    x[0] = 0
    return (gaps * gaps).sum(-1)


SHORT, LONG = (64, 48), (2, 100_000)
CASES = [
    (passes.unroll_sums_of_planes, lambda x: np.stack([x, -x]).max(0), SHORT, "Maximum("),
    (passes.forward_stores, lambda x: np.roll(x, 1, 0) + x, SHORT, "at [1:64, 0:48], [0:1, 0:48]"),
    (passes.gathers_to_maps, lambda x: cuops.take(x + 1, x[0].astype(int), 0, check=False), SHORT, "Fetch<float, 4>"),
    (passes.fill_empty_reductions, lambda x: x.sum(0), (0, 3), "Copy(0.0)"),
    (passes.centre_short_variances, lambda x: x.var(-1), SHORT, "CentredVarianceOf"),
    (passes.shift_long_rows_by_maximum, cuops.softmax, LONG, "MaximumOf"),
    (passes.fold_long_rows, softmax_sums, LONG, "SumOfExpOf"),
    (passes.fold_long_rows, lambda x: ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1), LONG, "by VarianceOf"),
    (passes.sum_columns_with_rows, lambda x: (x - x.mean(1, keepdims=True)).sum(0), SHORT, "PartialSums"),
    (passes.split_ragged_reductions, lambda x: x[1:, 1:].sum(), (300, 300), "SumOf along [1]"),
]


def graph_after(chosen, body, shape, monkeypatch):
    """The printed nodes, before anything is scheduled."""

    def show(roots):
        raise StopIteration(groups.graph_text(needed_for(passes.optimised(roots, chosen))))

    monkeypatch.setattr(groups, "optimised", show)
    with pytest.raises(StopIteration) as stop:
        cuops.fuse(body)(np.empty(shape, "f4"))
    return [line for line in stop.value.value.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize(("rewrite", "body", "shape", "made"), CASES, ids=[case[0].__name__ for case in CASES])
def test_what_a_pass_makes(rewrite, body, shape, made, monkeypatch):
    before, after = (str(graph_after(chosen, body, shape, monkeypatch)) for chosen in ([], [rewrite]))
    assert made not in before
    assert made in after


def test_every_pass_has_a_case():
    assert {case[0] for case in CASES} == set(passes.PASSES)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (softmax_sums, SHORT),
        (written_in_between, LONG),
        (lambda x: x.var(-1), LONG),
        (lambda x: (x.sum(0), x.sum(1)), SHORT),
        (lambda x: x[1:].sum(), (300, 300)),
    ],
)
def test_what_no_pass_changes(body, shape, monkeypatch):
    assert graph_after(passes.PASSES, body, shape, monkeypatch) == graph_after([], body, shape, monkeypatch)


@pytest.mark.parametrize("shape", [(64, 48), (5, 40, 7)])
def test_columns_that_are_summed_with_the_rows(device, shape):
    def gradients(x, y):
        batch = tuple(range(x.ndim - 1))
        return (y * (x - x.max(-1, keepdims=True))).sum(batch), y.sum(batch, keepdims=True)

    x, y = np.random.default_rng(0).integers(-9, 10, (2, *shape)).astype("f4")
    assert cuops.explain(cuops.fuse(gradients), x, y).graph.count("PartialSums") == 2
    np.testing.assert_equal(device.call(cuops.fuse(gradients), x, y), gradients(x, y))
