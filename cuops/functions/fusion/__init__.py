"""`fuse`: a Python function is traced into a graph, which becomes one functor of the map family."""

from cuops.functions.fusion.fused import Fused, fuse
from cuops.functions.fusion.graph import MAX_NODES, MAX_OPERANDS

__all__ = ["MAX_NODES", "MAX_OPERANDS", "Fused", "fuse"]
