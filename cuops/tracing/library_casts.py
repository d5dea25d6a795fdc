"""Casts that give the array library's answer under `jit`, even for NaN and for floats that no integer reaches."""

import functools

import numpy as np

from cuops import dtypes
from cuops.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from cuops.graph.expression import Expression
from cuops.graph.nodes import Node
from cuops.kernels import functors
from cuops.layout import Layout
from cuops.tracing.trace import Trace


def cast(trace: Trace, x: Expression, dtype: DType, layout: Layout | None = None) -> Node:
    """Under `fuse`, it is cuops' own cast."""
    source = x.dtype
    if trace.is_a_replay and source != dtype:
        if dtypes.BFLOAT16 in (source, dtype) or (source.kind == "c" and dtype.kind not in "bc"):
            trace.leave_to_library(f"the library has its own way from {source} to {dtype}")
        if source.kind == "f" and dtype.kind in "iu":
            x = (_as_on_x86 if trace.has_scalars else _as_in_cuda)(trace, x, dtype)
    return trace.graph.copy(x.node, dtype, layout)


def _as_on_x86(trace: Trace, x: Expression, dtype: DType) -> Expression:
    """What does not fit gives the lowest integer of 32 or 64 bits, which a narrower dtype then wraps."""
    wide = INT32 if dtype.itemsize <= 4 else INT64
    if not _numpy_casts_through(x.dtype, wide, dtype):
        trace.leave_to_library(f"NumPy has its own way from {x.dtype} to {dtype}")
    truncating = functors.truncated_or_lowest(dtypes.C_NAMES[wide])
    return x.apply(truncating, working=dtypes.computed(x.dtype), result=wide)


@functools.cache
def _numpy_casts_through(source: DType, wide: DType, target: DType) -> bool:
    """Its answers depend on the processor, and for unsigned dtypes differ between its SIMD and scalar loops."""
    sizes = np.array([np.nan, np.inf, 1e30, 1e19, 5e9, 3e9, 70000.5, 40000, 300.5, 200, 1.5])
    lowest = float(np.iinfo(wide).min)
    with np.errstate(all="ignore"):
        samples = np.tile([*sizes, *-sizes], 8).astype(source)
        exact = samples.astype(FLOAT64)
        expected = np.where(abs(exact) < -lowest, exact, lowest).astype(wide).astype(target)
        return all(np.array_equal(samples[::step].astype(target), expected[::step]) for step in (1, 3))


def _as_in_cuda(trace: Trace, x: Expression, dtype: DType) -> Expression:
    """PTX's conversion saturates, as cuops does. But if either side has 64 bits, NaN gives just the highest bit."""
    if dtype.itemsize < 4:
        trace.leave_to_library(f"CUDA's compiler chooses the way from {x.dtype} to {dtype}")
    working = dtypes.computed(x.dtype)
    if working != FLOAT64 and dtype.itemsize < 8:
        return x
    is_nan = x.apply(functors.NOT_EQUAL, x, working=working, result=BOOL)
    return is_nan.choose(np.iinfo(dtype).min or 1 << 8 * dtype.itemsize - 1, x.to(dtype))
