"""Whatever Python a function has, it does what it would undecorated, and lets no stand-in out."""

import contextlib
import dataclasses
import functools
import gc
import io
import pickle
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import cuops
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, counts

SHARED = np.zeros(LARGE)
CASES = []


def case(function):
    CASES.append(function)
    return function


def ramp():
    return np.arange(LARGE) % 7.0


def variadic(*arrays, **named):
    return [type(argument) for argument in (*arrays, *named.values())], arrays[0] + 1


@dataclasses.dataclass
class Field:
    values: np.ndarray

    @property
    def doubled(self):
        return self.values * 2

    def __iadd__(self, other):
        self.values += other
        return self

    def __getitem__(self, index):
        self.values[index] = -1

    def __call__(self, x):
        return x * self.values

    def step(self, by=1):
        self.values = self.values * by + 1


class Damped(Field):
    def step(self, by=1):
        super().step(by * 2)
        self.values *= 0.5


class Eraser:
    """Each of its special methods writes to an array."""

    def __init__(self, array):
        self.array = array

    def erase(self, *_):
        self.array += 1
        return True

    __bool__ = __contains__ = __enter__ = __exit__ = __delitem__ = __neg__ = __radd__ = erase

    def __format__(self, _):
        return str(self.erase())

    def __iter__(self):
        for _ in range(2):
            yield self.erase()


@case
def types_and_buffers(x):
    y = x * 2 + 1
    file = io.BytesIO()
    file.write(y + 1)
    kinds = type(y), isinstance(y - 1, np.ndarray), (y - 1).__class__, type(y - 1) is np.ndarray
    return kinds, file.getvalue(), bytes(memoryview(y * 2)), pickle.dumps(y + 2), len(y * 3), f"{y * 2}"


@case
def containers_and_comprehensions(x):
    table = {"a": x + 1, 2: [x * 2, (x - 1,)]}
    table["b"] = x * 3
    rows = [x * k + 1 for k in range(3)]
    first, *others = x + 5, x + 6, x + 7
    x += 1
    return table, rows, first, others, {k: x * k for k in (1, 2)}, sum(x * k for k in range(3))


@case
def closures(x):
    y = x * 2

    def change():
        nonlocal y
        y = y + x
        x[:] = 0

    z = x + 1
    change()
    return y, z, (lambda k=x + 1: k * 2)()


@case
def a_global_name_for_an_argument(x):
    global SHARED
    SHARED = x
    y = x * 2 + 1
    SHARED[:] = 5
    return y, x + 1


@case
def packed_arguments(x):
    return variadic(x + 1, x * 2, k=x - 1), variadic(*[x + 1], k=x * 2), functools.partial(variadic, x + 1)()


@case
def objects(x):
    field, y = Damped(x), x + 1
    field += field.doubled + 1
    z = x * 2
    field[3:9]
    field.step(by=3)
    return field, y, z, field(y + 1)


@case
def special_methods_that_write(x):
    eraser = Eraser(x)
    a = x * 2
    if eraser:
        b = x * 2
    c = (0 in eraser) + x * 2
    d = x * 2
    with eraser:
        e = x * 2
    f = x * 2
    _ = f"{eraser}"
    h = x * 2
    del eraser[0]
    i = x * 2 + (-eraser) + x * 2 + (1 + eraser)
    for _ in eraser:
        i = i + x
    j = x * 2
    _ = not eraser
    return a, b, c, d, e, f, h, i, j


@case
def writes_through_other_doors(x):
    flat, raw, as_integers, fill = x.flat, memoryview(x), x.view("i8"), x.fill
    a = x * 2
    flat[3] = 9
    b = x * 2
    raw[4] = 8.0
    c = x * 2
    as_integers[5] = 0
    d = x * 2
    np.random.default_rng(0).random(out=x)
    e = x * 2
    np.add.at(x, [1, 1], 1)
    f = x * 2
    scipy.ndimage.uniform_filter(a + 1, output=x)
    g = x * 2
    x.real = 3
    h = x * 2
    fill(1)
    i = x * 2
    for element in np.nditer(x[:3], op_flags=["readwrite"]):
        i = i + x
        element[...] = 4
    j = x * 2
    np.apply_along_axis(lambda _: x.fill(2) or 0, 0, np.ones(2))
    k = x * 2
    np.nan_to_num(x, False)
    np.cumsum(x, out=x)
    return a, b, c, d, e, f, g, h, i, j, k


@case
def an_argument_is_reshaped_while_it_is_read(x):
    y = x * 2 + 1
    x.shape = (50, -1)
    z = x + 1
    x.dtype = np.int64
    return y, z, y[::2] + 1


