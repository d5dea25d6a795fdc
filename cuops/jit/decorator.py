"""The decorator, and its choice between recording a call and running it plainly."""

import functools
import itertools
import os
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, MethodType
from typing import Concatenate, Generic, ParamSpec, TypeVar, overload

from cuops.backends import backend_that_must_keep
from cuops.jit import callees
from cuops.jit.journal import JitReport, Journal, report_of
from cuops.jit.pending import real
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.rewriting import rewritten
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN
from cuops.recent import remember
from cuops.tracing.body import TRACING
from cuops.tracing.origins import UsersObject, importable_name

_Parameters = ParamSpec("_Parameters")
_Others = ParamSpec("_Others")
_Result = TypeVar("_Result")
_Receiver = TypeVar("_Receiver")

# After a call that gained nothing, calls of its sizes run plainly. One in so many is recorded, as sizes that the
# arguments do not show may have changed. Recording makes a scalar loop up to 8 times slower.
_PLAIN_CALLS = 255
_MOST_SIGNATURES = 256
_MOST_ITEMS = 32


class _Rest:
    __slots__ = ("calls", "journal")

    def __init__(self, journal: Journal) -> None:
        self.calls, self.journal = _PLAIN_CALLS, journal


class Jitted(callees.Decorated, Generic[_Parameters, _Result]):
    """A function that `jit` has wrapped."""

    runs_the_users_code = True
    __name__: str
    __qualname__: str
    __wrapped__: Callable[_Parameters, _Result]

    def __init__(self, function: Callable[_Parameters, _Result]) -> None:
        functools.update_wrapper(self, function)
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._package = callees.package_of(getattr(function, "__func__", function))
        self._resting: dict[Hashable, _Rest] = {}
        # The last call's journal, or why it ran plainly.
        self._last: Journal | _Rest | str = ""

    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if (backend := backend_that_must_keep()) is not None:
            with backend.keeping_for_graph():
                return self(*args, **kwargs)
        sizes = _sizes((*args, *kwargs.values()) if kwargs else args)
        if (rest := self._resting.get(sizes)) is not None and rest.calls > 0:
            rest.calls -= 1
            self._last = rest
            return self.__wrapped__(*args, **kwargs)
        recorder = Recorder(self._package, rewritten)
        if isinstance(function := self._with_hooks(recorder), str):
            self._last = function
            return self.__wrapped__(*args, **kwargs)
        token, journal = RECORDER.set(recorder), recorder.journal
        try:
            result: _Result = real(function(*args, **kwargs))
        finally:
            RECORDER.reset(token)
            recorder.dismiss()
            self._last = journal
        if journal.microseconds_saved < 0:
            remember(self._resting, sizes, _Rest(journal), _MOST_SIGNATURES)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "Jitted[_Parameters, _Result]": ...
    @overload
    def __get__(
        self: "Jitted[Concatenate[_Receiver, _Others], _Result]", instance: _Receiver, owner: type | None = None
    ) -> "Jitted[_Others, _Result]": ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        is_bound = instance is not None and isinstance(self.__wrapped__, FunctionType | Jitted)
        return MethodType(self, instance) if is_bound else self

    def report(self) -> JitReport:
        """Say, for the last call and by source line, what was fused into which kernels, and what was not and why."""
        last = self._last
        if isinstance(last, str):
            return JitReport(f"{self._name} ran plainly, as {last}" if last else f"{self._name} has not been called")
        if isinstance(last, Journal):
            return report_of(self._name, last)
        reason = "recording cost more than fusing saved in an earlier call with arguments of these sizes:"
        return JitReport(f"{self._name} ran plainly, as {reason}\n{report_of(self._name, last.journal)}")

    def __repr__(self) -> str:
        return f"<jit function {self._name}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        return importable_name(self) or (Jitted, (self.__wrapped__,))

    def _with_hooks(self, recorder: Recorder) -> Callable[..., object] | str:
        function = self.__wrapped__
        if os.environ.get("CUOPS_JIT") == "0":
            return "CUOPS_JIT is 0"
        if TRACING.get():
            return "it was called inside a fused function"
        if type(function) is not FunctionType:
            return callees.hooked(function, recorder) or "it is not a Python function"
        return callees.with_hooks(function, recorder) or str(rewritten(function.__code__, False))


def _sizes(values: Iterable[object]) -> tuple[int, ...]:
    """The orders of magnitude of the arrays, and of the integers, which may be extents or counts of steps."""
    return tuple([_magnitude(value, True) for value in values])


def _magnitude(value: UsersObject, is_argument: bool) -> int:
    kind = type(value)
    category = CATEGORIES[kind]
    if category is ARRAY:
        return int(value.size.bit_length()) + 64 * (kind.__module__ != "numpy")
    if kind is int:
        return int(value.bit_length()) if is_argument else 0
    if not is_argument or category not in (CONTAINER, FOREIGN):
        return 0
    if category is FOREIGN:
        value = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ and kind is not type else ()
    items = itertools.islice(value.values() if type(value) is dict else value, _MOST_ITEMS)
    return max([_magnitude(item, category is CONTAINER and type(item) is int) for item in tuple(items)], default=0)


@overload
def jit(function: Callable[_Parameters, _Result], /) -> Jitted[_Parameters, _Result]: ...
@overload
def jit() -> Callable[[Callable[_Parameters, _Result]], Jitted[_Parameters, _Result]]: ...
def jit(function: Callable[..., object] | None = None, /) -> object:
    """Speed up a NumPy or CuPy function or method, as it was written.

    Its Python runs on every call. Array operations are recorded as they come and fused where that pays, and the rest
    is left to NumPy or CuPy. Results, writes, side effects and exceptions are the plain function's, but for the order
    of sums, the last bits of maths functions, and floating-point warnings.

    ``f.report()`` says what the last call fused, ``f.__wrapped__`` is the plain function, and the environment
    variable ``CUOPS_JIT=0`` turns every `jit` off.
    """
    if function is None:
        return jit
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__))
    if not callable(function):
        raise TypeError(f"jit: the function must be callable, not {function!r}")
    return function if isinstance(function, Jitted) else Jitted(function)
