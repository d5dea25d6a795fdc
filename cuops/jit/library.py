"""What is known of the functions that are not recorded as one operation: what they may read, write and run."""

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import cast

import numpy as np

from cuops.backends import cupy_internals
from cuops.jit.callees import ARRAY_CODE
from cuops.jit.values import ARRAY, CATEGORIES, FOREIGN
from cuops.tracing.origins import UsersObject, is_library
from cuops.tracing.twins import DESCRIPTIONS

_PURE_MODULES = {"math", "cmath", "builtins", "_operator", "itertools", "collections"}
# These change how later operations run, wait for them, or run other code.
_STATEFUL_MODULES = ("numpy._core._ufunc_config", *cupy_internals.STATEFUL_MODULES)
_STATEFUL_NAMES = {"seterr", "tuning", "__import__", "__build_class__", "exec", "eval", "input", "open"}
_FUNCTION_CLASSES = {"_ArrayFunctionDispatcher", "cython_function_or_method", "ufunc"}
# They look only at an array's class, shape and dtype.
_DESCRIBING = {
    *DESCRIPTIONS,
    *("isscalar", "iterable", "can_cast", "common_type", "get_array_module", "__array_namespace__"),
    *("len", "isinstance", "issubclass", "type", "callable", "super"),
}
_DESCRIBING_IN_COMPAT = ("array_namespace", "get_namespace", "device", "size", "is_")
# They never look into the items of a container, or of each other's results.
_REPACKING = {tuple, list, dict, set, zip, enumerate, reversed, iter, slice}
_COMPARING_METHODS = {"index", "count", "remove", "sort"}
# They are a few array operations written in Python, and fuse as a user's helper does.
_WRITTEN_IN_PYTHON = {
    *("diff", "gradient", "outer", "polyval", "sinc", "norm", "trapezoid", "isclose", "allclose", "average"),
    *("piecewise", "array_equal", "isposinf", "isneginf", "isreal", "iscomplex", "real_if_close", "unwrap", "cov"),
}
# So are these of NumPy's, whose own source then warns of a row that has only NaN, and the helpers of both groups.
_ONLY_IN_NUMPY = {"nanmean", "nanvar", "nanstd", "nanargmax", "nanargmin"}
_ONLY_IN_NUMPY |= {"_replace_nan", "_copyto", "_divide_by_count", "_weights_are_valid"}
# NumPy's and CuPy's other functions and methods write to an argument only if they are given one of these parameters.
_WRITING = {"copyto", "put", "putmask", "place", "put_along_axis", "fill_diagonal", "at", "shuffle", "fill", "sort"}
_WRITING |= {"partition", "resize", "setfield", "setflags", "byteswap", "set", "scatter_add", "nditer"}
_WRITING_PARAMETERS = {"out", "copy", "overwrite_input", "overwrite_x", "inplace"}
MEMOISED = type(functools.cache(print))
_MOST_REMEMBERED = 256
# For each memoised function: its count of calls when it was last seen, and the arguments that it was seen with.
_REMEMBERED: "weakref.WeakKeyDictionary[object, tuple[int, set[object]]]" = weakref.WeakKeyDictionary()


def module_of(function: object) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and type(owner) is not ModuleType:
        return type(owner).__module__
    return str(getattr(function, "__module__", "") or type(function).__module__)


def is_arrays_own(function: object) -> bool:
    """Whether it is one of NumPy's or CuPy's, other than those for polynomials and complex roots, which are entered."""
    module = module_of(function)
    return module.partition(".")[0] in ("numpy", "cupy") and not module.startswith(ARRAY_CODE)


def is_function(callee: object) -> bool:
    kind = type(callee)
    return kind in (type, BuiltinFunctionType, FunctionType) or kind.__name__ in _FUNCTION_CLASSES


def only_describes(function: object) -> bool:
    if not is_function(function):
        return False
    module, name = module_of(function), getattr(function, "__name__", "")
    if "array_api_compat.common" in module:
        return name.startswith(_DESCRIBING_IN_COMPAT) and "writeable" not in name
    return name in _DESCRIBING and (module == "builtins" or is_arrays_own(function))


def only_repacks(function: UsersObject) -> bool:
    """Whether it moves the items of containers without looking at them."""
    owner = function.__self__ if type(function) is BuiltinFunctionType else None
    if type(owner) in (tuple, list, dict):
        return function.__name__ not in _COMPARING_METHODS
    return type(function) in (type, BuiltinFunctionType) and function in _REPACKING


