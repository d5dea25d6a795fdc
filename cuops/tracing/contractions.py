"""Sums of products. A small one is maps and sums, which fuse with their neighbours. A large one is the library's."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from cuops import dtypes
from cuops.dtypes import BOOL, DType
from cuops.functions import reductions
from cuops.graph.nodes import Update
from cuops.layout import Layout
from cuops.primitives.products import MATMUL
from cuops.tracing.arrays import Stored, Traced, multiply_add, new_array

# A sum of up to this many terms is written out, and so stays a map. That covers a 3 x 3 window.
_MOST_UNROLLED = 9
# An axis this short, such as that of a colour's channels, fills no SIMD register, and BLAS is slow along it.
_SHORT_AXIS = 4
# With fewer elements than this, a call of BLAS costs more than its faster loop saves.
_LEAST_FOR_BLAS = 4096

# Axes that have the same label run together.
Labels = Sequence[int]


class Factor(NamedTuple):
    array: Traced
    labels: Labels

    def along(self, labels: Labels) -> Traced:
        """Return a view with an axis for each label: of extent 1 if it is missing, a diagonal if it is repeated."""
        layout = self.array._layout
        axes = [[axis for axis, found in enumerate(self.labels) if found == label] for label in labels]
        shape = tuple(layout.shape[same[0]] if same else 1 for same in axes)
        strides = tuple(sum(layout.strides[axis] for axis in same) for same in axes)
        return self.array.at(Layout(shape, strides, layout.offset).over(shape))

    @property
    def varying(self) -> list[int]:
        """The labels of the axes that do not broadcast, once each."""
        return [*{label: None for label, extent in zip(self.labels, self.array.shape, strict=True) if extent != 1}]


def extents_of(factors: Sequence[Factor]) -> dict[int, int]:
    extents: dict[int, int] = {}
    for array, labels in factors:
        for label, extent in zip(labels, array.shape, strict=True):
            if extent != array.shape[labels.index(label)] or len({1, extent, extents.get(label, 1)}) > 2:
                shapes = " and ".join(str(factor.array.shape) for factor in factors)
                raise ValueError(f"shapes {shapes} do not match in the axes that run together")
            extents[label] = extents.get(label, 1) if extent == 1 else extent
    return extents


def contracted(
    factors: Sequence[Factor],
    kept: Labels,
    dtype: DType,
    *,
    has_blas: bool = True,
    by_the_library: Callable[[], Traced] | None = None,
) -> Traced:
    """Return the factors' product, summed over all labels but `kept`, as a new array.

    `has_blas` says whether the library would hand floats to BLAS in large blocks.
    """
    trace, working = factors[0].array.trace, dtypes.computed(dtype)
    if working != dtype:
        trace.leave_to_library(f"the library rounds a product of {dtype} in its own way")
    has_blas &= len(factors) > 1 and working.kind in "fc"
    if not _is_fused(factors, kept, has_blas=has_blas and trace.has_scalars):
        return by_the_library() if by_the_library else _as_matrix_products(factors, kept, dtype)
    trace.note_line()
    extents = extents_of(factors)
    summed = sorted(extents.keys() - set(kept))
    arrays = [factor.along([*kept, *summed]).astype(working, copy=False) for factor in factors]
    lengths = [extents[label] for label in summed]
    if not 0 < math.prod(lengths) <= _MOST_UNROLLED:
        terms, axes = math.prod(arrays[1:], start=arrays[0]), tuple(range(len(kept), len(extents)))
        total = reductions.any(terms, axes) if dtype == BOOL else reductions.sum(terms, axes, working)
    else:
        total = _by_channels(arrays, lengths, rounds_once=has_blas and working.kind == "f")
        # The libraries start their inner loop anew for each short sum, which takes 2 to 6 times as long as a map.
        trace.library_passes = 1 if has_blas else 3
    return total if working == dtype else new_array(trace, trace.graph.relabelled(total.read(), dtype))


def _is_fused(factors: Sequence[Factor], kept: Collection[int], *, has_blas: bool) -> bool:
    """On a CPU, BLAS is up to 4 times as fast for a matrix and a vector in memory, and more for two matrices.

    What is in memory shows only in a replay, so there such a product stays in the graph as a call of the library's.
    """
    extents, sizes = extents_of(factors), sorted(factor.array.size for factor in factors)
    terms = math.prod(extent for label, extent in extents.items() if label not in kept)
    work = math.prod(extents.values())
    if work <= sizes[-1]:
        are_in_memory = not any(_is_being_computed(array) for array, _ in factors if array.size == work)
        return not (has_blas and are_in_memory and work >= _LEAST_FOR_BLAS)
    is_short = terms <= _SHORT_AXIS and work <= _SHORT_AXIS * sizes[-1] if has_blas else terms <= _MOST_UNROLLED
    if not is_short:
        factors[0].array.trace.leave_to_library("a large product is the library's")
    return is_short


def _is_being_computed(array: Traced) -> bool:
    """A kernel that computes it, or has just been given it to store, can take the sum on the way."""
    if not isinstance(array, Stored):
        return True
    version = array.storage.version
    return not array.storage.is_in_memory or (isinstance(version, Update) and version.size >= array.size)


def _by_channels(arrays: Sequence[Traced], lengths: Sequence[int], *, rounds_once: bool) -> Traced:
    """Write out a short axis of the result too, so that one thread computes a pixel's channels from one read of it."""
    shape = np.broadcast_shapes(*(array.shape[: array.ndim - len(lengths)] for array in arrays))
    short = [axis for axis, extent in enumerate(shape) if 1 < extent <= _SHORT_AXIS]
    if not short or len(arrays) == 1 or math.prod(shape) <= _SHORT_AXIS**2:
        return _written_out(arrays, lengths, rounds_once=rounds_once)
    axis = short[-1]
    channels = [[x[(*[slice(None)] * axis, k % x.shape[axis], ...)] for x in arrays] for k in range(shape[axis])]
    sums = [_written_out(channel, lengths, rounds_once=rounds_once) for channel in channels]
    stack: Traced = arrays[0].trace.twin_named("stack")(sums, axis)
    return stack


