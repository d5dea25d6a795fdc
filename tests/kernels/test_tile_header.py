"""The maps of tile/maps.cuh, in kernels built as a user builds them."""

import numpy as np
import pytest

import cuops
from cuops.backends import CompileError
from cuops.bench.machine_code.nvrtc import compile_cubin
from tests.values import assert_same, assert_within_ulps, random_values

ROWS, COLUMNS, THREADS = 12, 20, 64

# Each statement leaves `dst` as the function of (a, b, row values, column values) beside it.
STATEMENTS = {
    "zero(dst)": lambda a, b, r, c: 0,
    "one(dst)": lambda a, b, r, c: 1,
    "pos_infty(dst)": lambda a, b, r, c: np.inf,
    "neg_infty(dst)": lambda a, b, r, c: -np.inf,
    "broadcast_row(dst, r)": lambda a, b, r, c: r,
    "broadcast_col(dst, c)": lambda a, b, r, c: c,
    "copy(dst, a)": lambda a, b, r, c: a,
    "abs(dst, a)": lambda a, b, r, c: abs(a),
    "relu(dst, a)": lambda a, b, r, c: np.maximum(a, 0),
    "add(dst, a, b)": lambda a, b, r, c: a + b,
    "sub(dst, a, b)": lambda a, b, r, c: a - b,
    "mul(dst, a, 3)": lambda a, b, r, c: a * 3,
    "div(dst, a, b)": lambda a, b, r, c: a / b,
    "max(dst, a, 0.5)": lambda a, b, r, c: np.maximum(a, 0.5),
    "min(dst, a, b)": lambda a, b, r, c: np.minimum(a, b),
    "add_row(dst, a, r)": lambda a, b, r, c: a + r,
    "sub_row(dst, a, r)": lambda a, b, r, c: a - r,
    "mul_row(dst, a, r)": lambda a, b, r, c: a * r,
    "div_row(dst, a, r)": lambda a, b, r, c: a / r,
    "add_col(dst, a, c)": lambda a, b, r, c: a + c,
    "sub_col(dst, a, c)": lambda a, b, r, c: a - c,
    "mul_col(dst, a, c)": lambda a, b, r, c: a * c,
    "div_col(dst, a, c)": lambda a, b, r, c: a / c,
    "unary_map(dst, a, [](float x) { return x * x; })": lambda a, b, r, c: a * a,
    "bin_map(dst, a, b, [](float x, float y) { return 2 * x - y; })": lambda a, b, r, c: 2 * a - b,
    "bin_map(dst, a, 2.5f, cuops::Remainder{})": lambda a, b, r, c: a % 2.5,
    "row_map(dst, a, r, cuops::Maximum{})": lambda a, b, r, c: np.maximum(a, r),
    "col_map(dst, a, c, [](float x, float y) { return x < y; })": lambda a, b, r, c: a < c,
}
INEXACT = {"exp(dst, a)": np.exp, "exp2(dst, a)": np.exp2, "log(dst, a)": np.log}


def source(statements, element="float", group=THREADS):
    """Each group of the block works on tiles of its own."""
    steps = "\n".join(
        f"G::{statement}; G::store(out + {number} * size, dst, {COLUMNS});"
        for number, statement in enumerate(statements)
    )
    return f"""
        #include "tile/maps.cuh"  // {cuops.kernels.source._digest("tile/maps.cuh")}
        using namespace cuops::tile;
        using T = {element};
        using G = Group<{group}>;
        constexpr int size = {ROWS * COLUMNS};
        struct Tiles {{
          Tile<T, {ROWS}, {COLUMNS}> dst, a, b;
          Vector<T, {ROWS}> r;
          Vector<T, {COLUMNS}> c;
          Tile<T, {COLUMNS}, {ROWS}> turned;
        }};
        extern "C" __global__ void maps(const T* in, T* out) {{
          __shared__ Tiles all[{THREADS // group}];
          const int number = threadIdx.x / {group};
          auto& [dst, a, b, r, c, turned] = all[number];
          in += number * 4 * size;
          out += number * {len(statements)} * size;
          G::load(a, in, {COLUMNS});
          G::load(b, in + size, {COLUMNS});
          G::load(r, in + 2 * size);
          G::load(c, in + 3 * size);
          __syncthreads();
          {steps}
        }}"""


@pytest.mark.sanitize
@pytest.mark.only_on("simulator", "cuda")
@pytest.mark.parametrize(("dtype", "element", "group"), [("f4", "float", 64), ("f2", "cuops::float16", 32)])
def test_every_map(device, dtype, element, group):
    import cupy

    statements, groups = [*STATEMENTS, *INEXACT], THREADS // group
    inputs = random_values(np.dtype(dtype), (groups, 4, ROWS, COLUMNS))
    out = device.empty((groups, len(statements), ROWS, COLUMNS), dtype)
    module = cupy.RawModule(
        code=source(statements, element, group), options=("--std=c++17", "-I" + cuops.get_include())
    )
    module.get_function("maps")((1,), (THREADS,), (device.array(inputs), out))
    for (a, b, r, c), results in zip(inputs.astype("f4"), device.host(out), strict=True):
        operands = a, b, r.ravel()[:ROWS, None], c.ravel()[:COLUMNS]
        with np.errstate(all="ignore"):
            for reference, actual in zip(STATEMENTS.values(), results, strict=False):
                assert_same(actual, np.broadcast_to(reference(*operands), a.shape).astype(dtype))
            for reference, actual in zip(INEXACT.values(), results[len(STATEMENTS) :], strict=True):
                assert_within_ulps(actual, reference(a.astype("f8")), 4 if dtype == "f4" else 1, flushes=True)


def test_nvrtc_compiles_every_map(nvrtc):
    assert b"maps" in compile_cubin(source([*STATEMENTS, *INEXACT], "cuops::bfloat16"), "sm_90")


@pytest.mark.parametrize(
    ("statement", "element", "message"),
    [
        ("add_row(dst, a, c)", "float", "one value for each row"),
        ("col_map(dst, a, r, cuops::Add{})", "float", "one value for each column"),
        ("broadcast_row(dst, c)", "float", "one value for each row"),
        ("broadcast_col(dst, r)", "float", "one value for each column"),
        ("exp(dst, turned)", "float", "shapes differ"),
        ("copy(dst, turned)", "float", "shapes differ"),
        ("add(dst, a, turned)", "float", "shapes differ"),
        ("add(dst, turned, 1)", "float", "shapes differ"),
        ("div(dst, a, b)", "int", "div takes floats"),
        ("pos_infty(dst)", "int", "has no infinity"),
    ],
)
def test_mismatches_do_not_compile(nvrtc, statement, element, message):
    with pytest.raises(CompileError, match=message):
        compile_cubin(source([statement], element), "sm_90")
