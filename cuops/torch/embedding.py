"""Embedding lookup, and LightGCN's embedding."""

from typing import Any

import torch

from cuops.functions import arithmetic, embedding
from cuops.recsys import propagation
from cuops.recsys.interactions import Interactions, by_serial
from cuops.torch.library import Tensor, operator, result_dtype

_BACKWARD = operator(
    "embedding_backward",
    "(Tensor dy, Tensor indices, SymInt num_rows) -> Tensor",
    lambda dy, indices, num_rows: embedding.embedding_backward(dy, indices, num_rows, check=False),
    lambda dy, indices, num_rows: dy.new_empty((num_rows, *dy.shape[indices.dim() :])),
    lambda grad, dy, indices, num_rows: (_LOOKUP(grad, indices, False),),
)
_LOOKUP: Any = operator(
    "embedding_lookup",
    "(Tensor table, Tensor indices, bool check) -> Tensor",
    lambda table, indices, check: embedding.embedding_lookup(table, indices, check=check),
    lambda table, indices, check: table.new_empty((*indices.shape, *table.shape[1:])),
    lambda grad, table, indices, check: (_BACKWARD(grad, indices, table.shape[0]),),
)


def _embedded_like(user_emb: Tensor, item_emb: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    dtype = result_dtype(arithmetic.divide, user_emb, item_emb)
    return user_emb.new_empty(user_emb.shape, dtype=dtype), item_emb.new_empty(item_emb.shape, dtype=dtype)


# An operator takes no Python object, so the interactions travel as their serial number.
_EMBED: Any = operator(
    "lightgcn_embed",
    "(Tensor user_emb, Tensor item_emb, SymInt interactions, SymInt layers) -> (Tensor, Tensor)",
    lambda users, items, serial, layers: propagation.lightgcn_embed(by_serial(serial), users, items, layers),
    _embedded_like,
    lambda d_users, d_items, users, items, serial, layers: _EMBED(d_users, d_items, serial, layers),
)


def embedding_lookup(table: Tensor, indices: Tensor, *, check: bool = True) -> Tensor:
    """As `cuops.embedding_lookup`. The table's gradient is dense, and the same on every run."""
    return _LOOKUP(table, indices, check)


def lightgcn_embed(interactions: Any, user_emb: Tensor, item_emb: Tensor, layers: int = 3) -> tuple[Tensor, Tensor]:
    """As `cuops.recsys.lightgcn_embed`. Under ``torch.compile``, pass `Interactions` that you hold on to."""
    interactions = interactions if isinstance(interactions, Interactions) else Interactions(interactions)
    users, items = _EMBED(user_emb, item_emb, interactions.serial, layers)
    if not torch.compiler.is_compiling() and users.grad_fn is not None:
        # The backward pass needs them, even if the caller lets go.
        users.grad_fn.metadata["interactions"] = interactions
    return users, items
