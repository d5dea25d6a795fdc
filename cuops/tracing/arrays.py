"""What a function is given while it is traced, in place of its arrays."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType
from cuops.functions import copies, parts
from cuops.graph.expression import Expression
from cuops.graph.nodes import Formula, Fresh, Input, Node
from cuops.kernels import Functor, functors
from cuops.layout import Layout, Shape
from cuops.runtime.arguments import Value, describe
from cuops.runtime.overlap import Alias, homes_of
from cuops.tracing import library_casts, views
from cuops.tracing.origins import UsersObject
from cuops.tracing.storage import Storage
from cuops.tracing.symbols import OPERATOR_FUNCTIONS, Symbol, TracedNumber, checked
from cuops.tracing.trace import Trace

_FROM_PARTS = Functor("FromParts", ("functors/parts.cuh",))
# An argument, and the offset of its first element in its storage.
_Origin: TypeAlias = tuple[Value, int]


def _method(name: str) -> Callable[..., Array]:
    """A method that is one of NumPy's functions too."""
    return lambda self, *args, **kwargs: self.trace.twin_named(name)(self, *args, **kwargs)


def _view_method(name: str) -> Callable[..., CallersArray]:
    """A method that never copies is the library's own, on a phantom."""

    def method(self: "Traced", *args: object, **kwargs: object) -> CallersArray:
        self.trace.has_shown_a_shape |= name == "squeeze"
        return self.viewed(operator.methodcaller(name, *args, **kwargs), self.trace.library)

    return method


