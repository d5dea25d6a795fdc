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
from cuops.graph import boxes
from cuops.jit.values import address_of, overlap, type_of
from cuops.layout import ArrayType, Layout, Shape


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
    array, view = Layout(outer.shape, outer.strides), Layout(region.shape, region.strides, region.offset)
    found = boxes.Coordinates.of(view, array)
    if found is None or boxes.sliced(array, found.bounds).squeezed() != view.squeezed():
        return None
    return tuple(slice(along.start, along.stop) for along in found.bounds)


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
def repeats_elements(shape: Shape, strides: Shape, dtype: DType) -> bool:
    """Whether two indices name one element, as in sliding windows."""
    return ArrayType(dtype, shape, strides).overlaps_itself()


def are_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    same = first == second
    return bool(same.all() or (same | ((first != first) & (second != second))).all())
