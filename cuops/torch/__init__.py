"""cuops' arithmetic, losses, embedding lookup and LightGCN as PyTorch operators, with autograd.

They are ``torch.library`` operators under ``torch.ops.cuops``, so ``torch.compile(fullgraph=True)`` takes them.
Values and dtypes are those of the cuops functions of the same names. Results are contiguous.
"""

from cuops.torch.arithmetic import (
    add,
    div,
    divide,
    floor_divide,
    lerp,
    maximum,
    minimum,
    mod,
    mul,
    multiply,
    pow,
    power,
    remainder,
    sub,
    subtract,
    true_divide,
)
from cuops.torch.embedding import embedding_lookup, lightgcn_embed
from cuops.torch.losses import hinge_embedding_loss, margin_ranking_loss, multi_margin_loss

__all__ = [
    "add",
    "div",
    "divide",
    "embedding_lookup",
    "floor_divide",
    "hinge_embedding_loss",
    "lerp",
    "lightgcn_embed",
    "margin_ranking_loss",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multi_margin_loss",
    "multiply",
    "pow",
    "power",
    "remainder",
    "sub",
    "subtract",
    "true_divide",
]
