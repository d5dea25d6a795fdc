"""What must hold of every graph. The tests check it after each pass."""

from collections.abc import Iterator, Sequence

from cuops.graph import boxes
from cuops.graph.nodes import (
    COMPUTED,
    Addresses,
    AlongAxes,
    Call,
    Fresh,
    Gather,
    Input,
    Literal,
    Map,
    Node,
    Parameter,
    Pieces,
    Reduce,
    Result,
    Scatter,
    Update,
    ViewNode,
)
from cuops.graph.printing import graph_text, names_of
from cuops.layout import Layout, Shape


class VerificationError(AssertionError):
    """cuops built something that breaks its own rules."""


def verify_graph(nodes: Sequence[Node]) -> None:
    for node in nodes:
        for fault in _faults_of(node):
            raise VerificationError(f"{names_of(nodes)[node]} {fault}, in\n{graph_text(nodes)}")


def _faults_of(node: Node) -> Iterator[str]:
    operands = node.operands
    if any(operand.serial >= node.serial for operand in operands):
        yield "comes before its operand"
    if isinstance(node, Map) and len(operands) != len(node.formula.loop):
        yield "has another number of operands than its formula"
    if isinstance(node, COMPUTED | Fresh) and not node.layout.is_dense(node.dtype.itemsize):
        yield "is computed, but not dense"
    is_store = isinstance(node, Update | Fresh) and not isinstance(node, Scatter)
    spread = (
        operands if isinstance(node, Map) else operands[1:] if isinstance(node, Gather) else operands[-1:] * is_store
    )
    if not all(_broadcasts(operand.shape, node.shape) for operand in spread):
        yield "has an operand that does not broadcast to its shape"
    if isinstance(node, Pieces):
        if [(boxes.shape_of(box), node.dtype) for box in node.boxes] != [(one.shape, one.dtype) for one in operands]:
            yield "has an operand that does not fit its box"
        if boxes.without(boxes.whole(node.shape), node.boxes) or sum(map(boxes.size_of, node.boxes)) != node.size:
            yield "has an element in no box, or in several"
    if isinstance(node, AlongAxes) and not set(node.axes) <= set(range(len(operands[0].shape))):
        yield "runs along an axis that its operand lacks"
    elif isinstance(node, Reduce) and node.shape != tuple(
        1 if axis in node.axes else extent for axis, extent in enumerate(operands[0].shape)
    ):
        yield "has another shape than its operand, reduced"
    if isinstance(node, ViewNode) and isinstance(node.base, ViewNode):
        yield "views a view"
    if isinstance(node, ViewNode | Update) and not _lies_within(node, node.base.buffer):
        yield "reaches outside its buffer"
    if isinstance(node, Update | Addresses) and isinstance(operands[0], COMPUTED):
        yield "needs an operand in memory, but has a computed one"
    if isinstance(node, Result) and not isinstance(operands[0], Call):
        yield "is the result of no call"


def _broadcasts(shape: Shape, onto: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(extent in (1, other) for extent, other in pairs)


def _lies_within(node: Node, buffer: Node) -> bool:
    """Arguments that overlap are views of the first of them, so an argument has no known bounds."""
    layout: Layout = node.reach if isinstance(node, Addresses) else node.layout
    if isinstance(buffer, Input | Parameter | Literal) or 0 in layout.shape:
        return True
    reach = layout.reach(node.dtype.itemsize)
    return reach.start >= 0 and reach.stop <= buffer.size * buffer.dtype.itemsize
