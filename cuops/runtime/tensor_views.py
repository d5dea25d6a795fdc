"""PyTorch's tensors as NumPy's or CuPy's arrays, and back. Whoever holds a tensor has imported PyTorch."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from cuops import dtypes
from cuops.backends import Array
from cuops.backends.cuda_sharing import from_dlpack, lender_of, on_foreign_stream, with_foreign_memory
from cuops.runtime import torch_internals
from cuops.runtime.arguments import READERS, WRITTEN, describe
from cuops.runtime.torch_internals import Tensor


def dtype_of(dtype: object) -> dtypes.DType:
    name = str(dtype).removeprefix("torch.")
    for known in dtypes.C_NAMES:
        if known.name == name:
            return known
    raise TypeError(
        f"has the unsupported dtype {dtype}; cuops takes {', '.join(known.name for known in dtypes.C_NAMES)}"
    )


def check_together(tensors: Sequence[Tensor], arrays: Sequence[Array], label: Callable[[Tensor], str]) -> None:
    if tensors and arrays:
        raise TypeError(
            f"{label(tensors[0])} is a tensor but {label(arrays[0])} is not; convert one, as cuops never does"
        )
    for other in tensors[1:]:
        if other.device != tensors[0].device:
            devices = (f"{label(tensor)} is on {tensor.device}" for tensor in (tensors[0], other))
            raise TypeError(f"{' but '.join(devices)}; move one, as cuops never does")


def view_of(tensor: Tensor) -> Array | dtypes.DType:
    """A dtype gives NumPy's."""
    torch = sys.modules["torch"]
    if isinstance(tensor, torch.dtype):
        return dtype_of(tensor)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError("requires grad, which would be lost; use cuops.torch, or detach it")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError("has a tangent, which would be lost, as cuops has no forward mode; detach it")
    if torch_internals.is_inside_a_transform(tensor):
        raise TypeError("is inside a transform of torch.func; use cuops.torch")
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"must be a dense tensor on a CPU or a GPU, not {tensor.layout} on {tensor.device}")
    if tensor.is_conj() or tensor.is_neg():
        raise TypeError("is conjugated or negated only by a flag; call resolve_conj() and resolve_neg() first")
    dtype = dtype_of(tensor.dtype)
    if tensor.is_cuda:
        return from_dlpack(tensor)
    # NumPy takes bfloat16 only as its bits.
    array: Array = tensor.view(torch.int16).numpy().view(dtype) if dtype == dtypes.BFLOAT16 else tensor.numpy()
    return array


def as_tensor(array: Array) -> Tensor:
    torch = sys.modules["torch"]
    # A fused function may return a reversed view, which no tensor can be.
    array = array.copy() if min(array.strides, default=0) < 0 else array
    if not isinstance(array, np.ndarray):
        owner = lender_of(array)
        if owner is None:
            return torch.from_dlpack(array)
        size = array.itemsize
        offset, strides = (array.data.ptr - owner.data_ptr()) // size, [stride // size for stride in array.strides]
        tensor = owner.new_empty(0, dtype=getattr(torch, array.dtype.name))
        return tensor.set_(owner.untyped_storage(), offset, array.shape, strides)
    if array.dtype == dtypes.BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@contextlib.contextmanager
def working_like(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Work on CUDA tensors' GPU, on PyTorch's stream, and in its memory, which alone its graphs and streams track."""
    if not (tensors and tensors[0].is_cuda):
        yield
        return
    torch, device = sys.modules["torch"], tensors[0].device

    def allocate(size: int) -> tuple[int, object]:
        owner = torch.empty(size, dtype=torch.uint8, device=device)
        return owner.data_ptr(), owner

    with (
        on_foreign_stream(device.index, torch.cuda.current_stream(device).cuda_stream),
        with_foreign_memory(device.index, allocate),
    ):
        yield


@contextlib.contextmanager
def reporting_writes(originals: Iterable[tuple[object, object]]) -> Iterator[None]:
    """Tell autograd of each tensor that the block writes to, or a gradient that saved it would be wrong.

    `originals` pairs each view with what it stands for, by the end of the block.
    """
    written: list[Array] = []
    token = WRITTEN.set(written)
    try:
        yield
    finally:
        WRITTEN.reset(token)
    torch = sys.modules.get("torch")
    for view, original in originals if written else ():
        if torch and isinstance(original, torch.Tensor) and any(_starts_in(part, view) for part in written):
            torch.autograd.graph.increment_version(original)


def _starts_in(part: Array, whole: object) -> bool:
    (_, start), (_, origin) = (READERS[type(array)](array) for array in (part, whole))
    return start - origin in describe("a tensor", whole).reach
