"""A call that takes more than a map: its kernels in order, and the arrays between them. No device is involved."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from cuops import dtypes, layout, scalars
from cuops.dtypes import Casting, DType
from cuops.kernels import Functor, Kernel
from cuops.kernels.access import COUNTER, counter_at
from cuops.kernels.view import UNUSED
from cuops.layout import Layout, Shape
from cuops.problems.maps import Loop, MapLayout, check_out, lay_out, map_call
from cuops.problems.roles import KernelCall
from cuops.runtime.arguments import Value
from cuops.runtime.steps import Encoded, Extra, HostStep, KernelStep, NewArray, Steps, multiply
from cuops.scalars import Encoder

KernelMap: TypeAlias = Mapping[str, type[Kernel]]
COPY_FUNCTOR = Functor("Copy", ("functors/copy.cuh",))


class Program(Steps):
    """`out`, if the call takes one, is its last argument."""

    def __init__(
        self, name: str, kernel_map: KernelMap, arguments: Sequence[Value | None], out: Value | None = None
    ) -> None:
        super().__init__(arguments)
        self.name, self.out, self.given = name, out, arguments
        self._kernel_map = kernel_map
        self._bound_for_out: Value | None = None

    def copied(self) -> "Program":
        """Steps that are added to the copy leave this program as it is."""
        other = copy.copy(self)
        other.extras, other.steps, other.written = self.extras.copy(), self.steps.copy(), self.written.copy()
        return other

    def part(self, name: str, kernel_map: KernelMap, given: Sequence[Value | None]) -> "Program":
        """The program of one primitive among others. It has its own results, but shares these steps and classes."""
        part, ours = copy.copy(self), self._kernel_map
        replaced = {
            role: ours[role] for role, kernel in kernel_map.items() if issubclass(ours.get(role, Kernel), kernel)
        }
        part.name, part._kernel_map, part.given, part.results = name, {**kernel_map, **replaced}, given, ()
        part.out = None
        return part

    def new(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Value:
        """`order` lists the axes, slowest first."""
        array = NewArray.in_order(shape, dtype, order)
        return Value(dtype, shape, array.strides, name="result", slot=self.add_extra(array))

    def constant(self, number: complex, dtype: DType) -> Value:
        return Value(dtype, name="constant", slot=self.add_extra(scalars.encoder(dtype, "a constant")(number)))

    def counter(self, view: Layout) -> Value:
        """A view of 0, 1, 2 and so on."""
        return Value(COUNTER, view.shape, view.strides, name="index", slot=self.add_extra(counter_at(view.offset)))

    def number(self, value: Value, dtype: DType) -> Value:
        """A scalar argument as a real number of `dtype`."""
        if value.is_array or dtypes.kind_of(value.type) == "c":
            given = "an array" if value.is_array else dtypes.type_name(value.type)
            raise TypeError(f"{value.name} must be a real number, not {given}")
        return self.encoded(value, dtype, scalars.encoder(dtype, value.name))

    def encoded(self, value: Value, dtype: DType, encode: Encoder) -> Value:
        return Value(dtype, name=value.name, slot=self.add_extra(Encoded(value.slot, encode)))

    def operand(self, value: Value, dtype: DType) -> Value:
        """An array as it is, or a scalar as a number of `dtype`."""
        return value if value.is_array else self.number(value, dtype)

    def destination(self, shape: Shape, dtype: DType, order: Sequence[int], casting: Casting = "same_kind") -> Value:
        """Where the call's one result goes: a new array, `out`, or an array that is then copied to `out`."""
        out = self.out
        if out:
            check_out(out, shape, dtype, casting)
            self.written[out.slot] = False
            self.results = (out,)
            if out.dtype == dtype and out.is_dense(order):
                return out
        new = self.new(shape, dtype, order)
        self._bound_for_out, self.results = new if out else None, self.results or (new,)
        return new

    def add(self, call: KernelCall, *, main: bool = False) -> None:
        """Add a step, as in ``program.add(roles.gather(problem, table=table, ids=ids, out=out))``."""
        kernel_class: Callable[..., Kernel] = self._kernel_map[call.role]
        operands = (value or Value(dtypes.BOOL, name="unused", slot=self.add_extra(UNUSED)) for value in call.slots)
        self.steps.append(KernelStep(kernel_class(call.problem), tuple(operands), main))

    def map(
        self, functor: Functor, inputs: Sequence[Value], outs: Sequence[Value], dtype: DType, *, main: bool = False
    ) -> None:
        """A map whose inputs and results all pass through `dtype`. The outs give the shape."""
        laid_out = lay_out(Loop(functor, (dtype,) * len(inputs), (dtype,) * len(outs)), inputs, None, outs, "unsafe")
        self.add_map(laid_out, [*inputs, *outs], main=main)

    def add_map(self, laid_out: MapLayout, operands: Sequence[Value], *, main: bool = False) -> None:
        if laid_out.problem:
            moved = [
                dataclasses.replace(value, offset=value.offset + shift) if shift else value
                for value, shift in zip(operands, laid_out.shifts, strict=True)
            ]
            count = len(laid_out.problem.sources)
            self.add(map_call(laid_out.problem, moved[:count], moved[count:]), main=main)

    def multiply(self, left: Value, right: Value, out: Value, transposed: tuple[bool, bool]) -> None:
        """The back end's matrix product of two whole arrays, each perhaps transposed first."""
        self.steps.append(HostStep("a matrix product", functools.partial(multiply, transposed), (left, right, out)))

    def copy(self, source: Value, destination: Value) -> Value:
        self.map(COPY_FUNCTOR, [source], [destination], destination.dtype)
        return destination

    def fill(self, destination: Value, number: float) -> Value:
        return self.copy(self.constant(number, destination.dtype), destination)

    def merged(self, value: Value, *ranks: int, contiguous: bool = False) -> Value:
        """As `Value.merged`, from a copy if need be. With `contiguous`, the last axis has no gaps."""
        found = value.merged(*ranks)
        if found is None or (contiguous and found.strides and found.strides[-1] != value.dtype.itemsize):
            return self.merged(self.copy(value, self.new(value.shape, value.dtype)), *ranks)
        return found

    def dense(self, value: Value, dtype: DType | None = None, *, aligned: bool = True) -> Value:
        """Return the value if it lies in C order with no gaps and is of `dtype`, and else a copy that does.

        Unless `aligned`, only its elements need be aligned, and not its lines.
        """
        dtype = value.dtype if dtype is None else dtype
        is_dense = (value if aligned else dataclasses.replace(value, phase=value.phase % dtype.itemsize)).is_dense()
        return value if value.dtype == dtype and is_dense else self.copy(value, self.new(value.shape, dtype))

    def laid_out_as(self, value: Value, like: Value) -> Value:
        """`like` is dense."""
        order = layout.memory_order([like.spread(len(like.shape))], len(like.shape))
        return value if value.is_dense(order) else self.copy(value, self.new(like.shape, like.dtype, order))

    def finish(self) -> None:
        if self._bound_for_out and self.out:
            self.copy(self._bound_for_out, self.out)

    def add_extra(self, extra: Extra) -> int:
        self.extras.append(extra)
        return len(self.arguments) + len(self.extras) - 1


def require_array(value: Value, kinds: str = "biuf", rank: int | None = None) -> None:
    """Raise unless it is an array of one of NumPy's `kinds`, with `rank` axes."""
    if not value.is_array:
        raise TypeError(f"{value.name} must be an array, not a scalar")
    if dtypes.kind_of(value.type) not in kinds:
        wanted = {"iu": "an integer", "f": "a float", "biuf": "a real"}[kinds]
        raise TypeError(f"{value.name} must have {wanted} dtype, not {value.dtype}")
    if rank is not None and len(value.shape) != rank:
        raise ValueError(
            f"{value.name} must have {rank} {'axis' if rank == 1 else 'axes'}, but has shape {value.shape}"
        )


def float_for(dtype: DType) -> DType:
    """The dtype of a result that cannot be a whole number."""
    return dtype if dtypes.kind_of(dtype) in "fc" else dtypes.FLOAT64
