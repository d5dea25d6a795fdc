"""Each rule, and its own derivative, against differences."""

import re

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
import scipy.special

import cuops
import cuops.ops
from cuops.functions.factory import PRIMITIVE_OF
from cuops.grad.dispatch import FREE
from cuops.grad.maps import SLOPES
from cuops.grad.neural import DEFINITIONS
from cuops.grad.table import RULES, name_of
from tests.grad.differences import assert_matches_differences, on_both_libraries, scalar

# `a` and `b` are 3 x 4, `v` and `w` have 4 elements, and `m` is 4 x 4. Those in the first list may be complex.
ANY = """
a + v; a - v; a * v; a / v; a ** v; 2 ** a; a ** 3; 1 / a; -a; +a; abs(a); a.conj(); a.real * b.imag; xp.sign(a) * b
xp.add(a, v); xp.subtract(a, v); xp.multiply(a, v); xp.divide(a, v); xp.power(a, v); xp.float_power(a, v)
xp.negative(a); xp.positive(a); xp.absolute(a); xp.conjugate(a); xp.reciprocal(a); xp.square(a); xp.sqrt(a); xp.exp(a)
xp.exp2(a); xp.expm1(a); xp.log(a); xp.log2(a); xp.log10(a); xp.log1p(a); xp.angle(a + 1j * b); xp.sin(a); xp.cos(a)
xp.tan(a); xp.sinh(a); xp.cosh(a); xp.tanh(a); xp.sinc(a); xp.sinc(a / 1000); xp.arcsin(a); xp.arccos(a); xp.arctan(a)
xp.arcsinh(a); xp.arccosh(a + 1); xp.arctanh(a); xp.nan_to_num(a); xp.where(a.real > 0.5, a, v); xp.real(a) * xp.imag(a)
xp.add(a, v, out=b); xp.multiply(a, v, b); a.sum(); a.sum(0); a.mean((0, 1), keepdims=True)
xp.mean(a, -1); a.prod(); xp.prod(a, 0); a.var(1, ddof=1); a.std(); xp.cumsum(a); a.cumsum(0); xp.cumprod(a)
a.cumprod(1); xp.nansum(a, 1); xp.nanprod(a, 0); xp.nancumsum(a); xp.nancumprod(a, 1); xp.linalg.norm(a)
xp.linalg.norm(a, axis=1); xp.linalg.norm(v, 3); xp.linalg.norm(v, np.inf); xp.linalg.norm(a, 1); a.T; a[::-1, 1::2]
a[1, 2] * v; a[None, ..., 0]; a.reshape(2, 6); a.T.reshape(-1); a.ravel("F"); a.T.flatten(); xp.transpose(a)
xp.swapaxes(a, 0, 1); xp.moveaxis(a, 0, 1); xp.rollaxis(a, 1); xp.squeeze(a[:1]); xp.expand_dims(a, 1); xp.flip(a)
xp.fliplr(a); xp.flipud(a); xp.rot90(a); xp.broadcast_to(v, (2, 4)); xp.broadcast_arrays(a, v); xp.diagonal(a, 1)
xp.reshape(a, (4, 3), order="F"); xp.ravel(a[:, ::2]); xp.split(a, 2, 1); xp.meshgrid(v, w); xp.atleast_2d(v)
xp.array_split(v, 3)
xp.lib.stride_tricks.sliding_window_view(a, (2, 2)); xp.lib.stride_tricks.as_strided(v, (2, 3), v.strides * 2)
xp.array(a); xp.asarray([v, w]); xp.asanyarray(a); xp.ascontiguousarray(a.T); xp.asfortranarray(a); xp.copy(a)
a.astype(complex); a[I % 3]; a[:, I]; a[a.real > 0.5]; a[I % 3, I]; xp.take(a, I, 1)
xp.take_along_axis(a, I[None] % 3, 1); xp.delete(v, 1); xp.tile(a, (2, 1)); xp.repeat(a, 2, 0); xp.tril(a)
xp.triu(a, 1); xp.diag(v); xp.diag(m); xp.diagflat(v); xp.resize(v, 7); xp.roll(a, 1); xp.roll(a, (1, -2), (0, 1))
xp.fft.fftshift(a); xp.fft.ifftshift(a, 0); xp.append(a, v); xp.diff(a, 2); xp.pad(a, 1)
xp.pad(a, ((0, 2), (1, 0)), constant_values=3); xp.pad(a, 2, "reflect"); xp.pad(a, 1, "edge"); xp.pad(v, 5, "wrap")
xp.concatenate([a, b], 1); xp.concatenate([a, v], None); xp.stack([a, b], -1); xp.vstack([a, v]); xp.hstack([v, w])
xp.full(3, v[0]); xp.full_like(a, v[1]); xp.copyto(a, v) or a; xp.putmask(a, b.real > 0.5, v) or a
xp.put(a, I[:2], v[:2]) or a; xp.place(a, b.real > 0.5, v) or a; xp.add.at(v.real, I, 2) or v
xp.fill_diagonal(m, v) or m; xp.gradient(a); a @ m; a @ v; v @ m; v @ w; xp.matmul(xp.stack([a, b]), v)
v @ xp.stack([m, m.T]); xp.stack([a, b]) @ m; a.dot(v); xp.dot(a, xp.stack([m, m.T])); xp.inner(a, b); xp.vdot(a, b)
xp.outer(v, w); xp.tensordot(a, b); xp.tensordot(a, m, (1, 0)); xp.trace(m); xp.kron(v, w); xp.cross(v[:3], w[:3])
xp.average(a, 1, v); xp.polyval(v, a); xp.trapezoid(a); xp.einsum("ij,jk", a, m); xp.einsum("ii", m)
xp.einsum("ii->i", m); xp.einsum("...j,j,j->...", a, v, w); xp.einsum("ij->j", a); xp.einsum("ij,k->i", a, v)
xp.einsum(a, [0, 1], v, [1], [0]); xp.einsum("ij,ij->ij", a, v[None]); xp.einsum("ii,i", m, v); xp.linalg.solve(m, v)
xp.linalg.solve(m, a.T); xp.linalg.inv(m); xp.linalg.det(m); xp.linalg.slogdet(m); xp.linalg.matrix_power(m, 3)
xp.linalg.cholesky(m); xp.linalg.eigvalsh(m); xp.linalg.eigh(m, "U")[0]; abs(xp.linalg.eigh(m)[1]) ** 2; xp.fft.fft(a)
xp.fft.fft(a, 6, 0, "ortho"); xp.fft.ifft(a, 3); xp.fft.fft2(a); xp.fft.ifft2(a, norm="forward")
xp.fft.fftn(a, (2, 5), (0, 1)); xp.fft.ifftn(a, axes=(0,)); xp.fft.irfft(a); xp.fft.irfft(a, 5); xp.fft.irfft2(a)
xp.fft.irfftn(a, (4, 9), (0, 1)); xp.fft.hfft(a); xp.convolve(v, w[:3]); xp.convolve(v[:2], w, "same")
xp.linalg.qr(a.T); xp.linalg.pinv(a); xp.linalg.lstsq(a.T, v)[0]
xp.choose(I % 2, [v, w]); xp.dot([v[0], 1], w[:2]); xp.take(a, I, 1, b) * b
xp.convolve(v, w[:2], "valid"); xp.correlate(v, w[:2], "same"); xp.correlate(v[:2], w, "same")
"""
REAL = """
a % v; xp.remainder(a, v); xp.fmod(a, v); xp.maximum(a, v); xp.minimum(a, 0.5); xp.fmax(a, v); xp.fmin(a, v)
xp.clip(a, 0.3, v + 0.3); xp.fabs(a - 0.5); xp.copysign(a, v - 0.5); xp.heaviside(a * 0, v); xp.nextafter(a, 1)
xp.ldexp(a, I[:1]); xp.cbrt(a); xp.hypot(a, v); xp.logaddexp(a, v); xp.logaddexp2(a, v); xp.arctan2(a, v); xp.deg2rad(a)
xp.radians(a); xp.rad2deg(a); xp.degrees(a); xp.i0(a); xp.divmod(a, v); xp.modf(3 * a); xp.frexp(a)[0]
xp.floor(3 * a) * a; xp.interp(a, xp.sort(v), w); xp.bincount(I, v); a.max(); a.min(0); xp.amax(a, 1, keepdims=True)
xp.amin(a); xp.nanmax(a, 0); xp.nanmin(a); xp.nanmean(a, 0); xp.nanvar(a); xp.nanstd(a, 1); xp.sort(a); xp.sort(a, None)
xp.partition(a, 1); xp.median(a, 1); xp.median(a[0, :3]); xp.ptp(a); xp.add.at(v, I, w) or v; xp.fft.rfft(a)
xp.fft.rfft(a, 5, 0); xp.fft.rfft2(a); xp.fft.rfftn(a, (2, 3), (0, 1), "ortho"); xp.fft.ihfft(a)
xp.linspace(v[0], w[0], 5); xp.linalg.svd(a, False); xp.linalg.svd(a.T, False); xp.unique(a)
xp.linalg.svd(a + 1j * b, compute_uv=False)
"""
ON_THE_HOST = """
np.max(a, 1, initial=0.2, where=b > 0.5); np.prod(a, where=b > 0.5)
np.concatenate(np.linalg.eigh(m)._replace(eigenvectors=v))
np.multiply(a, v, out=b, where=a > 0.5)
special.erf(a); special.erfc(a); special.erfinv(a); special.ndtr(a); special.expit(a); special.logit(a)
special.xlogy(a, v); special.gammaln(a); special.gamma(a); special.j0(a); special.logsumexp(a, 1); special.softmax(a)
special.log_softmax(a, 0); signal.convolve(a, m[:2, :2], "same"); signal.fftconvolve(a, m)
signal.oaconvolve(v, w, "valid"); signal.convolve2d(a, m[:2, :3], "same"); signal.correlate(a, m[:2, :2], "same")
signal.correlate(v, w[:3]); scipy.fft.rfft(a, axis=0); scipy.fft.ifft2(a); ndimage.correlate(a, m[:2, :3])
ndimage.convolve(a, m[:2, :3], mode="constant", cval=2, origin=(0, 1)); ndimage.laplace(a)
ndimage.correlate1d(a, v, 0, mode="wrap"); ndimage.convolve1d(a, v, mode="mirror", origin=-1)
ndimage.gaussian_filter(a, 0.6); ndimage.uniform_filter1d(a, 2, mode="nearest"); ndimage.uniform_filter(a, 3)
ndimage.sobel(a); linalg.solve(m, v); linalg.solve_triangular(m, v, lower=True); linalg.inv(m); linalg.det(m)
linalg.cholesky(m); SPARSE @ v; a @ SPARSE.T; SPARSE.dot(m); scipy.sparse.csr_matrix(SPARSE) * v
np.linalg.det(np.outer(v, w)[:2, :2] * 0 + m[:1, :2]); np.add.reduce(a); np.multiply.accumulate(a, 1)
np.subtract.outer(v, w); np.sum(a, where=b > 0.5); np.max(a, initial=0.7)
np.cumulative_sum(a, axis=1, include_initial=True); np.cumulative_prod(v); np.vecdot(a, v)
np.linalg.vector_norm(a, ord=1); np.r_[v, w]; np.select([a > 0.5], [b], v); np.cov(a)
np.ones(np.broadcast(a, v).shape) * v; np.float64(v[0]); np.quantile(v, 0.4); np.array([[v[0], 1], [2, w[1]]])
np.pad(a, 1, "mean"); np.linalg.cholesky(m, upper=True); np.matrix_transpose(a); a.view(complex); np.astype(a, complex)
np.asarray_chkfinite(a); np.linalg.matmul(a, m); np.linalg.vecdot(a, b); np.linalg.tensordot(a, b)
np.block([[a], [v]]); np.insert(v, 1, w[0]); np.geomspace(v[0], v[1], 3); np.fromiter(v * v, float); np.matvec(m, v)
np.vecmat(v, m); np.cumsum(v, 0, None, w) * w; np.maximum.accumulate(a, 1); np.logaddexp.reduce(a); np.polyfit(w, v, 1)
np.add.reduceat(v, [2, 0, 1]); np.vectorize(lambda x: x * x)(a); np.random.default_rng(0).normal(v, w); np.fft.fft(a=v)
np.random.RandomState(0).uniform(v, 2, (2, 4)); np.linalg.lstsq(a.T, v)[1]; np.linalg.norm(a, 2); linalg.norm(v)
np.linalg.lstsq(np.ones((4, 2)), v)[0]; linalg.eigh(m)[0]; linalg.eigvalsh(m, lower=False); linalg.svdvals(a)
linalg.cho_solve(linalg.cho_factor(m), v); linalg.solve(m, v, assume_a="pos"); linalg.solve_triangular(m, v, "T")
scipy.sparse.linalg.spsolve(SQUARE, v); scipy.sparse.linalg.splu(SQUARE).solve(v, "T")
signal.lfilter([1, 2], [2, 1], a)
signal.sosfilt([[1, 2, 1, 1, 0.5, 0.2]], a, 0); signal.correlate2d(a, m[:2, :3], "same"); ndimage.median_filter(a, 2)
ndimage.maximum_filter(a, 2); ndimage.minimum_filter(a, 3); scipy.fft.hfft2(a); scipy.fft.ihfft2(a); scipy.fft.hfftn(a)
scipy.fft.ihfftn(a, norm="ortho"); scipy.fft.dctn(a); scipy.fft.idctn(a, 3); scipy.fft.dstn(a, axes=0)
scipy.fft.idstn(a); [f(a, t, 5, 0, n) for f in (scipy.fft.dct, scipy.fft.idct) for t in (1, 2, 3, 4) for n in NORMS]
[scipy.fft.dst(a, t, norm=n) + scipy.fft.idst(a * a, t, norm=n) for t in (1, 2, 3, 4) for n in NORMS]
scipy.fft.dct(a) + scipy.fft.idct(a); distance.cdist(a, b); distance.squareform(distance.pdist(a, "sqeuclidean"))
special.erfcx(a); special.erfcinv(a); special.wofz(a); special.ndtri(a); special.log_ndtr(-9 * a); special.log_expit(a)
special.xlog1py(a, v); special.entr(a); special.rel_entr(a, v); special.huber(v, a); special.exp1(a); special.expi(a)
special.loggamma(a); special.psi(a); special.betaln(a, v); special.gammainc(2, a); special.gammaincc(3, a)
special.i1(a)
special.i0e(a); special.j1(a); special.y0(a); special.y1(a); special.k0(a); special.k1(a); special.jv(2, a)
special.yv(1, a); special.hankel1(0, a); special.hankel2(1, a); special.iv(2, a); special.kv(0.5, a)
"""
OURS = """
cuops.add(a, v, alpha=3); cuops.elu(a - v, b); cuops.sort(a, descending=True); cuops.var(a, 1, ddof=1)
cuops.relu(a - v); cuops.leaky_relu(a - v); cuops.prelu(a - b, v); cuops.elu(a - v, alpha=2); cuops.selu(a - v)
cuops.gelu(a - v); cuops.gelu(a, approximate="tanh"); cuops.silu(a); cuops.mish(a); cuops.softplus(a, beta=2)
cuops.hardtanh(3 * (a - v)); cuops.sigmoid(a); cuops.hardsigmoid(9 * (a - v)); cuops.hardswish(9 * (a - v))
cuops.silu_and_mul(a); cuops.gelu_and_mul(a); cuops.lerp(a, b, v); cuops.masked_fill(a, b > 0.5, 2.0)
cuops.sub(a, v, alpha=2); cuops.div(a, v); cuops.rsqrt(a); cuops.fill(a, v[0]); cuops.topk(a, 2)[0]
cuops.logsumexp(a, 1); cuops.softmax(a); cuops.log_softmax(a, 0); cuops.softmax_topk(a, 2)[0]; cuops.layer_norm(a, v, w)
cuops.rms_norm(a, v); cuops.cross_entropy(a, I[:3], weight=v, ignore_index=0, label_smoothing=0.1)
cuops.cross_entropy(a, b); cuops.vector_norm(a, axis=1); cuops.multi_margin_loss(a, I[:3], p=2, weight=v)
cuops.margin_ranking_loss(a, b, -1.0); cuops.hinge_embedding_loss(a, xp.sign(b - 0.5)); cuops.embedding_lookup(m, I)
cuops.embedding_bag(m, I, I[:2], mode="mean", weights=v); cuops.segment_sum(m, I, 4); cuops.index_add(v, I, w)
cuops.add(c := cuops.real(a), 1, c) * a; cuops.add(c := cuops.imag(z := a + 1j * b), 1, c) * z
cuops.relu(a - v, where=b > 0.5); cuops.where(a > 0.5, a, v, b, where=b > 0.5)
ops.MulFwdOp(a.shape, v.shape, a.dtype)(a, v); ops.SoftmaxFwdOp(a.shape, a.dtype, axis=0)(a, b) * b
ops.LayerNormFwdOp(a.shape, a.dtype, eps=0.1)(a, v, w); ops.VarFwdOp(a.shape, a.dtype, axis=1, ddof=1)(a)
ops.AddFwdOp(a.shape, v.shape, a.dtype, alpha=2)(a, v); ops.SortFwdOp(a.shape, a.dtype, descending=True)(a)
ops.UnaryFwdOp(cuops.gelu, a.shape, a.dtype, approximate="tanh")(a); ops.CumsumFwdOp(a.shape, a.dtype, axis=1)(a)
ops.TakeFwdOp(a.shape, I.shape, a.dtype, axis=1)(a, I); ops.LogSumExpFwdOp(a.shape, a.dtype, axis=0)(a)
cuops.div(9 * a, v, rounding_mode="trunc") * a; cuops.div(9 * a, v, rounding_mode="floor") * a
"""
# CuPy compiles a kernel for each operation, so these are few. `I` is a constant on the left of a stand-in.
ON_A_GPU = """
I * v; xp.exp(a) / v; a.max(0); a[:, I]; xp.roll(a, 1); xp.append(a, v); xp.split(a, 2, 1); a @ v; xp.dot(1.0 * I, v)
xp.linspace(v[0], w[0], 5); xp.average(v, weights=1.0 + I); xp.ptp(a)
"""
# Their slopes are functions that have no rule in turn.
FIRST_ORDER_ONLY = "i0e|psi|svd.*1j"
SPARSE = scipy.sparse.random_array((5, 4), density=0.6, random_state=0)
SQUARE = scipy.sparse.csc_array(np.triu(np.ones((4, 4)), -1) + np.eye(4))
NORMS = (None, "ortho", "forward")


