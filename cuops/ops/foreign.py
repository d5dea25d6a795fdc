"""Arrays of other frameworks. Tensors and DLPack arrays are viewed as NumPy's or CuPy's, with no copy.

No framework is imported here: whoever holds one of its arrays has done that.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from cuops.backends import Array
from cuops.backends.cuda import from_dlpack
from cuops.ops import tensor_views
from cuops.ops.arguments import is_array
from cuops.ops.options import errors_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
Runner: TypeAlias = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED = 1, 2, 3
# Types that need no conversion. A tuple is never among them, as it may hold an array that does.
_NATIVE: set[type] = set()


class LazyArray:
    """The base of cuops' own wrapper of a Dask array."""


def _refuse_dask(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    raise TypeError(f"{function.__qualname__} does not take Dask arrays")


def takes_foreign_arrays(function: _Function, on_dask: Runner = _refuse_dask) -> _Function:
    """Let a function of NumPy and CuPy arrays take tensors and DLPack arrays, and return their kind."""
    are_native = _NATIVE.issuperset

    @functools.wraps(function)
    def dispatching(*args: Any, **kwargs: Any) -> Any:
        if are_native(map(type, args)) and (not kwargs or are_native(map(type, kwargs.values()))):
            return function(*args, **kwargs)
        kinds = {_kind_of(value) for value in leaves((*args, *kwargs.values()))}
        if "dask" in kinds:
            return on_dask(function, args, kwargs)
        return _run_on_views(function, args, kwargs) if kinds - {"native"} else function(*args, **kwargs)

    return dispatching  # type: ignore[return-value]


def leaves(value: Any) -> Iterator[Any]:
    if type(value) is tuple:
        for part in value:
            yield from leaves(part)
    else:
        yield value


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    return tuple(mapped(change, part) for part in value) if type(value) is tuple else change(value)


def _kind_of(value: Any) -> str:
    kind = type(value)
    if kind in _NATIVE:
        return "native"
    torch, dask = sys.modules.get("torch"), sys.modules.get("dask.array")
    if torch and isinstance(value, torch.Tensor | torch.dtype):
        return "torch"
    if isinstance(value, LazyArray) or (dask and isinstance(value, dask.Array)):
        return "dask"
    # A masked array speaks DLPack too, but would lose its mask.
    if hasattr(kind, "__dlpack_device__") and not (is_array(value) or isinstance(value, np.ndarray | np.generic)):
        return "dlpack"
    _NATIVE.add(kind)
    return "native"


def _run_on_views(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # A method goes by the name of its op or fused function.
    name = args[0].name if "." in function.__qualname__ else function.__name__
    label = functools.partial(_label, function, args, kwargs)
    values = list(leaves((*args, *kwargs.values())))
    tensors = [value for value in values if _kind_of(value) == "torch" and hasattr(value, "device")]
    # By the identity of each view: it, and the array that it stands for.
    originals: dict[int, tuple[Array, Any]] = {}

    def viewed(value: Any) -> Any:
        kind = _kind_of(value)
        if kind == "native":
            return value
        try:
            view = tensor_views.view_of(value) if kind == "torch" else _of_dlpack(value)
        except TypeError as error:
            raise TypeError(f"{name}: {label(value)} {error}") from None
        originals[id(view)] = view, value
        return view

    def returned(result: Any) -> Any:
        if id(result) in originals:
            return originals[id(result)][1]
        if not is_array(result):
            return result
        if tensors:
            return tensor_views.as_tensor(result)
        speakers = (value for value in values if _kind_of(value) == "dlpack" and hasattr(value, "__array_namespace__"))
        return next((value.__array_namespace__().from_dlpack(result) for value in speakers), result)

    with errors_of(name):
        tensor_views.check_together(tensors, [*filter(is_array, values)], label)
    with tensor_views.on_stream_of(tensors), tensor_views.reporting_writes(originals.values()):
        return mapped(
            returned, function(*mapped(viewed, args), **{key: mapped(viewed, own) for key, own in kwargs.items()})
        )


def _label(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], wanted: Any) -> str:
    code = function.__code__
    named = [*zip(code.co_varnames[: code.co_argcount], args, strict=False), *kwargs.items()]
    return next((name for name, value in named if any(own is wanted for own in leaves(value))), "an argument")


def _of_dlpack(value: Any) -> Array:
    device, _ = value.__dlpack_device__()
    if device not in (_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED):
        raise TypeError(f"is on the DLPack device type {int(device)}, which is neither a CPU nor a CUDA GPU")
    try:
        return from_dlpack(value) if device == _DLPACK_CUDA else np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"could not be viewed through DLPack: {error}") from None