@case
def identities(x):
    y = x * 2
    z, w = y, np.asarray(y)
    z += 1
    return y is z, y is w, y is not None, y[:] is y, y[1:].base is y, id(y) == id(z), weakref.ref(y)() is y, y


@case
def handlers_and_loops(x):
    y = x * 0
    while y.max() < 20:
        try:
            y = y + x
            if y[1] == 2:
                continue
            y + np.ones(3)
        except ValueError as error:
            message = str(error)
        finally:
            y = y + 1
    else:
        y = -y
    with contextlib.suppress(TypeError):
        (x * 2).astype(int).__iadd__(y * 0.5)
    return y, message


@case
def a_match_statement(x):
    match x * 2 + 1:
        case np.ndarray(shape=(n,)) as y:
            return y * n


@case
def errors_of_floating_point(x):
    y = 1 / x + 1
    with np.errstate(divide="raise"):
        try:
            z = 1 / x + 1
        except FloatingPointError:
            z = None
    return y, z


@case
def a_read_only_target(x):
    y = x * 2
    y.flags.writeable = False
    y += x * 2


@case
def numpy_scalars_and_elements(x):
    y = x * 2 + 1
    y[3] = y[4] * 2
    return y[3], (y + 1).sum(), (y > 3).sum(), (y * 2)[5], float((y - 1).max()), (y * 2).mean() * y, (y > 0).all()


@case
def memory_orders(x):
    a = np.resize(x, (300, 200))
    b = np.asfortranarray(a)
    return b * 2 + 1, a * 2 + b, b + a * 2, (b * 2 + a).T, np.zeros_like(b) + 1, (b + 1).copy(), (b + 1).astype("f4")


@case
def other_dtypes(x):
    days, things = x.astype("m8[D]"), x.astype(object)
    return days * 2 + days, things * 2 + x * 2, x.astype(">f8") * 2 + 1, x.astype("g") * 2 + 1, x * 2 + [1] * LARGE


@case
def other_libraries(x):
    y = scipy.special.expit(x * 0) + cuops.relu(x - 3)
    return y, np.fft.rfft(y + 1).real.round(), np.matrix(y * 2) * 2, np.linalg.norm((x > 3) * 1.0)


@case
def options_that_a_twin_takes_and_the_librarys_answer_does_not(x):
    z = x * (1 + 2j)
    return np.multiply(z + 1, z, None) * 2, np.outer(z[:60] + 1, z[:60]) * 2


@case
def a_selection_has_one_axis(x):
    y = x.reshape(50, -1) + 1
    return np.atleast_2d(y[y > 3]), np.asarray(y[y > 3] + 1), y[y > 3].ravel(), y[:, y[0] > 2].T, y[y > 99].sum()


@case
def memoised_functions_and_ufuncs_of_other_dtypes(x):
    @functools.cache
    def total(start):
        return x[start:].sum()

    first = total(1)
    x += x * 2
    found = total(1), total(2)
    total.cache_clear()
    x += x * 2
    return (
        first,
        found,
        total(1),
        getattr(x * 2, "name", None),
        hasattr(x + 1, "T"),
        np.frompyfunc(abs, 1, 1)(x[:2] + 1),
    )


@pytest.mark.parametrize("function", CASES, ids=lambda argument: argument.__name__)
def test_it_agrees_with_the_plain_function(function):
    assert_agrees(function, lambda: [ramp()], calls=2)


@pytest.mark.parametrize("width", [100, 130, 215, 245, 300])
def test_long_lines_keep_the_numbers_of_later_lines(width):
    source = f"def wide(x):\n    y = x\n    y = ({' ' * width}x) * 2\n    y = y + 1\n    raise KeyError"
    exec(source, names := {})
    with pytest.raises(KeyError) as raised:
        cuops.jit(names["wide"])(np.ones(LARGE))
    frame, line = list(traceback.walk_tb(raised.tb))[-1]
    assert line == 5
    ranges = list(frame.f_code.co_lines())
    assert {number for *_, number in ranges} <= {None, 1, 2, 3, 4, 5}
    # A trace function makes Python fill a buffer of the code's length from these ranges.
    assert ranges[-1][1] == len(frame.f_code.co_code)


def test_an_error_is_raised_at_the_users_line():
    @cuops.jit
    def mismatched(x):
        y = x * 2 + x[1:]
        return y + 1

    with pytest.raises(ValueError, match="could not be broadcast") as caught:
        mismatched(ramp())
    assert "y = x * 2 + x[1:]" in [frame.line for frame in traceback.extract_tb(caught.tb)]


class Model:
    def __init__(self):
        self.u = np.zeros(LARGE)

    @cuops.jit
    def advance(self, rate=0.5):
        """One step."""
        self.u = self.u * rate + 1

    @cuops.jit
    @staticmethod
    def static(x):
        return x * 2 + 1


