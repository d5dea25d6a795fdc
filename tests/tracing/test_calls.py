"""How a fused function is declared and called, what it compiles, and what it refuses."""

import cProfile
import functools
import gc
import inspect
import math
import pickle
import pstats
import weakref

import numpy as np
import pytest

import cuops
from cuops.backends import get_backend
from cuops.graph.builder import MAX_NODES
from cuops.tracing.signature import MAX_OPERANDS
from tests.values import BF16, assert_same, random_values

F32 = np.dtype("f4")
X, Y = random_values(F32, (40, 64)), random_values(F32, (40, 64), seed=1)


@cuops.fuse
def axpy(a, x, y):
    """Return a * x + y."""
    return a * x + y


def functor_of(function, *args, **kwargs):
    return cuops.explain(function, *args, **kwargs).kernel.problem.functor


@pytest.mark.sanitize
def test_broadcast_expression(device):
    function = cuops.fuse(lambda x, scale, bias, y: cuops.relu(x * scale + bias) * 0.5 + y)
    scale, bias = X[:, :1].copy(), Y[0].copy()
    assert_same(device.call(function, X, scale, bias, Y), np.maximum(X * scale + bias, 0) * 0.5 + Y)


def test_one_launch_and_no_temporary(simulator, monkeypatch):
    x, y, out = map(get_backend("cuda").to_device, (X, Y, Y))
    monkeypatch.setattr("cupy.empty", None)
    assert axpy(2.0, x, y, out=out) is out
    assert [launch.name for launch in simulator.launches] == ["cuops_Fused_axpy_contiguous"]
    assert simulator.synchronizations == 0


def test_numbers_and_sizes_compile_nothing(simulator):
    to_device = get_backend("cuda").to_device
    axpy(2.0, to_device(X), to_device(Y))
    simulator.reset()
    result = axpy(-7.25, to_device(X[:33]), to_device(Y[:33]))
    assert simulator.compiled == []
    assert_same(get_backend("cuda").to_host(result), -7.25 * X[:33] + Y[:33])


def test_a_function_is_traced_once_for_each_kind_of_call():
    traces = []
    function = cuops.fuse(lambda x, number, flag: traces.append(flag) or (x + number if flag else x))
    for number, flag in ((1, True), (2, True), (3, False), (4, None), (5, "yes"), (6, True), (7, np.True_)):
        assert function(np.zeros(3), number, flag).tolist() == [number if flag else 0] * 3
    assert traces == [True, False, None, "yes", True]
    function.clear_cache()
    function(np.zeros(3), 1, True)
    assert len(traces) == 6


GAIN = 2


@cuops.fuse
def amplified(x):
    return x * GAIN


def test_a_changed_global_or_closure_variable_is_noticed(monkeypatch):
    offset = 1

    def body(x):
        return amplified(x) + offset

    for function in (cuops.fuse(body), functools.partial(cuops.tile.unary_map, body)):
        for gain, offset in ((2, 1), (3, 1), (3, 5)):
            monkeypatch.setitem(globals(), "GAIN", gain)
            assert function(np.ones(2)).tolist() == [gain + offset] * 2


def test_the_cache_drops_its_oldest_and_holds_no_array(monkeypatch):
    monkeypatch.setattr("cuops.runtime.calls.MAX_CACHED_PLANS", 3)
    traces = []
    function = cuops.fuse(lambda x: traces.append(len(x)) or x[1:] + 1)
    gc.disable()
    try:
        for count in range(3, 12):
            x = np.zeros(count)
            assert function(x).tolist() == [1] * (count - 1)
            reference = weakref.ref(x)
            del x
            assert reference() is None
    finally:
        gc.enable()
    for count in (9, 10, 11, 8):
        function(np.zeros(count))
    assert traces == [*range(3, 12), 8]


def test_decorator_forms_and_metadata():
    for decorated in (
        cuops.fuse(axpy.function),
        cuops.fuse()(axpy.function),
        cuops.fuse(kernel_name="k")(axpy.function),
    ):
        assert (decorated.__name__, decorated.__doc__) == ("axpy", "Return a * x + y.")
        assert list(inspect.signature(decorated).parameters) == ["a", "x", "y"]
        assert "Multiply" in functor_of(decorated, 2.0, X, Y).definition
    assert functor_of(decorated, 2.0, X, Y).name == "Fused_k"
    with pytest.raises(TypeError, match="fuse: the function must be callable, not 'name'"):
        cuops.fuse("name")
    with pytest.raises(TypeError, match="fuse: kernel_name must be a string, not 3"):
        cuops.fuse(kernel_name=3)(abs)


