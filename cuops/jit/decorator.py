"""The decorator, and its choice between recording a call and running it plainly."""

import functools
import itertools
import os
from collections.abc import Callable, Hashable, Iterable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Concatenate, Generic, ParamSpec, TypeVar, overload

import numpy as np

from cuops.backends import backend_that_must_keep
from cuops.jit import callees, costs
from cuops.jit.costs import Thresholds
from cuops.jit.journal import Journal
from cuops.jit.pending import real
from cuops.jit.recorder import RECORDER, Owner, Recorder
from cuops.jit.report import JitReport, report_of
from cuops.jit.rewriting import rewritten
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN
from cuops.recent import remember
from cuops.runtime.calls import forgotten_with_the_plans
from cuops.tracing.body import TRACING
from cuops.tracing.origins import UsersObject, importable_name

_Parameters = ParamSpec("_Parameters")
_Others = ParamSpec("_Others")
_Result = TypeVar("_Result")
_Receiver = TypeVar("_Receiver")

# Once calls of some sizes have lost time, the next run plainly: one for so much lost, up to a limit. Then
# one is recorded again, as sizes that the arguments do not show may have changed.
_LOSS_FOR_A_PLAIN_CALL, _MOST_PLAIN_CALLS = costs.CALL, 255
# With an array of so many bits' size in sight, a call that was cheap says nothing about the next.
_LARGE = 13
_MOST_SIGNATURES = 256
_MOST_ITEMS = 32
_LOSING = "recording cost more than fusing saved in an earlier call with arguments of these sizes"


class _Account:
    """The time that calls of some sizes have saved, and the last one's journal."""

    __slots__ = ("balance", "is_learning", "journal", "plain_calls")

    def __init__(self, journal: Journal) -> None:
        self.balance, self.plain_calls, self.journal = 0.0, 0, journal
        # A first call that has work for kernels also pays for finding its steps, so it is not judged.
        self.is_learning = any(not plan.is_alone for plan, *_ in journal.flushes)

    def add(self, journal: Journal, *, is_large: bool) -> None:
        saved, self.journal = journal.saved, journal
        if self.is_learning:
            self.is_learning = False
            return
        self.balance = saved + (max(self.balance, 0) if saved > 0 else self.balance)
        if self.balance < 0 and -saved > Thresholds.patience / (4 if is_large else 100):
            self.plain_calls = min(int(-self.balance / _LOSS_FOR_A_PLAIN_CALL), _MOST_PLAIN_CALLS)


class _Accounts(dict[Hashable, _Account]):
    """Tuning changes what a call saves, so these are forgotten with the plans, which takes a hash."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]


class Jitted(callees.Decorated, Generic[_Parameters, _Result]):
    """A function that `jit` has wrapped."""

    runs_the_users_code = True
    __name__: str
    __qualname__: str
    __wrapped__: Callable[_Parameters, _Result]

    def __init__(self, function: Callable[_Parameters, _Result]) -> None:
        functools.update_wrapper(self, function)
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._owner = Owner(callees.package_of(getattr(function, "__func__", function)), rewritten)
        self._accounts = forgotten_with_the_plans(_Accounts())
        # The last call's journal, or why it ran plainly.
        self._last: Journal | _Account | str = ""

    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if (backend := backend_that_must_keep()) is not None:
            with backend.keeping_for_graph():
                return self(*args, **kwargs)
        sizes = _sizes((*args, *kwargs.values()) if kwargs else args)
        if (account := self._accounts.get(sizes)) is not None and account.plain_calls > 0:
            account.plain_calls -= 1
            self._last = account
            return self.__wrapped__(*args, **kwargs)
        recorder = Recorder(self._owner)
        if isinstance(function := self._with_hooks(recorder), str):
            self._last = function
            return self.__wrapped__(*args, **kwargs)
        token, self._last = RECORDER.set(recorder), recorder.journal
        try:
            result = function(*args, **kwargs)
            recorder.before_foreign_code()
            computed: _Result = real(result)
        except BaseException as error:
            recorder.before_handler(error)
            raise
        finally:
            RECORDER.reset(token)
            recorder.dismiss()
        if account is None:
            remember(self._accounts, sizes, account := _Account(recorder.journal), _MOST_SIGNATURES)
        account.add(recorder.journal, is_large=max(sizes, default=0) >= _LARGE)
        return computed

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
        return JitReport(f"{self._name} ran plainly, as {_LOSING}:\n{report_of(self._name, last.journal)}")

    @property
    def _hook_instructions(self) -> float:
        """What the model counts for the last call that was recorded."""
        last = self._last.journal if isinstance(self._last, _Account) else self._last
        return 0 if isinstance(last, str) else last.spent

    def _why_plain(self) -> str:
        return self._last if isinstance(self._last, str) else _LOSING * isinstance(self._last, _Account)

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
        if type(function) is MethodType and type(function.__func__) is FunctionType:
            copy = callees.with_hooks(function.__func__, recorder)
            return copy if isinstance(copy, str) else MethodType(copy, function.__self__)
        if type(function) is FunctionType:
            return callees.with_hooks(function, recorder)
        if isinstance(function, np.ufunc | BuiltinFunctionType):
            return "it is not a Python function"
        # The hook of this call sees to a partial, a callable object, or a function of NumPy's.
        copy = callees.with_hooks(_call, recorder)  # type: ignore[arg-type]
        return copy if isinstance(copy, str) else functools.partial(copy, function)


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return function(*args, **kwargs)


def _sizes(values: Iterable[object]) -> tuple[int, ...]:
    """Return the orders of magnitude of the arrays, and below zero, of the integers and the flags.

    An integer may be an extent or a count of steps, and a flag may choose between cheap work and costly.
    """
    return tuple([_magnitude(value, True) for value in values])


def _magnitude(value: UsersObject, is_argument: bool) -> int:
    kind = type(value)
    category = CATEGORIES[kind]
    if category is ARRAY:
        return int(value.size.bit_length()) + 64 * (kind.__module__ != "numpy")
    if kind is int or kind is bool:
        return -int(value.bit_length()) if is_argument else 0
    if not is_argument or category not in (CONTAINER, FOREIGN):
        return 0
    if category is FOREIGN:
        value = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ and kind is not type else ()
    items = itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    return max(
        [_magnitude(item, category is CONTAINER and type(item) is int) for item in tuple(items)], default=0, key=abs
    )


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
