"""The twins of the libraries' products. Most give each axis a label, and are then a contraction."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from string import ascii_letters

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from cuops import dtypes, layout
from cuops.backends import CallersArray
from cuops.dtypes import DType
from cuops.functions import arithmetic, copies
from cuops.primitives.products import MATMUL
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_arrays, as_scalar
from cuops.tracing.contractions import Factor, Labels, contracted, extents_of
from cuops.tracing.origins import UsersObject

# NumPy calls BLAS for each matrix of a stack, which takes as long as about this many products.
_LEAST_IN_A_STACK = 256


def _common(*arrays: Traced) -> DType:
    if len({array.dtype for array in arrays}) > 2:
        arrays[0].trace.leave_to_library("the library promotes these dtypes in its own order")
    return dtypes.common([array.dtype for array in arrays], None)[0]


def _delivered(result: Traced, out: object = None, axes: Sequence[int] | None = None) -> Traced:
    """Lay a new result out with its axes in that order, or else in C order, or write it to `out`."""
    if out is not None:
        result.trace.leave_to_library("the library has its own rules for the out of a product")
        written: Traced = copies.copy(result, out)
        return written
    order = range(result.ndim) if axes is None else axes
    is_in_order = views.is_in_c_order(result._layout.along(order), result.itemsize)
    return as_scalar(result if is_in_order else result.arranged(order))  # type: ignore[no-any-return]


def _numpys_order(factors: Sequence[Factor], kept: Labels) -> list[int]:
    """NumPy's iterator sorts all the labels by the factors' strides, and the result's axes follow it."""
    labels = [*kept, *sorted({label for factor in factors for label in factor.labels} - set(kept))]
    order = layout.memory_order([factor.along(labels)._layout.strides for factor in factors], len(labels))
    return [axis for axis in order if axis < len(kept)]


def _stacked_product(name: str, core: tuple[Labels, Labels, Labels], a: Traced, b: Traced, out: object) -> Traced:
    """`core` has the labels of the last axes of both operands and of the result. The other axes broadcast."""
    ranks = [array.ndim - len(labels) for array, labels in zip((a, b), core, strict=False)]
    if min(ranks) < 0:
        raise ValueError(f"{name}: shapes {a.shape} and {b.shape} have too few axes")
    factors = [Factor(x, [*range(-rank, 0), *labels]) for x, rank, labels in zip((a, b), ranks, core, strict=False)]
    if len({x.shape[labels.index(_INNER)] for x, labels in factors}) > 1:
        raise ValueError(f"{name}: shapes {a.shape} and {b.shape} do not match in the axis that is summed")
    stack = range(-max(ranks), 0)
    kept = [*stack, *core[2]]
    extents = extents_of(factors)
    has_blas = not stack or math.prod(extents[label] for label in (_INNER, *core[2])) >= _LEAST_IN_A_STACK
    # A stack that is broadcast or has gaps needs no copy for the library's own function.
    as_it_is = functools.partial(MATMUL.call, (), a, b, None) if name == "matmul" else None
    product = contracted(factors, kept, _common(a, b), has_blas=has_blas, by_the_library=as_it_is)
    strides = [factor.along(stack)._layout.strides for factor in factors] if a.trace.has_scalars else []
    return _delivered(product, out, [*layout.memory_order(strides, len(stack)), *range(len(stack), len(kept))])


_ROW, _INNER, _COLUMN = range(3)


def _matmul(a: object, b: object, /, out: object = None) -> Traced:
    first, second = as_arrays(a, b)
    rows, columns = [_ROW] * (first.ndim > 1), [_COLUMN] * (second.ndim > 1)
    return _stacked_product("matmul", ([*rows, _INNER], [_INNER, *columns], rows + columns), first, second, out)


def _matvec(a: object, b: object, /, out: object = None) -> Traced:
    matrix, vector = as_arrays(a, b)
    return _stacked_product("matvec", ([_ROW, _INNER], [_INNER], [_ROW]), matrix, vector, out)


def _vecmat(a: object, b: object, /, out: object = None) -> Traced:
    vector, matrix = as_arrays(a, b)
    return _stacked_product("vecmat", ([_INNER], [_INNER, _COLUMN], [_COLUMN]), vector.conj(), matrix, out)


def _summed_over(
    a: Traced, b: Traced, a_axes: int | Sequence[int], b_axes: int | Sequence[int], out: object = None
) -> Traced:
    """The result has the other axes of `a`, and then those of `b`."""
    a_summed, b_summed = normalize_axis_tuple(a_axes, a.ndim), normalize_axis_tuple(b_axes, b.ndim)
    if [a.shape[axis] for axis in a_summed] != [b.shape[axis] for axis in b_summed]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match in the axes that are summed")
    b_labels = [a_summed[b_summed.index(axis)] if axis in b_summed else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in (*range(a.ndim), *b_labels) if label not in a_summed]
    return _delivered(contracted([Factor(a, range(a.ndim)), Factor(b, b_labels)], kept, _common(a, b)), out)


