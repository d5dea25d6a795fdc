"""Original ids, such as names or database keys, and the row numbers that stand for them."""

import functools
import itertools
import sys
from collections.abc import Iterator, Set, ValuesView
from typing import Any, TypeAlias

import numpy as np

from cuops.backends import HostArray
from cuops.runtime.arguments import host_array, is_array

# An array, a list, or a column of a data frame from any library.
Column: TypeAlias = Any

# Integer ids are looked up in a table, and not searched for, if it has at most this many slots for each.
_SLOTS_PER_ID = 8


def as_ids(values: object) -> HostArray:
    """Read an array, a column, a collection or one id. NumPy alone would turn [1, "a"] into strings."""
    if isinstance(values, Set | ValuesView | Iterator):
        values = list(values)
    ids = host_array(values) if is_array(values) or hasattr(values, "__array__") else np.array(values, object)
    if ids.dtype.kind not in "OT":
        return ids
    if all(isinstance(first, int | np.integer) for first in ids.flat[:1]):
        kinds = set(map(type, ids.ravel().tolist()))
        if kinds == {bool}:
            return ids.astype(bool)
        if all(issubclass(kind, int | np.integer) for kind in kinds):
            # NumPy would wrap an integer of its own around.
            whole = ids if kinds <= {int} else np.array([*map(int, ids.flat)], object).reshape(ids.shape)
            try:
                return whole.astype(np.int64)
            except OverflowError:
                return whole
    return ids.astype(object, copy=False)


def numbered(values: Column, name: str) -> tuple[HostArray, HostArray]:
    """Return the distinct ids, sorted, and each value's position among them."""
    if hasattr(values, "factorize") and values.dtype.kind == "O" and not _would_join_strings(values):
        # A data frame's own hashing does not make a Python object of each value.
        codes, distinct = (host_array(column) for column in values.factorize())
        _refuse_missing(codes < 0, name)
        ids, numbers = numbered(distinct, name)
        return ids, numbers[codes]
    values = as_ids(values)
    if values.ndim != 1:
        raise ValueError(f"{name} must be one column of ids, but has shape {values.shape}")
    if values.dtype.kind in "iu" and values.size and values.min() >= 0 and values.max() < values.size:
        # Counting small integers is much faster than sorting them.
        is_used = np.bincount(slots := values.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(is_used).astype(values.dtype), (np.cumsum(is_used) - 1)[slots]
    if values.dtype.kind not in "OSU":
        _refuse_missing(values != values, name)
        ids, numbers = np.unique(values, return_inverse=True)
        _refuse_inexact(ids, name)
        return ids, numbers
    distinct, codes = _factorized(values)
    _refuse_missing(np.array([*map(_is_missing, distinct)], bool)[codes], name)
    _refuse_inexact(distinct, name)
    try:
        order = np.array(sorted(range(len(distinct)), key=distinct.tolist().__getitem__), np.int64)
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in distinct}))
        raise TypeError(f"{name} holds ids of {kinds}, which cannot be sorted; convert them to one type") from None
    return distinct[order], np.argsort(order)[codes]


def _would_join_strings(column: Column) -> bool:
    """Older versions of pandas end each Python string at its first NUL."""
    holds_objects = column.dtype == object or getattr(column.dtype, "storage", "") == "python"
    if not (holds_objects and type(column).__module__.startswith("pandas")):
        return False
    return len(sys.modules["pandas"].factorize(np.array(["\0a", "\0b"], object))[1]) == 1


def _factorized(values: HostArray) -> tuple[HostArray, HostArray]:
    """The distinct values, and each one's position among them. Sorting them all would compare strings many times."""
    firsts = np.fromiter(map(dict[object, int]().setdefault, values.tolist(), itertools.count()), np.int64, len(values))
    is_first = firsts == np.arange(firsts.size)
    return values[is_first], (np.cumsum(is_first) - 1)[firsts]


def _is_missing(value: object) -> bool:
    # The missing value of pandas has no truth value.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _refuse_missing(is_missing: HostArray, name: str) -> None:
    if is_missing.any():
        raise ValueError(f"{name} has no id at position {is_missing.argmax()}; drop or fill such rows first")


def _refuse_inexact(ids: HostArray, name: str) -> None:
    """From some size on, a float stands for several whole numbers."""
    floats: list[float | np.floating[Any]] = []
    if ids.dtype.kind == "f" and ids.size:
        floats = [ids.flat[np.argmax(np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1))]]
    elif ids.dtype == object:
        floats = [value for value in ids.flat if isinstance(value, float | np.floating)]
    for value in floats:
        if abs(float(value)) >= 2 ** ((limits := np.finfo(type(value))).nmant + 1):
            raise ValueError(
                f"{name}: the id {value} is a {limits.dtype}, and too large to be exact as one; read ids as integers "
                "or as text (a missing value makes pandas turn a column of integers into floats)"
            )


