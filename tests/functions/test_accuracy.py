"""Every row on every real dtype, against a wider float or NumPy. Unary functions meet every 16-bit float."""

import functools

import numpy as np
import pytest

import cuops
from cuops.functions import DECLARATIONS, ELEMENTWISE, arithmetic
from tests.functions import rows as references
from tests.functions.rows import ROWS, batches, fused
from tests.values import (
    BF16,
    FLOATS,
    REALS,
    assert_same,
    assert_within_ulps,
    flushed,
    operand_grid,
    random_values,
    special_values,
)

F16, F32, F64 = map(np.dtype, ("f2", "f4", "f8"))
_QUICK = [np.dtype(name) for name in ("bool", "i1", "u8", "f4", "f8")]
GATED = ("silu_and_mul", "gelu_and_mul")


@functools.cache
def samples(dtype, is_unary):
    """Three operands, as columns, since `prelu` takes a 1-d weight for the channels'."""
    if not is_unary:
        pairs = operand_grid(dtype, 2, samples=3000)
        near = random_values(dtype, 1000) if dtype in FLOATS else (np.arange(1000) % 70).astype(dtype)
        pairs = [np.concatenate([own, extra]) for own, extra in zip(pairs, (near[::-1], near), strict=True)]
        columns = [*pairs, np.roll(pairs[0], 311)]
    elif dtype.itemsize <= 2 and dtype.kind != "b":
        columns = [np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)] * 3
    else:
        parts = [special_values(dtype), random_values(dtype, 4000)]
        if dtype in FLOATS:
            rng = np.random.default_rng(1)
            any_bits = np.frombuffer(rng.bytes(8000 * dtype.itemsize), dtype)
            ranges = [rng.uniform(-reach, reach, 4000) for reach in (1, 4, 16, 110, 760)]
            near_one = 1 + rng.uniform(-1, 1, 2000) * 10 ** rng.uniform(-15, 0, 2000)
            parts += [any_bits, *(part.astype(dtype) for part in (*ranges, near_one, np.arange(-99, 99) / 2))]
        columns = [np.concatenate([*parts, parts[0]])] * 3
    return [column[:, None] for column in columns]


def expected_of(row, operands):
    dtype = operands[0].dtype
    wide = dtype
    if dtype in FLOATS and not row.narrow:
        wide = np.longdouble if row.declaration.bound.ulps else F64 if dtype == F64 else F32
    with np.errstate(all="ignore"):
        flat = [(own.astype(F32) if dtype == BF16 and wide != BF16 else own).astype(wide).ravel() for own in operands]
        expected = np.asarray(row.reference(*flat[: row.arity])).reshape(operands[0].shape)
        return expected.astype(dtype) if wide == F32 and expected.dtype == F32 else expected


def check(device, row, operands, actual):
    dtype, bound, operands = operands[0].dtype, row.declaration.bound, operands[: row.arity]
    assert actual.dtype == row.result_dtype(dtype)
    expected = expected_of(row, operands)
    with np.errstate(all="ignore"):
        if device.flushes and dtype in (BF16, F32):
            # Arithmetic flushes subnormals and a selection does not, so either is right.
            kept = (actual.astype(F32) == expected.astype(F32)) & (actual != 0 if actual.dtype != bool else True)
            expected = np.where(kept, expected, flushed(expected_of(row, list(map(flushed, operands)))))
    if bound.ulps:
        absolute = bound.absolute * (2.0**-29 if dtype == F64 else 1)
        ulps = 1 if dtype.itemsize == 2 else bound.ulps
        assert_within_ulps(actual, expected, ulps, *operands, absolute=absolute, flushes=device.flushes)
    else:
        assert_same(actual, expected, *operands)


@functools.lru_cache(maxsize=4)
def batch_results(device, dtype, is_unary):
    rows = batches(dtype)[not is_unary]
    return dict(zip(rows, device.call(fused(rows), *samples(dtype, is_unary)), strict=True))


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        pytest.param(dtype, row, id=f"{dtype}-{row}", marks=() if dtype in _QUICK else pytest.mark.slow)
        for dtype in REALS
        for rows in batches(dtype)
        for row in rows
    ],
)
def test_within_its_bound(device, dtype, row):
    check(device, row, samples(dtype, row.arity == 1), batch_results(device, dtype, row.arity == 1)[row])


def check_public_call(device, row, dtype):
    # Short of a block and past one, so that both the body and the tail run.
    operands = [np.resize(own, (2048 + 31, 1)) for own in operand_grid(dtype, 3 if row.arity == 3 else 2)[::-1]]
    check(device, row, operands, device.call(row, *operands))


@pytest.mark.slow
@pytest.mark.only_on("cpu", "cuda")
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_public_call(device, row):
    check_public_call(device, row, F32 if row.result_dtype(F32) is not None else np.dtype("i4"))


@pytest.mark.slow
@pytest.mark.only_on("simulator", "cuda")
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_public_call_in_16_bits(device, row):
    check_public_call(device, row, F16 if row.result_dtype(F16) is not None else np.dtype("u2"))


def test_every_function_has_a_row():
    # These two compute in other dtypes than their operands', so test_special.py has them.
    assert {row.name for row in ROWS} | {*GATED, "float_power", "ldexp"} == ELEMENTWISE.keys() - set(arithmetic.__all__)


def test_only_these_state_a_bound_above_4_ulp():
    wider = {name: d.bound.ulps for name, d in DECLARATIONS.items() if d.bound.ulps > 4}
    assert wider == {
        "i0": 16,
        "sinc": 6,
        "float_power": 4.5,
        "power": 4.5,
        "tan": 4.5,
        "acosh": 4.5,
        "erfc": 5.5,
        "silu_and_mul": 9,
        "gelu_and_mul": 9,
    }
    assert max(declaration.bound.absolute for declaration in DECLARATIONS.values()) == 1e-6


@pytest.mark.parametrize(
    "dtype", [pytest.param(d, id=d.name, marks=() if d == F32 else pytest.mark.slow) for d in FLOATS]
)
@pytest.mark.parametrize(
    ("name", "options", "activation"),
    [
        ("silu_and_mul", {}, lambda x: x * references.sigmoid(x)),
        ("gelu_and_mul", {}, references.gelu),
        ("gelu_and_mul", {"approximate": "tanh"}, references.gelu_tanh),
    ],
    ids=["silu", "gelu", "gelu-tanh"],
)
def test_gated_activations(device, name, options, activation, dtype):
    x = random_values(dtype, (3, 40, 128))
    first, second = np.split(x.astype(F64).astype(np.longdouble), 2, axis=-1)
    exact = activation(first.ravel()).reshape(second.shape) * second
    actual = device.call(getattr(cuops, name), x, **options)
    assert actual.dtype == dtype
    absolute = np.abs(second) * 1e-6 * (2.0**-29 if dtype == F64 else 1)
    assert_within_ulps(actual, exact, 1 if dtype.itemsize == 2 else 9, absolute=absolute, flushes=device.flushes)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.declaration.functor.headers == ("functors/neural.cuh",)], ids=str
)
def test_the_references_are_pytorchs_definitions(row):
    torch = pytest.importorskip("torch")
    x, weight = np.linspace(-25, 25, 1001), np.full(1001, 0.25)
    operands = (torch.tensor(x), torch.tensor(weight[:1]))[: row.arity]
    theirs = getattr(torch.nn.functional, row.name)(*operands, **row.options).numpy()
    np.testing.assert_allclose(expected_of(row, [x, weight]).astype(F64), theirs, rtol=1e-7, atol=1e-15)