class Traced(Symbol):
    """What stands in for an array."""

    # Whether NumPy would give a number here, which ``+=`` does not change.
    _is_scalar = False
    _layout: Layout

    @abstractmethod
    def read(self) -> Node: ...

    @abstractmethod
    def write(self, node: Node) -> None:
        """The node has this array's dtype, and broadcasts to its shape."""

    @abstractmethod
    def at(self, layout: Layout) -> "Traced":
        """Another view of the same memory."""

    @property
    def _shape(self) -> Shape:
        return self._layout.shape

    @property
    def _class(self) -> type:
        return self.dtype.type if self._is_scalar else self._trace.array_class

    def operate(self, name: str, *operands: object, in_place: bool = False) -> Array:
        out = [self] if in_place and not self._is_scalar else []
        return self.trace.twin_named(OPERATOR_FUNCTIONS[name])(*operands, *out)

    sum, prod, mean, var, std, any, all = map(_method, ("sum", "prod", "mean", "var", "std", "any", "all"))
    max, min, argmax, argmin, argsort = map(_method, ("max", "min", "argmax", "argmin", "argsort"))
    cumsum, cumprod, clip, round, dot, take = map(_method, ("cumsum", "cumprod", "clip", "round", "dot", "take"))
    repeat, __divmod__ = _method("repeat"), _method("divmod")

    choose, searchsorted = _method("choose"), _method("searchsorted")

    def sort(self, *args: object, **kwargs: object) -> None:
        self.write(self.trace.twin_named("sort")(self, *args, **kwargs).read())

    def expression(self, name: str = "a value") -> Expression:
        """What it holds now. Unlike the array, that value stays as it is after a write."""
        return Expression(self.trace.graph, self.read(), name)

    def described(self, name: str, slot: int = -1) -> Value:
        return Value(self.dtype, self._shape, self._layout.strides, name=name, slot=slot)

    def viewed(self, take: Callable[[Array], Array], library: ModuleType = np) -> "Traced":
        """`take` gives a view of an array of that library. It must never copy."""
        phantom = views.phantom_of(self._layout, library)
        return self.standing_for(take(phantom), phantom)

    def standing_for(self, view: Array, phantom: Array) -> "Traced":
        """Return the stand-in for a view of this array's phantom."""
        self.trace.note_line()
        if view is phantom and not self._is_scalar:
            return self
        return self._as_array(view.shape).at(views.layout_of(view, self._layout))

    def _as_array(self, shape: Shape) -> "Traced":
        """NumPy makes a new array of a number before it takes a view of that shape."""
        if self._is_scalar and not shape:
            self.trace.leave_to_library("NumPy may give a number or an array")
        return self.copied() if self._is_scalar else self

    def copied(self, *, in_c_order: bool = False) -> "Stored":
        layout = Layout.dense(self._shape, self.dtype.itemsize) if in_c_order else None
        return new_array(self.trace, self.trace.graph.copy(self.read(), layout=layout))

    def arranged(self, axes: Sequence[int], dtype: DType | None = None) -> "Stored":
        """Return a copy whose axes lie in that order, slowest first."""
        self.trace.note_line()
        wanted = self.dtype if dtype is None else dtype
        layout = Layout.dense(self._shape, wanted.itemsize, axes)
        return new_array(self.trace, library_casts.cast(self.trace, self.expression(), wanted, layout))

    def converted(self, dtype: object, order: str, *, copy: bool = True) -> "Traced":
        """Return an array of that dtype and order. Unless `copy`, it is this one if that will do."""
        wanted = dtypes.supported(dtype, "dtype")
        if not copy and wanted == self.dtype and views.is_in_order(self._layout, self.itemsize, order):
            return self
        return self.arranged(views.axes_of_copy(self._layout, self.itemsize, order), wanted)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def real(self) -> "Traced":
        return self._part(parts.real) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: object) -> None:
        self.real[...] = value

    @property
    def imag(self) -> "Traced":
        if self.dtype.kind != "c":
            self.trace.leave_to_library("the imaginary part of a real array is a new array")
        return self._part(parts.imag)

    @imag.setter
    def imag(self, value: object) -> None:
        self.imag[...] = value

    def _part(self, take: Callable[["Traced"], "Traced"]) -> "Traced":
        return as_scalar(take(self)) if self._is_scalar else Part(self, take)

    def conjugate(self) -> CallersArray:
        if self.dtype.kind != "c":
            return self
        conjugate = parts.conj(self)
        return as_scalar(conjugate) if self.trace.has_scalars else conjugate.copy()

    conj = conjugate

    def astype(
        self, dtype: object, order: str = "K", casting: Casting | None = None, subok: object = None, copy: bool = True
    ) -> CallersArray:
        wanted = dtypes.supported(dtype, "astype: dtype")
        if casting is not None:
            dtypes.check_casting(casting)
            if not dtypes.can_cast(self.dtype, wanted, casting):
                raise TypeError(f"astype: cannot cast from {self.dtype} to {wanted} with casting={casting!r}")
        if not self.trace.has_scalars and (casting, subok) != (None, None):
            self.trace.leave_to_library("CuPy takes neither casting nor subok")
        result = self.converted(wanted, views.order_letter(order, "CFAK", "K"), copy=copy)
        return as_scalar(result) if self._is_scalar else result

    def copy(self, order: str = "C") -> "Traced":
        return self if self._is_scalar else self.converted(self.dtype, views.order_letter(order, "CFAK", "C"))

    def __copy__(self, memo: object = None) -> "Traced":
        return self.copy("K")

    __deepcopy__ = __copy__

    def fill(self, value: object) -> None:
        copies.fill(self, value)

    transpose, swapaxes, squeeze, diagonal = map(_view_method, ("transpose", "swapaxes", "squeeze", "diagonal"))
    T, mT = property(transpose), property(_method("matrix_transpose"))

    def view(self, dtype: DTypeLike | None = None) -> "Traced":
        if not (dtype is None or dtype is self.trace.array_class or np.dtype(dtype) == self.dtype):
            self.trace.refuse("a view of another dtype or class cannot be fused", "take it outside")
        return self._as_array(self._shape).at(self._layout)

    def reshape(self, *extents: UsersObject, order: str = "C", copy: bool | None = None) -> "Traced":
        shape = np.broadcast_to(False, self.shape).reshape(*extents).shape
        axes = views.axes_of_copy(self._layout, self.itemsize, views.order_letter(order, "CFA", "C"))
        if order in ("F", "f") or axes != sorted(axes):
            reshaped: Traced = self.T.reshape(shape[::-1], copy=copy).T
            return reshaped
        layout = None if copy else views.reshaped(self._layout, shape)
        if layout is None and copy is False:
            raise ValueError(f"copy is False, but this array has no view of shape {shape}")
        return self.copied(in_c_order=True).reshape(shape) if layout is None else self._as_array(shape).at(layout)

    def ravel(self, order: str = "C") -> "Traced":
        walked = self._walked(order)
        has_gaps = not views.is_in_c_order(walked._layout, self.itemsize)
        if has_gaps and not self.trace.has_scalars and views.reshaped(walked._layout, (self.size,)):
            self.trace.leave_to_library("CuPy's releases differ in whether they copy here")
        return walked.reshape(-1, copy=has_gaps or None)

    def flatten(self, order: str = "C") -> "Traced":
        return self._walked(order).reshape(-1, copy=True)

    def _walked(self, order: str) -> "Traced":
        """Return a transpose whose elements are in C order as this array's are in `order`."""
        letter = views.order_letter(order, "CFAK", "C")
        if letter == "K" and 0 in self._layout.squeezed().strides:
            self.trace.leave_to_library("the library chooses the order of a broadcast array's elements")
        return (
            self.at(self._layout.along(views.axes_of_copy(self._layout, self.itemsize, letter))) if self.ndim else self
        )

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: object) -> "Traced":
        return self.trace.twin_named("getitem")(self, index)  # type: ignore[no-any-return]

    def __setitem__(self, index: object, value: object) -> None:
        self.trace.twin_named("setitem")(self, index, value)

    def is_same_view(self, other: object) -> bool:
        return other is self

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name not in ("real", "imag"):
            self.trace.refuse(f"{name!r} of an array cannot be set in a fused function", "make a view instead")
        object.__setattr__(self, name, value)


