"""The twins that `jit` records: `fuse`'s, and those for operators, methods, indexing and assignment."""

import copy
import dataclasses
import functools
import operator
import sys

import numpy as np

from cuops.functions.factory import PRIMITIVE_OF
from cuops.primitives.primitive import Kind
from cuops.tracing.arrays import Traced
from cuops.tracing.makers import grid_at
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import OPERATOR_FUNCTIONS
from cuops.tracing.twins import ARRAY_TWINS, Function, Twin, find_twin

INDEX = Twin("indexing", operator.getitem, Kind.VIEW, original=operator.getitem)
GATHER = Twin("indexing by an array", operator.getitem, Kind.COMPOUND, original=operator.getitem)
STORE = Twin("store", operator.setitem, Kind.COMPOUND, 3, original=operator.setitem)
OPERATORS = {
    name: dataclasses.replace(ARRAY_TWINS[function], operands=2, original=getattr(operator, f"__{name}__"))
    for name, function in OPERATOR_FUNCTIONS.items()
    if ARRAY_TWINS[function].kind is not Kind.OTHER
}


def _member(name: str, twin: Twin, use: Function) -> Twin:
    """A stand-in of `fuse` has an array's attributes and methods, so one function uses them on both."""
    return dataclasses.replace(twin, name=name, function=use, original=use)


def _method(name: str) -> Function:
    return lambda array, /, *args, **kwargs: getattr(array, name)(*args, **kwargs)


def _fill(array: Traced, value: object) -> None:
    if getattr(value, "ndim", 0):
        raise ValueError("fill takes a number")
    array[...] = value


def _copied(array: Traced) -> Traced:
    if not isinstance(array, Traced) or not array.trace.has_scalars:
        raise TypeError("only the order of a NumPy array's copy is known")
    return array.copy("K")


ATTRIBUTES = {name: _member(name, INDEX, operator.attrgetter(name)) for name in ("T", "mT", "real", "imag")}
METHODS = {
    name: _member(name, twin, _method(name))
    for name, twin in ARRAY_TWINS.items()
    # Unlike its function, the method sorts in place.
    if callable(getattr(np.ndarray, name, None)) and twin.kind is not Kind.OTHER and name != "sort"
}
# Unlike their ufunc, these methods return a real array as it is.
METHODS |= {name: Twin("conj", _method(name), Kind.COMPOUND, original=_method(name)) for name in ("conj", "conjugate")}
METHODS["fill"] = Twin("store", _fill, Kind.COMPOUND, 2, original=_method("fill"))
# `fuse` needs no twins for these, as they call a stand-in's methods.
_OTHERS = {
    **{
        id(function): Twin("copy", _copied, Kind.COMPOUND, original=function) for function in (copy.copy, copy.deepcopy)
    },
    id(abs): ARRAY_TWINS["abs"].standing_for(abs),
    **{id(getattr(operator, name)): twin for name, twin in OPERATORS.items() if hasattr(operator, name)},
    # cuops' other functions check indices, and would raise their error too late.
    **{
        id(function): Twin.of(function)
        for function, primitive in PRIMITIVE_OF.items()
        if primitive.kind in (Kind.MAP, Kind.REDUCTION, Kind.ROWS)
    },
}
_KEEPING_WRITEABLE = {"indexing", *ATTRIBUTES, "transpose", "reshape", "ravel", "squeeze", "swapaxes", "moveaxis"}


def recorded_twin(function: object) -> Twin | None:
    """The kind of a twin that is recorded says how the library would lay its result out."""
    twin = _OTHERS.get(id(function)) or find_twin(function)
    return twin if twin and twin.kind is not Kind.OTHER else None


def is_grid(value: object) -> bool:
    libraries = filter(None, (np, sys.modules.get("cupy")))
    return any(value is library.mgrid or value is library.ogrid for library in libraries)


@functools.cache
def grid_twin(grid: UsersObject) -> Twin:
    """Return the twin of subscripting `mgrid` or `ogrid`."""
    return Twin("grid", lambda trace, index: grid_at(trace, grid, index), Kind.MAKER, 0, original=grid.__getitem__)


def is_cuops(twin: Twin) -> bool:
    """Whether cuops defines the operation, so that no library's answer has to be matched."""
    return twin.original is None


def may_be_read_only(twin: Twin) -> bool:
    """Whether NumPy may protect a view that the function gives, as it does a diagonal."""
    return twin.name not in _KEEPING_WRITEABLE