def test_pickling():
    assert pickle.loads(pickle.dumps(axpy)) is axpy
    copy = pickle.loads(pickle.dumps(cuops.fuse(cuops.negative, kernel_name="minus")))
    assert (copy.name, copy(np.ones(2)).tolist()) == ("minus", [-1, -1])


def test_keywords_defaults_and_nesting(device):
    @cuops.fuse
    def outer(x, *, y, gain=3, mode="plain"):
        inner = axpy(y=y, x=x, a=gain)
        return inner if mode == "plain" else -inner

    assert_same(device.call(outer, X, y=Y), 3 * X + Y)
    assert_same(device.call(outer, mode="negated", y=X, x=Y, gain=0.5), -(0.5 * Y + X))


def test_what_is_returned(device):
    @cuops.fuse
    def several(x, number):
        doubled = x * 2
        return doubled, x, doubled, x * 2, number + 1, None, x > 0

    x = device.array(X)
    doubled, same, again, equal, number, nothing, positive = several(x, 4)
    assert (same is x, again is doubled, equal is doubled, number, nothing) == (True, True, False, 5, None)
    assert_same(device.host(equal), X * 2)
    assert_same(device.host(positive), X > 0)


def test_results_keep_their_own_shapes(device):
    function = cuops.fuse(lambda x, row: (row * 2, x + row, x[0, 0] + 1))
    for actual, expected in zip(device.call(function, X, Y[0].copy()), (Y[0] * 2, X + Y[0], X[0, 0] + 1), strict=True):
        assert_same(actual, expected)


def test_out(device):
    function = cuops.fuse(lambda x, y: (x + y, x - y))
    x, y = device.array(X), device.array(Y)
    assert all(a is b for a, b in zip(function(x, y, out=(y, x)), (y, x), strict=True))
    assert_same(device.host(x), X - Y)
    assert_same(device.host(y), X + Y)
    total, _ = function(x, y, out=(None, x))
    assert_same(device.host(total), (X - Y) + (X + Y))


def test_a_parameter_named_out_is_the_functions_own():
    @cuops.fuse
    def accumulate(x, out):
        out += x

    out = np.ones(3)
    assert accumulate(np.ones(3), out=out) is None
    assert out.tolist() == [2] * 3


def test_empty_arrays_and_only_numbers(device):
    assert_same(device.call(axpy, 2, np.ones((0, 3)), np.ones(3)), np.ones((0, 3)))
    assert axpy(2, 3, 0.5) == 6.5


def test_arithmetic_among_numbers_is_pythons(device):
    function = cuops.fuse(lambda x, beta, step: x / (1 - beta**step))
    # In float32, 1 - beta would lose half its digits.
    assert_same(device.call(function, X, 0.9999, 1), X / (1 - 0.9999))
    with pytest.raises(ZeroDivisionError):
        device.call(cuops.fuse(lambda x, n: x * (1 / n)), X, 0)


def test_a_number_whose_type_depends_on_its_value():
    function = cuops.fuse(lambda x, n: x * 2**n)
    for n in (2, -1, 3, -2):
        assert_same(function(np.arange(3, dtype="i1"), n), np.arange(3, dtype="i1") * 2**n)


def test_promotion_and_casts_are_those_of_the_unfused_calls(device):
    def mixed(small, half, wide, scalar):
        return (
            (small + 1) * scalar,
            small / 3,
            (wide * 100).astype(small.dtype) // small,
            wide.astype(BF16) * wide,
            half * 0.1,
        )

    hosts = random_values(np.dtype("i1"), 99), random_values(np.dtype("f2"), 99), np.linspace(-1.2, 1.2, 99)
    with np.errstate(all="ignore"):
        for actual, expected in zip(
            device.call(cuops.fuse(mixed), *hosts, np.int16(3)), mixed(*hosts, np.int16(3)), strict=True
        ):
            assert_same(actual, expected)


def test_half_intermediates_stay_in_float32(device):
    x = np.array([60000, 3], "f2")
    assert_same(device.call(cuops.fuse(lambda x: x * x / x), x), x)


