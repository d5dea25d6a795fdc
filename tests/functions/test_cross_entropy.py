import numpy as np
import pytest
from numpy import inf

import cuops
from tests.closeness import assert_close, cases, normal, wide
from tests.functions.test_losses import all_three
from tests.values import BF16


def check_against_pytorch(device, logits, target, **options):
    torch = pytest.importorskip("torch")
    leaf = torch.tensor(wide(logits), requires_grad=True)
    theirs = {key: torch.tensor(wide(value)) if key == "weight" else value for key, value in options.items()}
    is_soft = target.shape == logits.shape
    wanted = torch.tensor(wide(target).reshape(-1, logits.shape[-1]) if is_soft else target.astype("i8").ravel())
    loss = torch.nn.functional.cross_entropy(leaf.reshape(-1, logits.shape[-1]), wanted, **theirs)
    loss = loss.reshape(logits.shape[:-1]) if loss.ndim else loss
    dy = normal("f4", *loss.shape, seed=9) if options.get("reduction") == "none" else 0.75
    found = all_three(device, "cross_entropy", dy, logits, target, **options)
    for upstream, results in zip((dy, 1.0), found, strict=True):
        (slopes,) = torch.autograd.grad(loss, leaf, torch.tensor(wide(upstream)).expand(loss.shape), retain_graph=True)
        for actual, exact in zip(results, (loss.detach().numpy(), slopes.numpy()), strict=True):
            assert_close(actual, exact, logits.dtype, np.abs(exact).max(), steps=32)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "shape"),
    cases(
        [("f4", (37, 10))], [("f4", (2, 50_257)), (BF16, (4, 5, 1024)), ("f8", (131,)), ("f2", (3, 1)), ("f8", (9, 8))]
    ),
)
def test_shapes(device, dtype, shape):
    target = np.random.default_rng(0).integers(0, shape[-1], shape[:-1])
    check_against_pytorch(device, (3 * normal("f8", *shape)).astype(dtype), np.asarray(target))


@pytest.mark.parametrize(
    ("reduction", "smoothing", "is_weighted", "is_soft"),
    cases(
        [("mean", 0.2, True, False)],
        [("none", 0.0, True, False), ("sum", 1.0, False, False), ("mean", 0.1, True, True), ("none", 0, False, True)],
    ),
)
def test_options(device, reduction, smoothing, is_weighted, is_soft):
    logits, target = normal("f8", 3, 12, 7), np.arange(36, dtype="i4").reshape(3, 12) % 7
    options = {"weight": np.abs(normal("f8", 7))} if is_weighted else {}
    options |= {} if is_soft else {"ignore_index": 3}
    target = cuops.softmax(logits[::-1]) if is_soft else target
    check_against_pytorch(device, logits, target, reduction=reduction, label_smoothing=smoothing, **options)


def test_masked_classes(device):
    logits = np.full((2, 50_257), -inf, "f4")
    logits[:, -2:] = 0
    loss, slopes = device.call(cuops.cross_entropy_and_grad, logits, np.array([50_256, 50_256]))
    assert loss == pytest.approx(np.log(2))
    assert (slopes[0, -2:].tolist(), np.count_nonzero(slopes)) == ([0.25, -0.25], 4)


def test_an_ignored_row_counts_for_nothing_whatever_it_holds(device):
    logits, target = np.array([[0, 1], [np.nan, inf]], "f4"), np.array([1, -100])
    loss, slopes = device.call(cuops.cross_entropy_and_grad, logits, target, label_smoothing=0.2)
    assert loss == pytest.approx(0.41326, abs=1e-5)
    assert slopes[1].tolist() == [0, 0]


@pytest.mark.parametrize(("reduction", "expected"), [("mean", np.nan), ("sum", 0), ("none", [0, 0])])
def test_all_rows_ignored(device, reduction, expected):
    loss = device.call(cuops.cross_entropy, np.array([[0, 1], [9, 0]], "f4"), np.full(2, -100), reduction=reduction)
    np.testing.assert_array_equal(loss, expected)


def test_a_confident_row_keeps_its_tiny_loss_and_the_logits_stay(device):
    logits = device.array([[0, -20]], "f4")
    loss, _ = cuops.cross_entropy_and_grad(logits, device.array([0]))
    assert device.host(loss) == pytest.approx(2.0612e-9, rel=1e-4, abs=0)
    assert device.host(logits).tolist() == [[0, -20]]


@pytest.mark.parametrize("bad", [-1, 2])
def test_a_target_that_is_no_class(device, bad):
    logits, target = np.zeros((2, 2), "f4"), np.array([0, bad])
    with pytest.raises(IndexError, match=rf"cross_entropy: target.*{bad}"):
        device.call(cuops.cross_entropy, logits, target)
    losses = device.call(cuops.cross_entropy, logits, target, reduction="none", check=False)
    assert np.isnan(losses).tolist() == [False, True]


X, TARGET = np.ones((2, 3), "f4"), np.zeros(2, "i8")


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: cuops.cross_entropy(X, TARGET[:1]), ValueError, r"target must have the shape \(2,\)"),
        (lambda: cuops.cross_entropy(X, X[:, 0]), TypeError, "target must hold integer classes"),
        (lambda: cuops.cross_entropy(X[:, :0], TARGET), ValueError, "at least one class"),
        (lambda: cuops.cross_entropy(X, TARGET, label_smoothing=2), ValueError, "label_smoothing must be from 0 to 1"),
        (lambda: cuops.cross_entropy(X, TARGET, reduction="all"), ValueError, "reduction"),
        (lambda: cuops.cross_entropy(X, TARGET, weight=X), ValueError, "one for each class"),
        (lambda: cuops.cross_entropy_backward(X, X, TARGET), ValueError, "dy must be a scalar"),
    ],
)
def test_bad_input(act, error, message):
    with pytest.raises(error, match=message):
        act()
