"""What the result of a function can depend on, if cuops cannot look into that function."""

import enum
import functools
import re
import weakref
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType

from cuops.backends.cupy_internals import FILE_MODULE
from cuops.tracing.origins import is_installed
from cuops.tracing.outside.objects import class_of, is_instance

CACHED_FUNCTION = type(functools.cache(len))


class Effect(enum.Enum):
    PURE = "only on its arguments and their items"
    READS_ATTRIBUTES = "on its arguments' attributes too"
    OUTPUT = "on nothing that matters to a result"
    UNKNOWN = "on anything, such as a clock, a file or a random generator"


_PURE_PACKAGES = {
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "contextlib", "abc", "types"),
    *("typing", "numbers", "fractions", "decimal", "statistics", "enum", "re", "string", "struct", "bisect", "heapq"),
    *("cuops", "cupy", "cupyx", "numpy", "scipy", "ml_dtypes"),
}
_BY_PACKAGE = {
    **dict.fromkeys(_PURE_PACKAGES, Effect.PURE),
    **dict.fromkeys(("copy", "dataclasses", "inspect"), Effect.READS_ATTRIBUTES),
    **dict.fromkeys(("logging", "warnings", "py_warnings"), Effect.OUTPUT),
}
# These parts of pure packages draw random numbers, or read files, clocks or the state of a device.
_IMPURE_MODULES = ("numpy.random", "cupy.random", "cupy.cuda", FILE_MODULE, "scipy.io", "scipy.stats", "cuops.recsys")
_IMPURE_NAMES = re.compile(
    "open|input|eval|exec|globals|locals|__import__|attrgetter|methodcaller|load|loadtxt|genfromtxt|fromfile|fromregex"
    "|(open_)?memmap|datetime64|(.*_)?rand.*|kmeans2?|differential_evolution|dual_annealing|basinhopping"
)
# A trace meets a private function of the recommenders only as the body of one that they fuse.
_OUR_FUSED_BODIES = re.compile(r"cuops\.recsys\.\w+\._[a-z]\w*")
# These only look something up and cost little, so a guard can call them again.
_LOOK_UPS = {
    *("builtins.getattr", "builtins.hasattr", "builtins.vars", "builtins.len", "builtins.__getattribute__"),
    *("os.getenv", "contextvars.get", "weakref.ReferenceType", "threading.is_set", "decimal.getcontext"),
    *("logging.isEnabledFor", "logging.getEffectiveLevel", "numpy.geterr", "numpy.get_printoptions"),
}
_BY_NAME = {
    **dict.fromkeys(_LOOK_UPS, Effect.UNKNOWN),
    **dict.fromkeys(("builtins.len", "datetime.timedelta", "datetime.total_seconds"), Effect.PURE),
    **dict.fromkeys(("torch.finfo", "torch.iinfo"), Effect.PURE),
    **dict.fromkeys(("builtins.format", "builtins.format_map", "builtins.dir"), Effect.READS_ATTRIBUTES),
    **dict.fromkeys(("builtins.print", "io.write", "io.flush"), Effect.OUTPUT),
}
_ROUTINES = FunctionType, BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, weakref.ref


def effect_of(function: object) -> Effect:
    """Return what a call may do, for one that no guard repeats."""
    module, _, name = (full_name := name_of(function)).rpartition(".")
    # A ufunc that was made of a Python function has one loop, for objects.
    hides_python = getattr(function, "ntypes", 0) == 1 and "O" in getattr(function, "types", [""])[0]
    if _OUR_FUSED_BODIES.fullmatch(full_name):
        return Effect.PURE
    if _IMPURE_NAMES.fullmatch(name) or module.startswith(_IMPURE_MODULES) or hides_python:
        return Effect.UNKNOWN
    if name in ("__exit__", "acquire", "release"):
        return Effect.OUTPUT
    return _BY_NAME.get(full_name) or _BY_PACKAGE.get(module.partition(".")[0], Effect.UNKNOWN)


def is_look_up(function: object, operands: Sequence[object]) -> bool:
    """Whether a guard may repeat the call. A mapping's `get` may be, unless the user wrote it."""
    if type(function) not in _ROUTINES:
        return type(function) is CACHED_FUNCTION
    if type(function) is FunctionType and not is_installed(function.__code__.co_filename):
        return False
    name = name_of(function)
    is_getter = name.rpartition(".")[2] in ("get", "getint", "getfloat", "getboolean")
    return name in _LOOK_UPS or (is_getter and any(is_instance(owner, Mapping) for owner in operands[:1]))


def name_of(function: object) -> str:
    """The module that defines a function, a method, a class or a callable object, and its own name."""
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        source = getattr(function, "__objclass__", function)
    else:
        bases = class_of(owner).__mro__
        source = next((base for base in bases if name in vars(base)), type(owner))
    # Python versions differ in whether a compiled module, such as `_decimal`, goes by its public name.
    return re.sub("^_(?!_)", "", f"{getattr(source, '__module__', None) or type(source).__module__}.{name}")
