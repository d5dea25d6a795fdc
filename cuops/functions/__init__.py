"""The NumPy-like functions."""

from collections.abc import Callable

from cuops.backends import Array
from cuops.functions import (
    arithmetic,
    comparison,
    copies,
    creation,
    elementary,
    embedding,
    indexing,
    logic,
    losses,
    neural,
    norms,
    parts,
    ranking,
    reductions,
    rounding,
    scans,
    selection,
    special,
)
from cuops.functions.factory import DECLARATIONS as DECLARATIONS
from cuops.functions.factory import ELEMENTWISE as ELEMENTWISE

_GROUPS = (
    *(arithmetic, comparison, copies, creation, elementary, embedding, indexing, logic, losses),
    *(neural, norms, parts, ranking, reductions, rounding, scans, selection, special),
)
# Every public function, by each of its names.
FUNCTIONS: dict[str, Callable[..., Array]] = {name: getattr(group, name) for group in _GROUPS for name in group.__all__}
