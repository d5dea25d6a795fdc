"""Reading a call's arguments: quickly, for the op cache's key, and in full, for planning."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cuops import dtypes
from cuops.backends import Backend, backend_at
from cuops.backends.cpu import address
from cuops.dtypes import OperandType
from cuops.kernels.map import PHASES
from cuops.layout import Footprint, Shape, Strides

# Returns all that a plan depends on, and what the kernel is passed: an address, or the scalar.
Reader: TypeAlias = Callable[[Any], tuple[Any, Any]]


# Collects the arrays that a call writes to, for a framework that must be told of them.
WRITTEN: ContextVar[list[Any] | None] = ContextVar("cuops_written", default=None)


def _read_numpy(array: Any) -> tuple[Any, Any]:
    return (array.shape, array.strides, array.dtype), address(array)


def _read_cupy(array: Any) -> tuple[Any, Any]:
    data = array.data
    pointer = data.ptr
    return (array.shape, array.strides, array.dtype, pointer % PHASES, data.device_id), pointer


def _read_other(value: Any) -> tuple[Any, Any]:
    return type(value), value


class _Readers(dict[type, Reader]):
    def __missing__(self, kind: type) -> Reader:
        # Whoever holds such an array has imported its module, so nothing is imported here.
        cupy, masked = sys.modules.get("cupy"), sys.modules.get("numpy.ma")
        if issubclass(kind, np.ndarray) and not (masked and issubclass(kind, masked.MaskedArray)):
            reader: Reader = _read_numpy
        elif cupy and issubclass(kind, cupy.ndarray):
            reader = _read_cupy
        else:
            reader = _read_other
        self[kind] = reader
        return reader


READERS = _Readers()


def is_array(value: Any) -> bool:
    return READERS[type(value)] is not _read_other


@dataclass(frozen=True)
class Argument:
    """What planning knows of an array or a scalar."""

    name: str
    type: OperandType
    shape: Shape = ()
    strides: Strides | None = None  # None for a scalar
    phase: int = 0
    gpu: int | None = None
    is_python_scalar: bool = False

    @property
    def is_array(self) -> bool:
        return self.strides is not None

    @property
    def footprint(self) -> Footprint:
        return Footprint(self.shape, self.strides or (), np.dtype(self.type).itemsize)


def describe(name: str, value: Any) -> Argument:
    """Raises TypeError for what is neither a supported array nor a scalar."""
    reader = READERS[type(value)]
    if reader is _read_numpy:
        # CPU kernels ignore the phase, so the key omits it. It serves to judge the kernel for a GPU.
        return Argument(name, dtypes.supported(value.dtype, name), value.shape, value.strides, address(value) % PHASES)
    if reader is _read_cupy:
        dtype, data = dtypes.supported(value.dtype, name), value.data
        return Argument(name, dtype, value.shape, value.strides, data.ptr % PHASES, data.device_id)
    if isinstance(value, np.generic):
        return Argument(name, dtypes.supported(value.dtype, name))
    if isinstance(value, bool):
        return Argument(name, dtypes.BOOL, is_python_scalar=True)
    for weak in (int, float, complex):
        if isinstance(value, weak):
            dtypes.supported(weak, name)
            return Argument(name, weak, is_python_scalar=True)
    raise TypeError(f"{name} must be a CuPy array, a NumPy array or a number, not {type(value).__name__}")


def common_backend(arguments: Sequence[Argument]) -> Backend:
    """The back end that holds all the arrays; the CPU if there are only scalars."""
    arrays = [argument for argument in arguments if argument.is_array]
    for other in arrays[1:]:
        if other.gpu != arrays[0].gpu:
            raise TypeError(f"{_whereabouts(arrays[0])} but {_whereabouts(other)}; move one, as cuops never does")
    return backend_at(arrays[0].gpu if arrays else None)


def check_writeable(array: Any, name: str, backend: Backend) -> None:
    """Every call that is about to write to an array of the caller's passes here."""
    if not backend.is_writeable(array):
        raise ValueError(f"{name} is read-only")
    if (written := WRITTEN.get()) is not None:
        written.append(array)


def host_array(value: Any) -> np.ndarray[Any, Any]:
    """An array from either device, or anything that NumPy takes for one."""
    return backend_at(value.data.device_id).to_host(value) if READERS[type(value)] is _read_cupy else np.asarray(value)


def _whereabouts(array: Argument) -> str:
    return f"{array.name} is " + ("a NumPy array" if array.gpu is None else f"a CuPy array on GPU {array.gpu}")
