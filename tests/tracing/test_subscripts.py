"""Indices, masks and searches on stand-ins give the library's values, dtypes and memory order."""

import itertools
import math

import numpy as np
import pytest

import cuops
from cuops.runtime.arguments import describe
from cuops.tracing.arrays import stand_ins_for
from cuops.tracing.masks import reduce_under_mask
from cuops.tracing.record import Recording
from cuops.tracing.trace import UnfusableError
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, counts, host

pytestmark = ON_REAL_LIBRARIES
SLOW = pytest.mark.slow


def split(text):
    return [statement.strip() for line in text.strip().splitlines() for statement in line.split(";;")]


# `x`, `y` and the mask `m` have the shape (4, 5, 3), `i` and `j` (2, 6), and the sorted `t` and its values `u` (7,).
# A statement's outcome is its value, or if it has none, `x`.
GATHERS = split("""
    x[i] ;; x[:, i] ;; x[..., i[0]] ;; x[i, :, j] ;; x[1, :, i] ;; x[None, i[:, :1], j[0], None] ;; x.T[::-1, j, 1:]
    x[i, j, i] ;; x[[2, 0, -1]] ;; x[..., [2, 1, 0]] ;; x[[[0], [3]], 1:, [1, 2]] ;; x[0, :, (1, 1)] ;; x[:, range(2)]
    xp.take(x, i) ;; x.take(j, 1) ;; xp.take(x, [3, -1], 1) ;; x.take(2, -1) ;; xp.take_along_axis(x[:2, 0], i, 1)
    x[None, None, :, :, :][i * 0, j * 0, i, j, i]
""")
STORES = split("""
    x[m] = 2 ;; x[m[..., 0]] = y[0, 0] ;; x[:, m[0]] = y[0, 0, 0] ;; x[1, ..., m[0, 0]] = True ;; x[1:] = x[:-1]
    x[[3, 0, 3]] = y[:3] ;; x[:, [0, -1], 1] = 7 ;; x[[0, 1]] = x[[1, 0]] ;; x[0, :, [2, 1]] = y[None, :2, :, 0]
    x[[1, 1]] += 5 ;; x[:2] = i[0, :3] ;; xp.copyto(x, y, where=m[0]) ;; xp.putmask(x, m, 3) ;; xp.place(x, m, 1)
    xp.putmask(x, m, y) ;; x[m[0, 0, 0, ...]] = 6
""")
CHOICES = split("""
    xp.select([m, x > 0], [x, y[0]], 4) ;; xp.piecewise(x, [m, x > 0], [1, 2, 3]) ;; xp.piecewise(x, [m], [5])
    xp.searchsorted(t, x) ;; t.searchsorted(x + 1, "right") ;; xp.digitize(x, t) ;; xp.digitize(x, t, True)
    xp.interp(x.copy() / 3, t, u * 0.1) ;; xp.interp(x.copy(), t, u * 0.1, -1, right=9.5)
""")
OF_NUMPY = split("""
    xp.choose(i % 3, [u[:6], 1, j]) ;; xp.choose(i, [u[:6], j], mode="clip") ;; xp.take(x, i * 9, 0, mode="wrap")
    xp.select([m], [2.5], y) ;; x.sum(1, where=m) ;; xp.max(x, (0, 2), where=m[0], initial=-3) ;; x.min(initial=-50)
    x.all(0, where=m) ;; xp.logical_or.reduce(x) ;; xp.maximum.accumulate(x, 1) ;; xp.add.accumulate(x) ;; x[0] = 2.7
    xp.isposinf(x / y) ;; xp.isneginf(x / y) ;; xp.divmod(x, 4)[1] ;; xp.multiply.reduce(i, 1, initial=3)
    xp.choose(m, [x, y])
""")
# These are `jit`'s own business, or faster in the library.
ONLY_FUSED = split("""
    x[m] = x[m] ** 2 + y[m] ;; x[m] += 1 ;; x[x > 0] = xp.maximum(y[x > 0], x[0, 0, 0]) ;; m[m] = x[m] > 0; x[m] = 0
    k = m[..., 0]; x[k] = x[k] * y[k, 0][:, None] + y[k].sum(1, keepdims=True) + y[0, 0] ;; x[m] = y[m].clip(0, 2)
    x[m].sum() ;; (2 * x[m]).mean() ;; xp.max(x[m]) ;; x[m[..., 0]].min(0) ;; (x[m] > 8).any() ;; x[m].var(ddof=1)
    x[m[:, 0, 0]].sum((0, 2), keepdims=True) ;; xp.count_nonzero(x[m]) ;; x[m[..., 1]].std(axis=0)
    x[i[0, :1] * 0 + 1, j[0, :1]] = y[0, 0] ;; x[:, j] = 4 ;; xp.digitize(x, t[::-1])
    xp.searchsorted(t, x).sum(1) ;; x - xp.interp(x.max((1, 2)), t, u)[:, None, None]
    xp.searchsorted(t[::2], x[0, 0, 0])
    k = u * 1; v = xp.interp(y, t, k); k[...] = 0; x[...] = v ;; v = xp.searchsorted(t, y); x[1:] = xp.roll(v, 1, 1)[1:]
""")
ONLY_FUSED_FOR_NUMPY = split("""
    x[i] = y[0] * j[..., None, None] ;; x[i, :, j] = u[:5] + i[..., None] ;; x[i] += x[i] * 2 ;; x.mean(1, where=m)
    xp.add.at(x, (i, j), y[0, 0]) ;; xp.add.at(x, (slice(None), i), 1) ;; xp.add.at(x, [0, 0], y[:2])
    xp.piecewise(x, [x < 0, m], [lambda v: -v, 7, xp.square]) ;; xp.searchsorted(u, x, sorter=u.argsort())
""")
LEFT_TO_THE_LIBRARY = split("""
    x[:, m[0]] ;; x[i] = 1 ;; x[[4]] ;; x[i, [0]] ;; x[t] ;; x[m] = y ;; x[m[0]] = 1 ;; x[0] = 1j
    i[0] = 2**70 ;; x[True]
    x[list(range(4)) * 5] ;; xp.putmask(i, j > 0, x[0, 0, 0]) ;; xp.copyto(i, x[0, 0, 0]) ;; xp.copyto(i, 0.5)
    xp.interp(x, t, u, period=2) ;; xp.piecewise(x, [m], [abs]) ;; x.mean(where=m) ;; x.max(where=m) ;; i[0] = np.nan
""")
LAYOUTS = {
    "C": lambda xp, a: a,
    "F": lambda xp, a: a.T.copy().T,
    "turned": lambda xp, a: xp.moveaxis(xp.moveaxis(a, 0, -1).copy(), -1, 0),
    "gaps": lambda xp, a: xp.stack([a[::-1]] * 2, -1)[::-1, ..., 0],
    "broadcast": lambda xp, a: xp.broadcast_to(a[:1], a.shape),
}


