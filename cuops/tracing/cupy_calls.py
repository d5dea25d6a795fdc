"""Sending CuPy's functions to their twins. A traced operand can take over CuPy's ufuncs by itself, but no others."""

import contextlib
import functools
import itertools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from cuops.functions import copies, reductions
from cuops.runtime.trees import leaves_of
from cuops.tracing.arrays import as_symbol
from cuops.tracing.symbols import Symbol, checked
from cuops.tracing.trace import Trace
from cuops.tracing.twins import CUPY_TWINS, Twin, find_twin, refuse_function

# The kernels that CuPy's functions hand to a fusion, if they were imported by name. CuPy does not export them.
_INNER_KERNELS: dict[str, Twin] = {
    **{f"cupy_{name}": CUPY_TWINS[name] for name in ("where", "clip", "real", "imag", "round", "angle")},
    "cupy_angle_deg": functools.partial(CUPY_TWINS["angle"], deg=True),
    "cupy_copy": lambda src, dst=None: copies.copy(src) if dst is None else copies.copyto(dst, src, "unsafe"),
    "cupy_sum": reductions.sum,
    "cupy_sum_with_dtype": reductions.sum,
    "cupy_max": lambda a, dtype=None, **options: reductions.max(a, **options),
    "cupy_min": lambda a, dtype=None, **options: reductions.min(a, **options),
}


class _Recorder:
    """CuPy calls this while it believes that its own fusion is under way."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def call_ufunc(self, kernel: object, first: Any, *rest: Any, **kwargs: Any) -> Any:
        twin = find_twin(kernel)
        if twin is None and _is_called_by_cupy():
            twin = _INNER_KERNELS.get(getattr(kernel, "name", ""))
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
    inside = list(itertools.takewhile(lambda own: own.f_globals.get("__name__", "").startswith("cupy."), frames[::-1]))
    return (inside[-1].f_code.co_name, frames[-len(inside) - 1]) if inside else None


class _Redirection:
    """While any thread traces, the functions of the module `cupy` look for a traced argument first."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._originals: dict[str, Callable[..., Any]] = {}

    @contextlib.contextmanager
    def __call__(self, cupy: ModuleType) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                # This also has the originals noted, before any is hidden.
                found = {name: vars(cupy)[name] for name in CUPY_TWINS if find_twin(vars(cupy).get(name))}
                self._originals = {name: own for name, own in found.items() if not hasattr(own, "nin")}
                vars(cupy).update(
                    {name: _looking_first(own, CUPY_TWINS[name]) for name, own in self._originals.items()}
                )
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    vars(cupy).update(self._originals)


@functools.cache
def _looking_first(original: Callable[..., Any], twin: Twin) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        is_traced = any(isinstance(leaf, Symbol) for leaf in leaves_of((args, kwargs)))
        return (twin if is_traced else original)(*args, **kwargs)

    return function


_redirected = _Redirection()


@contextlib.contextmanager
def cupy_calls_sent_to(trace: Trace) -> Iterator[None]:
    """It also goes where `cupy.fuse` puts its recorder, for this thread: calls on constants look only there."""
    cupy, fusion = sys.modules.get("cupy"), sys.modules.get("cupy._core._fusion_thread_local")
    state = vars(fusion.thread_local) if fusion else {}
    before = dict(state)
    state.update(is_new_fusing=True, history=_Recorder(trace))
    try:
        with _redirected(cupy) if cupy else contextlib.nullcontext():
            yield
    except (TypeError, AttributeError) as error:
        if not trace.refusal and (found := _failed_in_cupy(error)):
            name, caller = found
            raise TypeError(
                f"cupy.{name} cannot be fused, as cuops has no twin of that function; call it outside\n"
                + "".join(traceback.format_stack(caller, limit=1)).rstrip()
            ) from error
        raise
    finally:
        state.clear()
        state.update(before)
