"""A graph as text: one node a line, in the order of the program, with the user's line wherever that changes."""

import linecache
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from cuops.graph.nodes import (
    AlongAxes,
    Call,
    Input,
    Literal,
    Map,
    Node,
    Parameter,
    Passed,
    Pieces,
    Result,
    SourceLine,
    Update,
    ViewNode,
)
from cuops.layout import Layout


def names_of(nodes: Sequence[Node]) -> dict[Node, str]:
    """An argument goes by its name, a constant by its value, and any other node by a number."""
    names = {node: _leaf_name(node) for node in nodes}
    numbered = (node for node in nodes if not names[node])
    return names | {node: f"%{number}" for number, node in enumerate(numbered, 1)}


def graph_text(nodes: Sequence[Node]) -> str:
    names, lines, shown = names_of(nodes), list[str](), None
    for node in nodes:
        if _leaf_name(node):
            continue
        if node.line not in (None, shown) and (shown := node.line):
            lines.append(f"# {line_text(shown)}: {linecache.getline(*shown).strip()}".rstrip(": "))
        operands = ", ".join(map(names.__getitem__, node.operands))
        result = "" if isinstance(node, Call) else f": {node.dtype}{list(node.shape)}"
        lines.append(f"{names[node]}{result} = {_operation(node)}({operands}){_details(node)}")
    return "\n".join(lines)


def line_text(line: SourceLine) -> str:
    return f"{PurePath(line.file).name}:{line.number}"


def layout_text(layout: Layout) -> str:
    return f"strides {list(layout.strides)} from byte {layout.offset}"


def _leaf_name(node: Node) -> str:
    if isinstance(node, Literal | Passed):
        return str(np.frombuffer(node.stored, node.dtype)[0])
    return node.value.name if isinstance(node, Input | Parameter) else ""


def _operation(node: Node) -> str:
    if isinstance(node, Map):
        return node.formula.functor.name
    return node.primitive.name if isinstance(node, Call) else type(node).__name__.removesuffix("Node")


def _details(node: Node) -> str:
    if isinstance(node, AlongAxes):
        return f" by {node.reducer.name} along {list(node.axes)}"
    if isinstance(node, Pieces):
        return " at " + ", ".join(f"[{', '.join(f'{r.start}:{r.stop}' for r in box)}]" for box in node.boxes)
    if isinstance(node, ViewNode | Update):
        return f" at {layout_text(node.layout)}"
    return f" number {node.number}" if isinstance(node, Result) else ""
