"""The op classes of top-k selection."""

from collections.abc import Mapping, Sequence
from typing import Any

from cuops.backends import Array
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives.topk import SOFTMAX_TOPK, TOPK


class TopKFwdOp(FixedProgramOp):
    """As `cuops.topk`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        k: int,
        axis: int = -1,
        largest: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.k, self.axis, self.largest = chosen = k, axis, largest
        super().__init__(TOPK, dtype, data={"x": shape}, options=chosen, kernel_map=kernel_map, tune=tune)

    def forward(self, x: Array) -> tuple[Array, Array]:
        """Return ``(values, indices)``."""
        values, indices = self.run((x,), self._options)
        return values, indices


class SoftmaxTopKFwdOp(FixedProgramOp):
    """As `cuops.softmax_topk`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        k: int,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.k = k
        super().__init__(SOFTMAX_TOPK, dtype, data={"logits": shape}, options=(k,), kernel_map=kernel_map, tune=tune)

    def forward(self, logits: Array) -> tuple[Array, Array]:
        """Return ``(probabilities, indices)``."""
        probabilities, indices = self.run((logits,), self._options)
        return probabilities, indices
