"""The op classes of the reductions."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar

from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.functions import reductions
from cuops.functions.factory import PRIMITIVE_OF
from cuops.ops.base import Extents, Op, op_class
from cuops.primitives import vectors
from cuops.primitives.reduction import ReduceOptions, Reduction
from cuops.runtime.options import Axes


@op_class
class _AlongAxesOp(Op):
    _: KW_ONLY
    axis: Axes = None
    keepdims: bool = False

    def _fix_reduction(self, function: Callable[..., Array], shape: Extents, ddof: float = 0) -> None:
        if not isinstance(reduction := PRIMITIVE_OF.get(function), Reduction):
            raise ValueError(f"{self.name}: {getattr(function, '__name__', function)!r} is no plain reduction of cuops")
        self._fix(reduction, ReduceOptions(self.axis, None, self.keepdims, ddof), a=shape)


@op_class
class ReduceFwdOp(_AlongAxesOp):
    """``function(a, axis, keepdims=keepdims)``, for a reduction such as `cuops.sum`."""

    function: Callable[..., Array]
    shape: Extents
    dtype: DTypeLike

    def __post_init__(self) -> None:
        self._fix_reduction(self.function, self.shape)

    def forward(self, a: Array, out: Array | None = None) -> CallersArray:
        return self._call(a, out)


@op_class
class _NamedReductionOp(_AlongAxesOp):
    _function: ClassVar[Callable[..., Array]]
    shape: Extents
    dtype: DTypeLike

    def __post_init__(self) -> None:
        self._fix_reduction(type(self)._function, self.shape, getattr(self, "ddof", 0))

    def forward(self, a: Array, out: Array | None = None) -> CallersArray:
        return self._call(a, out)


@op_class
class _SpreadOp(_NamedReductionOp):
    _: KW_ONLY
    ddof: float = 0


class SumFwdOp(_NamedReductionOp):
    """As `cuops.sum`."""

    _function = reductions.sum


class MeanFwdOp(_NamedReductionOp):
    """As `cuops.mean`."""

    _function = reductions.mean


class VarFwdOp(_SpreadOp):
    """As `cuops.var`."""

    _function = reductions.var


class StdFwdOp(_SpreadOp):
    """As `cuops.std`."""

    _function = reductions.std


class MaxFwdOp(_NamedReductionOp):
    """As `cuops.max`."""

    _function = reductions.max


class MinFwdOp(_NamedReductionOp):
    """As `cuops.min`."""

    _function = reductions.min


class ArgmaxFwdOp(_NamedReductionOp):
    """As `cuops.argmax`."""

    _function = reductions.argmax


class ArgminFwdOp(_NamedReductionOp):
    """As `cuops.argmin`."""

    _function = reductions.argmin


class LogSumExpFwdOp(_NamedReductionOp):
    """As `cuops.logsumexp`."""

    _function = reductions.logsumexp


class ProdFwdOp(_NamedReductionOp):
    """As `cuops.prod`."""

    _function = reductions.prod


class AnyFwdOp(_NamedReductionOp):
    """As `cuops.any`."""

    _function = reductions.any


class AllFwdOp(_NamedReductionOp):
    """As `cuops.all`."""

    _function = reductions.all


class NanSumFwdOp(_NamedReductionOp):
    """As `cuops.nansum`."""

    _function = reductions.nansum


class NanProdFwdOp(_NamedReductionOp):
    """As `cuops.nanprod`."""

    _function = reductions.nanprod


class NanMeanFwdOp(_NamedReductionOp):
    """As `cuops.nanmean`."""

    _function = reductions.nanmean


class NanMaxFwdOp(_NamedReductionOp):
    """As `cuops.nanmax`."""

    _function = reductions.nanmax


class NanMinFwdOp(_NamedReductionOp):
    """As `cuops.nanmin`."""

    _function = reductions.nanmin


@op_class
class CountNonzeroFwdOp(_AlongAxesOp):
    """As `cuops.count_nonzero`."""

    shape: Extents
    dtype: DTypeLike

    def __post_init__(self) -> None:
        self._fix(vectors.COUNT_NONZERO, vectors.CountOptions(self.axis, self.keepdims), a=self.shape)

    def forward(self, a: Array) -> CallersArray:
        return self._call(a)


@op_class
class VectorNormFwdOp(_AlongAxesOp):
    """As `cuops.vector_norm`."""

    shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    ord: float = 2

    def __post_init__(self) -> None:
        self._fix(vectors.VECTOR_NORM, vectors.NormOptions(self.axis, self.keepdims, self.ord), x=self.shape)

    def forward(self, x: Array) -> CallersArray:
        return self._call(x)


@op_class
class VecdotFwdOp(Op):
    """As `cuops.vecdot`."""

    x1_shape: Extents
    x2_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    axis: int = -1

    def __post_init__(self) -> None:
        self._fix(vectors.VECDOT, vectors.VecdotOptions(self.axis), x1=self.x1_shape, x2=self.x2_shape)

    def forward(self, x1: Array, x2: Array, out: Array | None = None) -> CallersArray:
        return self._call(x1, x2, out)