def cases(text):
    return re.split(r"; |\n", text.strip())


def check(xp, case, *, is_complex=False, is_nested=False):
    names = sorted(set(re.findall(r"(?<![\w.\"])[abvwm]\b", case)))
    scope = {name: getattr(scipy, name) for name in ("special", "signal", "ndimage", "linalg")}
    scope |= {"np": np, "xp": xp, "cuops": cuops, "scipy": scipy, "SPARSE": SPARSE, "I": xp.asarray([0, 2, 2, 3])}
    scope |= {"SQUARE": SQUARE, "NORMS": NORMS, "ops": cuops.ops, "distance": scipy.spatial.distance}
    function, rng = eval(f"lambda {', '.join(names)}: {case}", scope), np.random.default_rng(0)
    shapes = {"a": (3, 4), "b": (3, 4), "v": (4,), "w": (4,), "m": (4, 4)}
    arrays = [rng.uniform(0.1, 0.9, shapes[name]) + (3 * np.eye(4) if name == "m" else 0) for name in names]
    arrays = [array + 1j * rng.uniform(-0.4, 0.4, array.shape) if is_complex else array for array in arrays]
    if is_nested:
        first = scalar(xp, function)
        function = cuops.grad(lambda *args: xp.sin(first(*args) / 10), tuple(range(len(names))))
    assert_matches_differences(xp, function, *arrays, directions=1 if is_nested else 2)


