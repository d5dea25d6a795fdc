"""The libraries' functions that are not recorded as one operation, but need not compute a pending argument."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType

import numpy as np

from cuops import dtypes
from cuops.jit.pending import Selection
from cuops.jit.stores import known_type
from cuops.jit.values import CATEGORIES, NUMBER, InternedType, axis_order, dense_type
from cuops.tracing.origins import UsersObject
from cuops.tracing.twins import DESCRIPTIONS

# They look only at an array's class, shape and dtype.
_DESCRIBING = (*DESCRIPTIONS, "isscalar", "get_array_module")
# They are a few array operations written in Python, and fuse as a user's helper does.
_WRITTEN_IN_PYTHON = ("diff", "gradient", "outer", "polyval", "sinc", "norm")
_FILLS = {"zeros": 0, "ones": 1, "full": None, "empty": 0}


@functools.cache
def _names_in(module: ModuleType) -> dict[int, str]:
    names = (*_DESCRIBING, *_WRITTEN_IN_PYTHON, *_FILLS, *(f"{name}_like" for name in _FILLS))
    return {
        id(function): name for name in names if (function := vars(module).get(name) or vars(module.linalg).get(name))
    }


def _identified(function: object) -> tuple[ModuleType, str]:
    for module in filter(None, (np, sys.modules.get("cupy"))):
        if name := _names_in(module).get(id(function)):
            return module, name
    return np, ""


def only_describes(function: object) -> bool:
    return function is len or function is isinstance or function is type or _identified(function)[1] in _DESCRIBING


def sample_of(value: UsersObject) -> UsersObject:
    """An array of the same class, shape and dtype, in the memory of one element."""
    if value.array is not None or type(value) is Selection:
        return value.computed()
    like = value.deferred.overload.type
    library = like.backend.library
    return library.broadcast_to(library.empty((), like.dtype), like.shape)


def source_of(function: UsersObject) -> tuple[FunctionType, ModuleType] | None:
    """The Python function to give hooks to, and the library whose arrays it takes."""
    if getattr(function, "__name__", "") == "outer" and type(getattr(function, "__self__", None)) is np.ufunc:
        return _outer_of(function.__self__), np
    module, name = _identified(function)
    inner = getattr(function, "__wrapped__", function)
    return (inner, module) if name in _WRITTEN_IN_PYTHON and type(inner) is FunctionType else None


@functools.lru_cache(maxsize=64)
def _outer_of(ufunc: np.ufunc) -> UsersObject:
    def outer(a: UsersObject, b: UsersObject, /, **options: object) -> UsersObject:
        if options or ufunc.nin != 2 or not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
            return ufunc.outer(a, b, **options)
        return ufunc(a[(...,) + (None,) * b.ndim], b)

    return outer


# A new array is the number that fills it, and its type.
Fill = tuple[object, InternedType]
# A maker takes a call's arguments. It returns None if they are unusual ones.
Maker = Callable[..., Fill | None]


def maker_for(function: object) -> Maker | None:
    module, name = _identified(function)
    fill, _, is_like = name.partition("_")
    if fill not in _FILLS or name == "empty":
        return None
    make = functools.partial(_like if is_like else _of_shape, module)
    if fill == "full":
        return lambda first, fill_value, *rest, **options: make(fill_value, first, *rest, is_typed=True, **options)
    return functools.partial(make, _FILLS[fill])


def _of_shape(
    module: ModuleType, number: object, shape: UsersObject, dtype: UsersObject = None, *, is_typed: bool = False
) -> Fill | None:
    extents = shape if type(shape) in (tuple, list) else (shape,)
    if (
        not all(type(extent) in (int, np.int64) and extent > 0 for extent in extents)
        or CATEGORIES[type(number)] is not NUMBER
    ):
        return None
    if dtype is None:
        dtype = np.asarray(number).dtype if is_typed else float
    gpu = None if module is np else module.cuda.runtime.getDevice()
    return number, dense_type(tuple(map(int, extents)), dtypes.supported(np.dtype(dtype), "dtype"), gpu)


def _like(
    module: ModuleType, number: object, a: object, dtype: UsersObject = None, *, is_typed: bool = False
) -> Fill | None:
    like = known_type(a)
    if like is None or not like.shape or (like.gpu is None) != (module is np):
        return None
    order = axis_order(like.layout)
    if like.repeats_elements or (like.gpu is not None and order != sorted(order)):
        return None
    dtype = dtypes.supported(np.dtype(like.dtype if dtype is None else dtype), "dtype")
    return number, dense_type(like.shape, dtype, like.gpu, order)
