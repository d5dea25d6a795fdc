"""Arrays of other frameworks. Tensors and DLPack arrays are viewed as NumPy's or CuPy's, with no copy.

No framework is imported here: whoever holds one of its arrays has done that.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from cuops.backends import Array
from cuops.backends.base import CallersArray
from cuops.runtime import dlpack_views, tensor_views, trees
from cuops.runtime.arguments import is_array
from cuops.runtime.options import errors_of

_Function = TypeVar("_Function", bound=Callable[..., object])

# Types that need no conversion. A tuple is never among them, as it may hold an array that does.
_NATIVE: set[type] = set()
_DaskRunner: TypeAlias = Callable[[Callable[..., object], tuple[object, ...], dict[str, object]], object]
_DASK_RUNNERS: list[_DaskRunner] = []


def register_dask_runner(runner: _DaskRunner) -> None:
    """The code for Dask is built on all of cuops' functions, so the package hands it down."""
    _DASK_RUNNERS.append(runner)


def takes_foreign_arrays(function: _Function, *, takes_dask: bool = False) -> _Function:
    """Let a function of NumPy and CuPy arrays take tensors and DLPack arrays, and return their kind."""
    are_native, code = _NATIVE.issuperset, function.__code__

    @functools.wraps(function)
    def dispatching(*args: Any, **kwargs: object) -> object:
        if are_native(map(type, args)) and (not kwargs or are_native(map(type, kwargs.values()))):
            return function(*args, **kwargs)
        if not is_foreign((*args, *kwargs.values())):
            return function(*args, **kwargs)
        if not takes_dask and _has_dask((*args, *kwargs.values())):
            raise TypeError(f"{function.__qualname__} does not take Dask arrays")
        # A method goes by the name of its op or fused function.
        name = args[0].name if "." in function.__qualname__ else function.__name__
        return run_on_foreign(name, code.co_varnames[: code.co_argcount], function, args, kwargs)

    return dispatching  # type: ignore[return-value]


def is_foreign(values: tuple[object, ...]) -> bool:
    return any(_kind_of(value) != "native" for value in leaves(values))


def _has_dask(values: tuple[object, ...]) -> bool:
    return any(_kind_of(value) == "dask" for value in leaves(values))


def leaves(value: object) -> Iterator[CallersArray]:
    if type(value) is tuple:
        for part in value:
            yield from leaves(part)
    else:
        yield value


def mapped_in_tuples(change: Callable[[CallersArray], object], value: object) -> CallersArray:
    return tuple(mapped_in_tuples(change, part) for part in value) if type(value) is tuple else change(value)


def _kind_of(value: object) -> str:
    kind = type(value)
    if kind in _NATIVE:
        return "native"
    torch, dask = sys.modules.get("torch"), sys.modules.get("dask.array")
    if torch and isinstance(value, torch.Tensor | torch.dtype):
        return "torch"
    if dask and isinstance(value, dask.Array):
        return "dask"
    # A masked array speaks DLPack too, but would lose its mask.
    if hasattr(kind, "__dlpack_device__") and not (is_array(value) or isinstance(value, np.ndarray | np.generic)):
        return "dlpack"
    _NATIVE.add(kind)
    return "native"


def run_on_foreign(
    name: str,
    labels: Sequence[str],
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object] | None = None,
) -> CallersArray:
    """Call a function of NumPy and CuPy arrays. `labels` names the positional arguments."""
    kwargs = kwargs or {}
    if _has_dask((*args, *kwargs.values())):
        return _DASK_RUNNERS[0](function, args, kwargs)
    label = functools.partial(_label, [*zip(labels, args, strict=False), *kwargs.items()])
    values = list(leaves((*args, *kwargs.values())))
    tensors = [value for value in values if _kind_of(value) == "torch" and hasattr(value, "device")]
    # By the identity of each view: it, and the array that it stands for.
    originals: dict[int, tuple[Array, object]] = {}

    def viewed(value: object) -> object:
        kind = _kind_of(value)
        if kind == "native":
            return value
        try:
            view = tensor_views.view_of(value) if kind == "torch" else dlpack_views.view_of(value)
        except TypeError as error:
            raise TypeError(f"{name}: {label(value)} {error}") from None
        originals[id(view)] = view, value
        return view

    def returned(result: object) -> object:
        if id(result) in originals:
            return originals[id(result)][1]
        if not is_array(result):
            return result
        if tensors:
            return tensor_views.as_tensor(result)
        speakers = (value for value in values if _kind_of(value) == "dlpack" and hasattr(value, "__array_namespace__"))
        return next((dlpack_views.as_kind_of(value, result) for value in speakers), result)

    with errors_of(name):
        tensor_views.check_together(tensors, [*filter(is_array, values)], label)
    with tensor_views.working_like(tensors), tensor_views.reporting_writes(originals.values()):
        args = mapped_in_tuples(viewed, args)
        kwargs = {key: mapped_in_tuples(viewed, value) for key, value in kwargs.items()}
        return trees.mapped(returned, function(*args, **kwargs))


def _label(named: Sequence[tuple[str, object]], wanted: object) -> str:
    return next((name for name, value in named if any(leaf is wanted for leaf in leaves(value))), "an argument")
