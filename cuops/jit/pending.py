"""Results that have not been computed yet."""

import copy
import operator
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, Protocol, TypeAlias

from cuops.backends import Array
from cuops.jit.overloads import Overload
from cuops.jit.values import CATEGORIES, PENDING, Leaf, StandsForAnArray, overlap
from cuops.tracing.origins import UsersObject

# A `Deferred`, a `Leaf` or a number. They are told apart by their exact classes, which is quickest.
Operand: TypeAlias = UsersObject


def nobody() -> None:
    return None


def a_selection() -> None:
    """The holder of what was computed from the elements under a mask."""


class Lost:
    """It replaces the operands of a result that found no memory. Whatever needs them gets that error again."""

    def __init__(self, error: MemoryError) -> None:
        # A traceback's frames hold arrays. A copy has one too once Dask has taught exceptions to pickle theirs.
        self._error = copy.copy(error).with_traceback(None)
        self._error.__context__ = self._error.__cause__ = None

    def __getitem__(self, _: int) -> NoReturn:
        raise copy.copy(self._error)


class Deferred:
    """An operation's result. Once it is computed, `leaf` has that."""

    __slots__ = ("holder", "leaf", "operands", "overload")

    def __init__(self, overload: Overload, operands: Sequence[Operand]) -> None:
        self.overload, self.operands = overload, operands
        self.leaf: Leaf | None = None
        self.holder: Callable[[], Pending | None] = nobody

    def become(self, leaf: Leaf) -> None:
        self.leaf, self.operands = leaf, ()
        if (holder := self.holder()) is not None:
            holder.become(leaf[0])


class Realizer(Protocol):
    """What a stand-in asks of the recorder, when its value is needed."""

    def compute(self, wanted: Iterable[Deferred]) -> None: ...
    def selected(self, whole: Operand, mask: Operand) -> Array: ...
    def before_wait(self) -> None: ...


class Lazy(StandsForAnArray):
    """A stand-in whose value can be asked for. The hooks look at `array` first, which is None until it is computed."""

    __slots__ = ("__weakref__", "array", "recorder")

    array: Array
    recorder: Realizer

    @abstractmethod
    def computed(self) -> Array: ...

    def for_the_host(self) -> Array:
        self.recorder.before_wait()
        return self.computed()

    # Instructions that have no hook use these.
    def __bool__(self) -> bool:
        return bool(self.for_the_host())

    def __index__(self) -> int:
        return operator.index(self.for_the_host())

    def __repr__(self) -> str:
        return repr(self.for_the_host())

    def __str__(self) -> str:
        return str(self.for_the_host())

    def __format__(self, specification: str) -> str:
        return format(self.for_the_host(), specification)

    def __array__(self, *args: object, **kwargs: UsersObject) -> Array:
        return self.computed().__array__(*args, **kwargs)


class Pending(Lazy):
    """What a variable holds in place of a new array. An update in place gives it another `deferred`."""

    __slots__ = ("deferred", "views")

    def __init__(self, recorder: Realizer, deferred: Deferred) -> None:
        self.recorder, self.deferred = recorder, deferred
        self.array = None
        self.views: Sequence[weakref.ref[PendingView]] = ()

    def computed(self) -> Array:
        if self.array is None:
            self.recorder.compute([self.deferred])
        return self.array

    def become(self, array: Array) -> None:
        self.array, views, self.views = array, self.views, ()
        # The node refers to the array too, which NumPy's `resize` would count.
        del self.deferred
        for reference in views:
            if (view := reference()) is not None:
                view.become(view.deferred.overload.by_the_library([array]))

    def is_viewed(self) -> bool:
        return any(reference() is not None for reference in self.views)


class PendingView(Pending):
    """It becomes a real view as soon as its base is computed."""

    __slots__ = ("base",)

    def __init__(self, base: Pending, deferred: Deferred) -> None:
        super().__init__(base.recorder, deferred)
        self.base = base
        base.views = [*(view for view in base.views if view() is not None), weakref.ref(self)]

    def computed(self) -> Array:
        if self.array is None:
            self.base.computed()
        return self.array


class Selection(Lazy):
    """``x[mask]``, or a map of such. `whole` is the same for all elements, which an assignment under that mask uses."""

    __slots__ = ("mask", "whole")

    def __init__(self, recorder: Realizer, whole: Operand, mask: Operand) -> None:
        self.recorder, self.whole, self.mask = recorder, whole, mask
        self.array = None

    def computed(self) -> Array:
        if self.array is None:
            self.array = self.recorder.selected(self.whole, self.mask)
            self.whole = self.mask = None
        return self.array


def real(value: UsersObject) -> UsersObject:
    return value.computed() if CATEGORIES[type(value)] is PENDING else value


def reads(operands: Sequence[Operand], arrays: Sequence[Leaf], clear: set[Deferred]) -> bool:
    """Whether computing them reads any of those arrays. `clear` collects the results that do not."""
    for operand in operands:
        if type(operand) is tuple:
            for array in arrays:
                if overlap(operand, array):
                    return True
        elif type(operand) is Deferred and operand not in clear:
            if reads((operand.leaf,) if operand.leaf else operand.operands, arrays, clear):
                return True
            clear.add(operand)
    return False


def operands_of(result: Pending | Selection) -> Sequence[Operand]:
    return (result.whole, result.mask) if isinstance(result, Selection) else (result.deferred,)


def is_lost(result: Pending | Selection) -> bool:
    """Whether it needs a result that found no memory."""
    try:
        return reads(operands_of(result), (), set())
    except MemoryError:
        return True


def are_equal(first: Operand, second: Operand) -> bool:
    """Whether two operands are the same function of the same arrays."""
    first, second = (operand.leaf or operand if type(operand) is Deferred else operand for operand in (first, second))
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is tuple:
        return bool(first[1:] == second[1:])
    if type(first) is not Deferred:
        return bool(first == second != 0)
    return first.overload.does_the_same(second.overload) and all(map(are_equal, first.operands, second.operands))