def _dot(axis: int, a: object, b: object, out: object = None) -> CallersArray:
    """Sum over the last axis of `a`, and that axis of `b`."""
    first, second = as_arrays(a, b)
    if first.ndim and second.ndim:
        return _summed_over(first, second, -1, max(axis, -second.ndim), out)
    first.trace.leave_to_library("the library has its own rules for a product with a number")
    return as_scalar(arithmetic.multiply(a, b)) if out is None else arithmetic.multiply(a, b, out)


def _tensordot(a: object, b: object, axes: UsersObject = 2) -> Traced:
    first, second = as_arrays(a, b)
    a_axes, b_axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    if not (np.size(a_axes) or np.size(b_axes)):
        first.trace.leave_to_library("the library has its own rules for a product that sums nothing")
    result = _summed_over(first, second, a_axes, b_axes)
    # NumPy gives an array, even with no axes.
    result._is_scalar = False
    return result


def _vdot(a: object, b: object, /) -> Traced:
    first, second = as_arrays(a, b)
    if first.shape != second.shape:
        first, second = first.reshape(-1), second.reshape(-1)
    return _summed_over(first.conj(), second, range(first.ndim), range(first.ndim))


def _trace(
    a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: object = None, out: object = None
) -> Traced:
    diagonal = a.diagonal(offset, axis1, axis2)
    factors, kept = [Factor(diagonal, range(diagonal.ndim))], range(diagonal.ndim - 1)
    if dtype is not None:
        a.trace.leave_to_library("the library has its own casts in a sum")
    total = contracted(
        factors, kept, dtypes.widened(a.dtype) if dtype is None else dtypes.supported(dtype, "trace: dtype")
    )
    return _delivered(total, out, _numpys_order(factors, kept) if a.trace.has_scalars else None)


def _rounded_as_in_library(*operands: object) -> list[Traced]:
    """Return the operands of elementwise products, which must have the library's bits, in their common dtype."""
    arrays = as_arrays(*operands)
    dtype = _common(*arrays)
    if dtype.kind == "c" or dtypes.computed(dtype) != dtype:
        arrays[0].trace.leave_to_library(f"the library rounds a product of {dtype} in its own way")
    return [array.astype(dtype, copy=False) for array in arrays]


def _outer(a: object, b: object, out: object = None) -> Traced:
    first, second = _rounded_as_in_library(a, b)
    return _delivered(first.reshape(-1, 1) * second.reshape(1, -1), out)


def _kron(a: object, b: object) -> Traced:
    first, second = arrays = _rounded_as_in_library(a, b)
    if not all(array.ndim and views.is_in_c_order(array._layout, array.itemsize) for array in arrays):
        first.trace.leave_to_library("the library chooses the order of this result")
    rank = max(first.ndim, second.ndim)
    labels = range(2 * rank)
    left = Factor(first, labels[0::2][rank - first.ndim :]).along(labels)
    blocks = left * Factor(second, labels[1::2][rank - second.ndim :]).along(labels)
    shape = [math.prod(blocks.shape[axis : axis + 2]) for axis in labels[::2]]
    return _delivered(blocks.reshape(shape, copy=True))


def _cross(a: object, b: object, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Traced:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    first, second = _rounded_as_in_library(a, b)
    twin_named = first.trace.twin_named
    u, v = twin_named("moveaxis")(first, axisa, 0), twin_named("moveaxis")(second, axisb, 0)
    if (len(u), len(v)) != (3, 3):
        raise ValueError(f"cross: the vectors must have 3 elements, not {len(u)} and {len(v)}")
    components = [u[i, ...] * v[j, ...] - u[j, ...] * v[i, ...] for i, j in ((1, 2), (2, 0), (0, 1))]
    vectors = _delivered(twin_named("stack")(components, -1))
    moved: Traced = twin_named("moveaxis")(vectors, -1, normalize_axis_index(axisc, vectors.ndim))
    return moved


# A term of `einsum` has letters, and an ellipsis at most once.
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels_of(term: str, rank: int, *, is_operand: bool = True) -> list[int]:
    """A letter's label is its code, and the axes of an ellipsis count back from -1.

    `rank` is that of the operand, or for the result, that of the ellipsis.
    """
    if not (match := _TERM.fullmatch(term)):
        raise ValueError(f"einsum: {term!r} must have only letters and one ellipsis")
    before, ellipsis, after = match.groups()
    unnamed = rank - len(before + after) if is_operand else rank
    if unnamed < 0 or (unnamed and not ellipsis):
        raise ValueError(f"einsum: {term!r} does not name all of its array's axes, or names too many")
    return [*map(ord, before), *range(-unnamed, 0), *map(ord, after)]


def einsum_operands(arguments: Sequence[UsersObject]) -> tuple[str, Sequence[object]]:
    """Return the subscripts as a string, even if they were given as a list after each operand, and the operands."""
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    letters, operands = ascii_letters.swapcase(), arguments[: len(arguments) // 2 * 2 : 2]
    lists = [*arguments[1::2], *arguments[2 * len(operands) :]]
    terms = ["".join("..." if n is ... else letters[n] if 0 <= n < len(letters) else "?" for n in x) for x in lists]
    return "->".join([",".join(terms[: len(operands)]), *terms[len(operands) :]]), operands


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[int]], list[int]]:
    """Return the labels of each operand's axes, and those of the result's."""
    inputs, arrow, output = subscripts.partition("->")
    terms = inputs.replace(" ", "").split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: {subscripts!r} names {len(terms)} operands, but there are {len(ranks)}")
    labels = list(map(_labels_of, terms, ranks))
    used = [*itertools.chain(*labels)]
    if not arrow:
        return labels, sorted({label for label in used if label < 0 or used.count(label) == 1})
    kept = _labels_of(output.replace(" ", ""), -min(0, *used, 0), is_operand=False)
    if len(set(kept) & set(used)) < len(kept):
        raise ValueError(f"einsum: each letter of {output!r} must be there once, and in an operand")
    return labels, kept


