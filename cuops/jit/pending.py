"""Results that have not been computed yet."""

import operator
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from cuops.backends import Array
from cuops.jit.overloads import Overload
from cuops.jit.steps import Step
from cuops.jit.values import ARRAY, CATEGORIES, PENDING, InternedType, StandsForAnArray, type_of
from cuops.tracing.origins import UsersObject


class Realizer(Protocol):
    """What a stand-in asks of the recorder, when its value is needed."""

    def realise(self, values: list[UsersObject]) -> None: ...
    def before_wait(self) -> None: ...


class Lazy(StandsForAnArray):
    """A stand-in whose value can be asked for. Once it is computed, it has an `array` and no `step`."""

    # With these defaults, a stand-in that nothing will look at costs one allocation.
    array: Array = None
    step: Step | None = None
    recorder: Realizer

    def computed(self) -> Array:
        self.recorder.realise(values := [self])
        return values[0]

    def for_the_host(self) -> Array:
        self.recorder.before_wait()
        return self.computed()

    # Instructions that have no hook use these.
    def __bool__(self) -> bool:
        return bool(self.for_the_host())

    def __index__(self) -> int:
        return operator.index(self.for_the_host())

    def __iter__(self) -> Iterator[object]:
        return iter(self.computed())

    def __delitem__(self, index: object) -> None:
        del self.computed()[index]  # type: ignore[union-attr]

    def __repr__(self) -> str:
        return repr(self.for_the_host())

    def __str__(self) -> str:
        return str(self.for_the_host())

    def __format__(self, specification: str) -> str:
        return format(self.for_the_host(), specification)

    def __array__(self, *args: object, **kwargs: UsersObject) -> Array:
        return self.computed().__array__(*args, **kwargs)


class Pending(Lazy):
    """What a variable holds in place of a step's result.

    With both a `step` and an `array` it is *placed*: the program has that array, which a flush will fill. With neither,
    it found no memory.
    """


class Selected(NamedTuple):
    """A function of the elements under a mask. Without an overload, it is those of its one operand."""

    type: InternedType  # that it would have for all elements
    overload: Overload | None
    operands: tuple[UsersObject, ...]
    following: int  # how many axes come after the mask's


class Selection(Lazy):
    """``x[mask]``, or a map of such. It stays off the tape until it is reduced, or assigned under the same mask."""

    def __init__(self, recorder: Realizer, elements: Selected, mask: object) -> None:
        self.recorder, self.elements, self.mask = recorder, elements, mask


def under(mask: Array, like: Array, following: int) -> UsersObject:
    """Return the index that applies a mask before so many last axes. NumPy is far quicker with a mask alone."""
    return mask if like.ndim == mask.ndim + following else (..., mask, *[slice(None)] * following)


def gathered(array: Array, mask: Array, following: int) -> Array:
    """`compress` copies whole rows, and takes a quarter of the time of an index."""
    index = under(mask, array, following)
    if index is mask and following and type(array) is np.ndarray and array.flags.c_contiguous:
        return array.reshape(mask.size, *array.shape[mask.ndim :]).compress(mask.ravel(), axis=0)
    return array[index]


def real(value: UsersObject) -> UsersObject:
    return value.computed() if CATEGORIES[type(value)] is PENDING else value


def is_selection(value: object) -> bool:
    return type(value) is Selection and value.array is None


def known_type(value: UsersObject) -> InternedType | None:
    """Return the type of an array, or of a stand-in that is not a selection."""
    if CATEGORIES[type(value)] is PENDING:
        if value.step:
            return value.step.type  # type: ignore[no-any-return]
        value = value.array
    return type_of(value) if CATEGORIES[type(value)] is ARRAY else None
