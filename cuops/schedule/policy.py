"""The thresholds by which a graph is cut into kernels."""

from dataclasses import dataclass

from cuops.autotune.rates import rates_of
from cuops.backends import Device
from cuops.dtypes import DType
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
# The rule rounds up to one of these, so that it stores only for a clear gain, and similar sizes share their kernels.
_RULE_STORING = (10, 20, 40, 80)
# The fields that tuning may change, with the values that it tries. A tuning file can give them no others.
KNOBS: ConfigSpace = {
    "storing_instructions": (0, *_RULE_STORING, 160, 640),
    "joins_reductions": (0, 1),
    "row_reductions": (1, 8),
    "kernel_instructions": (40, 150, 600),
    "kernel_arrays": (12, 64),
    "nested_pieces": (0, 1, 5),
    "rim_instructions": (0, 100),
    "look_back": (0, 16),
}


def policy_for(device: Device, size: int, dtype: DType) -> Policy:
    """The rule for a graph whose arrays have this many elements. It weighs storing one against recomputing it."""
    rates, size = rates_of(device), max(size, 1)
    # A processor also clears a new page, and fetches a line before it writes to it.
    moving = rates.of_moving((4 if device.kind == "cpu" else 2) * size * dtype.itemsize, device)
    traffic, launch = (
        time / size / rates.of_instruction(dtype) for time in (moving, rates.launch + rates.library_call)
    )
    # Sparing a small array's launch does not repay a longer kernel's compile time.
    instructions = max(traffic, min(traffic + launch, DEFAULT_POLICY.storing_instructions))
    return Policy(storing_instructions=next((v for v in _RULE_STORING if v >= instructions), _RULE_STORING[-1]))
