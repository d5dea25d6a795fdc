"""PyTorch's own checks of an operator. Importing this skips the test module if PyTorch is missing."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils.checkpoint")
ours = pytest.importorskip("cuops.torch")


def tensor(*shape, seed=0, low=-2.0):
    return torch.tensor(np.random.default_rng(seed).uniform(low, 2, shape), requires_grad=True)


class _FirstCall(torch.overrides.TorchFunctionMode):
    call = None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "namespace", None) == "cuops":
            self.call = self.call or (function, args)
        return function(*args, **(kwargs or {}))


def assert_sound(function, *arguments):
    """The operator under the function passes opcheck, and the function passes gradcheck."""
    with _FirstCall() as first:
        function(*arguments)
    assert set(torch.library.opcheck(*first.call).values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(function, arguments)


def assert_same_gradients(function, reference, *arguments):
    def results_of(contender):
        result = contender(*arguments)
        upstream = tensor(*result.shape, seed=9).detach()
        return result, torch.autograd.grad(result, [a for a in arguments if a.requires_grad], upstream)

    torch.testing.assert_close(results_of(function), results_of(reference))
