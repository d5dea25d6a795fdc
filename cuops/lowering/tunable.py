"""A traced graph as the tuner sees it: its key, its rule, and its program under any policy."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence

from cuops import dtypes
from cuops.autotune.cache import SCHEDULE
from cuops.backends import Backend
from cuops.graph.builder import Graph
from cuops.graph.nodes import AlongAxes, Call, Map, Node, needed_for, order_of
from cuops.graph.printing import line_text
from cuops.kernels import Config, TuningKey
from cuops.lowering.groups import add_graph
from cuops.problems.program import Program
from cuops.runtime.arguments import Value
from cuops.runtime.overlap import Alias
from cuops.runtime.schedules import LIBRARY, LibraryCall, Schedules
from cuops.schedule.policy import DEFAULT_POLICY, KNOBS, policy_for

# Axes that are longer than this behave alike.
_LONG_AXIS = 64


def schedules_of(
    program: Program,
    graph: Graph,
    results: Sequence[Node],
    updates: Sequence[Node],
    backend: Backend,
    aliases: Sequence[Alias],
    *,
    finish: Callable[[Program, list[Value]], None] = lambda *_: None,
    by_the_library: LibraryCall | None = None,
) -> Schedules:
    """Each policy adds its steps to a copy of `program`, which `finish` then gets with the values of `results`."""

    def lower(config: Config) -> Program:
        policy, copy = (
            dataclasses.replace(DEFAULT_POLICY, **{str(knob): config[knob] for knob in config}),
            program.copied(),
        )
        finish(copy, add_graph(copy, graph, results, updates, policy))
        return copy

    nodes = needed_for([*results, *updates, *graph.checks])
    largest = max(nodes, key=_bytes_of, default=None)
    policy = policy_for(backend.device, largest.size, dtypes.computed(largest.dtype)) if largest else DEFAULT_POLICY
    space, rule = dict(KNOBS), {knob: getattr(policy, knob) for knob in KNOBS}
    if by_the_library:
        space[LIBRARY], rule[LIBRARY] = (0, 1), 0

    def key() -> TuningKey:
        digest = hashlib.sha256(repr(_structure(nodes)).encode()).hexdigest()[:12]
        bucket = min(max(_bytes_of(largest).bit_length() - 1, 0), 99) if largest else 0
        return TuningKey(SCHEDULE, digest, "", "jit" if by_the_library else "fuse", bucket)

    shape = largest.shape if largest else ()
    lines = sorted(set(filter(None, (node.line for node in nodes))))
    where = f" at {line_text(lines[0])}" + f" and {len(lines) - 1} more" * (len(lines) > 1) if lines else ""
    return Schedules(program.name, where, backend, key, shape, space, rule, lower, aliases, by_the_library)


def _bytes_of(node: Node) -> int:
    return node.size * node.dtype.itemsize


def _structure(nodes: Sequence[Node]) -> list[object]:
    """All that a good schedule depends on but the size. No name, line, number or exact extent is part of it."""
    numbers = {node: number for number, node in enumerate(nodes)}
    return [
        (
            type(node).__name__,
            _operation(node),
            node.dtype.name,
            [numbers[operand] for operand in node.operands],
            [int(min(extent, _LONG_AXIS)).bit_length() for extent in node.shape],
            order_of([node], len(node.shape)),
        )
        for node in nodes
    ]


def _operation(node: Node) -> object:
    if isinstance(node, Map):
        return node.formula.functor.name
    if isinstance(node, AlongAxes):
        return node.reducer.name, node.axes
    return node.primitive.name if isinstance(node, Call) else ""
