"""Moving bfloat16 chunks of CuPy arrays between workers.

Dask names a chunk's dtype by the CUDA array interface, in which bfloat16 is two raw bytes. The sender is
taught its name, which the receiver understands as it is.
"""

import importlib
import sys
import weakref
from collections.abc import Callable

from cuops.backends import Array
from cuops.dtypes import BFLOAT16

_Serializer = Callable[[Array], tuple[dict[str, object], list[object]]]

_taught: "weakref.WeakSet[object]" = weakref.WeakSet()


def teach_cluster() -> None:
    """Teach the current client's workers, those that join later too."""
    distributed = sys.modules.get("distributed")
    try:
        client = distributed and distributed.default_client()
    except ValueError:
        return
    if client and client not in _taught:
        client.register_worker_callbacks(teach_process)
        _taught.add(client)


def teach_process() -> None:
    try:
        protocol = importlib.import_module("distributed.protocol.cupy")
    except ImportError as error:
        raise RuntimeError(f"Dask needs Numba to move CuPy arrays ({error}); run pip install numba-cuda") from error
    protocol.cuda_serialize.register(protocol.cupy.ndarray, _naming_dtype(protocol.cuda_serialize_cupy_ndarray))
    protocol.dask_serialize.register(protocol.cupy.ndarray, _naming_dtype(protocol.dask_serialize_cupy_ndarray))


def _naming_dtype(serialize: _Serializer) -> _Serializer:
    def serialize_with_name(array: Array) -> tuple[dict[str, object], list[object]]:
        header, frames = serialize(array)
        return {**header, "typestr": BFLOAT16.name} if array.dtype == BFLOAT16 else header, frames

    return serialize_with_name
