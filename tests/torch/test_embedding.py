import gc

import pytest
import scipy.sparse

from cuops.recsys import Interactions
from tests.processes import finish, start
from tests.recsys.matrices import ratings
from tests.torch.checks import assert_same_gradients, ours, tensor, torch

MATRIX = scipy.sparse.csr_matrix(ratings(6, 8))
GRAPH = Interactions(MATRIX)


def dense_lightgcn(users, items):
    edges = torch.tensor(MATRIX.toarray() != 0, dtype=users.dtype)
    edges = edges / (edges.sum(1, keepdim=True) * edges.sum(0)).clamp(min=1).sqrt()
    layers = [(users, items)]
    for _ in range(2):
        layers.append((edges @ layers[-1][1], edges.T @ layers[-1][0]))
    return tuple(sum(side) / 3 for side in zip(*layers, strict=True))


@pytest.mark.slow
def test_an_exported_graph_finds_no_other_matrix_in_another_process(tmp_path):
    class Embed(torch.nn.Module):
        def forward(self, *tables):
            return ours.lightgcn_embed(GRAPH, *tables, 1)

    torch.export.save(torch.export.export(Embed(), (torch.ones(6, 1), torch.ones(8, 1))), tmp_path / "graph.pt2")
    code = f"""if True:
        import scipy.sparse, torch, cuops.torch
        others = [cuops.recsys.Interactions(scipy.sparse.eye(6, 8)) for _ in range(5000)]
        torch.export.load({str(tmp_path / "graph.pt2")!r}).module()(torch.ones(6, 1), torch.ones(8, 1))
    """
    assert "in another process" in finish(start("-c", code), 1)[1]


def test_a_plain_matrix_lasts_until_the_backward_pass():
    def only_items(*tables):
        items = ours.lightgcn_embed(MATRIX, *tables, layers=2)[1]
        gc.collect()
        return items

    assert_same_gradients(only_items, lambda *tables: dense_lightgcn(*tables)[1], tensor(6, 3), tensor(8, 3))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_model_trains_under_compile_as_its_plain_twin_does(backend):
    interactions, functional = Interactions(MATRIX), torch.nn.functional
    pairs = [torch.tensor(ids) for ids in ([2, 3, 4, 5], [1, 2, 3, 4], [7, 6, 5, 1])]

    def with_cuops(users, items, bias, who, liked, other):
        users, items = ours.lightgcn_embed(interactions, users, items, 2)
        user = ours.add(ours.embedding_lookup(users, who), bias, alpha=0.5)
        scores = (ours.mul(user, ours.embedding_lookup(items, ids)).sum(1) for ids in (liked, other))
        return ours.mul(ours.margin_ranking_loss(*scores, torch.ones(len(who)), margin=1.0), 2)

    def plain(users, items, bias, who, liked, other):
        users, items = dense_lightgcn(users, items)
        scores = (((users[who] + 0.5 * bias) * items[ids]).sum(1) for ids in (liked, other))
        return functional.margin_ranking_loss(*scores, torch.ones(len(who)), margin=1.0) * 2

    def losses_of(model):
        weights = [tensor(6, 3), tensor(8, 3, seed=1), tensor(3, seed=2)]
        optimizer, losses = torch.optim.SGD(weights, lr=0.5), []
        for step in range(12):
            optimizer.zero_grad()
            # Batches of two sizes make the shapes symbolic.
            loss = model(*weights, *(ids[step % 2 :] for ids in pairs))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    torch.compiler.reset()
    losses = losses_of(torch.compile(with_cuops, fullgraph=True, backend=backend))
    assert losses == pytest.approx(losses_of(plain))
    assert losses[-2] < losses[0] / 2
