"""``python -m tests.simulator ARGS`` runs ``cuops ARGS`` on the simulator, to rehearse a run on a GPU."""

import sys
from unittest import mock

import cupy
import numpy as np

from cuops.cli import main
from tests.simulator.machine import SIMULATOR

# CuPy's own kernels need a driver, so NumPy plays CuPy as a peer.
ufuncs = {name: ufunc for name, ufunc in vars(np).items() if isinstance(ufunc, np.ufunc) and hasattr(cupy, name)}
with SIMULATOR.installed(), mock.patch.multiple(cupy, **{n: SIMULATOR.library_routine(u) for n, u in ufuncs.items()}):
    sys.exit(main())