def source_of(function: object) -> tuple[FunctionType, ModuleType | None] | None:
    """Return the Python function to give hooks to, and the library whose arrays it takes, unless it takes any."""
    if function is sum:
        return cast(FunctionType, _sum), None
    inner = getattr(function, "__wrapped__", function) if is_function(function) else None
    if type(inner) is not FunctionType:
        return None
    if inner.__name__ not in _WRITTEN_IN_PYTHON:
        return (inner, np) if inner.__name__ in _ONLY_IN_NUMPY and inner.__module__.startswith("numpy") else None
    library = sys.modules.get(inner.__module__.partition(".")[0])
    if library is None or not is_arrays_own(inner):
        return None
    is_public = function in (vars(library).get(inner.__name__), vars(library.linalg).get(inner.__name__))
    return (inner, library) if is_public else None


def _sum(items: Iterable[object], /, start: UsersObject = 0) -> object:
    for item in items:
        start = start + item
    return start


def receiver_if_trusted(callee: object) -> list[object] | None:
    """Return None if the callee may do anything, and otherwise the array or container that it is a method of, if any.

    A trusted function touches only the arrays that it is given, and runs no code but its arguments'.
    """
    kind = type(callee)
    receiver = getattr(callee, "__self__", None) if kind in (BuiltinFunctionType, MethodType) else None
    if receiver is not None and type(receiver) is not ModuleType:
        if CATEGORIES[type(receiver)] is not FOREIGN:
            return [receiver]
        return [] if type(receiver) is np.ufunc or _is_random(type(receiver)) else None
    if kind is np.ufunc:
        # A ufunc that was made of a Python function has only a loop for objects.
        return [] if callee.ntypes != 1 or "O" not in callee.types[0] else None  # type: ignore[attr-defined]
    if not is_function(callee):
        return None
    module = str(callee.__globals__.get("__name__")) if type(callee) is FunctionType else module_of(callee)
    is_stateful = module.startswith(_STATEFUL_MODULES) or getattr(callee, "__name__", "") in _STATEFUL_NAMES
    is_pure = module in _PURE_MODULES and kind is not FunctionType
    return [] if (is_library(module) or is_pure) and not is_stateful else None


def may_write(callee: UsersObject, count: int, keywords: Sequence[str]) -> bool:
    """Whether a trusted function may write to one of `count` arguments, of which the last have `keywords`."""
    module, name = module_of(callee), getattr(callee, "__name__", "")
    if module in ("math", "cmath", "builtins"):
        return name == "setattr"
    is_method = CATEGORIES[type(getattr(callee, "__self__", None))] is ARRAY
    is_copying_function = name in ("sort", "partition", "resize") and not is_method
    if not is_arrays_own(callee) or (name in _WRITING and not is_copying_function) or name.startswith("__"):
        return True
    if not _WRITING_PARAMETERS.isdisjoint(keywords):
        return True
    unbound = getattr(type(callee.__self__), name) if is_method else callee
    return count - len(keywords) + is_method > _parameters_only_read(unbound)


@functools.lru_cache(maxsize=1024)
def _parameters_only_read(function: UsersObject) -> int:
    """How many of the first parameters come before one that may make it write."""
    if hasattr(function, "nin"):
        return int(function.nin)
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [parameter.name for parameter in parameters if parameter.kind < parameter.KEYWORD_ONLY]
        return next((position for position, name in enumerate(names) if name in _WRITING_PARAMETERS), len(names))
    return 1


def is_remembered(function: UsersObject, arguments: Sequence[object], keywords: Sequence[str]) -> bool:
    """Whether a function with `functools.cache` has been called so, and will therefore run no code."""
    if not all(map(_is_fixed, arguments)):
        return False
    hits, misses, most, size = function.cache_info()
    calls, earlier = _REMEMBERED.get(function) or (0, set())
    # Fewer calls than before mean that it was cleared, and a full one drops entries.
    earlier = earlier if hits + misses > calls and size != most and len(earlier) < _MOST_REMEMBERED else set()
    is_known = (key := (*arguments, *map(type, arguments), *keywords)) in earlier and size >= len(earlier)
    earlier.add(key)
    _REMEMBERED[function] = hits + misses, earlier
    return is_known


def _is_fixed(value: UsersObject) -> bool:
    kind = type(value)
    return all(map(_is_fixed, value)) if kind is tuple else kind in (str, int, bool, type(None), type)


def _is_random(kind: type) -> bool:
    return kind.__module__.startswith(("numpy.random", "cupy.random")) or kind is getattr(
        sys.modules.get("random"), "Random", None
    )
