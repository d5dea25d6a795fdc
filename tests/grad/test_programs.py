"""Whole programs: stores, aliases, side effects, nesting, checkpoints, and ways to lose a gradient."""

import contextlib
import copy
import ctypes
import functools
import heapq
import logging
import math
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import cuops
from cuops.grad import fusing, tape
from cuops.jit.recorder import Recorder
from cuops.jit.report import report_of
from tests.grad.differences import assert_matches_differences, host, on_both_libraries

pytestmark = on_both_libraries
X = np.array([0.3, -0.7, 1.1, 0.5])

WHOLE = st.sampled_from(["x", "y", "z", "w", "state.u", "x[::-1]", "y[I]", "xp.roll(z, 1)", "m.ravel()", "C"])
HALF = st.tuples(WHOLE, st.sampled_from(["[:3]", "[3:]", "[::2]", "[2:5]", "[I[:3]]"])).map("".join)
ONE = st.tuples(WHOLE, st.sampled_from(["[0]", "[4]", "[i]", ".mean()"])).map("".join)
ARRAYS = st.sampled_from(["x", "y", "z", "w", "state.u"])


def formulas(terms):
    forms = ["{}", "xp.sin({} * {})", "0.5 * {} - 0.4 * {}", "xp.tanh({}) * {}", "{} / (2 + {} ** 2)", "0.3"]
    return st.builds(str.format, st.sampled_from(forms), terms, terms | ONE)


STORES = st.sampled_from(["=", "+=", "-=", "*="])
STATEMENTS = st.one_of(
    st.builds("{} = {} + 0 * C".format, ARRAYS, formulas(WHOLE)),
    st.builds("{} = {}{}".format, ARRAYS, ARRAYS, st.sampled_from(["", "[::-1]", ".copy()"])),
    st.builds("{} = xp.zeros(6)".format, ARRAYS),
    st.builds("{}[...] {} +({})".format, ARRAYS, STORES, formulas(WHOLE)),
    st.builds("{}{} {} +({})".format, ARRAYS, st.sampled_from(["[:3]", "[1::2]", "[J]"]), STORES, formulas(HALF)),
    st.builds("{}[i] {} {}".format, ARRAYS, STORES, formulas(ONE)),
    st.builds("{}[C > 0.4] {} {}".format, ARRAYS, STORES, formulas(ONE)),
    st.builds("{0} *= xp.cos({1})".format, ARRAYS, WHOLE),
    st.builds("m[:, 1] = xp.sin(m.T[1:, 0] + {})".format, ONE),
    st.builds("xp.sin(+{}, out={})".format, WHOLE, ARRAYS),
    st.builds("if {} > 0.123: x, y = y, x".format, ONE),
    st.just("C[i] += 0.25"),
)
BLOCKS = st.lists(st.tuples(st.integers(1, 3), st.lists(STATEMENTS, min_size=1, max_size=4)), min_size=1, max_size=3)


class State:
    pass


def check_random_program(xp, blocks, is_checkpointed):
    lines = ["def program(x, y):", "    z, w, state = xp.zeros(6), xp.ones(6), State()"]
    lines += ["    state.u, m, C = xp.full(6, 0.5), z.reshape(2, 3), xp.linspace(0.1, 0.9, 6)"]
    for rounds, statements in blocks:
        lines += [f"    for i in range({rounds}):", *(f"        {statement}" for statement in statements)]
    scope = {"xp": xp, "State": State, "I": xp.asarray([1, 1, 0, 5, 3, 1]), "J": xp.asarray([4, 0, 2])}
    exec("\n".join([*lines, "    return x, y, z, w, state.u, m"]), scope)
    with pytest.MonkeyPatch.context() as patch:
        if is_checkpointed:
            patch.setattr(tape, "LEAST_BYTES", 0)
            patch.setattr(tape, "KEPT_ARRAYS", 0)
        assert_matches_differences(xp, scope["program"], *np.random.default_rng(0).uniform(-1, 1, (2, 6)))


def test_random_programs(xp):
    @settings(max_examples=40 if xp is np else 3)
    @given(BLOCKS, st.booleans())
    def check(blocks, is_checkpointed):
        check_random_program(xp, blocks, is_checkpointed)

    check()


@pytest.mark.slow
@settings(max_examples=40)
@given(BLOCKS, st.booleans())
def test_random_programs_through_the_recorder(recorded, blocks, is_checkpointed):
    check_random_program(np, blocks, is_checkpointed)


