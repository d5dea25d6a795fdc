"""CUDA operators for CuPy, with a NumPy-like API. NumPy arrays run the same kernels on the CPU."""

from cuops import ops
from cuops.autotune import TuningWarning
from cuops.backends import CompileError
from cuops.functions.arithmetic import (
    add,
    div,
    divide,
    floor_divide,
    lerp,
    maximum,
    minimum,
    mod,
    mul,
    multiply,
    pow,
    power,
    remainder,
    sub,
    subtract,
    true_divide,
)
from cuops.ops import Plan, coalesce_broadcast_dims, explain
from cuops.paths import get_include
from cuops.version import __version__

__all__ = [
    "CompileError",
    "Plan",
    "TuningWarning",
    "__version__",
    "add",
    "coalesce_broadcast_dims",
    "div",
    "divide",
    "explain",
    "floor_divide",
    "get_include",
    "lerp",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multiply",
    "ops",
    "pow",
    "power",
    "remainder",
    "sub",
    "subtract",
    "true_divide",
]
