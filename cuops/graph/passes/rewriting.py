"""What a pass is, and how its rewrites are carried out."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from cuops.graph.builder import Graph
from cuops.graph.nodes import Node

# Builds a node's replacement, which must have its dtype and layout. It gets the new graph as far as that node, and a
# copy of the node whose operands are in that graph.
Rewrite: TypeAlias = Callable[[Graph, Node], Node]
# Looks at all the nodes, in the order of the program, and returns a rewrite for each one that is to change.
Pass: TypeAlias = Callable[[Sequence[Node]], Mapping[Node, Rewrite]]


def rewritten(nodes: Sequence[Node], roots: Sequence[Node], rewrites: Mapping[Node, Rewrite]) -> list[Node]:
    """Build the graph anew, as a node's serial must keep its order among the writes. Return the new roots."""
    graph, copies = Graph("a pass", most_steps=math.inf), dict[Node, Node]()
    for node in nodes:
        graph.line = node.line
        copy = node.with_operands(*map(copies.__getitem__, node.operands))
        copies[node] = rewrites[node](graph, copy) if node in rewrites else graph.add(copy)
    return [copies[root] for root in roots]
