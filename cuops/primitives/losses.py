"""The declarations of the margin losses: each has a forward, a backward, and both in one pass."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Concatenate, Generic, NamedTuple

from cuops import dtypes
from cuops.dtypes import DType
from cuops.kernels import Functor
from cuops.kernels.multi_margin import MultiMarginProblem
from cuops.kernels.reducer import MEAN_OF, SUM_OF
from cuops.layout import Shape
from cuops.primitives.primitive import Handwritten, Options, Primitive
from cuops.problems import roles
from cuops.problems.indices import check_indices
from cuops.problems.program import KernelMap, Program, float_for, require_array
from cuops.problems.reduce import Elements, add_reduction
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


def _declare(
    name: str,
    operands: tuple[str, ...],
    build: Callable[Concatenate[Program, Options, bool, bool, ...], None],
    kernels: KernelMap,
) -> Loss[Options]:
    """After the options, `build` takes whether the loss and the gradient are wanted, dy or None, and the operands."""

    def without_dy(has_gradient: bool, program: Program, chosen: Options, *values: Value | None) -> None:
        build(program, chosen, True, has_gradient, None, *values)

    def backward(program: Program, chosen: Options, *values: Value | None) -> None:
        build(program, chosen, False, True, *values)

    declare = functools.partial(Handwritten[Options], kernels=kernels, optional=("weight",))
    return Loss(
        declare(name, operands, functools.partial(without_dy, False)),
        declare(f"{name}_backward", ("dy", *operands), backward),
        declare(f"{name}_and_grad", operands, functools.partial(without_dy, True)),
    )


def _upstream(program: Program, dy: Value | None, loss_shape: Shape, dtype: DType) -> Value:
    if dy is None:
        return program.constant(1, dtype)
    if dy.is_array:
        require_array(dy)
    if dy.shape not in ((), loss_shape):
        raise ValueError(f"dy must be a scalar or have the loss's shape {loss_shape}, but has shape {dy.shape}")
    return program.operand(dy, dtype)


def _functor(name: str) -> Functor:
    return Functor(name, ("functors/loss.cuh",))


@dataclass(frozen=True)
class _PairwiseLoss:
    """A loss of each element: of one or two scores, a label and the margin."""

    loss: str
    slope: str  # by the first score; that by a second is its negative
    slopes: str
    loss_and_slopes: str

    def build(
        self,
        program: Program,
        chosen: PairwiseOptions,
        has_loss: bool,
        has_gradient: bool,
        dy: Value | None,
        *rest: Value,
    ) -> None:
        *scores, y, margin = rest
        reduction = options.choice(chosen.reduction, REDUCTIONS, "reduction")
        for value in (*scores, y):
            if value.is_array:
                require_array(value)
        dtype = float_for(dtypes.common([score.type for score in scores], None)[-1])
        computed = dtypes.computed(dtype)
        inputs = [*(program.operand(value, computed) for value in (*scores, y)), program.number(margin, computed)]
        elements = Elements(_functor(self.loss), inputs, [computed] * len(inputs), computed)
        shape, order = elements.shape, elements.order
        loss_shape, count = shape if reduction == "none" else (), math.prod(shape) if reduction == "mean" else 1
        scaling = [_upstream(program, dy, loss_shape, computed), program.constant(1 / max(count, 1), computed)]

        # The gradient of a broadcast score is a sum, which takes a pass of its own.
        in_one_pass = has_gradient and all(score.shape == shape for score in scores)
        gradients = [program.new(shape, dtype, order) for _ in scores if in_one_pass]
        losses = [program.new(loss_shape, dtype, order if loss_shape else ())] if has_loss else []
        if in_one_pass:
            functor = _functor(self.loss_and_slopes if has_loss else self.slopes)
            elements = Elements(functor, [*inputs, *scaling], [computed] * (len(inputs) + 2), computed)
        if has_loss and reduction != "none":
            axes, mean = range(len(shape)), MEAN_OF.of(computed)
            add_reduction(program, elements, axes, mean, losses[0], sides=gradients, divisor=count, main=True)
        elif has_loss or in_one_pass:
            program.map(elements.functor, elements.inputs, [*losses, *gradients], computed, main=True)
        if has_gradient and not in_one_pass:
            for score, sign in zip(scores, (1, -1), strict=False):
                signed = [*inputs, scaling[0], program.constant(sign / max(count, 1), computed)]
                gradients.append(self._summed_slope(program, signed, score.shape, dtype))
        program.results = (*losses, *gradients)

    def _summed_slope(self, program: Program, inputs: Sequence[Value], shape: Shape, dtype: DType) -> Value:
        computed = dtypes.computed(dtype)
        slopes = Elements(_functor(self.slope), inputs, [computed] * len(inputs), computed)
        missing = len(slopes.shape) - len(shape)
        axes = [axis for axis, extent in enumerate((*[1] * missing, *shape)) if extent == 1]
        gradient = program.new(shape, dtype, [axis - missing for axis in slopes.order if axis >= missing])
        add_reduction(program, slopes, axes, SUM_OF.of(computed), gradient)
        return gradient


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


MARGIN_RANKING = _declare(
    "margin_ranking_loss",
    ("x1", "x2", "y", "margin"),
    _PairwiseLoss("MarginRankingLoss", "MarginRankingSlope", "MarginRankingSlopes", "MarginRankingLossAndSlopes").build,
    REDUCE_KERNELS,
)
HINGE_EMBEDDING = _declare(
    "hinge_embedding_loss",
    ("x", "y", "margin"),
    _PairwiseLoss(
        "HingeEmbeddingLoss", "HingeEmbeddingSlope", "HingeEmbeddingSlope", "HingeEmbeddingLossAndSlope"
    ).build,
    REDUCE_KERNELS,
)
MULTI_MARGIN = _declare(
    "multi_margin_loss",
    ("x", "target", "weight", "margin"),
    _multi_margin,
    kernels_of(roles.multi_margin) | REDUCE_KERNELS,
)
