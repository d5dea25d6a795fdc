"""What the hooks tell apart among a program's values, and what they note of an array."""

import enum
import math
import sys
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array, Backend, backend_at
from cuops.backends.cpu import address
from cuops.dtypes import DType
from cuops.jit.costs import LEAST_ELEMENTS
from cuops.layout import PHASES, Layout, Shape, Strides
from cuops.recent import remember

# A factorisation meets a few thousand shapes in one call.
_MOST_ARRAY_TYPES = 1 << 15
_MOST_CLASSES = 4096
NUMBERS = {bool, int, float, complex, *(dtype.type for dtype in dtypes.C_NAMES), np.longlong, np.ulonglong}
_INERT = {type(None), type(...), str, bytes, slice, range, np.str_}
CONTAINERS = {tuple, list, dict, set, frozenset}


class Sort(enum.IntEnum):
    """Of a class. Subclasses may do anything, so they are foreign."""

    NUMBER = enum.auto()
    INERT = enum.auto()
    CONTAINER = enum.auto()
    ARRAY = enum.auto()
    PENDING = enum.auto()
    FOREIGN = enum.auto()


NUMBER, INERT, CONTAINER, ARRAY, PENDING, FOREIGN = Sort


class StandsForAnArray:
    __slots__ = ()


class _Sorts(dict[type, Sort]):
    def __missing__(self, kind: type) -> Sort:
        if kind is np.ndarray or kind is getattr(sys.modules.get("cupy"), "ndarray", None):
            sort = ARRAY
        elif kind in NUMBERS or kind in CONTAINERS:
            sort = NUMBER if kind in NUMBERS else CONTAINER
        elif kind in _INERT or issubclass(kind, np.dtype):
            sort = INERT
        else:
            sort = PENDING if issubclass(kind, StandsForAnArray) else FOREIGN
        remember(self, kind, sort, _MOST_CLASSES)
        return sort


SORTS = _Sorts()


class ArrayType:
    """All that kernels are planned from. Equal ones are mostly one object, and are compared by identity."""

    __slots__ = ("backend", "dtype", "end", "footprint", "gpu", "nbytes", "phase", "shape", "size", "start", "strides")

    def __init__(self, shape: Shape, strides: Strides, dtype: DType, phase: int = 0, gpu: int | None = None) -> None:
        self.shape, self.strides, self.dtype, self.phase, self.gpu = shape, strides, dtype, phase, gpu
        self.backend: Backend = backend_at(gpu)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.footprint = layout.ArrayType(dtype, shape, strides)
        reach = self.footprint.reach
        self.start, self.end = (reach.start, reach.stop) if self.size else (0, 0)

    @property
    def is_worth_recording(self) -> bool:
        return self.size >= (LEAST_ELEMENTS if self.gpu is None else 1)

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides)


_ARRAY_TYPES: dict[Hashable, ArrayType] = {}

# An array in memory, with its type and its address.
Leaf: TypeAlias = tuple[Array, ArrayType, int]


def array_type(shape: Shape, strides: Strides, dtype: DType, phase: int = 0, gpu: int | None = None) -> ArrayType:
    key = (shape, strides, dtype) if gpu is None else (shape, strides, dtype, phase, gpu)
    if (found := _ARRAY_TYPES.get(key)) is None:
        remember(_ARRAY_TYPES, key, found := ArrayType(shape, strides, dtype, phase, gpu), _MOST_ARRAY_TYPES)
    return found


def leaf_of(array: Array) -> Leaf:
    if type(array) is np.ndarray:
        key = array.shape, array.strides, array.dtype
        return array, _ARRAY_TYPES.get(key) or array_type(*key), address(array)
    data: Any = array.data  # CuPy's pointer
    pointer = data.ptr
    on_gpu = array.shape, array.strides, array.dtype, pointer % PHASES, data.device_id
    return array, _ARRAY_TYPES.get(on_gpu) or array_type(*on_gpu), pointer


def overlap(first: Leaf, second: Leaf) -> bool:
    (_, own, at), (_, other, there) = first, second
    gap = there - at
    is_near = other.start + gap < own.end and own.start < other.end + gap
    return is_near and (not gap or _meet(own, other, gap))


def _meet(first: ArrayType, second: ArrayType, gap: int) -> bool:
    if (found := _MEETINGS.get((first, second, gap))) is None:
        found = first.footprint.overlaps(second.footprint, gap)
        remember(_MEETINGS, (first, second, gap), found, _MOST_ARRAY_TYPES)
    return found


_MEETINGS: dict[tuple[ArrayType, ArrayType, int], bool] = {}
