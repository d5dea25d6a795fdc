"""Kinds of fault that array compilers are known for. Each input is tried as it is, and repeated until it is fused."""

from types import SimpleNamespace

import numpy as np
import pytest

import cuops
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, host

pytestmark = ON_REAL_LIBRARIES


@pytest.fixture(params=[1, LARGE], ids=["small", "large"])
def array(request, device):
    def make(values, dtype=float):
        return device.array(np.tile(np.array(values, dtype), request.param))

    return make


def assert_starts_with(array, values):
    np.testing.assert_array_equal(host(array)[..., : np.shape(values)[-1]], values)


def test_separate_arguments_and_then_overlapping_ones(array):
    def update(a, b):
        a += 10 * b - 9 * b
        return a * b + 0

    jitted = assert_agrees(update, lambda: (array([1, 2]), array([2, 3])))
    given, wanted = array([1, 2, 3]), array([1, 2, 3])
    assert_alike([jitted(given[:-1], given[1:]), given], [update(wanted[:-1], wanted[1:]), wanted])
    assert_starts_with(given, [3, 5])


def test_a_result_that_equals_another_array_is_still_new(array):
    assert_agrees(lambda x: (x * 1, x * 1, +x, x * 1 + 0, x.copy(), x.astype(x.dtype)), lambda: [array([1, 2])])


def test_a_returned_argument_is_that_argument(array):
    def fill(x, y):
        y[...] = x + 1
        return y, y[1:], x.astype(x.dtype, copy=False)

    assert_agrees(fill, lambda: (array([1, 2]), array([0, 0])))


@pytest.mark.parametrize("statement", ["x -= x[0]", "x -= x[0] * 1", "x[1:] = x[:-1] * 2", "x[:] = x[::-1, ::-1] + 1"])
def test_an_update_that_reads_its_target(array, statement):
    exec(f"def update(x): {statement}", names := {})
    assert_agrees(names["update"], lambda: [array([[1, 2], [5, 7], [3, 9]])])


@pytest.mark.parametrize("statement", ["a[:, -1] = a[1]", "k = 1; a[:, -1] = a[k]", "a[0, ::2] = a[0, :30]"])
def test_a_copy_between_overlapping_vectors(device, statement):
    exec(f"def update(a):\n a += a * 2\n {statement}\n a += a * 2", names := {})
    assert_agrees(names["update"], lambda: [device.array(np.arange(3600.0).reshape(60, 60))])


def test_later_calls_leave_earlier_results_alone(array):
    square = cuops.jit(lambda x: x * x + 0)
    for result, wanted in zip([square(array([given])) for given in (2, 3, 4)], (4, 9, 16), strict=True):
        assert_starts_with(result, [wanted])


def test_equal_numbers_of_different_types(array):
    def plain(x, s):
        return (x + s) * s

    jitted, x = cuops.jit(plain), array([True], bool)
    for s in (1, True, 1.0, np.float32(1), np.int8(1), 1 + 0j, 0.0, -0.0):
        assert_alike(jitted(x, s), plain(x, s))


def test_a_change_inside_an_object_is_seen(array):
    settings = SimpleNamespace(k=2)
    scale = cuops.jit(lambda x: x * settings.k + 0)
    for settings.k in (2, 3):
        assert_starts_with(scale(array([1])), [settings.k])


def test_random_draws_are_not_frozen(array):
    rng = np.random.default_rng(0)
    shift = cuops.jit(lambda x: x * 1 + rng.integers(100))
    for wanted in (85, 63, 51):
        assert_starts_with(shift(array([0])), [wanted])


def test_side_effects_happen_on_every_call(array):
    log = []
    note = cuops.jit(lambda x: log.append(x * 2 + 1))
    for given in (1, 2, 3):
        note(array([given]))
    assert_alike(log, [array([3]), array([5]), array([7])])


def test_an_exception_keeps_earlier_writes_and_meets_its_handler(array):
    def fail(x):
        x += x * 0 + 1
        return (x * 2)[len(x)]

    def recover(x):
        y = x * 3
        try:
            return fail(x)
        except IndexError:
            return -x, y + 1

    assert_agrees(fail, lambda: [array([1, 2])])
    assert_agrees(recover, lambda: [array([1, 2])])


@pytest.mark.parametrize("values", [[1, 2], [1, 0]])
def test_a_view_stays_with_its_base_across_a_branch(array, values):
    def branch(x):
        y = x + 0
        y.reshape(-1, 2)[:, 0] = 9
        return y if y.sum() > 5 * len(y) else -y

    assert_agrees(branch, lambda: [array(values)])


