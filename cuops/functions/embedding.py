"""Embedding tables: looking rows up, summing bags of them, and the table's gradient.

With `check`, a call waits for the device, and a bad index raises IndexError before anything is
written. Without it, a call can be captured in a graph, and a bad index counts as a row of zeros.
"""

from typing import Literal

from cuops.backends import Array, CallersArray
from cuops.functions.factory import calls, public
from cuops.primitives.embedding import BACKWARD, BAG, LOOKUP, BackwardOptions, BagOptions
from cuops.primitives.primitive import Checked

__all__ = ["embedding_backward", "embedding_bag", "embedding_lookup"]


@calls(LOOKUP)
@public
def embedding_lookup(table: Array, indices: Array, *, out: Array | None = None, check: bool = True) -> CallersArray:
    """Return ``table[indices]``, for indices of any shape and integer dtype.

    With `check`, an index that is negative or too large raises IndexError. Without it, the call does
    not wait for the device, and such an index gives zeros.
    """
    return LOOKUP.call(Checked(check), table, indices, out)


@calls(BAG)
@public
def embedding_bag(
    table: Array,
    indices: Array,
    offsets: Array,
    *,
    mode: Literal["sum", "mean"] = "sum",
    weights: Array | None = None,
    out: Array | None = None,
    check: bool = True,
) -> CallersArray:
    """Return the sum or mean of each bag of rows; 0 for an empty bag.

    Bag `i` holds ``indices[offsets[i]:offsets[i + 1]]``, and the last runs to the end. Each row is first
    multiplied by its entry of `weights`; a mean divides by the bag's length. `check` is as for
    `embedding_lookup`, and also requires offsets that rise from 0.
    """
    return BAG.call(BagOptions(mode, check), table, indices, offsets, weights, out)


@calls(BACKWARD)
@public
def embedding_backward(
    dy: Array, indices: Array, num_rows: int, *, out: Array | None = None, check: bool = True
) -> CallersArray:
    """Return the gradient of a table of `num_rows` rows, given `dy`, that of ``table[indices]``.

    Rows of repeated indices are summed in a fixed order, so the same inputs give the same bits.
    `check` is as for `embedding_lookup`.
    """
    return BACKWARD.call(BackwardOptions(num_rows, check), dy, indices, out)
