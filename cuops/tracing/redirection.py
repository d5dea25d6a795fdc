"""Sending the libraries' functions to their twins, where a traced operand cannot take them over by itself.

Of CuPy's functions, it can take over only the ufuncs. Of NumPy's, it can take over all but the conversions.
"""

import contextlib
import functools
import itertools
import operator
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import ClassVar

import numpy as np

from cuops.backends import cupy_internals
from cuops.functions import copies, reductions
from cuops.primitives.primitive import Kind
from cuops.tracing.arrays import as_symbol
from cuops.tracing.origins import UsersObject, is_library
from cuops.tracing.outside.watcher import Watcher
from cuops.tracing.symbols import Symbol, checked, has_symbols
from cuops.tracing.trace import Trace
from cuops.tracing.twins import CUPY_TWINS, SUBMODULES, Function, Twin, find_twin, refuse_function

# These twins are for the kernels that CuPy's functions hand to a fusion, if they were imported by name.
_INNER_TWINS: dict[str, Function] = {
    **{name: CUPY_TWINS[name].function for name in ("where", "clip", "real", "imag", "round", "angle")},
    "angle in degrees": functools.partial(CUPY_TWINS["angle"].function, deg=True),
    "copy": lambda src, dst=None: copies.copy(src) if dst is None else copies.copyto(dst, src, "unsafe"),
    "sum": reductions.sum,
    "max": lambda a, dtype=None, **options: reductions.max(a, **options),
    "min": lambda a, dtype=None, **options: reductions.min(a, **options),
}
_CONVERSIONS = {"array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray"}
_NAMES_IN_CUPY = {*CUPY_TWINS, "permute_dims", "concat"}


class _Recorder:
    """CuPy calls this while it believes that its own fusion is under way."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def call_ufunc(self, kernel: object, first: object, *rest: object, **kwargs: object) -> object:
        twin = found.function if (found := find_twin(kernel)) else None
        if twin is None and _is_called_by_cupy():
            twin = _INNER_TWINS.get(cupy_internals.INNER_KERNELS.get(getattr(kernel, "name", ""), ""))
        if twin is None:
            refuse_function(self._trace, kernel)
        rest = tuple(checked(self._trace, argument) for argument in rest)
        # A function of constants is left to the kernel, so that it needs no compiler for the CPU.
        is_constant = not any(isinstance(argument, Symbol) for argument in rest)
        return twin(as_symbol(self._trace, first) if is_constant else checked(self._trace, first), *rest, **kwargs)

    call_reduction = call_ufunc


def _is_called_by_cupy() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("cupy.")


def _failed_in_cupy(error: Exception) -> tuple[str, FrameType] | None:
    """The function of CuPy's that stumbled over a stand-in, and the frame that called it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    inside = list(
        itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("cupy."), frames[::-1])
    )
    return (inside[-1].f_code.co_name, frames[-len(inside) - 1]) if inside else None


class _Redirection(threading.local):
    """While a thread traces, the functions that it takes from a library's module look for a traced argument first.

    The module gets another class for that time. Its contents stay as they are, so other threads see no change.
    """

    trace: Trace | None = None  # this thread's latest
    _lock = threading.RLock()
    # Each trace of any thread has an entry for each module: the class that the module had before the first.
    _classes: ClassVar[dict[ModuleType, list[type]]] = {}

    @contextlib.contextmanager
    def __call__(self, trace: Trace, *modules: ModuleType) -> Iterator[None]:
        with self._lock:
            for module in modules:
                classes = self._classes.setdefault(module, [])
                classes.append(classes[0] if classes else type(module))
                module.__class__ = _redirecting(classes[0])
        outer, self.trace = self.trace, trace
        try:
            yield
        finally:
            self.trace = outer
            with self._lock:
                for module in modules:
                    usual = self._classes[module].pop()
                    if not self._classes[module]:
                        module.__class__ = usual


@functools.cache
def _redirecting(usual: UsersObject) -> type:
    def look_up(module: ModuleType, name: str) -> object:
        found = usual.__getattribute__(module, name)
        if name not in (_CONVERSIONS if module is np else _NAMES_IN_CUPY) or not _redirected.trace:
            return found
        twin = None if hasattr(found, "nin") or isinstance(found, type) else find_twin(found)
        # The libraries convert and make arrays for their own use too.
        is_for_users = twin and (module is np or twin.kind is Kind.MAKER)
        if not twin or (is_for_users and not _is_users(sys._getframe(1))):
            return found
        return _looking_first(found, twin)

    return type(usual.__name__, (usual,), {"__getattribute__": look_up})


def _is_users(frame: FrameType) -> bool:
    """The watcher reads attributes for the user's code."""
    module = frame.f_globals.get("__name__")
    return module == Watcher.__module__ or not is_library(module)


@functools.cache
def _looking_first(original: Callable[..., object], twin: Twin) -> Callable[..., object]:
    @functools.wraps(original)
    def function(*args: object, **kwargs: object) -> object:
        if twin.kind is Kind.MAKER:
            trace = _redirected.trace
            is_traced = trace and not trace.has_scalars
            return twin.function(trace, *args, **kwargs) if is_traced else original(*args, **kwargs)
        return (twin.function if has_symbols((args, kwargs)) else original)(*args, **kwargs)

    return function


_redirected = _Redirection()


@contextlib.contextmanager
def library_calls_sent_to(trace: Trace) -> Iterator[None]:
    """It also goes where `cupy.fuse` puts its recorder, for this thread: calls on constants look only there."""
    if not (cupy := sys.modules.get("cupy")):
        with _redirected(trace, np):
            yield
        return
    modules = {operator.attrgetter(path)(cupy) for path in SUBMODULES.values()}
    try:
        with cupy_internals.as_if_fusing(_Recorder(trace)), _redirected(trace, np, cupy, *modules):
            yield
    except (TypeError, AttributeError) as error:
        if not trace.refusal and (found := _failed_in_cupy(error)):
            name, caller = found
            raise TypeError(
                f"cupy.{name} cannot be fused, as cuops has no twin of that function; call it outside\n"
                + "".join(traceback.format_stack(caller, limit=1)).rstrip()
            ) from error
        raise
