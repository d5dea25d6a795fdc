"""A confident row's tiny loss and slopes keep their own digits. The reference is decimal arithmetic of 60 digits."""

import decimal
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest

import cuops
from tests.closeness import cases, wide
from tests.values import BF16


@pytest.fixture(autouse=True)
def many_digits():
    with decimal.localcontext(prec=60):
        yield


exact = np.vectorize(lambda value: Decimal(float(value)), [object])


def log_probabilities(logits):
    values, places = np.unique(wide(logits), return_inverse=True)
    terms = np.array([own.exp() for own in exact(values)])[places.reshape(logits.shape)]
    sums = terms.sum(-1, keepdims=True)
    return exact(logits) - np.vectorize(Decimal.ln)(sums), terms / sums


def assert_keeps_its_digits(found, right):
    """The error of an exponential grows with its gap, which is up to 60 here."""
    limits = ml_dtypes.finfo(found.dtype)
    relative = float(limits.eps) * (1 if found.itemsize == 2 else 100)
    np.testing.assert_allclose(wide(found), np.asarray(right, "f8"), relative, float(limits.smallest_subnormal))


def confident_rows(dtype, rows, classes):
    """With their leading classes. The second row has a tie, and the third is wrong."""
    gap = {"float16": 9, "float64": 50}.get(np.dtype(dtype).name, 20) + int(np.log(classes))
    logits = (3 - gap - np.random.default_rng(0).integers(0, 3, (rows, classes))).astype(dtype)
    target = (np.arange(rows) * 37 + classes - 1) % classes
    logits[np.arange(rows), target], logits[1, target[1] - 1] = 3, 3
    target[2] = (target[2] + 1) % classes
    return logits, target


SHAPES = [("f2", 3, 1000), ("f4", 3, 64), ("f8", 3, 64), (BF16, 600, 3), (BF16, 3, 4096), (BF16, 3, 70_001)]


@pytest.mark.parametrize(("dtype", "rows", "classes"), cases([(BF16, 3, 64)], SHAPES))
def test_cross_entropy_of_classes(device, dtype, rows, classes):
    logits, target = confident_rows(dtype, rows, classes)
    (logarithms, probabilities), is_target = log_probabilities(logits), np.arange(classes) == target[:, None]
    loss, slopes = device.call(cuops.cross_entropy_and_grad, logits, target, reduction="none")
    assert_keeps_its_digits(loss, -logarithms[is_target])
    assert_keeps_its_digits(slopes, probabilities - is_target.astype(int))


@pytest.mark.slow
@pytest.mark.parametrize(("is_soft", "smoothing"), [(False, 0), (False, 1e-12), (False, 0.1), (True, 0)])
def test_cross_entropy_with_weights_smoothing_and_probabilities(device, is_soft, smoothing):
    logits, target = confident_rows("f4", 3, 8)
    weight, shares = np.linspace(0.3, 2, 8, dtype="f4"), np.eye(8, dtype="f4")[target]
    shares[0] += np.float32(1e-10 * is_soft)
    arguments, options = (logits, shares if is_soft else target), {"weight": weight, "label_smoothing": smoothing}
    shares = (exact(shares) * (1 - Decimal(smoothing)) + Decimal(smoothing) / 8) * exact(weight)
    logarithms, probabilities = log_probabilities(logits)
    loss = device.call(cuops.cross_entropy, *arguments, reduction="none", **options)
    slopes = device.call(cuops.cross_entropy_backward, 3.0, *arguments, reduction="sum", **options)
    assert_keeps_its_digits(loss, -(shares * logarithms).sum(1))
    assert_keeps_its_digits(slopes, 3 * (probabilities * shares.sum(1, keepdims=True) - shares))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "rows", "classes"), [SHAPES[1], *SHAPES[3:]])
def test_log_softmax_its_gradient_and_logsumexp(device, dtype, rows, classes):
    logits, target = confident_rows(dtype, rows, classes)
    logarithms, dy = log_probabilities(logits)[0], -(np.arange(classes) == target[:, None]).astype(dtype)
    assert_keeps_its_digits(y := device.call(cuops.log_softmax, logits), logarithms)
    assert_keeps_its_digits(device.call(cuops.fuse(lambda x: cuops.log_softmax(x)), logits), logarithms)
    assert_keeps_its_digits(device.call(cuops.logsumexp, logits - logits.max(), 1), -logarithms.max(1))
    dx = device.call(cuops.log_softmax_backward, dy, y)
    is_checked = dy != 0
    assert_keeps_its_digits(dx[is_checked], [own.exp() - 1 for own in exact(y[is_checked])])
