"""The functions, methods and operators that `jit` can record. A function is known by identity."""

import enum
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from cuops import functions, layout
from cuops.backends import Array
from cuops.functions import copies, ranking, selection
from cuops.functions.factory import DECLARATIONS, ELEMENTWISE
from cuops.tracing.arrays import Traced, as_array, new_array
from cuops.tracing.jit.values import ArrayType
from cuops.tracing.operators import OPERATOR_TWINS
from cuops.tracing.symbols import Symbol
from cuops.tracing.twins import ARRAY_TWINS, Twin, find_twin


class Effect(enum.Enum):
    MAP = enum.auto()
    REDUCTION = enum.auto()
    # Along a row, with a result for each element: scans and sorts.
    SCAN = enum.auto()
    # Reading by indices that were checked.
    GATHER = enum.auto()
    VIEW = enum.auto()
    # A view or a copy, as the arguments have it.
    CONVERSION = enum.auto()


@dataclass(frozen=True, eq=False)
class Fusable:
    name: str
    function: Callable[..., Any]  # the library's own
    twin: Twin
    effect: Effect = Effect.MAP
    # The leading arguments, and the keywords, that are arrays or numbers. The others are options.
    operands: int = 1
    operand_keywords: tuple[str, ...] = ()
    takes_out: bool = False
    # How often the library goes over the elements.
    passes: int = 1
    # Whether the twin is the function itself, as for cuops' own, or was written with it.
    is_ours: bool = False


def empty(like: ArrayType) -> Array:
    order = layout.memory_order([like.layout.spread(len(like.shape))], len(like.shape))
    return like.backend.allocator(like.shape, like.dtype, order)()


def assigned(value: Any, like: ArrayType) -> Array:
    """A new array, to which `value` was assigned."""
    is_zero = isinstance(value, np.generic) and not any(value.tobytes())
    # The system hands out pages of zeros only once they are used.
    if is_zero and like.strides == layout.dense_strides(like.shape, like.dtype.itemsize):
        return like.backend.library.zeros(like.shape, like.dtype)
    array = empty(like)
    array[...] = value
    return array


def _traced_assigned(value: Symbol, like: ArrayType) -> Traced:
    trace = value.trace
    return new_array(trace, trace.graph.copy(as_array(trace, value).read(), like.dtype, like.layout))


def _chosen(mask: Array, value: Any, other: Array) -> Array:
    library = np if isinstance(other, np.ndarray) else sys.modules["cupy"]
    return library.where(mask, value.astype(other.dtype), other)


def _traced_chosen(mask: Traced, value: Symbol, other: Traced) -> Any:
    return selection.where(mask, copies.astype(value, other.dtype), other)


ASSIGNED = Fusable("assignment", assigned, _traced_assigned, is_ours=True)
CHOSEN = Fusable("assignment under a mask", _chosen, _traced_chosen, operands=3, passes=3, is_ours=True)
INDEX = Fusable("indexing", operator.getitem, operator.getitem, Effect.VIEW)


def _traced_rows(x: Traced, indices: Traced) -> Any:
    return functions.indexing.take(x, indices, 0, mode="raise" if x.trace.has_scalars else "wrap", check=False)


ROWS = Fusable("indexing by an array", operator.getitem, _traced_rows, Effect.GATHER, operands=2)


def _name_of(twin: Twin) -> str:
    """The same for all of a function's names."""
    return twin.__name__.lstrip("_")


OPERATORS = {
    name: Fusable(_name_of(ARRAY_TWINS[twin]), getattr(operator, f"__{name}__"), ARRAY_TWINS[twin], operands=2)
    for name, twin in OPERATOR_TWINS.items()
    if name != "matmul"
}

