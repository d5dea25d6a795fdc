"""Original ids, such as names or database keys, and the row numbers that stand for them."""

import functools
from typing import Any, TypeAlias

import numpy as np

from cuops.runtime.arguments import host_array, is_array

HostArray: TypeAlias = np.ndarray[Any, Any]


def as_ids(values: Any) -> HostArray:
    """From an array, a column, a list or one id. NumPy alone would turn [1, "a"] into strings."""
    ids = host_array(values) if is_array(values) or hasattr(values, "__array__") else np.array(values, object)
    if ids.dtype.kind in "OT" and all(isinstance(own, int | np.integer) for own in ids.flat):
        fits = all(-(2**63) <= own < 2**63 for own in ids.flat)
        return ids.astype(np.int64) if fits else ids
    return ids.astype(object) if ids.dtype.kind == "T" else ids


def numbered(values: Any, name: str) -> tuple[HostArray, HostArray]:
    """Return the distinct ids, sorted, and each value's place among them."""
    values = as_ids(values)
    if values.ndim != 1:
        raise ValueError(f"{name} must be one column of ids, but has shape {values.shape}")
    if values.dtype != object:
        ids, places = np.unique(values, return_inverse=True)
        _refuse_missing(values != values, name)
        return ids, places
    # Sorting every value would compare Python objects many times over.
    distinct = dict.fromkeys(values)
    if any(map(_is_missing, distinct)):
        _refuse_missing(np.array([_is_missing(own) for own in values]), name)
    try:
        place_of = {own: place for place, own in enumerate(sorted(distinct))}
    except TypeError:
        kinds = " and ".join(sorted({type(own).__name__ for own in distinct}))
        raise TypeError(f"{name} holds ids of {kinds}, which cannot be sorted; convert them to one type") from None
    return np.fromiter(place_of, object), np.fromiter(map(place_of.__getitem__, values), np.int64)


def _is_missing(value: Any) -> bool:
    # The missing value of pandas has no truth value.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _refuse_missing(is_missing: HostArray, name: str) -> None:
    if is_missing.any():
        raise ValueError(f"{name} has no id at position {is_missing.argmax()}; drop or fill such rows first")


class Numbering:
    """The rows or the columns of a matrix. Without `ids`, each is known by its number."""

    def __init__(self, what: str, count: int, ids: HostArray | None) -> None:
        self.what, self.count, self.ids = what, count, ids

    def numbers(self, given: Any) -> HostArray:
        """Raises KeyError for an unknown id, or IndexError for a number out of range."""
        given = as_ids(given)
        if self.ids is None:
            if given.dtype.kind not in "iu":
                raise TypeError(
                    f"{self.what}s must be integers, as the model was fitted without ids, not of {given.dtype}"
                )
            for number in given[(given < 0) | (given >= self.count)][:1]:
                raise IndexError(f"{self.what} {number} is out of range for {self.count} {self.what}s")
            return np.asarray(given, np.int64)
        if self.ids.dtype.kind in "Mm":
            given = given.astype(self.ids.dtype)
        try:
            places = [self._places[own] for own in given.ravel().tolist()]
        except KeyError as error:
            raise KeyError(f"the {self.what} {error.args[0]!r} is not known to the model") from None
        return np.array(places, np.int64).reshape(given.shape)

    def originals(self, numbers: HostArray) -> HostArray:
        """The padding of -1 stays -1 among integers, and becomes None among other ids."""
        if self.ids is None:
            return numbers
        are_integers = self.ids.dtype.kind in "iu"
        if are_integers and int(self.ids.max(initial=0)) < 2**63:
            return np.asarray(np.append(self.ids.astype(np.int64), -1)[numbers])
        padded = np.fromiter(
            [*(self.ids if self.ids.dtype.kind in "Mm" else self.ids.tolist()), -1 if are_integers else None], object
        )
        return np.asarray(padded[numbers])

    @functools.cached_property
    def _places(self) -> dict[Any, int]:
        return {own: place for place, own in enumerate([] if self.ids is None else self.ids.tolist())}
