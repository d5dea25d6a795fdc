"""The workloads of the map family's layouts, and of arithmetic."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from cuops import dtypes
from cuops.backends import HostArray
from cuops.bench.workload import ArraySpec, Limits, Workload
from cuops.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from cuops.functions import arithmetic

DTYPES = (FLOAT32, FLOAT16, BFLOAT16)


def check_elementwise(workload: Workload, arguments: Sequence[Any], result: HostArray) -> None:
    """Compare with NumPy in double precision, at both ends and at 100,000 seeded places."""
    ends = np.arange(min(result.size, 4096))
    flat = np.concatenate([ends, result.size - 1 - ends, np.random.default_rng(0).integers(0, result.size, 100_000)])
    places = np.unravel_index(flat, result.shape)
    double = np.complex128 if result.dtype.kind == "c" else np.float64
    wide = [
        np.broadcast_to(argument, result.shape)[places].astype(double) if np.ndim(argument) else argument
        for argument in arguments
    ]
    # Peers may round each step of an expression.
    tolerance = 8 * float(ml_dtypes.finfo(result.dtype).eps) if dtypes.kind_of(result.dtype) in "fc" else 0
    expected = workload.spelled(np, *wide, out=None)
    if not np.allclose(result[places].astype(double), expected, rtol=tolerance, atol=0):
        raise AssertionError("its result differs from NumPy's in double precision")


def _two(first: tuple[int, ...], second: tuple[int, ...], dtype: DType) -> list[Any]:
    return [ArraySpec(first, dtype), ArraySpec(second, dtype), ArraySpec(first, dtype)]


def _same_shape(*row: int) -> Callable[[int, DType], list[Any]]:
    return lambda rows, dtype: _two((rows, *row), (rows, *row), dtype)


def _per_channel(rows: int, dtype: DType) -> list[Any]:
    return _two((rows, 256, 56, 56), (256, 1, 1), dtype)


def _with_row(columns: int) -> Callable[[int, DType], list[Any]]:
    return lambda rows, dtype: _two((rows, columns), (columns,), dtype)


def _with_column(columns: int) -> Callable[[int, DType], list[Any]]:
    return lambda rows, dtype: _two((rows, columns), (rows, 1), dtype)


def _transposed(rows: int, dtype: DType) -> list[Any]:
    plain = ArraySpec((rows, 4096), dtype)
    return [plain, ArraySpec(plain.shape, dtype, steps=(1, rows)), plain]


def _offset(rows: int, dtype: DType) -> list[Any]:
    plain = ArraySpec((rows * 4096,), dtype)
    return [ArraySpec(plain.shape, dtype, offset=1), plain, plain]


def _scalar(rows: int, dtype: DType) -> list[Any]:
    plain = ArraySpec((rows, 4096), dtype)
    return [plain, 1.5, plain]


class _Layout(NamedTuple):
    name: str
    specs: Callable[[int, DType], list[Any]]
    # The largest makes a 16-bit array of 256 MB or more.
    rows: tuple[int, ...]
    limits: Limits
    share_of_copy: float


_LAYOUTS = (
    _Layout("same-shape", _same_shape(16384), (16384,), Limits(8), 0.95),
    _Layout("same-shape", _same_shape(4096), (2048,), Limits(8), 0.95),
    _Layout("channel", _per_channel, (168, 16), Limits(12), 0.95),
    _Layout("row", _with_row(3000), (45_000, 2000), Limits(12), 0.95),
    _Layout("column", _with_column(3000), (45_000, 2000), Limits(12), 0.95),
    _Layout("odd-row", _with_row(4099), (32_771, 2047), Limits(12), 0.95),
    _Layout("odd-column", _with_column(4099), (32_771, 2047), Limits(12), 0.95),
    _Layout("narrow", _with_row(3), (45_000_000, 2_000_000), Limits(20), 0.95),
    _Layout("transposed", _transposed, (32_768, 2048), Limits(20), 0.85),
    _Layout("offset", _offset, (32_768, 2048), Limits(20, load_bits=None), 0.85),
    _Layout("scalar", _scalar, (32_768, 2048), Limits(8), 0.95),
)


def _spelled(name: str) -> Callable[..., Any]:
    def call(xp: Any, x1: Any, x2: Any, out: Any) -> Any:
        return getattr(xp, name)(x1, x2, out=out)

    return call


def _binary(
    op: str, layout: str, dtype: DType, rows: int, specs: Callable[[int, DType], list[Any]], **more: Any
) -> Workload:
    # PyTorch has no `power`, and NumPy and CuPy have both names.
    spelled = _spelled("pow" if op == "power" else op)
    return Workload(op, layout, dtype, rows, specs, getattr(arithmetic, op), spelled, check_elementwise, **more)


def workloads() -> Iterator[Workload]:
    for layout in _LAYOUTS:
        for rows in layout.rows:
            for dtype in DTYPES:
                yield _binary(
                    "add",
                    layout.name,
                    dtype,
                    rows,
                    layout.specs,
                    limits=layout.limits,
                    share_of_copy=layout.share_of_copy,
                )
    for dtype in DTYPES:
        yield _binary("add", "tiny", dtype, 1000, _same_shape(), times_call_overhead=True)
    # One for each other item size and cost class, so that tuning covers them.
    per_byte = Limits(instructions_per_byte=7)
    for dtype in (FLOAT64, dtypes.INT8):
        yield _binary("add", "same-shape", dtype, 65_536 // dtype.itemsize, _same_shape(4096), limits=per_byte)
    for dtype in (FLOAT32, FLOAT16):
        yield _binary("divide", "same-shape", dtype, 32_768, _same_shape(4096), limits=per_byte)
        yield _binary("power", "same-shape", dtype, 2048, _same_shape(4096))