def _written_out(arrays: Sequence[Traced], lengths: Sequence[int], *, rounds_once: bool) -> Traced:
    """As in the libraries, the sum starts from 0, and so is never -0. BLAS rounds each product with its sum."""
    trace, dtype, rank = arrays[0].trace, arrays[0].dtype, arrays[0].ndim - len(lengths)
    total: Traced = new_array(trace, trace.graph.copy(trace.graph.literal(False, dtype)))
    for index in np.ndindex(*lengths):
        first, *others = (array[(..., *map(min, index, np.subtract(array.shape[rank:], 1)))] for array in arrays)
        if rounds_once:
            total = multiply_add(math.prod(others[:-1], start=first), others[-1], total)
        else:
            total = total + math.prod(others, start=first)
    return total


def _as_matrix_products(factors: Sequence[Factor], kept: Labels, dtype: DType) -> Traced:
    """The first two factors become stacks of matrices, and their product takes their place."""
    first, second, *others = factors
    extents = extents_of(factors)
    needed = {*kept, *(label for factor in others for label in factor.labels)}
    shared = [label for label in first.varying if label in second.varying]
    stack, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in factor.varying if x in needed and x not in stack] for factor in (first, second))

    def matrices(factor: Factor, *groups: list[int]) -> Traced:
        labels = [label for group in groups for label in group]
        array = factor.along(labels) if len(labels) == len(factor.varying) else contracted([factor], labels, dtype)
        shape = [math.prod(extents[label] for label in group) for group in groups]
        return array.converted(dtype, "K", copy=False).reshape(shape)

    labels = stack + rows + columns
    product = MATMUL.call((), matrices(first, stack, rows, inner), matrices(second, stack, inner, columns), None)
    joined = Factor(product.reshape([extents[label] for label in labels]), labels)
    if not others:
        return joined.along(kept)
    labels = sorted(needed & {*first.labels, *second.labels})
    return contracted([Factor(joined.along(labels), labels), *others], kept, dtype)