def assert_all_match(xp, texts, **options):
    found = {}
    for case in texts:
        try:
            check(xp, case, **options)
        except Exception as error:
            found[case] = f"{type(error).__name__}: {str(error)[:300]}"
    if found:
        pytest.fail("\n".join(f"{case}: {error}" for case, error in found.items()), pytrace=False)


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_rules(is_complex):
    assert_all_match(np, cases(ANY) + cases(REAL) * (not is_complex), is_complex=is_complex)


@pytest.mark.only_on("cuda")
def test_a_rule_of_each_kind_on_cupy(xp):
    assert_all_match(xp, cases(ON_A_GPU))


@pytest.mark.slow
def test_the_rules_through_the_recorder(recorded):
    assert_all_match(np, cases(ANY + REAL[1:] + ON_THE_HOST[1:]))


def test_the_rules_of_scipy_and_of_numpy_alone():
    assert_all_match(np, cases(ON_THE_HOST))


@pytest.mark.slow
def test_second_derivatives():
    real = [case for case in cases(ANY + REAL[1:] + ON_THE_HOST[1:]) if not re.search(FIRST_ORDER_ONLY, case)]
    assert_all_match(np, real, is_nested=True)
    assert_all_match(np, cases(ANY), is_complex=True, is_nested=True)


