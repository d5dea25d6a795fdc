"""The twins that `jit` records: `fuse`'s, and those for operators, methods, indexing and assignment."""

import dataclasses
import operator
import sys

import numpy as np

from cuops import layout
from cuops.backends import Array, CallersArray
from cuops.functions import copies, indexing, selection
from cuops.functions.factory import PRIMITIVE_OF
from cuops.jit.values import InternedType, axis_order
from cuops.primitives.primitive import Kind
from cuops.tracing.arrays import Traced, as_array, new_array
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import OPERATOR_FUNCTIONS, Symbol
from cuops.tracing.twins import ARRAY_TWINS, Function, Twin, find_twin


def assigned(value: object, like: InternedType) -> Array:
    """A new array, to which `value` was assigned."""
    is_zero = isinstance(value, np.generic) and not any(value.tobytes())
    # The system hands out pages of zeros only once they are used.
    if is_zero and like.strides == layout.dense_strides(like.shape, like.dtype.itemsize):
        return like.backend.library.zeros(like.shape, like.dtype)
    array = like.backend.allocator(like.shape, like.dtype, axis_order(like.layout))()
    array[...] = value
    return array


def _traced_assigned(value: Symbol, like: InternedType) -> Traced:
    trace = value.trace
    return new_array(trace, trace.graph.copy(as_array(trace, value).read(), like.dtype, like.layout))


def _chosen(mask: Array, value: UsersObject, other: Array) -> Array:
    library = np if isinstance(other, np.ndarray) else sys.modules["cupy"]
    return library.where(mask, value.astype(other.dtype), other)


def _traced_chosen(mask: Traced, value: Symbol, other: Traced) -> CallersArray:
    return selection.where(mask, copies.astype(value, other.dtype), other)


ASSIGNED = Twin("assignment", _traced_assigned, Kind.MAP, original=assigned)
CHOSEN = Twin("assignment under a mask", _traced_chosen, Kind.MAP, 3, library_passes=3, original=_chosen)
INDEX = Twin("indexing", operator.getitem, Kind.VIEW, original=operator.getitem)


def _traced_rows(x: Traced, indices: Traced) -> CallersArray:
    return indexing.take(x, indices, 0, mode="raise" if x.trace.has_scalars else "wrap", check=False)


ROWS = Twin("indexing by an array", _traced_rows, Kind.GATHER, 2, original=operator.getitem)
OPERATORS = {
    name: dataclasses.replace(ARRAY_TWINS[function], operands=2, original=getattr(operator, f"__{name}__"))
    for name, function in OPERATOR_FUNCTIONS.items()
    if ARRAY_TWINS[function].kind not in (Kind.OTHER, Kind.COMPOUND)
}


def _member(name: str, twin: Twin, use: Function) -> Twin:
    """A stand-in of `fuse` has an array's attributes and methods, so one function uses them on both."""
    return dataclasses.replace(twin, name=name, function=use, original=use)


def _method(name: str) -> Function:
    return lambda array, /, *args, **kwargs: getattr(array, name)(*args, **kwargs)


ATTRIBUTES = {name: _member(name, INDEX, operator.attrgetter(name)) for name in ("T", "mT", "real", "imag")}
METHODS = {
    name: _member(name, twin, _method(name))
    for name, twin in {**ARRAY_TWINS, "flatten": ARRAY_TWINS["copy"]}.items()
    # Unlike its function, the method sorts in place.
    if callable(getattr(np.ndarray, name, None)) and twin.kind not in (Kind.OTHER, Kind.COMPOUND) and name != "sort"
}
# `fuse` needs no twins for these, as they call a stand-in's methods or never see one.
_OTHERS = {
    id(abs): ARRAY_TWINS["abs"].standing_for(abs),
    id(np.asanyarray): ARRAY_TWINS["asarray"].standing_for(np.asanyarray),
    # cuops' other functions check indices, and would raise their error too late.
    **{
        id(function): Twin.of(function)
        for function, primitive in PRIMITIVE_OF.items()
        if primitive.kind in (Kind.MAP, Kind.REDUCTION, Kind.ROWS)
    },
}


def recorded_twin(function: object) -> Twin | None:
    """A recorded operation has one result, and its kind says how the library would lay that out."""
    twin = _OTHERS.get(id(function)) or find_twin(function)
    return twin if twin and twin.kind not in (Kind.OTHER, Kind.COMPOUND, Kind.MAKER) else None


def is_cuops(twin: Twin) -> bool:
    """Whether cuops defines the operation, so that no library's answer has to be matched."""
    return twin.original is None or twin is ASSIGNED or twin is CHOSEN