@pytest.mark.only_on("cpu")
def test_a_subclass_keeps_its_behaviour(array):
    masked = np.ma.array(array([1, 100]), mask=array([0, 1], bool))
    assert cuops.jit(lambda x, y: (x * 2 + y * 0).sum())(masked, array([1, 1])) == len(masked)


def test_float16_intermediates_are_rounded(device, array):
    xp = device.backend.library
    jitted = assert_agrees(lambda x: (x * 4 / 4, xp.isinf(x * 4), x + 1 - x), lambda: [array([30000], "f2")])
    with np.errstate(over="ignore"):
        assert_starts_with(jitted(array([30000], "f2"))[0], [np.inf])


def test_a_product_with_a_mask_is_no_selection(array):
    assert_agrees(lambda x: x * (x > 0), lambda: [array([np.nan, -np.inf, -1])])


def test_constants_keep_every_digit(array):
    assert_starts_with(cuops.jit(lambda x: x * (1 + 2**-52) - 1)(array([1])), [2**-52])


def test_results_keep_their_own_shapes(array):
    assert_agrees(lambda a, b: (a * 2 + b, -b * 2), lambda: (array([[1, 2, 3], [4, 5, 6]]), array([1, 2, 3])))


def test_methods_and_attributes_that_change_an_array(array):
    def arrange(x):
        y = x * 2
        before = y + 1
        y.sort()
        y.shape = (1, -1)
        return y, before, y + 1

    assert_agrees(arrange, lambda: [array([3, 1])])


def test_a_value_read_on_the_host_is_not_frozen(array):
    scale = cuops.jit(lambda x: x * 1 / (x * 1).max().item())
    assert_starts_with(scale(array([1, 2])), [0.5, 1])
    assert_starts_with(scale(array([1, 4])), [0.25, 1])


def test_products_are_rounded_before_they_are_added(array):
    assert_starts_with(cuops.jit(lambda x, y: x * x - y == 0)(array([0.1]), array([0.1 * 0.1])), [True])


def test_padding_is_kept_beside_a_reduction(device):
    def offsets(x, xp):
        return xp.pad(xp.cumsum((x > 0).sum(1)), (1, 0)) * 2 + 1

    result = cuops.jit(offsets)(device.array(np.ones((1, LARGE))), device.backend.library)
    assert host(result).tolist() == [1, 2 * LARGE + 1]


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
def test_padding_wider_than_its_axis_keeps_its_period(device, mode):
    xp, rows = device.backend.library, np.arange(3.0 * LARGE).reshape(-1, 3)
    # CuPy has its own way to pad so widely, and so keeps that call.
    fuses = device.name == "cpu"
    assert_agrees(lambda x: xp.pad(x + 1, ((0, 0), (1, 8)), mode) * 2, lambda: [device.array(rows)], fuses=fuses)


def test_an_empty_piece_takes_part_in_promotion(device, array):
    xp = device.backend.library
    join = cuops.jit(lambda empty, x: xp.concatenate([empty, x + x]) * 100)
    result = join(array([], "f4"), array([100], "i1"))
    assert result.dtype == np.float32
    assert_starts_with(result, [-5600])


def test_grids_keep_their_dtypes_and_are_no_views(device):
    def grids(a, b):
        first, second = device.backend.library.meshgrid(a, b)
        first[1] = 7
        return first, second

    assert_agrees(grids, lambda: [device.array(np.arange(60, dtype=dtype)) for dtype in ("u1", "f4")], fuses=True)


def test_a_copy_is_taken_before_its_source_is_overwritten(device):
    def swap(x):
        a, b = x[:LARGE] * 1, x[LARGE:].copy()
        x[:LARGE] = b
        x[LARGE:] = a

    assert_agrees(swap, lambda: [device.array(np.arange(2.0 * LARGE))], fuses=True)


def test_an_array_is_stored_into_its_own_transpose(device):
    def update(x):
        x[...] = x.T * 2
        x += x.T * 10

    assert_agrees(update, lambda: [device.array(np.arange(3600.0).reshape(60, 60))], fuses=True)


def test_a_repeated_row_is_updated_once(device):
    def update(t, rows):
        t[rows] += t[rows] * 2

    cuops.jit(update)(t := device.array(np.ones((4, LARGE))), device.array(np.array([2, 0, 2, 2])))
    np.testing.assert_array_equal(host(t), np.tile([[3], [1], [3], [1]], LARGE))


@pytest.mark.usefixtures("patient")
def test_a_number_that_changes_late_in_a_loop_is_not_frozen(device):
    def decay(u):
        for step in range(30):
            rate = 0.5 if step == 20 else 0.01
            u -= rate * u * u

    assert_agrees(decay, lambda: [device.array(np.linspace(0, 1, LARGE))], calls=2, fuses=True)
