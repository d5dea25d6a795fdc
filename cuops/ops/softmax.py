"""The op classes of softmax and its logarithm."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from cuops.backends import Array
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives.operation import Operation
from cuops.primitives.softmax import LOG_SOFTMAX, SOFTMAX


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
