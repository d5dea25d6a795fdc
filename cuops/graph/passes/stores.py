"""A pass that forwards stored values to their readers, and leaves out what is then overwritten unread.

Stores to boxes of a buffer are *pending* until some reader takes them from memory. Until then, a reader that gains by
it gets `Pieces` of their values instead. For example:

    g = zeros_like(u)       # pending: all of g is 0
    g[:-1] = diff(u)        # pending: g[:-1] is diff(u), and g[-1:] is 0
    return g * g            # reads those two pieces, so g is never stored

The functions that roll, pad and join arrays are traced as such stores, and fuse by this pass.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cuops.graph import boxes
from cuops.graph.boxes import Box, Coordinates, is_thin, size_of
from cuops.graph.builder import Graph
from cuops.graph.nodes import (
    Addresses,
    Call,
    Check,
    Fresh,
    Gather,
    Input,
    Node,
    Pieces,
    Scatter,
    Update,
    ViewNode,
    order_of,
)
from cuops.graph.passes.rewriting import Rewrite
from cuops.graph.passes.sources import Sources
from cuops.layout import Layout

# A cube that is padded on all sides has 27. Each costs planning time at every later store.
_MOST_PIECES = 32


@dataclass(eq=False)
class _Store:
    """A version of a buffer. `node` wrote it, unless it is the first and has no value."""

    node: Node
    coordinates: Coordinates | None  # None unless it writes a box
    reads: list[Node] = dataclasses.field(default_factory=list)
    must_be_in_memory: bool = False
    # The boxes that still hold its value when the buffer is next read from memory.
    kept: list[Box] = dataclasses.field(default_factory=list)
    # These are in the rewritten graph: its value, with the buffer's axes, and the buffer after it.
    value: Node | None = None
    version: Node | None = None

    @functools.cached_property
    def box(self) -> Box:
        assert self.coordinates
        return self.coordinates.bounds


# Each box is in one piece at most.
_Pending = Sequence[tuple[Box, _Store]]


def forward_stores(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    updated = {node.buffer for node in nodes if isinstance(node, Update)}
    stores: dict[Node, _Store] = {}
    chains: defaultdict[Node, list[_Store]] = defaultdict(list)
    for node in nodes if updated else ():
        # A store needs its buffer, and does not read it.
        for operand in node.operands[isinstance(node, Update) :]:
            if operand in stores and type(node) is ViewNode and node.dtype == operand.buffer.dtype:
                stores[operand].reads.append(node)
            elif operand in stores or (operand.base in stores and _reads_memory(node, operand)):
                stores[operand.base].must_be_in_memory = True
        if isinstance(node, Check):
            # What was stored before an error stays stored.
            for buffer in (buffer for buffer in chains if isinstance(buffer, Input)):
                chains[buffer][-1].must_be_in_memory = True
        if node.buffer in updated:
            stores[node] = _Store(node, _box_written_by(node))
            chains[node.buffer].append(stores[node])
    sources = Sources(nodes, updated, {chain[-1].node for chain in chains.values() if not chain[-1].must_be_in_memory})
    plans = (_Forwarding(buffer, chain, sources).rewrites() for buffer, chain in chains.items())
    return {node: rewrite for plan in plans for node, rewrite in plan.items()}


def _reads_memory(user: Node, operand: Node) -> bool:
    return isinstance(user, Call | Scatter | Addresses) or (isinstance(user, Gather) and operand is user.operands[0])


def _box_written_by(node: Node) -> Coordinates | None:
    is_plain = type(node) is Update or (isinstance(node, Fresh) and node.operands)
    found = is_plain and node.size and node.buffer.shape and Coordinates.of(node.layout, node.buffer.layout)
    return found if found and found.is_box and node.dtype == node.buffer.dtype else None


class _Forwarding:
    """The plan for one buffer. `chain` has its versions, in the order of the program."""

    def __init__(self, buffer: Node, chain: Sequence[_Store], sources: Sources) -> None:
        self._buffer, self._chain, self._sources = buffer, chain, sources
        self._all = boxes.whole(buffer.shape)
        self._rewrites: dict[Node, Rewrite] = {}
        self._changes = False
        # These are the stores since the buffer was last in memory, and what is left of them.
        self._run: list[_Store] = []
        self._pending: _Pending = []
        self._in_memory = chain[0]
        # For a store that reads what it overwrites: whether it reads each element just where it writes it.
        self._is_in_place: dict[_Store, bool] = {}

    def rewrites(self) -> Mapping[Node, Rewrite]:
        """Go through the stores, and decide at each whether its readers take the buffer from memory."""
        since, largest = -1, max((store.node.size for store in self._chain[1:]), default=0)
        following: list[_Store | None] = [None]
        for store in reversed(self._chain[1:]):
            following.append(following[-1] if is_thin(store.node.size, largest) else store)
        for position, store in enumerate(self._chain):
            self._rewrites[store.node] = functools.partial(self._stored, self._chain[max(position - 1, 0)], store)
            if not store.coordinates:
                self._put_in_memory()
                self._in_memory = store
                continue
            if position and (views := self._sources.overwritten_by(store.node, since)):
                self._is_in_place[store] = views == {store.node.layout.squeezed()}
            since = since if is_thin(store.node.size, largest) else store.node.serial
            if len(self._overlaid(store)) > _MOST_PIECES:
                self._put_in_memory()
            self._run, self._pending = [*self._run, store], self._overlaid(store)
            if store.must_be_in_memory or not self._forwarded(store, following[-1 - position]):
                self._put_in_memory()
        self._put_in_memory()
        return self._rewrites if self._changes else {}

    def _overlaid(self, store: _Store) -> _Pending:
        rest = [(part, other) for box, other in self._pending for part in boxes.without(box, [store.box])]
        return [*rest, (store.box, store)]

    @property
    def _is_new(self) -> bool:
        """Whether nothing of the buffer has been in memory yet."""
        return isinstance(self._buffer, Fresh) and self._in_memory is self._chain[0] and not self._chain[0].kept

    def _forwarded(self, version: _Store, following: _Store | None) -> bool:
        """Forward to all the version's readers, or to none. `following` is the next store that is not thin."""
        reads: dict[Node, Coordinates] = {}
        met: dict[Node, set[_Store]] = {}
        for read in version.reads:
            if not (found := read.size and Coordinates.of(read.layout, self._buffer.layout)):
                return False
            reads[read], met[read] = found, {store for box, store in self._pending if boxes.meet(box, found.bounds)}
        if large := [read for read in reads if met[read] and not is_thin(read.size, self._buffer.size)]:
            if not self._gains(large, following):
                return False
        elif not (self._is_new or all(self._is_at_hand(store, read) for read in reads for store in met[read])):
            return False
        # If a stencil crosses pieces, all its reads share one node, which so may be stored once.
        is_crossed = any(not _holder(self._pending, reads[read].bounds) for read in large)
        is_shared = is_crossed and len(large) > 1 and 2 * _size_of(self._pending) >= self._buffer.size
        for read, found in reads.items():
            region = self._all if is_shared else found.bounds
            self._rewrites[read] = functools.partial(self._read, self._pending, self._in_memory, found, region)
        self._changes |= bool(reads)
        return True

    def _gains(self, large: Sequence[Node], following: _Store | None) -> bool:
        """Whether forwarding to large reads lets the stores be dropped, and adds no temporary.

        It adds none if the array is new, if the read is the next store's own update, or if a value reads its
        neighbours, and so has to wait in a temporary anyway.
        """
        waits = any(self._is_in_place.get(store) is False for _, store in self._pending)
        if following is None:
            return (self._is_new or waits) and not self._chain[-1].must_be_in_memory
        if self._is_new and sum(read.size for read in large) <= following.node.size:
            return True
        is_updated = [read.layout for read in large] == [following.node.layout]
        shared = (boxes.meet(box, following.box) for box, _ in self._pending if following.coordinates)
        return (waits or is_updated) and 4 * sum(map(size_of, filter(None, shared))) >= 3 * _size_of(self._pending)

    def _is_at_hand(self, store: _Store, read: Node) -> bool:
        """Whether a thin read can compute the stored value again. One that reads just that store joins its kernel."""
        is_kept = self._is_in_place.get(store) or self._sources.is_spoiled(store.node, read)
        return not is_kept and read.layout != store.node.layout

    def _put_in_memory(self) -> None:
        """End the run. A new array is then made in one go, unless equal stores or a row kernel can fill it."""
        if not self._run:
            return
        run, pending, is_new = self._run, self._pending, self._is_new
        self._run, self._pending, self._in_memory = [], [], run[-1]
        is_whole = _size_of(pending) == self._buffer.size
        is_plain = [box for box, _ in pending] == [store.box for store in run]
        is_plain &= len({store.node.size for store in run}) == 1
        by_rows = [store for store in run if self._is_by_rows(store)]
        if is_new and is_whole and not is_plain and not by_rows:
            self._rewrites[run[-1].node] = functools.partial(self._made, pending, run[-1])
            pending, self._changes = [], True
        for box, store in pending:
            store.kept = [store.box] if store in by_rows else [*store.kept, box]
        self._changes |= any(store.kept != [store.box] for store in run)

    def _is_by_rows(self, store: _Store) -> bool:
        return store.node.operands[-1] in self._sources.of_rows and not is_thin(store.node.size, self._buffer.size)

    def _note_value(self, graph: Graph, store: _Store, node: Node) -> None:
        if store.coordinates:
            value = node.operands[-1]
            layout = store.coordinates.turned_back(value.layout.over(node.shape))
            store.value = graph.add(ViewNode(value.base, value.dtype, layout))

    def _stored(self, previous: _Store, store: _Store, graph: Graph, node: Node) -> Node:
        """Write only what is kept. Each version comes after the one before, even if the trace knew better."""
        self._note_value(graph, store, node)
        if not isinstance(node, Update):
            is_dropped = store.coordinates and not store.kept
            store.version = graph.add(node.with_operands() if is_dropped else node)
            return store.version
        version = previous.version
        assert version
        if not store.coordinates or store.kept == [store.box]:
            version = graph.add(node.with_operands(version, *node.operands[1:]))
        elif not is_thin(store.node.size, self._buffer.size) and self._keeps_its_domain(store):
            kept = [(box, store) for box in store.kept]
            value = self._pieces(graph, kept, version, store.box)
            version = graph.add(Update(version, node.dtype, boxes.sliced(self._buffer.layout, store.box), value))
        else:
            for box in store.kept:
                layout = boxes.sliced(self._buffer.layout, box)
                version = graph.add(Update(version, node.dtype, layout, _value_in(graph, store, box)))
        store.version = version
        return version

    def _keeps_its_domain(self, store: _Store) -> bool:
        """A store that loses only its boundary can still join others. There it writes what is in memory, or nothing."""
        return 4 * sum(map(size_of, store.kept)) >= 3 * store.node.size

    def _made(self, pending: _Pending, store: _Store, graph: Graph, node: Node) -> Node:
        self._note_value(graph, store, node)
        value = self._pieces(graph, pending, node, self._all)
        store.version = graph.add(Fresh(node.dtype, self._buffer.layout, value))
        return store.version

    def _read(
        self, pending: _Pending, in_memory: _Store, found: Coordinates, region: Box, graph: Graph, node: Node
    ) -> Node:
        assert in_memory.version
        if not any(boxes.meet(box, found.bounds) for box, _ in pending):
            return graph.add(node.with_operands(in_memory.version))
        if store := _holder(pending, region):
            source = _value_in(graph, store, region)
        else:
            source = self._pieces(graph, pending, in_memory.version, region)
        return graph.add(ViewNode(source.base, node.dtype, found.onto(source.layout, region)))

    def _pieces(self, graph: Graph, pending: _Pending, in_memory: Node, region: Box) -> Node:
        parts = {part: _value_in(graph, store, part) for box, store in pending if (part := boxes.meet(box, region))}
        for box in boxes.without(region, parts):
            parts[box] = graph.add(ViewNode(in_memory, self._buffer.dtype, boxes.sliced(self._buffer.layout, box)))
        order = order_of([self._buffer], len(region))
        layout = Layout.dense(boxes.shape_of(region), self._buffer.dtype.itemsize, order)
        return graph.add(Pieces(self._buffer.dtype, layout, {boxes.inside(b, region): p for b, p in parts.items()}))


def _size_of(pending: _Pending) -> int:
    return sum(size_of(box) for box, _ in pending)


def _holder(pending: _Pending, region: Box) -> _Store | None:
    """The store that has all of the region in one piece."""
    return next((store for box, store in pending if boxes.meet(box, region) == region), None)


def _value_in(graph: Graph, store: _Store, box: Box) -> Node:
    assert store.value
    layout = boxes.sliced(store.value.layout, boxes.inside(box, store.box))
    return graph.add(ViewNode(store.value.base, store.value.dtype, layout))
