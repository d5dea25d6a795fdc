import numpy as np
import pytest
from numpy import inf, nan

import cuops
from cuops.primitives.losses import MULTI_MARGIN, MultiMarginOptions
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, assert_same


def as_list(gradients):
    return list(gradients) if isinstance(gradients, tuple) else [gradients]


def all_three(device, name, dy, *arguments, **options):
    """The loss and gradients from the separate calls, then from the one that gives both."""

    def moved(value):
        return device.mirror(value) if isinstance(value, np.ndarray) else value

    arguments, options = list(map(moved, arguments)), {key: moved(value) for key, value in options.items()}
    loss, gradients = getattr(cuops, f"{name}_and_grad")(*arguments, **options)
    apart = [
        getattr(cuops, name)(*arguments, **options),
        *as_list(getattr(cuops, f"{name}_backward")(moved(dy), *arguments, **options)),
    ]
    return [[device.host(result) for result in results] for results in (apart, [loss, *as_list(gradients)])]


def check_against_pytorch(device, name, scores, labels, **options):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(wide(score), requires_grad=True) for score in scores]
    theirs = {key: torch.tensor(wide(value)) if key == "weight" else value for key, value in options.items()}
    if name == "multi_margin_loss":
        loss = torch.nn.functional.multi_margin_loss(*tensors, torch.tensor(labels.astype("i8")), **theirs)
    else:
        loss = getattr(torch.nn.functional, name)(
            *torch.broadcast_tensors(*tensors, torch.tensor(wide(labels))), **theirs
        )
    dy = normal("f4", *loss.shape, seed=9) if loss.ndim else 0.75
    for upstream, results in zip((dy, 1.0), all_three(device, name, dy, *scores, labels, **options), strict=True):
        gradients = torch.autograd.grad(
            loss, tensors, torch.tensor(wide(upstream)).expand(loss.shape), retain_graph=True
        )
        for actual, exact in zip(results, (loss.detach(), *gradients), strict=True):
            exact = exact.numpy()
            scale = (
                np.abs(exact) + np.abs(exact).max(-1, keepdims=True)
                if exact.ndim
                else max(abs(exact), labels.size * (options.get("reduction") == "sum"))
            )
            assert_close(actual, exact, scores[0].dtype, scale, steps=64 if actual.dtype == "f8" else 16)


def off_the_hinge(dtype, *shape, seed=0):
    """Eighths, so that a margin of 0.3 is never met and no rounding decides a slope."""
    return (np.round(8 * normal("f8", *shape, seed=seed)) / 8).astype(dtype)


def signs(dtype, *shape):
    return np.where(normal("f8", *shape, seed=5) > 0, 1, -1).astype(dtype)


_PAIRWISE = cases(
    [("f4", "f4", "mean")], [("f2", "i1", "none"), ("f4", "i8", "sum"), (BF16, BF16, "mean"), ("f8", "f4", "sum")]
)


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "label_dtype", "reduction"), _PAIRWISE)
def test_pairwise_losses(device, dtype, label_dtype, reduction):
    x1, x2, y = off_the_hinge(dtype, 40_003), off_the_hinge(dtype, 40_003, seed=1), signs(label_dtype, 40_003)
    check_against_pytorch(device, "margin_ranking_loss", (x1, x2), y, margin=0.3, reduction=reduction)
    check_against_pytorch(device, "hinge_embedding_loss", (x1,), y, margin=0.3, reduction=reduction)


@pytest.mark.parametrize(
    ("shapes", "reduction"),
    cases([(((9, 1), (32,), (9, 32)), "mean")], [(((9, 32), (), (32,)), "none"), (((4, 1, 6), (5, 1), (1,)), "sum")]),
)
def test_gradients_of_broadcast_scores_have_their_shapes(device, shapes, reduction):
    x1, x2, y = off_the_hinge("f4", *shapes[0]), off_the_hinge("f4", *shapes[1], seed=1), signs("f4", *shapes[2])
    check_against_pytorch(device, "margin_ranking_loss", (x1, x2), y, margin=0.3, reduction=reduction)


