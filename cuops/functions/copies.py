"""Copies, casts and fills. Between equal dtypes they keep every bit."""

import dataclasses

from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting
from cuops.functions.factory import Operand, public, unary
from cuops.primitives.elementwise import COPY_DECLARATION, Elementwise
from cuops.primitives.primitive import StandIn
from cuops.runtime.arguments import is_array
from cuops.runtime.foreign import is_foreign

__all__ = ["astype", "copy", "copyto", "fill"]


def copier(name: str, source: str) -> Elementwise:
    """A primitive that copies `source` into ``dst``, and calls itself `name` in messages."""
    return dataclasses.replace(COPY_DECLARATION, name=name, operands=(source,), out_name="dst")


def require_array(caller: str, name: str, value: object) -> None:
    if not (is_array(value) or isinstance(value, StandIn) or is_foreign((value,))):
        raise TypeError(f"{caller}: {name} must be a CuPy array or a NumPy array, not {type(value).__name__}")


def copy_into(
    primitive: Elementwise, dst: Array, src: Operand, casting: Casting, where: Operand = True
) -> CallersArray:
    require_array(primitive.name, "dst", dst)
    return primitive.apply((src,), dst, where, dst.dtype, casting)


_ASTYPE, _COPYTO, _FILL = copier("astype", "x"), copier("copyto", "src"), copier("fill", "value")

copy = unary(COPY_DECLARATION, "Return a copy of `x`, in the same memory order.")


@public
def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True) -> CallersArray:
    """Return `x` cast to `dtype`; with ``copy=False``, `x` itself if it has that dtype.

    Floats round to nearest, ties to even. On their way to an integer they truncate and saturate,
    and NaN gives 0. Integers wrap. A complex number cast to a real dtype keeps its real part.
    """
    dtype = dtypes.supported(dtype, "astype: dtype")
    if not copy and hasattr(x, "dtype") and x.dtype == dtype:
        return x
    return _ASTYPE.apply((x,), None, True, dtype, "unsafe")


@public
def copyto(dst: Array, src: Operand, casting: Casting = "same_kind", where: Operand = True) -> None:
    """Copy `src`, broadcast and cast as `casting` allows, into `dst` wherever the mask `where` is true.

    The two may overlap.
    """
    source: CallersArray = src
    while getattr(source, "ndim", 0) > getattr(dst, "ndim", 0) and source.shape[0] == 1:
        source = source[0, ...]
    copy_into(_COPYTO, dst, source, casting, where)


@public
def fill(dst: Array, value: Operand) -> CallersArray:
    """Set every element of `dst` to `value`, a number or a 0-d array cast as by `astype`, and return `dst`."""
    if shape := getattr(value, "shape", ()):
        raise ValueError(f"fill: value must be a number or a 0-d array, not of shape {shape}; use copyto")
    return copy_into(_FILL, dst, value, "unsafe")
