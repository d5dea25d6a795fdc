"""What the program holds in place of a differentiated array or number."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from cuops.backends import Array
from cuops.grad import calls, dispatch, primitives
from cuops.grad.maps import mapped
from cuops.grad.memory import is_array, library_of, whole
from cuops.grad.stores import as_array, item, moved, store, view
from cuops.grad.tape import Active, Function, Ref, apply, is_active, plain, unchanged
from cuops.primitives.primitive import AnyPrimitive, StandIn
from cuops.tracing.origins import UsersObject

_DESCRIPTIONS = {"dtype", "ndim", "size", "strides", "itemsize", "nbytes", "device", "flags", "__array_namespace__"}
_AS_FUNCTIONS = (
    "all any argmax argmin argsort argpartition nonzero searchsorted round sum mean prod max min var std cumsum cumprod"
    " clip dot trace take repeat ravel squeeze swapaxes diagonal put ptp"
)


class Differentiated(Active, StandIn):
    """It passes for the array or the number that it stands for, but gives its elements to no other code.

    Once its call has ended, it is that value in all but its class.
    """

    __slots__ = ()
    __array_priority__ = 1000

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._elements)

    def _leaving(self, how: str) -> UsersObject:
        if is_active(self):
            self._ref.buffer.tape.refuse(f"{how} would lose the gradient of a differentiated value")
        return self._elements

    def __getattr__(self, name: str) -> UsersObject:
        if name in _DESCRIPTIONS or not hasattr(self._elements, name):
            return getattr(self._elements if hasattr(self._elements, "dtype") else np.asarray(self._elements)[()], name)
        if name == "base" and is_active(self):
            return None if self._elements is self._memory else self._over_memory()
        # NumPy asks for these before `__array__`.
        if name in ("__array_interface__", "__array_struct__"):
            raise AttributeError(name)
        return getattr(self._leaving(f"`{name}`"), name)

    def _over_memory(self) -> Array:
        return Differentiated(self._memory, self._memory, Ref(self._ref.buffer, whole(self._memory)))

    def __array__(self, *args: UsersObject, **kwargs: UsersObject) -> Array:
        return np.asarray(self._leaving("compiled code, or a conversion that cuops cannot see,"), *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: object, **kwargs: object) -> Array:
        return calls.call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Function, /, *args: object, **kwargs: object) -> Array:
        return calls.call(kernel, *args, **kwargs)

    def __array_function__(self, function: Function, types: object, args: UsersObject, kwargs: UsersObject) -> Array:
        return calls.call(function, *args, **kwargs)

    def bind(self, primitive: AnyPrimitive, options: object, operands: Sequence[Array], out: Array) -> Array:
        if not (active := list(filter(is_active, (*operands, out)))):
            return primitive.call(options, *map(plain, (*operands, out)))
        if (result := primitives.called(primitive, options, operands, out)) is NotImplemented:
            active[0]._ref.buffer.tape.refuse(
                f"cuops has no rule for the gradient of {primitive.name} with these options"
            )
        return result

    def __float__(self) -> float:
        return float(self._leaving("making it a Python number, as `float` and `math` do,"))

    def __complex__(self) -> complex:
        return complex(self._leaving("making it a Python number, as `complex` and `cmath` do,"))

    def __hash__(self) -> int:
        hash(self._elements)
        return hash(self._leaving("using it as a key"))

    def __reduce_ex__(self, protocol: SupportsIndex) -> UsersObject:
        return self._leaving("pickling").__reduce_ex__(protocol)

    def __len__(self) -> int:
        return len(self._elements)

    def __iter__(self) -> Iterator[Array]:
        iter(self._elements)
        return (self[position] for position in range(len(self._elements)))

    def __getitem__(self, index: UsersObject) -> Array:
        return item(self, index) if is_active(self) else self._elements[index]

    def __setitem__(self, index: object, value: Array) -> None:
        store(self, index, value)

    def __divmod__(self: Array, other: Array) -> Array:
        return self // other, self % other

    def __rdivmod__(self: Array, other: Array) -> Array:
        return other // self, other % self

    def compress(self, condition: Array, axis: int | None = None) -> Array:
        return self.take(np.flatnonzero(plain(condition)), axis)

    def __array_wrap__(self, array: Array, *_: Array) -> Array:
        return array

    def __copy__(self, memo: object = None) -> Array:
        return self.copy("K")

    __deepcopy__ = __copy__

    @property
    def shape(self) -> tuple[int, ...]:
        return self._ref.region.shape

    @shape.setter
    def shape(self, shape: object) -> None:
        reshaped = view(lambda x: x.reshape(shape), self)
        if reshaped is None:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy")
        self._elements, self._ref = reshaped._elements, reshaped._ref

    real, imag = property(np.real), property(np.imag)
    T = property(lambda self: np.transpose(self) if self.ndim else self)
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    @property
    def flat(self) -> Array:
        return self.reshape(-1) if self.flags.c_contiguous else self._leaving("`flat` of a strided array").flat

    def reshape(self, *shape: object, **options: object) -> Array:
        return calls.call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: object) -> Array:
        return calls.call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Array:
        return self.ravel(order).copy()

    def copy(self, order: str = "C") -> Array:
        return apply(lambda x: x.copy(order) if is_array(x) else x, (self,), unchanged)

    def astype(self, dtype: DTypeLike, order: str = "K", *, copy: bool = True, **options: object) -> Array:
        if not copy and self.dtype == dtype and order == "K":
            return self
        return apply(
            lambda x: np.asanyarray(x)[()].astype(dtype) if not is_array(x) else x.astype(dtype, order, **options),
            (self,),
            unchanged,
        )

    def view(self, *args: object, **kwargs: object) -> Array:
        found = view(lambda x: x.view(*args, **kwargs), self) if is_active(self) else None
        return self._leaving("a view of another class").view(*args, **kwargs) if found is None else found

    def conjugate(self) -> Array:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def fill(self, value: Array) -> None:
        store(self, ..., value)

    def sort(self, axis: int = -1, **options: object) -> None:
        store(self, ..., np.sort(self, axis))

    def partition(self, kth: int, axis: int = -1) -> None:
        store(self, ..., np.partition(self, kth, axis))

    def item(self, *index: UsersObject) -> Array:
        as_array(plain(self)).item(*index)  # It checks the index.
        array = as_array(self)
        index = index[0] if len(index) == 1 and type(index[0]) is tuple else index or (0,)
        element = array.ravel()[index] if len(index) == 1 else array[index]
        return apply(lambda x: x.item(), (element,), unchanged)

    def tolist(self) -> Array:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def get(self) -> Array:
        return moved(self, np) if library_of(self) is not np else plain(self).get()


def _operators(name: str) -> dict[str, Function]:
    def forward(self: Differentiated, other: Array) -> Array:
        return (
            dispatch.arithmetic(name, self, other) if dispatch.is_operand(other) else _with_foreign(name, self, other)
        )

    def reflected(self: Differentiated, other: Array) -> Array:
        return dispatch.arithmetic(name, other, self) if dispatch.is_operand(other) else NotImplemented

    def in_place(self: Differentiated, other: Array) -> Array:
        if not (is_array(self._elements) and dispatch.is_operand(other)):
            return NotImplemented
        dispatch.in_place(name, self, other)
        return self

    if name in dispatch.FREE and name != "floordiv":
        return {f"__{name}__": lambda self, other: dispatch.arithmetic(name, self, other)}
    return {f"__{name}__": forward, f"__r{name}__": reflected, f"__i{name}__": in_place}


def _with_foreign(name: str, self: Differentiated, other: Array) -> Array:
    return NotImplemented if is_active(self) else getattr(operator, name)(self._elements, other)


def _unary(name: str) -> Function:
    return lambda self: mapped(name, getattr(operator, name), (self,))


def _as_function(name: str) -> Function:
    return lambda self, *args, **kwargs: calls.call(getattr(np, name), self, *args, **kwargs)


def _free(function: Callable[..., object]) -> Function:
    return lambda self, *args: function(plain(self), *map(plain, args))


_MEMBERS = {name: method for operation in dispatch.OPERATORS for name, method in _operators(operation).items()}
_MEMBERS |= {f"__{name}__": _unary(name) for name in ("neg", "pos", "abs")}
_MEMBERS |= {name: _as_function(name) for name in _AS_FUNCTIONS.split()}
_MEMBERS |= {f"__{function.__name__}__": _free(function) for function in (bool, int, round, repr, str, format)}
_MEMBERS["__contains__"] = _free(operator.contains)
for _name, _member in _MEMBERS.items():
    setattr(Differentiated, _name, _member)
