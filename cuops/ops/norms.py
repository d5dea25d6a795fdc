"""The op classes of the norms, and of the backward passes of softmax."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from cuops.backends import Array
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives import norms
from cuops.primitives.operation import Operation


class _NormOp(FixedProgramOp):
    """`eps` defaults to the function's."""

    _operation: ClassVar[Operation]
    _arrays: ClassVar[tuple[str, ...]]
    _usual_eps: ClassVar[float]

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        eps: float | None = None,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.eps, data = self._usual_eps if eps is None else eps, dict.fromkeys(self._arrays, shape)
        super().__init__(self._operation, dtype, data=data, numbers={"eps": self.eps}, kernel_map=kernel_map, tune=tune)


class LayerNormFwdOp(_NormOp):
    """As `cuops.layer_norm`."""

    _operation, _arrays, _usual_eps = norms.LAYER_NORM, ("x",), 1e-5

    def forward(
        self, x: Array, weight: Array | None = None, bias: Array | None = None, out: Array | None = None
    ) -> Array:
        """Return the function's result."""
        return self.run((x, self.eps, weight, bias), (), out)


class LayerNormBwdOp(_NormOp):
    """As `cuops.layer_norm_backward`."""

    _operation, _arrays, _usual_eps = norms.LAYER_NORM_BACKWARD, ("dy", "x"), 1e-5

    def forward(self, dy: Array, x: Array, weight: Array | None = None) -> tuple[Array, Array, Array]:
        """Return the function's result."""
        results: tuple[Array, Array, Array] = self.run((dy, x, self.eps, weight))
        return results


class RMSNormFwdOp(_NormOp):
    """As `cuops.rms_norm`."""

    _operation, _arrays, _usual_eps = norms.RMS_NORM, ("x",), 1e-6

    def forward(self, x: Array, weight: Array | None = None, out: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((x, self.eps, weight), (), out)


class RMSNormBwdOp(_NormOp):
    """As `cuops.rms_norm_backward`."""

    _operation, _arrays, _usual_eps = norms.RMS_NORM_BACKWARD, ("dy", "x"), 1e-6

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
