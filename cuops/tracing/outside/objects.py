"""What can be told of any Python object, without running its code."""

import collections
import functools
import typing
from collections.abc import Collection, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)

import numpy as np

from cuops.tracing.origins import UsersObject, is_library_or_standard
from cuops.tracing.symbols import Symbol

MAPPINGS = dict, MappingProxyType
CONTAINERS = tuple, list, set, frozenset, collections.deque, *MAPPINGS
COMPILED_METHODS = BuiltinFunctionType, MethodWrapperType
# These can change, though they are hashed by their value.
_HASHED_BUT_MUTABLE = Symbol, np.void, memoryview, collections.UserString
# What these compiled classes keep in an instance never changes.
_STATELESS: tuple[object, ...] = object, SimpleNamespace, typing.Generic, int, float, str

# Bits of `type.__flags__`. A class that Python code made has the second, and not the first.
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def is_instance(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, it does not take a stand-in for the array that it stands for."""
    return issubclass(type(value), kinds)


def class_of(value: object) -> type:
    """A class stands for itself."""
    return typing.cast(type, value) if is_instance(value, type) else type(value)


def is_immutable(value: object) -> bool:
    """Whether it and all that it holds can never change, as for a number, a string, a dtype or a tuple of those."""
    kind = type(value)
    if value is None or value is ... or kind in (int, float, bool, str, complex, bytes):
        return True
    if issubclass(kind, _HASHED_BUT_MUTABLE):
        return False
    if issubclass(kind, (tuple, frozenset, slice)):
        return not (kind.__dictoffset__ and attributes_of(value)) and all(map(is_immutable, items_of(value)))
    if (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return True
    if is_users_class(kind) or callable(value) or issubclass(kind, CONTAINERS):
        return False
    # By Python's convention, what is hashed by its value does not change.
    return kind.__hash__ not in (None, object.__hash__) and kind.__eq__ is not object.__eq__


def is_known_by_identity(value: object) -> bool:
    """Modules, classes and functions: another one of the same type would do something else."""
    is_compiled = callable(value) and has_hidden_state(type(value)) and not is_users_class(type(value))
    return is_instance(value, (ModuleType, type)) or (is_compiled and type(value) is not MethodType)


def is_users_function(value: object) -> bool:
    """The functions of other installed packages count too, as they may be the user's own."""
    return type(value) is FunctionType and not is_library_or_standard(str(value.__globals__.get("__name__")))


def is_users_class(kind: type) -> bool:
    return not _is_compiled(kind) and not is_library_or_standard(str(kind.__module__))


def has_hidden_state(kind: type) -> bool:
    """Whether compiled code keeps more in an instance than its attributes, as in a file or a random generator."""
    return any(_is_compiled(base) for base in kind.__mro__ if base not in _STATELESS)


def _is_compiled(kind: type) -> bool:
    has_compiled_constructor = type(vars(kind).get("__new__")) is BuiltinFunctionType
    return kind.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) != _HEAP_TYPE or has_compiled_constructor


def items_of(container: object) -> tuple[object, ...]:
    """A mapping gives its keys, and then its values."""
    if isinstance(container, slice):
        return container.start, container.stop, container.step
    assert isinstance(container, Collection)
    return (*container, *container.values()) if isinstance(container, MAPPINGS) else tuple(container)


def attributes_of(value: object) -> dict[str, object]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if isinstance(attributes, dict) else {}


def attribute_names(value: object) -> tuple[str, ...]:
    slots = (slot for base in type(value).__mro__ for slot in vars(base).get("__slots__", ()))
    return tuple(name for name in (*attributes_of(value), *slots) if name != "__weakref__")


def members_of(kind: type, name: str) -> Iterator[object]:
    """What the user's classes among a class and its bases have under a name."""
    return (vars(base)[name] for base in kind.__mro__ if name in vars(base) and is_users_class(base))


def unbound(
    callee: UsersObject, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[UsersObject, tuple[object, ...], dict[str, object]]:
    """The function behind a method or a partial, and all that it is passed."""
    if type(callee) is functools.partial:
        return unbound(callee.func, (*callee.args, *args), {**callee.keywords, **kwargs})
    if type(callee) is MethodType:
        return unbound(callee.__func__, (callee.__self__, *args), kwargs)
    if type(callee).__name__ in ("GenericAlias", "_GenericAlias"):
        return typing.get_origin(callee), args, kwargs
    owner = callee.__self__ if is_instance(callee, COMPILED_METHODS) else None
    if owner is None or is_known_by_identity(owner):
        return callee, args, kwargs
    bases = (base for base in type(owner).__mro__ if callee.__name__ in vars(base) and not is_users_class(base))
    if base := next(bases, None):
        return vars(base)[callee.__name__], (owner, *args), kwargs
    return callee, args, kwargs


def inner_functions(value: object) -> list[object]:
    """What a wrapper calls, and what it passes to that."""
    if type(value) is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if type(value) is property:
        return [value.fget, value.fset]
    if type(value) is functools.cached_property:
        return [value.func]
    if type(value) is staticmethod or type(value) is classmethod:
        return [value.__func__]
    attributes = attributes_of(value)
    # A function under `singledispatch` has one for each class.
    registry = attributes.get("registry")
    dispatched = registry.values() if isinstance(registry, MappingProxyType) else ()
    return [attributes["__wrapped__"], *dispatched] if "__wrapped__" in attributes else []
