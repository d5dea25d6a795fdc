"""The declarations of the margin losses: each has a forward, a backward, and both in one pass."""

import functools
import math
from collections.abc import Callable
from typing import Generic, NamedTuple

from cuops import dtypes, layout
from cuops.dtypes import DType
from cuops.graph.expression import Expression
from cuops.graph.nodes import Literal, Parameter
from cuops.kernels import functors
from cuops.kernels.multi_margin import MultiMarginProblem
from cuops.layout import Shape
from cuops.primitives.composition import Composed
from cuops.primitives.primitive import Handwritten, Options, Primitive
from cuops.problems import roles
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, float_for, require_array
from cuops.problems.roles import REDUCE_KERNELS, kernels_of
from cuops.runtime import options
from cuops.runtime.arguments import Value

REDUCTIONS = ("mean", "sum", "none")


class PairwiseOptions(NamedTuple):
    reduction: str


class MultiMarginOptions(NamedTuple):
    p: int
    reduction: str
    check: bool


class Loss(NamedTuple, Generic[Options]):
    forward: Primitive[Options]
    backward: Primitive[Options]  # takes dy first
    and_grad: Primitive[Options]


def _ranking(x1: Expression, x2: Expression, y: Expression, margin: Expression) -> tuple[Expression, ...]:
    loss = (margin - y * (x1 - x2)).apply(functors.HINGE)
    slope = y * loss.apply(functors.HINGE_SLOPE)
    return loss, slope * -1, slope


def _embedding(x: Expression, y: Expression, margin: Expression) -> tuple[Expression, ...]:
    loss = y.exceeds(0).choose(x, y.equals(y).choose((margin - x).apply(functors.HINGE), y))
    return loss, y.exceeds(0).choose(x.equals(x).choose(1, x), loss.apply(functors.HINGE_SLOPE) * -1)


def _pairwise(
    terms: Callable[..., tuple[Expression, ...]],
    has_loss: bool,
    has_gradient: bool,
    chosen: PairwiseOptions,
    dy: Expression | None,
    *operands: Expression,
) -> tuple[Expression, ...]:
    """`terms` takes the scores, the label and the margin. It gives each element's loss, and its slope by each score."""
    *scores, _, margin = (operand.require() for operand in operands)
    reduction = options.choice(chosen.reduction, REDUCTIONS, "reduction")
    margin.require_shape((), "as a number has")
    arrays = [score for score in scores if not isinstance(score.node.base, Parameter | Literal)]
    dtype = float_for(dtypes.common([score.dtype for score in arrays or scores], None)[-1])
    shape = layout.broadcast_shapes([(operand.name, operand.shape) for operand in operands[:-1]])
    loss, *slopes = terms(*(operand.to(dtypes.computed(dtype)) for operand in operands))
    axes, results = range(len(shape)), []
    if has_loss:
        reduced = loss if reduction == "none" else (loss.mean if reduction == "mean" else loss.sum)(axes).without(axes)
        results.append(reduced.labelled(dtype))
    scale = loss.passed(1 / max(math.prod(shape), 1) if reduction == "mean" else 1)
    if dy:
        check_upstream(dy.require().shape, shape if reduction == "none" else ())
        scale = dy.to(loss.dtype) * scale
    for score, slope in zip(scores, slopes, strict=True) if has_gradient else ():
        # Adding 0 turns -0 into 0. The gradient of a broadcast score is a sum.
        gradient, missing = slope * scale + 0, len(shape) - score.rank
        if spread := [axis for axis, extent in enumerate((*[1] * missing, *score.shape)) if extent != shape[axis]]:
            gradient = gradient.sum(spread)
        results.append(gradient.without(range(missing)).labelled(dtype))
    return tuple(results)


def check_upstream(shape: Shape, loss_shape: Shape) -> None:
    if shape not in ((), loss_shape):
        raise ValueError(f"dy must be a scalar or have the loss's shape {loss_shape}, but has shape {shape}")


def _upstream(program: Program, dy: Value | None, loss_shape: Shape, dtype: DType) -> Value:
    if dy is None:
        return program.constant(1, dtype)
    if dy.is_array:
        require_array(dy)
    check_upstream(dy.shape, loss_shape)
    return program.operand(dy, dtype)


