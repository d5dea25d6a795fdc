"""Cross-entropy over the last axis."""

import math
from typing import NamedTuple

import numpy as np

from cuops import dtypes
from cuops.dtypes import INT32, INT64
from cuops.graph.expression import Expression
from cuops.graph.nodes import Index
from cuops.kernels import functors
from cuops.primitives import indexing
from cuops.primitives.composition import composed
from cuops.primitives.losses import REDUCTIONS, Loss, check_upstream
from cuops.problems.program import float_for
from cuops.runtime import options

# Among so few, the target's logit is found in registers sooner than it is read again.
_MOST_CLASSES_TO_SEARCH = 16


class CrossEntropyOptions(NamedTuple):
    ignore_index: int
    label_smoothing: float
    reduction: str
    check: bool


class _CrossEntropy:
    """A row's loss is ``-sum(share * log_softmax(logits))``, where a class's share is its weighted, smoothed target."""

    def __init__(
        self, chosen: CrossEntropyOptions, logits: Expression, target: Expression, weight: Expression | None
    ) -> None:
        ignore_index, label_smoothing, reduction, check = chosen
        if not logits.require().shape or not logits.shape[-1]:
            raise ValueError(f"logits must have at least one class along its last axis, but has shape {logits.shape}")
        self._smoothing = options.non_negative(label_smoothing, "label_smoothing")
        if self._smoothing > 1:
            raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
        self._reduction, self._dtype = options.choice(reduction, REDUCTIONS, "reduction"), float_for(logits.dtype)
        self._x = x = logits.to(dtypes.computed(self._dtype))
        self._batch, self._row, classes = range(x.rank - 1), (x.rank - 1,), x.shape[-1]
        self._weight = weight and weight.require().require_shape((classes,), "one for each class").to(x.dtype)
        ignored, is_checked = options.whole_number(ignore_index, "ignore_index"), options.flag(check, "check")
        # The shares that all classes have, and that which only the target has.
        self._spread = self._weighted(x.passed(self._smoothing / classes)) if self._smoothing else None
        self._target: Expression | None = None
        if dtypes.kind_of(target.dtype) == "f" and target.shape == x.shape:
            shares = self._weighted(target.to(x.dtype) * x.passed(1 - self._smoothing))
            self._spread = shares + self._spread if self._spread else shares
            self._is_leading = target.to(x.dtype).exceeds(0.5)
            self._count = x.passed(math.prod(x.shape[:-1]))
        else:
            self._take_classes(target, ignored, is_checked)
        # After the count, which the gradient needs, so that one kernel can do all the work on a row.
        self._most = x.shift(self._row)
        self._gaps = x - self._most
        self._exponentials = self._gaps.apply(functors.EXP_OF_GAP)
        self._excess = self._exponentials.excess_over_one(self._row)

    def loss(self) -> Expression:
        x, log_sum, parts = self._x, self._excess.apply(functors.LOG1P), []
        if self._target:
            parts.append(self._target_share * (log_sum - self._target_gap()))
        if self._spread:
            parts.append(log_sum * self._spread_total() - (self._gaps * self._spread).sum(self._row))
        losses = self._unless_ignored(sum(parts[1:], parts[0]))
        if self._reduction == "none":
            return losses.without(self._row).labelled(self._dtype)
        total = losses.in_memory().sum(self._batch)
        return (
            (total / self._count if self._reduction == "mean" else total).without(range(x.rank)).labelled(self._dtype)
        )

    def gradient(self, dy: Expression | None) -> Expression:
        x = self._x
        scale = self._upstream(dy) if dy else x.constant(1)
        scale = scale / self._count if self._reduction == "mean" else scale
        factor = scale / (self._excess + 1)
        slopes = self._slopes_for_classes(scale, factor) if self._target else self._slopes_for_probabilities() * factor
        return slopes.labelled(self._dtype)

    def _slopes_for_classes(self, scale: Expression, factor: Expression) -> Expression:
        """A confident row's target has a probability that rounds to 1, so its slope comes from the excess."""
        assert self._target
        term = self._target_gap().apply(functors.EXP_OF_GAP)
        total, at_target = self._target_share, self._target_share * (term - 1 - self._excess)
        if self._spread:
            total, at_target = total + self._spread_total(), at_target + term * self._spread_total()
        slopes = (
            self._is_target()
            .apply(functors.LOGICAL_OR, self._is_ignored)
            .choose(self._unless_ignored(at_target * factor), self._exponentials * (total * factor))
        )
        return slopes - self._unless_ignored(self._spread * scale) if self._spread else slopes

    def _slopes_for_probabilities(self) -> Expression:
        """Times the sum of exponentials. The leading share cancels exactly, before the small terms are added."""
        assert self._spread
        terms, (leading, others) = self._exponentials, self._leading_and_other_shares()
        return (terms * leading - self._spread) + (terms * others - self._spread * self._excess)

    def _leading_and_other_shares(self) -> tuple[Expression, Expression]:
        assert self._spread
        leading, others = self._is_leading.choose(self._spread, 0), self._is_leading.choose(0, self._spread)
        return leading.sum(self._row), others.sum(self._row)

    def _is_target(self) -> Expression:
        assert self._target
        x = self._x
        # A GPU compares 32 bits in half the instructions.
        narrow = INT32 if x.shape[-1] <= np.iinfo(INT32).max else INT64
        return x.of(x.graph.add(Index(x.shape[-1]))).to(narrow).equals(self._target.to(narrow))

    def _target_gap(self) -> Expression:
        assert self._target
        x, kept = self._x, {axis: axis for axis in self._batch}
        if x.shape[-1] <= _MOST_CLASSES_TO_SEARCH:
            return self._is_target().choose(self._gaps, 0).sum(self._row)
        return x.gathered({x.rank - 1: self._target}, kept, self._target.shape) - self._most

    def _take_classes(self, target: Expression, ignored: int, is_checked: bool) -> None:
        x, classes = self._x, self._x.shape[-1]
        if dtypes.kind_of(target.dtype) not in "iu":
            raise TypeError(
                f"target must hold integer classes, or probabilities of shape {x.shape}, not {target.dtype}"
            )
        target.require_shape(x.shape[:-1], "one class for each row of logits")
        if is_checked:
            indexing.record_index_check(target, classes, "classes", spared=ignored)
        self._target = target = target.to(INT64).among_axes(self._batch, x.rank)
        self._is_ignored = target.equals(target.passed(ignored))
        weight = x.constant(1)
        if self._weight:
            weight = self._weight.gathered({0: target}, {}, target.shape)
        self._count = self._unless_ignored(weight).sum(self._batch)
        is_no_class = indexing.is_outside(target, 0, classes)
        self._target_share = is_no_class.choose(math.nan, weight * x.passed(1 - self._smoothing))

    def _upstream(self, dy: Expression) -> Expression:
        check_upstream(dy.require().shape, self._x.shape[:-1] if self._reduction == "none" else ())
        dy = dy.to(self._x.dtype)
        return dy.among_axes(self._batch, self._x.rank) if dy.shape else dy

    def _weighted(self, shares: Expression) -> Expression:
        return shares * self._weight if self._weight else shares

    def _spread_total(self) -> Expression:
        assert self._spread
        spread = self._spread
        return spread.sum((spread.rank - 1,)) if spread.shape else spread.passed(self._smoothing)

    def _unless_ignored(self, value: Expression) -> Expression:
        return self._is_ignored.choose(0, value) if self._target else value


def _forward(chosen: CrossEntropyOptions, *operands: Expression) -> Expression:
    return _CrossEntropy(chosen, *operands).loss()


def _backward(chosen: CrossEntropyOptions, dy: Expression, *operands: Expression) -> Expression:
    return _CrossEntropy(chosen, *operands).gradient(dy)


def _both(chosen: CrossEntropyOptions, *operands: Expression) -> tuple[Expression, Expression]:
    terms = _CrossEntropy(chosen, *operands)
    return terms.loss(), terms.gradient(None)


_OPERANDS = ("logits", "target", "weight")
CROSS_ENTROPY = Loss(
    composed("cross_entropy", _OPERANDS, _forward, optional=("weight",)),
    composed("cross_entropy_backward", ("dy", *_OPERANDS), _backward, optional=("weight",)),
    composed("cross_entropy_and_grad", _OPERANDS, _both, optional=("weight",)),
)
