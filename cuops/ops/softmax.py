"""Softmax and its logarithm: their declarations, and op classes for a fixed shape and dtype."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from cuops import dtypes
from cuops.backends import Array
from cuops.dtypes import DType
from cuops.kernels import Functor, Kernel
from cuops.kernels.reducer import Reducer
from cuops.kernels.softmax import SoftmaxKernel, SoftmaxProblem, fits_on_chip
from cuops.ops.program import Program, float_for, require_array
from cuops.ops.program_op import FixedProgramOp, Operation
from cuops.ops.reduce_layout import REDUCE_KERNELS, Elements, add_reduction
from cuops.runtime import options
from cuops.runtime.arguments import Value


def add_row_scales(program: Program, x: Value, axes: Sequence[int], dtype: DType, logarithm: bool = False) -> Value:
    """Each row's maximum and scale, as the two parts of a complex number, with the reduced axes kept."""
    elements = Elements.of(x, dtype)
    shape, order = elements.result_layout(axes, keepdims=True)
    scales = program.new(shape, np.result_type(dtype, np.complex64), order)
    reducer = Reducer("LogSoftmaxScaleOf" if logarithm else "SoftmaxScaleOf", dtype)
    add_reduction(program, elements, axes, reducer, scales, main=True)
    return scales


def _as_rows(value: Value, outer: Sequence[int], axes: Sequence[int]) -> Value | None:
    rows = value.transposed([*outer, *axes]).merged(len(outer), len(axes))
    return rows if rows and rows.strides and rows.strides[1] == value.dtype.itemsize else None


def _build(program: Program, x: Value, axis: Any, *, logarithm: bool) -> None:
    require_array(x)
    axes, dtype = options.some_axes(axis, len(x.shape)), float_for(x.dtype)
    order, computed = Elements.of(x, dtype).order, dtypes.computed(dtype)
    out = program.destination(x.shape, dtype, order, takes_any_layout=True, may_be_in_place=True)
    if not x.size:
        return
    if x.dtype != dtype:
        x = program.copy(x, out)
    outer, inner = ([own for own in order if (own in axes) == is_inner] for is_inner in (False, True))
    rows, out_rows = _as_rows(x, outer, inner), _as_rows(out, outer, inner)
    if rows and out_rows and fits_on_chip(rows.shape[1], dtype):
        program.add("on_chip", SoftmaxProblem(rows.view, out_rows.view, logarithm), rows, out_rows, main=True)
        return
    scales = add_row_scales(program, x, axes, computed, logarithm)
    parts = (scales.viewed(scales.shape, scales.strides or (), offset, computed) for offset in (0, computed.itemsize))
    functor = Functor(
        "ShiftToLogProbability" if logarithm else "ScaleToProbability", ("functors/reduce.cuh",), "medium"
    )
    program.map(functor, [x, *parts], [out], computed)


_KERNELS: dict[str, type[Kernel]] = {"on_chip": SoftmaxKernel, **REDUCE_KERNELS}
SOFTMAX = Operation("softmax", ("x",), functools.partial(_build, logarithm=False), _KERNELS)
LOG_SOFTMAX = Operation("log_softmax", ("x",), functools.partial(_build, logarithm=True), _KERNELS)


class SoftmaxFwdOp(FixedProgramOp):
    """As `cuops.softmax`."""

    _operation: ClassVar[Operation] = SOFTMAX

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        axis: int = -1,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis = axis
        super().__init__(self._operation, dtype, data={"x": shape}, options=(axis,), kernel_map=kernel_map, tune=tune)

    def forward(self, x: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((x,), self._options, out)


class LogSoftmaxFwdOp(SoftmaxFwdOp):
    """As `cuops.log_softmax`."""

    _operation = LOG_SOFTMAX
