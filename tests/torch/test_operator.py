"""Every operator in each of PyTorch's modes: it gives PyTorch's result, or a clear error."""

import functools
import io
import warnings

import pytest

import cuops
from tests.closeness import cases
from tests.torch.checks import assert_same_gradients, assert_sound, ours, tensor, torch
from tests.torch.test_embedding import GRAPH, dense_lightgcn

F, partial = torch.nn.functional, functools.partial
X, ROW, SIGNS = tensor(3, 4).detach() * 2, tensor(4, seed=1), tensor(3, 4, seed=2).detach().sign()
POSITIVE, CLASSES = (tensor(4, 3, low=0.5).T, tensor(4, low=0.5, seed=1)), torch.tensor([3, 0, 2])
IDS, OFFSETS, WEIGHT = torch.tensor([2, 0, 2, 1]), torch.tensor([0, 3, 3]), tensor(4, low=1).detach()


def twins(name, *arguments, theirs=None, **options):
    return partial(getattr(ours, name), **options), partial(theirs or getattr(F, name), **options), arguments


def with_options(function, **fixed):
    return lambda *arguments: function(
        *arguments,
        **{
            name: option.to(arguments[0].dtype) if torch.is_tensor(option) else option for name, option in fixed.items()
        },
    )


def gated(activation):
    return lambda x, **options: activation(x[..., :2], **options) * x[..., 2:]


# By name: our function, PyTorch's, and the arguments. All floats among those are differentiated.
CALLS = {
    "add": twins("add", *POSITIVE, theirs=torch.add, alpha=2.5),
    **{name: twins(name, *POSITIVE, theirs=getattr(torch, name)) for name in ("sub", "mul", "div", "remainder", "pow")},
    **{name: twins(name, *POSITIVE, theirs=getattr(torch, name)) for name in ("maximum", "minimum")},
    **{mode: twins("div", *POSITIVE, theirs=torch.div, rounding_mode=mode) for mode in ("trunc", "floor")},
    "lerp by a number": twins("lerp", *POSITIVE, theirs=torch.lerp, weight=0.3),
    "lerp": twins("lerp", X, ROW, tensor(3, 1), theirs=torch.lerp),
    **{
        name: twins(name, X) for name in ("relu", "sigmoid", "silu", "mish", "selu", "hardsigmoid", "hardswish", "gelu")
    },
    "gelu by tanh": twins("gelu", X, approximate="tanh"),
    "elu": twins("elu", X, alpha=0.5),
    "leaky_relu": twins("leaky_relu", X, negative_slope=0.2),
    "hardtanh": twins("hardtanh", X, max_val=2),
    "softplus": twins("softplus", X, beta=2, threshold=5),
    "prelu": twins("prelu", tensor(2, 4, 3), ROW),
    "silu_and_mul": twins("silu_and_mul", X, theirs=gated(F.silu)),
    "gelu_and_mul": twins("gelu_and_mul", X, theirs=gated(F.gelu), approximate="tanh"),
    "softmax": twins("softmax", X, dim=0),
    "log_softmax": twins("log_softmax", X, dim=-1),
    "layer_norm": (ours.layer_norm, lambda x, *factors: F.layer_norm(x, (4,), *factors), (X, ROW, WEIGHT)),
    "rms_norm": (ours.rms_norm, lambda x, weight: F.rms_norm(x, (4,), weight, 1e-6), (X, ROW)),
    "margin_ranking_loss": twins("margin_ranking_loss", X, tensor(3, 1, seed=3), SIGNS, margin=0.5),
    "hinge_embedding_loss": twins("hinge_embedding_loss", X, SIGNS.long(), margin=0.5, reduction="none"),
    "multi_margin_loss": (
        *(with_options(module.multi_margin_loss, p=2, weight=WEIGHT, reduction="sum") for module in (ours, F)),
        (X, CLASSES),
    ),
    "cross_entropy": (
        *(
            with_options(module.cross_entropy, weight=WEIGHT, ignore_index=0, label_smoothing=0.1)
            for module in (ours, F)
        ),
        (X, CLASSES),
    ),
    "cross_entropy of probabilities": twins("cross_entropy", X, X.flip(0).softmax(1), label_smoothing=0.1),
    "embedding_lookup": (ours.embedding_lookup, lambda table, ids: F.embedding(ids, table), (X, IDS.reshape(2, 2))),
    "embedding_bag": (
        partial(ours.embedding_bag, mode="mean"),
        lambda table, ids, offsets: F.embedding_bag(ids, table, offsets),
        (X, IDS, OFFSETS),
    ),
    "embedding_bag with weights": (
        lambda table, weights: ours.embedding_bag(table, IDS, OFFSETS, weights=weights),
        lambda table, weights: F.embedding_bag(IDS, table, OFFSETS, mode="sum", per_sample_weights=weights),
        (X, ROW),
    ),
    "segment_sum": (
        partial(ours.segment_sum, num_segments=5),
        lambda values, ids: values.new_zeros(5, 4).index_add(0, ids, values),
        (X, IDS[:3]),
    ),
    "lightgcn_embed": (
        lambda *tables: torch.cat(ours.lightgcn_embed(GRAPH, *tables, 2)),
        lambda *tables: torch.cat(dense_lightgcn(*tables)),
        (tensor(6, 3), tensor(8, 3, seed=1)),
    ),
}
QUICK = ["mul", "cross_entropy"]
each_call = pytest.mark.parametrize("name", cases(QUICK, [name for name in CALLS if name not in QUICK]))


