"""NumPy's and CuPy's functions inside a fused function. CuPy's reach it through hooks that it does not document."""

import sys
import threading

import numpy as np
import pytest

import cuops
from cuops.functions import ELEMENTWISE
from cuops.tracing import twins
from tests.processes import run_code
from tests.values import assert_same, random_values

X = np.ones(4, "f4")


@pytest.fixture(params=["numpy", "cupy"])
def xp(request):
    return pytest.importorskip(request.param)


def source_of(function, *operands):
    return cuops.explain(cuops.fuse(function, kernel_name="same"), *operands).kernel.problem.functor.definition


def test_every_ufunc_reaches_its_twin(xp):
    names = [
        name for name in twins.ARRAY_TWINS if isinstance(getattr(xp, name, None), xp.ufunc) and hasattr(cuops, name)
    ]
    assert len({getattr(cuops, name) for name in names} & set(ELEMENTWISE.values())) > 65
    for name in set(names) - {"vecdot"}:
        operands = [np.ones(4, "i2")] * getattr(xp, name).nin
        assert source_of(lambda *x, name=name: getattr(xp, name)(*x), *operands) == source_of(
            getattr(cuops, name), *operands
        )


@pytest.mark.parametrize(
    "body",
    [
        lambda xp, x, z: xp.where(x > 0, x, 0),
        lambda xp, x, z: xp.clip(x, 0, None),
        lambda xp, x, z: xp.clip(x, -1, 1),
        lambda xp, x, z: xp.real(z) * xp.imag(z) + xp.angle(z),
        lambda xp, x, z: xp.round(x) + xp.around(x, 2),
        lambda xp, x, z: xp.copy(x),
        lambda xp, x, z: xp.copyto(z, x),
        lambda xp, x, z: xp.add(x, 1, out=z),
        lambda xp, x, z: xp.multiply(2, x, dtype="f8"),
    ],
)
def test_other_functions_reach_their_twins(xp, body):
    z = np.ones(4, "c8")
    assert source_of(lambda x, z: body(xp, x, z), X, z) == source_of(lambda x, z: body(cuops, x, z), X, z)


def test_a_program_written_for_cupy(device, xp):
    @cuops.fuse()
    def update(x, y, rate):
        xp.copyto(y, xp.sqrt(abs(x)) / xp.sqrt(2.0), where=x > 0)
        x -= rate * xp.maximum(y, 0)
        return xp.where(y > 1, x, y)

    x, y = random_values(np.dtype("f8"), 99), random_values(np.dtype("f8"), 99, seed=1)
    new_y = np.where(x > 0, np.sqrt(abs(x)) / np.sqrt(2.0), y)
    assert_same(
        device.call(update, x.copy(), y.copy(), 0.1), np.where(new_y > 1, x - 0.1 * np.maximum(new_y, 0), new_y)
    )


def test_an_operand_alone_takes_over_cupys_ufuncs(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.delitem(sys.modules, "cupy._core._fusion_thread_local")
    assert source_of(lambda x: cupy.add(1, cupy.exp(x)), X) == source_of(lambda x: 1 + cuops.exp(x), X)


def test_special_functions():
    for module in ("scipy.special", "cupyx.scipy.special"):
        special = pytest.importorskip(module)
        theirs = source_of(lambda x, special=special: special.erf(x) + special.erfc(x) + special.expit(x), X)
        assert theirs == source_of(lambda x: cuops.erf(x) + cuops.erfc(x) + cuops.sigmoid(x), X)


def test_numpy_scalars_on_the_left():
    function = cuops.fuse(lambda x, n: (np.float64(2) * x, np.float32(3) * n + x))
    for actual, expected in zip(function(X, 0.1), function.function(X, 0.1), strict=True):
        assert_same(actual, expected)


def test_cupy_functions_without_a_twin_are_refused():
    cupy = pytest.importorskip("cupy")
    impostor = cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "cupy_exp")
    for body, name in (
        (pytest.importorskip("cupyx.scipy.special").j0, "j0"),
        (cupy.median, "median"),
        (cupy.nonzero, "nonzero"),
        (impostor, "cupy_exp"),
    ):
        with pytest.raises(TypeError, match=f"{name}.* cannot be fused"):
            cuops.fuse(lambda x, body=body: body(x))(X)


def test_another_thread_gets_cupys_own_functions_during_a_trace():
    cupy = pytest.importorskip("cupy")
    original, kind, seen = cupy.sum, type(cupy), []

    @cuops.fuse
    def total(x):
        other = threading.Thread(target=lambda: seen.append(cupy.sum))
        other.start()
        other.join()
        return cupy.sum(x)

    assert cuops.explain(total, X).kernel
    assert (seen, cupy.sum, type(cupy)) == ([original], original, kind)


def test_cupy_is_redirected_only_in_this_thread_and_only_for_the_trace():
    is_fusing = pytest.importorskip("cupy._core.fusion")._is_fusing
    seen = []

    @cuops.fuse
    def fails(x):
        other = threading.Thread(target=lambda: seen.append(is_fusing()))
        other.start()
        other.join()
        seen.append(is_fusing())
        raise KeyError

    with pytest.raises(KeyError):
        fails(X)
    assert [*seen, is_fusing()] == [False, True, False]


@pytest.mark.only_on("cpu", "cuda")
def test_a_fused_function_may_convert_its_arrays_and_its_constants(device):
    xp = device.backend.library

    def body(x):
        same = xp.asarray(x)
        rows = xp.array([xp.ascontiguousarray(x[::-1], "f8"), same * np.asarray([2, 3]).sum()])
        return same, rows + (np.arange(4, like=x) if xp is np else xp.arange(4))

    x = device.array([1, 2, 3, 4], "f4")
    same, rows = cuops.fuse(body)(x)
    assert same is x
    assert_same(device.host(rows), np.array([[4.0, 4, 4, 4], [5, 11, 17, 23]]))
    assert type(np) is type(sys)


@pytest.mark.slow
def test_scipys_ufuncs_are_found_behind_its_array_api():
    code = """
        import numpy as np, scipy.special, cuops
        jitted = cuops.jit(lambda x: scipy.special.expit(x * 2) + 1)
        print(jitted(np.zeros(5000))[0], jitted.report())
    """
    printed = run_code(code, SCIPY_ARRAY_API=1)
    assert printed.startswith("1.5 ")
    assert "fused into kernel 1: expit" in printed