class Stored(Traced):
    """A view of a storage."""

    # An element that was read as a number keeps where it came from, as ``out=x[0]`` writes there.
    _source: Traced | None = None
    # A reduction's result keeps its node, and how to take it again for an `out` of some dtype.
    _retaken: tuple[Node, Callable[[DType], Sequence[Node]]] | None = None

    def __init__(
        self, trace: Trace, storage: Storage, dtype: DType, layout: Layout, argument: _Origin | None = None
    ) -> None:
        super().__init__(trace)
        self._storage, self._dtype, self._layout, self._argument = storage, dtype, layout, argument

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def storage(self) -> Storage:
        return self._storage

    @property
    def argument(self) -> Value | None:
        """This view of the argument that it was taken of, if any."""
        if self._argument is None:
            return None
        value, start = self._argument
        return value.viewed(self._shape, self._layout.strides, self._layout.offset - start)

    def read(self) -> Node:
        if self._argument and (self._trace.program.written or not self._is_whole_argument()):
            self._trace.reads_then_writes = False
        return self._storage.read(self._dtype, self._layout)

    def write(self, node: Node) -> None:
        if self._source is not None:
            self._source.write(node)
        self.note_written()
        if math.prod(self._shape):
            self._storage.write(self._layout, node)

    def note_written(self, *, in_part: bool = False) -> None:
        if self._argument:
            self.trace.program.written[self._argument[0].slot] = False
            self.trace.reads_then_writes &= self._is_whole_argument() and not in_part

    def retaken(self, dtype: DType) -> Node | None:
        """If it is a reduction's result, that reduction as it would be with an `out` of `dtype`."""
        return self._retaken[1](dtype)[0] if self._retaken and self._retaken[0] is self.read() else None

    def at(self, layout: Layout) -> "Stored":
        return Stored(self.trace, self._storage, self._dtype, layout, self._argument)

    def is_same_view(self, other: object) -> bool:
        is_alike = isinstance(other, Stored) and (other._storage, other._dtype) == (self._storage, self._dtype)
        return is_alike and other._layout.over(other._shape) == self._layout.over(self._shape)  # type: ignore[attr-defined]

    def _is_whole_argument(self) -> bool:
        assert self._argument
        value, start = self._argument
        return self._layout.over(self._shape) == Layout(value.shape, value.spread(len(value.shape)), start)