def call_of(name, dtype=torch.float64):
    function, theirs, arguments = CALLS[name]
    fresh = [
        argument.detach().to(dtype).requires_grad_() if argument.is_floating_point() else argument
        for argument in arguments
    ]
    return function, theirs, fresh


def test_the_table_has_every_function():
    called = {getattr(function, "func", function) for function, _, _ in CALLS.values()}
    missing = {name for name in ours.__all__ if getattr(ours, name) not in called and name not in CALLS}
    assert missing == {"function", "nn", "floor_divide"}, "the last is the division that rounds down"


@each_call
def test_opcheck_gradcheck_and_second_derivatives(name):
    function, theirs, arguments = call_of(name)
    assert_sound(function, *arguments)
    assert_same_gradients(function, theirs, *arguments)
    assert torch.autograd.gradgradcheck(function, arguments)


@each_call
def test_checkpointing(name):
    function, theirs, arguments = call_of(name)
    assert_same_gradients(partial(torch.utils.checkpoint.checkpoint, function, use_reentrant=False), theirs, *arguments)


@each_call
@pytest.mark.parametrize("dtype", cases([torch.bfloat16], [torch.float32]))
def test_autocast(name, dtype):
    function, theirs, arguments = call_of(name, torch.float32 if name == "lightgcn_embed" else dtype)
    with torch.autocast("cpu"):
        result, expected = function(*arguments), theirs(*arguments)
    # PyTorch has no LightGCN, and the matrix product that stands for it is lowered.
    assert result.dtype == expected.dtype or name == "lightgcn_embed"
    torch.testing.assert_close(result.float(), expected.float(), rtol=0.03, atol=0.03)
    result.sum().backward()
    assert arguments[0].grad.dtype == arguments[0].dtype


@each_call
def test_function_transforms(name):
    function, theirs, (first, *rest) = call_of(name)
    ours_of, theirs_of = (lambda x, call=call: call(x, *rest) for call in (function, theirs))
    torch.testing.assert_close(torch.func.jacrev(ours_of)(first), torch.autograd.functional.jacobian(theirs_of, first))
    batch = torch.stack((first, first + 0.25), 1)
    torch.testing.assert_close(torch.vmap(ours_of, 1)(batch), torch.stack([*map(theirs_of, batch.unbind(1))]))
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jacfwd(ours_of)(first)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward mode"):
        ours_of(torch.autograd.forward_ad.make_dual(first.detach(), torch.ones_like(first)))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


@each_call
def test_export_and_compile(name):
    function, theirs, arguments = call_of(name)
    torch.export.save(torch.export.export(Calling(function), tuple(arguments)), file := io.BytesIO())
    exported = torch.export.load(file).module()
    assert_same_gradients(exported, theirs, *arguments)
    with pytest.raises(NotImplementedError, match="inside a compiled or exported graph"):
        torch.func.jvp(lambda x: exported(x, *arguments[1:]), (arguments[0],), (arguments[0],))
    torch.compiler.reset()
    assert_same_gradients(torch.compile(function, fullgraph=True, backend="aot_eager"), theirs, *arguments)


@pytest.mark.slow
def test_forward_mode_is_refused_under_compile_too():
    with pytest.raises(Exception, match=r"cuops\.torch\.multiply"):
        torch.compile(torch.func.jacfwd(lambda x: ours.mul(x, x)), backend="aot_eager")(torch.ones(2))


def test_a_loss_that_is_past_16_bits_under_autocast():
    x1, x2 = (torch.tensor([number], dtype=torch.float16) for number in (-30000, 40000))
    with torch.autocast("cpu", torch.float16):
        assert ours.margin_ranking_loss(x1, x2, torch.ones(1)).item() == 70000


@pytest.mark.parametrize(("exponent", "expected"), [(1, [1, 0, 0]), (0, [0, 0, 0]), (2.0, [0, 2, 0])])
def test_derivatives_of_a_power_at_zero(exponent, expected):
    x = torch.zeros((), requires_grad=True)
    value = ours.pow(x, exponent)
    assert [(value := torch.autograd.grad(value, x, create_graph=True)[0]).item() for _ in expected] == expected


def test_ranks_that_differ_in_a_pairwise_loss():
    with pytest.warns(UserWarning, match=r"ranks differ \(x1 is \(2, 1\).*broadcast to \(2, 2\)"):
        assert ours.margin_ranking_loss(torch.tensor([[1.0], [4]]), torch.tensor([0.0, 3]), torch.ones(2)) == 0.5
    with warnings.catch_warnings(action="error"):
        ours.hinge_embedding_loss(X, torch.ones(()))


def test_a_gradient_that_does_not_exist_is_refused():
    with pytest.raises(NotImplementedError, match="no gradient for weight"):
        ours.cross_entropy(X, CLASSES, weight=ROW).backward()
    with pytest.raises(IndexError, match="5"):
        ours.multi_margin_loss(tensor(1, 5), torch.tensor([5]))


def test_plain_functions_refuse_only_where_a_derivative_would_be_lost():
    parameter = torch.nn.Parameter(torch.tensor([1.0, 2]))
    with torch.no_grad():
        assert cuops.add(parameter, 1, out=parameter).tolist() == [2, 3]
        with pytest.raises(TypeError, match="has a tangent"):
            torch.func.jvp(cuops.exp, (parameter,), (parameter,))
    with pytest.raises(TypeError, match="requires grad"):
        cuops.add(parameter, 1)
    with pytest.raises(TypeError, match=r"inside a transform of torch\.func"):
        torch.vmap(cuops.exp)(X)