class Numbering:
    """The rows or the columns of a matrix. Without `ids`, each is known by its number."""

    def __init__(self, what: str, count: int, ids: HostArray | None) -> None:
        self.what, self.count, self.ids = what, count, ids

    def numbers(self, given: object) -> HostArray:
        """Raises KeyError for an unknown id, or IndexError for a number out of range."""
        if type(given) is int and self.ids is None and 0 <= given < self.count:
            return np.array(given)
        found = self.find(given := as_ids(given))
        if found.min(initial=0) < 0:
            (unknown,) = given[found < 0][:1].tolist()
            if self.ids is None:
                raise IndexError(f"{self.what} {unknown} is out of range for {self.count} {self.what}s")
            raise KeyError(f"the {self.what} {unknown!r} is not known to the model")
        return found

    def find(self, given: object) -> HostArray:
        """The number of each id, or -1."""
        given = as_ids(given)
        if self.ids is None:
            if given.dtype.kind not in "iu" and given.size:
                raise TypeError(
                    f"{self.what}s must be integers, as the model was fitted without ids, not of {given.dtype}"
                )
            numbers = given.astype(np.int64, copy=False)
            return np.where(numbers.view(np.uint64) < self.count, numbers, -1)
        if given.dtype == bool != self.ids.dtype:
            raise TypeError(f"{self.what}s must be given by their ids, not as True and False")
        if self.ids.dtype.kind != "f":
            _refuse_inexact(given, f"{self.what}s")
        if self._integers is not None and given.dtype.kind in "iu" and given.dtype != np.uint64:
            return self._find_integers(given.astype(np.int64, copy=False), self._integers)
        if self.ids.dtype.kind in "Mm":
            given = given.astype(self.ids.dtype)
        found = map(self._numbers_by_id.get, given.ravel().tolist(), itertools.repeat(-1))
        return np.fromiter(found, np.int64, given.size).reshape(given.shape)

    def find_any(self, given: object) -> HostArray:
        """As `find`, for ids that are passed over if unknown, where "7" in place of 7 would go unnoticed."""
        found = self.find(given := as_ids(given))
        if self.ids is not None and self.ids.size and found.min(initial=0) < 0 and self.ids.dtype.kind not in "Mm":
            ours = self.ids[:1].tolist()[0]
            for theirs in given[found < 0].tolist():
                if isinstance(ours, str) != isinstance(theirs, str) and not _is_missing(theirs):
                    raise TypeError(f"the model's {self.what}s have ids such as {ours!r}, but it was given {theirs!r}")
        return found

    def originals(self, numbers: HostArray) -> HostArray:
        """The padding of -1 stays -1 among integers, and becomes None among other ids."""
        return numbers if self.ids is None else np.asarray(self._padded[numbers])

    def _find_integers(self, given: HostArray, ids: HostArray) -> HostArray:
        if given.size > 64 and self._table is not None:
            # Unsigned, so that an id below the first is past the end too.
            slots = np.minimum((given - ids[0]).view(np.uint64), self._table.size - 1)
            return np.asarray(self._table[slots.view(int)])
        numbers = ids.searchsorted(given)
        return np.where(ids.take(numbers, mode="clip") == given, numbers, -1)

    @functools.cached_property
    def _integers(self) -> HostArray | None:
        if self.ids is None or not self.ids.size or self.ids.dtype.kind not in "iu" or self.ids.max() >= 2**63:
            return None
        ids = self.ids.astype(np.int64, copy=False)
        return ids if (ids[1:] > ids[:-1]).all() else None

    @functools.cached_property
    def _table(self) -> HostArray | None:
        ids = self._integers
        if ids is None or int(ids[-1]) - int(ids[0]) >= _SLOTS_PER_ID * ids.size:
            return None
        table = np.full(ids[-1] - ids[0] + 2, -1)
        table[ids - ids[0]] = np.arange(ids.size)
        return table

    @functools.cached_property
    def _padded(self) -> HostArray:
        assert self.ids is not None
        are_integers = self.ids.dtype.kind in "iu"
        if are_integers and int(self.ids.max(initial=0)) < 2**63:
            return np.append(self.ids.astype(np.int64), -1)
        ids = self.ids if self.ids.dtype.kind in "Mm" else self.ids.tolist()
        return np.fromiter([*ids, -1 if are_integers else None], object)

    @functools.cached_property
    def _numbers_by_id(self) -> dict[object, int]:
        return {original: number for number, original in enumerate([] if self.ids is None else self.ids.tolist())}
