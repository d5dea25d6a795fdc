"""The outside objects that a trace has reached, and the guards on what it read of them.

An object is *outside* if it was there before the call. Each has an expression by which the guards find it again: a
constant, or a variable that the guard of an earlier read has bound. So each link of ``self.optimizer.lr`` is read anew.
"""

import contextlib
import enum
import functools
import logging
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType, ModuleType

import numpy as np

from cuops.runtime import trees
from cuops.runtime.steps import outcome_of
from cuops.tracing.origins import UsersObject, users_line
from cuops.tracing.outside import objects
from cuops.tracing.outside.guards import Guards, has_values
from cuops.tracing.outside.hooks import plain_code
from cuops.tracing.outside.objects import COMPILED_METHODS, is_immutable, is_instance
from cuops.tracing.symbols import Symbol

# Past these, checking what was read would take about as long as tracing again, which is a millisecond.
MOST_GUARDS = 4096
MOST_GUARDED_ITEMS = 1 << 15
MOST_GUARDED_BYTES = 1 << 20
# Up to this many items, a test for each is faster than the calls that compare them all.
_FEW_ITEMS = 16

# However the body comes by one of these, it outlives the call.
_ALWAYS_OUTSIDE = ModuleType, type, enum.Enum, logging.Logger


class Reads:
    def __init__(self) -> None:
        self.guards = Guards()
        # Why no guard can tell that the trace is still right, if so.
        self.obstacle = ""
        # By identity, each outside object with its expression. That of a root is made when it is first needed.
        self._outside: dict[int, tuple[object, str]] = {}
        self._with_guarded_contents: set[int] = set()
        self._appended_to: set[int] = set()
        self._class_namespaces: dict[type, Mapping[str, object]] = {}

    def give_up(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason + users_line()

    def obstacle_to_replay(self) -> str:
        """Once the body has run: why its trace is right for this call alone, if so."""
        return self.obstacle or ("" if self.guards.hold() else "it changed something outside that it also reads")

    def is_outside(self, value: object) -> bool:
        return id(value) in self._outside or is_instance(value, _ALWAYS_OUTSIDE)

    def add_root(self, value: object) -> None:
        """Note an outside object that every call meets, such as a static argument or a function's default."""
        if id(value) in self._outside or is_instance(value, Symbol) or is_immutable(value):
            return
        self._outside[id(value)] = value, ""
        parts = objects.inner_functions(value)
        if type(value) is FunctionType:
            parts += [*(value.__closure__ or ()), *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        elif is_instance(value, COMPILED_METHODS):
            parts.append(getattr(value, "__self__", None))
        for part in parts:
            self.add_root(part)

    def add_receiver(self, receiver: object, copy: object) -> None:
        """The body of a method may get a copy of `self`, whose attributes the guards must read from the object."""
        expression = self.guards.weak_constant(receiver)
        self._outside.update({id(value): (value, expression) for value in (receiver, copy)})
        attributes = objects.attributes_of(copy)
        self._outside[id(attributes)] = attributes, f"{expression}.__dict__"

    def can_repeat(self, *operands: object) -> bool:
        """Whether a read of these can be done again, and could then give something else."""
        is_found_again = all(self.is_outside(value) or is_immutable(value) for value in operands)
        return is_found_again and any(map(self.is_outside, operands))

    def read(self, function: Callable[..., object], *operands: object) -> object:
        """Return ``function(*operands)``, with a guard that it gives the same again, or raises the same."""
        expressions = [self._expression(operand) for operand in operands]
        try:
            result = function(*operands)
        except Exception as error:
            self.guards.bind(self.guards.call(outcome_of, self.guards.constant(function), *expressions), type(error))
            raise
        # A compiled method of the object itself follows from its type, which is guarded already.
        is_method = is_instance(result, COMPILED_METHODS) and any(result.__self__ is one for one in operands)  # type: ignore[attr-defined]
        if not is_method:
            self._check_not_appended_to(*operands)
            self._found(self.guards.call(function, *expressions), result)
        return result

    def peek(self, function: Callable[..., object], *operands: object) -> object:
        """Read, for the guard's sake, what the body is about to read or replace. Errors are left to the body."""
        with contextlib.suppress(Exception):
            return self.read(function, *operands)
        return None

    def peek_variable(self, namespace: UsersObject, name: str) -> None:
        held, key = self.guards.constant(namespace), self.guards.constant(name)
        if name in namespace:
            self._found(f"{held}[{key}]", namespace[name])
        else:
            self.guards.require(f"{key} not in {held}")

    def peek_member(self, kind: type, name: str) -> None:
        # `vars` makes a new view each time, and each view would get guards of its own.
        self.peek_variable(self._class_namespaces.setdefault(kind, vars(kind)), name)

    def guard_identity(self, value: object) -> None:
        if id(value) in self._outside and self._outside[id(value)][1].startswith("v"):
            self.guards.require(f"{self._expression(value)} is {self.guards.weak_constant(value)}")

    def guard_contents(self, value: UsersObject) -> None:
        """Guard the elements of an outside array, or the items of an outside container."""
        self._check_not_appended_to(value)
        if id(value) in self._with_guarded_contents:
            return None
        self._with_guarded_contents.add(id(value))
        guards, expression = self.guards, self._expression(value)
        if is_instance(value, np.ndarray):
            if value.nbytes > MOST_GUARDED_BYTES or value.dtype.hasobject:
                return self.give_up("it uses a whole array from outside that is too large to check, or holds objects")
            guards.require(f"{guards.call(_contents, expression)} == {guards.constant(_contents(value))}")
        elif len(value) > MOST_GUARDED_ITEMS:
            self.give_up(f"it uses a whole {type(value).__name__} from outside that is too large to check")
        elif type(value) in (list, tuple) and len(value) <= _FEW_ITEMS:
            self._found_items(expression, dict(enumerate(value)))
        elif is_immutable(items := objects.items_of(value)):
            guards.require(guards.call(has_values, guards.call(objects.items_of, expression), guards.constant(items)))
        else:
            self._found_items(guards.bind(guards.call(objects.items_of, expression), tuple), dict(enumerate(items)))
        return None

    def note_append(self, container: object) -> None:
        """An append is a side effect like a print, which needs no guard unless the body reads that list afterwards."""
        self._appended_to.add(id(container))

    def _check_not_appended_to(self, *values: object) -> None:
        if not self._appended_to.isdisjoint(map(id, values)):
            self.give_up("it reads a list from outside that it has appended to")

    def _expression(self, value: object) -> str:
        return self._outside.get(id(value), (None, ""))[1] or self.guards.constant(value)

    def _found(self, expression: str, value: object) -> None:
        """The body got `value` by a read that `expression` repeats."""
        guards = self.guards
        if len(guards) > MOST_GUARDS:
            self.give_up(f"it reads more than {MOST_GUARDS} values from outside")
        elif is_immutable(value):
            guards.require_value(expression, value)
        elif _has_stand_ins(value):
            return
        elif objects.is_known_by_identity(value) and not _is_known_by_parts(value):
            guards.require(f"{expression} is {guards.constant(value)}")
            self.add_root(value)
        elif id(value) in self._outside:
            guards.require(f"{guards.bind(expression, type(value))} is {self._expression(value)}")
        else:
            variable = guards.bind(expression, type(value))
            self._outside[id(value)] = value, variable
            if _is_known_by_parts(value):
                self._found_parts(variable, value)

    def _found_items(self, expression: str, items: Mapping[int, object] | Mapping[str, object]) -> None:
        self.guards.require(f"len({expression}) == {len(items)}")
        for key, item in items.items():
            self._found(f"{expression}[{self.guards.constant(key)}]", item)

    def _found_parts(self, variable: str, function: UsersObject) -> None:
        guards = self.guards
        if type(function) is MethodType:
            self._found(f"{variable}.__func__", function.__func__)
            self._found(f"{variable}.__self__", function.__self__)
            return
        if type(function) is functools.partial:
            self._found(f"{variable}.func", function.func)
            containers = "args", "keywords"
        else:
            code = guards.constant(plain_code(function))
            guards.require(f"({variable}.__code__ is {code} or {guards.call(plain_code, variable)} is {code})")
            guards.require(f"{variable}.__globals__ is {guards.constant(function.__globals__)}")
            for position, cell in enumerate(function.__closure__ or ()):
                self._found(f"{variable}.__closure__[{position}]", cell)
            containers = "__defaults__", "__kwdefaults__"
        for name in containers:
            if (held := getattr(function, name)) is not None:
                self._found_items(f"{variable}.{name}", held if isinstance(held, dict) else dict(enumerate(held)))


def _is_known_by_parts(value: object) -> bool:
    """Guards that held such a function would keep alive all that it refers to, and miss a change of its code."""
    return type(value) in (MethodType, functools.partial) or objects.is_users_function(value)


def _has_stand_ins(value: object) -> bool:
    """A method's `self` holds its arrays as stand-ins, alone or in containers, and a property may compute with them."""
    if not trees.is_branch(value):
        return is_instance(value, Symbol)
    return any(is_instance(item, Symbol) for item in _nested_items(value, trees.MAX_DEPTH, set()))


def _nested_items(branch: UsersObject, depth: int, seen: set[int]) -> list[object]:
    if not trees.is_branch(branch):
        return [branch]
    if not depth or id(branch) in seen or len(branch) > MOST_GUARDS:
        return []
    seen.add(id(branch))
    return [leaf for item in objects.items_of(branch) for leaf in _nested_items(item, depth - 1, seen)]


def _contents(array: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()
