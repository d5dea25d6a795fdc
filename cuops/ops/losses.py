"""The op classes of the margin losses. Labels and targets may have any dtype that the functions take."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from cuops import dtypes, layout
from cuops.backends import Array
from cuops.dtypes import INT64
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives.losses import HINGE_EMBEDDING, MARGIN_RANKING, MULTI_MARGIN
from cuops.primitives.operation import Operation


class _LossOp(FixedProgramOp):
    _operation: ClassVar[Operation]

    def _set_up(self, dtype: Any, margin: float, reduction: str, **more: Any) -> None:
        self.margin, self.reduction = margin, reduction
        FixedProgramOp.__init__(self, self._operation, dtype, numbers={"margin": margin, "dy": 1.0}, **more)


class _MarginRankingOp(_LossOp):
    def __init__(
        self,
        x1_shape: Sequence[int],
        x2_shape: Sequence[int],
        y_shape: Sequence[int],
        dtype: Any,
        *,
        margin: float = 0.0,
        reduction: str = "mean",
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        data, others = {"x1": x1_shape, "x2": x2_shape}, {"y": (y_shape, dtypes.FLOAT32)}
        self._set_up(
            dtype, margin, reduction, data=data, others=others, options=(reduction,), kernel_map=kernel_map, tune=tune
        )


class MarginRankingLossFwdOp(_MarginRankingOp):
    """As `cuops.margin_ranking_loss`."""

    _operation = MARGIN_RANKING.forward

    def forward(self, x1: Array, x2: Array, y: Array) -> Array:
        return self.run((x1, x2, y, self.margin), self._options)


class MarginRankingLossBwdOp(_MarginRankingOp):
    """As `cuops.margin_ranking_loss_backward`."""

    _operation = MARGIN_RANKING.backward

    def forward(self, dy: Any, x1: Array, x2: Array, y: Array) -> tuple[Array, Array]:
        dx1, dx2 = self.run((dy, x1, x2, y, self.margin), self._options)
        return dx1, dx2


class MarginRankingLossAndGradOp(_MarginRankingOp):
    """As `cuops.margin_ranking_loss_and_grad`."""

    _operation = MARGIN_RANKING.and_grad

    def forward(self, x1: Array, x2: Array, y: Array) -> tuple[Array, tuple[Array, Array]]:
        loss, dx1, dx2 = self.run((x1, x2, y, self.margin), self._options)
        return loss, (dx1, dx2)


class _HingeEmbeddingOp(_LossOp):
    def __init__(
        self,
        x_shape: Sequence[int],
        y_shape: Sequence[int],
        dtype: Any,
        *,
        margin: float = 1.0,
        reduction: str = "mean",
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        data, others = {"x": x_shape}, {"y": (y_shape, dtypes.FLOAT32)}
        self._set_up(
            dtype, margin, reduction, data=data, others=others, options=(reduction,), kernel_map=kernel_map, tune=tune
        )


class HingeEmbeddingLossFwdOp(_HingeEmbeddingOp):
    """As `cuops.hinge_embedding_loss`."""

    _operation = HINGE_EMBEDDING.forward

    def forward(self, x: Array, y: Array) -> Any:
        return self.run((x, y, self.margin), self._options)


class HingeEmbeddingLossBwdOp(_HingeEmbeddingOp):
    """As `cuops.hinge_embedding_loss_backward`."""

    _operation = HINGE_EMBEDDING.backward

    def forward(self, dy: Any, x: Array, y: Array) -> Array:
        return self.run((dy, x, y, self.margin), self._options)


class HingeEmbeddingLossAndGradOp(HingeEmbeddingLossFwdOp):
    """As `cuops.hinge_embedding_loss_and_grad`."""

    _operation = HINGE_EMBEDDING.and_grad


class _MultiMarginOp(_LossOp):
    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        p: int = 1,
        margin: float = 1.0,
        reduction: str = "mean",
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.p = p
        others = {"target": (layout.as_shape(shape, f"{type(self).__name__}: shape")[:-1], INT64)}
        chosen = (p, reduction, check)
        self._set_up(
            dtype, margin, reduction, data={"x": shape}, others=others, options=chosen, kernel_map=kernel_map, tune=tune
        )


class MultiMarginLossFwdOp(_MultiMarginOp):
    """As `cuops.multi_margin_loss`."""

    _operation = MULTI_MARGIN.forward

    def forward(self, x: Array, target: Array, weight: Array | None = None) -> Any:
        return self.run((x, target, weight, self.margin), self._options)


class MultiMarginLossBwdOp(_MultiMarginOp):
    """As `cuops.multi_margin_loss_backward`."""

    _operation = MULTI_MARGIN.backward

    def forward(self, dy: Any, x: Array, target: Array, weight: Array | None = None) -> Array:
        return self.run((dy, x, target, weight, self.margin), self._options)


class MultiMarginLossAndGradOp(MultiMarginLossFwdOp):
    """As `cuops.multi_margin_loss_and_grad`."""

    _operation = MULTI_MARGIN.and_grad
