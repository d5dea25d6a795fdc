"""The memory behind traced arrays. All views of one storage see each other's writes, as real ones do."""

import math

from cuops.dtypes import DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import COMPUTED, Map, Node
from cuops.layout import Layout


class Storage:
    """`version` is the node that has its contents now."""

    def __init__(self, graph: Graph, version: Node, *, is_argument: bool = False) -> None:
        self._graph, self.version, self.is_argument = graph, version, is_argument

    @property
    def is_in_memory(self) -> bool:
        return not isinstance(self.version, COMPUTED)

    def read(self, dtype: DType, layout: Layout) -> Node:
        return self._graph.view(self.version, dtype, layout)

    def write(self, layout: Layout, value: Node) -> None:
        if self.is_argument or not self._is_all_of(layout, value.dtype):
            self.put_in_memory()
            self.version = self._graph.update(self.version, value.dtype, layout, value)
        else:
            is_alike = isinstance(value, Map) and value.layout == layout
            self.version = value if is_alike else self._graph.copy(value, layout=layout)

    def put_in_memory(self) -> None:
        if not self.is_in_memory:
            self.version = self._graph.fresh(self.version, self.version.layout)

    def _is_all_of(self, layout: Layout, dtype: DType) -> bool:
        return layout.is_dense(dtype.itemsize) and math.prod(layout.shape) == self.version.buffer.size
