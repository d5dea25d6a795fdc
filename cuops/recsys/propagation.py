"""LightGCN's operator. It is symmetric, so its backward pass is the same call."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from cuops.backends import Array, CallersArray, HostArray
from cuops.dtypes import DType
from cuops.functions import copies, selection
from cuops.primitives.primitive import Primitive
from cuops.recsys.arguments import check_tables
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.programs.propagation import PROPAGATE, PropagateOptions
from cuops.runtime import options
from cuops.runtime.foreign import takes_foreign_arrays
from cuops.tracing import fuse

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
    if layers == 0:
        return copies.astype(user_emb, dtype), copies.astype(item_emb, dtype)
    return layer_mean(interactions, (user_emb, item_emb), dtype, layers)


def layer_mean(
    interactions: Interactions,
    first: tuple[Array, Array],
    dtype: DType,
    layers: int,
    buffers: Sequence[_Optionals] = (_NEITHER,),
    *,
    sources: _Optionals = _NEITHER,
    targets: _Optionals = _NEITHER,
) -> tuple[Array, Array]:
    """Average the layers by Horner's rule: each launch adds layer 0, and no running sum is read and written.

    Layer n, and so the result, is written to ``buffers[n % len(buffers)]``. `sources` and `targets` have a number for
    each node. It may be 0 for a source whose row of `first` is all zeros, and for a target whose result nobody reads.
    """
    tables = first
    for done in range(1, layers + 1):
        scale, wanted = (1 / (layers + 1), targets) if done == layers else (1.0, _NEITHER)
        out = buffers[done % len(buffers)]
        tables = layer(interactions, tables, dtype, first, scale, out=out, sources=sources, targets=wanted)
        sources = _NEITHER
    return tables


def layer(
    interactions: Interactions,
    tables: tuple[Array, Array],
    dtype: DType,
    added: _Optionals = _NEITHER,
    scale: float = 1.0,
    primitive: Primitive[PropagateOptions] = PROPAGATE,
    out: _Optionals = _NEITHER,
    sources: _Optionals = _NEITHER,
    targets: _Optionals = _NEITHER,
) -> tuple[Array, Array]:
    """An edge is passed over if it comes from a 0 in `sources`, or goes to a 0 in `targets`."""
    keep = interactions.backend.keep_for_graph

    def pull(side: Interactions, axis: int) -> Array:
        (starts, neighbours, weights), chosen = edge_arguments(side, dtype)
        if (counts := sources[1 - axis]) is not None:
            neighbours = keep(_unless_zero(neighbours, counts, side.items))
        if (counts := targets[axis]) is not None:
            neighbours = keep(_unless_zero(neighbours, counts, side.on_device("users", side.entry_rows)))
        operands = tables[1 - axis], starts, neighbours, weights, added[axis], scale
        return keep(primitive.call(chosen, *operands, out[axis]))

    return pull(interactions, 0), pull(interactions.T, 1)


@fuse
def _unless_zero(neighbours: Array, counts: Array, nodes: Array) -> Array:
    """The sum reads no row for a neighbour that is out of range."""
    return selection.where(counts[nodes] != 0, neighbours, -1)


def edge_arguments(side: Interactions, dtype: DType) -> tuple[tuple[Array, ...], PropagateOptions]:
    """The primitive's arrays for the rows of `side`, and its options."""
    host = side.host

    def weights() -> HostArray:
        degrees = np.diff(host.indptr).astype(np.float64)
        products = np.repeat(degrees, np.diff(host.indptr)) * np.bincount(host.indices)[host.indices]
        return np.asarray(products**-0.5, dtype)

    longest = side.derived("longest", lambda: int(np.diff(host.indptr).max(initial=0)))
    return (side.starts, side.items, side.on_device(("weights", dtype), weights)), PropagateOptions(longest)
