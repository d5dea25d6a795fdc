"""The op classes of embeddings."""

from collections.abc import Mapping, Sequence
from typing import Any

from cuops.backends import Array
from cuops.dtypes import INT64
from cuops.kernels import Kernel
from cuops.ops.program_op import FixedProgramOp
from cuops.primitives.embedding import BACKWARD, BAG, LOOKUP


class EmbeddingLookupFwdOp(FixedProgramOp):
    """As `cuops.embedding_lookup`. The indices may have any integer dtype."""

    def __init__(
        self,
        table_shape: Sequence[int],
        indices_shape: Sequence[int],
        dtype: Any,
        *,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        data, others = {"table": table_shape}, {"indices": (indices_shape, INT64)}
        super().__init__(LOOKUP, dtype, data=data, others=others, options=(check,), kernel_map=kernel_map, tune=tune)

    def forward(self, table: Array, indices: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((table, indices), self._options, out)


class EmbeddingBagFwdOp(FixedProgramOp):
    """As `cuops.embedding_bag`. The indices and offsets may have any integer dtype."""

    def __init__(
        self,
        table_shape: Sequence[int],
        indices_shape: Sequence[int],
        offsets_shape: Sequence[int],
        dtype: Any,
        *,
        mode: str = "sum",
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.mode = mode
        data, others = {"table": table_shape}, {"indices": (indices_shape, INT64), "offsets": (offsets_shape, INT64)}
        super().__init__(BAG, dtype, data=data, others=others, options=(mode, check), kernel_map=kernel_map, tune=tune)

    def forward(
        self, table: Array, indices: Array, offsets: Array, weights: Array | None = None, out: Array | None = None
    ) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((table, indices, offsets, weights), self._options, out)


class EmbeddingBwdOp(FixedProgramOp):
    """As `cuops.embedding_backward`. The indices may have any integer dtype."""

    def __init__(
        self,
        dy_shape: Sequence[int],
        indices_shape: Sequence[int],
        dtype: Any,
        *,
        num_rows: int,
        check: bool = True,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.num_rows = num_rows
        data, others = {"dy": dy_shape}, {"indices": (indices_shape, INT64)}
        super().__init__(
            BACKWARD, dtype, data=data, others=others, options=(num_rows, check), kernel_map=kernel_map, tune=tune
        )

    def forward(self, dy: Array, indices: Array, out: Array | None = None) -> Array:
        """Return the table's gradient, written into `out` if that is given."""
        return self.run((dy, indices), self._options, out)
