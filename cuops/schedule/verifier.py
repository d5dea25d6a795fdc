"""What must hold of every schedule: each read finds the version that it wants. The tests check it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cuops.graph.nodes import Check, Fresh, Index, Input, Node, Result, Update
from cuops.graph.printing import graph_text, names_of
from cuops.graph.verifier import VerificationError, verify_graph
from cuops.layout import Layout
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


class _Write(NamedTuple):
    task: Task
    group: Group
    launch: int


def _faults_of(schedule: Schedule) -> Iterator[tuple[Node, str]]:
    parts = [(number, part.group) for number, launch in enumerate(schedule.launches) for part in launch.parts]
    calls = {group.tasks[0].node: number for number, group in parts if group.tasks[0].runs_alone}
    computed = {task.node for group in schedule.groups for task in group.tasks}
    writes: defaultdict[Node, list[_Write]] = defaultdict(list)
    for number, group in parts:
        for task in group.tasks:
            node = task.node
            for earlier in (one for one in writes[node.buffer] if overlap(task.written, task.write, *_of(one))):
                if earlier.task.node.serial > node.serial:
                    yield node, "overwrites a later write"
                if earlier.launch == number and earlier.group is not group:
                    yield node, "writes what another map of its launch writes"
            checks = (launch for call, launch in calls.items() if isinstance(call, Check) and call.serial < node.serial)
            if isinstance(node, Update) and any(launch >= number for launch in checks):
                yield node, "writes before an earlier check has passed"
            writes[node.buffer].append(_Write(task, group, number))
    for number, group in parts:
        for task, load in ((one, load) for one in group.tasks for load in one.loads if load not in group.local):
            version = load.version
            if isinstance(version.buffer, Result) and calls[version.buffer.operands[0]] >= number:
                yield task.node, "reads the result of a call that comes later"
            if not (isinstance(version, Input | Index | Result | Fresh) or version in computed):
                yield task.node, "reads what nothing stores"
            for fault in _faults_of_load(load, group, number, writes[version.buffer]):
                yield task.node, fault


def _of(write: _Write) -> tuple[Task, Layout]:
    return write.task, write.task.write


def _faults_of_load(load: Load, group: Group, number: int, writes: Sequence[_Write]) -> Iterator[str]:
    read = group.lifted(load.layout) if not group.tasks[0].runs_alone else load.layout
    for writer, its_group, launch in (write for write in writes if overlap(load, load.layout, *_of(write))):
        is_wanted = writer.node.serial <= load.version.serial
        if is_wanted and launch >= number:
            yield "reads elements before they are written"
        if not is_wanted and launch < number:
            yield "reads elements that were overwritten"
        is_same_thread = its_group is group and not clash(load, read, writer, group.lifted(writer.write))
        if not is_wanted and launch == number and not is_same_thread:
            yield "reads elements that another thread of its kernel overwrites"
