"""A model of what recording costs and what fusing saves, in microseconds.

Nothing is timed, so a program is fused alike on every run. The device's rates give what the library and the
kernels cost. The hooks' figures are their Python instructions, at 50 to the microsecond.
"""

import functools
import sys

from cuops.autotune.rates import rates_of
from cuops.backends import Backend, Device
from cuops.backends.rates import cached_bytes, estimated_rates
from cuops.dtypes import DType
from cuops.recent import remember

# What the hooks add to a call of the decorated function, to one of another, to an operation that is recorded, to one
# that is not, and to a flush.
CALL, ENTERING, RECORDING, DECLINING, FLUSH = 12, 5, 1.2, 4, 13
# What it takes to look a step up by all of a call's arguments, and then to check a call that has none there.
LOOKING_UP, CHECKING = 6, 12
# What the library's run adds to a flush, and to each of its steps.
REPLAY, REPLAYING = 6, 2
# What the hooks of a loop's head and of a stretch take, and those of instructions, by the starts of their names.
ROUND, STRETCH = 2, 4
_HOOKS = {"CALL": 4.0, "BINARY": 0.9, "STORE_SUBSCR": 1.5, "COMPARE": 0.6, "LOAD_ATTR": 0.5, "LOAD_METHOD": 0.8}
_HOOKS |= {"BUILD": 0.4, "STORE_ATTR": 1.2, "LOAD_FAST": 0.15, "POP_JUMP": 0.3}
# The hooks take this share longer where kernels keep emptying the cache.
COLD_SHARE = 0.5
# What each array that is new to a tape adds, to its recording and to its flush.
LEAF = 1.5
# What it takes to learn a stretch, and to learn it for one more point of the tape.
LEARNING, RELEARNING = 150, 30
# On a GPU whose rates are only estimated, hooks may take this much more for each launch that they save.
_ALLOWANCE = 100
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


@functools.cache
def of_hooks(instruction: str) -> float:
    return next((cost for start, cost in _HOOKS.items() if instruction.startswith(start)), 0)


def of_library_call(nbytes: int, backend: Backend) -> float:
    return _of_call(rates_of(backend.device).library_call, nbytes, backend.device)


def of_launch(nbytes: int, backend: Backend) -> float:
    return _of_call(rates_of(backend.device).launch, nbytes, backend.device)


def saved_on_maths(instructions: int, dtype: DType, backend: Backend) -> float:
    """A kernel does its mathematics in SIMD, where NumPy may not, and among its loads and stores."""
    rates = rates_of(backend.device)
    return 1e6 * instructions * (rates.of_instruction(dtype, in_library=True) - rates.of_instruction(dtype))


def allowance_for(saved_launches: int, backend: Backend) -> float:
    """CuPy's arrays are fused at any size, until `cuops tune` has measured what their launches cost."""
    is_estimated = backend.gpu is not None and rates_of(backend.device) == estimated_rates(backend.device)
    return _ALLOWANCE * max(saved_launches, 0) * is_estimated


def empties_the_cache(nbytes: int, backend: Backend) -> bool:
    """Whether moving so much drives Python's own objects out of the core's cache."""
    return backend.gpu is None and nbytes > cached_bytes(backend.device) / 2


def _of_call(seconds: float, nbytes: int, device: Device) -> float:
    """A GPU works while the host makes the next call."""
    moving = rates_of(device).of_moving(nbytes, device)
    return 1e6 * (seconds + moving if device.kind == "cpu" else max(seconds, moving))


class Accounts(dict[object, float]):
    """What the library has spent on things that were not planned yet."""

    def charge(self, key: object, microseconds: float) -> float:
        remember(self, key, total := self.get(key, 0) + microseconds, _MOST_ACCOUNTS)
        return total
