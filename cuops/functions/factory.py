"""Making a function with NumPy's ufunc arguments out of a declaration."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar

from cuops.backends import Array
from cuops.dtypes import Casting, TypeRule
from cuops.kernels import Functor
from cuops.ops.map import MapOp
from cuops.primitives.elementwise import Elementwise
from cuops.runtime.foreign import takes_foreign_arrays

# A CuPy or NumPy array, or a Python or NumPy scalar.
Operand: TypeAlias = Any

X1_X2 = ("x1", "x2")

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Every function that needs only operands, and its declaration, by its main name.
ELEMENTWISE: dict[str, Callable[..., Any]] = {}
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
        dtype: Any = None,
        casting: Casting = "same_kind",
    ) -> Array: ...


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
        dtype: Any = None,
        casting: Casting = "same_kind",
    ) -> Array: ...


def declarer(header: str) -> Callable[..., Elementwise]:
    """Return ``declare(name, functor, types, operands=("x",), *, cost="light", **fields)`` for a header's functors."""

    def declare(
        name: str,
        functor: str,
        types: TypeRule,
        operands: tuple[str, ...] = ("x",),
        *,
        cost: str = "light",
        reads_signs: bool = False,
        library_dtypes: str = "",
        **fields: Any,
    ) -> Elementwise:
        own = Functor(functor, (f"functors/{header}",), cost, reads_signs=reads_signs, library_dtypes=library_dtypes)
        return Elementwise(name, own, types, operands, **fields)

    return declare


def public(function: _Function) -> _Function:
    """Let a function take PyTorch's, Dask's and other DLPack arrays too. One that only calls an op already does."""
    return takes_foreign_arrays(function, takes_dask=True)


def elementwise(declaration: Elementwise) -> Callable[[_Function], _Function]:
    """Register a function, and document the arguments that all of them share."""

    def register(function: _Function) -> _Function:
        ELEMENTWISE[function.__name__], DECLARATIONS[function.__name__] = function, declaration
        function.__doc__ = (function.__doc__ or "").rstrip() + _COMMON_DOC
        return function

    return register


def _named(function: _Function, declaration: Elementwise, doc: str) -> _Function:
    # Pickle finds a function by these.
    function.__module__, function.__name__, function.__qualname__ = "cuops", declaration.name, declaration.name
    function.__doc__ = doc
    return elementwise(declaration)(function)


def unary(declaration: Elementwise, doc: str) -> UnaryFunction:
    call = MapOp(declaration).call

    def function(
        x: Operand,
        /,
        out: Array | None = None,
        *,
        where: Operand = True,
        dtype: Any = None,
        casting: Casting = "same_kind",
    ) -> Array:
        return call((dtype, casting), x, where, out)

    return _named(function, declaration, doc)


def binary(declaration: Elementwise, doc: str, op_class: type[MapOp] = MapOp) -> BinaryFunction:
    call = op_class(declaration).call

    def function(
        x1: Operand,
        x2: Operand,
        /,
        out: Array | None = None,
        *,
        where: Operand = True,
        dtype: Any = None,
        casting: Casting = "same_kind",
    ) -> Array:
        return call((dtype, casting), x1, x2, where, out)

    return _named(function, declaration, doc)
