"""One class for each kernel: its config space, default rule, grid and argument record."""

from cuops.kernels.base import Config, Kernel, Scratch, TuningKey
from cuops.kernels.map import Functor, MapKernel, MapOperand, MapProblem
from cuops.kernels.map_banded import BandedMapKernel
from cuops.kernels.map_flat import ContiguousMapKernel, StridedMapKernel
from cuops.kernels.map_tiled import TiledMapKernel

__all__ = [
    "BandedMapKernel",
    "Config",
    "ContiguousMapKernel",
    "Functor",
    "Kernel",
    "MapKernel",
    "MapOperand",
    "MapProblem",
    "Scratch",
    "StridedMapKernel",
    "TiledMapKernel",
    "TuningKey",
]
