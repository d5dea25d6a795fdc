"""Fair timing, for the tuner and the benchmark."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from cuops.backends import Device

Timer: TypeAlias = Callable[[], float]

# Problems too small to outgrow the cache within this many copies are bound by the launch anyway.
_MAX_ROTATIONS = 128

# A config that is no faster wins 13 of 15 rounds by chance once in 270 times (a sign test).
ROUNDS = 15
_WINS_NEEDED = 13
# A steady gain below this is not worth another kernel to compile, nor likely to hold for other shapes.
_SMALLEST_GAIN = 1.02
# Where time allows only a few rounds, a config must gain this much in each.
_PLAIN_GAIN = 1.2
# A kernel that needs longer than this for buffers that fit the cache is not waiting for memory.
_LONGEST_ROTATION_SECONDS = 0.05


def rotations(bytes_moved: int, device: Device, call_seconds: float = 0) -> int:
    """How many sets of buffers to take turns on, so that none is still in the cache when it comes up."""
    in_time = _LONGEST_ROTATION_SECONDS / call_seconds if call_seconds else _MAX_ROTATIONS
    return min(-(-2 * device.cache_bytes // max(bytes_moved, 1)), _MAX_ROTATIONS, max(int(in_time), 1))


def in_turns(timers: Sequence[Timer], rounds: int, *, seconds: float | None = None) -> list[list[float]]:
    """Sample each timer once a round, so that drift hits all alike.

    With `seconds`, stop early once that much time has passed and there are three rounds, or else thirty times as much.
    """
    samples: list[list[float]] = [[] for _ in timers]
    start = time.monotonic()
    for done in range(rounds):
        if seconds is not None and time.monotonic() - start > seconds * (1 if done >= 3 else 30):
            break
        for turn in range(len(timers)):
            # The order shifts, so that nobody always goes first.
            which = (done + turn) % len(timers)
            samples[which].append(timers[which]())
    return samples


def beats_noise(candidate: Sequence[float], default: Sequence[float]) -> bool:
    """Whether ROUNDS paired samples show that the candidate is faster. Fewer must show it plainly."""
    gains = [theirs / ours for ours, theirs in zip(candidate, default, strict=True)]
    if len(gains) < ROUNDS:
        return min(gains) >= _PLAIN_GAIN
    return can_still_win(candidate, default) and statistics.median(gains) >= _SMALLEST_GAIN


def can_still_win(candidate: Sequence[float], default: Sequence[float]) -> bool:
    return sum(ours >= theirs for ours, theirs in zip(candidate, default, strict=True)) <= ROUNDS - _WINS_NEEDED


def rounded(seconds: float) -> float:
    """To the digits that a file keeps."""
    return float(f"{seconds:.4g}")


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
