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

from cuops.graph.nodes import SourceLine
from cuops.jit.costs import Thresholds
from cuops.jit.pending import real
from cuops.jit.recorder import Recorder, Rewritten
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, PENDING
from cuops.tracing.origins import UsersObject, is_installed, is_library, is_library_or_standard
from cuops.tracing.twins import Twin

# These modules' functions mostly call others: they are decorators' wrappers.
_WRAPPING_MODULES = {"functools", "contextlib", "numpy._core._ufunc_config"}
# These are called among array operations, and are entered as a package is, to spare a flush.
_OPEN_MODULES = {"typing", "enum", "dataclasses", "collections", "collections.abc", "abc", "numbers"}
ARRAY_CODE = ("scipy.", "cupyx.", "numpy.polynomial.", "numpy.lib._scimath")
# Giving an instruction hooks takes some 30 microseconds, so a plotting library must not be entered all the way down.
_MOST_SPECULATED = 12_000
# Past this many instructions without an array operation, a flush costs less than more hooks do.
_MOST_IDLE = 20_000
# After so many calls without array work, large arrays among the attributes of its arguments no longer count.
_MOST_TRIES = 16
# A package's checks of its input then run plainly, but for one call in so many, which may find work after all.
_RETRY_PERIOD = 7
_MOST_ITEMS = 32


class _Origin(enum.Enum):
    USERS = enum.auto()
    INSTALLED = enum.auto()
    # A library's code that is entered only for the large arrays that it is given.
    ARRAY_CODE = enum.auto()
    CLOSED = enum.auto()


class _Profile:
    """What is known of a code object."""

    __slots__ = ("has_worked", "idle_calls", "instructions", "is_ordinary", "origin", "package", "rewritten", "tries")

    def __init__(self, function: FunctionType) -> None:
        module = str(function.__globals__.get("__name__"))
        self.package = package_of(function)
        if module in _WRAPPING_MODULES or module.startswith(ARRAY_CODE):
            self.origin = _Origin.ARRAY_CODE
        elif is_library_or_standard(module) and module not in _OPEN_MODULES:
            self.origin = _Origin.CLOSED
        else:
            self.origin = _Origin.INSTALLED if is_installed(function.__code__.co_filename) else _Origin.USERS
        self.is_ordinary = self.origin in (_Origin.USERS, _Origin.INSTALLED) and "array_api_compat.common" not in module
        # An instruction takes about this many bytes, with its cache.
        self.instructions = len(function.__code__.co_code) // 6
        self.rewritten: Rewritten | str | None = None
        # Whether an operation was ever recorded while it ran, and its calls until then: without large arrays, and with.
        self.has_worked, self.idle_calls, self.tries = False, 0, 0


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


def with_hooks(function: FunctionType, recorder: Recorder, line: SourceLine | None = None) -> FunctionType | str:
    """Return a copy for one call from that line, or why there can be none."""
    return _copy_of(function, _profile_of(function), recorder, line)


def has_hooks(code: CodeType) -> bool:
    profile = _PROFILES.get(id(code))
    return profile is not None and type(profile.rewritten) is Rewritten and profile.rewritten.code is code


def is_ordinary(function: FunctionType) -> bool:
    """Whether it is no array library's own, so that the only question is whether to enter it."""
    return (_PROFILES.get(id(function.__code__)) or _profile_of(function)).is_ordinary


def is_idle(callee: object) -> bool:
    """Whether it is a function that was entered many times with large arrays, and did no work on them."""
    function = callee.__func__ if type(callee) is MethodType else callee
    profile = _PROFILES.get(id(function.__code__)) if type(function) is FunctionType else None
    return profile is not None and profile.tries > _MOST_TRIES and not profile.has_worked


def entered(
    function: FunctionType, recorder: Recorder, arguments: Sequence[object], line: SourceLine
) -> FunctionType | None:
    """Return a copy with hooks, if the call is worth one."""
    profile = _PROFILES.get(id(function.__code__)) or _profile_of(function)
    if profile.has_worked and profile.is_ordinary:
        if recorder.is_speculating:
            recorder.is_speculating = False
            note_work()
    elif not _is_worth_entering(profile, recorder, arguments):
        return None
    copy = _copy_of(function, profile, recorder, line)
    return None if isinstance(copy, str) else copy


