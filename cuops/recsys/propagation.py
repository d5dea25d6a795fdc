"""LightGCN's operator. It is symmetric, so its backward pass is the same call."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from cuops.backends import Array, CallersArray, HostArray
from cuops.dtypes import DType
from cuops.functions import copies
from cuops.primitives.primitive import Primitive
from cuops.recsys.arguments import check_tables
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.programs.propagation import PROPAGATE, PropagateOptions
from cuops.runtime import options
from cuops.runtime.foreign import takes_foreign_arrays

# For the users, and for the items.
_Optionals: TypeAlias = "tuple[Array | None, Array | None]"
_NEITHER = (None, None)


@takes_foreign_arrays
def lightgcn_propagate(interactions: Matrix, user_emb: Array, item_emb: Array) -> tuple[CallersArray, CallersArray]:
    """Return ``(users, items)`` after one layer: each node sums its neighbours' rows over ``sqrt(deg_u * deg_i)``.

    Every entry is an edge, whatever its value. An isolated node gets 0.
    """
    interactions = as_interactions(interactions)
    with options.errors_of("lightgcn_propagate"):
        dtype = check_tables(interactions, user_emb=user_emb, item_emb=item_emb)
    return layer(interactions, (user_emb, item_emb), dtype)


@takes_foreign_arrays
def lightgcn_embed(
    interactions: Matrix, user_emb: Array, item_emb: Array, layers: int = 3
) -> tuple[CallersArray, CallersArray]:
    """Return ``(users, items)``: the mean of layers 0 to `layers` of `lightgcn_propagate`."""
    interactions = as_interactions(interactions)
    with options.errors_of("lightgcn_embed"):
        dtype = check_tables(interactions, user_emb=user_emb, item_emb=item_emb)
        options.at_least(layers, 0, "layers")
    return layer_mean(interactions, (user_emb, item_emb), dtype, layers)


def layer_mean(
    interactions: Interactions,
    first: tuple[Array, Array],
    dtype: DType,
    layers: int,
    buffers: Sequence[_Optionals] = (_NEITHER,),
) -> tuple[Array, Array]:
    """By Horner's rule, so that each launch adds layer 0 and no running sum is read and written.

    The layers, and so the result, are written to `buffers` in turn.
    """
    if layers == 0:
        return copies.astype(first[0], dtype), copies.astype(first[1], dtype)
    tables = first
    for done in range(1, layers + 1):
        scale = 1 / (layers + 1) if done == layers else 1.0
        tables = layer(interactions, tables, dtype, first, scale, out=buffers[done % len(buffers)])
    return tables


def layer(
    interactions: Interactions,
    tables: tuple[Array, Array],
    dtype: DType,
    added: _Optionals = _NEITHER,
    scale: float = 1.0,
    primitive: Primitive[PropagateOptions] = PROPAGATE,
    out: _Optionals = _NEITHER,
) -> tuple[Array, Array]:
    def pull(side: Interactions, table: Array, addend: Array | None, into: Array | None) -> Array:
        arrays, chosen = edge_arguments(side, dtype)
        return interactions.backend.keep_for_graph(primitive.call(chosen, table, *arrays, addend, scale, into))

    return pull(interactions, tables[1], added[0], out[0]), pull(interactions.T, tables[0], added[1], out[1])


def edge_arguments(side: Interactions, dtype: DType) -> tuple[tuple[Array, ...], PropagateOptions]:
    """The primitive's arrays for the rows of `side`, and its options."""
    host = side.host

    def weights() -> HostArray:
        degrees = np.diff(host.indptr).astype(np.float64)
        products = np.repeat(degrees, np.diff(host.indptr)) * np.bincount(host.indices)[host.indices]
        return np.asarray(products**-0.5, dtype)

    longest = side.derived("longest", lambda: int(np.diff(host.indptr).max(initial=0)))
    return (side.starts, side.items, side.on_device(("weights", dtype), weights)), PropagateOptions(longest)
