"""What the result of a function can depend on, if cuops cannot look into that function."""

import enum
from types import ModuleType

from cuops.backends.cupy_internals import FILE_MODULE


class Effect(enum.Enum):
    PURE = "only on its arguments and their items"
    READS_ATTRIBUTES = "on its arguments' attributes too"
    OUTPUT = "on nothing that matters to a result"
    UNKNOWN = "on anything, such as a clock, a file or a random generator"


_PURE_PACKAGES = {
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "contextlib", "abc", "types"),
    *("typing", "numbers", "fractions", "decimal", "statistics", "enum", "re", "string", "struct", "bisect", "heapq"),
    *("inspect", "cuops", "cupy", "cupyx", "numpy", "scipy", "ml_dtypes"),
}
_BY_PACKAGE = {
    **dict.fromkeys(_PURE_PACKAGES, Effect.PURE),
    **dict.fromkeys(("copy", "dataclasses"), Effect.READS_ATTRIBUTES),
    **dict.fromkeys(("logging", "warnings"), Effect.OUTPUT),
}
# These parts of pure packages draw random numbers, or read files, clocks or the state of a device.
_IMPURE_MODULES = ("numpy.random", "cupy.random", "cupy.cuda", FILE_MODULE, "scipy.io", "scipy.stats", "cuops.recsys")
_IMPURE_NAMES = {
    *("open", "input", "eval", "exec", "globals", "locals", "__import__", "vars", "getattr", "hasattr", "attrgetter"),
    *("methodcaller", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "datetime64"),
}


def effect_of(function: object) -> Effect:
    module, _, name = name_of(function).rpartition(".")
    if (module, name) == ("builtins", "print"):
        return Effect.OUTPUT
    # A ufunc that was made of a Python function has one loop, for objects.
    hides_python = getattr(function, "ntypes", 0) == 1 and "O" in getattr(function, "types", [""])[0]
    if name in _IMPURE_NAMES or module.startswith(_IMPURE_MODULES) or hides_python:
        return Effect.UNKNOWN
    return _BY_PACKAGE.get(module.partition(".")[0].lstrip("_"), Effect.UNKNOWN)


def name_of(function: object) -> str:
    """The module that defines a function, a method, a class or a callable object, and its own name."""
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        source = getattr(function, "__objclass__", function)
    else:
        bases = (owner if isinstance(owner, type) else type(owner)).__mro__
        source = next((base for base in bases if name in vars(base)), type(owner))
    return f"{getattr(source, '__module__', None) or type(source).__module__}.{name}"