def operands(device, dtype="f8", layouts=("C", "C", "C")):
    generator, xp = np.random.default_rng(1), device.backend.library
    x, y = generator.integers(-9, 10, (2, 4, 5, 3)).astype(dtype)
    i, j, m = *generator.integers(-3, 3, (2, 2, 6)), generator.random(x.shape) < 0.6
    t, u = np.array([[-7, -2, -2, 0, 3, 8, 8], [3, -1, 4, 1, -5, 9, 2]]).astype(dtype)
    lying = zip((x, y, m, i, j), (layouts[0], layouts[1], layouts[2], layouts[1], layouts[2]), strict=True)
    return [*(LAYOUTS[layout](xp, device.array(array)) for array, layout in lying), device.array(t), device.array(u)]


def function_of(statement):
    try:
        body = f"return {statement}" if compile(statement, "", "eval") else ""
    except SyntaxError:
        body = statement
    exec(f"def f(xp, x, y, m, i, j, t, u): {body}", names := {"np": np})
    return names["f"]


def assert_as_the_library(device, statements, arrays, *, is_a_replay):
    """One function has all the statements, for few compiles."""
    xp, functions = device.backend.library, [function_of(statement) for statement in statements]

    def outcomes(x, y, m, *others):
        copies = [(x.copy("K"), y, m.copy("K")) for _ in functions]
        results = [function(xp, *copied, *others) for function, copied in zip(functions, copies, strict=True)]
        return [copied[0] if result is None else result for result, copied in zip(results, copies, strict=True)]

    def traced(*stand_ins):
        stand_ins[0].trace.is_a_replay = is_a_replay
        return outcomes(*stand_ins)

    with np.errstate(all="ignore"):
        pairs = zip(statements, cuops.fuse(traced)(*arrays), outcomes(*arrays), strict=True)
    for statement, actual, expected in pairs:
        ulps = 4 * any(name in statement for name in ("var", "std"))
        try:
            assert_alike(actual, xp.asarray(expected), ulps)
        except AssertionError as error:
            raise AssertionError(f"{statement}: {error}") from None