class Part(Traced):
    """The real or imaginary part of an array. It is a view, as in NumPy and CuPy."""

    def __init__(self, whole: Traced, take: Callable[[Traced], Traced]) -> None:
        super().__init__(whole.trace)
        self._whole, self._take, self._layout = whole, take, whole._layout

    @property
    def dtype(self) -> DType:
        return dtypes.real_part(self._whole.dtype)

    def read(self) -> Node:
        return self._take(self._whole).read()

    def write(self, node: Node) -> None:
        whole = self._whole
        if whole.dtype.kind != "c":
            raise TypeError(f"an array of {whole.dtype} has no imaginary part to set")
        both = [node if take is self._take else take(whole).read() for take in (parts.real, parts.imag)]
        whole.write(self.trace.graph.map(Formula(_FROM_PARTS, (self.dtype,) * 2, whole.dtype), both, self._shape))

    def at(self, layout: Layout) -> "Part":
        return Part(self._whole.at(layout), self._take)

    def is_same_view(self, other: object) -> bool:
        return isinstance(other, Part) and other._take is self._take and self._whole.is_same_view(other._whole)


def stand_ins_for(trace: Trace, values: Sequence[Value], aliases: Iterable[Alias]) -> list[Symbol]:
    """Return stand-ins for a call's arguments. Arrays that are aliases of each other become views of one buffer."""
    homes = homes_of((value.slot for value in values), aliases)
    storages = {value.slot: Storage(trace.graph, Input(value), is_argument=True) for value in values if value.is_array}

    def stand_in(value: Value) -> Symbol:
        if value.strides is None:
            return TracedNumber(trace, value.slot)
        home, offset = homes[value.slot]
        return Stored(trace, storages[home], value.dtype, Layout(value.shape, value.strides, offset), (value, offset))

    return [stand_in(value) for value in values]


def new_array(trace: Trace, node: Node) -> Stored:
    """The node is not in the memory of another array."""
    return Stored(trace, Storage(trace.graph, node.base), node.dtype, node.layout)


def empty_array(trace: Trace, shape: Shape, dtype: DType, axes: Sequence[int] | None = None) -> Stored:
    """Its axes lie in that order, slowest first, or else in C order."""
    trace.note_line()
    return new_array(trace, trace.graph.add(Fresh(dtype, Layout.dense(shape, dtype.itemsize, axes))))


def multiply_add(x: Traced, factor: Traced, term: Traced) -> Stored:
    """Return ``x * factor + term`` in the dtype of `x`, rounded once."""
    return new_array(x.trace, x.expression().apply(functors.MULTIPLY_ADD, factor.expression(), term.expression()).node)


def as_scalar(result: object) -> CallersArray:
    """A new result as NumPy's own functions give it, which is a number if it has no axes."""
    if isinstance(result, Stored) and not result._shape and result.trace.has_scalars:
        result._is_scalar = True
    return result


def as_symbol(trace: Trace, value: object) -> Symbol:
    value = checked(trace, value)
    if isinstance(value, Symbol):
        return value
    describe("an operand", value)
    return TracedNumber(trace, trace.constant(value))


def as_array(trace: Trace, value: object) -> Traced:
    symbol = as_symbol(trace, value)
    array: Traced = symbol if isinstance(symbol, Traced) else copies.copy(symbol)
    return array


def trace_among(values: Iterable[object]) -> Trace:
    """Return the trace of the first stand-in."""
    for value in values:
        if isinstance(value, Symbol):
            return value.trace
    raise TypeError("the function's operands must be arrays, and not only its options")


def as_arrays(*values: object) -> list[Traced]:
    """One of the values is a stand-in. The libraries have rules of their own for numbers in the place of arrays."""
    trace = trace_among(values)
    if not all(isinstance(value, Traced) for value in values):
        trace.leave_to_library("an operand is no array")
    return [as_array(trace, value) for value in values]
