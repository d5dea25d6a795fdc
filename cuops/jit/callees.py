"""Which functions get hooks of their own. That is any pure-Python one which may do array work, or spare a flush."""

import enum
import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FrameType, FunctionType, MethodType
from typing import NamedTuple

import numpy as np

from cuops.jit import costs
from cuops.jit.costs import Thresholds
from cuops.jit.pending import real
from cuops.jit.recorder import Recorder, Rewritten
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, PENDING
from cuops.tracing.origins import UsersObject, is_installed, is_library, is_library_or_standard
from cuops.tracing.twins import Twin

# These modules' functions mostly call others: they are decorators' wrappers.
_WRAPPING_MODULES = {"functools", "contextlib", "numpy._core._ufunc_config"}
_ARRAY_CODE = ("scipy.", "cupyx.", "numpy.polynomial.", "numpy.lib._scimath")
# Giving an instruction hooks takes some 30 microseconds, so a plotting library must not be entered all the way down.
_MOST_SPECULATED = 12_000
# Past this many instructions without an array operation, a flush costs less than more hooks do.
_MOST_IDLE = 20_000
_MOST_ITEMS = 32


class _Origin(enum.Enum):
    USERS = enum.auto()
    INSTALLED = enum.auto()
    # A library's code that is entered only for the large arrays that it is given.
    ARRAY_CODE = enum.auto()
    CLOSED = enum.auto()


class _Profile:
    """What is known of a code object."""

    __slots__ = ("has_worked", "idle_calls", "origin", "package", "rewritten")

    def __init__(self, function: FunctionType) -> None:
        module = str(function.__globals__.get("__name__"))
        self.package = package_of(function)
        if module in _WRAPPING_MODULES or module.startswith(_ARRAY_CODE):
            self.origin = _Origin.ARRAY_CODE
        elif is_library_or_standard(module):
            self.origin = _Origin.CLOSED
        else:
            self.origin = _Origin.INSTALLED if is_installed(function.__code__.co_filename) else _Origin.USERS
        self.rewritten: Rewritten | str | None = None
        # Whether an operation was ever recorded while it ran, and how often it was called until then.
        self.has_worked, self.idle_calls = False, 0


# Code is looked up by its identity, as equal code may stem from two files. A copy with hooks has its original's.
_PROFILES: dict[int, _Profile] = {}


class Decorated:
    __wrapped__: Callable[..., object]


class ArrayMethod(NamedTuple):
    """A method that is about to be called. The call's hook takes the array out of `owner`, so that nothing holds it."""

    twin: Twin
    name: str
    owner: list[UsersObject]

    def __call__(self, *args: object, **kwargs: object) -> object:
        return getattr(real(self.owner[0]), self.name)(*args, **kwargs)


