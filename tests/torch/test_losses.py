import functools

import pytest

from tests.closeness import cases
from tests.torch.checks import assert_same_gradients, assert_sound, ours, tensor, torch

SIGNS = tensor(6, seed=2).detach().sign()
CALLS = {
    "margin_ranking_loss": ((tensor(6), tensor(6, seed=1), SIGNS), {"margin": 0.5}),
    "hinge_embedding_loss": ((tensor(6), SIGNS), {"margin": 0.5}),
    "multi_margin_loss": ((tensor(3, 5), torch.tensor([4, 0, 2])), {"p": 2, "weight": tensor(5, low=1).detach()}),
}


@pytest.mark.parametrize("reduction", cases(["mean"], ["sum", "none"]))
@pytest.mark.parametrize("name", CALLS)
def test_opcheck_gradcheck_and_pytorchs_results(name, reduction):
    arguments, options = CALLS[name]
    function, theirs = (
        functools.partial(getattr(module, name), reduction=reduction, **options)
        for module in (ours, torch.nn.functional)
    )
    assert_sound(function, *arguments)
    assert_same_gradients(function, theirs, *arguments)


def test_scores_that_broadcast():
    assert_sound(ours.margin_ranking_loss, tensor(2, 1), tensor(6, seed=1), SIGNS)


def test_a_bad_target():
    with pytest.raises(IndexError, match="5"):
        ours.multi_margin_loss(tensor(1, 5), torch.tensor([5]))
