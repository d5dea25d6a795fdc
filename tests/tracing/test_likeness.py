"""A twin that `jit` trusts answers as its library does, or leaves the call to it. Only the tests of values compile."""

import functools
import warnings

import numpy as np
import pytest

import cuops
from cuops import dtypes
from cuops.runtime.arguments import describe
from cuops.runtime.trees import leaves_of
from cuops.tracing.arrays import Stored, Traced, stand_ins_for
from cuops.tracing.makers import grid_at
from cuops.tracing.record import Recording
from tests.jit.agreement import ON_REAL_LIBRARIES, host

pytestmark = ON_REAL_LIBRARIES


def expressions(text):
    return [expression.strip() for line in text.strip().splitlines() for expression in line.split(";")]


# `x` and `y` have the shape (4, 5, 3), `m` (3, 3), `v` (3,) and `r` (12,). `s` is a 0-d array.
CONVERSIONS = expressions("""
    xp.asarray(x); xp.asarray(x, "f4"); xp.asarray(x, order="F"); xp.asarray(x, order="C", copy=False); xp.asarray(s)
    xp.asanyarray(x, float); xp.asarray(x, copy=True); xp.asarray(r[1]); xp.asarray(x, device="cpu"); xp.asarray(x.real)
    xp.ascontiguousarray(x); xp.ascontiguousarray(s); xp.asfortranarray(x); xp.asfortranarray(x, "c16")
    xp.array(x); xp.array(x, copy=None, ndmin=5); xp.array(x, copy=None, ndmin=2); xp.array(x, subok=True, order="C")
    xp.array([x, y]); xp.array([[v, v], (v, m[0])], "f4"); xp.asarray([x, y], order="F"); xp.array([r[0], 1, r[2]])
    xp.array([x, m]); xp.array([x, y], copy=False); xp.copy(x); xp.copy(x, "A"); x.copy(); x.copy("K"); x.copy("F")
    xp.float64(x); xp.int32(x); xp.float32(s); xp.array(x, copy=np._CopyMode.IF_NEEDED); xp.array(x, copy=0)
    x.astype("f4"); x.astype("i4", "C"); x.astype(x.dtype, copy=False); x.astype(x.dtype, "A", copy=False)
    x.astype("f2", casting="safe"); xp.astype(x, bool); r[0].astype("f4"); x.astype("u1"); x.astype(int)
    x.reshape(-1); x.reshape(20, 3); x.reshape(4, 15, order="F"); x.reshape(2, 2, 5, 3); x.reshape(4, 15, order="A")
    xp.reshape(x, (4, 5, 3)); xp.reshape(x, (4, 15), copy=True); xp.reshape(x, (20, 3), copy=False); x.reshape(7)
    x.ravel(); x.ravel("F"); x.ravel("K"); x.ravel("A"); xp.ravel(x[0, :, 0]); x.flatten(); x.flatten("K"); s.ravel()
    x.flatten("F"); r[0].reshape(1); r[0].reshape(()); x.conj(); r[0].conj(); x.view(); xp.real(x); x.imag.copy()
    xp.atleast_1d(x); xp.atleast_1d(s); xp.atleast_1d(r[0]); xp.atleast_2d(v, x); xp.atleast_3d(v, m, s)
    xp.broadcast_arrays(x, v); xp.broadcast_arrays(x, r); xp.broadcast_to(v, (2, 3)); xp.permute_dims(x, (1, 0, 2))
    xp.rot90(x); xp.rot90(x, 2, (1, 2)); xp.rot90(x, 0); xp.flip(x); xp.flip(x, 1); xp.flip(s); xp.fliplr(x); x.mT; x.T
    xp.squeeze(x); x[:1].squeeze(); xp.moveaxis(x, 0, 0); xp.rollaxis(x, 2); xp.expand_dims(x, (0, 2)); x.diagonal(1)
    xp.split(x, 2); xp.split(x, 3); xp.array_split(x, 2, 1); xp.hsplit(x, [1, 3]); xp.vsplit(x, 1); xp.dsplit(x, 3)
    xp.unstack(x, axis=2); xp.unstack(v); windows(x, 2, 1); windows(x, (2, 3), (1, 0)); windows(m, (2, 2))
    xp.zeros_like(x); xp.ones_like(x, "i2", "C"); xp.full_like(x, 2.5); xp.full_like(x, v); xp.zeros_like(x, order="A")
    xp.ones_like(x, shape=(2, 3, 4)); xp.ones_like(x, shape=7); xp.full_like(x, 300, "u1"); xp.zeros_like(r[0])
    xp.meshgrid(v, r); xp.meshgrid(v, r, m[0], indexing="ij"); xp.meshgrid(r, v, sparse=True); xp.meshgrid(m, v)
""")
COMPOUNDS = expressions("""
    xp.tile(x, 2); xp.tile(x, (1, 1)); xp.tile(v, (2, 1, 2)); xp.tile(x, -1); xp.tile(s, 3); xp.repeat(x, 2)
    x.repeat(3, 1); xp.repeat(x, 1, -1); xp.tril(x); xp.triu(x, 1); xp.triu(v, -1); xp.ediff1d(x); xp.ediff1d(r, v, s)
    xp.diff(x); xp.diff(x, 2, 0); xp.diff(x, 0); xp.diff(x, prepend=0); xp.diff(x, axis=1, append=y); xp.diff(x > y)
    xp.gradient(x); xp.gradient(x, 0.5, axis=1, edge_order=2); xp.gradient(r, 2); xp.trapezoid(x, dx=0.5, axis=0)
    xp.trapezoid(x, v); xp.trapezoid(r); xp.average(x); xp.average(x, 1); xp.isclose(x, y, 0.5); xp.isclose(x, 1)
    xp.isclose(s, s, equal_nan=True); xp.polyval([1, 0.5, 2], x); xp.polyval(v, x); xp.ptp(x); xp.ptp(x, 1)
    xp.linalg.norm(x); xp.linalg.norm(x, axis=1); xp.linalg.norm(x, 1, -1, True); xp.linalg.norm(x, "fro", (0, 2))
    xp.diag(v); xp.diag(x[0], 1); xp.diag(x)
    xp.outer(x, v); xp.kron(m, x); xp.kron(r, v)
""")
PRODUCTS = expressions("""
    x @ m; x @ m.T; x @ v; v @ m; r @ r; x[..., None] @ y[..., None, :]; m @ x[..., None]; x.mT @ y; x @ y; x @ s
    x.dot(m); xp.dot(m, x.mT); xp.dot(x, v); xp.dot(r, r); xp.inner(x, y); xp.vdot(x, y); xp.vdot(x, y.T)
    xp.tensordot(x, m, 1); xp.tensordot(x, y, 3); xp.tensordot(x, y[0], ([1, 2], [0, 1])); xp.tensordot(m, x, (0, 2))
    xp.matvec(m, x); xp.vecmat(x, m); xp.cross(x, y); xp.cross(v, x, axisc=0); xp.cross(m, m.T, axis=0); xp.cross(v, r)
    xp.trace(m); xp.trace(x, 1, 2, 0); xp.trace(x[..., None] * y[..., None, :], 0, 2, 3); x.reshape(5, 12) @ r
    xp.einsum("...ij,...j->...i", m, x); xp.einsum("...ij,...j->...i", m, x, optimize=True); xp.einsum("ijk,ijk", x, y)
    xp.einsum("ijk->kij", x); xp.einsum("ii->i", m); xp.einsum("ii", m); xp.einsum("ijk->ki", x); xp.einsum("ba", m)
    xp.einsum("kkn->kn", x[:, :4]); xp.einsum("knk,n->kn", x[:3], y[0, :, 0]); xp.einsum("ijk,ijk->ij", x, y)
    xp.einsum("ijk,ijk->ji", x, y, optimize=True); xp.einsum("aBk,kl", x, m); xp.einsum("ijk,kl,ijl->ij", x, m, y)
    xp.einsum(x, [..., 1], m, [0, 1]); xp.einsum(x, [0, 1, 2], v, [2], [1, 0]); xp.einsum("ijk,k->i", x, v, dtype="f8")
    xp.einsum("ijk,ijk->ik", x, y[:, :1]); xp.einsum("ijk,l->lik", x, v); xp.einsum("ijk,j->ijk", x, y[0, :, 0])
    xp.einsum("...k->", x); xp.einsum("ij->ii", m); xp.einsum("ii->i", x[0]); xp.einsum("i,i", v, r); xp.einsum("i", m)
""")
JOINING = expressions("""
    xp.concatenate([x, y]); xp.concat((x, y[:, :2], x), axis=1); xp.concatenate([x, m], None); xp.concatenate([x, m])
    xp.concatenate(x, -1); xp.concatenate([r[:0], v]); xp.concatenate([x, y], 2, dtype="f4"); xp.concatenate([s, s])
    xp.concatenate([[0], r, (1, 2.5)]); xp.concatenate([x[:1], y[:1]]); xp.concatenate([x, y], dtype="i1")
    xp.stack([x, y]); xp.stack([x, y, x], -1); xp.stack([s, r[0]]); xp.stack([m, m.T], 1); xp.stack([x, y], 5)
    xp.hstack([x, y]); xp.hstack([s, v, 1]); xp.vstack([v, m]); xp.vstack([s, s]); xp.dstack([m, m]); xp.dstack([x, y])
    xp.column_stack([v, m]); xp.column_stack([r, r]); xp.column_stack([x, y]); xp.append(x, v); xp.append(r, 1)
    xp.append(m, v[None], 0); xp.append(m, v, 0); xp.roll(x, 1, (0, 1)); xp.roll(x, (2, -5), (1, -1))
    xp.roll(x, (1, 2)); xp.roll(x, 4, 0); xp.roll(s, 1); xp.roll(x[:0], 1, 0); xp.roll(x, 1, 3)
    xp.roll(x, (1, 2), (0, 1, 2)); xp.fft.fftshift(x); xp.fft.ifftshift(x, 1); xp.fft.ifftshift(x, (0, -1))
    xp.fft.fftshift(r); xp.fft.fftshift(s); xp.pad(x, 1); xp.pad(m, ((1, 2), (0, 1)), constant_values=((1, 0), (0, 1)))
    xp.pad(r, (2, 0), constant_values=s); xp.pad(x, (1, 2), "edge"); xp.pad(m, 2, "wrap"); xp.pad(m, (2, 1), "reflect")
    xp.pad(m, 3, "symmetric"); xp.pad(s, 1); xp.pad(v, (1, 8), "reflect"); xp.pad(v, (20, 8), "symmetric")
    xp.pad(v, (4, 11), "wrap"); xp.pad(m[:1], 2, "reflect"); xp.pad(m, [[1], [2]]); xp.pad(r, -1); xp.pad(r, 1.5)
    xp.pad(r[:0], 1); xp.pad(r[:0], 1, "edge"); xp.pad(x, 0, "wrap"); xp.pad(r, 1, "edge", constant_values=1)
    xp.pad(r, 1, constant_values=0.1); xp.pad(r, 1, constant_values=float("inf"))
""")
MAKERS = expressions("""
    xp.zeros((2, 3)); xp.ones(4, "i2"); xp.full((2, 3), 7, order="F"); xp.full(3, 0.5, "f4"); xp.full(2, True)
    xp.zeros(-1); xp.zeros(3, order="K"); xp.arange(9); xp.arange(2, 30, 7, "u1"); xp.arange(0.1, 50, 0.7)
    xp.arange(9, -3, -2); xp.arange(0.3, 9, 0.1, "f4"); xp.arange(5, dtype="f4"); xp.arange(0.5, 9, 1.5, "i4")
    xp.linspace(0.1, 7.3, 99); xp.linspace(3, -1, 37, False); xp.linspace(0, 1, 33, dtype="f4"); xp.linspace(0, 1, -1)
    xp.linspace(-9, 9, 8, dtype=int); xp.indices((3, 4)); xp.indices((2, 3, 2), "f4", True); xp.eye(3); xp.identity(2)
    xp.eye(3, 5, -1, "i4", "F"); xp.tri(3, 41, 1); xp.mgrid[:3, 1:9:2]; xp.mgrid[-1:1:7j, 0:1:0.3]; xp.mgrid[0:1:11j]
    xp.ogrid[:3, -1:2:5j]; xp.ogrid[2:9]; xp.mgrid[0.1:2:0.3]; xp.eye(3, k=9); xp.tri(3, k=-9); xp.arange(99)[::-3] * 2
""")
LAYOUTS = {
    "C": lambda xp, a: a,
    "F": lambda xp, a: a.T.copy().T,
    "turned": lambda xp, a: xp.moveaxis(xp.moveaxis(a, 0, -1).copy(), -1, 0),
    "gaps": lambda xp, a: xp.stack([a[::-1]] * 2, -1)[::-1, ..., 0],
    "broadcast": lambda xp, a: xp.broadcast_to(a[:1], a.shape),
}


