"""A model of what recording costs and what fusing saves, in microseconds.

Nothing is timed, so a program is fused alike on every run. The device's rates give what the library and the
kernels cost. The hooks' figures are rounded from a server processor's.
"""

import sys

from cuops.autotune.rates import rates_of
from cuops.backends import Backend, Device
from cuops.dtypes import DType
from cuops.recent import remember

# What the hooks add to a call of the decorated function, to one of another, to an instruction, to an operation that is
# recorded, to one that is not, and to a flush.
CALL, ENTERING, INSTRUCTION, RECORDING, DECLINING, FLUSH = 8, 3, 0.05, 0.5, 3, 5
# What the hook at the head of a loop takes.
ROUND = 1
# What the library takes to make a view.
VIEW = 0.2
# A shape that is met in the middle of a run waits until the library has spent as long on it as planning takes, or
# compiling.
PLANNING, COMPILING = 1500, 100_000

_MOST_ACCOUNTS = 1 << 14


class Thresholds:
    """Where `jit` stops trying."""

    # On fewer elements, NumPy does an operation in the time that recording it takes.
    least_elements = 256
    # On fewer than this, a tape is compiled only once the library has spent `repeated_time` on it.
    compiled_elements, repeated_time = 2048, 500
    # A call compiles this many tapes when it first meets them. It leaves any others until they come again.
    compiled_tapes = 16
    # The first so many overloads of one instruction, and plans that end at one overload, are made at once.
    overloads, plans = 24, 16
    # The library keeps a tape whose kernels would take this many times as long. The model is no more exact than that.
    slowest_fusion = 1.5
    # A loop or a function may lose this much time to the hooks before it runs plainly.
    patience = 200


def fuse_everything() -> None:
    """For tests: record arrays of any size, and compile every tape at once."""
    Thresholds.least_elements = Thresholds.compiled_elements = Thresholds.repeated_time = 0
    Thresholds.compiled_tapes = Thresholds.overloads = Thresholds.plans = Thresholds.patience = sys.maxsize
    Thresholds.slowest_fusion = sys.maxsize


def of_library_call(nbytes: int, backend: Backend) -> float:
    return _of_call(rates_of(backend.device).library_call, nbytes, backend.device)


def of_launch(nbytes: int, backend: Backend) -> float:
    return _of_call(rates_of(backend.device).launch, nbytes, backend.device)


def saved_on_maths(instructions: int, dtype: DType, backend: Backend) -> float:
    """A kernel does its mathematics in SIMD, where NumPy may not, and among its loads and stores."""
    rates = rates_of(backend.device)
    return 1e6 * instructions * (rates.of_instruction(dtype, in_library=True) - rates.of_instruction(dtype))


def _of_call(seconds: float, nbytes: int, device: Device) -> float:
    """A GPU works while the host makes the next call."""
    moving = rates_of(device).of_moving(nbytes, device)
    return 1e6 * (seconds + moving if device.kind == "cpu" else max(seconds, moving))


class Accounts(dict[object, float]):
    """What the library has spent on things that were not planned yet."""

    def charge(self, key: object, microseconds: float) -> float:
        remember(self, key, total := self.get(key, 0) + microseconds, _MOST_ACCOUNTS)
        return total
