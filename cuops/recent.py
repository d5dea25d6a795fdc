"""Caches of bounded size. They take no lock: each step is one operation on a dict, which threads see whole."""

import contextlib
from collections.abc import Hashable
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


def remember(cache: dict[_Key, _Value], key: _Key, value: _Value, most: int) -> None:
    """Add an entry, and drop the oldest ones past `most`."""
    cache[key] = value
    while len(cache) > most:
        # Another thread may change the cache in between.
        with contextlib.suppress(KeyError, RuntimeError, StopIteration):
            del cache[next(iter(cache))]