@pytest.mark.slow
def test_the_rules_of_cuops_own_functions():
    assert_all_match(np, cases(OURS))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "formula",
    [
        *("np.nanmean(x + gaps, 1, where=mask)", "np.nanstd(x + gaps, 0, where=mask)"),
        *("np.nanvar(x + gaps, 1, ddof=1)", "np.nanstd(x + gaps, 0, ddof=3)", "np.var(x, 1, ddof=4, where=mask)"),
        *("np.nanmax(x + gaps, 1, initial=0.5)", "np.nanmin(x + gaps, 1, initial=0.5)", "x.std(ddof=np.int64(1))"),
        *("np.clip(x, 0.3, 0.6, out=x * 2, where=mask)", "np.cumsum(x[0, 0], 0)", "np.dot(2.0, x)"),
        *("np.convolve(x[0], x[1, 1])", "np.linalg.norm(x[:, :0], -1, axis=1)"),
    ],
)
def test_rare_options_give_the_plain_value(formula):
    x, gaps = np.random.default_rng(0).uniform(size=(4, 4)), np.zeros((4, 4), "f4")
    gaps[2] = gaps[0, 0] = np.nan
    function = eval(f"lambda x: {formula}", {"np": np, "gaps": gaps, "mask": ~np.eye(4, k=1, dtype=bool)})
    np.testing.assert_allclose(cuops.vjp(function, x.astype("f4"))[0], function(x.astype("f4")), 1e-5, strict=True)
    assert_matches_differences(np, lambda x: np.where(np.isfinite(result := function(x)), result, 0), x)


