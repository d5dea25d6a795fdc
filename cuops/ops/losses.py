"""The op classes of the losses. Labels and targets may have any dtype that the functions take."""

from dataclasses import KW_ONLY
from typing import ClassVar

from numpy.typing import DTypeLike

from cuops import layout
from cuops.backends import Array, CallersArray
from cuops.dtypes import FLOAT32
from cuops.ops.base import CheckingOp, Extents, Op, Other, Scalar, op_class
from cuops.primitives.cross_entropy import CROSS_ENTROPY, CrossEntropyOptions
from cuops.primitives.losses import HINGE_EMBEDDING, MARGIN_RANKING, MULTI_MARGIN, MultiMarginOptions, PairwiseOptions
from cuops.primitives.primitive import Primitive


@op_class
class _PairwiseOp(Op):
    _declared: ClassVar[Primitive[PairwiseOptions]]
    _: KW_ONLY
    reduction: str = "mean"

    def _fix_pairwise(self, margin: float, y_shape: Extents, **scores: Extents) -> None:
        others: dict[str, Other | Scalar] = {"y": Other(y_shape, FLOAT32), "margin": Scalar(margin), "dy": Scalar(1.0)}
        self._fix(self._declared, PairwiseOptions(self.reduction), **scores, **others)


@op_class
class _MarginRankingOp(_PairwiseOp):
    x1_shape: Extents
    x2_shape: Extents
    y_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    margin: float = 0.0

    def __post_init__(self) -> None:
        self._fix_pairwise(self.margin, self.y_shape, x1=self.x1_shape, x2=self.x2_shape)


class MarginRankingLossFwdOp(_MarginRankingOp):
    """As `cuops.margin_ranking_loss`."""

    _declared = MARGIN_RANKING.forward

    def forward(self, x1: Array, x2: Array, y: Array) -> CallersArray:
        return self._call(x1, x2, y, self.margin)


class MarginRankingLossBwdOp(_MarginRankingOp):
    """As `cuops.margin_ranking_loss_backward`."""

    _declared = MARGIN_RANKING.backward

    def forward(self, dy: Array | float, x1: Array, x2: Array, y: Array) -> tuple[CallersArray, CallersArray]:
        dx1, dx2 = self._call(dy, x1, x2, y, self.margin)
        return dx1, dx2


class MarginRankingLossAndGradOp(_MarginRankingOp):
    """As `cuops.margin_ranking_loss_and_grad`."""

    _declared = MARGIN_RANKING.and_grad

    def forward(self, x1: Array, x2: Array, y: Array) -> tuple[CallersArray, tuple[CallersArray, CallersArray]]:
        loss, dx1, dx2 = self._call(x1, x2, y, self.margin)
        return loss, (dx1, dx2)


@op_class
class _HingeEmbeddingOp(_PairwiseOp):
    x_shape: Extents
    y_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    margin: float = 1.0

    def __post_init__(self) -> None:
        self._fix_pairwise(self.margin, self.y_shape, x=self.x_shape)


class HingeEmbeddingLossFwdOp(_HingeEmbeddingOp):
    """As `cuops.hinge_embedding_loss`."""

    _declared = HINGE_EMBEDDING.forward

    def forward(self, x: Array, y: Array) -> CallersArray:
        return self._call(x, y, self.margin)


class HingeEmbeddingLossBwdOp(_HingeEmbeddingOp):
    """As `cuops.hinge_embedding_loss_backward`."""

    _declared = HINGE_EMBEDDING.backward

    def forward(self, dy: Array | float, x: Array, y: Array) -> CallersArray:
        return self._call(dy, x, y, self.margin)


class HingeEmbeddingLossAndGradOp(HingeEmbeddingLossFwdOp):
    """As `cuops.hinge_embedding_loss_and_grad`."""

    _declared = HINGE_EMBEDDING.and_grad


@op_class
class _ClassesOp(CheckingOp):
    shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    reduction: str = "mean"

    @property
    def _target(self) -> Other:
        return Other(layout.as_shape(self.shape, f"{self.name}: shape")[:-1])


@op_class
class _MultiMarginOp(_ClassesOp):
    _declared: ClassVar[Primitive[MultiMarginOptions]]
    _: KW_ONLY
    p: int = 1
    margin: float = 1.0

    def __post_init__(self) -> None:
        options, margin = MultiMarginOptions(self.p, self.reduction, self.check), Scalar(self.margin)
        self._fix(self._declared, options, dy=Scalar(1.0), x=self.shape, target=self._target, margin=margin)


class MultiMarginLossFwdOp(_MultiMarginOp):
    """As `cuops.multi_margin_loss`."""

    _declared = MULTI_MARGIN.forward

    def forward(self, x: Array, target: Array, weight: Array | None = None) -> CallersArray:
        return self._call(x, target, weight, self.margin)


class MultiMarginLossBwdOp(_MultiMarginOp):
    """As `cuops.multi_margin_loss_backward`."""

    _declared = MULTI_MARGIN.backward

    def forward(self, dy: Array | float, x: Array, target: Array, weight: Array | None = None) -> CallersArray:
        return self._call(dy, x, target, weight, self.margin)


class MultiMarginLossAndGradOp(MultiMarginLossFwdOp):
    """As `cuops.multi_margin_loss_and_grad`."""

    _declared = MULTI_MARGIN.and_grad


@op_class
class _CrossEntropyOp(_ClassesOp):
    _declared: ClassVar[Primitive[CrossEntropyOptions]]
    _: KW_ONLY
    ignore_index: int = -100
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        options = CrossEntropyOptions(self.ignore_index, self.label_smoothing, self.reduction, self.check)
        self._fix(self._declared, options, dy=Scalar(1.0), logits=self.shape, target=self._target)


class CrossEntropyFwdOp(_CrossEntropyOp):
    """As `cuops.cross_entropy`. The targets are classes, of any integer dtype."""

    _declared = CROSS_ENTROPY.forward

    def forward(self, logits: Array, target: Array, weight: Array | None = None) -> CallersArray:
        return self._call(logits, target, weight)


class CrossEntropyAndGradOp(CrossEntropyFwdOp):
    """As `cuops.cross_entropy_and_grad`."""

    _declared = CROSS_ENTROPY.and_grad


class CrossEntropyBwdOp(_CrossEntropyOp):
    """As `cuops.cross_entropy_backward`."""

    _declared = CROSS_ENTROPY.backward

    def forward(self, dy: Array | float, logits: Array, target: Array, weight: Array | None = None) -> CallersArray:
        return self._call(dy, logits, target, weight)
