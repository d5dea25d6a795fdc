"""CUDA operators for CuPy, with a NumPy-like API. NumPy arrays run the same kernels on the CPU."""

# Each group of maps lists its own names.
# ruff: noqa: F403
import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from cuops import functions, ops, tile
from cuops.autotune import TuningWarning
from cuops.backends import CompileError
from cuops.functions.arithmetic import *
from cuops.functions.comparison import *
from cuops.functions.copies import *
from cuops.functions.creation import *
from cuops.functions.elementary import *
from cuops.functions.embedding import *
from cuops.functions.indexing import *
from cuops.functions.logic import *
from cuops.functions.losses import *
from cuops.functions.neural import *
from cuops.functions.norms import *
from cuops.functions.parts import *
from cuops.functions.ranking import *
from cuops.functions.reductions import *
from cuops.functions.rounding import *
from cuops.functions.scans import *
from cuops.functions.selection import *
from cuops.functions.special import *
from cuops.grad import GradientError, custom_vjp, grad, stop_gradient, value_and_grad, vjp
from cuops.jit import jit
from cuops.ops import Plan, coalesce_broadcast_dims, explain
from cuops.paths import get_include
from cuops.profiling import profile
from cuops.runtime.foreign import register_dask_runner
from cuops.runtime.tuning_block import tuning
from cuops.tracing import fuse
from cuops.version import __version__

__all__ = [
    "CompileError",
    "GradientError",
    "Plan",
    "TuningWarning",
    "__version__",
    "coalesce_broadcast_dims",
    "custom_vjp",
    "explain",
    "fuse",
    "get_include",
    "grad",
    "jit",
    "ops",
    "profile",
    "stop_gradient",
    "tile",
    "tuning",
    "value_and_grad",
    "vjp",
]
__all__ += functions.arithmetic.__all__
__all__ += functions.comparison.__all__
__all__ += functions.copies.__all__
__all__ += functions.creation.__all__
__all__ += functions.elementary.__all__
__all__ += functions.logic.__all__
__all__ += functions.neural.__all__
__all__ += functions.parts.__all__
__all__ += functions.rounding.__all__
__all__ += functions.selection.__all__
__all__ += functions.reductions.__all__
__all__ += functions.ranking.__all__
__all__ += functions.embedding.__all__
__all__ += functions.losses.__all__
__all__ += functions.special.__all__
__all__ += functions.scans.__all__
__all__ += functions.norms.__all__
__all__ += functions.indexing.__all__


# Dask is imported only once one of its arrays has been seen.
register_dask_runner(lambda *call: importlib.import_module("cuops.dask").run(*call))

if TYPE_CHECKING:
    from cuops import recsys as recsys
    from cuops import torch as torch
else:
    # A type checker that saw this would take any misspelt name for a module.
    def __getattr__(name: str) -> ModuleType:
        """``cuops.recsys`` and ``cuops.torch`` are imported on first use, as they bring in SciPy and PyTorch."""
        if name not in ("recsys", "torch"):
            raise AttributeError(f"module 'cuops' has no attribute {name!r}")
        return importlib.import_module(f"cuops.{name}")
