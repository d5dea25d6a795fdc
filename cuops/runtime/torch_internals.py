"""All that cuops uses of PyTorch beyond its manual. `tests/torch/test_internals.py` checks each part.

Whoever calls these has imported PyTorch.
"""

import sys
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

# PyTorch is optional, so type checkers do not see its classes.
Tensor: TypeAlias = Any


def is_inside_a_transform(tensor: Tensor) -> bool:
    """Whether a transform of `torch.func` has wrapped it."""
    return bool(sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor))


def are_transforms_active() -> bool:
    return bool(sys.modules["torch"]._C._are_functorch_transforms_active())


def is_forward_mode_active() -> bool:
    """Asking each tensor for its tangent instead would cost every call about a microsecond for each."""
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)


def is_autocast(operator: str, dispatch_key: str) -> bool:
    """Whether autocast changes the dtype of one of PyTorch's own operators."""
    return bool(sys.modules["torch"]._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", dispatch_key))


def below_autograd() -> AbstractContextManager[object]:
    """Operators skip their autograd kernels in this block."""
    guard: AbstractContextManager[object] = sys.modules["torch"]._C._AutoDispatchBelowAutograd()
    return guard


def aten() -> Any:
    """PyTorch's own operators. Its backward ones, such as `gelu_backward`, have no other name."""
    return sys.modules["torch"].ops.aten