class Twins:
    """A library's module, with twins in the place of its functions."""

    def __init__(self, trace, namespace):
        self._trace, self._namespace = trace, namespace

    def __getattr__(self, name):
        return Twins(self._trace, object.__getattribute__(self._namespace, name))

    def __call__(self, *args, **kwargs):
        return self._trace.twin_of(self._namespace)(*args, **kwargs)

    def __getitem__(self, index):
        return grid_at(self._trace, self._namespace, index)


def operands(device, kinds, layouts):
    """`x`, `v` and `s` have the first dtype and layout, and the others the second. Sums of their products are exact."""
    generator, xp = np.random.default_rng(0), device.backend.library

    def drawn(side, *shape):
        real, imaginary = generator.integers(-9, 10, (2, *shape))
        array = device.array((real + 1j * imaginary if kinds[side][0] == "c" else real).astype(kinds[side]))
        return LAYOUTS[layouts[side]](xp, array) if shape else array

    return drawn(0, 4, 5, 3), drawn(1, 4, 5, 3), drawn(1, 3, 3), drawn(0, 3), drawn(1, 12), drawn(0)


@functools.cache
def compiled(expression):
    return eval(f"lambda xp, windows, x, y, m, v, r, s: {expression}")


def evaluated(expression, xp, arrays):
    return compiled(expression)(xp, xp.lib.stride_tricks.sliding_window_view, *arrays)


