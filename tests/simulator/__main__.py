"""``python -m tests.simulator ARGS`` runs ``cuops ARGS`` on the simulator, to rehearse a run on a GPU."""

import sys
from unittest import mock

import cupy
import numpy as np

from cuops.cli import main
from tests.simulator.machine import SIMULATOR

# CuPy's own kernels need a driver, so NumPy plays CuPy as a peer, and fuses nothing.
ufuncs = {name: ufunc for name, ufunc in vars(np).items() if isinstance(ufunc, np.ufunc) and hasattr(cupy, name)}
routines = {name: SIMULATOR.library_routine(ufunc) for name, ufunc in ufuncs.items()}
with SIMULATOR.installed(), mock.patch.multiple(cupy, **routines, fuse=lambda kernel_name: lambda function: function):
    sys.exit(main())
