"""Following a body's operations to the outside objects that its result can depend on.

The user's Python is followed, read by read. Any other code may read all of what it is given, so that is guarded whole.
"""

import collections
import contextlib
import functools
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cuops.tracing.bytecode.editing import NotRewritableError
from cuops.tracing.origins import is_installed, is_library_or_standard
from cuops.tracing.outside import effects, objects
from cuops.tracing.outside.effects import Effect
from cuops.tracing.outside.hooks import OBSERVER, lend_hooks
from cuops.tracing.outside.objects import CONTAINERS, is_immutable, is_instance, is_users_class, is_users_function
from cuops.tracing.outside.reads import COMPILED_METHODS, Reads
from cuops.tracing.symbols import Symbol

# These ask only for a type, which every guard checks.
_OF_TYPES = isinstance, issubclass, type, callable
# These only look something up, so a guard can call them again.
_LOOK_UPS = getattr, hasattr, len, vars, os.getenv
_CACHED_FUNCTION = type(functools.cache(len))


class Watcher:
    """The observer of one trace. A store is guarded like a read, so only one that would change nothing is skipped."""

    def __init__(self) -> None:
        self.reads = Reads()
        self._lent = contextlib.ExitStack()
        # By identity, the functions and classes that have hooks.
        self._followed: dict[int, object] = {}
        self._copy_of_self: object = None
        # Whether other code may call the user's, and so get what that returns.
        self._has_callbacks = False

    @contextlib.contextmanager
    def watching(self, function: object, arguments: Iterable[object], receivers: tuple[object, ...]) -> Iterator[None]:
        """For a method, `receivers` has its object and what the body gets in place of that."""
        if receivers:
            self.reads.add_receiver(*receivers)
            self._copy_of_self = receivers[-1]
        for root in (function, *arguments):
            self.reads.add_root(root)
        with self._lent:
            self._vet_call(function, ())
            token = OBSERVER.set(self)
            try:
                yield
            finally:
                OBSERVER.reset(token)

    def give_up(self, reason: str) -> None:
        self.reads.give_up(reason)

    def global_variable(self, namespace: dict[str, object], name: str) -> None:
        self.reads.peek_variable(namespace, name)

    def closure_variable(self, cell: CellType) -> None:
        if self.reads.is_outside(cell):
            self.reads.peek(getattr, cell, "cell_contents")

    def attribute(self, name: str, owner: Any) -> object:
        if _is_fixed(owner):
            # Its attributes stay as they are, but one such as `os.environ` can change within.
            self.reads.add_root(found := getattr(owner, name))
            return found
        if self.reads.is_outside(owner):
            self._follow_unless_installed(owner)
            return self.reads.read(getattr, owner, name)
        if not is_instance(owner, Symbol):
            self.class_member(name, getattr(owner, "__self__", None) if type(owner) is super else owner)
        return getattr(owner, name)

    def class_member(self, name: str, instance: object) -> None:
        kind = instance if isinstance(instance, type) else type(instance)
        self._follow_class(kind)
        for base in filter(is_users_class, kind.__mro__):
            if name in vars(base):
                self.reads.peek_variable(vars(base), name)

    def touch_attribute(self, name: str, owner: object) -> None:
        self._follow_class(type(owner))
        if self.reads.is_outside(owner) and self.reads.peek(hasattr, owner, name):
            with contextlib.suppress(Exception):
                self.attribute(name, owner)

    def item(self, container: Any, key: object) -> object:
        if self.reads.can_repeat(container, key) and not is_instance(container, type):
            self._follow_unless_installed(container)
            return self.reads.read(operator.getitem, container, key)
        self._look_up_unguarded(container, key)
        return container[key]

    def store_item(self, value: object, container: object, key: object) -> None:
        if is_instance(container, dict) and self.reads.can_repeat(container, key):
            self._follow_class(type(container))
            if self.reads.peek(operator.contains, container, key):
                self.reads.peek(operator.getitem, container, key)
        else:
            self._look_up_unguarded(container, key)
        # An array takes a copy of the elements, and a slice of a list one of the items.
        if not is_instance(container, CONTAINERS) or isinstance(key, slice):
            self.use(value)

    def contains(self, key: object, container: object) -> None:
        if self.reads.can_repeat(container, key) and not isinstance(container, Iterator):
            self._follow_unless_installed(container)
            self.reads.peek(operator.contains, container, key)
        else:
            self._look_up_unguarded(container, key)

    def truth(self, value: object) -> None:
        self._follow_class(type(value))
        if self.reads.can_repeat(value):
            self.reads.peek(bool, value)

    def identities(self, *values: object) -> None:
        for value in values:
            self.reads.guard_identity(value)

    def enter(self, manager: object) -> None:
        self._follow_class(type(manager))

    def iterate(self, iterable: object) -> None:
        if not is_instance(iterable, CONTAINERS):
            self.use(iterable)
        else:
            self._follow_class(type(iterable))
            if self.reads.is_outside(iterable):
                self.reads.guard_contents(iterable)

    def use(self, *values: object) -> None:
        self._hand_over(values, with_attributes=False)

    def match(self, *values: object) -> None:
        self._hand_over(values, with_attributes=True)

    def returned(self, value: object) -> None:
        if self._has_callbacks:
            self.use(value)

    def call(self, is_discarded: bool, callee: Any, *arguments: object) -> object:
        """Return what to call. For a look-up in an outside object, that also guards the result."""
        function, operands = _unbound(callee, arguments)
        is_get = getattr(function, "__name__", "") == "get" and operands and isinstance(operands[0], Mapping)
        is_cached = type(function) is _CACHED_FUNCTION
        if is_get or is_cached or any(function is look_up for look_up in _LOOK_UPS):
            if function is getattr and len(operands) == 2 and isinstance(operands[1], str):
                return lambda owner, name: self.attribute(name, owner)
            if arguments or is_cached:
                return functools.partial(self._look_up, function, *operands[: len(operands) - len(arguments)])
        self._vet_call(callee, arguments, is_discarded)
        return callee

    def starred_call(self, is_discarded: bool, callee: object, args: Any, kwargs: Any = None) -> None:
        self.iterate(args)
        positional = objects.items_of(args) if is_instance(args, CONTAINERS) else (args,)
        self._vet_call(callee, (*positional, *(kwargs or {}).values()), is_discarded)

    def _look_up(self, function: Any, /, *operands: object, **keywords: object) -> object:
        reads_outside = type(function) is _CACHED_FUNCTION or function is os.getenv
        if not keywords and self.reads.can_repeat(*operands, *[function] * reads_outside):
            for operand in operands[:1]:
                self._follow_unless_installed(operand)
            return self.reads.read(function, *operands)
        if function in _LOOK_UPS[:-1] and not self.reads.is_outside(operands[0]):
            self.class_member(str(operands[1]) if operands[1:] else "", operands[0])
        elif function is getattr:
            return (
                self.attribute(str(operands[1]), operands[0])
                if self.reads.peek(hasattr, *operands[:2])
                else operands[2]
            )
        else:
            self._vet_call(function, (*operands, *keywords.values()))
        return function(*operands, **keywords)

    def _look_up_unguarded(self, container: object, key: object) -> None:
        """The body takes or replaces an item in a way that no guard can repeat."""
        self.use(key)
        if self.reads.is_outside(container):
            self.iterate(container)
        else:
            self._follow_class(type(container))

    def _vet_call(self, callee: Any, arguments: tuple[object, ...], is_discarded: bool = False) -> None:
        """Follow a callee, or else guard what it is given, or else give up."""
        function, operands = _unbound(callee, arguments)
        if self.reads.obstacle or any(function is blind for blind in _OF_TYPES) or self._follow_callee(function):
            return None
        if type(callee) is MethodType and is_users_class(type(callee.__self__)):
            # An inherited method of a library's class may call any of the user's.
            self._follow_class(type(callee.__self__), every_method=True)
        if function in (list.append, collections.deque.append):
            if self.reads.is_outside(operands[0]):
                self.reads.note_append(operands[0])
            return None
        if function is setattr and len(operands) == 3:
            return self.touch_attribute(str(operands[1]), operands[0])
        effect = effects.effect_of(_inherited(function) if callee is function or type(callee) is MethodType else callee)
        if effect is Effect.UNKNOWN:
            # A call whose result is dropped can reach the body only through an argument.
            if not (is_discarded and all(is_immutable(value) or is_instance(value, Symbol) for value in arguments)):
                self.give_up(f"it calls {effects.name_of(callee)}, whose result may change")
        elif effect is not Effect.OUTPUT:
            has_state = not objects.is_known_by_identity(function) and not _is_ours(function)
            self._hand_over((*operands, *[function] * has_state), with_attributes=effect is Effect.READS_ATTRIBUTES)
        return None

    def _follow_callee(self, function: Any) -> bool:
        """Give hooks to the user's code that a call runs. Return whether that code alone gets the arguments."""
        if is_users_function(function):
            return self._follow(function)
        if isinstance(function, type):
            self._follow_class(function)
            return any(any(objects.members_of(function, name)) for name in ("__init__", "__new__"))
        self._follow_class(type(function))
        if any(objects.members_of(type(function), "__call__")):
            return True
        inner = objects.inner_functions(function)
        if id(function) not in self._followed:
            self._followed[id(function)] = function
            for wrapped in inner:
                if self.reads.is_outside(function):
                    self.reads.add_root(wrapped)
                self._vet_call(wrapped, ())
        return any(map(is_users_function, inner)) and type(function) is not _CACHED_FUNCTION

    def _follow(self, function: FunctionType) -> bool:
        if id(function) not in self._followed and not self.reads.obstacle:
            self._followed[id(function)] = function
            try:
                take_back = lend_hooks(function)
            except NotRewritableError as error:
                self.give_up(str(error))
                return True
            if take_back:
                self._lent.callback(take_back)
                self.reads.add_root(function)
        return True

    def _follow_class(self, kind: type, *, every_method: bool = False) -> None:
        """Give hooks to what Python calls by itself: the operators and properties of a class."""
        if id(kind) in self._followed and not every_method:
            return
        self._followed[id(kind)] = kind
        for base in filter(is_users_class, kind.__mro__):
            for name, member in list(vars(base).items()):
                if every_method or name.startswith("__") or isinstance(member, property | functools.cached_property):
                    for function in filter(is_users_function, (member, *objects.inner_functions(member))):
                        self._follow(function)  # type: ignore[arg-type]
                elif hasattr(type(member), "__get__"):
                    self._follow_class(type(member))

    def _follow_unless_installed(self, owner: object) -> None:
        """The guard repeats the read anyway. Only the user's own classes are searched for a read that has effects."""
        kind = owner if isinstance(owner, type) else type(owner)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if owner is self._copy_of_self or not (file and is_installed(file)):
            self._follow_class(kind)

    def _hand_over(self, values: Iterable[object], *, with_attributes: bool) -> None:
        """Guard all that code without hooks can read of these values."""
        reads, pending, seen = self.reads, list(values), dict[int, object]()
        while pending and not reads.obstacle:
            value = pending.pop()
            if is_instance(value, Symbol) or id(value) in seen or is_immutable(value):
                continue
            seen[id(value)], kind, is_outside = value, type(value), reads.is_outside(value)
            self._follow_class(kind)
            if is_instance(value, (*CONTAINERS, slice)):
                if is_outside:
                    reads.guard_contents(value)
                pending += objects.items_of(value)
            elif kind in (np.ndarray, np.memmap):
                if is_outside:
                    reads.guard_contents(value)
            elif kind is MethodType or objects.is_known_by_identity(value):
                if callable(value) and not (isinstance(value, type) and _is_fixed(value)):
                    self._has_callbacks |= not isinstance(value, type)
                    self._vet_call(value, ())
            elif is_outside and objects.has_hidden_state(kind):
                self.give_up(f"it uses a {kind.__module__}.{kind.__name__} from outside, whose state cannot be checked")
            elif _is_ours(value):
                self._follow_callee(value)
            else:
                reads.guard_identity(value)
                self._has_callbacks |= callable(value) or hasattr(kind, "__array__")
                if with_attributes or not is_users_class(kind):
                    pending += self._attributes(value)

    def _attributes(self, value: object) -> list[object]:
        slots = (slot for base in type(value).__mro__ for slot in vars(base).get("__slots__", ()))
        names = [name for name in (*objects.attributes_of(value), *slots) if name != "__weakref__"]
        if self.reads.is_outside(value):
            return [self.reads.peek(getattr, value, name) for name in names]
        return [getattr(value, name, None) for name in names]


