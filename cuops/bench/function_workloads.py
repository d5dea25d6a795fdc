"""The workloads of unary maps, complex arithmetic and `fuse`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cuops.backends import HostArray
from cuops.bench.map_workloads import DTYPES, check_elementwise
from cuops.bench.peers import is_torch
from cuops.bench.workload import ArraySpec, Limits, Workload
from cuops.dtypes import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, DType
from cuops.functions import ELEMENTWISE, neural
from cuops.tracing import fuse

_COLUMNS = 4096
_PER_BYTE = Limits(instructions_per_byte=7)
_TORCHES = ("torch", "torch.compile")


def _either_sign(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    """They take both sides of every branch, and keep clear of the zeros that a relative check cannot take."""
    count = 65_537
    return np.asarray(rng.uniform(0.25, 1, count) * rng.choice([-1, 1], count))


def _on_circle(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    return np.asarray(np.exp(2j * np.pi * rng.random(65_537)))


def _relu(xp: Any, x: Any, out: Any = None) -> Any:
    return xp.clamp_min(x, 0, out=out) if is_torch(xp) else xp.maximum(x, 0, out=out)


def _sigmoid(xp: Any, x: Any, out: Any) -> Any:
    return xp.sigmoid(x, out=out) if is_torch(xp) else 1 / (1 + xp.exp(-x))


def _gelu(xp: Any, x: Any, out: Any) -> Any:
    return xp.nn.functional.gelu(x) if is_torch(xp) else x * xp.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def _by_name(name: str) -> Callable[..., Any]:
    return lambda xp, *operands, out: getattr(xp, name)(*operands, out=out)


@fuse
def scale_shift_relu(x: Any, scale_row: Any, bias_col: Any, y: Any) -> Any:
    return neural.relu(x * scale_row + bias_col) * 0.5 + y


def _scale_shift_relu(xp: Any, x: Any, scale_row: Any, bias_col: Any, y: Any, out: Any) -> Any:
    return xp.add(xp.multiply(_relu(xp, xp.add(xp.multiply(x, scale_row), bias_col)), 0.5), y, out=out)


def _unary_specs(rows: int, dtype: DType) -> list[Any]:
    return [ArraySpec((rows, _COLUMNS), dtype, values=_either_sign)] * 2


def _complex_specs(rows: int, dtype: DType) -> list[Any]:
    return [ArraySpec((rows, _COLUMNS), dtype, values=_on_circle)] * 3


def _fused_specs(rows: int, dtype: DType) -> list[Any]:
    x, plain = ArraySpec((rows, _COLUMNS), dtype, values=_either_sign), ArraySpec((rows, _COLUMNS), dtype)
    return [x, ArraySpec((rows, 1), dtype), ArraySpec((_COLUMNS,), dtype), plain, plain]


# Each with its spelling, its target share of a copy in 16 bits, and its peers if not all have it as one function.
_UNARY: dict[str, tuple[Callable[..., Any], float, tuple[str, ...] | None]] = {
    "relu": (_relu, 0.95, None),
    "abs": (_by_name("abs"), 0.95, None),
    "exp": (_by_name("exp"), 0.9, None),
    "tanh": (_by_name("tanh"), 0.9, None),
    "sigmoid": (_sigmoid, 0.9, _TORCHES),
    "gelu": (_gelu, 0.9, _TORCHES),
}


def _workload(
    op: str,
    layout: str,
    dtype: DType,
    specs: Callable[[int, DType], list[Any]],
    spelled: Callable[..., Any],
    **more: Any,
) -> Workload:
    function = scale_shift_relu if op == "fuse" else ELEMENTWISE[op]
    # Each full array takes 256 MiB.
    rows = (256 << 20) // (_COLUMNS * dtype.itemsize)
    return Workload(op, layout, dtype, rows, specs, function, spelled, check_elementwise, _PER_BYTE, **more)


def workloads() -> Iterator[Workload]:
    for op, (spelled, share, peers) in _UNARY.items():
        for dtype in (FLOAT16, BFLOAT16):
            yield _workload(op, "same-shape", dtype, _unary_specs, spelled, share_of_copy=share, peers=peers)
        # One for each cost class, so that tuning covers them.
        if op in ("relu", "exp"):
            yield _workload(op, "same-shape", FLOAT32, _unary_specs, spelled)
    yield _workload("multiply", "same-shape", COMPLEX64, _complex_specs, _by_name("multiply"))
    for dtype in DTYPES:
        speedups = {"cupy": 4, "torch.compile": 1, **({"cupy.fuse": 1.5} if dtype == FLOAT16 else {})}
        peers = ("numpy", "cupy", *_TORCHES, *(() if dtype == BFLOAT16 else ("cupy.fuse",)))
        yield _workload(
            "fuse", "row-and-column", dtype, _fused_specs, _scale_shift_relu, speedups=speedups, peers=peers
        )
