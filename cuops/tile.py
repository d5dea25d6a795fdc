"""Maps over tiles: the last two axes of an array are a tile's rows and columns, and the rest broadcast.

A ``_row`` function takes one value for each row, and a ``_col`` function one for each column.
The header ``tile/maps.cuh`` has the same maps for kernels of your own.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import numpy as np

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import DType, OperandType
from cuops.functions import arithmetic
from cuops.functions.arithmetic import add, div, mul, sub
from cuops.functions.arithmetic import maximum as max
from cuops.functions.arithmetic import minimum as min
from cuops.functions.copies import copier, copy, copy_into, require_array
from cuops.functions.elementary import exp, exp2, log
from cuops.functions.factory import Operand, public
from cuops.functions.neural import relu
from cuops.functions.parts import abs
from cuops.kernels import Functor
from cuops.primitives.elementwise import ALL_KINDS, Elementwise
from cuops.tracing import Fused

__all__ = [
    "abs",
    "add",
    "add_col",
    "add_row",
    "bin_map",
    "broadcast_col",
    "broadcast_row",
    "col_map",
    "copy",
    "div",
    "div_col",
    "div_row",
    "exp",
    "exp2",
    "log",
    "max",
    "min",
    "mul",
    "mul_col",
    "mul_row",
    "neg_infty",
    "one",
    "pos_infty",
    "relu",
    "row_map",
    "sub",
    "sub_col",
    "sub_row",
    "unary_map",
    "zero",
]

_AXES = {"row": -2, "column": -1}
_COPIERS = {
    name: copier(name, "values") for name in ("zero", "one", "pos_infty", "neg_infty", "broadcast_row", "broadcast_col")
}


class VectorMap(Protocol):
    __name__: str

    def __call__(self, src: Array, values: Array, out: Array | None = None) -> CallersArray: ...


def _along(caller: str, line: str, tile_name: str, tile: Array, values: Array) -> CallersArray:
    """`values`, viewed so that each meets its own row or column."""
    require_array(caller, tile_name, tile)
    require_array(caller, "values", values)
    if tile.ndim < 2:
        raise ValueError(f"{caller}: {tile_name} must have rows and columns, but its shape is {tile.shape}")
    count = tile.shape[_AXES[line]]
    if values.shape[-1:] != (count,):
        raise ValueError(
            f"{caller}: values has shape {values.shape}, but its last axis must hold {count}, "
            f"one for each {line} of {tile_name} {tile.shape}"
        )
    return values[..., None] if line == "row" else values[..., None, :]


@public
def zero(dst: Array) -> CallersArray:
    """Fill `dst` with 0, and return it."""
    return copy_into(_COPIERS["zero"], dst, False, "same_kind")


@public
def one(dst: Array) -> CallersArray:
    """Fill `dst` with 1, and return it."""
    return copy_into(_COPIERS["one"], dst, True, "same_kind")


def _fill_infinity(name: str, dst: Array, infinity: float) -> CallersArray:
    require_array(name, "dst", dst)
    if dtypes.kind_of(dst.dtype) in "biu":
        raise TypeError(f"{name}: dst has dtype {dst.dtype}, which has no infinity")
    return copy_into(_COPIERS[name], dst, infinity, "same_kind")


@public
def pos_infty(dst: Array) -> CallersArray:
    """Fill `dst`, a float array, with infinity, and return it."""
    return _fill_infinity("pos_infty", dst, math.inf)


@public
def neg_infty(dst: Array) -> CallersArray:
    """Fill `dst`, a float array, with minus infinity, and return it."""
    return _fill_infinity("neg_infty", dst, -math.inf)


@public
def broadcast_row(dst: Array, values: Array) -> CallersArray:
    """Fill each row of `dst` with that row's one of `values`, and return `dst`."""
    return copy_into(_COPIERS["broadcast_row"], dst, _along("broadcast_row", "row", "dst", dst, values), "same_kind")


