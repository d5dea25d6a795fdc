"""Following a body's operations to the outside objects that its result can depend on.

The user's Python is followed, read by read. Any other code may read all of what it is given, so that is guarded whole.
"""

import builtins
import collections
import contextlib
import functools
import operator
import sys
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType

import numpy as np

from cuops.bytecode.editing import call_with_keywords
from cuops.tracing.origins import UsersObject, is_installed, is_library_or_standard
from cuops.tracing.outside import effects, objects
from cuops.tracing.outside.effects import CACHED_FUNCTION, Effect
from cuops.tracing.outside.following import Follower
from cuops.tracing.outside.hooks import OBSERVER
from cuops.tracing.outside.objects import CONTAINERS, is_immutable, is_instance, is_users_class, is_users_function
from cuops.tracing.outside.reads import Reads
from cuops.tracing.symbols import Symbol

# These ask only for a type, which every guard checks.
_OF_TYPES = isinstance, issubclass, type, callable
_OF_MEMBERS = getattr, hasattr, len, vars, object.__getattribute__


class Watcher:
    """The observer of one trace. A store is guarded like a read, so only one that would change nothing is skipped."""

    def __init__(self) -> None:
        self.reads = Reads()
        self._follower = Follower(self.reads)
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
        with self._follower:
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
        if name not in namespace and not objects.is_known_by_identity(vars(builtins).get(name)):
            self.reads.peek_variable(vars(builtins), name)

    def closure_variable(self, cell: CellType) -> None:
        if self.reads.is_outside(cell):
            self.reads.peek(getattr, cell, "cell_contents")

    def attribute(self, name: str, owner: object) -> object:
        if _is_fixed(owner):
            # Its attributes stay as they are, but one such as `os.environ` can change within.
            self.reads.add_root(found := getattr(owner, name))
            return found
        if self.reads.is_outside(shared := objects.attributes_of(owner)) and not self.reads.is_outside(owner):
            # A new object may take an outside dict as its `__dict__`.
            self.reads.guard_identity(shared)
            self.reads.add_root(owner)
        if self.reads.is_outside(owner):
            self._follow_unless_installed(owner)
            return self.reads.read(getattr, owner, name)
        if not is_instance(owner, Symbol):
            self.class_member(name, getattr(owner, "__self__", None) if type(owner) is super else owner)
        return getattr(owner, name)

    def class_member(self, name: str, instance: object) -> None:
        kind = objects.class_of(instance)
        self._follower.follow_class(kind)
        is_shadowed = name in objects.attributes_of(instance)
        for base in filter(is_users_class, kind.__mro__):
            if name in vars(base) or not is_shadowed:
                self.reads.peek_member(base, name)

    def touch_attribute(self, name: str, owner: object) -> None:
        self._follower.follow_class(type(owner))
        if self.reads.is_outside(owner) and self.reads.peek(hasattr, owner, name):
            with contextlib.suppress(Exception):
                self.attribute(name, owner)

    def item(self, container: UsersObject, key: object) -> object:
        if self.reads.can_repeat(container, key) and not is_instance(container, type):
            self._follow_unless_installed(container)
            return self.reads.read(operator.getitem, container, key)
        self._look_up_unguarded(container, key)
        return container[key]

    def store_item(self, value: object, container: object, key: object) -> None:
        if is_instance(container, dict) and self.reads.can_repeat(container, key):
            self._follower.follow_class(type(container))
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
        self._follower.follow_class(type(value))
        if self.reads.can_repeat(value):
            self.reads.peek(bool, value)

    def identities(self, *values: object) -> None:
        if all(map(self.reads.is_outside, values)):
            for value in values:
                self.reads.guard_identity(value)

    def enter(self, manager: object) -> None:
        # A lock or a stream gives the body no value.
        if not objects.has_hidden_state(type(manager)) and self.reads.is_outside(manager):
            self.use(manager)
        self._follower.follow_class(type(manager))

    def iterate(self, iterable: object) -> None:
        if not is_instance(iterable, CONTAINERS):
            self.use(iterable)
        else:
            self._follower.follow_class(type(iterable))
            if self.reads.is_outside(iterable):
                self.reads.guard_contents(iterable)

    def use(self, *values: object) -> None:
        self._hand_over(values, with_attributes=False)

    def match(self, *values: object) -> None:
        self._hand_over(values, with_attributes=True)

    def returned(self, value: object) -> None:
        if self._has_callbacks:
            self.use(value)

    def call(self, is_discarded: bool, callee: object, *arguments: object) -> object:
        """Return what to call. For a look-up in an outside object, that also guards the result."""
        function, operands, _ = objects.unbound(callee, arguments, {})
        # Without an argument, `vars` reads the frame that calls it.
        if effects.is_look_up(function, operands) and (operands or function not in _OF_MEMBERS):
            return functools.partial(self._look_up, callee)
        self._vet_call(callee, arguments, is_discarded)
        return callee

    def starred_call(self, is_discarded: bool, callee: object, args: object, kwargs: UsersObject = None) -> None:
        self.iterate(args)
        positional = objects.items_of(args) if is_instance(args, CONTAINERS) else (args,)
        self._vet_call(callee, (*positional, *(kwargs or {}).values()), is_discarded)

    def _look_up(self, callee: UsersObject, /, *args: object, **kwargs: object) -> object:
        function, operands, keywords = objects.unbound(callee, args, kwargs)
        if function is getattr and len(operands) == 2 and isinstance(operands[1], str):
            return self.attribute(operands[1], operands[0])
        if function not in _OF_MEMBERS:
            self.reads.add_root(function)
        if self.reads.can_repeat(*operands, *keywords.values(), *[function] * (function not in _OF_MEMBERS)):
            for owner in operands[:1]:
                self._follow_unless_installed(owner)
            if keywords:
                return self.reads.read(call_with_keywords, function, tuple(keywords), *operands, *keywords.values())
            return self.reads.read(function, *operands)
        if function is getattr and len(operands) == 3 and self.reads.is_outside(operands[0]):
            self.touch_attribute(str(operands[1]), operands[0])
        elif function in _OF_MEMBERS and not self.reads.is_outside(operands[0]):
            self._follower.follow_class(type(operands[0]))
            for name in operands[1:2]:
                self.class_member(str(name), operands[0])
        else:
            self._vet_call(callee, (*args, *kwargs.values()))
        return callee(*args, **kwargs)

    def _look_up_unguarded(self, container: object, key: object) -> None:
        """The body takes or replaces an item in a way that no guard can repeat."""
        self.use(key)
        if self.reads.is_outside(container):
            self.iterate(container)
        else:
            self._follower.follow_class(type(container))

    def _vet_call(self, callee: object, arguments: tuple[object, ...], is_discarded: bool = False) -> None:
        """Follow a callee, or else guard what it is given, or else give up."""
        function, operands, keywords = objects.unbound(callee, arguments, {})
        operands += tuple(keywords.values())
        if self.reads.obstacle or any(function is blind for blind in _OF_TYPES) or self._follow_callee(function):
            return None
        if type(callee) is MethodType and is_users_class(type(callee.__self__)):
            # An inherited method of a library's class may call any of the user's.
            self._follower.follow_class(type(callee.__self__), every_method=True)
        if function in (list.append, collections.deque.append):
            if self.reads.is_outside(operands[0]):
                self.reads.note_append(operands[0])
            return None
        if function is setattr and len(operands) == 3:
            return self.touch_attribute(str(operands[1]), operands[0])
        effect = effects.effect_of(_inherited(function))
        if effect is Effect.UNKNOWN:
            # A call whose result is dropped can reach the body only through an argument, or an outside receiver.
            takes_only_values = all(is_immutable(value) or is_instance(value, Symbol) for value in arguments)
            if not (is_discarded and takes_only_values) or any(map(self.reads.is_outside, operands)):
                self.give_up(f"it calls {effects.name_of(function)}, whose result may change")
        elif effect is not Effect.OUTPUT:
            has_state = not objects.is_known_by_identity(function) and not _is_ours(function)
            self._hand_over((*operands, *[function] * has_state), with_attributes=effect is Effect.READS_ATTRIBUTES)
        return None

    def _follow_callee(self, function: UsersObject) -> bool:
        """Give hooks to the user's code that a call runs. Return whether that code alone gets the arguments."""
        if is_users_function(function):
            self._follower.follow(function)
            return True
        kind = type(function)
        names = ("__init__", "__new__") if isinstance(function, type) else ("__call__",)
        self._follower.follow_class(owner := objects.class_of(function))
        if defined := [name for name in names if any(objects.members_of(owner, name))]:
            self.class_member(defined[0], function)
            return True
        # A wrapper such as Numba's compiles the code that it wraps, which must then have no hooks.
        if isinstance(function, type) or (is_users_class(kind) and objects.has_hidden_state(kind)):
            return False
        inner = objects.inner_functions(function)
        if inner and self._follower.is_first_meeting(function):
            self.reads.guard_identity(function)
            for wrapped in inner:
                if self.reads.is_outside(function):
                    self.reads.add_root(wrapped)
                self._vet_call(wrapped, ())
        return any(map(is_users_function, inner)) and kind is not CACHED_FUNCTION

    def _follow_unless_installed(self, owner: object) -> None:
        """The guard repeats the read anyway. Only the user's own classes are searched for a read that has effects."""
        kind = objects.class_of(owner)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if owner is self._copy_of_self or not (file and is_installed(file)):
            self._follower.follow_class(kind)

    def _hand_over(self, values: Iterable[object], *, with_attributes: bool) -> None:
        """Guard all that code without hooks can read of these values."""
        reads, pending, seen = self.reads, list(values), dict[int, object]()
        while pending and not reads.obstacle:
            value = pending.pop()
            if is_instance(value, Symbol) or id(value) in seen or is_immutable(value):
                continue
            seen[id(value)], kind, is_outside = value, type(value), reads.is_outside(value)
            self._follower.follow_class(kind)
            if is_instance(value, (*CONTAINERS, slice)):
                if is_outside:
                    reads.guard_contents(value)
                pending += objects.items_of(value)
            elif kind in (np.ndarray, np.memmap):
                if is_outside:
                    reads.guard_contents(value)
            elif kind is MethodType or objects.is_known_by_identity(value):
                if kind is not MethodType:
                    reads.guard_identity(value)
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
        names = objects.attribute_names(value)
        if not self.reads.is_outside(value):
            return [getattr(value, name, None) for name in names]
        self.reads.peek(objects.attribute_names, value)
        return [self.reads.peek(getattr, value, name) for name in names]


def _inherited(function: object) -> object:
    """A class of the user's with no constructor of its own is made by that of a base."""
    return (
        next(base for base in function.__mro__ if not is_users_class(base)) if isinstance(function, type) else function
    )


def _is_fixed(owner: object) -> bool:
    """Whether it is a module or a class of an array library's or of Python's own."""
    if is_instance(owner, ModuleType):
        # Programs assign to `sys.argv` and to new built-in names.
        name = str(objects.attributes_of(owner).get("__name__"))
        return is_library_or_standard(name) and name not in ("sys", "builtins")
    return is_instance(owner, type) and not is_users_class(owner)  # type: ignore[arg-type]


def _is_ours(value: object) -> bool:
    module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
    return str(module).partition(".")[0] == "cuops"