def test_buffers_that_are_overwritten_before_the_backward_pass(xp):
    def powers(x):
        s, t = x * 1, xp.empty(4)
        for _ in range(3):
            t[...] = s * x
            s[...] = t
        total = s.sum()
        s *= 0
        return total

    assert cuops.grad(powers)(xp.asarray([1, 0.5, -1, 0])).tolist() == [4, 0.5, -4, 0]


def test_of_repeated_stores_one_has_the_gradient(xp):
    def stored(x):
        z = xp.zeros(2)
        z[xp.asarray([1, 1, 0, 1])] = x
        return z.sum()

    value, gradient = cuops.value_and_grad(stored)(x := xp.asarray(X))
    assert sorted(gradient.tolist()) == [0, 0, 1, 1]
    assert float(value) == pytest.approx(float(gradient @ x))


class Plate:
    __slots__ = ("__dict__", "last")

    def __init__(self, xp):
        self.heat, self.history = xp.zeros(4), []

    @property
    def energy(self):
        return (self.heat**2).sum()

    def advance(self, source):
        self.heat += source
        self.last, self.doubled, self.pair = source.sum(), 2 * self.heat, (source[0], 1)
        self.history.append(self.heat[1:])
        return self.energy


def test_a_call_leaves_ordinary_arrays_behind(xp):
    plate = Plate(xp)
    heat, x = plate.heat, xp.asarray(X)
    np.testing.assert_allclose(host(cuops.grad(plate.advance)(x)), 2 * X)
    assert plate.heat is heat
    assert heat.tolist() == X.tolist()
    assert [type(part) for part in (plate.doubled, *plate.history)] == [xp.ndarray] * 2
    assert type(plate.last) is type(plate.pair[0]) is type(x.sum())
    assert xp.may_share_memory(plate.history[0], heat)


def test_an_error_leaves_what_was_stored():
    z = np.zeros(4)

    def failing(x):
        z[1:] = x[1:]
        x[0] = 5
        raise KeyError("stop")

    with pytest.raises(KeyError):
        cuops.grad(failing)(x := X.copy())
    assert (z.tolist(), x[0]) == ([0, *X[1:]], 5)


@pytest.mark.parametrize("least", [0, 100])
def test_an_argument_is_a_constant_under_another_name(least, monkeypatch):
    monkeypatch.setattr(fusing, "LEAST_ELEMENTS", least)
    assert cuops.grad(lambda y: (y * X).sum())(X).tolist() == X.tolist()

    def through_both(y, same):
        y *= 2
        return (y * same).sum()

    def through_the_other(y, same):
        same *= 2
        return (y * same).sum()

    for function in (through_both, through_the_other):
        with pytest.raises(cuops.GradientError, match="another name"):
            cuops.grad(function)(x := X.copy(), x)
        with pytest.raises(cuops.GradientError, match="another name"):
            cuops.grad(function, (0, 1))(x := X.copy(), x)
    with pytest.raises(cuops.GradientError, match="another name"):
        cuops.grad(lambda x: cuops.grad(through_both)(x, x).sum())(X.copy())


class Refilling:
    def __init__(self, array):
        self.array, self.rounds = array, (array.fill(7) for _ in range(1))

    def __bool__(self):
        self.array[:] = 7
        return True


WRITES = [
    "c[:] = 7; c *= 7; c[::-1][:2] += 7; c.fill(7); c.sort(); c.flat = 7; c.flat[0] = 7; c.real = 7; c.shape = 2, 2",
    "np.copyto(c, 7); np.sin(c, c); np.sin(c, out=c); np.add.at(c, 0, 7); np.cumsum(c, 0, None, c); c[:] = x",
    "np.random.default_rng(0).shuffle(c); early[0] = 7.0; list(other.rounds); next(other.rounds); bool(other)",
    "[0 for _ in zipped]; 1 if other else 0; cuops.fill(c, 7); in_a_thread(c.fill, 7); x *= 7; np.fft.fft(x); pass",
]


@pytest.mark.parametrize("writes", WRITES)
def test_an_array_that_was_read_is_written_later(writes, recorded):
    """Large arrays are not copied when they are read."""
    for write in writes.split("; "):
        c, scope = X.copy(), dict(globals())
        scope |= {"c": c, "early": memoryview(c), "other": Refilling(c), "zipped": enumerate(Refilling(c).rounds)}
        exec(f"def program(x, c=c):\n    total = (x[::-1] * x * c).sum()\n    {write}\n    return total", scope)
        np.testing.assert_allclose(
            cuops.grad(scope["program"])(X.copy()), 2 * X[::-1] * (X + X[::-1]) / 2, err_msg=write
        )


