"""`jit` and `fuse` know the same functions, and those that `jit` takes from `fuse` give their library's answer."""

import inspect

import numpy as np
import pytest

import cuops
from cuops.jit import answers, library
from cuops.jit.twins import recorded_twin
from cuops.tracing.twins import find_twin
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, counts
from tests.jit.test_answers import function_of

ONLY_FUSE = {
    "the library is faster, as it adds in place and needs no sort": {"bincount"},
}
ONLY_JIT = {
    "it gives a Python value, for which `fuse` cannot wait": {"allclose", "array_equal", "real_if_close"},
    "it warns or raises by its values, for which `fuse` cannot wait": {"nanargmax", "nanargmin", "nanstd", "nanvar"},
    "`jit` runs the library's source, and no twin has been written": {"cov", "unwrap"},
    "it needs no twin, as it asks only for a class, a dtype or a length": {
        "can_cast",
        "common_type",
        "isscalar",
        "iterable",
    },
    "`jit` runs the library's source, which is one call of a function that both know": {
        "iscomplex",
        "isreal",
        "linalg.outer",
    },
}


def numpys_functions():
    namespaces = {"": np, "linalg.": np.linalg, "add.": np.add, "maximum.": np.maximum, "minimum.": np.minimum}
    for prefix, namespace in namespaces.items():
        members = inspect.getmembers(namespace, callable)
        yield from ((prefix + name, function) for name, function in members if not name.startswith("_"))


def test_jit_and_fuse_know_the_same_functions():
    routes = (recorded_twin, library.source_of, library.only_describes)
    functions = {name: function for name, function in numpys_functions() if name != "concat"}  # an alias
    of_jit = {name for name, function in functions.items() if any(route(function) for route in routes)}
    of_fuse = {name for name, function in functions.items() if find_twin(function)}
    assert len(of_jit & of_fuse) > 230
    assert of_fuse - of_jit == set().union(*ONLY_FUSE.values())
    assert of_jit - of_fuse == set().union(*ONLY_JIT.values())
    assert all(
        recorded_twin(function) in (None, find_twin(function)) for function in functions.values() if find_twin(function)
    )


def test_every_difference_from_a_library_is_of_a_known_function():
    assert answers._ADAPTERS.keys() <= {
        twin.name for _, function in numpys_functions() if (twin := find_twin(function))
    }


VIEWS = ["xp.diagonal(x * 2, 1) + 1", "xp.rollaxis(x * 2, 1) + 1", "xp.matrix_transpose(x * 2) + 1"]
VIEWS += ["xp.diagonal(x * 2)", "xp.rollaxis(x * 2, 1)", "xp.matrix_transpose(x * 2)"]
MAPS = ["xp.fix(x)", "xp.i0(x)"]
SCANS = [
    f"xp.cumulative_{name}({arguments})"
    for name in ("sum", "prod")
    for arguments in ("x, axis=0", "x, axis=-1, include_initial=True", "x, axis=1, dtype='f8'", "x.ravel()", "x")
]
REDUCTIONS = [
    *(f"xp.linalg.vector_norm(x{options})" for options in ("", ", axis=0, keepdims=True", ", axis=(2, 0)")),
    *(f"xp.linalg.vector_norm(x, axis=1, ord={order})" for order in (0, 1, 3, -1, "np.inf", "-np.inf")),
    *(
        "xp.vecdot(x, y)",
        "xp.linalg.vecdot(x, y[0], axis=-2)",
        "xp.vecdot(x, y[..., :1])",
        "xp.vecdot(x, y, keepdims=True)",
    ),
    *(f"xp.nan{name}(x, 1)" for name in ("mean", "max", "min")),
]
QUICK = [VIEWS[0], VIEWS[4], *MAPS, SCANS[0], REDUCTIONS[1], "xp.vecdot(x, y)"]


def cases():
    yield pytest.param(QUICK, "f4", (0, 1, 2), id="quick")
    for name in ("f8", "f4", "i2", "?", "c8"):
        for axes in ((0, 1, 2), (2, 0, 1)):
            expressions = VIEWS + MAPS + SCANS + REDUCTIONS
            yield pytest.param(expressions, name, axes, marks=pytest.mark.slow, id=f"{name} {axes}")


@ON_REAL_LIBRARIES
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("expressions", "name", "axes"), list(cases()))
def test_values_dtypes_and_memory_order(device, expressions, name, axes):
    real, imaginary = np.random.default_rng(0).uniform(0.5, 3, (2, 2, 12, 14, 16))
    values = real + 1j * imaginary if name == "c8" else real > 1 if name == "?" else real
    operands = [device.array(array.astype(name)).transpose(axes) for array in values]
    function, wrong = function_of(expressions, device.backend.library, order="K"), []
    jitted = cuops.jit(function)
    for expression, *results in zip(expressions, jitted(*operands), function(*operands), strict=True):
        try:
            assert_alike(*results, ulps=32)
        except AssertionError as error:
            wrong.append(f"{expression}: {error}")
    assert not wrong, "\n".join(wrong)
    if expressions is QUICK and device.backend.gpu is None:
        fused = " ".join(line for line in jitted.report().splitlines() if "fused into" in line)
        assert all(name in fused for name in ("trunc", "i0", "cumulative_sum", "vector_norm", "vecdot")), (
            jitted.report()
        )


