"""Arrays that speak DLPack as NumPy's or CuPy's, and back."""

import ctypes
from typing import Any, TypeAlias

import numpy as np

from cuops.backends import Array, backend_at
from cuops.backends.cuda_sharing import from_dlpack
from cuops.dtypes import BFLOAT16

# An array of whatever library, which has `__dlpack__` and `__dlpack_device__`.
DLPackArray: TypeAlias = Any

# DLPack's numbers for kinds of memory, and of dtype.
_ON_HOST = _CPU, _PINNED = 1, 3
_ON_GPU = _CUDA, _MANAGED = 2, 13
_UNSIGNED, _BRAIN_FLOAT = 1, 4
# By a capsule's name: the offset in its struct of the dtype's kind, which the number of bits follows.
_KIND_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """Offers an array's 16-bit elements as another kind. NumPy passes bfloat16 over DLPack only as its bits."""

    def __init__(self, array: DLPackArray, kind: int, new_kind: int) -> None:
        self._array, self._kind, self._new_kind = array, kind, new_kind
        self.__dlpack_device__ = array.__dlpack_device__
        self.is_changed = False

    def __dlpack__(self, **options: object) -> object:
        capsule = self._array.__dlpack__(**options)
        name = _name_of(capsule)
        kind_and_bits = (ctypes.c_uint8 * 2).from_address(_address_in(capsule, name) + _KIND_OFFSETS[name])
        if list(kind_and_bits) == [self._kind, 16]:
            kind_and_bits[0], self.is_changed = self._new_kind, True
        return capsule


def view_of(array: DLPackArray) -> Array:
    device, _ = array.__dlpack_device__()
    if device not in (*_ON_HOST, *_ON_GPU):
        raise TypeError(f"is on the DLPack device type {int(device)}, which is neither a CPU nor a CUDA GPU")
    try:
        if device in _ON_GPU:
            return from_dlpack(array)
        offered: DLPackArray = _Relabelled(array, _BRAIN_FLOAT, _UNSIGNED)
        view = np.from_dlpack(offered)
        return view.view(BFLOAT16) if offered.is_changed else view
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"could not be viewed through DLPack: {error}") from None


def as_kind_of(speaker: DLPackArray, array: Array) -> object:
    """`speaker` has ``__array_namespace__``."""
    take = speaker.__array_namespace__().from_dlpack
    if isinstance(array, np.ndarray):
        return take(_Relabelled(array.view(np.uint16), _UNSIGNED, _BRAIN_FLOAT) if array.dtype == BFLOAT16 else array)
    # CuPy orders the taker after the current GPU's stream, whichever GPU the array is on.
    with backend_at(array.data.device_id).activate():
        return take(array)
