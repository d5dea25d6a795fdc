"""Starting afresh in a forked child, which inherits its parent's locks and books but none of its threads."""

import os
from collections.abc import Callable


def now_and_after_fork(start: Callable[[], None]) -> None:
    start()
    # Windows has no fork.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start)
