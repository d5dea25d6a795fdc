"""Making a function with NumPy's arguments out of a primitive, and noting which function has which."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType, TypeRule
from cuops.kernels import Functor
from cuops.kernels.map import Cost
from cuops.primitives.elementwise import Bound, Elementwise
from cuops.primitives.primitive import AnyPrimitive
from cuops.primitives.reduction import ReduceOptions, Reduction
from cuops.runtime.foreign import takes_foreign_arrays
from cuops.runtime.options import Axes

# A CuPy or NumPy array, or a Python or NumPy scalar.
Operand: TypeAlias = Array | np.generic | complex

X1_X2 = ("x1", "x2")

_Function = TypeVar("_Function", bound=Callable[..., CallersArray])

# Every public function's primitive. What `fuse`, `jit` and the op classes know of a function follows from that.
PRIMITIVE_OF: dict[Callable[..., CallersArray], AnyPrimitive] = {}
# Every elementwise function, and its primitive, by its main name.
ELEMENTWISE: dict[str, Callable[..., CallersArray]] = {}
DECLARATIONS: dict[str, Elementwise] = {}

_COMMON_DOC = """

    Operands are CuPy arrays, NumPy arrays or numbers; they broadcast and promote as in NumPy 2.
    `out` receives the result, and may overlap the operands. Where the mask `where` is false, `out`
    keeps its value (a new array holds 0). `dtype` is the dtype to compute in, and `casting` limits
    the casts to it and to `out`.
    """


class UnaryFunction(Protocol):
    __name__: str

    def __call__(
        self,
        x: Operand,
        /,
        out: Array | None = None,
        *,
        where: Operand = True,
        dtype: DTypeLike | None = None,
        casting: Casting = "same_kind",
    ) -> CallersArray: ...


class BinaryFunction(Protocol):
    __name__: str

    def __call__(
        self,
        x1: Operand,
        x2: Operand,
        /,
        out: Array | None = None,
        *,
        where: Operand = True,
        dtype: DTypeLike | None = None,
        casting: Casting = "same_kind",
    ) -> CallersArray: ...


class _Fields(TypedDict, total=False):
    """Those of `Elementwise` that most functions leave as they are."""

    numbers: tuple[str, ...]
    unrounded: tuple[str, ...]
    adjusters: Mapping[str, Callable[[DType, float], object]]
    kinds: str
    bound: Bound
    needs_stored: bool
    library_passes: int
    in_numpy: Callable[..., CallersArray]


class Declare(Protocol):
    def __call__(
        self,
        name: str,
        functor: Functor | str,
        types: TypeRule,
        operands: tuple[str, ...] = ("x",),
        *,
        cost: Cost = "light",
        reads_signs: bool = False,
        library_dtypes: str = "",
        **fields: Unpack[_Fields],
    ) -> Elementwise: ...


def declarer(header: str) -> Declare:
    """Return what declares a primitive from a functor, or from the name of one in this header."""

    def declare(
        name: str,
        functor: Functor | str,
        types: TypeRule,
        operands: tuple[str, ...] = ("x",),
        *,
        cost: Cost = "light",
        reads_signs: bool = False,
        library_dtypes: str = "",
        **fields: Unpack[_Fields],
    ) -> Elementwise:
        if isinstance(functor, str):
            headers = (f"functors/{header}",)
            functor = Functor(functor, headers, cost, reads_signs=reads_signs, library_dtypes=library_dtypes)
        return Elementwise(name, functor, types, operands, **fields)

    return declare


def public(function: _Function) -> _Function:
    """Let a function take PyTorch's, Dask's and other DLPack arrays too. One that only calls an op already does."""
    return takes_foreign_arrays(function, takes_dask=True)


def calls(primitive: AnyPrimitive) -> Callable[[_Function], _Function]:
    """Register a function. If its options choose among several primitives, this is the usual one."""

    def register(function: _Function) -> _Function:
        PRIMITIVE_OF[function] = primitive
        return function

    return register


def elementwise(declaration: Elementwise) -> Callable[[_Function], _Function]:
    """Register a function, and document the arguments that all of them share."""

    def register(function: _Function) -> _Function:
        ELEMENTWISE[function.__name__], DECLARATIONS[function.__name__] = function, declaration
        function.__doc__ = (function.__doc__ or "").rstrip() + _COMMON_DOC
        return calls(declaration)(function)

    return register


def _named(function: _Function, declaration: AnyPrimitive, doc: str) -> _Function:
    # Pickle finds a function by these.
    function.__module__, function.__name__, function.__qualname__ = "cuops", declaration.name, declaration.name
    function.__doc__ = doc
    return function


def unary(declaration: Elementwise, doc: str) -> UnaryFunction:
    call = declaration.call

    def function(
        x: Operand,
        /,
        out: Array | None = None,
        *,
        where: Operand = True,
        dtype: DTypeLike | None = None,
        casting: Casting = "same_kind",
    ) -> CallersArray:
        return call((dtype, casting), x, where, out)

    return elementwise(declaration)(_named(function, declaration, doc))


def binary(declaration: Elementwise, doc: str) -> BinaryFunction:
    call = declaration.call

    def function(
        x1: Operand,
        x2: Operand,
        /,
        out: Array | None = None,
        *,
        where: Operand = True,
        dtype: DTypeLike | None = None,
        casting: Casting = "same_kind",
    ) -> CallersArray:
        return call((dtype, casting), x1, x2, where, out)

    return elementwise(declaration)(_named(function, declaration, doc))


class Accumulation(Protocol):
    __name__: str

    def __call__(
        self,
        a: Array,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> CallersArray: ...


class Choice(Protocol):
    __name__: str

    def __call__(
        self, a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False
    ) -> CallersArray: ...


def accumulation(reduction: Reduction, doc: str) -> Accumulation:
    """A function with the arguments of `numpy.sum`."""

    def function(
        a: Array, axis: Axes = None, dtype: DTypeLike | None = None, out: Array | None = None, keepdims: bool = False
    ) -> CallersArray:
        return reduction.call(ReduceOptions(axis, dtype, keepdims), a, out)

    return calls(reduction)(_named(function, reduction, doc))


def choice(reduction: Reduction, doc: str) -> Choice:
    """A function with the arguments of `numpy.max`."""

    def function(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> CallersArray:
        return reduction.call(ReduceOptions(axis, None, keepdims), a, out)

    return calls(reduction)(_named(function, reduction, doc))
