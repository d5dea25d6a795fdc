"""Turning counts into weights."""

from typing import Any

import numpy as np

from cuops.recsys.ids import HostArray

SCHEMES = ("binary", "linear", "log", "bm25", "tfidf")
# BM25's saturation and length normalisation, as usual for play counts. Text search takes a K1 near 1.
_K1, _B = 100.0, 0.8


def weights(matrix: Any, rows: HostArray, scheme: str) -> HostArray:
    """For the entries of a CSR matrix, whose users are `rows`. Each keeps its sign, and their mean size is 1."""
    if not matrix.nnz:
        return np.zeros(0, np.float32)
    sizes = np.abs(matrix.data, dtype=np.float64)
    if scheme == "binary":
        sizes = np.ones_like(sizes)
    elif scheme == "log":
        sizes = np.log1p(sizes)
    elif scheme == "tfidf":
        sizes = np.sqrt(sizes) * _rarities(matrix)
    elif scheme == "bm25":
        totals = np.bincount(rows, sizes)
        lengths = 1 - _B + _B * totals[rows] / totals[totals > 0].mean()
        sizes = sizes / (_K1 * lengths + sizes) * _rarities(matrix)
    sizes /= sizes.max()
    scaled = np.maximum(sizes / sizes.mean(), np.finfo(np.float32).tiny)
    return np.asarray(np.copysign(scaled, matrix.data), np.float32)


def _rarities(matrix: Any) -> HostArray:
    """Of each entry's item. It stays above 0, so that an item that everyone has is still a positive."""
    users = np.count_nonzero(np.diff(matrix.indptr))
    return np.asarray(np.log1p(users / np.bincount(matrix.indices)[matrix.indices]))
