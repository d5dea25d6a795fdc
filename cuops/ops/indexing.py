"""The op classes of taking and summing by index."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from cuops.backends import Array
from cuops.dtypes import INT64
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives import by_index
from cuops.primitives.operation import Operation


class TakeFwdOp(FixedProgramOp):
    """As `cuops.take`. The indices may have any integer dtype."""

    _operation: ClassVar[Operation] = by_index.TAKE

    def __init__(
        self,
        shape: Sequence[int],
        indices_shape: Sequence[int],
        dtype: object,
        *,
        axis: int | None = None,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.check = axis, check
        super().__init__(
            self._operation,
            dtype,
            data={"x": shape},
            others={"indices": (indices_shape, INT64)},
            options=(axis, "raise", check),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, x: Array, indices: Array, out: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((x, indices), self._options, out)


class TakeAlongAxisFwdOp(FixedProgramOp):
    """As `cuops.take_along_axis`. The indices may have any integer dtype."""

    _operation: ClassVar[Operation] = by_index.TAKE_ALONG_AXIS

    def __init__(
        self,
        shape: Sequence[int],
        indices_shape: Sequence[int],
        dtype: object,
        *,
        axis: int | None = -1,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.check = axis, check
        super().__init__(
            self._operation,
            dtype,
            data={"x": shape},
            others={"indices": (indices_shape, INT64)},
            options=(axis, "raise", check),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, x: Array, indices: Array) -> Array:
        """Return the function's result."""
        return self.run((x, indices), self._options)


class IndexAddFwdOp(FixedProgramOp):
    """As `cuops.index_add`. The indices may have any integer dtype."""

    _operation: ClassVar[Operation] = by_index.INDEX_ADD

    def __init__(
        self,
        shape: Sequence[int],
        indices_shape: Sequence[int],
        values_shape: Sequence[int],
        dtype: object,
        *,
        axis: int = 0,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.check = axis, check
        super().__init__(
            self._operation,
            dtype,
            data={"x": shape, "values": values_shape},
            others={"indices": (indices_shape, INT64)},
            options=(axis, None, check),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, x: Array, indices: Array, values: Array) -> Array:
        """Return the function's result."""
        return self.run((x, indices, values), self._options)


class SegmentSumFwdOp(FixedProgramOp):
    """As `cuops.segment_sum`."""

    _operation: ClassVar[Operation] = by_index.SEGMENT_SUM

    def __init__(
        self,
        shape: Sequence[int],
        ids_shape: Sequence[int],
        dtype: object,
        *,
        num_segments: int,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.num_segments, self.check = num_segments, check
        super().__init__(
            self._operation,
            dtype,
            data={"values": shape},
            others={"segment_ids": (ids_shape, INT64)},
            options=(num_segments, check),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, values: Array, segment_ids: Array) -> Array:
        """Return the function's result."""
        return self.run((values, segment_ids), self._options)


class BincountFwdOp(FixedProgramOp):
    """As `cuops.bincount`. The result has `length` elements, and a larger number is out of range."""

    _operation: ClassVar[Operation] = by_index.BINCOUNT

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        length: int,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.length, self.check = length, check
        super().__init__(
            self._operation, dtype, data={"x": shape}, options=(length, check), kernel_map=kernel_map, tune=tune
        )

    def forward(self, x: Array, weights: Array | None = None) -> Array:
        """Return the function's result."""
        return self.run((x, weights), self._options)
