"""The functors of a launch's boxes. Compiling is what a box costs, so those that compute alike share one."""

from collections.abc import Sequence
from typing import NamedTuple

from cuops.dtypes import DType
from cuops.graph.nodes import Index, Literal, Parameter
from cuops.schedule.terms import Apply, Load, Term, in_order, stored_dtype


class Kind(NamedTuple):
    """The terms of the first box that had this functor. Other boxes put their own leaves in place of `inputs`."""

    inputs: tuple[Term, ...]
    results: tuple[Term, ...]
    stored: tuple[DType, ...]  # the dtypes of the outputs

    @classmethod
    def of(cls, results: Sequence[Term], stored: tuple[DType, ...]) -> "Kind":
        return cls(
            tuple(term for term in in_order(results) if isinstance(term, Load | Parameter)), tuple(results), stored
        )

    def inputs_for(self, results: Sequence[Term], stored: tuple[DType, ...]) -> list[Term] | None:
        """Return what this kind must be passed to compute the results, if it can.

        A box on the edge of a padded array has a constant where the interior has a load, or one load for two.
        """
        if stored != self.stored:
            return None
        found: dict[Term, Term] = {}
        remaining = list(zip(self.results, results, strict=True))
        while remaining:
            ours, theirs = remaining.pop()
            if ours in found:
                is_alike = found[ours] is theirs
            elif isinstance(ours, Apply) and isinstance(theirs, Apply) and ours.formula == theirs.formula:
                remaining += zip(ours.operands, theirs.operands, strict=True)
                is_alike = True
            elif isinstance(ours, Load | Parameter) and isinstance(theirs, Load | Parameter | Literal):
                is_alike = _how_passed(ours) == _how_passed(theirs)
            else:
                is_alike = ours is theirs
            if not is_alike:
                return None
            found[ours] = theirs
        return [found[term] for term in self.inputs]


def _how_passed(leaf: Load | Parameter | Literal) -> tuple[DType, DType, bool, bool]:
    """Its dtype, that which it has in memory, and whether it stands for addresses or for a count."""
    if not isinstance(leaf, Load):
        return leaf.dtype, leaf.dtype, False, False
    buffer = leaf.version.buffer
    return leaf.dtype, stored_dtype(buffer, leaf.dtype), bool(leaf.reach), isinstance(buffer, Index)