def outcome(expression, xp, arrays):
    """Return None for an error or a warning."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error")
        try:
            return evaluated(expression, xp, arrays)
        except Exception:
            return None


def likeness(result, arguments):
    """Return all that can be seen of a result, but for its values."""
    if isinstance(result, tuple | list):
        return type(result), [likeness(item, arguments) for item in result]
    strides = result._layout.strides if isinstance(result, Traced) else result.strides
    varying = [stride for stride, extent in zip(strides, result.shape, strict=True) if extent > 1]
    aliases = [(result is argument, distance(result, argument)) for argument in arguments]
    return result.__class__, result.dtype, result.shape, varying, aliases


def distance(view, array):
    if isinstance(view, Traced):
        whole = view if isinstance(view, Stored) else view._whole
        return view._layout.offset - array._layout.offset if whole.storage is array.storage else None
    if isinstance(array, np.ndarray):
        return view.ctypes.data - array.ctypes.data if np.may_share_memory(view, array) else None
    return view.data.ptr - array.data.ptr if view.data.mem is array.data.mem else None


def answered(device, texts, arrays):
    """Return the expressions that the twins answer, after comparing those answers with the library's."""
    xp, found = device.backend.library, []
    for expression in texts:
        values = [describe(f"array_{slot}", array, slot) for slot, array in enumerate(arrays)]
        trace = Recording("test", values, xp.ndarray)
        trace.is_a_replay = True
        stand_ins = stand_ins_for(trace, values, ())
        if (actual := outcome(expression, Twins(trace, xp), stand_ins)) is not None:
            expected = outcome(expression, xp, arrays)
            assert expected is not None, f"the library refuses {expression}"
            assert likeness(actual, stand_ins) == likeness(expected, arrays), expression
            found.append(expression)
    return found


