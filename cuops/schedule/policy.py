"""The thresholds by which a graph is cut into kernels."""

from dataclasses import dataclass

from cuops.kernels.base import ConfigSpace


@dataclass(frozen=True)
class Policy:
    """Every policy gives right results. Work is counted in rough instructions for each element."""

    # Compile time grows faster than a kernel's size, so a longer expression is cut here.
    kernel_instructions: int = 600
    # A thread holds a line of each array in its registers.
    kernel_arrays: int = 64
    # Each reduction keeps a state, and each array a part of the row, in a thread's registers.
    row_reductions: int = 8
    row_arrays: int = 24
    # Writing an element and reading it back takes as long as about this many instructions.
    storing_instructions: int = 40
    # More shifted copies of an expression than a 3 x 3 stencil makes would multiply at the next stencil.
    repeats: int = 9
    # A launch takes as long as about this many instructions, so computing something ahead must save more.
    launch_instructions: int = 1 << 20
    # A launch's arguments describe each box that its domain is cut into. A 3-D stencil's boundary makes 26.
    boxes: int = 64
    # Boxes whose functors differ are each compiled, and may take this many instructions in all.
    box_instructions: int = 2400
    # So many elements, taken one by one, cost less than a launch of their own.
    box_elements: int = 1024
    # Longer maps of different shapes gain little from sharing a launch, and their rims would be long to compile.
    rim_instructions: int = 100
    # Pieces of pieces multiply their boxes, so those at this depth are stored.
    nested_pieces: int = 5
    # How many kernels back a task looks for one to join. It keeps scheduling linear in the size of the graph.
    look_back: int = 16
    # At 0, each reduction is a kernel of its own, whose terms are stored first.
    joins_reductions: int = 1


DEFAULT_POLICY = Policy()
# The fields that tuning may change, with the values that it tries. A tuning file can give them no others.
KNOBS: ConfigSpace = {
    "storing_instructions": (0, 10, 40, 160, 640),
    "joins_reductions": (0, 1),
    "row_reductions": (1, 8),
    "kernel_instructions": (40, 150, 600),
    "kernel_arrays": (12, 64),
    "nested_pieces": (0, 1, 5),
    "rim_instructions": (0, 100),
    "look_back": (0, 16),
}
