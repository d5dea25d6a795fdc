"""What must hold of every schedule: each read finds the version that it wants. The tests check it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cuops.graph.nodes import Check, Fresh, Index, Input, Node, Result, Update
from cuops.graph.printing import graph_text, names_of
from cuops.graph.verifier import VerificationError, verify_graph
from cuops.schedule.group import Group
from cuops.schedule.hazards import clash, overlap
from cuops.schedule.printing import schedule_text
from cuops.schedule.scheduler import Schedule
from cuops.schedule.terms import Load, Task


def verify_schedule(schedule: Schedule) -> None:
    verify_graph(schedule.nodes)
    for node, fault in _faults_of(schedule):
        texts = graph_text(schedule.nodes), schedule_text(schedule)
        raise VerificationError("\n".join([f"{names_of(schedule.nodes)[node]} {fault}, in", *texts]))


def _faults_of(schedule: Schedule) -> Iterator[tuple[Node, str]]:
    launch_of = {task.node: number for number, group in enumerate(schedule.groups) for task in group.tasks}
    writers: defaultdict[Node, list[Task]] = defaultdict(list)
    checks = [node for node in launch_of if isinstance(node, Check)]
    for number, group in enumerate(schedule.groups):
        for task in group.tasks:
            node = task.node
            for earlier in writers[node.buffer]:
                is_newer = earlier.node.serial > node.serial
                if is_newer and overlap(Load(node, node.dtype, task.write), task.write, earlier, earlier.write):
                    yield node, "overwrites a later write"
            if isinstance(node, Update) and any(launch_of[c] >= number for c in checks if c.serial < node.serial):
                yield node, "writes before an earlier check has passed"
            writers[node.buffer].append(task)
    for number, group in enumerate(schedule.groups):
        for task in group.tasks:
            for load in (load for load in task.loads if load not in group.local):
                for fault in _faults_of_load(load, group, number, launch_of, writers[load.version.buffer]):
                    yield task.node, fault


def _faults_of_load(
    load: Load, group: Group, number: int, launch_of: Mapping[Node, int], writers: Sequence[Task]
) -> Iterator[str]:
    version, read = load.version, group.lifted(load.layout) if not group.tasks[0].runs_alone else load.layout
    if isinstance(version, Result) and launch_of[version.operands[0]] >= number:
        yield "reads the result of a call that comes later"
    if not (isinstance(version, Input | Index | Result | Fresh) or version in launch_of):
        yield "reads what nothing stores"
    for writer in (writer for writer in writers if overlap(load, load.layout, writer, writer.write)):
        launch, is_wanted = launch_of[writer.node], writer.node.serial <= version.serial
        if is_wanted and launch >= number:
            yield "reads elements before they are written"
        if not is_wanted and launch < number:
            yield "reads elements that were overwritten"
        if not is_wanted and launch == number and clash(load, read, writer, group.lifted(writer.write)):
            yield "reads elements that another thread of its kernel overwrites"
