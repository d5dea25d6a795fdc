"""An overload is one function at one line of the source, for arguments of given types. It is worked out once."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from cuops import dtypes
from cuops.backends import Array
from cuops.bytecode.editing import call_with_keywords
from cuops.graph.nodes import Map, SourceLine, needed_for
from cuops.jit.answers import Use, check_cast, function_for
from cuops.jit.twins import CHOSEN, assigned, is_cuops
from cuops.jit.values import InternedType, array_type, axis_order, dense_type
from cuops.layout import PHASES, Layout
from cuops.primitives.primitive import Kind
from cuops.runtime.arguments import Value, describe
from cuops.runtime.overlap import Alias
from cuops.schedule.terms import instructions_in
from cuops.tracing.arrays import Part, Stored, Traced, new_array, stand_ins_for
from cuops.tracing.origins import UsersObject
from cuops.tracing.record import Recording
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import Trace, UnfusableError
from cuops.tracing.twins import Twin

# From this size, NumPy writes an operator's result over an operand that nothing else refers to.
_REUSED_BYTES = 256 << 10


class Overload:
    """`arguments` has the constants, and a type or a sample for each operand. The last of them have `keywords`."""

    def __init__(
        self,
        line: SourceLine,
        twin: Twin,
        arguments: Sequence[object],
        keywords: Sequence[str],
        operands: Sequence[int],
        described: Sequence[Hashable],
    ) -> None:
        self._identity = twin, keywords, described
        self.line, self.twin, self.operands = line, twin, operands
        self._arguments, self._keywords, self._function = arguments, keywords, twin.function
        self._arrays = arrays = [argument for argument in arguments if isinstance(argument, InternedType)]
        _check_arrays(arrays)
        self.backend = arrays[0].backend
        _, symbols = traced_arguments([arguments[slot] for slot in operands], self.backend.library.ndarray)
        try:
            result = self._called(twin.function, symbols)
        except Exception:
            raise UnfusableError("cuops has no kernel for these arguments") from None
        if not isinstance(result, Traced) or not result.size:
            raise UnfusableError("its result is no array with elements")
        self.is_view = isinstance(result, Part) or _storage_of(result) is _storage_of(symbols[0])
        self.gives_a_scalar = result._is_scalar and not is_cuops(twin)
        self.type = self._type_of(result, arrays[0])
        count = len(arguments) - len(keywords)
        self._function = function_for(
            twin, Use(arguments[:count], dict(zip(keywords, arguments[count:], strict=True)), operands, result.dtype)
        )
        self._check_against_the_library(arrays[0])
        self.is_small = not any(array.is_worth_recording for array in (self.type, *arrays))
        # The instructions are counted for one element.
        self.instructions = sum(instructions_in(node) for node in needed_for([result.read()]) if isinstance(node, Map))
        # Each operand that NumPy may write the result over has its position here, with the overload for that case.
        self.reusing: list[tuple[int, Overload]] = []
        # On the fast path, a call needs no check but its types: the result is a new array that is worth recording.
        self.takes_fast_path = not (self.is_view or self.gives_a_scalar or self.is_small)
        # How many batches that end with it were planned.
        self.batches = 0

    def allow_reuse(self, slots: Sequence[int]) -> None:
        """NumPy may write the result over the operands in these slots, which shows in its memory order."""
        result = self.type
        for slot in slots if result.gpu is None and result.nbytes >= _REUSED_BYTES else ():
            operand = self._arguments[slot]
            alike = all(array.shape in ((), result.shape) for array in self._arrays)
            if (
                isinstance(operand, InternedType)
                and alike
                and (operand.shape, operand.dtype) == (result.shape, result.dtype)
            ):
                other = object.__new__(Overload)
                vars(other).update(vars(self), type=operand, reusing=[])
                self.reusing.append((self.operands.index(slot), other))
        if all(_lie_alike(overload.type.layout, result.layout) for _, overload in self.reusing):
            self.reusing = []
        self.takes_fast_path &= not self.reusing

    def does_the_same(self, other: "Overload") -> bool:
        return self._identity == other._identity

    def traced(self, operands: Sequence[Symbol]) -> Traced:
        operands[0].trace.graph.line = self.line
        result: Traced = self._called(self._function, operands)
        is_half = dtypes.computed(result.dtype) != result.dtype
        if self.is_view or not (is_half or not _lie_alike(result._layout, self.type.layout)):
            return result
        return new_array(result.trace, result.trace.graph.copy(result.read(), layout=self.type.layout, rounds=True))

    def by_the_library(self, operands: Sequence[object]) -> Array:
        return self._called(self.twin.original or self.twin.function, operands)

    def evaluated(self, operands: Sequence[object]) -> Array:
        """Compute the result with the library, and lay it out as its type promised."""
        result = self.by_the_library(operands)
        if self.is_view or (result.strides == self.type.strides and not self.gives_a_scalar):
            return result
        is_alike = not self.gives_a_scalar and _lie_alike(Layout(result.shape, result.strides), self.type.layout)
        return result if is_alike else assigned(result, self.type)

    def _called(self, function: Callable[..., UsersObject], operands: Sequence[object]) -> UsersObject:
        arguments = list(self._arguments)
        for slot, operand in zip(self.operands, operands, strict=True):
            arguments[slot] = operand
        return call_with_keywords(function, self._keywords, *arguments)

    def _type_of(self, result: Traced, first: InternedType) -> InternedType:
        """The trace gives the shape and the dtype. The memory order is the library's, so it must be a known one."""
        shape, strides, offset = result._layout
        kind, on_gpu, order = self.twin.kind, first.gpu is not None, axis_order(result._layout)
        if self.is_view:
            # Which reshapes copy is the library's decision.
            may_copy = self.twin.name in ("reshape", "ravel") and not first.is_in_c_order
            # The imaginary part of a real array is a new one.
            has_no_parts = isinstance(result, Part) and first.dtype.kind != "c"
            if may_copy or has_no_parts or kind not in (Kind.VIEW, Kind.CONVERSION) or not (shape or on_gpu):
                raise UnfusableError("it may give a view or a copy")
            return array_type(shape, strides, result.dtype, (first.phase + offset) % PHASES, first.gpu)
        if kind is Kind.VIEW:
            raise UnfusableError("it reads or copies elements")
        is_like_numpy = not on_gpu or (is_cuops(self.twin) and self.twin is not CHOSEN)
        if kind is Kind.CONVERSION:
            is_source_plain = first.is_in_c_order or not (first.repeats_elements or on_gpu)
            is_order_known = is_source_plain and (is_like_numpy or order == sorted(order))
        else:
            is_order_known = kind is not Kind.GATHER or all(map(_has_falling_strides, self._arrays))
        if not is_order_known:
            raise UnfusableError("the library chooses the order of this copy")
        return dense_type(shape, result.dtype, first.gpu, order if is_like_numpy else None)

    def _check_against_the_library(self, first: InternedType) -> None:
        """On tiny arrays, it must raise nothing and give the same dtype. CuPy launches nothing for empty ones."""
        kind, library = self.twin.kind, self.backend.library
        if (
            self.is_view
            or is_cuops(self.twin)
            or (kind in (Kind.REDUCTION, Kind.ROWS) and first.gpu is not None)
            or kind is Kind.GATHER
        ):
            return
        tiny = [_tiny(self._arguments[slot]) for slot in self.operands]
        try:
            with np.errstate(all="ignore"):
                result = self.by_the_library(tiny)
        except Exception:
            raise UnfusableError("the library raises an error") from None
        is_new = not any(result is sample or getattr(result, "base", None) is sample for sample in tiny)
        result_class = np.generic if self.gives_a_scalar else library.ndarray
        if not is_new or not isinstance(result, result_class) or result.dtype != self.type.dtype:
            raise UnfusableError("the library gives another kind of result")


