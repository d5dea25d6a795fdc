"""Ids that are Python objects, as JSON."""

import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cuops.backends import HostArray


class _Spelling(NamedTuple):
    kind: type
    write: Callable[[Any], object]
    read: Callable[[Any], object]


# Other than a string or a number, an id is a pair of one of these names and its spelling. A datetime is a date too.
_SPELLINGS = {
    "uuid": _Spelling(uuid.UUID, str, uuid.UUID),
    "bytes": _Spelling(bytes, bytes.hex, bytes.fromhex),
    "datetime": _Spelling(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": _Spelling(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": _Spelling(decimal.Decimal, str, decimal.Decimal),
    "tuple": _Spelling(tuple, lambda parts: [*map(_written, parts)], lambda parts: tuple(map(_read, parts))),
}


def to_json(ids: HostArray, name: str) -> list[object]:
    try:
        return [*map(_written, ids)]
    except TypeError as error:
        raise TypeError(f"{name} of {error} cannot be saved without pickle; use strings or numbers for ids") from None


def from_json(written: list[object]) -> HostArray:
    return np.fromiter(map(_read, written), object)


def _written(value: object) -> object:
    value = value.item() if isinstance(value, np.number) else value
    if isinstance(value, str | int | float):
        return value
    for name, spelling in _SPELLINGS.items():
        if isinstance(value, spelling.kind) and spelling.read(written := spelling.write(value)) == value:
            return [name, written]
    raise TypeError(type(value).__name__)


def _read(written: object) -> object:
    if isinstance(written, str | int | float):
        return written
    if not (isinstance(written, list) and len(written) == 2 and written[0] in _SPELLINGS):
        raise ValueError("one of its ids is of no known kind")
    return _SPELLINGS[written[0]].read(written[1])
