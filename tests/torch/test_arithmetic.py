import pytest

from tests.closeness import cases
from tests.torch.checks import assert_same_gradients, assert_sound, ours, tensor, torch


@pytest.mark.parametrize("name", cases(["multiply"], ["add", "subtract", "divide", "power"]))
def test_complex_with_real(name):
    z = torch.complex(tensor(2, 3, low=0.5), tensor(2, 3, seed=1)).detach().requires_grad_()
    assert_sound(getattr(ours, name), z, tensor(3, low=0.5, seed=2))


def test_ties_and_zeros_have_pytorchs_slopes():
    x, y = (torch.tensor(values, dtype=torch.float64, requires_grad=True) for values in ([0, 0, 2, 1], [0, 2, 0, 1]))
    for name in ("maximum", "minimum", "pow"):
        assert_same_gradients(getattr(ours, name), getattr(torch, name), x, y)


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        (torch.bfloat16, 2.5, torch.bfloat16),
        (torch.int8, 3, torch.int8),
        (torch.int8, 0.5, torch.float64),
        (torch.float32, 1j, torch.complex64),
    ],
)
def test_numbers_promote_as_in_cuops(dtype, number, result):
    x = torch.arange(3).to(dtype)
    for product in (ours.mul(x, number), ours.mul(number, x)):
        assert (product.dtype, product.tolist()) == (result, [0, number, 2 * number])


def test_numbers_beyond_the_dtype():
    assert ours.div(torch.tensor([150], dtype=torch.uint8), 300).tolist() == [0.5]
    for dtype in (torch.float16, torch.float32):
        assert ours.mul(torch.ones(1, dtype=dtype), -1e300).tolist() == [-torch.inf]


def test_each_gradient_has_its_operands_dtype():
    x, y = torch.ones(3, dtype=torch.bfloat16, requires_grad=True), torch.full((2, 3), 3.0, requires_grad=True)
    ours.mul(x, y).sum().backward()
    assert (x.grad.dtype, x.grad.tolist(), y.grad.tolist()) == (torch.bfloat16, [6] * 3, [[1] * 3] * 2)


def test_bad_arguments():
    with pytest.raises(TypeError, match="needs a tensor among the operands, not int and float"):
        ours.add(1, 2.0)
    with pytest.raises(ValueError, match="rounding_mode"):
        ours.div(torch.ones(2), 2, rounding_mode="up")
    with pytest.raises(ValueError, match="negative"):
        ours.pow(torch.arange(3), -1)
    with pytest.raises(OverflowError, match="300"):
        ours.add(torch.zeros(2, dtype=torch.uint8), 300)
    with pytest.raises(OverflowError, match="-1"):
        ours.add(torch.zeros(2, dtype=torch.uint8), -1)
