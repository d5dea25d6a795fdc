"""The op classes of the norms, and of the backward passes of softmax."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from cuops.backends import Array
from cuops.compiler.compositions import norms
from cuops.compiler.operation import Operation
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp


class LayerNormFwdOp(FixedProgramOp):
    """As `cuops.layer_norm`."""

    _operation: ClassVar[Operation] = norms.LAYER_NORM

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        eps: float = 1e-5,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.eps = eps
        super().__init__(
            self._operation, dtype, data={"x": shape}, numbers={"eps": eps}, kernel_map=kernel_map, tune=tune
        )

    def forward(
        self, x: Array, weight: Array | None = None, bias: Array | None = None, out: Array | None = None
    ) -> Array:
        """Return the function's result."""
        return self.run((x, self.eps, weight, bias), (), out)


class LayerNormBwdOp(FixedProgramOp):
    """As `cuops.layer_norm_backward`."""

    _operation: ClassVar[Operation] = norms.LAYER_NORM_BACKWARD

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        eps: float = 1e-5,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.eps = eps
        super().__init__(
            self._operation,
            dtype,
            data={"dy": shape, "x": shape},
            numbers={"eps": eps},
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, dy: Array, x: Array, weight: Array | None = None) -> tuple[Array, Array, Array]:
        """Return the function's result."""
        results: tuple[Array, Array, Array] = self.run((dy, x, self.eps, weight))
        return results


class RMSNormFwdOp(FixedProgramOp):
    """As `cuops.rms_norm`."""

    _operation: ClassVar[Operation] = norms.RMS_NORM

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        eps: float = 1e-6,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.eps = eps
        super().__init__(
            self._operation, dtype, data={"x": shape}, numbers={"eps": eps}, kernel_map=kernel_map, tune=tune
        )

    def forward(self, x: Array, weight: Array | None = None, out: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((x, self.eps, weight), (), out)


class RMSNormBwdOp(FixedProgramOp):
    """As `cuops.rms_norm_backward`."""

    _operation: ClassVar[Operation] = norms.RMS_NORM_BACKWARD

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        eps: float = 1e-6,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.eps = eps
        super().__init__(
            self._operation,
            dtype,
            data={"dy": shape, "x": shape},
            numbers={"eps": eps},
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, dy: Array, x: Array, weight: Array | None = None) -> tuple[Array, Array]:
        """Return the function's result."""
        results: tuple[Array, Array] = self.run((dy, x, self.eps, weight))
        return results


class SoftmaxBwdOp(FixedProgramOp):
    """As `cuops.softmax_backward`."""

    _operation: ClassVar[Operation] = norms.SOFTMAX_BACKWARD

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axis: int = -1,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis = axis
        super().__init__(
            self._operation, dtype, data={"dy": shape, "y": shape}, options=(axis,), kernel_map=kernel_map, tune=tune
        )

    def forward(self, dy: Array, y: Array, out: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((dy, y), self._options, out)


class LogSoftmaxBwdOp(SoftmaxBwdOp):
    """As `cuops.log_softmax_backward`."""

    _operation = norms.LOG_SOFTMAX_BACKWARD
