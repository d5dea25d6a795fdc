"""The tests that a trace must pass before it is replayed, written as one Python expression."""

import operator
import weakref
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from cuops.runtime.generated import FunctionText
from cuops.tracing.outside.objects import items_of

_Result = TypeVar("_Result")


class Guards:
    """An expression may use constants, by `constant`, and the objects that earlier guards found, by `bind`."""

    def __init__(self) -> None:
        self._constants: dict[int, tuple[str, object]] = {}
        self._conditions: dict[str, None] = {}
        self._variables: dict[tuple[str, type], str] = {}

    def __len__(self) -> int:
        return len(self._conditions)

    def constant(self, value: object) -> str:
        return self._constants.setdefault(id(value), (f"c{len(self._constants)}", value))[0]

    def weak_constant(self, value: object) -> str:
        """An expression for an object that the guards should not keep alive."""
        return f"{self.constant(weakref.ref(value))}()" if type(value).__weakrefoffset__ else self.constant(value)

    def call(self, function: Callable[..., object], *operands: str) -> str:
        if function is operator.getitem:
            return "{}[{}]".format(*operands)
        return f"{self.constant(function)}({', '.join(operands)})"

    def require(self, condition: str) -> None:
        self._conditions[condition] = None

    def bind(self, expression: str, kind: type) -> str:
        """Require an object of this type, and return a variable that holds it."""
        variable = self._variables.setdefault((expression, kind), f"v{len(self._variables)}")
        self.require(f"type({variable} := {expression}) is {self.constant(kind)}")
        return variable

    def require_value(self, expression: str, value: object) -> None:
        """Require an immutable value. An equal one may not do: 1 is not 1.0, and 0.0 is not -0.0."""
        held = self.constant(value)
        if value is None or type(value) is bool:
            self.require(f"{expression} is {held}")
        elif isinstance(value, int | str) or (isinstance(value, float | np.floating) and abs(float(value)) > 0):
            self.require(f"type(v := {expression}) is {self.constant(type(value))} and v == {held}")
        else:
            self.require(f"((v := {expression}) is {held} or {self.call(_is_same_value, 'v', held)})")

    def hold(self) -> bool:
        return self.choosing(0, lambda: True, lambda: False)()

    def choosing(
        self, count: int, if_they_hold: Callable[..., _Result], otherwise: Callable[..., _Result]
    ) -> Callable[..., _Result]:
        """Return a function of `count` arguments, which it passes to one of the two."""
        if not self._conditions:
            return if_they_hold
        parameters = [f"a{number}" for number in range(count)]
        text, arguments = FunctionText(parameters), ", ".join(parameters)
        for _, value in self._constants.values():
            text.name(value)
        text.lines += [
            f"try: hold = {' and '.join(self._conditions)}",
            "except Exception: hold = False",
            f"return {text.name(if_they_hold)}({arguments}) if hold else {text.name(otherwise)}({arguments})",
        ]
        return text.function()


def has_values(items: tuple[object, ...], held: tuple[object, ...]) -> bool:
    """Whether two series of immutable values are the same. Usually their items are the very same objects."""
    return len(items) == len(held) and (all(map(operator.is_, items, held)) or all(map(_is_same_value, items, held)))


def _is_same_value(value: object, held: object) -> bool:
    if type(value) is not type(held):
        return False
    if isinstance(held, tuple | frozenset | slice):
        return has_values(items_of(value), items_of(held))
    if isinstance(held, float | complex | np.generic):
        return np.asarray(value).tobytes() == np.asarray(held).tobytes()
    return bool(value == held)
