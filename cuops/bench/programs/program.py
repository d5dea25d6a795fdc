"""A program of the benchmark, and how to make a call of it."""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from cuops.backends import Array, HostArray
from cuops.bench.spellings import Library

# Only the call is timed, and its function is what a compiler gets. The results are another package's.
Call: TypeAlias = functools.partial[Any]
Prepare: TypeAlias = Callable[["Inputs", int], Call]

PUBLISHED, FORMULAS = "published packages", "published elementwise formulas"
SHORT_STEPS, TIME_STEPS = "time steps on 2,000 elements", "time steps on 15,000 elements or more"


class Inputs:
    """It makes the same arrays each time."""

    def __init__(self, xp: Library, from_host: Callable[[HostArray], Array] | None = None) -> None:
        self.xp, self.array, self.rng = xp, from_host or xp.asarray, np.random.default_rng(0)

    def uniform(self, *shape: int, low: float = 0, high: float = 1) -> Array:
        return self.array(self.rng.uniform(low, high, shape))

    def image(self, n: int, *, shift: float = 0) -> Array:
        """Noisy blobs with sharp edges, in grey levels from 0 to 1. `shift` moves them by that many pixels."""
        wave = np.sin((np.arange(n) + shift) / 12)
        blobs = np.outer(wave, wave)
        return self.array(0.25 + 0.15 * blobs + 0.4 * (blobs > 0.3) + self.rng.uniform(-0.1, 0.1, (n, n)))


@dataclass(frozen=True)
class WholeProgram:
    name: str
    prepare: Prepare
    # Its extent for "test", for "cpu" and, if it takes CuPy's arrays, for "cuda".
    extents: Mapping[str, int]
    # The geometric means that it counts towards.
    groups: tuple[str, ...] = ()
    # The distribution that it calls, by pip's name.
    package: str = ""


def tasks_of(package: str, found: list[WholeProgram]) -> Callable[..., Callable[[Prepare], None]]:
    """Return a decorator, which takes the extents and adds a task to `found`."""

    def task(*, is_formula: bool = False, **extents: int) -> Callable[[Prepare], None]:
        groups = (PUBLISHED, FORMULAS) if is_formula else (PUBLISHED,)
        return lambda f: found.append(WholeProgram(f"{package}/{f.__name__}", f, extents, groups, package))

    return task


def call(name: str, /, *arguments: object, **keywords: object) -> Call:
    """`name` is as "skimage.color:rgb2lab". The package is imported only now, since it is optional."""
    return functools.partial(pkgutil.resolve_name(name), *arguments, **keywords)


def host_arrays(value: object) -> list[HostArray]:
    """The arrays and numbers in a result, or in the arguments that a call may have written to."""
    if isinstance(value, np.ndarray | np.generic | float):
        return [np.asarray(value)]
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        return [value.get()]
    if isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return [array for item in items for array in host_arrays(item)]
    return [] if callable(value) or isinstance(value, ModuleType) else host_arrays(getattr(value, "__dict__", ()))


def assert_same_outcome(actual: object, expected: object) -> None:
    """Solvers magnify the last bits of sums, so this allows far more than rounding, and far less than a mistake."""
    for found, wanted in zip(host_arrays(actual), host_arrays(expected), strict=True):
        if wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(found, wanted, strict=True)
            continue
        share = np.finfo(wanted.dtype).eps ** 0.5
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=share * scale, strict=True)
