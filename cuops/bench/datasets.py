"""Interactions to measure on: public data sets in a folder of the user's, or generated ones."""

import functools
import os
from pathlib import Path

import numpy as np
import scipy.sparse

from cuops.recsys import Interactions

FOLDER_VARIABLE = "CUOPS_DATA_DIR"
GOWALLA_SHAPE, GOWALLA_ENTRIES = (29_858, 40_981), 810_128


def find(name: str) -> Path | None:
    """A data set's folder, if CUOPS_DATA_DIR names one that holds it."""
    root = os.environ.get(FOLDER_VARIABLE)
    return Path(root, name) if root and Path(root, name).is_dir() else None


def read_split(folder: Path) -> tuple[Interactions, Interactions]:
    """Read ``train.tsv.gz`` and ``test.tsv.gz``, whose lines are a user and an item, numbered from 0."""
    pairs = [np.loadtxt(folder / f"{part}.tsv.gz", np.int64, ndmin=2) for part in ("train", "test")]
    shape = tuple(np.concatenate(pairs).max(axis=0) + 1)
    train, test = (scipy.sparse.coo_matrix((np.ones(len(entries)), entries.T), shape) for entries in pairs)
    return Interactions(train), Interactions(test)


@functools.lru_cache(maxsize=4)
def like_gowalla(users: int) -> Interactions:
    """The matrix has about as many items and entries for each user as Gowalla, and rows about as uneven."""
    scale, rng = users / GOWALLA_SHAPE[0], np.random.default_rng(0)
    shape = (users, max(round(scale * GOWALLA_SHAPE[1]), 64))
    weights = [rng.lognormal(0, 1, extent) for extent in shape]
    pairs = [rng.choice(weight.size, round(scale * GOWALLA_ENTRIES), p=weight / weight.sum()) for weight in weights]
    matrix = scipy.sparse.coo_matrix((np.ones(pairs[0].size), pairs), shape).tocsr()
    return Interactions(matrix.sign())


@functools.cache
def gowalla() -> Interactions | None:
    folder = find("gowalla")
    return read_split(folder)[0] if folder else None