def traced_arguments(
    arguments: Sequence[object], array_class: type, aliases: Iterable[Alias] = ()
) -> tuple[Trace, list[Symbol]]:
    """Start a trace, and return it with a stand-in for each type of an array and each sample of a number."""
    values = [
        Value(
            argument.dtype,
            argument.shape,
            argument.strides,
            argument.phase,
            argument.gpu,
            name=f"array_{slot}",
            slot=slot,
        )
        if isinstance(argument, InternedType)
        else describe(f"number_{slot}", argument, slot)
        for slot, argument in enumerate(arguments)
    ]
    trace = Recording("jit", values, array_class)
    trace.is_a_replay = True
    trace.numbers.update({value.slot: arguments[value.slot] for value in values if not value.is_array})
    return trace, stand_ins_for(trace, values, aliases)


@functools.lru_cache(maxsize=4096)
def obstacle_to_assigning(value: InternedType, target: InternedType) -> str:
    try:
        _check_arrays([value, target])
        check_cast(value.dtype, target.dtype)
    except UnfusableError as error:
        return str(error)
    extents = zip(value.shape[::-1], target.shape[::-1], strict=False)
    if value.ndim > target.ndim or any(extent not in (1, wanted) for extent, wanted in extents):
        return "the shapes differ"
    return "the target overlaps itself" if target.overlaps_itself() else ""


def _check_arrays(arrays: Sequence[InternedType]) -> None:
    if len({array.gpu for array in arrays}) != 1:
        raise UnfusableError("its arrays are not on one device")
    for array in arrays:
        if not array.size:
            raise UnfusableError("an array is empty")
        # The libraries promote bfloat16 in other ways than cuops, and than each other.
        if array.dtype not in dtypes.C_NAMES or array.dtype == dtypes.BFLOAT16:
            raise UnfusableError(f"an array has the dtype {array.dtype}")


def _storage_of(symbol: Symbol) -> object:
    return symbol.storage if isinstance(symbol, Stored) else symbol


def _has_falling_strides(array: InternedType) -> bool:
    """Whether it is in C order, perhaps with gaps."""
    strides = array.layout.squeezed().strides
    return all(stride > following for stride, following in itertools.pairwise((*strides, 0)))


def _lie_alike(first: Layout, second: Layout) -> bool:
    return first.squeezed().strides == second.squeezed().strides


def _tiny(operand: object) -> UsersObject:
    if not isinstance(operand, InternedType):
        return operand
    if operand.gpu is not None:
        return operand.backend.library.ndarray((0,), operand.dtype)
    return np.ones([min(extent, 3) for extent in operand.shape], operand.dtype)