@ON_REAL_LIBRARIES
def test_the_real_part_of_a_real_result_is_that_result(device):
    def program(x):
        doubled = x * 2
        part = doubled.real
        part += 1
        return part is doubled, part, doubled, (x * 2).imag

    assert_agrees(program, lambda: [device.array(np.arange(LARGE, dtype="f4"))], fuses=True)


def test_a_result_without_axes_is_a_number_only_where_numpys_is():
    def program(x):
        return [function(cuops.mean(x * 2)) for function in (np.i0, np.fix, np.linalg.vector_norm, np.nan_to_num)]

    assert_agrees(program, lambda: [np.ones(LARGE)], ulps=8, fuses=True)


def test_fuse_takes_the_reductions_of_ufuncs_and_result_type():
    def body(x, number):
        return np.add.reduce(x.astype(np.result_type(x, number, "i1"))) + np.maximum.reduce(x, keepdims=True)

    x = np.arange(12, dtype="f4").reshape(3, 4)
    np.testing.assert_array_equal(cuops.fuse(body)(x, 2.0), body(x, 2.0), strict=True)


def test_conversions_and_short_products_end_no_fusion():
    def convert(rgb, matrix):
        linear = np.array(np.float64(np.atleast_2d(rgb * rgb)), copy=np._CopyMode.IF_NEEDED).conj()
        levels = np.floor(np.asarray(linear) @ matrix.T).astype(int)
        return np.einsum("...i,...i", levels, levels) + np.arange(len(rgb))

    rgb = np.arange(3.0 * LARGE).reshape(-1, 3) % 17
    _, launches, _, unfused = counts(assert_agrees(convert, lambda: (rgb, rgb[:3] / 4)))
    assert (launches, unfused) == (1, 0)


def test_the_librarys_source_is_fused_where_its_twin_is_not():
    def mean(x):
        return np.average(x * 2, 0, weights=x + 1)

    jitted = assert_agrees(mean, lambda: (np.arange(4.0 * LARGE).reshape(4, -1),), fuses=True)
    assert "_function_base_impl.py" in jitted.report()


@pytest.mark.filterwarnings("error")
def test_a_product_that_overflows_between_kernels_loses_no_store():
    def step(matrix, vector, out):
        out[:] = np.tanh(matrix @ (vector * 2)) + 1

    out = np.zeros(LARGE)
    cuops.jit(step)(np.full((LARGE, 20), 1e300), np.full(20, 1e300), out)
    assert (out == 2).all()


@ON_REAL_LIBRARIES
def test_a_ufuncs_outer_gives_the_librarys_answers(device):
    xp = device.backend.library

    def tables(a, b):
        return xp.maximum.outer(-a, b), xp.subtract.outer(a, b.T) * 2

    values = np.resize([0.0, -0.0, np.nan, 0.1, -3], 60)
    assert_agrees(tables, lambda: (device.array(values), device.array(values[:48].reshape(8, 6)).T), fuses=True)
    sums = assert_agrees(lambda a: xp.add.outer(a, a) * 2, lambda: (device.array(values),))
    assert counts(sums)[0] == 2


@ON_REAL_LIBRARIES
def test_windows_outlive_their_array(device):
    window_view = device.backend.library.lib.stride_tricks.sliding_window_view

    def windows(x):
        return [window_view(x * 2 + 1, 3)]

    for start in (0, 7):
        values = np.arange(start, start + LARGE, 1.0)
        (found,) = cuops.jit(windows)(device.array(values))
        assert (device.host(found)[:, 1] == values[1:-1] * 2 + 1).all()


def test_a_repeated_result_is_stored_at_once():
    def enlarged(x):
        return np.repeat(x * 2 + 1, 2, axis=1)

    assert counts(assert_agrees(enlarged, lambda: (np.arange(2.0 * LARGE).reshape(50, -1),)))[:2] == (3, 1)


def test_each_grid_is_a_copy_in_its_own_dtype():
    def grids(x, y):
        first, second = np.meshgrid(x + 1, y * 2)
        first[1] = 7
        return first, second

    assert_agrees(grids, lambda: (np.arange(60, dtype="u1"), np.arange(50, dtype="f4")), fuses=True)


def test_a_dot_product_joins_the_kernel_that_stores_its_operand():
    def step(residual, direction):
        residual -= 2 * direction
        return residual @ residual

    jitted = assert_agrees(step, lambda: (np.arange(4.0 * LARGE), np.ones(4 * LARGE)))
    assert "MapKernel over (1,)" not in jitted.report() and counts(jitted)[3] == 0
