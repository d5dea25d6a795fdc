"""The workloads of the map family's layouts, and of arithmetic."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from cuops import dtypes
from cuops.bench.checks import check_elementwise
from cuops.bench.inputs import ArraySpec, Specs
from cuops.bench.spellings import by_name
from cuops.bench.workload import MAPPING, Limits, Workload
from cuops.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from cuops.functions import arithmetic

DTYPES: tuple[DType, ...] = (FLOAT32, FLOAT16, BFLOAT16)


def _two(first: tuple[int, ...], second: tuple[int, ...], dtype: DType) -> Specs:
    return [ArraySpec(first, dtype), ArraySpec(second, dtype), ArraySpec(first, dtype)]


def _same_shape(*row: int) -> Callable[[int, DType], Specs]:
    return lambda rows, dtype: _two((rows, *row), (rows, *row), dtype)


def _per_channel(rows: int, dtype: DType) -> Specs:
    return _two((rows, 256, 56, 56), (256, 1, 1), dtype)


def _with_row(columns: int) -> Callable[[int, DType], Specs]:
    return lambda rows, dtype: _two((rows, columns), (columns,), dtype)


def _with_column(columns: int) -> Callable[[int, DType], Specs]:
    return lambda rows, dtype: _two((rows, columns), (rows, 1), dtype)


def _transposed(rows: int, dtype: DType) -> Specs:
    plain = ArraySpec((rows, 4096), dtype)
    return [plain, ArraySpec(plain.shape, dtype, steps=(1, rows)), plain]


def _offset(rows: int, dtype: DType) -> Specs:
    plain = ArraySpec((rows * 4096,), dtype)
    return [ArraySpec(plain.shape, dtype, offset=1), plain, plain]


def _scalar(rows: int, dtype: DType) -> Specs:
    plain = ArraySpec((rows, 4096), dtype)
    return [plain, 1.5, plain]


class _Layout(NamedTuple):
    name: str
    specs: Callable[[int, DType], Specs]
    # The largest makes a 16-bit array of 256 MB or more.
    rows: tuple[int, ...] = ()
    limits: Limits = Limits()
    share_of_copy: float = 0.95


_LAYOUTS = (
    _Layout("same-shape", _same_shape(16384), (16384,), Limits(8)),
    _Layout("same-shape", _same_shape(4096), (2048,), Limits(8)),
    _Layout("channel", _per_channel, (168, 16), Limits(12)),
    _Layout("row", _with_row(3000), (45_000, 2000), Limits(12)),
    _Layout("column", _with_column(3000), (45_000, 2000), Limits(12)),
    _Layout("odd-row", _with_row(4099), (32_771, 2047), Limits(12)),
    _Layout("odd-column", _with_column(4099), (32_771, 2047), Limits(12)),
    _Layout("narrow", _with_row(3), (45_000_000, 2_000_000), Limits(20)),
    _Layout("transposed", _transposed, (32_768, 2048), Limits(20), 0.85),
    _Layout("offset", _offset, (32_768, 2048), Limits(20, load_bits=None), 0.85),
    _Layout("scalar", _scalar, (32_768, 2048), Limits(8)),
)


def _binary(op: str, dtype: DType, layout: _Layout, rows: int) -> Workload:
    function = getattr(arithmetic, op)
    return Workload(op, layout.name, dtype, rows, layout.specs, function, by_name(op), check_elementwise, layout.limits)


def workloads() -> Iterator[Workload]:
    for layout in _LAYOUTS:
        for rows, dtype in itertools.product(layout.rows, DTYPES):
            yield replace(_binary("add", dtype, layout, rows), share_of_copy=layout.share_of_copy)
    for dtype in DTYPES:
        yield replace(_binary("add", dtype, _Layout("tiny", _same_shape()), 1000), times_call_overhead=True)
    # There is one for each other item size and cost class, so that tuning covers them.
    plain = _Layout("same-shape", _same_shape(4096), limits=MAPPING)
    for dtype in (FLOAT64, dtypes.INT8):
        yield _binary("add", dtype, plain, 65_536 // dtype.itemsize)
    for dtype in (FLOAT32, FLOAT16):
        yield _binary("divide", dtype, plain, 32_768)
        yield _binary("power", dtype, plain._replace(limits=Limits()), 2048)