def _multi_margin(
    program: Program,
    chosen: MultiMarginOptions,
    has_loss: bool,
    has_gradient: bool,
    dy: Value | None,
    x: Value,
    target: Value,
    weight: Value | None,
    margin: Value,
) -> None:
    require_array(x)
    require_array(target, "iu")
    power = options.choice(chosen.p, (1, 2), "p")
    reduction = options.choice(chosen.reduction, REDUCTIONS, "reduction")
    if not x.shape or x.shape[-1] == 0:
        raise ValueError(f"x must have at least one class along its last axis, but has shape {x.shape}")
    batch, classes, dtype = x.shape[:-1], x.shape[-1], float_for(x.dtype)
    if target.shape != batch and (x.shape, target.shape) != ((classes,), (1,)):
        raise ValueError(
            f"target must have the shape {batch}, one class for each row of x, but has shape {target.shape}"
        )
    if weight:
        require_array(weight)
        if weight.shape != (classes,):
            raise ValueError(
                f"weight must have the shape ({classes},), one for each class, but has shape {weight.shape}"
            )
    computed, loss_shape = dtypes.computed(dtype), target.shape if reduction == "none" else ()
    weight, margin = weight or program.constant(1, computed), program.number(margin, computed)
    upstream = _upstream(program, dy, loss_shape, computed)
    loss = program.new(loss_shape, dtype) if has_loss else None
    gradient = program.new(x.shape, dtype) if has_gradient else None
    program.results = tuple(result for result in (loss, gradient) if result)
    if not x.size:
        if loss:
            program.fill(loss, math.nan if reduction == "mean" else 0)
        return

    check_indices(program, chosen.check, (target, classes, "classes"))
    if x.dtype != dtype:
        x = program.copy(x, program.new(x.shape, dtype))
    if upstream.is_array:
        upstream = program.merged(upstream, len(upstream.shape))
    x, target = program.merged(x, len(batch), 1, contiguous=True), program.merged(target, len(target.shape))
    problem = MultiMarginProblem(
        x.view, target.view, weight.view, upstream.view, power, reduction, has_loss, has_gradient
    )
    call = roles.multi_margin(
        problem, x=x, target=target, weight=weight, upstream=upstream, margin=margin, loss=loss, gradient=gradient
    )
    program.add(call, main=True)


def _declare_pairwise(
    name: str, operands: tuple[str, ...], terms: Callable[..., tuple[Expression, ...]]
) -> Loss[PairwiseOptions]:
    def without_dy(has_gradient: bool, chosen: PairwiseOptions, *given: Expression) -> tuple[Expression, ...]:
        return _pairwise(terms, True, has_gradient, chosen, None, *given)

    return Loss(
        Composed(name, operands, functools.partial(without_dy, False)),
        Composed(f"{name}_backward", ("dy", *operands), functools.partial(_pairwise, terms, False, True)),
        Composed(f"{name}_and_grad", operands, functools.partial(without_dy, True)),
    )


def _declare_multi_margin(name: str, operands: tuple[str, ...]) -> Loss[MultiMarginOptions]:
    def without_dy(has_gradient: bool, program: Program, chosen: MultiMarginOptions, *values: Value) -> None:
        _multi_margin(program, chosen, True, has_gradient, None, *values)

    def backward(program: Program, chosen: MultiMarginOptions, *values: Value) -> None:
        _multi_margin(program, chosen, False, True, *values)

    kernels = kernels_of(roles.multi_margin) | REDUCE_KERNELS
    declare = functools.partial(Handwritten[MultiMarginOptions], kernels=kernels, optional=("weight",))
    return Loss(
        declare(name, operands, functools.partial(without_dy, False)),
        declare(f"{name}_backward", ("dy", *operands), backward),
        declare(f"{name}_and_grad", operands, functools.partial(without_dy, True)),
    )


MARGIN_RANKING = _declare_pairwise("margin_ranking_loss", ("x1", "x2", "y", "margin"), _ranking)
HINGE_EMBEDDING = _declare_pairwise("hinge_embedding_loss", ("x", "y", "margin"), _embedding)
MULTI_MARGIN = _declare_multi_margin("multi_margin_loss", ("x", "target", "weight", "margin"))