def test_views(device):
    x1, x2, y = off_the_hinge("f4", 40, 33).T, off_the_hinge("f4", 33, 41, seed=1)[:, 1:], signs("f4", 40)
    check_against_pytorch(device, "margin_ranking_loss", (x1, x2), y, margin=0.3)
    check_against_pytorch(device, "multi_margin_loss", (x1,), np.arange(66)[::-2] % 40, margin=0.3)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "classes", "p", "weighted", "reduction"),
    cases(
        [
            ("f4", 1, 1, False, "mean"),
            ("f4", 3, 2, True, "none"),
            ("f2", 10, 1, False, "sum"),
            ("f4", 1000, 1, True, "mean"),
            ("f4", 50_257, 2, False, "mean"),
        ],
        [
            (BF16, 1000, 2, True, "none"),
            ("f8", 131, 1, True, "sum"),
            ("f2", 50_257, 1, False, "none"),
            ("f4", 28_672, 1, False, "sum"),
            ("f4", 28_676, 1, False, "sum"),
        ],
    ),
)
def test_multi_margin(device, dtype, classes, p, weighted, reduction):
    rows = 3 if classes > 1000 else 300
    target = np.random.default_rng(0).integers(0, classes, rows).astype("i4")
    target[:2] = 0, classes - 1
    weight = {"weight": np.abs(normal("f4", classes))} if weighted else {}
    scores = (off_the_hinge(dtype, rows, classes),)
    check_against_pytorch(device, "multi_margin_loss", scores, target, p=p, margin=0.3, reduction=reduction, **weight)


@pytest.mark.parametrize("name", ["margin_ranking_loss", "hinge_embedding_loss", "multi_margin_loss"])
def test_gradients_match_finite_differences(device, name):
    scores = [off_the_hinge("f8", 3, 4, seed=seed) for seed in range(2 if name == "margin_ranking_loss" else 1)]
    labels, options = (np.array([0, 3, 1]), {"p": 2}) if name == "multi_margin_loss" else (signs("f8", 3, 4), {})
    _, gradients = getattr(cuops, f"{name}_and_grad")(*map(device.array, (*scores, labels)), margin=0.3, **options)
    for score, gradient in zip(scores, as_list(gradients), strict=True):
        for place in np.ndindex(score.shape):
            losses = []
            for step in (2**-10, -(2**-9)):
                score[place] += step
                losses.append(device.call(getattr(cuops, name), *scores, labels, margin=0.3, **options))
            score[place] += 2**-10
            assert device.host(gradient)[place] == pytest.approx((losses[0] - losses[1]) * 2**9, abs=1e-11)


def f32(*values):
    return np.array(values, "f4")


@pytest.mark.parametrize(
    ("x", "margin", "loss", "slopes"),
    [
        ([0, 0, 0], 1, 2 / 3, [-2 / 3, 1 / 3, 1 / 3]),
        ([-2, -5, -5], -1, 0, [0, 0, 0]),
        ([1e8, 0, 0], 1, 0, [0, 0, 0]),
        ([100, 0, 0], 0.1, 0, [0, 0, 0]),
        ([1, 0, -inf], 1, 0, [0, 0, 0]),
        ([-inf, 0, 0], 1, inf, [-2 / 3, 1 / 3, 1 / 3]),
        ([0, nan, 0], 1, nan, [nan, nan, 1 / 3]),
    ],
)
def test_multi_margin_edge_cases(device, x, margin, loss, slopes):
    for actual in all_three(device, "multi_margin_loss", 1, f32(*x), np.array(0), margin=margin):
        assert_close(actual[0], loss, "f4")
        assert_close(actual[1], slopes, "f4")


def test_hinges_labels_and_nan(device):
    ranking = all_three(
        device, "margin_ranking_loss", 1, f32(1, nan, 0, 0), f32(1, 0, 2, 0), f32(1, 1, 1, nan), reduction="none"
    )
    for loss, dx1, dx2 in ranking:
        assert_same(
            np.stack([loss, dx1, dx2]), np.stack([f32(0, nan, 2, nan), f32(0, nan, -1, nan), f32(0, nan, 1, nan)])
        )
    x, y = f32(1, 0.25, 0.25, nan, nan, 0), f32(-1, 0, 2, -1, 1, nan)
    for loss, dx in all_three(device, "hinge_embedding_loss", 1, x, y, reduction="none"):
        assert_same(np.stack([loss, dx]), np.stack([f32(0, 0.75, 0.25, nan, nan, nan), f32(0, -1, 1, nan, nan, nan)]))


