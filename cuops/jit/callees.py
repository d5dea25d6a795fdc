"""Which functions get hooks of their own, and which are trusted to touch only the arrays that they are given."""

import inspect
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

import numpy as np

from cuops.backends import cupy_internals
from cuops.jit.pending import real
from cuops.jit.recorder import Recorder
from cuops.jit.values import ARRAY, CATEGORIES, FOREIGN
from cuops.tracing.origins import UsersObject, is_installed, is_library
from cuops.tracing.twins import Twin

_PURE_MODULES = {"math", "cmath", "builtins", "_operator", "itertools"}
# These change how later operations run, wait for them, or run other code.
_STATEFUL_MODULES = ("numpy._core._ufunc_config", *cupy_internals.STATEFUL_MODULES)
_STATEFUL_NAMES = {"errstate", "seterr", "tuning", "__import__", "__build_class__", "exec", "eval", "input", "open"}
_FUNCTION_CLASSES = {"_ArrayFunctionDispatcher", "cython_function_or_method", "ufunc"}


class ArrayMethod(NamedTuple):
    """A method that is about to be called."""

    twin: Twin
    owner: UsersObject

    def __call__(self, *args: object, **kwargs: object) -> object:
        return getattr(real(self.owner), self.twin.name)(*args, **kwargs)


def with_hooks(function: FunctionType, recorder: Recorder, is_unpacked: bool = False) -> FunctionType | None:
    """Return a copy for one call. With `is_unpacked`, a tuple that the copy returns may hold stand-ins."""
    found = recorder.rewritten(function.__code__, is_unpacked)
    if isinstance(found, str):
        return None
    recorder.journal.instructions += found.instructions
    copy = FunctionType(found.code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def hooked(callee: object, recorder: Recorder, is_unpacked: bool = False) -> Callable[..., object] | None:
    """A stand-in for a function, a method or a callable object of the user's."""
    if type(callee) is FunctionType:
        return with_hooks(callee, recorder, is_unpacked) if is_users(callee, recorder.package) else None
    if isinstance(callee, Decorated):
        function = callee.__wrapped__
        return with_hooks(function, recorder, is_unpacked) if type(function) is FunctionType else None
    if type(callee) is MethodType:
        function, receiver = callee.__func__, callee.__self__
    else:
        function, receiver = inspect.getattr_static(type(callee), "__call__", None), callee
    if type(function) is not FunctionType and not isinstance(function, Decorated):
        return None
    found = hooked(function, recorder, is_unpacked)
    return found and MethodType(found, receiver)


class Decorated:
    __wrapped__: Callable[..., object]


def package_of(function: object) -> str:
    """Return the outermost package, or in a library, whose other parts are not the user's, the innermost."""
    module = str(getattr(function, "__globals__", {}).get("__name__"))
    return module.rpartition(".")[0] or module if is_library(module) else module.partition(".")[0]


def is_users(function: FunctionType, package: str) -> bool:
    its_package = package_of(function)
    return its_package == package or not (is_library(its_package) or is_installed(function.__code__.co_filename))


def receiver_if_trusted(callee: object) -> list[object] | None:
    """Return None if the callee may do anything, and otherwise the array that it is a method of, if any."""
    kind = type(callee)
    receiver = getattr(callee, "__self__", None) if kind in (BuiltinFunctionType, MethodType) else None
    if receiver is not None and type(receiver) is not ModuleType:
        if CATEGORIES[type(receiver)] is ARRAY:
            return [receiver]
        is_plain = CATEGORIES[type(receiver)] is not FOREIGN and getattr(callee, "__name__", "") != "sort"
        return [] if is_plain or type(receiver) is np.ufunc or _is_random(type(receiver)) else None
    if kind is np.ufunc:
        # A ufunc that was made of a Python function has only a loop for objects.
        return [] if callee.ntypes > 1 or "O" not in callee.types[0] else None  # type: ignore[attr-defined]
    if not is_function(callee) or (kind is FunctionType and not is_library(package_of(callee))):
        return None
    module = str(getattr(callee, "__module__", "") or kind.__module__)
    is_stateful = module.startswith(_STATEFUL_MODULES) or getattr(callee, "__name__", "") in _STATEFUL_NAMES
    return [] if (is_library(module) or module in _PURE_MODULES) and not is_stateful else None


def is_function(callee: object) -> bool:
    kind = type(callee)
    return kind in (type, BuiltinFunctionType, FunctionType) or kind.__name__ in _FUNCTION_CLASSES


def _is_random(kind: type) -> bool:
    return kind.__module__.startswith(("numpy.random", "cupy.random")) or kind is getattr(
        sys.modules.get("random"), "Random", None
    )
