"""What a trace took for constants from outside the function, so that a change is noticed."""

import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from cuops.tracing.origins import is_library

# Comparing this many bytes on each call takes about as long as looking up one argument.
_LARGEST_WATCHED_ARRAY = 1024
# A table of functions has fewer entries than this, and searching a data set would be slow.
_LONGEST_SEARCHED = 256


class Captured(NamedTuple):
    # Each reads something, and has what it found. Variables compare by identity, and arrays' bytes by value.
    variables: tuple[tuple[Callable[[], object], object], ...] = ()
    contents: tuple[tuple[Callable[[], bytes], bytes], ...] = ()


def captured_by(roots: Iterable[object], earlier: Captured, passed: Iterable[object] = ()) -> Captured:
    """The variables and small arrays that the user's code can reach by name from the roots, and the `earlier` ones.

    The `passed` arrays are read on each call anyway.
    """
    search = _Search(set(map(id, passed)))
    search.run(roots)
    contents = {
        id(getattr(read, "__self__", read)): (read, held) for read, held in (*earlier.contents, *search.contents)
    }
    variables = {_identity(read): (read, held) for read, held in (*earlier.variables, *search.variables)}
    return Captured(tuple(variables.values()), tuple(contents.values()))


def _identity(read: Callable[[], object]) -> tuple[object, ...]:
    assert isinstance(read, functools.partial)
    return id(getattr(read.func, "__self__", None)), *(own if isinstance(own, str) else id(own) for own in read.args)


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals, attributes and modules that it names."""
    return frozenset(code.co_names).union(*map(names_in, _nested(code)))


@functools.lru_cache(maxsize=1024)
def _globals_in(code: CodeType) -> frozenset[str]:
    loads = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return frozenset(loads).union(*map(_globals_in, _nested(code)))


def _nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def members_of(kind: type, name: str) -> Iterator[object]:
    """Those of its bases too. The look-up runs none of the user's code."""
    return (vars(base)[name] for base in kind.__mro__ if name in vars(base) and not _is_fixed(base.__module__))


def inner_functions(value: object) -> list[object]:
    """What a wrapper calls."""
    kind = type(value)
    if kind is functools.partial or kind is MethodType or kind is property:
        names = ("func", "args", "keywords", "__func__", "__self__", "fget")
        return [getattr(value, name) for name in names if hasattr(value, name)]
    if kind is staticmethod or kind is classmethod:
        return [value.__func__]  # type: ignore[attr-defined]
    return [own[name]] if (name := "__wrapped__") in (own := attributes_of(value)) else []


def attributes_of(value: object) -> dict[str, object]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if isinstance(attributes, dict) else {}


def _is_fixed(module_name: object) -> bool:
    """A library's globals stay as they are."""
    return is_library(module_name) or str(module_name).partition(".")[0] in sys.stdlib_module_names


class _Search:
    def __init__(self, passed: set[int]) -> None:
        self._passed = passed
        self.variables: list[tuple[Callable[[], object], object]] = []
        self.contents: list[tuple[Callable[[], bytes], bytes]] = []
        self._seen: dict[tuple[int, frozenset[str]], object] = {}

    def run(self, roots: Iterable[object]) -> None:
        # Each value comes with the names in the code that reached it, which are the attributes that it may use.
        pending = [(root, frozenset[str]()) for root in roots]
        while pending:
            value, names = pending.pop()
            function = value.__func__ if type(value) is MethodType else value
            if type(function) is FunctionType:
                names = names_in(function.__code__)
            if (id(value), names) not in self._seen:
                self._seen[id(value), names] = value
                pending += [(found, names) for found in self._reached_from(value, names)]

    def _reached_from(self, value: object, names: frozenset[str]) -> Iterable[object]:
        kind = type(value)
        if type(value) is FunctionType:
            # A library's closures may hold a function of the user's.
            found = [self._watch(functools.partial(_contents, cell)) for cell in value.__closure__ or ()]
            if _is_fixed(value.__globals__.get("__name__")):
                return found
            imported = [sys.modules.get(name) for name in names - _globals_in(value.__code__)]
            return [
                *found,
                *self._watch_all(value.__globals__, _globals_in(value.__code__)),
                *imported,
                value.__defaults__,
                value.__kwdefaults__,
            ]
        if issubclass(kind, ModuleType):
            own = attributes_of(value)
            return () if _is_fixed(own.get("__name__")) else self._watch_all(own, names)
        if type(value) is np.ndarray:
            if value.nbytes <= _LARGEST_WATCHED_ARRAY and id(value) not in self._passed:
                self.contents.append((value.tobytes, value.tobytes()))
            return ()
        if issubclass(kind, tuple | list | dict):
            items = value.values() if isinstance(value, dict) else value
            return list(items) if len(items) <= _LONGEST_SEARCHED else ()  # type: ignore[arg-type,call-overload]
        owner, own = value if isinstance(value, type) and issubclass(kind, type) else kind, attributes_of(value)
        members = [member for name in (*names, "__call__") for member in members_of(owner, name)]
        # A method's attributes of `self` are those of this object.
        if (
            further := frozenset(
                name for member in members if type(member) is FunctionType for name in names_in(member.__code__)
            )
            - names
        ):
            members = [*self._reached_from(value, names | further)]
        attributes = () if _is_fixed(kind.__module__) and kind is not SimpleNamespace else names & own.keys()
        return [*members, *(own[name] for name in attributes), *inner_functions(value)]

    def _watch_all(self, namespace: dict[str, object], names: frozenset[str]) -> list[object]:
        return [self._watch(functools.partial(namespace.get, name)) for name in names & namespace.keys()]

    def _watch(self, read: Callable[[], object]) -> object:
        self.variables.append((read, held := read()))
        return held


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
