"""Reading a call's arguments: quickly, for the op cache's key, and in full, for planning."""

import builtins
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array, Backend, HostArray, backend_at
from cuops.backends.base import CuPyArray
from cuops.backends.cpu import address
from cuops.dtypes import DType, OperandType
from cuops.kernels.view import View
from cuops.layout import PHASES, ArrayType, Shape, Strides

# Returns all that a plan depends on, and what the kernel is passed: an address, or the scalar.
Reader: TypeAlias = Callable[[Any], tuple[object, Any]]


# Collects the arrays that a call writes to, for a framework that must be told of them.
WRITTEN: ContextVar[list[Array] | None] = ContextVar("cuops_written", default=None)


# Holds CuPy's array class, once such an array has been seen.
CUPY_ARRAY: list[type | None] = [None]


def _read_numpy(array: HostArray) -> tuple[object, int]:
    return (array.shape, array.strides, array.dtype), address(array)


def _read_cupy(array: CuPyArray) -> tuple[object, int]:
    data = array.data
    pointer = data.ptr
    return (array.shape, array.strides, array.dtype, pointer % PHASES, data.device_id), pointer


def _read_other(value: object) -> tuple[object, object]:
    return type(value), value


def _read_choice(value: object) -> tuple[object, object]:
    return (type(value), value), value


# What a fused function may branch on. Each value has a plan of its own.
CHOICES = (bool, np.bool_, str, type(None), np.dtype, type)


class _Readers(dict[type, Reader]):
    def __missing__(self, kind: type) -> Reader:
        # Whoever holds such an array has imported its module, so nothing is imported here.
        cupy, masked = sys.modules.get("cupy"), sys.modules.get("numpy.ma")
        if issubclass(kind, np.ndarray) and not (masked and issubclass(kind, masked.MaskedArray)):
            reader: Reader = _read_numpy
        elif cupy and issubclass(kind, cupy.ndarray):
            reader, CUPY_ARRAY[0] = _read_cupy, cupy.ndarray
        else:
            reader = _read_choice if issubclass(kind, CHOICES) else _read_other
        self[kind] = reader
        return reader


READERS = _Readers()


def _is_on_gpu(value: object) -> TypeGuard[CuPyArray]:
    return READERS[type(value)] is _read_cupy


def is_array(value: object) -> bool:
    return READERS[type(value)] in (_read_numpy, _read_cupy)


@dataclass(frozen=True, kw_only=True)
class Value(ArrayType):
    """An argument, a new array or a number, or a view that starts `offset` bytes into one of those."""

    name: str
    slot: int = -1
    offset: int = 0
    python_type: builtins.type | None = None  # bool, int, float or complex, if it is one of Python's numbers

    @property
    def type(self) -> OperandType:
        """The type that promotion sees, in which Python's numbers but bool are weak."""
        return self.dtype if self.python_type is None or self.python_type is bool else self.python_type

    @property
    def is_python_scalar(self) -> bool:
        return self.python_type is not None

    @property
    def view(self) -> View:
        return View(self.dtype, self.shape, self.strides, self.phase)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether it lies as a new array of its shape would."""
        strides, rank = layout.dense_strides(self.shape, self.dtype.itemsize, order), len(self.shape)
        return self.phase == 0 and self.spread(rank) == layout.broadcast_strides(self.shape, strides, rank)

    def rows(self, first: int, end: int) -> "Value":
        """``self[first:end]``."""
        strides = self.strides or ()
        return self.viewed((end - first, *self.shape[1:]), strides, first * strides[0])

    def viewed(self, shape: Shape, strides: Strides, offset: int = 0, dtype: DType | None = None) -> "Value":
        dtype, phase = self.dtype if dtype is None else dtype, (self.phase + offset) % PHASES
        return Value(
            dtype, shape, strides, phase, self.gpu, name=self.name, slot=self.slot, offset=self.offset + offset
        )

    def transposed(self, axes: Sequence[int]) -> "Value":
        strides = self.spread(len(self.shape))
        return self.viewed(tuple(self.shape[axis] for axis in axes), tuple(strides[axis] for axis in axes))

    def merged(self, *ranks: int) -> "Value | None":
        """View it with each run of `ranks` axes made one, in C order. Return None if no view does that."""
        shape, strides, first = [], [], 0
        for rank in ranks:
            run = slice(first, first + rank)
            extents, (steps,) = layout.coalesce(self.shape[run], [self.spread(len(self.shape))[run]])
            if len(extents) > 1:
                return None
            shape.append(extents[0])
            strides.append(steps[0] if extents[0] > 1 else self.dtype.itemsize)
            first += rank
        return self.viewed(tuple(shape), tuple(strides))


def describe(name: str, value: object, slot: int = -1) -> Value:
    """Raises TypeError for what is neither a supported array nor a scalar."""
    if _is_on_gpu(value) or (isinstance(value, np.ndarray) and is_array(value)):
        dtype, gpu = dtypes.supported(value.dtype, name), value.data.device_id if _is_on_gpu(value) else None
        # CPU kernels ignore the phase, so their key omits it. It serves to judge the kernel for a GPU.
        phase = READERS[type(value)](value)[1] % PHASES
        return Value(dtype, value.shape, value.strides, phase, gpu, name=name, slot=slot)
    if isinstance(value, np.generic):
        return Value(dtypes.supported(value.dtype, name), name=name, slot=slot)
    for python_type in (bool, int, float, complex):
        if isinstance(value, python_type):
            return Value(dtypes.supported(python_type, name), name=name, slot=slot, python_type=python_type)
    raise TypeError(f"{name} must be a CuPy array, a NumPy array or a number, not {type(value).__name__}")


def common_backend(arguments: Sequence[Value]) -> Backend:
    """The back end that holds all the arrays; the CPU if there are only scalars."""
    arrays = [argument for argument in arguments if argument.is_array]
    for other in arrays[1:]:
        if other.gpu != arrays[0].gpu:
            raise TypeError(f"{_whereabouts(arrays[0])} but {_whereabouts(other)}; move one, as cuops never does")
    return backend_at(arrays[0].gpu if arrays else None)


def host_array(value: object) -> HostArray:
    """An array from either device, or anything that NumPy takes for one."""
    return backend_at(value.data.device_id).to_host(value) if _is_on_gpu(value) else np.asarray(value)


def kept_for_graph(temporary: Array) -> Array:
    """Return a result that cuops itself drops. If a graph is being recorded, its memory is never reused."""
    return backend_at(temporary.data.device_id).keep_for_graph(temporary) if _is_on_gpu(temporary) else temporary


def _whereabouts(array: Value) -> str:
    return f"{array.name} is " + ("a NumPy array" if array.gpu is None else f"a CuPy array on GPU {array.gpu}")
