"""NumPy programs as functions of tensors, and gradient penalties through the modules."""

import numpy as np
import pytest

from tests.torch.checks import ours, torch


def relaxed(u, rate, index, *, steps):
    for _ in range(steps):
        u[1:-1] += rate * np.sin(u[2:] - u[:-2])
    return {"picked": u[index], "power": (abs(np.fft.fft(u)) ** 2).sum(), "largest": u.argmax()}


def test_a_numpy_program_has_first_and_second_derivatives():
    u = torch.linspace(0, 1, 5, dtype=torch.float64).square().requires_grad_()
    rate, before = torch.tensor(0.3, dtype=torch.float64, requires_grad=True), u.tolist()

    def call(u, rate):
        found = ours.function(relaxed)(u, rate, torch.tensor([1, 1, 3]), steps=2)
        assert found["largest"].dtype == torch.int64
        return found["picked"], found["power"]

    assert call(u, rate)[0].tolist() == relaxed(np.array(before), 0.3, [1, 1, 3], steps=2)["picked"].tolist()
    assert torch.autograd.gradcheck(call, (u, rate))
    assert torch.autograd.gradgradcheck(call, (u, rate), fast_mode=True)
    assert u.tolist() == before


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_a_gradient_penalty_is_pytorchs(name):
    def penalty_gradient(module):
        x = torch.tensor([[1.0, 2, 4]], requires_grad=True)
        (slope,) = torch.autograd.grad(module(x)[0, 0], x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, module.weight))

    found, expected = (penalty_gradient(getattr(nn, name)(3, eps=1e-5)) for nn in (ours.nn, torch.nn))
    torch.testing.assert_close(found, expected)
