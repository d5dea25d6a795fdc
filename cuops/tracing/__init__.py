"""Getting the graph of what a function computes: `fuse` runs it once on symbols, and `jit` records every call."""

from cuops.tracing.fused import Fused, fuse

__all__ = ["Fused", "fuse"]
