"""The norms and the backward passes of softmax, against their formulas and PyTorch's autograd in float64."""

import numpy as np
import pytest

import cuops
from cuops.primitives.norms import RMS_NORM_BACKWARD
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, assert_same


def normalised(x, is_centred, eps):
    gaps = wide(x) - is_centred * wide(x).mean(-1, keepdims=True)
    return gaps / np.sqrt((gaps**2).mean(-1, keepdims=True) + eps)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "length"),
    cases(
        [("f4", 3), (BF16, 1024), ("f4", 40_001)],
        [("f4", 1), ("f4", 8), ("f2", 131), ("f8", 4096), ("f4", 32_768), (BF16, 131_072)],
    ),
)
def test_row_lengths(device, dtype, length):
    x = (5 + normal("f8", 2 if length > 2000 else 37, length)).astype(dtype)
    weight, bias = normal("f4", length, seed=1), normal(dtype, length, seed=2)
    expected = normalised(x, True, 1e-5) * weight + wide(bias)
    assert_close(device.call(cuops.layer_norm, x, weight, bias), expected, dtype, 8 * np.abs(weight) + 4)
    assert_close(device.call(cuops.rms_norm, x, weight), normalised(x, False, 1e-6) * weight, dtype)


@pytest.mark.parametrize(
    ("function", "x", "options", "expected"),
    [
        (cuops.layer_norm, np.array([9999, 10_000, 10_001], "f4"), {}, [-1.22474, 0, 1.22474]),
        (cuops.layer_norm, np.zeros(3, "f2"), {"eps": 1e-12}, [0, 0, 0]),
        (cuops.layer_norm, np.array([4, 5, 9], "f4"), {}, [-0.92582, -0.46291, 1.38873]),
        (cuops.rms_norm, np.array([300, -400], "f2"), {}, [0.8486328, -1.1318359]),
        (cuops.rms_norm, np.array([[3, 1], [4, 1]], "f4").T, {}, [[0.84853, 1.13137], [1, 1]]),
    ],
    ids=["far from zero", "tiny eps", "no padding counts", "squares overflow 16 bits", "transposed"],
)
def test_known_traps(device, function, x, options, expected):
    actual = device.host(function(device.mirror(x), **options))
    assert actual.dtype == x.dtype
    np.testing.assert_allclose(actual.astype("f8"), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    cases(
        [("layer_norm", "f8", (3, 11, 50)), ("rms_norm", "f4", (70, 128))],
        [
            ("layer_norm", BF16, (300, 64)),
            ("layer_norm", "f4", (2, 40_001)),
            ("rms_norm", "f8", (9,)),
            ("layer_norm", "f4", (35, 8191)),
        ],
    ),
)
@pytest.mark.parametrize("has_weight", cases([True], [False]))
def test_gradients_are_autograds(device, name, dtype, shape, has_weight):
    torch = pytest.importorskip("torch")
    x, dy, weight = normal(dtype, *shape), normal(dtype, *shape, seed=1), normal(dtype, shape[-1], seed=2)
    leaves = [x, weight if has_weight else np.ones(shape[-1]), *[np.zeros(shape[-1])] * (name == "layer_norm")]
    leaves = [torch.tensor(wide(own), requires_grad=True) for own in leaves]
    y = getattr(torch.nn.functional, name)(leaves[0], shape[-1:], *leaves[1:], eps=0.01)
    actual = device.call(getattr(cuops, f"{name}_backward"), dy, x, weight if has_weight else None, eps=0.01)
    for own, exact in zip(actual, torch.autograd.grad(y, leaves, torch.tensor(wide(dy))), strict=True):
        assert_close(own, exact.numpy(), dtype, exact.abs().max().item(), steps=16)


@pytest.mark.parametrize(
    ("name", "axis"), cases([("softmax", -1), ("log_softmax", 0)], [("softmax", 0), ("log_softmax", -1)])
)
def test_softmax_gradients_are_autograds(device, name, axis):
    torch = pytest.importorskip("torch")
    x, dy = torch.tensor(normal("f8", 20, 36), requires_grad=True), normal("f8", 20, 36, seed=1)
    y = getattr(torch, name)(x, axis)
    (exact,) = torch.autograd.grad(y, x, torch.tensor(dy))
    assert_close(device.call(getattr(cuops, f"{name}_backward"), dy, y.detach().numpy(), axis), exact.numpy(), "f8", 4)


@slow
def test_the_weights_gradient_with_other_configs_and_views(device):
    x, dy = normal("f4", 5, 30, 260)[:, 1:, 4:], normal("f4", 256, 29, 5, seed=1).T
    arrays = device.mirror(dy), device.mirror(x), 1e-5, None
    exact = (normalised(x, True, 1e-5) * dy).sum((0, 1)), wide(dy).sum((0, 1))
    for config in sampled_configs(cuops.explain(cuops.rms_norm_backward, arrays[1], arrays[1]).kernel, device, 4):
        _, dweight = with_configs(RMS_NORM_BACKWARD, row_program=config).call((), arrays[1], *arrays[1:])
        assert_close(device.host(dweight), (normalised(x, False, 1e-5) * x).sum((0, 1)), "f4", 145)
    for actual, wanted in zip(cuops.layer_norm_backward(*arrays[:2])[1:], exact, strict=True):
        assert_close(device.host(actual), wanted, "f4", 30)


def test_in_place_integers_and_no_rows(device):
    host = normal("f4", 37, 64)
    x = device.array(host)
    expected = device.host(cuops.layer_norm(x))
    assert cuops.layer_norm(x, out=x) is x
    assert_same(device.host(x), expected)
    assert_close(device.call(cuops.rms_norm, np.array([3, 4], "i1"), eps=0), [3, 4] / np.sqrt(12.5), "f8")
    for shape in ((0, 4), (4, 0)):
        assert device.call(cuops.layer_norm, np.ones(shape, "f4")).shape == shape
    gradients = device.call(cuops.layer_norm_backward, *[np.ones((0, 4), "f4")] * 2)
    assert [own.tolist() for own in gradients] == [[], [0] * 4, [0] * 4]


X = np.ones((2, 3), "f4")


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: cuops.layer_norm(X, np.ones(2)), ValueError, r"layer_norm: weight must have the shape \(3,\)"),
        (lambda: cuops.layer_norm(X, None, X), ValueError, r"bias must have the shape \(3,\)"),
        (lambda: cuops.rms_norm(np.ones((), "f4")), ValueError, "x must have an axis"),
        (lambda: cuops.rms_norm(X.astype("c8")), TypeError, "complex64"),
        (lambda: cuops.rms_norm(X, eps="small"), TypeError, "eps"),
        (lambda: cuops.rms_norm_backward(X[0], X), ValueError, r"dy must have the shape \(2, 3\)"),
        (lambda: cuops.softmax_backward(X, X, 2), np.exceptions.AxisError, "axis 2"),
    ],
)
def test_bad_input(act, error, message):
    with pytest.raises(error, match=message):
        act()
