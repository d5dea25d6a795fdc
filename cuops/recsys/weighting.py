"""Turning counts into weights, and later counts in the same way."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cuops.backends import HostArray, SparseMatrix

SCHEMES = ("binary", "linear", "log", "bm25", "tfidf")
# BM25's saturation and length normalisation, as usual for play counts. Text search takes a K1 near 1.
_K1, _B = 100.0, 0.8


@dataclass(frozen=True, eq=False)
class Weighting:
    """A scheme, with the statistics of the counts that it was first applied to."""

    scheme: str
    scale: float  # the divisor that gave those counts' weights a mean size of 1
    users: int  # the number of users who had an entry
    mean_total: float  # the mean of those users' summed counts
    # For each column, its number of users; or after a transpose, its total. It is 0 where that is not known.
    column_statistics: HostArray
    is_transposed: bool = False

    @classmethod
    def of(cls, scheme: str, rows: HostArray, columns: HostArray, counts: HostArray, width: int) -> "Weighting":
        users = int(np.count_nonzero(np.bincount(rows)))
        mean_total = float(np.abs(counts).sum(dtype=np.float64)) / users if users else 1.0
        unscaled = cls(scheme, 1.0, max(users, 1), mean_total, np.zeros(width)).completed(columns, counts)
        if not counts.size:
            return unscaled
        sizes = unscaled._sizes(rows, columns, counts)
        # Their plain sum could overflow.
        return dataclasses.replace(unscaled, scale=float(sizes.max() * (sizes / sizes.max()).mean()))

    def weights(self, rows: HostArray, columns: HostArray, counts: HostArray) -> HostArray:
        """Weigh all the entries of some rows. Each keeps its sign."""
        limits = np.finfo(np.float32)
        sizes = np.clip(self._sizes(rows, columns, counts) / self.scale, limits.tiny, limits.max)
        return np.asarray(sizes * np.sign(counts), np.float32)

    def completed(self, columns: HostArray, counts: HostArray | None) -> "Weighting":
        """Take the statistics that are not yet known from these entries."""
        known = self.column_statistics
        sizes = None if not self.is_transposed else np.zeros(columns.size) if counts is None else np.abs(counts)
        return self.with_columns(np.where(known > 0, known, np.bincount(columns, sizes, known.size)))

    def with_columns(self, statistics: HostArray) -> "Weighting":
        return dataclasses.replace(self, column_statistics=statistics)

    def transposed(self, columns: HostArray, counts: HostArray | None, width: int) -> "Weighting":
        """Return the weighting of the transpose, which has these entries."""
        turned = dataclasses.replace(self, column_statistics=np.zeros(width), is_transposed=not self.is_transposed)
        return turned.completed(columns, counts)

    def _sizes(self, rows: HostArray, columns: HostArray, counts: HostArray) -> HostArray:
        sizes: HostArray = np.abs(counts, dtype=np.float64)
        if self.scheme == "binary":
            return np.ones_like(sizes)
        if self.scheme in ("linear", "log"):
            return np.log1p(sizes) if self.scheme == "log" else sizes
        of_columns = self.column_statistics[columns]
        if self.is_transposed:
            item_users, totals = np.bincount(rows)[rows], np.where(of_columns > 0, of_columns, self.mean_total)
        else:
            item_users, totals = np.maximum(of_columns, 1), np.bincount(rows, sizes)[rows]
        # A rarity stays above 0, so that an item that everyone has is still a positive.
        rarities = np.log1p(self.users / item_users)
        if self.scheme == "tfidf":
            return np.asarray(np.sqrt(sizes) * rarities)
        return np.asarray(sizes / (_K1 * (1 - _B + _B * totals / self.mean_total) + sizes) * rarities)


class Weights:
    """Marks a sparse matrix whose values are weights, so that they are not taken for counts when they come back.

    The weighting is on the class, as SciPy and CuPy make a slice or a copy of the same class, but drop attributes.
    """

    weighting: ClassVar[Weighting]
    plain_class: ClassVar[type]

    def __reduce__(self) -> tuple[object, ...]:
        return marked, (self.plain_class(self), self.weighting)


def marked(matrix: SparseMatrix, weighting: Weighting) -> SparseMatrix:
    kind = type(matrix)
    return type(kind.__name__, (Weights, kind), {"weighting": weighting, "plain_class": kind})(matrix)
