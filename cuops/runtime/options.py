"""Checking the options that several families take. Messages name the option and the value."""

import contextlib
import math
import numbers
import operator
from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

Axes: TypeAlias = int | tuple[int, ...] | None
_Choice = TypeVar("_Choice")


def whole_number(value: object, name: str) -> int:
    if isinstance(value, bool | np.bool_) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


def at_least(value: object, least: int, name: str) -> int:
    if (number := whole_number(value, name)) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return number


def non_negative(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return float(value)


@contextlib.contextmanager
def errors_of(function: str) -> Iterator[None]:
    """Put the function's name before the message of a bad argument."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        raise type(error)(f"{function}: {error}") from None


def flag(value: object, name: str) -> bool:
    if not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(value: object, choices: Sequence[_Choice], name: str) -> _Choice:
    if not isinstance(value, str | int | float | np.generic) or isinstance(value, bool) or value not in choices:
        *most, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(most)} or {last}, not {value!r}")
    return next(known for known in choices if known == value)


def one_axis(axis: object, rank: int) -> int:
    """Return the axis, counted from the first. As in NumPy, a 0-d array has an axis 0."""
    if not -max(rank, 1) <= (number := whole_number(axis, "axis")) < max(rank, 1):
        raise np.exceptions.AxisError(f"axis {axis} is out of bounds for an array with {rank} axes")
    return number % max(rank, 1)


def some_axes(axis: object, rank: int) -> tuple[int, ...]:
    """Return the axes in rising order. None means all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = sorted(one_axis(one, rank) for one in (axis if isinstance(axis, tuple) else (axis,)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis {axis} names an axis twice")
    return tuple(axes[:rank])
