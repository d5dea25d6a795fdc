"""A program, and how to make its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Array, HostArray
from cuops.bench.spellings import Library


class Inputs:
    """It makes the same arrays each time."""

    def __init__(self, xp: Library) -> None:
        self._xp, self._rng = xp, np.random.default_rng(0)

    def uniform(self, *shape: int, low: float = 0, high: float = 1, dtype: type = np.float64) -> Array:
        return self._xp.asarray(self._rng.uniform(low, high, shape).astype(dtype))


@dataclass(frozen=True)
class WholeProgram:
    function: Callable[..., object]
    # It takes a maker of arrays and an extent, and returns the arguments after `xp`.
    arguments: Callable[[Inputs, int], Sequence[object]]
    # The extents for a test, for the CPU and for a GPU.
    extents: tuple[int, int, int]
    is_memory_bound: bool

    @property
    def name(self) -> str:
        return self.function.__name__

    def outcome(self, function: Callable[..., object], xp: Library, extent: int) -> list[HostArray]:
        """Run `function` in this one's place. Return all that it returned or may have written to, on the host."""
        arguments = self.arguments(Inputs(xp), extent)
        return host_arrays([function(xp, *arguments), arguments])


def program(
    arguments: Callable[[Inputs, int], Sequence[object]], extents: tuple[int, int, int], *, is_memory_bound: bool = True
) -> Callable[[Callable[..., object]], WholeProgram]:
    return lambda function: WholeProgram(function, arguments, extents, is_memory_bound)


def host_arrays(value: object) -> list[HostArray]:
    if isinstance(value, list | tuple):
        return [array for item in value for array in host_arrays(item)]
    if hasattr(value, "dtype"):
        return [value.get(order="A") if hasattr(value, "get") else np.asarray(value)]
    return host_arrays(list(vars(value).values())) if hasattr(value, "__dict__") else []
