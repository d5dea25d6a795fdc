"""Sending CuPy's functions to their twins. A traced operand can take over CuPy's ufuncs by itself, but no others."""

import contextlib
import functools
import itertools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import ClassVar

from cuops.backends import cupy_internals
from cuops.functions import copies, reductions
from cuops.runtime.trees import leaves_of
from cuops.tracing.arrays import as_symbol
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol, checked
from cuops.tracing.trace import Trace
from cuops.tracing.twins import CUPY_TWINS, Function, find_twin, refuse_function

# These twins are for the kernels that CuPy's functions hand to a fusion, if they were imported by name.
_INNER_TWINS: dict[str, Function] = {
    **{name: CUPY_TWINS[name].function for name in ("where", "clip", "real", "imag", "round", "angle")},
    "angle in degrees": functools.partial(CUPY_TWINS["angle"].function, deg=True),
    "copy": lambda src, dst=None: copies.copy(src) if dst is None else copies.copyto(dst, src, "unsafe"),
    "sum": reductions.sum,
    "max": lambda a, dtype=None, **options: reductions.max(a, **options),
    "min": lambda a, dtype=None, **options: reductions.min(a, **options),
}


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
    """While a thread traces, the functions that it takes from the module `cupy` look for a traced argument first.

    The module gets another class for that time. Its contents stay as they are, so other threads see no change.
    """

    depth = 0  # of this thread's traces
    _lock = threading.RLock()
    # Each trace of any thread has an entry: the class that the module had before the first.
    _classes: ClassVar[list[type]] = []

    @contextlib.contextmanager
    def __call__(self, cupy: ModuleType) -> Iterator[None]:
        with self._lock:
            self._classes.append(self._classes[0] if self._classes else type(cupy))
            cupy.__class__ = _redirecting(self._classes[0])
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            with self._lock:
                usual = self._classes.pop()
                if not self._classes:
                    cupy.__class__ = usual


@functools.cache
def _redirecting(usual: UsersObject) -> type:
    def look_up(module: ModuleType, name: str) -> object:
        found = usual.__getattribute__(module, name)
        is_redirected = _redirected.depth and name in CUPY_TWINS and not hasattr(found, "nin") and find_twin(found)
        return _looking_first(found, CUPY_TWINS[name].function) if is_redirected else found

    return type(usual.__name__, (usual,), {"__getattribute__": look_up})


@functools.cache
def _looking_first(original: Callable[..., object], twin: Function) -> Callable[..., object]:
    @functools.wraps(original)
    def function(*args: object, **kwargs: object) -> object:
        is_traced = any(isinstance(leaf, Symbol) for leaf in leaves_of((args, kwargs)))
        return (twin if is_traced else original)(*args, **kwargs)

    return function


_redirected = _Redirection()


@contextlib.contextmanager
def cupy_calls_sent_to(trace: Trace) -> Iterator[None]:
    """It also goes where `cupy.fuse` puts its recorder, for this thread: calls on constants look only there."""
    if not (cupy := sys.modules.get("cupy")):
        yield
        return
    try:
        with cupy_internals.as_if_fusing(_Recorder(trace)), _redirected(cupy):
            yield
    except (TypeError, AttributeError) as error:
        if not trace.refusal and (found := _failed_in_cupy(error)):
            name, caller = found
            raise TypeError(
                f"cupy.{name} cannot be fused, as cuops has no twin of that function; call it outside\n"
                + "".join(traceback.format_stack(caller, limit=1)).rstrip()
            ) from error
        raise
