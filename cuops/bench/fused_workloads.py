"""The workloads of the row kernel: functions that are written in plain NumPy, and fused."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cuops.backends import Array, HostArray
from cuops.bench.row_workloads import assert_near, checked_rows, normal
from cuops.bench.workload import ArraySpec, Limits, Workload
from cuops.dtypes import FLOAT16, FLOAT32, DType
from cuops.tracing import fuse


def layer_norm(xp: Any, x: Array, weight: Array, bias: Array) -> Array:
    gaps = x - x.mean(-1, keepdims=True)
    return gaps / xp.sqrt((gaps**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def softmax(xp: Any, x: Array) -> Array:
    terms = xp.exp(x - xp.amax(x, -1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def distance(xp: Any, x: Array, y: Array) -> Array:
    """Between rows that are scaled to a length of 1."""
    gaps = x / xp.sqrt((x * x).sum(-1, keepdims=True)) - y / xp.sqrt((y * y).sum(-1, keepdims=True))
    return xp.sqrt((gaps * gaps).sum(-1))


def _workload(body: Callable[..., Array], dtype: DType, length: int, limits: Limits) -> Workload:
    def specs(rows: int, dtype: DType) -> list[Any]:
        matrix, row = ArraySpec((rows, length), dtype, values=normal), ArraySpec((length,), dtype, values=normal)
        others = {layer_norm: [row, row, matrix], softmax: [matrix], distance: [matrix, ArraySpec((rows,), dtype)]}
        return [matrix, *others[body]]

    def spelled(xp: Any, *arguments: Array, out: Array) -> Array:
        return body(xp, *arguments)

    def check(workload: Workload, arguments: Sequence[Any], result: HostArray) -> None:
        rows = checked_rows(len(result))
        assert_near(
            result[rows], body(np, *((own[rows] if own.ndim > 1 else own).astype(np.float64) for own in arguments))
        )

    function, name = fuse(functools.partial(body, np), kernel_name=body.__name__), f"fused_{body.__name__}"
    targets: dict[str, Any] = {"share_of_copy": 0.9, "speedups": {"torch.compile": 1}}
    peers = ("numpy", "cupy", "torch", "torch.compile")
    return Workload(
        name, f"row-{length}", dtype, 2**26 // length, specs, function, spelled, check, limits, peers=peers, **targets
    )


def workloads() -> Iterator[Workload]:
    for dtype, length in ((FLOAT32, 1024), (FLOAT16, 4096), (FLOAT32, 32)):
        yield _workload(layer_norm, dtype, length, Limits(instructions_per_byte=7))
        yield _workload(softmax, dtype, length, Limits(instructions_per_byte=7))
        yield _workload(distance, dtype, length, Limits(instructions_per_byte=7, store_bits=8 * dtype.itemsize))