def test_a_method_fuses_and_leaves_real_arrays():
    model = Model()
    model.advance()
    model.advance(rate=2)
    assert_alike([model.u, Model.static(model.u)], [np.full(LARGE, 3.0), np.full(LARGE, 7.0)])
    assert counts(model.advance) == (2, 1, 1, 0)
    assert (model.advance.__doc__, pickle.loads(pickle.dumps(Model.advance))) == ("One step.", Model.advance)


def test_nested_and_with_fuse():
    inner, fused = cuops.jit(lambda x: x * 2 + 1), cuops.fuse(lambda x: inner(x) - 1)
    outer = cuops.jit(lambda x: inner(inner(x) + 1))
    assert_alike(outer(ramp()), ramp() * 4 + 5)
    assert counts(outer) == (5, 1, 1, 0)
    assert_alike(cuops.jit(lambda x: fused(x + 1) * 3 + 1)(ramp()), ramp() * 6 + 7)


def test_threads_share_a_function():
    @cuops.jit
    def relax(u, steps):
        for _ in range(steps):
            u[1:-1] = u[2:] - u[:-2] * 0.5
        return u * 2 + 1

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda steps: relax(np.tile(ramp(), 40), steps), range(16)))
    assert_alike(results, [relax.__wrapped__(np.tile(ramp(), 40), steps) for steps in range(16)])


def test_what_cannot_be_recorded_runs_plainly(monkeypatch):
    def generator(x):
        yield x * 2 + 1

    def inspector(x):
        y = x * 2 + 1
        return locals()["y"]

    for function, reason in ((generator, "generator"), (inspector, "uses locals"), (np.negative, "not a Python")):
        jitted = cuops.jit(function)
        assert_alike(list(jitted(ramp())), list(function(ramp())))
        assert reason in jitted.report()
    monkeypatch.setenv("CUOPS_JIT", "0")
    (jitted := cuops.jit(variadic))(ramp())
    assert "CUOPS_JIT is 0" in jitted.report()


def test_bad_uses_are_named():
    with pytest.raises(TypeError, match="must be callable"):
        cuops.jit(SimpleNamespace())
    x = ramp()
    with pytest.raises(TypeError, match=r"report\(\)"):
        cuops.explain(cuops.jit(lambda x: x.fill(0)), x)
    assert_alike(x, ramp())


def pairs_after_a_store(x):
    x[:] = x * 2 + 1
    return dict([x[:2]])


def deleting_an_element(x):
    y = x * 2 + 1
    del y[0]


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize("function", [pairs_after_a_store, deleting_an_element])
def test_builtins_see_real_arrays(function):
    assert_agrees(function, lambda: [np.arange(float(LARGE))])


@pytest.mark.usefixtures("no_compiler")
def test_an_operation_that_is_refused_leaves_no_array_to_the_garbage_collector():
    @cuops.jit
    def swap(x, y, mask):
        x[mask], y[mask] = y[mask], x[mask]

    arrays = [np.ones(LARGE), np.zeros(LARGE), np.arange(LARGE) % 2 == 0]
    reference = weakref.ref(arrays[0])
    gc.disable()
    try:
        swap(*arrays)
        arrays.clear()
        assert reference() is None
    finally:
        gc.enable()


def test_a_method_with_unpacked_arguments_is_fused():
    def total(x, **options):
        return (x * 2).sum(0, **options) + x.max(*[0])

    jitted = assert_agrees(functools.partial(total, keepdims=True), lambda: [np.arange(3.0 * LARGE).reshape(3, -1)])
    assert "0 unfused" in jitted.report()


@pytest.mark.parametrize(
    "formula",
    [
        *("np.max([x * 2, y, x], axis=0)", "np.sum((x * 2, y), 0)", "np.minimum.reduce([x * 2, y])"),
        *("np.abs([x - 3, y]).T", "np.linalg.norm([x * 3, x * 4], axis=0)", "np.all([x > 1, y > 2], axis=0)"),
        *("np.sum([x.astype('f4'), y > 2])", "np.multiply(x + 1, y, dtype='f8')", "np.sum(*[[x * 2, y]], axis=0)"),
    ],
)
def test_lists_of_arrays_and_needless_dtypes_are_fused(formula):
    function = eval(f"lambda x, y: {formula}", {"np": np, "__name__": "formula"})
    assert "0 unfused" in assert_agrees(function, lambda: [np.arange(LARGE) % 7.0, np.arange(LARGE) % 5.0]).report()


@pytest.mark.parametrize(
    "formula", ["np.max([x * 2, y[1:]], axis=0)", "np.sum([x * 2, y], axis=2)", "np.add([x], 1, x)"]
)
def test_a_bad_list_of_arrays_raises_numpys_error(formula):
    assert_agrees(eval(f"lambda x, y: {formula}"), lambda: [np.ones(LARGE), np.ones(LARGE)])


