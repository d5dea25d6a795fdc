"""The op classes of scans, sorting, and reductions of vectors."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from cuops.backends import Array
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives import vectors
from cuops.primitives.operation import Operation
from cuops.primitives.sorting import ARGSORT, SORT


class CumsumFwdOp(FixedProgramOp):
    """As `cuops.cumsum`."""

    _operation: ClassVar[Operation] = vectors.CUMSUM

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axis: int | None = None,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis = axis
        super().__init__(
            self._operation,
            dtype,
            data={"a": shape},
            options=(axis, None, False, False),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, a: Array, out: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((a,), self._options, out)


class CumprodFwdOp(CumsumFwdOp):
    """As `cuops.cumprod`."""

    _operation = vectors.CUMPROD


class SortFwdOp(FixedProgramOp):
    """As `cuops.sort`."""

    _operation: ClassVar[Operation] = SORT

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axis: int | None = -1,
        descending: bool = False,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.descending = axis, descending
        super().__init__(
            self._operation, dtype, data={"x": shape}, options=(axis, descending), kernel_map=kernel_map, tune=tune
        )

    def forward(self, x: Array) -> Array:
        """Return the function's result."""
        return self.run((x,), self._options)


class ArgsortFwdOp(SortFwdOp):
    """As `cuops.argsort`."""

    _operation = ARGSORT


class CountNonzeroFwdOp(FixedProgramOp):
    """As `cuops.count_nonzero`."""

    _operation: ClassVar[Operation] = vectors.COUNT_NONZERO

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axis: int | tuple[int, ...] | None = None,
        keepdims: bool = False,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.keepdims = axis, keepdims
        super().__init__(
            self._operation, dtype, data={"a": shape}, options=(axis, keepdims), kernel_map=kernel_map, tune=tune
        )

    def forward(self, a: Array) -> Array:
        """Return the function's result."""
        return self.run((a,), self._options)


class VectorNormFwdOp(FixedProgramOp):
    """As `cuops.vector_norm`."""

    _operation: ClassVar[Operation] = vectors.VECTOR_NORM

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axis: int | tuple[int, ...] | None = None,
        keepdims: bool = False,
        ord: float = 2,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.keepdims, self.ord = axis, keepdims, ord
        super().__init__(
            self._operation, dtype, data={"x": shape}, options=(axis, keepdims, ord), kernel_map=kernel_map, tune=tune
        )

    def forward(self, x: Array) -> Array:
        """Return the function's result."""
        return self.run((x,), self._options)


class VecdotFwdOp(FixedProgramOp):
    """As `cuops.vecdot`."""

    _operation: ClassVar[Operation] = vectors.VECDOT

    def __init__(
        self,
        x1_shape: Sequence[int],
        x2_shape: Sequence[int],
        dtype: object,
        *,
        axis: int = -1,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis = axis
        super().__init__(
            self._operation,
            dtype,
            data={"x1": x1_shape, "x2": x2_shape},
            options=(axis,),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, x1: Array, x2: Array, out: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((x1, x2), self._options, out)
