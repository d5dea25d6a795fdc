"""A model of what recording costs and what fusing saves.

Its unit is the time of one Python instruction in a hook, so the hooks' costs are counts, which hold on any machine and
which a test checks. The device's rates turn the library's work and the kernels' into that unit. Nothing is timed, so a
program is fused alike on every run.
"""

import functools
import sys

from cuops.autotune.rates import rates_of
from cuops.backends import Backend
from cuops.backends.rates import cached_bytes, estimated_rates
from cuops.recent import remember

# What the hooks add to a call of the decorated function, to one of another, to an operation that is recorded, to one
# that is not, and to a flush.
CALL, ENTERING, RECORDING, DECLINING, FLUSH = 750, 250, 60, 200, 650
# What it takes to look a step up by all of a call's arguments, and then to check a call that has none there.
LOOKING_UP, CHECKING = 300, 600
# What the library's run adds to a flush, and to each of its steps.
REPLAY, REPLAYING = 300, 100
# What the hooks of a loop's head and of a stretch take, and each line or operand of a stretch's prelude.
ROUND, STRETCH, PRELUDE_PART = 100, 100, 20
# The hooks of instructions, by the starts of their names.
_HOOKS = {"CALL": 200, "BINARY": 45, "STORE_SUBSCR": 75, "COMPARE": 30, "LOAD_ATTR": 25, "LOAD_METHOD": 40}
_HOOKS |= {"BUILD": 20, "STORE_ATTR": 60, "LOAD_FAST": 8, "POP_JUMP": 15}
# What each array that is new to a tape adds, to its recording and to its flush.
LEAF = 75
# What it takes to learn a stretch, and to learn it for one more point of the tape.
LEARNING, RELEARNING = 7500, 1500
# A shape that is met in the middle of a run waits until the library has spent as long on it as planning takes, or as
# scheduling and the quickest build do.
PLANNING, COMPILING = 75_000, 5_000_000
# On a GPU whose rates are only estimated, each launch that is saved counts as so many more of the library's calls.
_ALLOWED_CALLS = 10

_MOST_ACCOUNTS = 1 << 14


class Thresholds:
    """Where `jit` stops trying."""

    # On fewer elements, NumPy does an operation in the time that recording it takes.
    least_elements = 256
    # On fewer than this, a tape is compiled only once the library has spent `repeated_cost` on it.
    compiled_elements, repeated_cost = 2048, 25_000
    # A call compiles this many tapes when it first meets them. It leaves any others until they come again.
    compiled_tapes = 16
    # The first so many overloads of one instruction, and plans that end at one overload, are made at once.
    overloads, plans = 24, 16
    # The library keeps a tape whose kernels would take this many times as long. The model is no more exact than that.
    slowest_fusion = 1.5
    # A loop or a function may lose this much to the hooks before it runs plainly.
    patience = 10_000


def fuse_everything() -> None:
    """For tests: record arrays of any size, and compile every tape at once."""
    Thresholds.least_elements = Thresholds.compiled_elements = Thresholds.repeated_cost = 0
    Thresholds.compiled_tapes = Thresholds.overloads = Thresholds.plans = Thresholds.patience = sys.maxsize
    Thresholds.slowest_fusion = sys.maxsize


@functools.cache
def of_hooks(instruction: str) -> int:
    return next((cost for start, cost in _HOOKS.items() if instruction.startswith(start)), 0)


def of_seconds(seconds: float, backend: Backend) -> float:
    return seconds / rates_of(backend.device).hook_instruction


def of_library_call(nbytes: int, backend: Backend) -> float:
    return _of_call(rates_of(backend.device).library_call, nbytes, backend)


def of_launch(nbytes: int, backend: Backend) -> float:
    return _of_call(rates_of(backend.device).launch, nbytes, backend)


def allowance_for(saved_launches: int, backend: Backend) -> float:
    """CuPy's arrays are fused at any size, until `cuops tune` has measured what their launches cost."""
    is_estimated = backend.gpu is not None and rates_of(backend.device) == estimated_rates(backend.device)
    return _ALLOWED_CALLS * of_library_call(0, backend) * max(saved_launches, 0) * is_estimated


def cold_share(nbytes: int, backend: Backend) -> float:
    """How much longer the hooks take, if moving so much drives Python's own objects out of the core's cache."""
    rates = rates_of(backend.device)
    is_emptied = backend.gpu is None and nbytes > cached_bytes(backend.device) / 2
    return is_emptied * max(rates.cold_hook_instruction / rates.hook_instruction - 1, 0)


def _of_call(seconds: float, nbytes: int, backend: Backend) -> float:
    """A GPU works while the host makes the next call."""
    moving = rates_of(backend.device).of_moving(nbytes, backend.device)
    return of_seconds(seconds + moving if backend.device.kind == "cpu" else max(seconds, moving), backend)


class Accounts(dict[object, float]):
    """What the library has spent on things that were not planned yet."""

    def charge(self, key: object, cost: float) -> float:
        remember(self, key, total := self.get(key, 0) + cost, _MOST_ACCOUNTS)
        return total
