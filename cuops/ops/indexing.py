"""The op classes of embeddings, and of taking and summing by index. Indices may have any integer dtype."""

from dataclasses import KW_ONLY

from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.ops.base import CheckingOp, Extents, Other, op_class
from cuops.primitives import by_index, embedding
from cuops.primitives.by_index import IndexOptions, SegmentOptions
from cuops.primitives.primitive import Checked


@op_class
class EmbeddingLookupFwdOp(CheckingOp):
    """As `cuops.embedding_lookup`."""

    table_shape: Extents
    indices_shape: Extents
    dtype: DTypeLike

    def __post_init__(self) -> None:
        self._fix(embedding.LOOKUP, Checked(self.check), table=self.table_shape, indices=Other(self.indices_shape))

    def forward(self, table: Array, indices: Array, out: Array | None = None) -> CallersArray:
        return self._call(table, indices, out)


@op_class
class EmbeddingBagFwdOp(CheckingOp):
    """As `cuops.embedding_bag`."""

    table_shape: Extents
    indices_shape: Extents
    offsets_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    mode: str = "sum"

    def __post_init__(self) -> None:
        ids = {"indices": Other(self.indices_shape), "offsets": Other(self.offsets_shape)}
        self._fix(embedding.BAG, embedding.BagOptions(self.mode, self.check), table=self.table_shape, **ids)

    def forward(
        self, table: Array, indices: Array, offsets: Array, weights: Array | None = None, out: Array | None = None
    ) -> CallersArray:
        return self._call(table, indices, offsets, weights, out)


@op_class
class EmbeddingBwdOp(CheckingOp):
    """As `cuops.embedding_backward`."""

    dy_shape: Extents
    indices_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    num_rows: int

    def __post_init__(self) -> None:
        options = embedding.BackwardOptions(self.num_rows, self.check)
        self._fix(embedding.BACKWARD, options, dy=self.dy_shape, indices=Other(self.indices_shape))

    def forward(self, dy: Array, indices: Array, out: Array | None = None) -> CallersArray:
        return self._call(dy, indices, out)


@op_class
class TakeFwdOp(CheckingOp):
    """As `cuops.take`."""

    shape: Extents
    indices_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    axis: int | None = None

    def __post_init__(self) -> None:
        options = IndexOptions(self.axis, "raise", self.check)
        self._fix(by_index.TAKE, options, x=self.shape, indices=Other(self.indices_shape))

    def forward(self, x: Array, indices: Array, out: Array | None = None) -> CallersArray:
        return self._call(x, indices, out)


@op_class
class TakeAlongAxisFwdOp(CheckingOp):
    """As `cuops.take_along_axis`."""

    shape: Extents
    indices_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    axis: int | None = -1

    def __post_init__(self) -> None:
        options = IndexOptions(self.axis, "raise", self.check)
        self._fix(by_index.TAKE_ALONG_AXIS, options, x=self.shape, indices=Other(self.indices_shape))

    def forward(self, x: Array, indices: Array) -> CallersArray:
        return self._call(x, indices)


@op_class
class IndexAddFwdOp(CheckingOp):
    """As `cuops.index_add`."""

    shape: Extents
    indices_shape: Extents
    values_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    axis: int = 0

    def __post_init__(self) -> None:
        options, indices = IndexOptions(self.axis, None, self.check), Other(self.indices_shape)
        self._fix(by_index.INDEX_ADD, options, x=self.shape, indices=indices, values=self.values_shape)

    def forward(self, x: Array, indices: Array, values: Array) -> CallersArray:
        return self._call(x, indices, values)


@op_class
class SegmentSumFwdOp(CheckingOp):
    """As `cuops.segment_sum`."""

    shape: Extents
    ids_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    num_segments: int

    def __post_init__(self) -> None:
        options = SegmentOptions(self.num_segments, self.check)
        self._fix(by_index.SEGMENT_SUM, options, values=self.shape, segment_ids=Other(self.ids_shape))

    def forward(self, values: Array, segment_ids: Array) -> CallersArray:
        return self._call(values, segment_ids)


@op_class
class BincountFwdOp(CheckingOp):
    """As `cuops.bincount`. The result has `length` elements, and a larger number is out of range."""

    shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    length: int

    def __post_init__(self) -> None:
        self._fix(by_index.BINCOUNT, SegmentOptions(self.length, self.check), x=self.shape)

    def forward(self, x: Array, weights: Array | None = None) -> CallersArray:
        return self._call(x, weights)
