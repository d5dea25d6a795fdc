"""Declaring a function that is more than a map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cuops.dtypes import Casting
from cuops.graph.nodes import Node
from cuops.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    # Arrays, and numbers that may change from call to call.
    arguments: tuple[str, ...]
    # Adds its own kernels. It takes a Program, a Value for each argument, and then the options.
    lower: Callable[..., None]
    # By role. Those of the map family are always there too.
    kernels: Mapping[str, type[Kernel]]
    optional: tuple[str, ...] = ()  # arguments that may be None
    # Spells it in simpler nodes, which fuse with their neighbours. It takes a Graph, a Node or None for each argument,
    # the options, and the dtype of `out` or None. Without it, a fused function launches the operation's own kernels.
    expand: Callable[..., Sequence[Node]] | None = None
    # Whether `expand` gives the next version of the first argument's buffer, and not results.
    updates_first: bool = False
    casting: Casting = "same_kind"  # of the result to `out`
