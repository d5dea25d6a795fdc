"""The memory behind traced arrays. All views of one storage see each other's writes, as real ones do."""

import math

from cuops import layout
from cuops.compiler.graph import COMPUTED, Graph, Map, Node
from cuops.dtypes import DType
from cuops.layout import Layout


class Storage:
    """`version` is the node that has its contents now."""

    def __init__(self, graph: Graph, version: Node, *, is_argument: bool = False) -> None:
        self._graph, self.version, self.is_argument = graph, version, is_argument

    @property
    def is_in_memory(self) -> bool:
        return not isinstance(self.version, COMPUTED)

    def read(self, dtype: DType, place: Layout) -> Node:
        return self._graph.view(self.version, dtype, place)

    def write(self, place: Layout, value: Node) -> None:
        if self.is_argument or not self._is_all_of(place, value.dtype):
            self.put_in_memory()
            self.version = self._graph.update(self.version, value.dtype, place, value)
        else:
            is_alike = isinstance(value, Map) and value.layout == place
            self.version = value if is_alike else self._graph.copy(value, place=place)

    def put_in_memory(self) -> None:
        if not self.is_in_memory:
            self.version = self._graph.fresh(self.version, self.version.layout)

    def _is_all_of(self, place: Layout, dtype: DType) -> bool:
        order = layout.memory_order([place.spread(len(place.shape))], len(place.shape))
        is_dense = place.squeezed() == Layout.dense(place.shape, dtype.itemsize, order).squeezed()
        return is_dense and math.prod(place.shape) == self.version.buffer.size
