"""The op classes that work along rows: softmax, the norms, scans, sorting and top-k."""

from dataclasses import KW_ONLY
from typing import ClassVar

from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.ops.base import Extents, Op, Scalar, op_class
from cuops.primitives import norms, softmax, sorting, topk, vectors
from cuops.primitives.primitive import NoOptions, Primitive


@op_class
class _RowsOp(Op):
    shape: Extents
    dtype: DTypeLike


@op_class
class _SoftmaxOp(_RowsOp):
    _declared: ClassVar[Primitive[softmax.SoftmaxOptions]]
    _: KW_ONLY
    axis: int = -1

    def __post_init__(self) -> None:
        shapes = dict.fromkeys(self._declared.operand_names, self.shape)
        self._fix(self._declared, softmax.SoftmaxOptions(self.axis), **shapes)


class SoftmaxFwdOp(_SoftmaxOp):
    """As `cuops.softmax`."""

    _declared = softmax.SOFTMAX

    def forward(self, x: Array, out: Array | None = None) -> CallersArray:
        return self._call(x, out)


class LogSoftmaxFwdOp(SoftmaxFwdOp):
    """As `cuops.log_softmax`."""

    _declared = softmax.LOG_SOFTMAX


class SoftmaxBwdOp(_SoftmaxOp):
    """As `cuops.softmax_backward`."""

    _declared = softmax.SOFTMAX_BACKWARD

    def forward(self, dy: Array, y: Array, out: Array | None = None) -> CallersArray:
        return self._call(dy, y, out)


class LogSoftmaxBwdOp(SoftmaxBwdOp):
    """As `cuops.log_softmax_backward`."""

    _declared = softmax.LOG_SOFTMAX_BACKWARD


@op_class
class _NormOp(_RowsOp):
    """`eps` defaults to the function's."""

    _declared: ClassVar[Primitive[NoOptions]]
    _usual_eps: ClassVar[float]
    _: KW_ONLY
    eps: float | None = None

    def __post_init__(self) -> None:
        self.eps = self._usual_eps if self.eps is None else self.eps
        self._fix(self._declared, (), dy=self.shape, x=self.shape, eps=Scalar(self.eps))


class LayerNormFwdOp(_NormOp):
    """As `cuops.layer_norm`."""

    _declared, _usual_eps = norms.LAYER_NORM, 1e-5

    def forward(
        self, x: Array, weight: Array | None = None, bias: Array | None = None, out: Array | None = None
    ) -> CallersArray:
        return self._call(x, self.eps, weight, bias, out)


class LayerNormBwdOp(_NormOp):
    """As `cuops.layer_norm_backward`."""

    _declared, _usual_eps = norms.LAYER_NORM_BACKWARD, 1e-5

    def forward(
        self, dy: Array, x: Array, weight: Array | None = None
    ) -> tuple[CallersArray, CallersArray, CallersArray]:
        dx, dweight, dbias = self._call(dy, x, self.eps, weight)
        return dx, dweight, dbias


class RMSNormFwdOp(_NormOp):
    """As `cuops.rms_norm`."""

    _declared, _usual_eps = norms.RMS_NORM, 1e-6

    def forward(self, x: Array, weight: Array | None = None, out: Array | None = None) -> CallersArray:
        return self._call(x, self.eps, weight, out)


class RMSNormBwdOp(_NormOp):
    """As `cuops.rms_norm_backward`."""

    _declared, _usual_eps = norms.RMS_NORM_BACKWARD, 1e-6

    def forward(self, dy: Array, x: Array, weight: Array | None = None) -> tuple[CallersArray, CallersArray]:
        dx, dweight = self._call(dy, x, self.eps, weight)
        return dx, dweight


@op_class
class CumsumFwdOp(_RowsOp):
    """As `cuops.cumsum`."""

    _declared: ClassVar[Primitive[vectors.ScanOptions]] = vectors.CUMSUM
    _: KW_ONLY
    axis: int | None = None

    def __post_init__(self) -> None:
        self._fix(self._declared, vectors.ScanOptions(self.axis), a=self.shape)

    def forward(self, a: Array, out: Array | None = None) -> CallersArray:
        return self._call(a, out)


class CumprodFwdOp(CumsumFwdOp):
    """As `cuops.cumprod`."""

    _declared = vectors.CUMPROD


@op_class
class SortFwdOp(_RowsOp):
    """As `cuops.sort`."""

    _declared: ClassVar[Primitive[sorting.SortOptions]] = sorting.SORT
    _: KW_ONLY
    axis: int | None = -1
    descending: bool = False

    def __post_init__(self) -> None:
        self._fix(self._declared, sorting.SortOptions(self.axis, self.descending), x=self.shape)

    def forward(self, x: Array) -> CallersArray:
        return self._call(x)


class ArgsortFwdOp(SortFwdOp):
    """As `cuops.argsort`."""

    _declared = sorting.ARGSORT


@op_class
class TopKFwdOp(_RowsOp):
    """As `cuops.topk`."""

    _: KW_ONLY
    k: int
    axis: int = -1
    largest: bool = True

    def __post_init__(self) -> None:
        self._fix(topk.TOPK, topk.TopKOptions(self.k, self.axis, self.largest), x=self.shape)

    def forward(self, x: Array) -> tuple[CallersArray, CallersArray]:
        values, indices = self._call(x)
        return values, indices


@op_class
class SoftmaxTopKFwdOp(_RowsOp):
    """As `cuops.softmax_topk`."""

    _: KW_ONLY
    k: int

    def __post_init__(self) -> None:
        self._fix(topk.SOFTMAX_TOPK, topk.TopKOptions(self.k), logits=self.shape)

    def forward(self, logits: Array) -> tuple[CallersArray, CallersArray]:
        probabilities, indices = self._call(logits)
        return probabilities, indices