def with_hooks(function: FunctionType, recorder: Recorder) -> FunctionType | str:
    """Return a copy for one call, or why there can be none."""
    profile = _PROFILES.get(id(function.__code__)) or _register(function.__code__, _Profile(function))
    if profile.rewritten is None:
        profile.rewritten = recorder.owner.rewrite(function.__code__)
        if not isinstance(profile.rewritten, str):
            _PROFILES[id(profile.rewritten.code)] = profile
    if isinstance(found := profile.rewritten, str):
        return found
    recorder.journal.microseconds_saved -= costs.ENTERING + costs.INSTRUCTION * found.instructions
    copy = FunctionType(found.code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def hooked(callee: UsersObject, recorder: Recorder, arguments: Sequence[object]) -> Callable[..., object] | None:
    """Return what to call in place of a function, a method, a class or a callable object, if that is worth hooks."""
    kind = type(callee)
    if kind is FunctionType:
        copy = with_hooks(callee, recorder) if _is_worth_entering(callee, recorder, arguments) else ""
        return None if isinstance(copy, str) else copy
    if issubclass(kind, Decorated):
        return hooked(callee.__wrapped__, recorder, arguments)
    if kind is type:
        is_plain = member_of(callee, "__new__") is object.__new__ and not member_of(callee, "__del__")
        initialise = is_plain and hooked(member_of(callee, "__init__"), recorder, arguments)
        return functools.partial(_construct, callee, initialise) if initialise else None
    function, receiver = (
        (callee.__func__, callee.__self__) if kind is MethodType else (member_of(kind, "__call__"), callee)
    )
    is_python = type(function) is FunctionType or issubclass(type(function), Decorated)
    found = hooked(function, recorder, [receiver, *arguments]) if is_python else None
    return found and MethodType(found, receiver)


def special_method(
    owner: object, name: str, recorder: Recorder, arguments: Sequence[object]
) -> Callable[..., object] | None:
    """Return the method behind an instruction, bound and with hooks, if it is worth those."""
    method = member_of(type(owner), name)
    found = hooked(method, recorder, arguments) if type(method) is FunctionType else None
    return found and MethodType(found, owner)


def member_of(kind: type, name: str) -> UsersObject:
    for base in kind.__mro__:
        if name in (members := vars(base)):
            member = members[name]
            return member.__func__ if name == "__new__" and type(member) is staticmethod else member
    return None


def note_work() -> None:
    """The functions that are running record operations, so they are worth entering."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if profile := _PROFILES.get(id(frame.f_code)):
            profile.has_worked = True
        frame = frame.f_back


def has_much(values: Iterable[UsersObject], depth: int = 1) -> bool:
    """Whether an array is pending, on a GPU or large, among the values or in their containers and attributes."""
    for value in values:
        category = CATEGORIES[kind := type(value)]
        if category is ARRAY or category is PENDING:
            array = value.array if category is PENDING and not value.step else value
            if type(array) is not np.ndarray or array.size >= Thresholds.least_elements:
                return True
        elif depth and category >= CONTAINER:
            if category is FOREIGN:
                value = object.__getattribute__(value, "__dict__") if depth > 1 and _has_attributes(kind) else ()
            items = value.values() if isinstance(value, dict) else value
            if has_much(tuple(itertools.islice(items, _MOST_ITEMS)), depth - 1):
                return True
    return False


def package_of(function: object) -> str:
    """Return the outermost package, or in a library, whose other parts are not the user's, the innermost."""
    module = str(getattr(function, "__globals__", {}).get("__name__"))
    return module.rpartition(".")[0] or module if is_library(module) else module.partition(".")[0]


def _has_attributes(kind: type) -> bool:
    return bool(kind.__dictoffset__) and kind.__module__ != "builtins" and not issubclass(kind, type)


def _is_worth_entering(function: FunctionType, recorder: Recorder, arguments: Sequence[object]) -> bool:
    profile = _PROFILES.get(id(function.__code__)) or _register(function.__code__, _Profile(function))
    owner = recorder.owner
    origin = _Origin.USERS if profile.package == owner.package and profile.origin is _Origin.CLOSED else profile.origin
    if origin is _Origin.CLOSED:
        return False
    if profile.has_worked and origin is not _Origin.ARRAY_CODE:
        if (caller := _PROFILES.get(id(sys._getframe(4).f_code))) is None or not caller.has_worked:
            note_work()
        return True
    if has_much(arguments, 2):
        return True
    if origin is _Origin.ARRAY_CODE:
        return False
    if origin is _Origin.INSTALLED and profile.rewritten is None:
        if owner.speculated > _MOST_SPECULATED:
            return False
        owner.speculated += len(function.__code__.co_code) // 6
    if recorder.tape.length or recorder.selections:
        tape, count = recorder.idle_instructions
        count = len(function.__code__.co_code) // 6 + (count if tape is recorder.tape else 0)
        recorder.idle_instructions = recorder.tape, count
        return count < _MOST_IDLE
    # Its arrays may be out of sight, or yet to be made. So it is tried at its first, second and fourth call, and so on.
    profile.idle_calls += 1
    return profile.idle_calls.bit_count() == 1 or not Thresholds.least_elements


def _register(code: CodeType, profile: _Profile) -> _Profile:
    weakref.finalize(code, _forget, id(code)).atexit = False
    return _PROFILES.setdefault(id(code), profile)


def _forget(identity: int) -> None:
    profile = _PROFILES.pop(identity, None)
    if profile and isinstance(profile.rewritten, Rewritten):
        _PROFILES.pop(id(profile.rewritten.code), None)


def _construct(kind: type, initialise: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    instance: object = object.__new__(kind)
    if (result := initialise(instance, *args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not '{type(real(result)).__name__}'")
    return instance
