"""The globals and closure variables that a trace took for constants, so that a change to one is noticed."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

# Reads a variable, and what it held.
Watched: TypeAlias = tuple[Callable[[], Any], Any]

_LIBRARIES = ("cuops", "cupy", "cupyx", "numpy", "scipy")


def captured_by(function: Any) -> list[Watched]:
    """The variables that `function` names, and those of the user's functions that it reaches through them."""
    watched: list[Watched] = []
    pending, seen = [function], set()
    while pending:
        value = pending.pop()
        if id(value) in seen or not callable(value):
            continue
        seen.add(id(value))
        if isinstance(value, functools.partial):
            pending += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, FunctionType):
            found = [(read, read()) for read in _variables(value)]
            watched += found
            pending += [held for _, held in found]
        else:
            # A bound method, or a fused function. The look-up runs none of the object's own code.
            wrapped = inspect.getattr_static(value, "__wrapped__", None)
            pending.append(value.__func__ if isinstance(value, MethodType) else wrapped)
    return watched


def _variables(function: FunctionType) -> Iterator[Callable[[], Any]]:
    # A library's globals stay as they are, but its closures may hold a function of the user's.
    if function.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES:
        names = set(_names(function.__code__)) & function.__globals__.keys()
        yield from (functools.partial(function.__globals__.get, name) for name in names)
    yield from (functools.partial(_contents, cell) for cell in function.__closure__ or ())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
