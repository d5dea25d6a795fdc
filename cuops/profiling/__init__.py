"""`profile`: where a block's time goes, by the user's source line.

A trace function follows what the thread is doing, a timeline says how long each state lasted, and the rows sum that up.
"""

from cuops.profiling.block import Profile, profile
from cuops.profiling.rows import Row

__all__ = ["Profile", "Row", "profile"]
