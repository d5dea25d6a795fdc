"""A schedule as text, in the names of the printed graph."""

from collections import Counter
from collections.abc import Iterable, Mapping

from cuops.graph.nodes import Call, Node, Scatter
from cuops.graph.printing import line_text, names_of
from cuops.schedule.group import Group
from cuops.schedule.scheduler import Schedule


def schedule_text(schedule: Schedule) -> str:
    """For each launch: what it works over, which buffers it reads and writes, and the user's lines in it."""
    names, lines = names_of(schedule.nodes), list[str]()
    for number, launch in enumerate(schedule.launches, 1):
        group = launch.main.group
        reads = _listed((load.version.buffer for load in dict.fromkeys(group.loads)), names)
        is_call = isinstance(first := group.tasks[0].node, Call)
        writes = names[first] if is_call else _listed((task.node.buffer for task in launch.main.stores), names)
        if count := len(launch.boxes):
            buffers = dict.fromkeys(task.node.buffer for box in launch.boxes for task in box.stores)
            writes += f"; {count} {'box' if count == 1 else 'boxes'} -> {_listed([*buffers], names)}"
        nodes = (node for part in launch.parts for node in part.group.nodes)
        sources = ", ".join(map(line_text, sorted({node.line for node in nodes if node.line})))
        lines.append(
            f"{number}. {_work_of(group)}: {reads or 'nothing'} -> {writes}" + f"  # {sources}" * bool(sources)
        )
    return "\n".join(lines)


def _work_of(group: Group) -> str:
    node = group.tasks[0].node
    if isinstance(node, Call):
        return f"call {node.primitive.name}"
    if isinstance(node, Scatter):
        return f"scatter {list(node.operands[-1].shape)}"
    return f"map {list(group.domain)}" if group.axes is None else f"rows {list(group.domain)} along {list(group.axes)}"


def _listed(buffers: Iterable[Node], names: Mapping[Node, str]) -> str:
    counts = Counter(buffers).items()
    return ", ".join(names[buffer] + f" ({count} views)" * (count > 1) for buffer, count in counts)