def test_every_operator():
    def operators(a, b, n):
        forward = a + b, a - b, a * b, a / b, a // b, a % b, a**b, a & b, a | b, a ^ b, a << b, a >> b
        reflected = 9 + b, 9 - b, n * b, 9 / b, n // b, 9 % b, n**b, 9 & b, 9 | b, n ^ b, 9 << b, n >> b
        return *forward, *reflected, a < b, a <= b, a > n, a <= 2, a == b, a != b, -a, +a, abs(a), ~a, a * (-n % 3 < 2)

    a, b = np.arange(-6, 6), np.arange(12) % 4 + 1
    for actual, expected in zip(cuops.fuse(operators)(a, b, 5), operators(a, b, 5), strict=True):
        assert_same(actual, expected)


def test_comparisons_with_integers_out_of_range():
    function, x = cuops.fuse(lambda x, n: (x < n, x == 256, x > -1)), np.array([0, 255], "u1")
    for n in (255, 300, -1, 2**70, 1):
        assert [part.tolist() for part in function(x, n)] == [[n > 0, n > 255], [False] * 2, [True] * 2]


def test_gated_and_channel_functions_take_any_expression(device):
    def layer(x, bias, weight):
        return cuops.silu_and_mul(cuops.add(x, bias)), cuops.prelu(x, cuops.multiply(weight, 2))

    hosts = random_values(F32, (2, 3, 8)), random_values(F32, 8), random_values(F32, 3)
    for actual, expected in zip(device.call(cuops.fuse(layer), *hosts), device.call(layer, *hosts), strict=True):
        assert_same(actual, expected)


def test_common_subexpressions_are_computed_once_and_dead_ones_never():
    def repeats(x, n):
        cuops.sin(x)
        return cuops.exp(x * (1 - n)) + cuops.exp(x * (1 - n)), cuops.exp(x * (1 - n))

    source = functor_of(cuops.fuse(repeats), X, 0.5).definition
    assert (source.count("Exp{}"), source.count("Multiply{}"), source.count("Sin{}")) == (1, 1, 0)


def test_the_cost_class_follows_the_expression():
    functions = (lambda x: x**2 + 1, lambda x: cuops.exp(x) + 1, lambda x: x**x + 1)
    plans = (cuops.explain(cuops.fuse(function), X) for function in functions)
    assert [plan.kernel.tuning_key(plan.device).cost for plan in plans] == ["light", "medium", "heavy"]


def test_tuning(tuning_folders, monkeypatch):
    monkeypatch.setattr("cuops.autotune.on_request.SECONDS_PER_OP", 0.1)
    assert_same(cuops.fuse(axpy.function, tune=True)(2.0, X, Y), 2 * X + Y)
    assert cuops.explain(axpy, 2.0, X, Y).source == "user"


def test_names_and_constants_stay_data(device):
    name = 'x"); */ }\n#error é\\'
    function = cuops.fuse(
        lambda **arrays: (arrays[name] * -0.0, arrays[name] + math.inf, arrays[name] * math.nan), kernel_name=name
    )
    for actual, expected in zip(device.call(function, **{name: np.ones(2)}), (-0.0, math.inf, math.nan), strict=True):
        assert_same(actual, np.full(2, expected))
    functor = functor_of(function, **{name: np.ones(2)})
    assert functor.name == "Fused_x_error"
    assert not set(functor.definition) & set('"#\\é*')


def test_thirty_arrays(device):
    arrays = [random_values(F32, 2100, seed) for seed in range(30)]
    assert_same(device.call(cuops.fuse(lambda *arrays: sum(arrays)), *arrays), sum(arrays))


@pytest.mark.slow
def test_the_most_operands(device):
    arrays = [random_values(F32, (3, 40), seed)[:, ::2].copy() for seed in range(MAX_OPERANDS - 1)]
    assert_same(device.call(cuops.fuse(lambda *arrays: sum(arrays)), *arrays), sum(arrays))


def chain(length):
    def function(x):
        for _ in range(length):
            x = x * x
        return x

    return cuops.fuse(function)


def test_limits():
    with pytest.raises(ValueError, match=f"function: more than {MAX_NODES} operations"):
        chain(10**12)(X)
    with pytest.raises(ValueError, match=f"more than {MAX_OPERANDS} arrays"):
        cuops.fuse(lambda *arrays: sum(arrays))(*[X] * (MAX_OPERANDS + 1))
    with pytest.raises(ValueError, match=f"more than {MAX_OPERANDS} arrays"):
        cuops.fuse(lambda x: tuple(x + n for n in range(MAX_OPERANDS)))(X)