def replayed(statement, xp, arrays):
    """Nothing is compiled for this."""
    values = [describe(f"array_{slot}", array, slot) for slot, array in enumerate(arrays)]
    trace = Recording("test", values, xp.ndarray)
    trace.is_a_replay = True
    return function_of(statement)(np, *stand_ins_for(trace, values, ()))


CASES = [("f8", ("C", "C", "C")), ("i4", ("F", "gaps", "turned"))]


@pytest.mark.parametrize(
    ("group", "dtype", "layouts"),
    [
        pytest.param(group, *case, marks=SLOW if number or group != "stores" else ())
        for group in ("gathers", "stores", "choices")
        for number, case in enumerate(CASES)
    ],
)
def test_what_jit_may_record(device, group, dtype, layouts):
    choices = CHOICES + OF_NUMPY * (device.name == "cpu")
    statements = {"gathers": GATHERS, "stores": STORES, "choices": choices}[group]
    assert_as_the_library(device, statements, operands(device, dtype, layouts), is_a_replay=True)


@SLOW
def test_what_only_fuse_records(device):
    statements = ONLY_FUSED + ONLY_FUSED_FOR_NUMPY * (device.name == "cpu")
    assert_as_the_library(device, statements, operands(device), is_a_replay=False)


@pytest.mark.only_on("cpu")
def test_results_lie_as_numpys_do(device):
    statements = [statement for statement in GATHERS + CHOICES + OF_NUMPY if " = " not in statement]
    for layouts in list(itertools.product(LAYOUTS, repeat=3))[::11]:
        arrays = operands(device, "f4", layouts)
        for statement in statements:
            with np.errstate(all="ignore"):
                actual, expected = replayed(statement, np, arrays), function_of(statement)(np, *arrays)
            assert (actual.__class__, actual.dtype, actual.shape) == (type(expected), expected.dtype, expected.shape)
            strides = zip(actual._layout.strides, expected.strides, expected.shape, strict=True)
            assert all(ours == theirs for ours, theirs, extent in strides if extent > 1), (statement, layouts)


@pytest.mark.parametrize("statement", LEFT_TO_THE_LIBRARY)
def test_what_the_library_must_answer(device, statement):
    with pytest.raises((UnfusableError, TypeError, ValueError, IndexError, OverflowError)):
        replayed(statement, device.backend.library, operands(device))


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    "statement",
    split("""
        x[m] ;; len(x[m]) ;; x[m].size ;; x[m].shape ;; x[m][0] ;; x[m] + x[~m] ;; x[m] + u ;; x[m].argmax()
        xp.sort(x[m]) ;; x[m].reshape(-1) ;; xp.concatenate([x[m], u]) ;; x[m] = u ;; x[:] = x[m] ;; x[m].cumsum()
        v = x[m]; m[0] = False; x[m] = v ;; xp.add(x[m], 1, out=u) ;; x[m[..., 0]] + x[m[..., 0], 0] ;; x[m] @ x[m]
    """),
)
def test_other_uses_of_a_selection_are_refused(device, statement):
    function = function_of(statement)
    with pytest.raises(TypeError, match=r"the length of x\[mask\] is not known"):
        cuops.explain(cuops.fuse(lambda *arrays: function(np, *arrays)), *operands(device))


def test_an_empty_selection_has_no_maximum_and_nothing_is_written(device):
    @cuops.fuse
    def scale(x):
        x /= x[x > 100].max()

    x = device.array([1.0, 2.0])
    with pytest.raises(ValueError, match="max has no elements"):
        scale(x)
    assert host(x).tolist() == [1, 2]