def assert_same_values(device, texts, arrays):
    xp, texts = device.backend.library, answered(device, texts, arrays)

    def replayed(texts, *stand_ins):
        trace = stand_ins[0].trace
        trace.is_a_replay = True
        return [evaluated(expression, Twins(trace, xp), stand_ins) for expression in texts]

    for start in range(0, len(texts), 30):
        some = texts[start : start + 30]
        for expression, actual in zip(some, cuops.fuse(replayed)(some, *arrays), strict=True):
            pairs = zip(leaves_of(actual), leaves_of(outcome(expression, xp, arrays)), strict=True)
            for found, wanted in pairs:
                # Only a mean or a root of these sums can round.
                rtol = 1e-6 if "norm" in expression or "average" in expression else 0
                np.testing.assert_allclose(host(found), host(wanted), rtol, err_msg=expression, strict=True)


DOUBLES, IN_C_ORDER = ("f8", "f8"), ("C", "C")
FAMILIES = {"conversions": CONVERSIONS, "compounds": COMPOUNDS, "products": PRODUCTS, "joining": JOINING}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("kinds", "layouts"),
    [
        (DOUBLES, IN_C_ORDER),
        (("i2", "f4"), ("F", "turned")),
        *(pytest.param(DOUBLES, (name, name), marks=pytest.mark.slow) for name in ("F", "turned", "gaps", "broadcast")),
        pytest.param(DOUBLES, ("broadcast", "F"), marks=pytest.mark.slow),
        pytest.param(("?", "?"), IN_C_ORDER, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_dtypes_orders_aliases_and_errors(device, family, kinds, layouts):
    assert len(answered(device, FAMILIES[family], operands(device, kinds, layouts))) > len(FAMILIES[family]) / 2


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES, "makers"])
def test_values(device, family):
    assert_same_values(device, FAMILIES.get(family, MAKERS), operands(device, DOUBLES, ("turned", "C")))


