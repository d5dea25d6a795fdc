"""``cuops warmup``: compile ahead, so that a service's first calls do not."""

import inspect
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cuops import autotune, dtypes
from cuops.backends import Backend, Launch, compile_side_by_side
from cuops.bench.workload import check_names
from cuops.commands import script
from cuops.dtypes import DType
from cuops.functions import ELEMENTWISE
from cuops.ops import explain
from cuops.runtime.recording import WARM_UPS
from cuops.runtime.tuning_block import recorded

DEFAULT_OPS = ("add", "subtract", "multiply", "divide")
DEFAULT_DTYPES = ("float32", "float16", "bfloat16")
# The config follows the size, so each layout is planned from 2**10 to 2**28 elements.
_ROWS = tuple(2 << power for power in range(19))
_COLUMNS = 512
_MASKS = ("condition", "mask")


def run(backend: Backend, ops: Sequence[str], dtype_names: Sequence[str]) -> int:
    check_names(ops, sorted(ELEMENTWISE), "there is no op")
    chosen = [dtypes.supported(name, "--dtypes") for name in dtype_names]
    launches: dict[str, Launch] = {}
    for name in ops:
        for dtype in chosen:
            try:
                launches |= {launch.source: launch for launch in _launches(ELEMENTWISE[name], dtype, backend)}
            except TypeError as error:
                print(f"skipped {dtype.name}: {error}")
    compile_side_by_side(backend, launches.values())
    for launch in launches.values():
        backend.compile(launch)
    print(f"{len(launches)} kernels are ready for {backend.device.name}")
    return 0


def run_script(command: Sequence[str]) -> int:
    """Running it compiles all that it uses. A model that it asks for anything is made ready for other requests too."""
    with recorded() as launched:
        WARM_UPS.append({})
        try:
            status = script.run(command)
        finally:
            warm_ups = WARM_UPS.pop()
        for warm_up in warm_ups.values():
            warm_up()
    sources: dict[str, set[str]] = {}
    for kernel, backend in launched:
        launches = kernel.launches(autotune.choose(kernel, backend.device).config, backend.device)
        sources.setdefault(backend.device.name, set()).update(launch.source for launch in launches)
    for name, compiled in sources.items():
        print(f"{len(compiled)} kernels are ready for {name}")
    if not sources:
        print("the script launched no kernel in this process")
    return status


def _launches(function: Callable[..., object], dtype: DType, backend: Backend) -> Iterator[Launch]:
    """The operands are contiguous, and the last may be a scalar, a row or a column instead."""
    parameters = inspect.signature(function).parameters
    names = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    bounds = {"min": 0, "max": 1} if "min" in parameters else {}
    for rows in _ROWS:
        # These are never touched, so they take no memory.
        *first, full = (np.empty((rows, _COLUMNS), bool if name in _MASKS else dtype) for name in names)
        for last in (full, *((1, full[0], np.empty((rows, 1), dtype)) if first else ())):
            if kernel := explain(function, *first, last, **bounds).kernel:
                yield from kernel.launches(autotune.choose(kernel, backend.device).config, backend.device)
