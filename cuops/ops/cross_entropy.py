"""The op classes of cross-entropy."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from cuops.backends import Array
from cuops.dtypes import INT64
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives.cross_entropy import CROSS_ENTROPY
from cuops.primitives.operation import Operation


class CrossEntropyFwdOp(FixedProgramOp):
    """As `cuops.cross_entropy`. The targets are classes, of any integer dtype."""

    _operation: ClassVar[Operation] = CROSS_ENTROPY.forward

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.ignore_index, self.label_smoothing, self.reduction, self.check = (
            ignore_index,
            label_smoothing,
            reduction,
            check,
        )
        super().__init__(
            self._operation,
            dtype,
            data={"logits": shape},
            others={"target": (shape[:-1], INT64)},
            numbers={"dy": 1.0},
            options=(ignore_index, label_smoothing, reduction, check),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, logits: Array, target: Array, weight: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((logits, target, weight), self._options)


class CrossEntropyAndGradOp(CrossEntropyFwdOp):
    """As `cuops.cross_entropy_and_grad`."""

    _operation = CROSS_ENTROPY.and_grad


class CrossEntropyBwdOp(CrossEntropyFwdOp):
    """As `cuops.cross_entropy_backward`."""

    _operation = CROSS_ENTROPY.backward

    def forward(self, dy: Array | float, logits: Array, target: Array, weight: Array | None = None) -> Array:  # type: ignore[override]
        """Return the gradient of the logits."""
        return self.run((dy, logits, target, weight), self._options)
