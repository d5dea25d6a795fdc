"""The workloads of the row kernel: functions that are written in plain NumPy, and fused."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cuops.backends import Array
from cuops.bench.inputs import ArraySpec, Specs, normal
from cuops.bench.spellings import ALL_BUT_FUSE, Library
from cuops.bench.workload import MAPPING, Workload
from cuops.dtypes import FLOAT16, FLOAT32, DType
from cuops.tracing import fuse


def layer_norm(xp: Library, x: Array, weight: Array, bias: Array) -> Array:
    gaps = x - x.mean(-1, keepdims=True)
    return gaps / xp.sqrt((gaps**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def softmax(xp: Library, x: Array) -> Array:
    terms = xp.exp(x - xp.amax(x, -1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def distance(xp: Library, x: Array, y: Array) -> Array:
    """The rows are first scaled to a length of 1."""
    gaps = x / xp.sqrt((x * x).sum(-1, keepdims=True)) - y / xp.sqrt((y * y).sum(-1, keepdims=True))
    return xp.sqrt((gaps * gaps).sum(-1))


def _workload(body: Callable[..., Array], dtype: DType, length: int) -> Workload:
    def specs(rows: int, dtype: DType) -> Specs:
        matrix, row = ArraySpec((rows, length), dtype, values=normal), ArraySpec((length,), dtype, values=normal)
        others = {layer_norm: [row, row, matrix], softmax: [matrix], distance: [matrix, ArraySpec((rows,), dtype)]}
        return [matrix, *others[body]]

    return Workload(
        f"fused_{body.__name__}",
        f"row-{length}",
        dtype,
        2**26 // length,
        specs,
        fuse(functools.partial(body, np), kernel_name=body.__name__),
        lambda xp, *arguments, out: body(xp, *arguments),
        limits=replace(MAPPING, store_bits=8 * dtype.itemsize) if body is distance else MAPPING,
        share_of_copy=0.9,
        speedups={"torch.compile": 1},
        peers=ALL_BUT_FUSE,
    )


def workloads() -> Iterator[Workload]:
    for dtype, length in ((FLOAT32, 1024), (FLOAT16, 4096), (FLOAT32, 32)):
        yield from (_workload(body, dtype, length) for body in (layer_norm, softmax, distance))