@pytest.mark.parametrize(("reduction", "expected"), [("sum", 0), ("mean", nan)])
def test_an_empty_batch(device, reduction, expected):
    calls = [("hinge_embedding_loss", f32(), f32()), ("multi_margin_loss", np.ones((0, 3), "f4"), np.ones(0, int))]
    for name, x, labels in calls:
        for loss, gradient in all_three(device, name, 1, x, labels, reduction=reduction):
            assert_same(loss, np.float32(expected))
            assert gradient.shape == x.shape


@pytest.mark.parametrize("bad", [3, -1, 2**32])
def test_a_bad_target(device, bad):
    x, target = np.zeros((2, 3), "f4"), np.array([0, bad])
    with pytest.raises(
        IndexError, match=rf"multi_margin_loss_and_grad: target\[1\] is {bad}, which is out of range for 3 classes"
    ):
        device.call(cuops.multi_margin_loss_and_grad, x, target)
    loss, gradient = device.call(cuops.multi_margin_loss_and_grad, x, target, reduction="none", check=False)
    assert np.isnan(loss).tolist() == [False, True]
    assert np.isnan(gradient).tolist() == [[False] * 3, [True] * 3]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"p": 3}, ValueError, "multi_margin_loss_backward: p must be 1 or 2, not 3"),
        ({"reduction": "max"}, ValueError, "reduction must be 'mean', 'sum' or 'none', not 'max'"),
        ({"margin": "1"}, TypeError, "margin must be"),
        ({"margin": np.ones(2)}, TypeError, "margin must be a real number, not an array"),
        ({"weight": np.ones(2)}, ValueError, r"weight must have the shape \(3,\)"),
        ({"target": np.ones(2)}, TypeError, "target must have an integer dtype"),
        ({"target": np.ones(3, int)}, ValueError, r"target must have the shape \(2,\)"),
        ({"dy": np.ones(2)}, ValueError, r"dy must be a scalar or have the loss's shape \(\)"),
        ({"x": np.ones((2, 0))}, ValueError, "at least one class"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        cuops.multi_margin_loss_backward(**{"dy": 1, "x": np.ones((2, 3)), "target": np.ones(2, int), **change})


@pytest.mark.parametrize("name", ["margin_ranking_loss", "multi_margin_loss"])
def test_a_mean_and_its_gradient_move_each_element_once(simulator, name):
    x = cuops.backends.get_backend("cuda").to_device(normal("f4", 4, 2048))
    target = cuops.backends.get_backend("cuda").to_device(np.zeros(4, "i4"))
    with simulator.profiling(blocks=100):
        if name == "multi_margin_loss":
            cuops.multi_margin_loss_and_grad(x, target, check=False)
        else:
            cuops.margin_ranking_loss_and_grad(x, x, x)
    # The simulator counts a warp's loads of the same bytes as one.
    arrays = 2 if name == "multi_margin_loss" else 3
    assert arrays * x.nbytes <= sum(launch.used_bytes for launch in simulator.launches) < (arrays + 0.02) * x.nbytes
    assert simulator.synchronizations == 0


@slow
def test_more_than_65535_rows_and_a_row_of_ten_million(device):
    for rows, classes in ((70_000, 3), (1, 10_000_000)):
        loss, gradient = device.call(
            cuops.multi_margin_loss_and_grad, np.zeros((rows, classes), "f4"), np.full(rows, 2)
        )
        assert_close(loss, 1 - 1 / classes, "f4", steps=32)
        assert_close(gradient[-1, :3], np.array([1, 1, 1 - classes]) / classes / rows, "f4")


@slow
def test_other_configs(device):
    x, target = off_the_hinge("f4", 3, 40_003), np.array([0, 20_000, 40_002])
    arrays = (device.array(x), device.array(target), None, 0.25)
    hinges = np.maximum(0.25 - x[np.arange(3), target][:, None] + wide(x), 0)
    slopes = (hinges > 0) - (hinges > 0).sum(1, keepdims=True) * (np.arange(40_003) == target[:, None])
    for config in sampled_configs(cuops.explain(cuops.multi_margin_loss_and_grad, *arrays[:2]).kernel, device, 8):
        loss, gradient = with_configs(MULTI_MARGIN.and_grad, multi_margin=config).call(
            MultiMarginOptions(1, "sum", False), *arrays
        )
        assert_close(device.host(loss), (hinges.sum() - 0.75) / 40_003, "f4")
        assert_close(device.host(gradient), slopes / 40_003, "f4")