@public
def broadcast_col(dst: Array, values: Array) -> CallersArray:
    """Fill each column of `dst` with that column's one of `values`, and return `dst`."""
    return copy_into(_COPIERS["broadcast_col"], dst, _along("broadcast_col", "column", "dst", dst, values), "same_kind")


def _vector_map(name: str, declaration: Elementwise, symbol: str) -> VectorMap:
    line = "row" if name.endswith("_row") else "column"
    run = dataclasses.replace(declaration, name=name, operands=("src", "values")).apply

    def function(src: Array, values: Array, out: Array | None = None) -> CallersArray:
        return run((src, _along(name, line, "src", src, values)), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return ``src {symbol} value``, with one of `values` for each {line}."
    return public(function)


add_row, add_col = _vector_map("add_row", arithmetic.ADD, "+"), _vector_map("add_col", arithmetic.ADD, "+")
sub_row, sub_col = _vector_map("sub_row", arithmetic.SUBTRACT, "-"), _vector_map("sub_col", arithmetic.SUBTRACT, "-")
mul_row, mul_col = _vector_map("mul_row", arithmetic.MULTIPLY, "*"), _vector_map("mul_col", arithmetic.MULTIPLY, "*")
div_row, div_col = _vector_map("div_row", arithmetic.DIVIDE, "/"), _vector_map("div_col", arithmetic.DIVIDE, "/")


def _unchanged_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    return (*map(np.dtype, operands), np.dtype(operands[-1]))


_SECOND = Functor("Second", ("functors/selection.cuh",))
_SPREAD = Elementwise("tile", _SECOND, _unchanged_types, ("the tile", "the result of fn"), kinds=ALL_KINDS)


def _on_each_element(fn: Callable[..., CallersArray], src: Array, *other: Operand) -> CallersArray:
    # Whatever `fn` uses and returns, the result is a new array of the operands' whole shape.
    result = fn(src, *other)
    for operand in (src, *(operand for operand in other if getattr(operand, "ndim", 0))):
        result = _SPREAD.apply((operand, result))
    return result


def _fuse(caller: str, fn: Callable[..., CallersArray]) -> "Fused[..., CallersArray]":
    return Fused(functools.partial(_on_each_element, fn), caller)


_fuse_once = functools.lru_cache(maxsize=256)(_fuse)


def _map(
    caller: str, fn: Callable[..., CallersArray], operands: tuple[Array, *tuple[Operand, ...]], out: Array | None
) -> CallersArray:
    if not callable(fn):
        raise TypeError(f"{caller}: fn must be a function, not {fn!r}")
    require_array(caller, "the tile", operands[0])
    fused = _fuse_once(caller, fn) if isinstance(fn, Hashable) else _fuse(caller, fn)
    return fused(*operands) if out is None else fused(*operands, out=out)


@public
def unary_map(fn: Callable[[CallersArray], Operand], src: Array, out: Array | None = None) -> CallersArray:
    """Return ``fn(src)``, in one kernel. `fn` is traced as by `cuops.fuse`."""
    return _map("unary_map", fn, (src,), out)


@public
def bin_map(
    fn: Callable[[CallersArray, CallersArray], Operand], lhs: Array, rhs: Operand, out: Array | None = None
) -> CallersArray:
    """Return ``fn(lhs, rhs)``, in one kernel, for a tile or a scalar `rhs`. `fn` is traced as by `cuops.fuse`."""
    return _map("bin_map", fn, (lhs, rhs), out)


@public
def row_map(
    fn: Callable[[CallersArray, CallersArray], Operand], src: Array, values: Array, out: Array | None = None
) -> CallersArray:
    """Return ``fn(src, value)``, with one of `values` for each row. `fn` is traced as by `cuops.fuse`."""
    return _map("row_map", fn, (src, _along("row_map", "row", "src", src, values)), out)


@public
def col_map(
    fn: Callable[[CallersArray, CallersArray], Operand], src: Array, values: Array, out: Array | None = None
) -> CallersArray:
    """Return ``fn(src, value)``, with one of `values` for each column. `fn` is traced as by `cuops.fuse`."""
    return _map("col_map", fn, (src, _along("col_map", "column", "src", src, values)), out)