@pytest.mark.parametrize("kind", ["f8", pytest.param("f4", marks=pytest.mark.slow)])
def test_floats_that_no_integer_reaches(device, kind):
    sizes = np.array([np.nan, np.inf, 1e30, 2.0**64, 2.0**63, 5e9, 2.0**31, 70000.5, 40000, 300.5, 200, 1.5, 0.5])
    floats = device.array(np.tile([*sizes, *-sizes], 5), kind)
    texts = [f"x.astype('{target}')" for target in dtypes.INTEGERS]
    assert {"x.astype('int32')", "x.astype('int64')"} <= set(answered(device, texts, [floats] * 6))
    assert_same_values(device, texts, [floats] * 6)


@pytest.mark.slow
def test_fuse_hands_large_products_to_the_library(device):
    def products(a, b, stack, large):
        return (
            np.einsum("ij,jk,lk->li", a, b, b),
            np.einsum("bij,jk->kb", stack, b),
            np.einsum("bij,bkj->bik", stack, stack),
            np.tensordot(stack, a, (1, 0)),
            np.dot(a, stack.mT),
            large[:, 0] @ large,
            np.vdot(large, large),
            a[:, :0] @ b[:0],
        )

    generator = np.random.default_rng(0)
    arrays = [generator.integers(-9, 10, shape) * 1.0 for shape in ((12, 20), (20, 13), (3, 12, 20), (100, 60))]
    for actual, expected in zip(device.call(cuops.fuse(products), *arrays), products(*arrays), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
