"""`jit`: running a function's own Python on every call, with its array operations recorded and fused.

The function runs as a copy of its bytecode that has hooks. They put operations and stores on a tape, which is flushed
when a value is needed. A result on the tape is a stand-in, and the hooks keep those inside the local variables of such
copies.
"""

from cuops.jit.decorator import Jitted, jit

__all__ = ["Jitted", "jit"]
