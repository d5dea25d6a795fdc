"""`cuops.torch` on CUDA tensors, against the same calls on the CPU, which the other files check."""

import pytest
import scipy.sparse

from cuops.recsys import Interactions
from tests.recsys.matrices import ratings
from tests.torch.checks import ours, tensor, torch

MATRIX = scipy.sparse.csr_matrix(ratings(6, 8))


def loss_and_gradients(location, wrap):
    interactions = Interactions(MATRIX).to(location)
    ids, signs = torch.tensor([4, 0, 4, 2], device=location), torch.ones(4, device=location)

    def model(users, items, bias):
        users, items = ours.lightgcn_embed(interactions, users, items, 2)
        scores = ours.lerp(ours.mul(ours.embedding_lookup(users, ids), items[:4]), bias, 0.25)
        ranking = ours.margin_ranking_loss(scores[:, 0], scores[:, 1], signs, margin=1.0)
        return ranking + ours.hinge_embedding_loss(scores[:, 2], -signs) + ours.multi_margin_loss(scores, ids)

    weights = [tensor(*shape).detach().to(location).requires_grad_() for shape in ((6, 5), (8, 5), (5,))]
    loss = wrap(model)(*weights)
    return [result.cpu() for result in (loss, *torch.autograd.grad(loss, weights))]


@pytest.mark.only_on("cuda")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_model_has_the_cpus_loss_and_gradients(device, is_compiled):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch is built for the CPU")

    def wrap(model):
        return torch.compile(model, fullgraph=True, backend="aot_eager") if is_compiled else model

    torch.testing.assert_close(loss_and_gradients("cuda", wrap), loss_and_gradients("cpu", lambda model: model))
