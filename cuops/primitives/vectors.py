"""Reductions that are more than a reducer, and scans."""

import functools
import math
import numbers
from typing import NamedTuple

from numpy.typing import DTypeLike

from cuops import dtypes, layout
from cuops.dtypes import BOOL, INT64
from cuops.graph.expression import Expression
from cuops.graph.nodes import Fresh, Scan
from cuops.kernels import functors
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout
from cuops.primitives.composition import Composed, composed
from cuops.primitives.primitive import Kind
from cuops.primitives.reduction import working_dtype
from cuops.problems.program import float_for
from cuops.runtime import options
from cuops.runtime.options import Axes


class CountOptions(NamedTuple):
    axis: Axes
    keepdims: bool


class NormOptions(NamedTuple):
    axis: Axes
    keepdims: bool
    ord: float


class VecdotOptions(NamedTuple):
    axis: int


class ScanOptions(NamedTuple):
    axis: int | None
    dtype: DTypeLike | None = None
    include_initial: bool = False
    # Whether an array with several axes is refused, rather than flattened, if no axis is given.
    needs_axis: bool = False


def _shaped(result: Expression, axes: tuple[int, ...], keepdims: object) -> Expression:
    return result if options.flag(keepdims, "keepdims") else result.without(axes)


def _count_nonzero(chosen: CountOptions, a: Expression) -> Expression:
    axis, keepdims = chosen
    axes = options.some_axes(axis, a.rank)
    return _shaped(a.to(BOOL).to(INT64).sum(axes), axes, keepdims)


def _vector_norm(chosen: NormOptions, x: Expression) -> Expression:
    axis, keepdims, order = chosen
    if isinstance(order, bool) or not isinstance(order, numbers.Real) or math.isnan(order):
        raise TypeError(f"ord must be a real number, not {order!r}")
    axes, dtype, power = options.some_axes(axis, x.rank), dtypes.real_part(float_for(x.dtype)), float(order)
    x = x.to(dtypes.computed(float_for(x.dtype)))
    sizes = x.apply(functors.ABS, result=dtypes.real_part(x.dtype))
    if power == -math.inf and not math.prod(x.shape[axis] for axis in axes):
        raise ValueError(f"there are no elements to choose from along axis {axes} of shape {x.shape}")
    if math.isinf(power):
        norm = sizes.reduced(reducers.MAXIMUM_OF if power > 0 else reducers.MINIMUM_OF, axes).apply(functors.MAXIMUM, 0)
    elif power == 2:
        norm = (sizes * sizes).sum(axes).apply(functors.SQRT)
    elif power in (0, 1):
        norm = (sizes if power else x.to(BOOL).to(sizes.dtype)).sum(axes)
    else:
        norm = sizes.apply(functors.POWER, power).sum(axes).apply(functors.POWER, 1 / power)
    return _shaped(norm, axes, keepdims).labelled(dtype)


def _vecdot(chosen: VecdotOptions, x1: Expression, x2: Expression) -> Expression:
    def with_it_last(x: Expression) -> Expression:
        if not x.shape:
            raise ValueError(f"{x.name} must have an axis, but is 0-d")
        along = options.one_axis(chosen.axis, x.rank)
        return x.among_axes(
            [x.rank - 1 if other == along else other - (other > along) for other in range(x.rank)], x.rank
        )

    x1, x2, dtype = with_it_last(x1), with_it_last(x2), dtypes.common([x1.dtype, x2.dtype], None)[0]
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"the vectors of x1 have {x1.shape[-1]} elements, and those of x2 {x2.shape[-1]}")
    row = (len(layout.broadcast_shapes([("x1", x1.shape), ("x2", x2.shape)])) - 1,)
    x1 = x1.to(dtypes.computed(dtype))
    return ((x1.apply(functors.CONJ) if dtype.kind == "c" else x1) * x2).sum(row).without(row).labelled(dtype)


def _scan(reducer: Reducer, initial: int | None, chosen: ScanOptions, a: Expression) -> Expression:
    axis, dtype, include_initial, needs_axis = chosen
    if axis is None and needs_axis and a.rank > 1:
        raise ValueError(f"axis must be given for an array with {a.rank} axes")
    graph, result = a.graph, working_dtype(a.dtype, dtype, None, "biuf" if initial is None else "biufc", "widened")
    a = a.flattened() if axis is None or not a.shape else a
    along = options.one_axis(0 if axis is None else axis, a.rank)
    sums = a.to(result).node
    if a.shape[along] > 1 and sums.size:
        sums = graph.add(Scan(sums, reducer.of(dtypes.computed(result)), along, result))
    if initial is None or not options.flag(include_initial, "include_initial"):
        return a.of(sums)
    whole = Layout.dense(tuple(extent + (other == along) for other, extent in enumerate(a.shape)), result.itemsize)
    first = whole._replace(shape=tuple(1 if other == along else extent for other, extent in enumerate(a.shape)))
    version = graph.update(graph.add(Fresh(result, whole)), result, first, graph.literal(initial, result))
    version = graph.update(version, result, Layout(a.shape, whole.strides, whole.strides[along]), sums)
    return a.of(graph.view(version, result, whole))


COUNT_NONZERO = composed("count_nonzero", ("a",), _count_nonzero, kind=Kind.REDUCTION)
VECTOR_NORM = composed("vector_norm", ("x",), _vector_norm, kind=Kind.REDUCTION)
VECDOT = composed("vecdot", ("x1", "x2"), _vecdot, kind=Kind.REDUCTION)
CUMSUM, CUMPROD, RUNNING_MAX, RUNNING_MIN = (
    Composed[ScanOptions](
        name, ("a",), functools.partial(_scan, reducer, initial), kind=Kind.ROWS, out_casting="unsafe"
    )
    for name, reducer, initial in (
        ("cumsum", reducers.RUNNING_SUM_OF, 0),
        ("cumprod", reducers.PRODUCT_OF, 1),
        ("maximum.accumulate", reducers.MAXIMUM_OF, None),
        ("minimum.accumulate", reducers.MINIMUM_OF, None),
    )
)
