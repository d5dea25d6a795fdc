import runpy

import pytest

from tests.closeness import cases
from tests.processes import ROOT
from tests.torch.checks import ours, tensor, torch

IDS, OFFSETS = torch.tensor([[4, 0, 1], [4, 4, 2]]), torch.tensor([0, 2, 2, 6])
SIGNS, WEIGHT = tensor(2, 3, seed=2).detach().sign(), tensor(5, low=1).detach()
# A class's name, its arguments and options, and the inputs.
MODULES = {
    "layer norm over two axes": ("LayerNorm", [(3, 4)], {"bias": False}, [tensor(2, 3, 4)]),
    "padded embedding": ("Embedding", [5, 3], {"padding_idx": -1}, [IDS]),
    "rms norm": ("RMSNorm", [4], {}, [tensor(2, 4).detach() * 1e-8]),
    "bare layer norm": ("LayerNorm", [4], {"elementwise_affine": False}, [tensor(2, 4)]),
    "renormed embedding": ("Embedding", [5, 3], {"max_norm": 0.5}, [IDS]),
    "bags in rows": ("EmbeddingBag", [5, 3], {}, [IDS]),
    "weighted bags": (
        "EmbeddingBag",
        [5, 3],
        {"mode": "sum", "include_last_offset": True},
        [IDS.flatten(), OFFSETS, tensor(6)],
    ),
    "largest of bags": ("EmbeddingBag", [5, 3], {"mode": "max"}, [IDS.flatten(), OFFSETS]),
    "classes of pixels": ("CrossEntropyLoss", [WEIGHT], {"ignore_index": 1}, [tensor(2, 5, 3), IDS]),
    "shares of pixels": (
        "CrossEntropyLoss",
        [WEIGHT],
        {"reduction": "none"},
        [tensor(2, 5, 3), tensor(2, 5, 3, low=0)],
    ),
    "one example": ("CrossEntropyLoss", [], {}, [tensor(5), IDS[0, 0]]),
    "ranking": ("MarginRankingLoss", [0.5], {}, [tensor(2, 3), tensor(2, 3, seed=1), SIGNS]),
    "hinge": ("HingeEmbeddingLoss", [], {"reduction": "sum"}, [tensor(2, 3), SIGNS]),
    "multi-margin": ("MultiMarginLoss", [2, 0.5, WEIGHT], {}, [tensor(3, 5), IDS[0]]),
}


@pytest.mark.parametrize("case", cases([*MODULES][:2], [*MODULES][2:]))
def test_a_module_takes_pytorchs_state_and_gives_its_results(case):
    name, arguments, options, inputs = MODULES[case]
    module, twin = (getattr(nn, name)(*arguments, **options).double() for nn in (ours.nn, torch.nn))
    for parameter in twin.parameters():
        torch.nn.init.normal_(parameter)
    module.load_state_dict(twin.state_dict())

    def results_of(layer):
        result, leaves = layer(*inputs), [*layer.parameters(), *(x for x in inputs if x.requires_grad)]
        return result, torch.autograd.grad(result, leaves, tensor(*result.shape, seed=9)), layer.state_dict()

    torch.testing.assert_close(results_of(module), results_of(twin))


@pytest.mark.slow
def test_the_default_epsilon_for_16_bits():
    x = torch.full((1, 4), 1e-3, dtype=torch.bfloat16)
    torch.testing.assert_close(*(nn.RMSNorm(4, dtype=x.dtype)(x) for nn in (ours.nn, torch.nn)))


@pytest.mark.slow
def test_the_two_tower_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "two_tower.py"))["main"]()
    first, last = (float(word.strip(",")) for word in capsys.readouterr().out.split()[4:7:2])
    assert last < 0.6 * first
