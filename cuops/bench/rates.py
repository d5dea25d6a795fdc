"""Measuring the rates of the cost model on a device."""

import functools
import statistics
import time
from collections.abc import Callable
from types import ModuleType

import numpy as np

from cuops.autotune.timing import ROUNDS, in_turns, rounded
from cuops.backends import Array, Backend
from cuops.backends.rates import Rates, cached_bytes, estimated_rates
from cuops.functions.parts import negative
from cuops.jit import jit
from cuops.jit.costs import Thresholds
from cuops.runtime.plan import explain
from cuops.schedule.terms import INSTRUCTIONS
from cuops.tracing.fused import fuse

# So many rounds of costly functions keep even a GPU from waiting for its memory.
_ROUNDS_OF_MATHS = 4
# Each round has an exponential, a square root and a sine.
_INSTRUCTIONS = _ROUNDS_OF_MATHS * (2 * INSTRUCTIONS["medium"] + INSTRUCTIONS["heavy"])
# This outgrows any cache, and fits any GPU.
_MOST_BYTES = 512 << 20
# A sample of calls on tiny arrays must outlast the clock's noise.
_TINY_CALLS = 50
_SECONDS_PER_RATE = 0.3
# Calls before the hooks are timed, in which they learn their shortcuts, and calls that are timed.
_HOOKED_CALLS = 100


def _costly(xp: ModuleType, x: Array) -> Array:
    for _ in range(_ROUNDS_OF_MATHS):
        x = xp.sin(xp.sqrt(xp.exp(x)))
    return x


def _time_steps(xp: ModuleType, x: Array) -> object:
    """A few hooks run many times, and so faster than a package's."""
    for _ in range(4):
        x = x + 0.125 * xp.abs(x[::-1] - x) * (1 - x)
    return x


def _statistics_of(xp: ModuleType, x: Array) -> object:
    """These functions are Python with checks, calls and views, as a package's are, and `jit` goes into them."""
    slope, smooth = xp.gradient(xp.sinc(x), edge_order=2), xp.polyval(xp.asarray([0.5, 0.25, 0.125], x.dtype), x)
    is_level = xp.isclose(slope, smooth) | xp.isposinf(slope)
    spread = xp.linalg.norm(xp.diff(xp.where(is_level, 0, slope), 2))
    return xp.average(smooth / spread, weights=x), xp.trapezoid(smooth, x)


def _hook_rate(
    program: Callable[[ModuleType, Array], object],
    backend: Backend,
    estimate: float,
    before: Callable[[], object] = tuple,
) -> float:
    """The host's time for a call, over the instructions that the model counts for it."""
    x, samples = backend.to_device(np.linspace(0, 1, Thresholds.compiled_elements + 2, dtype="f4")), []
    for _ in range(2 * _HOOKED_CALLS):
        # A function that has lost time would run plainly.
        jitted = jit(program)
        before()
        backend.synchronize()
        start = time.perf_counter()
        jitted(backend.library, x)
        seconds = time.perf_counter() - start
        # With `CUOPS_JIT=0`, or on a Python whose code cannot be rewritten, there are no hooks to time.
        if not jitted._hook_instructions:
            return estimate
        samples.append(seconds / jitted._hook_instructions)
    return min(samples[_HOOKED_CALLS:])


def measure_rates(backend: Backend, most_bytes: int | None = None) -> Rates:
    """Each is the least of its samples, as other work on the machine can only add to a time."""
    xp, device, fused = backend.library, backend.device, fuse(lambda x: _costly(np, x))

    def least(call: Callable[[], object], repeats: int) -> float:
        def dropping_the_result() -> None:
            call()

        # Only the tiny calls, which are repeated, count the host's time.
        timer = backend.timer([dropping_the_result] * repeats, capture=repeats == 1)
        return min(in_turns([timer], ROUNDS, seconds=_SECONDS_PER_RATE)[0])

    def seconds(call: Callable[[Array], object], nbytes: int, dtype: str = "f4", most: float = 1) -> float:
        """For each byte of the argument."""
        size = max(min(nbytes, (most_bytes or _MOST_BYTES) // 2) // np.dtype(dtype).itemsize, 1)
        x = backend.to_device(np.random.default_rng(0).uniform(0, most, size).astype(dtype))
        return least(lambda: call(x), 1) / int(x.nbytes)

    with backend.activate():
        in_cache = cached_bytes(device) // 2
        plan = explain(negative, tiny := backend.to_device(np.ones(256, "f4")))
        # A program's launches go in one list, so this is what one more of them costs.
        launches = [*plan.launches] * _TINY_CALLS
        fields = [field for one in launches for field in (*[backend.address(tiny)] * 2, one.constants)]
        launch = least(functools.partial(backend.launcher(launches), None, *fields), 2) / len(launches)
        call = least(lambda: xp.negative(tiny), _TINY_CALLS)
        cached_byte, memory_byte = (seconds(negative, nbytes) / 2 for nbytes in (in_cache, 2 * device.cache_bytes))
        ours, theirs = [], []
        for dtype, itemsize in (("f4", 4), ("f8", 8)):
            ours.append(seconds(fused, in_cache, dtype) * itemsize / _INSTRUCTIONS)
            # Each of the library's calls also reads and writes an array.
            maths = seconds(lambda x: _costly(xp, x), in_cache, dtype) - 3 * _ROUNDS_OF_MATHS * 2 * cached_byte
            theirs.append(max(maths * itemsize / _INSTRUCTIONS, ours[-1]))
        # The C library is quicker on small angles.
        functions = [8 * seconds(function, in_cache, "f8", 100) for function in (xp.sin, xp.tan)]
        large = backend.to_device(np.ones(min(cached_bytes(device), most_bytes or _MOST_BYTES) // 8, "f4"))
        usual, programs = estimated_rates(device), (_time_steps, _statistics_of)
        warm = statistics.geometric_mean(_hook_rate(program, backend, usual.hook_instruction) for program in programs)
        cold = _hook_rate(_statistics_of, backend, usual.cold_hook_instruction, lambda: negative(large))
    return Rates(*map(rounded, (launch, call, cached_byte, memory_byte, *ours, *theirs, *functions, warm, cold)))