def test_the_vectors_of_a_repeated_eigenvalue():
    def logarithm(x):
        values, vectors = np.linalg.eigh(x)
        return (vectors * np.log(values) @ vectors.T)[0, 1]

    for diagonal in ([1.0, 1.0], [2.0, 2.0, 3.0]):
        with pytest.raises(cuops.GradientError, match=r"(?s)repeated eigenvalue.*eigh\(x\)"):
            cuops.grad(logarithm)(np.diag(diagonal))
    assert_matches_differences(np, lambda x: np.linalg.eigh(np.outer(x, x))[1][:, -1] ** 2, X)


def test_gradients_are_like_their_arguments(xp):
    def loss(tree, scale):
        tree["seen"] = True
        return abs(tree["a"] * scale).sum() + abs(tree["b"][0]) ** 2, {"scaled": tree["a"] * scale}

    tree = {"a": xp.ones((2, 3), "float32").T, "b": [3 + 4j, np.float32(1), xp.ones(2)]}
    (value, aux), (of_tree, of_scale) = cuops.value_and_grad(loss, (0, 1), has_aux=True)(tree, 2.0)
    assert (float(value), type(aux["scaled"]), aux["scaled"].dtype, tree["seen"]) == (37, xp.ndarray, "float32", True)
    assert (of_tree["a"].dtype, of_tree["a"].tolist(), of_scale, type(of_scale)) == ("float32", [[2, 2]] * 3, 6, float)
    assert (of_tree["b"][0], type(of_tree["b"][1]), of_tree["b"][2].tolist()) == (
        pytest.approx(6 + 8j),
        np.float32,
        [0, 0],
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cuops.grad(np.sum)({"n": np.arange(3)}), r"argument 0\['n'\] must be a float .* not int64"),
        (lambda: cuops.grad(np.sin)(1), "not int"),
        (lambda: cuops.grad(np.sin)(X), r"one real number, not float64 of shape \(4,\)"),
        (lambda: cuops.grad(np.sin)(1j), "one real number"),
        (lambda: cuops.grad(np.sin, 1)(1.0), "argnums is 1, but there are 1"),
        (lambda: cuops.grad(np.sin, has_aux=True)(1.0), r"\(value, aux\)"),
        (lambda: cuops.grad(3), "must be callable"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_pullback_outlives_writes_and_may_be_used_twice():
    (grown, count), pullback = cuops.vjp(lambda x, y: (np.exp(x * y), len(x)), x := X.copy(), 2.0)
    grown[:] = x[:] = 0
    for _ in range(2):
        of_x, of_y = pullback((np.ones(4), None))
        np.testing.assert_allclose([*of_x, of_y], [*2 * np.exp(2 * X), X @ np.exp(2 * X)])
    with pytest.raises(ValueError, match="cotangent has shape"):
        pullback((np.ones(3), None))
    assert count == 4


def test_nesting():
    assert cuops.grad(cuops.grad(cuops.grad(np.sin)))(0.5) == pytest.approx(-math.cos(0.5))
    # An inner gradient does not take the outer variable for its own.
    assert cuops.grad(lambda x: x * cuops.grad(lambda y: x + y)(x))(3.0) == 1
    # The first gradient is 0 here.
    assert cuops.grad(cuops.grad(lambda x: np.sin(x) ** 2))(0.0) == 2

    def stepped(x):
        z = np.zeros(4)
        for i in range(1, 4):
            z[i] = np.sin(z[i - 1] + x[i]) * x[0]
            x *= np.cos(z)
        return (z * x).sum()

    assert_matches_differences(np, cuops.grad(stepped), X)


def test_inside_and_around_jit_and_fuse():
    def loss(x):
        return (np.sin(x) * x).sum()

    expected = np.cos(X) * X + np.sin(X)
    for function in (cuops.grad(cuops.jit(loss)), cuops.grad(cuops.fuse(loss)), cuops.jit(cuops.grad(loss))):
        np.testing.assert_allclose(function(X), expected)
    fused = cuops.fuse(lambda x: 2 * cuops.grad(loss)(x))
    for function in (cuops.jit(fused.function), fused, fused, cuops.jit(lambda x: fused(x)), cuops.fuse(fused)):
        np.testing.assert_allclose(function(X), 2 * expected)
    out = np.zeros(4)
    assert fused(X, out=out) is out
    np.testing.assert_allclose(out, 2 * expected)


def test_a_derivative_of_ones_own():
    def backward(cotangent, result, x, scale):
        return scale * cotangent[0] * -scipy.special.j1(x) + cotangent[1] * 2 * x, None

    def both(x, scale):
        return scale * np.array([scipy.special.j0(float(each)) for each in x]), float(x @ x)

    assert_matches_differences(np, lambda x: cuops.custom_vjp(both, backward)(x * x, 3), X)
    exp = cuops.custom_vjp(math.exp, lambda cotangent, result, x: (cotangent * result,))
    assert cuops.grad(cuops.grad(lambda x: exp(2 * x)))(0.5) == pytest.approx(4 * math.e)
    assert cuops.grad(lambda x: x * float(cuops.stop_gradient(x)))(3.0) == 3
    with pytest.raises(cuops.GradientError, match="gave None"):
        cuops.grad(lambda scale: cuops.custom_vjp(both, backward)(X, scale)[1])(2.0)
    with pytest.raises(cuops.GradientError, match="no positional argument"):
        cuops.grad(lambda x: cuops.custom_vjp(lambda y: x * y, backward)(x))(2.0)


def stored(x, like=np.zeros):
    z = like(4)
    z[:] = x
    return z


def swallowed(x):
    try:
        return float(x[0])
    except TypeError:
        return 0.0


def by_an_early_buffer(x, *, writes=False):
    z = np.zeros(4)
    early = memoryview(z)
    z[:] = x
    if writes:
        early[0] = 1.0
    return z.sum() if writes else early[0]


def by_a_sparse_matrix(x):
    matrix = scipy.sparse.eye_array(4, format="csr")
    matrix.data[:] = x
    return np.nansum(matrix @ X)


def by_an_early_iterator(x):
    z = np.ones(5)
    for i, element in enumerate(z[:4]):
        z[i + 1] = element * x[i]
    return z[4]


def by_a_generator(x):
    z = np.zeros(4)
    for each in x:
        z[0] = each + z[0] ** 2
        yield z[0]


def in_a_thread(function, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, x).result()


def shown(x):
    print(x, f"{x[0]:.2f} {x}", "%f" % x[1], round(x[2], 1))  # noqa: UP031
    logging.getLogger(__name__).warning("%f", x[0])
    return x[int(x[2])] * (x[0] > 0) * math.floor(x[2]) * isinstance(x, np.ndarray) * np.isscalar(x[0])


class Doubling:
    def __matmul__(self, x):
        return 2 * stored(np.asarray(x))


class Field:
    """Each of its methods needs hooks."""

    def __init__(self, values):
        self.values = values

    values = property(lambda self: self._values, lambda self, values: setattr(self, "_values", stored(values)))
    doubled = functools.cached_property(lambda self: np.asarray(self.values) * 2)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __neg__(self):
        return Field(-np.asarray(self))

    def __iter__(self):
        yield from np.asarray(self.values)

    def __getattr__(self, name):
        if name != "squared":
            raise AttributeError(name)
        return np.asarray(self.values) ** 2

    @contextlib.contextmanager
    def scaled(self):
        yield self
        self.values[:] = np.asarray(self.values) ** 3


def by_special_methods(x):
    with Field(x).scaled() as field:
        total = np.nansum(field) + np.fmax(-field, 0) + sum(field) + field.doubled + field.squared
    return total * field.values


def in_containers(x):
    z, heap = np.zeros(4), []
    z[:] = x
    heapq.heappush(heap, (0, z))
    assert "nan" not in f"{z!r:9} {heap[0][1]}"
    first = sum({"z": z}.values()) + heap[0][1] + heapq.nlargest(1, z)[0] + (lambda a, *_: a)(*z)
    z.shape = 2, 2
    z.flat = x[:2]
    return first * z[1, 0]


RIGHT = [
    by_special_methods,
    in_containers,
    lambda x: np.nan_to_num(x * [1, np.nan, 1, 1], nan=x[0]),
    lambda x: scipy.integrate.solve_ivp(lambda t, y: -x * y, (0, 1), X, first_step=0.5, max_step=0.5).y,
    lambda x: x[0].item() * x.item(1) * sum(x.tolist()),
    lambda x: copy.deepcopy({"x": x})["x"] * copy.copy(x),
    lambda x: np.array(list(x)) * max(x) * math.prod(x) * sorted(x)[1],
    lambda x: stored(x, np.ones).sum() + sum(stored(x, np.empty)) + np.dot(stored(x), X) + X.dot(x),
    lambda x: np.concatenate([stored(x), -stored(x)]),
    lambda x: functools.reduce(lambda a, b: np.asarray(a) * b, map(stored, [x, x])),
    lambda x: sum(by_a_generator(x)) + sum(np.asarray(each) for each in x),
    lambda x: x * stored(3 * x, lambda n: np.zeros(n, int)),
    lambda x: (Doubling() @ x) * x.flat[1] * (x[1:].base is not None),
    lambda x: in_a_thread(np.sin, x),
    by_an_early_iterator,
    shown,
]
REFUSED = [
    lambda x: float(x[0]),
    lambda x: complex(x[0]).real,
    lambda x: math.sin(x[0]),
    lambda x: math.fsum(stored(x)),
    lambda x: np.frombuffer(x),
    lambda x: np.frombuffer(stored(x).tobytes()),
    lambda x: memoryview(x)[0],
    lambda x: x.data[0],
    lambda x: ctypes.c_double.from_address(x.ctypes.data).value,
    lambda x: x.view(np.int64).view(float),
    lambda x: np.from_dlpack(x),
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: scipy.special.jv(x, 2),
    lambda x: np.linalg.eigvals(np.outer(x, x)).real,
    lambda x: scipy.linalg.expm(np.outer(x, x)),
    lambda x: stored(x, np.ma.zeros),
    lambda x: max(0.0, by_an_early_buffer(x)),
    lambda x: stored(x, lambda n: np.zeros(n, object)),
    lambda x: x.prod(initial=2),
    lambda x: np.vectorize(math.sin)(x),
    lambda x: np.random.default_rng(0).gamma(abs(x)),
    lambda x: np.ma.masked_array(x).sum(),
    lambda x: functools.cache(np.sin)(x[0]),
    lambda x: in_a_thread(np.asarray, x),
    lambda x: by_an_early_buffer(x, writes=True),
    by_an_early_buffer,
    by_a_sparse_matrix,
    swallowed,
]


def test_ways_out_that_are_followed():
    for function in RIGHT:
        assert_matches_differences(np, function, X)


def test_ways_out_that_are_refused():
    for function in REFUSED:
        with pytest.raises(cuops.GradientError, match=r'File ".*test_programs\.py", line'):
            cuops.grad(lambda x: np.sum(function(x)))(X)  # noqa: B023


def test_a_refusal_names_the_line_and_the_remedy():
    with pytest.raises(cuops.GradientError, match=r"(?s)custom_vjp.*return float\(x\[0\]\)"):
        cuops.grad(swallowed)(X)


def test_large_arrays_are_fused_in_both_passes(xp, monkeypatch):
    def formula(x, y):
        return (xp.exp(-0.5 * (x - y) ** 2) * xp.sqrt(x * x + 1)).sum()

    recorders = []
    monkeypatch.setattr(fusing, "Recorder", lambda owner: recorders.append(Recorder(owner)) or recorders[-1])
    monkeypatch.setattr(fusing, "LEAST_ELEMENTS", 4096)
    x, y = np.random.default_rng(0).random((2, 4096))
    gradient = cuops.grad(formula)(xp.asarray(x), xp.asarray(y))
    bell, root = np.exp(-0.5 * (x - y) ** 2), np.sqrt(x * x + 1)
    np.testing.assert_allclose(host(gradient), bell * (x / root - (x - y) * root), atol=1e-14)
    for recorder in recorders:
        assert re.search("fused into [123] launch.*, and 0 unfused", str(report_of("", recorder.journal)))


def waves(speed, steps):
    before, now = np.zeros(speed.shape), np.zeros(speed.shape)
    now[20:30, 20:30] = 1
    for _ in range(steps):
        after = np.zeros(speed.shape)
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + speed[1:-1, 1:-1] * around
        before, now = now, after
    return (now**2).sum()


@pytest.mark.slow
def test_a_long_loop_is_checkpointed(monkeypatch):
    monkeypatch.setattr(tape, "LEAST_BYTES", 0)
    speed = np.full((128, 128), 0.2)
    tracemalloc.start()
    try:
        gradient = cuops.grad(waves)(speed, 300)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Keeping what each step needs would take 300 arrays, beside the record.
    assert peak < 150 * speed.nbytes
    assert gradient.sum() == pytest.approx((waves(speed + 1e-8, 300) - waves(speed - 1e-8, 300)) / 2e-8, 1e-5)
