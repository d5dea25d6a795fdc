"""`fuse`: running a function once on symbols, to get the graph of all that it computes."""

from cuops.tracing.fused import Fused, fuse

__all__ = ["Fused", "fuse"]
