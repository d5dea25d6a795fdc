"""Rules for cuops' activations, norms and losses. Each is followed as its formula."""

import inspect
import math

import numpy as np

from cuops.grad.maps import special, where
from cuops.grad.memory import Value, library_of
from cuops.grad.stores import as_array, scattered, store
from cuops.grad.table import rule
from cuops.grad.tape import Function, plain

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _sigmoid(x: Value) -> Value:
    return np.exp(-np.logaddexp(0, -x))


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * special("ndtr", x)


def _elu(x: Value, alpha: Value = 1.0) -> Value:
    return where(x > 0, x, alpha * np.expm1(where(x > 0, 0, x)))


def _clamped(x: Value, min_val: Value = -1.0, max_val: Value = 1.0) -> Value:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def _halves(x: Value) -> tuple[Value, Value]:
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


def _log_sum_exp(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
    most = np.max(plain(a), axis, keepdims=True)
    most = np.where(np.isfinite(most), most, 0)
    result = np.log(np.sum(np.exp(a - most), axis, keepdims=True)) + most
    return result if keepdims else np.squeeze(result, axis)[()]


def _log_softmax(x: Value, axis: Value = -1) -> Value:
    x = x - np.max(plain(x), axis, keepdims=True)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))


def _rms_norm(x: Value, weight: Value = None, *, eps: float = 1e-6) -> Value:
    scaled = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)
    return scaled if weight is None else (scaled * weight).astype(scaled.dtype, copy=False)


def _layer_norm(x: Value, weight: Value = None, bias: Value = None, *, eps: float = 1e-5) -> Value:
    scaled = _rms_norm(x - x.mean(-1, keepdims=True), weight, eps=eps)
    return scaled if bias is None else (scaled + bias).astype(scaled.dtype, copy=False)


def _relu(x: Value) -> Value:
    return where(x <= 0, 0, x)


def _reduced(each: Value, reduction: str, count: Value = None) -> Value:
    return (
        each
        if reduction == "none"
        else each.sum() / (1 if reduction == "sum" else each.size if count is None else count)
    )


def _cross_entropy(
    logits: Value,
    target: Value,
    *,
    weight: Value = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    check: bool = True,
) -> Value:
    weight = np.ones_like(logits, shape=logits.shape[-1]) if weight is None else weight
    each, count = -_log_softmax(logits) * weight, None
    if target.dtype.kind == "f":
        total, is_counted = (where(np.isinf(each) & (target == 0), 0, each) * target).sum(-1), True
    else:
        is_counted = target != ignore_index
        classes = np.where(is_counted, target, 0)
        total = np.take_along_axis(each, classes[..., None], -1)[..., 0]
        count = where(is_counted, weight[classes], 0).sum()
    if label_smoothing:
        total = (1 - label_smoothing) * total + label_smoothing * each.mean(-1)
    return _reduced(where(is_counted, total, 0), reduction, count)


def _multi_margin_loss(
    x: Value,
    target: Value,
    *,
    p: int = 1,
    margin: float = 1.0,
    weight: Value = None,
    reduction: str = "mean",
    check: bool = True,
) -> Value:
    is_target = library_of(x).arange(x.shape[-1]) == target[..., None]
    each = where(is_target, 0, _relu(margin - np.take_along_axis(x, target[..., None], -1) + x) ** p).mean(-1)
    return _reduced(each if weight is None else each * weight[target], reduction)


def _bags(
    table: Value, indices: Value, offsets: Value, *, mode: str = "sum", weights: Value = None, check: bool = True
) -> Value:
    bags = np.searchsorted(offsets, library_of(table).arange(len(indices)), "right") - 1
    rows = table[indices] if weights is None else table[indices] * weights[:, None]
    sums, lengths = (scattered(part, bags, (len(offsets), part.shape[1])) for part in (rows, np.ones_like(rows[:, :1])))
    return sums if mode == "sum" else sums / np.maximum(lengths, 1)


def _softmax_topk(logits: Value, k: int) -> Value:
    indices = np.argsort(-plain(logits), -1, kind="stable")[..., :k]
    return np.take_along_axis(np.exp(_log_softmax(logits)), indices, -1), indices


_FORMULAS: dict[str, Function] = {
    "relu": _relu,
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, negative_slope * x),
    "prelu": lambda x, weight: where(x > 0, x, x * (weight[:, *[None] * (x.ndim - 2)] if weight.ndim == 1 else weight)),
    "elu": _elu,
    "selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "gelu": _gelu,
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x, beta=1.0, threshold=20.0: where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta),
    "hardtanh": _clamped,
    "hardsigmoid": lambda x: _clamped(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * _clamped(x / 6 + 0.5, 0, 1),
    "silu_and_mul": lambda x: math.prod([_sigmoid(_halves(x)[0]), *_halves(x)]),
    "gelu_and_mul": lambda x, approximate="none": _gelu(_halves(x)[0], approximate) * _halves(x)[1],
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "masked_fill": lambda x, mask, value: where(mask, value, x).astype(x.dtype, copy=False),
    "sub": lambda x1, x2, alpha=1: x1 - alpha * x2,
    "div": lambda x1, x2, rounding_mode=None: {None: np.positive, "trunc": np.trunc, "floor": np.floor}[rounding_mode](
        x1 / x2
    ),
    "logsumexp": _log_sum_exp,
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis=-1: np.exp(_log_softmax(x, axis)),
    "softmax_topk": _softmax_topk,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "cross_entropy": _cross_entropy,
    "multi_margin_loss": _multi_margin_loss,
    "margin_ranking_loss": lambda x1, x2, y, margin=0.0, reduction="mean": _reduced(
        _relu(margin - y * (x1 - x2)), reduction
    ),
    "hinge_embedding_loss": lambda x, y, margin=1.0, reduction="mean": _reduced(
        where(plain(y) > 0, x, _relu(margin - x)), reduction
    ),
    "embedding_bag": _bags,
    "segment_sum": lambda values, segment_ids, num_segments, check=True: scattered(
        values, segment_ids, (num_segments, *values.shape[1:])
    ),
}


def _register(name: str, formula: Function) -> None:
    def by_formula(f: Function, /, *args: Value, **options: Value) -> Value:
        if "check" in signature.parameters:
            # The function itself checks the indices, with its own errors.
            f(*map(plain, args), **{option: plain(value) for option, value in options.items()} | {"check": True})
        return formula(*args, **options)

    signature = inspect.signature(formula)
    first = inspect.Parameter("f", inspect.Parameter.POSITIONAL_ONLY)
    by_formula.__dict__["__signature__"] = signature.replace(parameters=[first, *signature.parameters.values()])
    rule(name)(by_formula)


for _name, _formula in _FORMULAS.items():
    _register(_name, _formula)


@rule("special.softmax special.log_softmax special.logsumexp")
def _in_scipy(f: Function, /, x: Value, axis: Value = None, **options: Value) -> Value:
    if set(options) - {"keepdims"} or np.iscomplexobj(x):
        return NotImplemented
    return _FORMULAS[f.__name__](as_array(x), axis, **options)


@rule("index_add")
def _index_add(f: Function, /, x: Value, indices: Value, values: Value, axis: int = 0, *, check: bool = True) -> Value:
    f(np.zeros_like(plain(x)), indices, plain(values), axis)
    store(x, (*[slice(None)] * (axis % x.ndim), indices), values, adds=True)
    return x
