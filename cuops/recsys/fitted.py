"""What training leaves: the factors, and the interactions that they were fitted to."""

import functools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cuops.backends import Array, HostArray
from cuops.functions import arithmetic, comparison, copies, elementary, reductions, selection
from cuops.recsys.ids import Numbering
from cuops.recsys.interactions import Interactions
from cuops.recsys.steps import gram_of


class _Derived(NamedTuple):
    value: Array
    # A copy of the table that it came from, if a caller could then write to that.
    source: Array | None


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model replaces it whole, so a request that holds one is not disturbed by training in another thread."""

    user_factors: Array
    item_factors: Array
    seen: Interactions
    settings: Mapping[str, Any]  # the model's settings when it was fitted
    has_values: bool = True  # if not, `seen` has a 1 for each entry
    # What follows from the factors, made on first use.
    _derived: dict[str, _Derived] = field(default_factory=dict, init=False)
    # The tables that callers still hold, by "user" or "item".
    _lent: weakref.WeakValueDictionary[str, Array] = field(default_factory=weakref.WeakValueDictionary, init=False)

    @functools.cached_property
    def users(self) -> Numbering:
        return Numbering("user", self.seen.shape[0], self.seen.user_ids)

    @functools.cached_property
    def items(self) -> Numbering:
        return Numbering("item", self.seen.shape[1], self.seen.item_ids)

    @functools.cached_property
    def popularity(self) -> HostArray:
        """The number of each item's users."""
        return np.bincount(self.seen.host.indices, minlength=self.items.count)

    @functools.cached_property
    def most_popular_first(self) -> HostArray:
        return np.argsort(-self.popularity, kind="stable")

    def lent(self, side: str) -> Array:
        """The table of the "user" or "item" side, for a caller who may write to it for as long as any view lives."""
        table = self._table(side)
        # NumPy and CuPy let a view skip an array that is itself a plain view.
        if isinstance(table, np.ndarray):
            alias = np.asarray(table.data)
        else:
            alias = type(table)(table.shape, table.dtype, table.data, table.strides)
        alias = self._lent.setdefault(side, alias)
        self._derived.clear()
        return alias

    def gram(self) -> Array:
        return self._kept("gram", "item", lambda: gram_of(self.item_factors))

    def directions(self, side: Numbering) -> Array:
        """The factors of the users or of the items, scaled to a length of 1."""
        table = self._table(side.what)

        def scaled() -> Array:
            norms = elementary.sqrt(reductions.sum(elementary.square(table), axis=1, keepdims=True))
            return arithmetic.divide(table, selection.where(comparison.equal(norms, 0), 1, norms))

        return self._kept(side.what, side.what, scaled)

    def require_values(self) -> None:
        if not self.has_values:
            raise ValueError(
                "this needs the values of the model's interactions, and it came from a version 1 file, which holds "
                "none; fit the model again"
            )

    def __reduce__(self) -> tuple[object, ...]:
        return Fitted, (self.user_factors, self.item_factors, self.seen, self.settings, self.has_values)

    def _table(self, side: str) -> Array:
        return self.user_factors if side == "user" else self.item_factors

    def _kept(self, key: str, side: str, make: Callable[[], Array]) -> Array:
        """What `make` derives from that side's table as it is now."""
        found, is_lent = self._derived.get(key), side in self._lent
        if found and found.source is None and not is_lent:
            return found.value
        table, backend = self._table(side), self.seen.backend
        with backend.activate():
            if not found or found.source is None or not backend.same_bytes(found.source, table):
                source = copies.copy(table) if is_lent else None
                found = _Derived(make(), source)
                # Another thread may use it on another stream.
                backend.wait_for_stream()
        self._derived[key] = found if is_lent else found._replace(source=None)
        return found.value