def _unbound(callee: Any, arguments: tuple[object, ...]) -> tuple[Any, tuple[object, ...]]:
    """The function behind a method or a partial, and all that it is passed."""
    if type(callee) is functools.partial or type(callee) is MethodType:
        function, *given = objects.inner_functions(callee)
        return _unbound(function, (*given, *arguments))
    owner = getattr(callee, "__self__", None) if is_instance(callee, COMPILED_METHODS) else None
    if owner is None or is_instance(owner, (ModuleType, type)) or objects.is_known_by_identity(owner):
        return callee, arguments
    methods = (
        vars(base)[callee.__name__]
        for base in type(owner).__mro__
        if callee.__name__ in vars(base) and not is_users_class(base)
    )
    return next(methods, callee), (owner, *arguments)


def _inherited(function: object) -> object:
    """A class of the user's with no constructor of its own is made by that of a base."""
    return (
        next(base for base in function.__mro__ if not is_users_class(base)) if isinstance(function, type) else function
    )


def _is_fixed(owner: object) -> bool:
    """Whether it is a module or a class of an array library's or of Python's own."""
    if is_instance(owner, ModuleType):
        return is_library_or_standard(str(objects.attributes_of(owner).get("__name__")))
    return is_instance(owner, type) and not is_users_class(owner)  # type: ignore[arg-type]


def _is_ours(value: object) -> bool:
    module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
    return str(module).partition(".")[0] == "cuops"
