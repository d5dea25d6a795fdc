"""What a function is given while it is traced, in place of its numbers; and what those share with its arrays."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.dtypes import DType
from cuops.functions import copies
from cuops.layout import Shape
from cuops.primitives.primitive import Options, Primitive, StandIn
from cuops.runtime.arguments import describe
from cuops.runtime.trees import leaves_of
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import Trace

_STATIC_ADVICE = 'name it in static=("...",) if it is an argument, so that each value is traced'

# This maps Python's name for an operator to that of NumPy's function.
OPERATOR_FUNCTIONS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "abs",
    "invert": "invert",
}
_Method: TypeAlias = Callable[..., CallersArray]


def _operator(name: str) -> _Method:
    return lambda self, *others: self.operate(name, self, *others)


def _arithmetic(name: str) -> tuple[_Method, _Method, _Method]:
    """An operator, its reflection, and its form in place."""
    return (
        _operator(name),
        lambda self, other: self.operate(name, other, self),
        lambda self, other: self.operate(name, self, other, in_place=True),
    )


class Symbol(StandIn):
    """A value that is not known until the call. To `isinstance`, it has that value's class."""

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

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> CallersArray:
        return copies.astype(self, dtype, copy=copy)

    def belongs_to(self, trace: Trace) -> bool:
        return self._trace is trace

    @property
    def trace(self) -> Trace:
        if not self._trace.is_open:
            raise TypeError(f"a value from inside the fused function {self._trace.name} is used after it returned")
        return self._trace

    def bind(self, primitive: Primitive[Options], options: Options, operands: Sequence[Array], out: Array) -> Array:
        return self.trace.record(primitive, options, operands, out)

    @abstractmethod
    def operate(self, name: str, *operands: object, in_place: bool = False) -> Array:
        """Apply one of Python's operators to operands among which this is."""

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("and")
    __or__, __ror__, __ior__ = _arithmetic("or")
    __xor__, __rxor__, __ixor__ = _arithmetic("xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift")
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_operator, ("eq", "ne", "lt", "le", "gt", "ge"))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("neg", "pos", "abs", "invert"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Array:
        original = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.trace.twin_of(original)(*inputs, **options)

    def __array_function__(
        self, function: object, types: object, args: Sequence[object], kwargs: dict[str, object]
    ) -> CallersArray:
        return self.trace.twin_of(function)(*args, **kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: object, *args: object, **kwargs: object) -> Array:
        return self.trace.twin_of(kernel)(*args, **kwargs)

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


class TracedNumber(Symbol):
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
    def real(self) -> CallersArray:
        return self.through(_REAL)

    @property
    def imag(self) -> CallersArray:
        return self.through(_IMAG)

    def conjugate(self) -> CallersArray:
        return self.through(_CONJUGATE)

    conj = conjugate

    def operate(self, name: str, *operands: object, in_place: bool = False) -> Array:
        return self._derived(getattr(operator, f"__{name}__"), operands)

    def through(self, function: Callable[..., object]) -> Array:
        """``function(self)``, evaluated before each launch."""
        return self._derived(function, [self])

    def _derived(self, function: Callable[..., object], operands: Sequence[object]) -> Array:
        trace = self.trace
        if not all(
            issubclass(type(operand), TracedNumber | int | float | complex | np.generic) for operand in operands
        ):
            return NotImplemented
        return TracedNumber(trace, trace.derived(function, *(slot_of(trace, operand) for operand in operands)))

    def __copy__(self, memo: object = None) -> "TracedNumber":
        return self

    __deepcopy__ = __copy__


_REAL, _IMAG, _CONJUGATE = operator.attrgetter("real"), operator.attrgetter("imag"), operator.methodcaller("conjugate")


def checked(trace: Trace, value: object, name: str = "an operand") -> UsersObject:
    """Return a symbol of this trace or a constant, and refuse anything else."""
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


def has_symbols(arguments: object) -> bool:
    """Whether there is one in these nested tuples, lists and dicts."""
    return any(isinstance(leaf, Symbol) for leaf in leaves_of(arguments))


def slot_of(trace: Trace, number: object) -> int:
    return int(checked(trace, number).slot) if isinstance(number, TracedNumber) else trace.constant(number)
