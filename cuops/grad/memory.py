"""Where an array lies in its buffer. A gradient lies at the same place in a buffer of its own."""

import functools
import math
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np

from cuops.backends import Array
from cuops.backends.base import CuPyArray
from cuops.dtypes import DType
from cuops.jit.values import address_of, overlap, type_of
from cuops.layout import Shape


class Region(NamedTuple):
    """The offset and the strides are in bytes."""

    offset: int
    shape: Shape
    strides: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def is_array(value: object) -> bool:
    """It looks nothing up, as `jit` would take that for foreign code, and flush."""
    kind = type(value)
    return kind is np.ndarray or (kind.__name__ == "ndarray" and kind.__module__ == "cupy")


def is_sparse(value: object) -> bool:
    return str(type(value).__module__).startswith(("scipy.sparse._", "cupyx.scipy.sparse._")) and hasattr(
        value, "tocsr"
    )


def library_of(value: object) -> ModuleType:
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(value, cupy.ndarray) else np


def is_inexact(value: Array) -> bool:
    if (dtype := getattr(value, "dtype", None)) is None:
        return isinstance(value, float | complex)
    return dtype.kind in "fc" or dtype.name == "bfloat16"


def for_sums(dtype: DType) -> DType:
    """A sum of 16-bit floats stops growing after a few thousand terms."""
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype


def whole(value: Array) -> Region:
    if is_array(value):
        return Region(0, value.shape, value.strides, value.dtype)
    return Region(0, (), (), np.dtype(type(value)))


def region_in(memory: Array, view: Array) -> Region | None:
    """Return None for an array that lies elsewhere."""
    offset = address_of(view) - address_of(memory) if view.size else 0
    return Region(offset, view.shape, view.strides, view.dtype) if 0 <= offset < max(memory.nbytes, 1) else None


def view_of(memory: Array, region: Region) -> Array:
    """`memory` is dense, with its axes in any order."""
    offset, shape, strides, dtype = region
    if type(memory) is np.ndarray:
        return np.ndarray(shape, dtype, memory.ravel("K"), offset, strides)
    on_gpu: CuPyArray = memory
    return type(on_gpu)(shape, dtype, on_gpu.data + offset, strides)


@functools.lru_cache(maxsize=1024)
def box_in(outer: Region, region: Region) -> tuple[slice, ...] | None:
    """Return the slices of a dense array that have the region's elements in its order, if there are such."""
    if region.dtype != outer.dtype or not region.size:
        return None
    axes, box, rest = (
        [axis for axis in zip(region.shape, region.strides, strict=True) if axis[0] > 1],
        {},
        region.offset,
    )
    for at in sorted(range(len(outer.shape)), key=lambda at: -outer.strides[at]):
        box[at], rest = divmod(rest, outer.strides[at]) if outer.shape[at] > 1 else (0, rest)
    slices = []
    for at, (extent, stride) in enumerate(zip(outer.shape, outer.strides, strict=True)):
        length = axes.pop(0)[0] if axes and axes[0][1] == stride and extent > 1 else 1
        if box[at] + length > extent:
            return None
        slices.append(slice(box[at], box[at] + length))
    return None if axes or rest else tuple(slices)


def may_overlap(first: Array, second: Array) -> bool:
    return overlap(type_of(first), type_of(second), address_of(second) - address_of(first))


def root_of(array: Array) -> Array:
    """Return the array that a view was taken from."""
    base = array.base
    while base is not None:
        array, base = base if is_array(base) or isinstance(base, np.ndarray) else array, getattr(base, "base", None)
    return array


def is_dense(array: Array) -> bool:
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return bool(array.transpose(axes).flags.c_contiguous)


@functools.lru_cache(maxsize=1024)
def repeats_elements(shape: Shape, strides: Shape) -> bool:
    """Whether two indices may name one element, as in sliding windows."""
    reach = 0
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * max(extent - 1, 0)
    return False


def are_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    same = first == second
    return bool(same.all() or (same | ((first != first) & (second != second))).all())
