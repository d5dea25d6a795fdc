"""Making a function with NumPy's ufunc arguments out of a declaration."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar

from cuops.backends import Array
from cuops.dtypes import Casting
from cuops.ops.elementwise import Elementwise
from cuops.ops.map import MapOp

# A CuPy or NumPy array, or a Python or NumPy scalar.
Operand: TypeAlias = Any

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Every function that takes only operands, by its main name.
ELEMENTWISE: dict[str, Callable[..., Any]] = {}

_COMMON_DOC = """

    Operands are CuPy arrays, NumPy arrays or numbers; they broadcast and promote as in NumPy 2.
    `out` receives the result, and may overlap the operands. Where the mask `where` is false, `out`
    keeps its value (a new array holds 0). `dtype` is the dtype to compute in, and `casting` limits
    the casts to it and to `out`.
    """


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


def elementwise(function: _Function) -> _Function:
    """Register a function, and document the arguments that all of them share."""
    ELEMENTWISE[function.__name__] = function
    function.__doc__ = (function.__doc__ or "").rstrip() + _COMMON_DOC
    return function


def _named(function: _Function, name: str, doc: str) -> _Function:
    # Pickle finds a function by these.
    function.__module__, function.__name__, function.__qualname__ = "cuops", name, name
    function.__doc__ = doc
    return elementwise(function)


def binary(declaration: Elementwise, doc: str) -> BinaryFunction:
    run = MapOp(declaration).run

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
        return run((x1, x2), out, where, dtype, casting)

    return _named(function, declaration.name, doc)
