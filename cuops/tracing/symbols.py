"""What a function is given while it is traced, in place of its numbers; and what those share with its arrays."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from cuops.dtypes import DType
from cuops.functions import copies
from cuops.layout import Shape
from cuops.ops.base import StandIn
from cuops.runtime.arguments import describe
from cuops.tracing.trace import Trace

if TYPE_CHECKING:
    from cuops.ops.map import MapOp
    from cuops.ops.program_op import ProgramOp

_STATIC_ADVICE = 'name it in static=("...",) if it is an argument, so that each value is traced'


class Symbol(StandIn):
    """A value that is not known until the call. To `isinstance`, it has that value's class."""

    # Set by the modules that record calls, which build on this one.
    record_map: ClassVar[Callable[..., Any]]
    record_operation: ClassVar[Callable[..., Any]]
    twin_of: ClassVar[Callable[["Symbol", object], Callable[..., Any]]]

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    @property
    @abstractmethod
    def _shape(self) -> Shape: ...

    @property
    @abstractmethod
    def _class(self) -> type: ...

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._class

    @property
    def shape(self) -> Shape:
        self._trace.has_shown_a_shape = True
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def astype(self, dtype: object, *, copy: bool = True) -> Any:
        return copies.astype(self, dtype, copy=copy)

    def belongs_to(self, trace: Trace) -> bool:
        return self._trace is trace

    @property
    def trace(self) -> Trace:
        if not self._trace.is_open:
            raise TypeError(f"a value from inside the fused function {self._trace.name} is used after it returned")
        return self._trace

    def run_map(self, op: "MapOp", inputs: tuple[Any, ...], out: Any, where: Any, dtype: Any, casting: Any) -> Any:
        return Symbol.record_map(self.trace, op, inputs, out, where, dtype, casting)

    def run_program(self, op: "ProgramOp", inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
        return Symbol.record_operation(self.trace, op, inputs, options, out)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        original = ufunc if method == "__call__" else getattr(ufunc, method)
        return Symbol.twin_of(self, original)(*inputs, **options)

    def __array_function__(self, function: object, types: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return Symbol.twin_of(self, function)(*args, **kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: object, *args: Any, **kwargs: Any) -> Any:
        return Symbol.twin_of(self, kernel)(*args, **kwargs)

    def __bool__(self) -> NoReturn:
        self.trace.refuse(
            "a fused function cannot branch on an array or a number, as it is traced only once",
            f"choose with cuops.where, pass a bool, or {_STATIC_ADVICE}",
        )

    def _refuse_value(self, *args: object, **kwargs: object) -> NoReturn:
        self.trace.refuse(
            "the value of an array or a number is not known while a function is fused",
            f"use cuops' functions (cuops.where to choose, astype to convert), compute it outside, or {_STATIC_ADVICE}",
        )

    __float__ = __int__ = __index__ = __complex__ = __round__ = __trunc__ = _refuse_value
    __array__ = __hash__ = __reduce_ex__ = _refuse_value

    def __getattr__(self, name: str) -> NoReturn:
        # Libraries probe for protocols by such names.
        if name.startswith("_") or not hasattr(self._class, name):
            raise AttributeError(f"{self._class.__name__!r} object has no attribute {name!r}")
        self.trace.refuse(f"{name!r} cannot be used in a fused function", "use it outside, or a cuops function instead")

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of shape {self._shape}>"


class Number(Symbol):
    """A number among the arguments. Operators between numbers run on the host, as they would unfused."""

    def __init__(self, trace: Trace, slot: int) -> None:
        super().__init__(trace)
        self.slot, self._sample = slot, trace.numbers[slot]

    @property
    def dtype(self) -> DType:
        return np.dtype(describe("a number", self._sample).type)

    @property
    def _shape(self) -> Shape:
        return ()

    @property
    def _class(self) -> type:
        return type(self._sample)

    @property
    def real(self) -> Any:
        return self.through(_REAL)

    @property
    def imag(self) -> Any:
        return self.through(_IMAG)

    def conjugate(self) -> Any:
        return self.through(_CONJUGATE)

    conj = conjugate

    def through(self, function: Callable[..., object], *others: object) -> Any:
        """``function(self, *others)``, evaluated before each launch."""
        trace = self.trace
        if not all(issubclass(type(other), Number | int | float | complex | np.generic) for other in others):
            return NotImplemented
        return Number(trace, trace.derived(function, *(slot_of(trace, own) for own in (self, *others))))

    def __copy__(self, memo: object = None) -> "Number":
        return self

    __deepcopy__ = __copy__


_REAL, _IMAG, _CONJUGATE = operator.attrgetter("real"), operator.attrgetter("imag"), operator.methodcaller("conjugate")


def checked(trace: Trace, value: Any, name: str = "an operand") -> Any:
    """A symbol of this trace, or a constant."""
    if isinstance(value, Symbol):
        if not value.belongs_to(trace):
            trace.refuse(f"{name} comes from inside another call of a fused function", "return it from that call")
        return value
    # NumPy hands its scalars over as 0-d arrays, and cuops' functions of constants return them.
    if isinstance(value, np.ndarray) and not value.shape:
        return value[()]
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.generic):
        trace.refuse(
            f"{name} is an array from outside the fused function {trace.name}",
            "pass it as an argument, or make it with zeros_like, full_like or cuops.arange(n, like=x)",
        )
    return value


def slot_of(trace: Trace, number: object) -> int:
    return int(checked(trace, number).slot) if isinstance(number, Number) else trace.constant(number)
