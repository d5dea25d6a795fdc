"""When a read and a write of one buffer get in each other's way."""

from cuops.graph.boxes import sliced
from cuops.graph.nodes import Scatter
from cuops.layout import Layout
from cuops.schedule.terms import Load, Task


def overlap(load: Load, read: Layout, writer: Task, written: Layout) -> bool:
    """Whether they share a byte. The layouts are those of the load and the task, perhaps over a larger domain."""
    read, dtype = (load.reach.layout, load.reach.dtype) if load.reach else (read, load.dtype)
    return read.overlaps(dtype.itemsize, written, writer.node.dtype.itemsize)


def clash(load: Load, read: Layout, writer: Task, written: Layout) -> bool:
    """Whether they overlap other than element for element, so that one kernel cannot do both."""
    is_by_index = bool(load.reach) or isinstance(writer.node, Scatter)
    alongside = sliced(written, load.box) if load.box else written
    is_alike = (read, load.dtype) == (alongside, writer.node.dtype) and not is_by_index
    return not is_alike and overlap(load, read, writer, written)