def test_a_ring_average_reads_its_arrays_once(device):
    def average(data, r):
        return reduce_under_mask("mean", data, (r >= 2) & (r < 3)), reduce_under_mask("size", data, r > 2)

    data = device.array(np.ones((16, 16)))
    assert len(cuops.explain(cuops.fuse(average), data, data + 1).sequence) == 1


@SLOW
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_searches_among_special_values(device, dtype):
    """Keys in order take another way than the others."""
    xp, generator = device.backend.library, np.random.default_rng(2)
    special = [-np.inf, -1e30, -0.0, 0.0, 1, 1, 1e30, np.inf, np.inf]
    table = np.sort(np.array([*special, *generator.normal(size=200), np.nan], dtype))
    values = generator.choice([*special, np.nan, *generator.normal(size=20)], len(table) - 1).astype(dtype)
    keys = np.array([*table, *generator.normal(size=2000)], dtype)
    keys = np.concatenate([keys, np.sort(keys), np.sort(keys)[::-1], generator.permutation(keys)])

    def search(t, u, x):
        return (
            xp.searchsorted(t, x),
            xp.searchsorted(t, x, "right"),
            xp.interp(x, t[:-1], u),
            xp.interp(x, t[3:-4], u[6:], 5),
        )

    arrays = [device.array(array) for array in (table, values, keys)]
    assert_alike(cuops.fuse(search)(*arrays), search(*arrays))


@SLOW
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_functions_are_within_8_ulps_of_scipys(device, dtype):
    special = pytest.importorskip("scipy.special")
    module = special if device.name == "cpu" else pytest.importorskip("cupyx.scipy.special")
    sizes = np.array(
        [0, 1e-30, 1e-9, 0.01, 0.29, 0.3, 0.499, 0.5, 0.5001, 0.7, 0.999, 1, 1.001, 3, 9, 60, 1e30, np.inf]
    )
    x, y = (grid.astype(dtype) for grid in np.meshgrid(*[[*sizes, *-sizes, np.nan]] * 2))

    def functions(module, x, y):
        of_one = [getattr(module, name)(x) for name in ("entr", "logit", "log_expit", "exprel", "ndtr")]
        return [*of_one, *(getattr(module, name)(x, y) for name in ("xlogy", "xlog1py", "rel_entr"))]

    results = cuops.fuse(lambda x, y: functions(module, x, y))(device.array(x), device.array(y))
    with np.errstate(over="ignore"):
        exact = [result.astype(dtype) for result in functions(special, x.astype("f8"), y.astype("f8"))]
    # SciPy's `ndtr` is less accurate in the tail.
    exact[4] = np.vectorize(lambda x: math.erfc(x * -math.sqrt(0.5)) / 2)(x.astype("f8")).astype(dtype)
    for actual, expected in zip(results, exact, strict=True):
        assert_alike(host(actual), expected, 8)


@pytest.mark.only_on("cpu")
def test_jit_searches_only_a_sorted_table(device):
    def search(x, table):
        return np.interp(x * 2, table, table[::-1]), np.searchsorted(table, x) + 1

    x = np.random.default_rng(3).random(LARGE)
    assert counts(assert_agrees(search, lambda: (x, np.array([0, 0.5, 0.7, 1.2]))))[3] == 0
    assert "not sorted" in assert_agrees(search, lambda: (x, np.array([0, 0.7, 0.5, 0.1, 1.2]))).report()


@pytest.mark.only_on("cpu")
def test_jit_fuses_a_ufunc_with_where_and_a_sum_of_rows_by_index(device):
    def update(x, y, rows):
        quotients = np.divide(x, y, out=np.ones_like(x), where=y != 0)
        np.add.at(x, rows, quotients)
        return quotients, np.sum(y * 2, 0, where=np.logical_and.reduce([y > 0, y, x < 9]))

    generator = np.random.default_rng(4)
    x, y, rows = *generator.integers(-2, 3, (2, LARGE, 8)).astype("f8"), generator.integers(-9, 9, LARGE)
    assert counts(assert_agrees(update, lambda: (x.copy(), y, rows)))[3] == 0
