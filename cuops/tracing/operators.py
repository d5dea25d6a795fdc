"""Python's operators on symbols, and the methods of arrays that are functions too."""

import operator
from collections.abc import Callable
from typing import Any

from cuops.tracing.arrays import Traced
from cuops.tracing.symbols import Number, Symbol
from cuops.tracing.twins import ARRAY_TWINS, CUPY_TWINS

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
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
OPERATOR_TWINS = {**_ARITHMETIC, **_COMPARISONS, **_UNARY}
_METHODS: tuple[str, ...] = ("sum", "mean", "var", "std", "max", "min", "argmax", "argmin", "clip", "round", "dot")
_METHODS += ("prod", "any", "all", "cumsum", "cumprod", "argsort")


def _add_operator(name: str, function: Callable[..., Any]) -> None:
    """Those between numbers run on the host, and only arrays change in place."""
    on_host = getattr(operator, f"__{name}__")
    if name in _UNARY:
        setattr(Symbol, f"__{name}__", lambda self: function(self))
        setattr(Number, f"__{name}__", lambda self: self.through(on_host))
        return
    setattr(Symbol, f"__{name}__", lambda self, other: function(self, other))
    setattr(Number, f"__{name}__", lambda self, other: self.through(on_host, other))
    if name in _ARITHMETIC:

        def reflected(second: Any, first: Any) -> Any:
            return on_host(first, second)

        setattr(Symbol, f"__r{name}__", lambda self, other: function(other, self))
        setattr(Traced, f"__i{name}__", lambda self, other: function(self, other, None if self._is_scalar else self))
        setattr(Number, f"__r{name}__", lambda self, other: self.through(reflected, other))


def _take(array: Traced, *args: Any, **kwargs: Any) -> Any:
    return (ARRAY_TWINS if array.trace.has_scalars else CUPY_TWINS)["take"](array, *args, **kwargs)


def _sort(array: Traced, *args: Any, **kwargs: Any) -> None:
    array.write(ARRAY_TWINS["sort"](array, *args, **kwargs).read())


def add_operators() -> None:
    for name, twin in OPERATOR_TWINS.items():
        _add_operator(name, ARRAY_TWINS[twin])
    for name in _METHODS:
        setattr(Traced, name, ARRAY_TWINS[name])
    for name, method in {"take": _take, "sort": _sort, "__divmod__": ARRAY_TWINS["divmod"]}.items():
        setattr(Traced, name, method)