@pytest.mark.parametrize(
    "formula",
    [
        *("np.dot(x * 2, [1, 2, 0.5])", "(x * 2).dot((1, 2, 3))", "np.cross(x + 1, (0, 0, 1))"),
        *("np.minimum(x * 2, [1, 5, 9])", "helper(*map(np.asarray, [x, x]), by=2)"),
    ],
)
def test_lists_of_numbers_and_unpacked_iterators_are_fused(formula):
    names = {"np": np, "__name__": "formula"}
    exec("def helper(x, y, by): return x * by + y", names)
    assert_agrees(eval(f"lambda x: {formula}", names), lambda: [np.arange(3 * LARGE).reshape(-1, 3) % 7.0], fuses=True)


@pytest.mark.parametrize(
    "formula",
    ["np.minimum(x * 2, (1, 5, 9)) - x", "x.dot((1, 0, -1))[:, None] - x", "np.cross(x + 1, (0, 0, 1)) + 1"],
)
def test_a_literal_tuple_of_numbers_in_a_loop(formula):
    names = {"np": np, "__name__": "formula"}
    exec(f"def repeated(x):\n    for _ in range(20): x = {formula}\n    return x", names)
    assert_agrees(names["repeated"], lambda: [np.arange(3 * LARGE).reshape(-1, 3) % 7], calls=3, fuses=True)


def test_unwrap_is_fused_where_numpy_has_it_in_python():
    is_in_python = np.lib.NumpyVersion(np.__version__) < "2.6.0.dev0"
    assert_agrees(lambda x: np.unwrap(x, period=4), lambda: [ramp()], fuses=is_in_python)


@pytest.mark.parametrize("formula", ["np.dot(x * 2, [1, 2])", "np.add(x * 2, [1, 2**70, 3])", "x.dot([])"])
def test_a_bad_list_of_numbers_is_numpys_to_judge(formula):
    assert_agrees(eval(f"lambda x: {formula}"), lambda: [np.ones((LARGE, 3))])


@pytest.mark.parametrize("has_an_empty_row", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        *("np.nanmean(x * 2, 1)", "np.nanvar(x, axis=1, ddof=1, keepdims=True)", "np.nanstd(x.T.astype('f4'), 0)"),
        *("np.nanargmax(x - 1, axis=1)", "np.nanmean(x + 1)", "np.nanstd(x, 1, where=x > 1)"),
    ],
)
def test_reductions_that_skip_nan_are_fused_and_warn_as_numpy_does(formula, has_an_empty_row):
    def arguments():
        x = np.arange(4 * LARGE).reshape(-1, 8) % 7.0
        x[::3, 2] = x[5, : 8 * has_an_empty_row] = np.nan
        return [x]

    def warned(function):
        with warnings.catch_warnings(record=True) as caught, contextlib.suppress(ValueError):
            warnings.simplefilter("always")
            function(*arguments())
        return [(str(warning.message), warning.filename, warning.lineno) for warning in caught]

    function = eval(f"lambda x: {formula}", {"np": np, "__name__": "formula"})
    jitted = assert_agrees(function, arguments, ulps=4, fuses=True)
    assert "mark for no value" not in jitted.report()
    assert warned(jitted) == warned(function)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("index", ["x[..., 0] > 2", "x[:, 0, 0] > 2", "x > 2", ":, x[0, :, 0] > 2", "x[:, 0, 0] > 9"])
def test_the_elements_under_a_mask_lie_as_numpys(index, order):
    array = (np.arange(3 * LARGE).reshape(-1, 4, 3) % 7.0).copy(order)
    assert_agrees(eval(f"lambda x: [x[{index}], x[{index}] * 2]"), lambda: [array.copy("K")])


@ON_REAL_LIBRARIES
@pytest.mark.parametrize(
    "formula",
    [
        *("xp.sum(x * 2, 1, keepdims=unset)", "np.sum(x * 2, 1, keepdims=unset)", "(x * 2).max(1, where=unset)"),
        *("xp.add(x * 2, x, keepdims=unset)", "xp.clip(x * 2, 0, 1, out=x, casting='unsafe')"),
        *("np.nan_to_num([x, x], copy=False)", "Doubled(*5)"),
    ],
)
def test_arguments_that_only_some_functions_take_are_the_librarys_to_judge(formula, device):
    xp = device.backend.library
    names = {"np": np, "xp": xp, "unset": np._NoValue, "__name__": "formula"}
    exec("class Doubled:\n    def __init__(self, x): self.x = x * 2", names)
    assert_agrees(eval(f"lambda x: {formula}", names), lambda: [xp.ones((LARGE, 2))])
