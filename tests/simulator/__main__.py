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
as_numpy = mock.patch.multiple(cupy, **routines, fuse=lambda kernel_name: lambda function: function)
# Timing jit's hooks takes CuPy's operators too. tests/test_main_job.py does it on the real library.
without_hooks = mock.patch("cuops.bench.rates._hook_rate", lambda program, backend, estimate, *_: estimate)
with SIMULATOR.installed(), as_numpy, without_hooks:
    sys.exit(main())
