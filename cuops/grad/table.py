"""The rules of functions, by name, and finding the name of a library's function."""

import functools
import sys
from collections.abc import Callable

from cuops.grad.maps import SLOPES
from cuops.grad.tape import Function

# A rule takes the function and its arguments. It may return NotImplemented, to have the function's source followed.
RULES: dict[str, Function] = {}

# The modules whose functions have each prefix.
_MODULES = {
    "": ("numpy", "cupy", "cuops", "numpy.lib.stride_tricks", "cupy.lib.stride_tricks"),
    "linalg.": ("numpy.linalg", "cupy.linalg"),
    "fft.": ("numpy.fft", "cupy.fft", "scipy.fft", "cupyx.scipy.fft"),
    "scipy.linalg.": ("scipy.linalg", "cupyx.scipy.linalg"),
    "sparse.": ("scipy.sparse.linalg", "cupyx.scipy.sparse.linalg"),
    "distance.": ("scipy.spatial.distance", "cupyx.scipy.spatial.distance"),
    "special.": ("scipy.special", "cupyx.scipy.special"),
    "signal.": ("scipy.signal", "cupyx.scipy.signal"),
    "ndimage.": ("scipy.ndimage", "cupyx.scipy.ndimage"),
}
# Their other functions are followed even where they get no stand-in, as the functions that they call may make one.
_ONLY_RULED = ("sparse.", "distance.")


def rule(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _has_rule(name: str) -> bool:
    return name in RULES or name.removeprefix("special.") in SLOPES


def name_of(function: object) -> str:
    """Return a name such as "linalg.solve", or "" for a function that is none of these libraries' public ones."""
    return _names(len(sys.modules)).get(id(function), ("",))[0]


@functools.lru_cache(maxsize=1)
def _names(module_count: int) -> dict[int, tuple[str, object]]:
    """The table is made again after each import."""
    found: dict[int, tuple[str, object]] = {}
    for prefix, modules in _MODULES.items():
        for module in filter(None, map(sys.modules.get, modules)):
            for name, member in list(vars(module).items()):
                is_better = id(member) not in found or (
                    _has_rule(prefix + name) and not _has_rule(found[id(member)][0])
                )
                is_ruled = prefix not in _ONLY_RULED or prefix + name in RULES
                if callable(member) and is_ruled and not name.startswith("_") and is_better:
                    found[id(member)] = prefix + name, member
    return found