def _cupys_order(factors: Sequence[Factor], kept: Labels) -> list[int]:
    """CuPy multiplies the factors in pairs from the last, as stacks of matrices, and transposes the last product."""
    *others, labels = [set(factor.varying) for factor in factors]
    order = [*dict.fromkeys(factors[0].labels)]
    while others:
        other = others.pop()
        needed = set(kept).union(*others)
        if labels & other <= needed and sum(extents_of(factors)[label] > 1 for label in kept) > 1:
            factors[0].array.trace.leave_to_library("CuPy has its own order for a product that sums nothing")
        order = sorted((labels | other) & needed, key=lambda x: (x not in labels, x not in other, x))
        labels = set(order)
    return sorted(range(len(kept)), key=lambda axis: order.index(kept[axis]) if kept[axis] in order else -1)


def _optimized_order(factors: Sequence[Factor], kept: Labels) -> list[int]:
    """Each release of NumPy has its own way to multiply two factors, so it is asked, on tiny arrays."""
    numbers = {label: number for number, label in enumerate(sorted(extents_of(factors)))}
    tiny = [(np.ones(np.minimum(array.shape, 2).astype(int)), [*map(numbers.get, labels)]) for array, labels in factors]
    arguments: list[UsersObject] = [*itertools.chain(*tiny), [*map(numbers.get, kept)]]
    result = np.asarray(np.einsum(*arguments, optimize=True))
    return layout.memory_order([layout.broadcast_strides(result.shape, result.strides, len(kept))], len(kept))


def _einsum(*arguments: object, out: object = None, dtype: object = None, optimize: object = False) -> Traced:
    subscripts, operands = einsum_operands(arguments)
    arrays = as_arrays(*operands)
    labels, kept = einsum_labels(subscripts, [array.ndim for array in arrays])
    extents = extents_of(factors := list(map(Factor, arrays, labels)))
    trace = arrays[0].trace
    if not (isinstance(optimize, bool) or optimize in ("greedy", "optimal")):
        trace.leave_to_library("the library follows the path that it is given")
    if len(factors) == 1 and len(kept) == len(extents) and out is None:
        if not kept:
            trace.leave_to_library("the library may give a number or an array")
        return factors[0].along(kept)
    wanted = _common(*arrays) if dtype is None else dtypes.supported(dtype, "einsum: dtype")
    if not all(dtypes.can_cast(array.dtype, wanted, "safe") for array in arrays):
        raise TypeError(f"einsum: an operand cannot be cast safely to {wanted}")
    if len(kept) == len(extents) and (optimize or not trace.has_scalars):
        trace.leave_to_library("the library multiplies these without a sum")
    is_a_stack = any(all(label in factor.varying for factor in factors) for label in kept)
    result = contracted(factors, kept, wanted, has_blas=bool(optimize) and not is_a_stack)
    if optimize and len(factors) > 1 and len(result._layout.squeezed().shape) > 1:
        is_in_c_order = all(views.is_in_c_order(array._layout, array.itemsize) for array in arrays)
        if len(factors) > 2 or not (is_in_c_order or not trace.has_scalars):
            trace.leave_to_library("the order of this result depends on the library's path")
        elif trace.has_scalars:
            return _delivered(result, out, _optimized_order(factors, kept))
    if optimize and len(factors) > 1 and not kept:
        trace.leave_to_library("the library may give a number or an array")
    return _delivered(result, out, (_numpys_order if trace.has_scalars else _cupys_order)(factors, kept))


# Each twin has its number of operands, and about how often the libraries go over the elements for it.
PRODUCTS: dict[str, tuple[Callable[..., CallersArray], int, int]] = {
    "matmul": (_matmul, 2, 1),
    "matvec": (_matvec, 2, 1),
    "vecmat": (_vecmat, 2, 1),
    "dot": (functools.partial(_dot, -2), 2, 1),
    "inner": (functools.partial(_dot, -1, out=None), 2, 1),
    "vdot": (_vdot, 2, 1),
    "tensordot": (_tensordot, 2, 1),
    "trace": (_trace, 1, 1),
    "outer": (_outer, 2, 1),
    "kron": (_kron, 2, 1),
    "cross": (_cross, 2, 4),
    "einsum": (_einsum, 1, 1),
}