_VIEWS = ("broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "moveaxis", "ravel", "reshape", "squeeze")
# By name, what the functions that are not ufuncs have other than the defaults.
_OTHERS: dict[str, dict[str, Any]] = {
    **{name: {"effect": Effect.VIEW} for name in (*_VIEWS, "swapaxes", "transpose", "real", "imag")},
    **{name: {"effect": Effect.CONVERSION} for name in ("asarray", "astype", "copy")},
    **{name: {"effect": Effect.REDUCTION} for name in ("sum", "mean", "max", "min", "amax", "amin")},
    **{name: {"effect": Effect.REDUCTION} for name in ("argmax", "argmin", "prod", "any", "all")},
    **{name: {"effect": Effect.REDUCTION, "passes": 4} for name in ("nansum", "nanprod")},
    "count_nonzero": {"effect": Effect.REDUCTION},
    **{name: {"effect": Effect.SCAN} for name in ("cumsum", "cumprod")},
    **{name: {"effect": Effect.SCAN, "passes": 16} for name in ("sort", "argsort")},
    **{name: {"effect": Effect.GATHER, "operands": 2} for name in ("take", "take_along_axis")},
    **{name: {"effect": Effect.REDUCTION, "passes": 4} for name in ("var", "std")},
    **{name: {} for name in ("angle", "around", "round")},
    "where": {"operands": 3},
    "clip": {"operands": 3, "operand_keywords": ("a_min", "a_max", "min", "max"), "takes_out": True},
    "nan_to_num": {"passes": 6},
}


def _method(name: str) -> Callable[..., Any]:
    return lambda array, /, *args, **kwargs: getattr(array, name)(*args, **kwargs)


METHODS = {
    name: Fusable(name, _method(name), _method(name), **fields)
    for name, fields in {**_OTHERS, "conj": {}, "conjugate": {}, "flatten": _OTHERS["copy"]}.items()
    # Unlike its function, the method sorts in place.
    if callable(getattr(np.ndarray, name, None)) and name != "sort"
}
ATTRIBUTES = {
    name: Fusable(name, operator.attrgetter(name), operator.attrgetter(name), Effect.VIEW)
    for name in ("T", "mT", "real", "imag")
}


def _reducing(ufunc: np.ufunc, name: str) -> Fusable:
    def twin(array: Traced, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
        return ARRAY_TWINS[name](array, axis, *args, **kwargs)

    return Fusable(name, ufunc.reduce, twin, Effect.REDUCTION)


UFUNC_REDUCTIONS = {
    ufunc: _reducing(ufunc, name) for ufunc, name in ((np.add, "sum"), (np.maximum, "max"), (np.minimum, "min"))
}


def _ours() -> Iterator[Fusable]:
    yield Fusable("abs", abs, ARRAY_TWINS["abs"])
    yield Fusable("asarray", np.asanyarray, ARRAY_TWINS["asarray"], Effect.CONVERSION)
    for name, function in ELEMENTWISE.items():
        yield Fusable(name, function, function, operands=len(DECLARATIONS[name].operands), is_ours=True)
    rows = [getattr(group, name) for group in (functions.reductions, functions.scans) for name in group.__all__]
    rows += ranking.softmax, ranking.log_softmax, ranking.softmax_backward, ranking.log_softmax_backward
    for function in (*rows, functions.norms.layer_norm, functions.norms.rms_norm):
        names = list(inspect.signature(function).parameters)
        count = sum(own in ("a", "x", "x1", "x2", "dy", "y", "weight", "bias") for own in names)
        keywords = tuple(own for own in ("weight", "bias", "eps") if own in names)
        yield Fusable(function.__name__, function, function, Effect.REDUCTION, count, keywords, is_ours=True)


def _in_module(module: ModuleType) -> Iterator[Fusable]:
    for name, original in list(vars(module).items()):
        if twin := find_twin(original):
            if name in _OTHERS:
                yield Fusable(name.removeprefix("a") if name[:2] == "am" else name, original, twin, **_OTHERS[name])
            elif getattr(original, "nout", 0) == 1 and name not in ("matmul", "vecdot"):
                yield Fusable(_name_of(twin), original, twin, operands=original.nin, takes_out=True)


@functools.cache
def _by_identity(module: ModuleType | None) -> dict[int, Fusable]:
    return {id(own.function): own for own in (_in_module(module) if module else _ours())}


def find_fusable(function: object) -> Fusable | None:
    for name in ("numpy", "", "cupy", "scipy.special", "cupyx.scipy.special"):
        if found := _by_identity(sys.modules.get(name)).get(id(function)):
            return found
    return None