def test_tracing_takes_linear_work():
    """Each step uses the last twice, so that a walk of the tree would never end."""

    def calls(length):
        with cProfile.Profile() as profile:
            cuops.explain(chain(length), X)
        return pstats.Stats(profile).total_calls

    assert calls(4000) < 4.2 * calls(1000)


def assign(target, index, value):
    target[index] = value


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, n: x if x > 0 else -x, "cannot branch on an array or a number.*cuops.where"),
        (lambda x, n: x if n > 0 else -x, "cannot branch"),
        (lambda x, n: max(x, 0), "cannot branch"),
        (lambda x, n: x * math.sqrt(n), "is not known while a function is fused"),
        (lambda x, n: x * len(range(n)), "is not known"),
        (lambda x, n: x * (n in {1, 2}), "is not known"),
        (lambda x, n: x[:n], "is not known"),
        (lambda x, n: np.asarray_chkfinite(x), "is not known"),
        (lambda x, n: assign(Y, ..., x), "is not known"),
        (lambda x, n: x[x > 0], "length of x.mask. is not known.*elementwise"),
        (lambda x, n: assign(x, x > 0, x), "length of x.mask. is not known.*cuops.where"),
        (lambda x, n: x[0.5], "index"),
        (lambda x, n: x.tolist(), "'tolist' cannot be used in a fused function"),
        (lambda x, n: setattr(x, "shape", -1), "'shape' of an array cannot be set"),
        (lambda x, n: assign(x.imag, ..., 1), "float32 has no imaginary part to set"),
        (lambda x, n: np.median(x), "median cannot be fused"),
        (lambda x, n: np.add.reduceat(x, [0]), "add.reduceat cannot be fused"),
        (lambda x, n: x + Y, "add: x2 is an array from outside the fused function.*pass it as an argument"),
        (lambda x, n: np.add(x, 1, out=Y), "out is an array from outside"),
        (lambda x, n: Y, "the result is an array from outside"),
        (lambda x, n: {"a": print}, "returns arrays and numbers, or tuples.*not a builtin"),
        (lambda x, n: x & 1, "bitwise_and: not defined for x1 of float32"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_cannot_be_traced_is_refused(body, message):
    @cuops.fuse
    def function(x, n):
        x += 1
        return body(x, n)

    x = X.copy()
    with pytest.raises(TypeError, match=message):
        function(x, 2)
    assert_same(x, X)


def test_a_value_that_escapes_is_refused():
    kept = []
    cuops.fuse(lambda x: kept.append(x + 1))(X)
    with pytest.raises(TypeError, match="is used after it returned"):
        cuops.exp(kept[0])
    with pytest.raises(TypeError, match="comes from inside another call"):
        cuops.fuse(lambda x: x + kept[0])(X)


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (TypeError, "axpy: y must be a CuPy array, a NumPy array or a number, not set", {"y": {1}}),
        (ValueError, r"add: shapes do not broadcast together: x1 \(4,\), x2 \(3,\)", {"y": np.ones(3, "u1")}),
        (OverflowError, "multiply: x1 is 300, which is out of range for uint8", {"a": 300}),
        (TypeError, "axpy: cannot cast the result from float64 to out of uint8", {"a": 0.5}),
        (ValueError, r"axpy: out has shape \(4,\), but the result has shape \(2, 4\)", {"y": np.ones((2, 4), "u1")}),
        (ValueError, r"axpy: out must hold 1 array\(s\), not 2", {"out": (None, None)}),
        (TypeError, "axpy: out must be an array, not a scalar", {"out": 3}),
        (TypeError, "unexpected keyword argument 'z'", {"z": 1}),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_call_leaves_out_alone(error, message, change):
    x, out = np.arange(4, dtype="u1"), np.full(4, 9, "u1")
    with pytest.raises(error, match=message):
        axpy(**{"a": 2, "x": x, "y": x, "out": out, **change})
    assert out.tolist() == [9] * 4


@pytest.mark.only_on("simulator", "cuda")
def test_numpy_and_cupy_arrays_do_not_mix(device):
    with pytest.raises(TypeError, match=r"axpy: x is a CuPy array on GPU \d+ but y is a NumPy array"):
        axpy(2, device.array(X), Y)
