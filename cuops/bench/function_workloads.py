"""The workloads of unary maps, complex arithmetic and `fuse`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cuops.backends import CallersArray, HostArray
from cuops.bench.checks import check_elementwise
from cuops.bench.inputs import PATTERN_LENGTH, ArraySpec, Specs
from cuops.bench.map_workloads import DTYPES
from cuops.bench.spellings import ALL_BUT_FUSE, ONLY_TORCH, ArrayFunction, Library, by_name, is_torch
from cuops.bench.workload import MAPPING, Workload
from cuops.dtypes import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, DType
from cuops.functions import ELEMENTWISE, neural
from cuops.tracing import fuse

_COLUMNS = 4096


def _either_sign(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    """They take both sides of every branch, and keep clear of the zeros that a relative check cannot take."""
    return np.asarray(rng.uniform(0.25, 1, PATTERN_LENGTH) * rng.choice([-1, 1], PATTERN_LENGTH))


def _on_circle(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    return np.asarray(np.exp(2j * np.pi * rng.random(PATTERN_LENGTH)))


def _relu(xp: Library, x: CallersArray, out: CallersArray = None) -> CallersArray:
    return xp.clamp_min(x, 0, out=out) if is_torch(xp) else xp.maximum(x, 0, out=out)


def _sigmoid(xp: Library, x: CallersArray, out: CallersArray) -> CallersArray:
    return xp.sigmoid(x, out=out) if is_torch(xp) else 1 / (1 + xp.exp(-x))


def _gelu(xp: Library, x: CallersArray, out: CallersArray) -> CallersArray:
    return xp.nn.functional.gelu(x) if is_torch(xp) else x * xp.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


@fuse
def scale_shift_relu(x: CallersArray, scale_row: CallersArray, bias_col: CallersArray, y: CallersArray) -> CallersArray:
    return neural.relu(x * scale_row + bias_col) * 0.5 + y


def _scale_shift_relu(
    xp: Library, x: CallersArray, scale_row: CallersArray, bias_col: CallersArray, y: CallersArray, out: CallersArray
) -> CallersArray:
    return xp.add(xp.multiply(_relu(xp, xp.add(xp.multiply(x, scale_row), bias_col)), 0.5), y, out=out)


def _unary_specs(rows: int, dtype: DType) -> Specs:
    return [ArraySpec((rows, _COLUMNS), dtype, values=_either_sign)] * 2


def _complex_specs(rows: int, dtype: DType) -> Specs:
    return [ArraySpec((rows, _COLUMNS), dtype, values=_on_circle)] * 3


def _fused_specs(rows: int, dtype: DType) -> Specs:
    x, plain = ArraySpec((rows, _COLUMNS), dtype, values=_either_sign), ArraySpec((rows, _COLUMNS), dtype)
    return [x, ArraySpec((rows, 1), dtype), ArraySpec((_COLUMNS,), dtype), plain, plain]


# Each has its spelling, its target share of a copy in 16 bits, and its peers if not all have it as one function.
_UNARY: dict[str, tuple[ArrayFunction, float, tuple[str, ...] | None]] = {
    "relu": (_relu, 0.95, None),
    "abs": (by_name("abs"), 0.95, None),
    "exp": (by_name("exp"), 0.9, None),
    "tanh": (by_name("tanh"), 0.9, None),
    "sigmoid": (_sigmoid, 0.9, ONLY_TORCH),
    "gelu": (_gelu, 0.9, ONLY_TORCH),
}


def _workload(op: str, dtype: DType, specs: Callable[[int, DType], Specs], spelled: ArrayFunction) -> Workload:
    layout, function = ("row-and-column", scale_shift_relu) if op == "fuse" else ("same-shape", ELEMENTWISE[op])
    # Each full array takes 256 MiB.
    rows = (256 << 20) // (_COLUMNS * dtype.itemsize)
    return Workload(op, layout, dtype, rows, specs, function, spelled, check_elementwise, MAPPING)


def workloads() -> Iterator[Workload]:
    for op, (spelled, share, peers) in _UNARY.items():
        for dtype in (FLOAT16, BFLOAT16):
            yield replace(_workload(op, dtype, _unary_specs, spelled), share_of_copy=share, peers=peers)
        # There is one for each cost class, so that tuning covers them.
        if op in ("relu", "exp"):
            yield _workload(op, FLOAT32, _unary_specs, spelled)
    yield _workload("multiply", COMPLEX64, _complex_specs, by_name("multiply"))
    for dtype in DTYPES:
        speedups = {"cupy": 4, "torch.compile": 1, **({"cupy.fuse": 1.5} if dtype == FLOAT16 else {})}
        peers = ALL_BUT_FUSE if dtype == BFLOAT16 else (*ALL_BUT_FUSE, "cupy.fuse")
        yield replace(_workload("fuse", dtype, _fused_specs, _scale_shift_relu), speedups=speedups, peers=peers)
