"""Looking rows up and summing them, and LightGCN's embedding."""

import torch

from cuops.functions import arithmetic, embedding, indexing, reductions
from cuops.recsys import propagation
from cuops.recsys.interactions import Interactions, by_handle
from cuops.torch.operator import Gradient, Tensor, TorchOperator, result_dtype

__all__ = ["embedding_bag", "embedding_lookup", "lightgcn_embed", "segment_sum"]

_BACKWARD = TorchOperator(
    lambda dy, indices, num_rows: embedding.embedding_backward(dy, indices, num_rows, check=False),
    "Tensor dy, Tensor indices, SymInt num_rows",
    lambda dy, indices, num_rows: dy.new_empty((num_rows, *dy.shape[indices.dim() :])),
    lambda grad, dy, indices, num_rows: (_LOOKUP(grad, indices, False),),
    name="embedding_backward",
    unsaved=("dy",),
)
_LOOKUP: TorchOperator = TorchOperator(
    embedding.embedding_lookup,
    "Tensor table, Tensor indices, bool check",
    lambda table, indices, check: table.new_empty((*indices.shape, *table.shape[1:])),
    lambda grad, table, indices, check: (_BACKWARD(grad, indices, table.shape[0]),),
    unsaved=("table",),
)
_SEGMENT_SUM = TorchOperator(
    indexing.segment_sum,
    "Tensor values, Tensor segment_ids, SymInt num_segments, bool check",
    lambda values, ids, count, check: values.new_empty(
        (count, *values.shape[ids.dim() :]), dtype=result_dtype(reductions.sum, values, axis=())
    ),
    lambda grad, values, ids, count, check: (_LOOKUP(grad, ids, False),),
    unsaved=("values",),
)


def _bag_gradients(
    grad: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None, mode: str, check: bool
) -> tuple[Gradient, ...]:
    starts, for_each_row = offsets.long().contiguous(), (-1, *[1] * (grad.dim() - 1))
    if mode == "mean":
        lengths = torch.cat((starts, starts.new_full((1,), indices.shape[0]))).diff()
        # A long bag's length is past what 16 bits hold.
        wide = torch.promote_types(grad.dtype, torch.float32)
        grad = (grad / lengths.clamp(min=1).reshape(for_each_row).to(wide)).to(grad.dtype)
    bags = torch.searchsorted(starts, torch.arange(indices.shape[0], device=starts.device), right=True) - 1
    rows = _LOOKUP(grad, bags, False)
    return (
        lambda: _BACKWARD(rows if weights is None else rows * weights.reshape(for_each_row), indices, table.shape[0]),
        None,
        None,
        lambda: (rows * _LOOKUP(table, indices, False)).unsqueeze(-1).flatten(1).sum(1),
    )


_BAG = TorchOperator(
    embedding.embedding_bag,
    "Tensor table, Tensor indices, Tensor offsets, Tensor? weights, str mode, bool check",
    lambda table, indices, offsets, *_: table.new_empty((*offsets.shape, *table.shape[1:])),
    _bag_gradients,
)


def _embedded_like(user_emb: Tensor, item_emb: Tensor, *_: int) -> tuple[Tensor, Tensor]:
    dtype = result_dtype(arithmetic.divide, user_emb, item_emb)
    return user_emb.new_empty(user_emb.shape, dtype=dtype), item_emb.new_empty(item_emb.shape, dtype=dtype)


# An operator takes no Python object, so the interactions travel as a number that stands for them.
_EMBED: TorchOperator = TorchOperator(
    lambda users, items, handle, layers, /: propagation.lightgcn_embed(by_handle(handle), users, items, layers),
    "Tensor user_emb, Tensor item_emb, SymInt interactions, SymInt layers",
    _embedded_like,
    lambda d_users, d_items, users, items, handle, layers: _EMBED(d_users, d_items, handle, layers),
    name="lightgcn_embed",
    results=2,
    unsaved=("user_emb", "item_emb"),
)


def embedding_lookup(table: Tensor, indices: Tensor, *, check: bool = True) -> Tensor:
    """As `cuops.embedding_lookup`. The table's gradient is dense, and the same on every run."""
    return _LOOKUP(table, indices, check)


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    *,
    mode: str = "sum",
    weights: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """As `cuops.embedding_bag`, with gradients for the table and the weights."""
    return _BAG(table, indices, offsets, weights, mode, check)


def segment_sum(values: Tensor, segment_ids: Tensor, num_segments: int, *, check: bool = True) -> Tensor:
    """As `cuops.segment_sum`."""
    return _SEGMENT_SUM(values, segment_ids, num_segments, check)


def lightgcn_embed(interactions: object, user_emb: Tensor, item_emb: Tensor, layers: int = 3) -> tuple[Tensor, Tensor]:
    """As `cuops.recsys.lightgcn_embed`. Under ``torch.compile`` or ``torch.func``, hold on to the `Interactions`."""
    interactions = interactions if isinstance(interactions, Interactions) else Interactions(interactions)
    users, items = _EMBED(user_emb, item_emb, interactions.handle, layers)
    if not torch.compiler.is_compiling() and users.grad_fn is not None:
        # The backward pass needs them, even if the caller lets go.
        users.grad_fn.metadata["interactions"] = interactions
    return users, items
