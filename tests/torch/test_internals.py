"""A test for each part of `torch_internals`. If one fails with a new PyTorch, the part that it names has changed."""

import re

import pytest

from cuops.runtime import torch_internals
from tests.processes import ROOT
from tests.torch.checks import torch


@pytest.mark.parametrize(
    "is_transformed",
    [torch_internals.is_inside_a_transform, lambda _: torch_internals.are_transforms_active()],
    ids=["is_functorch_wrapped_tensor", "_are_functorch_transforms_active"],
)
def test_a_transform_is_noticed(is_transformed):
    seen, x = [], torch.ones(2)

    def total(x):
        seen.append(is_transformed(x))
        return x.sum()

    for function in (total, torch.func.grad(total), torch.func.vmap(total)):
        function(x)
    assert seen == [False, True, True]


def test_forward_ad_has_a_current_level():
    assert not torch_internals.is_forward_mode_active()
    with torch.autograd.forward_ad.dual_level():
        assert torch_internals.is_forward_mode_active()


def test_dispatch_has_kernel_for_dispatch_key_knows_autocast():
    assert [torch_internals.is_autocast(name, "AutocastCPU") for name in ("mm", "relu")] == [True, False]


def test_auto_dispatch_below_autograd_records_nothing():
    x = torch.ones(2, requires_grad=True)
    with torch_internals.below_autograd():
        assert not torch.exp(x).requires_grad
    assert torch.exp(x).requires_grad


def test_aten_has_the_backward_operators():
    used = set(re.findall(r"_aten\.(\w+)", (ROOT / "cuops" / "torch" / "neural.py").read_text()))
    assert "gelu_backward" in used
    assert [name for name in used if not hasattr(torch_internals.aten(), name)] == []
