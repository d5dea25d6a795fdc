"""What the values that a graph stores are computed from. Forwarding chooses by it, and is right whatever it says."""

import bisect
import operator
from collections.abc import Collection, Sequence

from cuops.graph.nodes import AlongAxes, Map, Node, Update, ViewNode
from cuops.layout import Layout

_SERIAL = operator.attrgetter("serial")


class Sources:
    def __init__(self, nodes: Sequence[Node], updated: Collection[Node], inlined: Collection[Node]) -> None:
        """`inlined` has the last versions of temporaries, which count as computed from all that they were given."""
        self._bits = {buffer: 1 << number for number, buffer in enumerate(updated)}
        self._inlined = inlined
        # Each node has a bit for each buffer that it is, or is computed from.
        self._read: dict[Node, int] = {}
        # These are the nodes that a row kernel may store. It takes no pieces.
        self.of_rows: set[Node] = set()
        self._updates = [node for node in nodes if isinstance(node, Update)]
        for node in nodes if updated else ():
            self._read[node] = self._bits.get(node.buffer, 0)
            for operand in self._followed(node):
                self._read[node] |= self._read[operand]
            if isinstance(node, ViewNode):
                self._read[node] |= self._bits.get(node.base.buffer, 0)
            if isinstance(node, AlongAxes) or (isinstance(node, Map | ViewNode) and self.of_rows & {*node.operands}):
                self.of_rows.add(node)

    def _followed(self, node: Node) -> Sequence[Node]:
        if isinstance(node, ViewNode):
            return node.operands if isinstance(node.base, Map) or node.base in self._inlined else ()
        return node.operands if isinstance(node, Map) or node.buffer in self._bits else ()

    def is_spoiled(self, store: Node, reader: Node) -> bool:
        """Whether another buffer that the stored value is computed from is written before `reader`."""
        others = self._read[store.operands[-1]] & ~self._bits[store.buffer]
        first, end = (bisect.bisect(self._updates, one.serial, key=_SERIAL) for one in (store, reader))
        return bool(others) and any(others & self._bits[update.buffer] for update in self._updates[first:end])

    def overwritten_by(self, store: Node, since: int) -> set[Layout]:
        """The views of its own buffer that a store overwrites, of those that its value read after `since`."""
        bit, size, found = self._bits[store.buffer], store.dtype.itemsize, set[Layout]()
        remaining, seen = list(store.operands[1:]), set[Node]()
        while remaining:
            if (node := remaining.pop()) in seen or not self._read[node] & bit:
                continue
            seen.add(node)
            if node.base.buffer is not store.buffer:
                remaining += self._followed(node) if node.serial > since else ()
            elif node.layout.overlaps(node.dtype.itemsize, store.layout, size):
                found.add(node.layout.squeezed())
        return found
