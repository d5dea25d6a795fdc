"""Python's operators on symbols."""

import operator
from collections.abc import Callable
from typing import Any

from cuops.functions.fusion.twins import TWINS

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}


def add_operators(symbol: type, number: type, array: type) -> None:
    """Give these classes their operators. Those between numbers run on the host, and only arrays change in place."""

    def add(name: str, function: Callable[..., Any]) -> None:
        on_host = getattr(operator, f"__{name}__")
        if name in _UNARY:
            setattr(symbol, f"__{name}__", lambda self: function(self))
            setattr(number, f"__{name}__", lambda self: self.through(on_host))
            return
        setattr(symbol, f"__{name}__", lambda self, other: function(self, other))
        setattr(number, f"__{name}__", lambda self, other: self.through(on_host, other))
        if name in _ARITHMETIC:

            def reflected(second: Any, first: Any) -> Any:
                return on_host(first, second)

            setattr(symbol, f"__r{name}__", lambda self, other: function(other, self))
            setattr(array, f"__i{name}__", lambda self, other: function(self, other, self))
            setattr(number, f"__r{name}__", lambda self, other: self.through(reflected, other))

    for name, twin in {**_ARITHMETIC, **_COMPARISONS, **_UNARY}.items():
        add(name, TWINS[twin])