def test_a_complex_correlation_that_scipy_swaps_is_refused():
    with pytest.raises(cuops.GradientError):
        cuops.vjp(lambda x: scipy.signal.correlate2d(x[:2, :2], x, "valid"), np.full((3, 3), 1 + 2j))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_many_terms_in_16_bits():
    def total(x):
        return (x * np.ones((5000, 2), "float16")).sum() + x[np.zeros(3000, int)].sum()

    assert cuops.grad(total)(np.ones(2, "float16")).tolist() == [8000, 5000]
    assert cuops.grad(np.mean)(np.ones(1 << 16, "float16"))[0] == 2.0**-16


@pytest.mark.parametrize(
    "call",
    [lambda x: cuops.gelu(x, approximate="fast"), lambda x: cuops.hinge_embedding_loss(x, 1.0, reduction="total")],
)
def test_a_bad_option_is_an_error_here_too(call):
    with pytest.raises(ValueError, match="must be"):
        cuops.grad(lambda x: call(x).sum())(np.ones(3))


def test_every_rule_has_a_case():
    text = ANY + REAL + ON_THE_HOST + OURS
    aliases = {"mul", "truediv", "true_divide", "pow", "mod", "pos", "neg", "concat", "permute_dims", "asnumpy"}
    aliases |= {"asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "float16", "float32", "complex64"}
    aliases |= {"complex128", "int32", "int64", "bool"}
    assert {name for name in (*RULES, *SLOPES) if f"{name.rpartition('.')[2]}(" not in text} <= aliases


def test_every_primitive_has_a_rule_or_a_reason():
    for_integers = re.compile("bitwise_.*|invert|.*_shift|gcd|lcm|arange")
    is_a_gradient = re.compile(".*_backward|.*_and_grad")
    defined = {*DEFINITIONS, *(one for one in PRIMITIVE_OF.values() if getattr(one, "in_numpy", None))}
    names = {name_of(function) for function, one in PRIMITIVE_OF.items() if one not in defined}
    names -= {*RULES, *SLOPES, *FREE}
    assert not {name for name in names if not (for_integers.fullmatch(name) or is_a_gradient.fullmatch(name))}


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda xp, x: xp.where(x > 1, xp.sqrt(x), 3 * x), [4, 0.5, 0, -9], [0.25, 3, 3, 3]),
        (lambda xp, x: xp.where(x > 0, x * xp.log(x) / x, 0), [1, 0, -1], [1, 0, 0]),
        (lambda xp, x: xp.where(xp.arange(2) < 1, xp.asarray([[1, 2], [np.nan, 1]]) @ x, 0), [1, 1], [1, 2]),
        (lambda xp, x: xp.einsum("ij,j", xp.asarray([[1, np.inf], [np.nan, 1]]), x)[0], [1, 1], [1, np.inf]),
        (lambda xp, x: xp.cumprod(x), [2, 0, 5, 3], [1, 42, 0, 0]),
        (lambda xp, x: xp.prod(x), [2, 0, 5], [0, 10, 0]),
        (lambda xp, x: x[[0, 2, 2, -1, 3]] ** 2, [1, 2, 3, 4], [2, 0, 12, 16]),
        (lambda xp, x: x ** xp.asarray([2.0, 1, 0, 3]), [0, 0, 0, -2], [0, 1, 0, 12]),
        (lambda xp, p: xp.asarray([0, 1, np.e]) ** p, [2, 2, 2], [0, 0, np.e**2]),
        (lambda xp, x: x.max() + xp.maximum(x, 3)[0], [3, 1, 3], [1, 0, 0.5]),
        (lambda xp, x: abs(x) + xp.linalg.norm(x) + x.std() + xp.hypot(x, x), [0, 0], [0, 0]),
    ],
)
@on_both_libraries
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_zeros_kinks_and_branches_not_taken(function, at, expected, xp):
    gradient = cuops.grad(lambda x: function(xp, x).sum())(xp.asarray(at, float))
    np.testing.assert_allclose(gradient.tolist(), expected)
