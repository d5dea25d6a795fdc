"""The functions, methods and operators that `jit` can record. A function is known by identity."""

import dataclasses
import operator
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuops import layout
from cuops.backends import Array
from cuops.functions import copies, indexing, selection
from cuops.functions.factory import PRIMITIVE_OF
from cuops.jit.values import ArrayType
from cuops.primitives.primitive import Kind
from cuops.tracing.arrays import Traced, as_array, new_array
from cuops.tracing.symbols import OPERATOR_FUNCTIONS, Symbol
from cuops.tracing.twins import ARRAY_TWINS, Function, Twin, find_twin


@dataclass(frozen=True, eq=False)
class Fusable:
    """A function with its twin, which is the one that `fuse` finds for it."""

    function: Function  # the library's own
    twin: Twin
    takes_out: bool = False
    # Whether the twin is the function itself, as for cuops' own, or was written with it.
    is_ours: bool = False

    def __post_init__(self) -> None:
        # The hooks read these on every call.
        vars(self).update(name=self.twin.name, kind=self.twin.kind, operands=self.twin.operands)

    name: str = field(init=False)
    kind: Kind = field(init=False)
    operands: int = field(init=False)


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


ASSIGNED = Fusable(assigned, Twin("assignment", _traced_assigned, Kind.MAP), is_ours=True)
CHOSEN = Fusable(_chosen, Twin("assignment under a mask", _traced_chosen, Kind.MAP, 3, library_passes=3), is_ours=True)
INDEX = Fusable(operator.getitem, Twin("indexing", operator.getitem, Kind.VIEW))


def _traced_rows(x: Traced, indices: Traced) -> Any:
    return indexing.take(x, indices, 0, mode="raise" if x.trace.has_scalars else "wrap", check=False)


ROWS = Fusable(operator.getitem, Twin("indexing by an array", _traced_rows, Kind.GATHER, 2))
OPERATORS = {
    name: Fusable(getattr(operator, f"__{name}__"), dataclasses.replace(ARRAY_TWINS[function], operands=2))
    for name, function in OPERATOR_FUNCTIONS.items()
    if name != "matmul"
}
ATTRIBUTES = {
    name: Fusable(operator.attrgetter(name), Twin(name, operator.attrgetter(name), Kind.VIEW))
    for name in ("T", "mT", "real", "imag")
}


def _method(name: str, twin: Twin) -> Fusable:
    def call(array: Array, /, *args: object, **kwargs: object) -> Array:
        return getattr(array, name)(*args, **kwargs)

    return Fusable(call, dataclasses.replace(twin, name=name, function=call), takes_out=name == "clip")


METHODS = {
    name: _method(name, twin)
    for name, twin in {**ARRAY_TWINS, "flatten": ARRAY_TWINS["copy"]}.items()
    # Unlike its function, the method sorts in place.
    if callable(getattr(np.ndarray, name, None)) and twin.kind is not Kind.OTHER and name != "sort"
}


def _reducing(ufunc: np.ufunc, twin: Twin) -> Fusable:
    return Fusable(
        ufunc.reduce, twin.calling(lambda x, axis=0, *args, **kwargs: twin.function(x, axis, *args, **kwargs))
    )


UFUNC_REDUCTIONS = {
    ufunc: _reducing(ufunc, ARRAY_TWINS[name])
    for ufunc, name in ((np.add, "sum"), (np.maximum, "max"), (np.minimum, "min"))
}
# The functions that are no library's, and those of NumPy's that `fuse` is never handed a stand-in by.
_OTHERS = [
    Fusable(abs, ARRAY_TWINS["abs"]),
    Fusable(np.asanyarray, ARRAY_TWINS["asarray"]),
    # A check of indices would raise its error too late.
    *(
        Fusable(function, Twin.of(function), is_ours=True)
        for function, primitive in PRIMITIVE_OF.items()
        if primitive.kind in (Kind.MAP, Kind.REDUCTION, Kind.ROWS)
    ),
]
_FOUND: dict[int, Fusable] = {id(fusable.function): fusable for fusable in _OTHERS}
# These warn of a row that has only NaN, which a kernel cannot. NumPy's `sinc` is fused through its own source.
_LEFT_TO_THE_LIBRARY = {"nanmean", "nanmax", "nanmin", "sinc"}


def find_fusable(function: Any) -> Fusable | None:
    if id(function) not in _FOUND and (twin := find_twin(function)) and twin.kind is not Kind.OTHER:
        is_ufunc = hasattr(function, "nin") and twin.kind is Kind.MAP
        if is_ufunc or twin.name not in _LEFT_TO_THE_LIBRARY:
            _FOUND[id(function)] = Fusable(function, twin, takes_out=is_ufunc or twin.name == "clip")
    return _FOUND.get(id(function))
