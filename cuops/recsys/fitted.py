"""What training leaves: the factors, and the interactions that they were fitted to."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuops.backends import Array
from cuops.functions import arithmetic, comparison, elementary, reductions, selection
from cuops.recsys.ids import HostArray, Numbering
from cuops.recsys.interactions import Interactions
from cuops.recsys.steps import gram_of


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model replaces it whole, so a request that holds one is not disturbed by training in another thread."""

    user_factors: Array
    item_factors: Array
    seen: Interactions
    settings: Mapping[str, Any]  # the model's, at that time
    has_values: bool = True  # or else `seen` has a 1 for each entry
    # What follows from the factors, made on first use.
    derived: dict[str, Array] = field(default_factory=dict, init=False)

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

    def gram(self) -> Array:
        return self._once("gram", lambda: gram_of(self.item_factors))

    def directions(self, side: Numbering) -> Array:
        """The factors of the users or of the items, scaled to a length of 1."""
        table = self.user_factors if side.what == "user" else self.item_factors

        def scaled() -> Array:
            norms = elementary.sqrt(reductions.sum(elementary.square(table), axis=1, keepdims=True))
            return arithmetic.divide(table, selection.where(comparison.equal(norms, 0), 1, norms))

        return self._once(side.what, scaled)

    def require_values(self) -> None:
        if not self.has_values:
            raise ValueError(
                "this needs the values of the model's interactions, and it came from a version 1 file, which holds "
                "none; fit the model again"
            )

    def _once(self, key: str, make: Callable[[], Array]) -> Array:
        if (found := self.derived.get(key)) is None:
            with self.seen.backend.activate():
                found = make()
                # Another thread may use it on another stream.
                self.seen.backend.synchronize()
            self.derived[key] = found
        return found
