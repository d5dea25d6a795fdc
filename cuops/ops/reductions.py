"""The op classes of the reductions."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from cuops.backends import Array
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives.reduction import (
    ALL,
    ANY,
    ARGMAX,
    ARGMIN,
    LOGSUMEXP,
    MAX,
    MEAN,
    MIN,
    NANMAX,
    NANMEAN,
    NANMIN,
    NANPROD,
    NANSUM,
    PROD,
    STD,
    SUM,
    VAR,
    Reduction,
)


class _ReduceFwdOp(FixedProgramOp):
    _reduction: ClassVar[Reduction]
    ddof: float = 0

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        axis: int | tuple[int, ...] | None = None,
        keepdims: bool = False,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.keepdims = axis, keepdims
        chosen = (axis, None, keepdims, self.ddof)
        super().__init__(
            self._reduction.operation, dtype, data={"a": shape}, options=chosen, kernel_map=kernel_map, tune=tune
        )

    def forward(self, a: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((a,), self._options, out)


class _SpreadFwdOp(_ReduceFwdOp):
    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        axis: int | tuple[int, ...] | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.ddof = ddof
        super().__init__(shape, dtype, axis=axis, keepdims=keepdims, kernel_map=kernel_map, tune=tune)


class SumFwdOp(_ReduceFwdOp):
    """As `cuops.sum`."""

    _reduction = SUM


class MeanFwdOp(_ReduceFwdOp):
    """As `cuops.mean`."""

    _reduction = MEAN


class VarFwdOp(_SpreadFwdOp):
    """As `cuops.var`."""

    _reduction = VAR


class StdFwdOp(_SpreadFwdOp):
    """As `cuops.std`."""

    _reduction = STD


class MaxFwdOp(_ReduceFwdOp):
    """As `cuops.max`."""

    _reduction = MAX


class MinFwdOp(_ReduceFwdOp):
    """As `cuops.min`."""

    _reduction = MIN


class ArgmaxFwdOp(_ReduceFwdOp):
    """As `cuops.argmax`."""

    _reduction = ARGMAX


class ArgminFwdOp(_ReduceFwdOp):
    """As `cuops.argmin`."""

    _reduction = ARGMIN


class LogSumExpFwdOp(_ReduceFwdOp):
    """As `cuops.logsumexp`."""

    _reduction = LOGSUMEXP


class ProdFwdOp(_ReduceFwdOp):
    """As `cuops.prod`."""

    _reduction = PROD


class AnyFwdOp(_ReduceFwdOp):
    """As `cuops.any`."""

    _reduction = ANY


class AllFwdOp(_ReduceFwdOp):
    """As `cuops.all`."""

    _reduction = ALL


class NanSumFwdOp(_ReduceFwdOp):
    """As `cuops.nansum`."""

    _reduction = NANSUM


class NanProdFwdOp(_ReduceFwdOp):
    """As `cuops.nanprod`."""

    _reduction = NANPROD


class NanMeanFwdOp(_ReduceFwdOp):
    """As `cuops.nanmean`."""

    _reduction = NANMEAN


class NanMaxFwdOp(_ReduceFwdOp):
    """As `cuops.nanmax`."""

    _reduction = NANMAX


class NanMinFwdOp(_ReduceFwdOp):
    """As `cuops.nanmin`."""

    _reduction = NANMIN