def hooked(
    callee: UsersObject, recorder: Recorder, arguments: Sequence[object], line: SourceLine
) -> Callable[..., object] | None:
    """Return what to call in place of a function, a method, a class or a callable object, if that is worth hooks."""
    kind = type(callee)
    if kind is FunctionType:
        return entered(callee, recorder, arguments, line)
    if issubclass(kind, Decorated):
        return hooked(callee.__wrapped__, recorder, arguments, line)
    if kind is type:
        is_plain = member_of(callee, "__new__") is object.__new__ and not member_of(callee, "__del__")
        initialise = is_plain and hooked(member_of(callee, "__init__"), recorder, arguments, line)
        return functools.partial(_construct, callee, initialise) if initialise else None
    function, receiver = (
        (callee.__func__, callee.__self__) if kind is MethodType else (member_of(kind, "__call__"), callee)
    )
    is_python = type(function) is FunctionType or issubclass(type(function), Decorated)
    found = hooked(function, recorder, [receiver, *arguments], line) if is_python else None
    return found and MethodType(found, receiver)


def special_method(
    owner: object, name: str, recorder: Recorder, arguments: Sequence[object], line: SourceLine
) -> Callable[..., object] | None:
    """Return the method behind an instruction, bound and with hooks, if it is worth those."""
    method = member_of(type(owner), name)
    found = hooked(method, recorder, arguments, line) if type(method) is FunctionType else None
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


def _is_worth_entering(profile: _Profile, recorder: Recorder, arguments: Sequence[object]) -> bool:
    owner, origin = recorder.owner, profile.origin
    if origin is _Origin.CLOSED and profile.package != owner.package:
        return False
    is_speculative = origin is not _Origin.USERS and profile.rewritten is None
    if not profile.is_ordinary or is_speculative:
        if (profile.has_worked and origin is not _Origin.ARRAY_CODE) or has_much(arguments, 2):
            return _try(profile, recorder)
        if origin is _Origin.ARRAY_CODE or (is_speculative and owner.speculated > _MOST_SPECULATED):
            return False
        owner.speculated += profile.instructions * is_speculative
    if recorder.tape.length or recorder.selections:
        tape, count = recorder.idle_instructions
        recorder.idle_instructions = recorder.tape, (count := profile.instructions + count * (tape is recorder.tape))
        return count < _MOST_IDLE
    if has_much(arguments, 2 if profile.idle_calls + profile.tries < _MOST_TRIES else 1):
        return _try(profile, recorder)
    # Its arrays may be out of sight, or yet to be made. So it is tried at its first, second and fourth call, and so on.
    profile.idle_calls += 1
    is_tried = profile.idle_calls.bit_count() == 1 or not Thresholds.least_elements
    recorder.is_speculating |= is_tried
    return is_tried


def _try(profile: _Profile, recorder: Recorder) -> bool:
    """Whether to enter a function for the large arrays that it is given."""
    if profile.has_worked or recorder.tape.length or recorder.selections:
        return True
    profile.tries += 1
    is_idle = profile.tries > _MOST_TRIES and profile.origin is not _Origin.USERS and Thresholds.least_elements
    if is_idle and profile.tries % _RETRY_PERIOD:
        return False
    recorder.is_speculating = True
    return True


def _copy_of(
    function: FunctionType, profile: _Profile, recorder: Recorder, line: SourceLine | None
) -> FunctionType | str:
    if (found := profile.rewritten) is None:
        found = profile.rewritten = recorder.owner.rewrite(function.__code__)
        if not isinstance(found, str):
            _PROFILES[id(found.code)] = profile
    if isinstance(found, str):
        return found
    journal = recorder.journal
    journal.spent += found.cost
    # The decorated function's package counts as the user's. Another one passes on the user's line that called it.
    if profile.package != recorder.owner.package and profile.origin is not _Origin.USERS:
        journal.note_caller(found.code.co_filename, line and journal.callers.get(line.file, line), recorder.tape.length)
    copy = FunctionType(found.code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def _profile_of(function: FunctionType) -> _Profile:
    code = function.__code__
    if id(code) not in _PROFILES:
        weakref.finalize(code, _forget, id(code)).atexit = False
        _PROFILES.setdefault(id(code), _Profile(function))
    return _PROFILES[id(code)]


def _forget(identity: int) -> None:
    profile = _PROFILES.pop(identity, None)
    if profile and isinstance(profile.rewritten, Rewritten):
        _PROFILES.pop(id(profile.rewritten.code), None)


def _construct(kind: type, initialise: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    instance: object = object.__new__(kind)
    if (result := initialise(instance, *args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not '{type(real(result)).__name__}'")
    return instance
