"""The NumPy-like functions."""

from cuops.functions import (
    arithmetic,
    comparison,
    copies,
    creation,
    elementary,
    embedding,
    logic,
    losses,
    neural,
    parts,
    ranking,
    reductions,
    rounding,
    selection,
)
from cuops.functions.factory import DECLARATIONS, ELEMENTWISE

__all__ = [
    "DECLARATIONS",
    "ELEMENTWISE",
    "arithmetic",
    "comparison",
    "copies",
    "creation",
    "elementary",
    "embedding",
    "logic",
    "losses",
    "neural",
    "parts",
    "ranking",
    "reductions",
    "rounding",
    "selection",
]
