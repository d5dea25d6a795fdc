"""An overload is one function at one line of the source, for arguments of given types. It is worked out once."""

import copy
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cuops import dtypes
from cuops.backends import Array, Backend
from cuops.bytecode.editing import call_with_keywords
from cuops.functions import copies
from cuops.graph.nodes import Check, Input, Map, SourceLine, needed_for
from cuops.jit.answers import Use, check_cast, function_for
from cuops.jit.twins import is_cuops, may_be_read_only
from cuops.jit.values import NO_VALUE, InternedType, array_type, axis_order, dense_type
from cuops.layout import PHASES, Layout
from cuops.primitives.primitive import Kind
from cuops.runtime.arguments import Value, describe
from cuops.runtime.overlap import Alias
from cuops.schedule.terms import instructions_in
from cuops.tracing.arrays import Part, Stored, Traced, new_array, stand_ins_for
from cuops.tracing.origins import UsersObject
from cuops.tracing.record import Recording
from cuops.tracing.storage import Storage
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import Trace, UnfusableError
from cuops.tracing.twins import Twin

# It marks where an operand goes among a call's arguments, or in a tuple or a list among them.
HOLE = object()
# From this size, NumPy writes an operator's result over an operand that nothing else refers to.
_REUSED_BYTES = 256 << 10
# Each result of a call is a step that makes the whole call again.
_MOST_RESULTS = 16
_EXACT = (Kind.COMPOUND, Kind.MAKER)


class CallShape(NamedTuple):
    """A call, with holes for its operands. The last arguments have `keywords`."""

    twin: Twin
    arguments: Sequence[object]
    keywords: Sequence[str] = ()
    # The operator, such as `operator.iadd`, if the result is stored in the first operand.
    in_place: Callable[..., object] | None = None
    # This is the same for calls whose constants, and whose operands' types, are.
    key: object = None

    def filled(self, operands: Iterable[object]) -> list[UsersObject]:
        remaining = iter(operands)
        return [_filled(argument, remaining) for argument in self.arguments]


class Overload:
    """`samples` has a type for each array among the operands, and a value for each number."""

    type: InternedType  # of the result, or of the operand that is written
    base: int | None  # the index of the operand that it views or writes to
    same: int | None  # the index of the operand that the call returns as it is
    writes: bool
    gives_a_scalar: bool
    is_small: bool

    def __init__(self, line: SourceLine, call: CallShape, samples: Sequence[object], backend: Backend) -> None:
        self.line, self.call, self.twin, self.samples, self.backend = line, call, call.twin, samples, backend
        self.arrays = [sample for sample in samples if isinstance(sample, InternedType)]
        holes = [position for position, argument in enumerate(call.arguments) if argument is HOLE]
        # The positions of the operands, unless some are in a tuple or a list.
        self._holes = holes if len(holes) == len(samples) else None
        self._function, self._out = call.twin.function, _position_of_out(call)
        self._part: int | None = None
        _check_arrays(self.arrays)
        trace, symbols = traced_arguments(samples, backend)
        returned = self._tried(trace, symbols)
        # Each operand whose elements must be tested first has its index here, with what finds an obstacle in them.
        self.library_passes = max(self.twin.library_passes, trace.library_passes)
        self.host_tests = [_host_test(check) for check in trace.graph.checks]
        # Each operand that NumPy may write the result over has its index here, with the overload for that case.
        self.reusing: list[tuple[int, Overload]] = []
        self.plans = 0  # how many of the tapes that end with it were planned
        # A call with several results has an overload for each, and the class that holds them.
        self.parts: list[Overload] = []
        self.container = type(returned) if type(returned) in (tuple, list) else None
        if self.container:
            self._split(returned, symbols)
        else:
            self._describe(returned, symbols, list(trace.program.written))

    def allow_reuse(self, indices: Sequence[int]) -> None:
        """NumPy may write the result over these operands, which shows in its memory order."""
        if not indices or self.base is not None:
            return
        result = self.type
        alike = all(array.shape in ((), result.shape) for array in self.arrays)
        for index in indices if alike and result.gpu is None and result.nbytes >= _REUSED_BYTES else ():
            operand = self.samples[index]
            if isinstance(operand, InternedType) and (operand.shape, operand.dtype) == (result.shape, result.dtype):
                other = copy.copy(self)
                other.type, other.reusing = dense_type(result.shape, result.dtype, None, axis_order(operand.layout)), []
                self.reusing.append((index, other))
        if all(lie_alike(overload.type.layout, result.layout) for _, overload in self.reusing):
            self.reusing = []

    def does_the_same(self, other: "Overload") -> bool:
        ours, theirs = self.call, other.call
        is_alike = (ours.twin, ours.keywords, ours.key, self._part) == (
            theirs.twin,
            theirs.keywords,
            theirs.key,
            other._part,
        )
        return is_alike and ours.key is not None

    def traced(self, trace: Trace, operands: Sequence[Symbol]) -> Traced:
        trace.graph.line = self.line
        result = self._returned(trace, operands)
        result = result if self._part is None else result[self._part]
        is_laid_out = self.base is not None or (
            isinstance(result, Stored)
            and dtypes.computed(result.dtype) == result.dtype
            and lie_alike(result._layout, self.type.layout)
        )
        return result if is_laid_out else _rounded(result, self.type.layout)

    def library_call(self, operands: Sequence[object]) -> Callable[[], UsersObject]:
        if self._holes is None:
            arguments = self.call.filled(operands)
        else:
            arguments = list(self.call.arguments)
            for position, operand in zip(self._holes, operands):  # noqa: B905
                arguments[position] = operand
        function, count = self.call.in_place or self.twin.original or self.twin.function, len(self.call.keywords)
        if not count:
            return functools.partial(function, *arguments)
        return functools.partial(
            function, *arguments[:-count], **dict(zip(self.call.keywords, arguments[-count:], strict=True))
        )

    def by_the_library(self, operands: Sequence[object]) -> Array:
        result = self.library_call(operands)()
        return result if self._part is None else result[self._part]

    def view_of(self, base: Array) -> Array:
        """Make the view for real. Of any other operands, only the shapes matter."""
        if len(self.samples) == 1:
            return self.by_the_library((base,))
        samples = enumerate(self.samples)
        return self.by_the_library([base if index == self.base else sample_of(sample) for index, sample in samples])

    def evaluated(self, operands: Sequence[object], out: Array | None) -> Array:
        """Compute a new array with the library, and lay it out as its type promised."""
        result = self.by_the_library(operands)
        if out is None and not self.gives_a_scalar:
            strides = result.strides
            if strides == self.type.strides or lie_alike(Layout(result.shape, strides), self.type.layout):
                return result
        out = self.type.allocate() if out is None else out
        out[...] = result
        return out

    def _tried(self, trace: Trace, operands: Sequence[object]) -> UsersObject:
        try:
            return self._returned(trace, operands)
        except UnfusableError:
            raise
        except Exception:
            raise UnfusableError("cuops has no kernel for these arguments") from None

    def _returned(self, trace: Trace, operands: Sequence[object]) -> UsersObject:
        arguments = self.call.filled(operands)
        keywords, inputs = self._inputs(arguments)
        result = call_with_keywords(self._function, keywords, *[trace] * (self.twin.kind is Kind.MAKER), *inputs)
        if self._out is None:
            return result
        out = arguments[self._out]
        if result.shape != out.shape or not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise UnfusableError("the result does not suit the array that it is stored in")
        self._computed = result.dtype
        where = dict(zip(reversed(self.call.keywords), reversed(arguments), strict=False)).get("where", True)
        if "where" in self.call.keywords and not trace.has_scalars:
            raise UnfusableError("CuPy's ufuncs take no where")
        where = True if where is NO_VALUE else where
        copies.copyto(out, result if result.dtype == out.dtype else _rounded(result, None), "unsafe", where)
        return out

    def _inputs(self, arguments: Sequence[object]) -> tuple[Sequence[str], Sequence[object]]:
        """Return the keywords and the arguments, but for those that were not really given or only concern `out`."""
        names = [*[""] * (len(arguments) - len(self.call.keywords)), *self.call.keywords]
        kept = [number for number, name in enumerate(names) if self._is_input(number, name, arguments[number])]
        return [names[number] for number in kept if names[number]], [arguments[number] for number in kept]

    def _is_input(self, position: int, keyword: str, value: object) -> bool:
        has_out, original = self._out is not None and not self.call.in_place, self.twin.original
        if value is NO_VALUE:
            # It stands for nothing only as a default of NumPy's own. A ufunc takes it for a `where` that is true.
            parameter = inspect.signature(original or self.twin.function).parameters.get(keyword)
            is_true = keyword == "where" and has_out and isinstance(original, np.ufunc)
            if self.backend.gpu is not None or not (is_true or (parameter and parameter.default is NO_VALUE)):
                raise UnfusableError("it is given NumPy's mark for no value")
            return False
        is_lax = keyword == "casting" and type(value) is str and value in ("same_kind", "unsafe")
        return not (has_out and (position == self._out or keyword == "where" or (is_lax and hasattr(original, "nin"))))

    def _split(self, results: Sequence[object], symbols: Sequence[Symbol]) -> None:
        made = [_storage_of(result) for result in results if _storage_of(result) not in map(_storage_of, symbols)]
        if len(set(made)) < len(made) or not 0 < len(results) <= _MOST_RESULTS:
            raise UnfusableError("it has too many results, or they share memory")
        for number, result in enumerate(results):
            self.parts.append(part := copy.copy(self))
            part._part, part.container = number, None
            part._describe(result, symbols, [])
            if part.gives_a_scalar:
                raise UnfusableError("its results are numbers")
        self.type, self.writes, self.base, self.same = self.parts[0].type, False, None, None
        self.is_small = all(part.is_small for part in self.parts)

    def _describe(self, result: object, symbols: Sequence[Symbol], written: Sequence[int]) -> None:
        self.same = next((index for index, symbol in enumerate(symbols) if symbol is result), None)
        self.writes, self.keeps_writeable = bool(written), not may_be_read_only(self.twin)
        if self.writes:
            is_expected = self._out is not None or self.twin.kind is Kind.COMPOUND
            if not is_expected or len(written) > 1 or (result is not None and self.same != written[0]):
                raise UnfusableError("it writes to an argument")
            result = symbols[written[0]]
        if not isinstance(result, Traced) or not result.size:
            raise UnfusableError("its result is no array with elements")
        sharing = (index for index, symbol in enumerate(symbols) if _storage_of(symbol) is _storage_of(result))
        self.base = next(sharing, None)
        self.is_view = self.base is not None and not self.writes
        self.gives_a_scalar = result._is_scalar and not is_cuops(self.twin)
        self.type = self._type_of(result)
        _check_arrays([self.type])
        self._match_the_library(result.dtype if self._out is None else self._computed)
        # A store may touch only a part of its target.
        version = result.storage.version if self.writes and isinstance(result, Stored) else result.read()
        others = [sample for index, sample in enumerate(self.samples) if index != self.base]
        touched = [dense_type((version.size,), result.dtype, self.backend.gpu)]
        touched += [sample for sample in others if isinstance(sample, InternedType)]
        self.bytes_moved = sum(array.nbytes for array in touched)
        self.largest = max(array.size for array in touched)
        self.is_small = not any(array.is_worth_recording for array in touched)
        # The instructions are counted for one element.
        self.instructions = sum(instructions_in(node) for node in needed_for([result.read()]) if isinstance(node, Map))

    def _type_of(self, result: Traced) -> InternedType:
        """The trace gives the shape and the dtype. The memory order is the library's, so it must be a known one."""
        shape, strides, offset = result._layout
        kind, gpu, order = self.twin.kind, self.backend.gpu, axis_order(result._layout)
        if self.base is not None:
            first: UsersObject = self.samples[self.base]
            if not (self.writes or kind in (Kind.VIEW, Kind.COMPOUND)):
                raise UnfusableError("it may give a view or a copy")
            return array_type(shape, strides, result.dtype, (first.phase + offset) % PHASES, gpu)
        if kind is Kind.VIEW:
            raise UnfusableError("it reads or copies elements")
        is_like_numpy = gpu is None or is_cuops(self.twin) or kind in _EXACT
        is_order_known = kind is not Kind.GATHER or all(map(_has_falling_strides, self.arrays))
        found = dense_type(shape, result.dtype, gpu, order if is_like_numpy else None)
        if not is_order_known or (kind in _EXACT and not lie_alike(found.layout, result._layout._replace(offset=0))):
            raise UnfusableError("the library chooses the order of this copy")
        return found

    def _match_the_library(self, dtype: dtypes.DType) -> None:
        """Take the twin that gives the library's answer. On tiny arrays, the library must give that dtype."""
        keywords, arguments = self._inputs(self.call.filled(self.samples))
        count, kind = len(arguments) - len(keywords), self.twin.kind
        if self.is_view or not any(isinstance(argument, InternedType) for argument in arguments):
            return
        holes = [position for position, argument in enumerate(self.call.arguments) if argument is HOLE]
        use = Use(arguments[:count], dict(zip(keywords, arguments[count:], strict=True)), holes, dtype)
        self._function = function_for(self.twin, use)
        if self._function is not self.twin.function:
            # It may take fewer options than the twin.
            self._tried(*traced_arguments(self.samples, self.backend))
        if self._out is not None:
            check_cast(dtype, self.type.dtype)
        # CuPy launches nothing for empty arrays, but does not reduce them.
        is_reduced_on_gpu = kind in (Kind.REDUCTION, Kind.ROWS) and self.backend.gpu is not None
        if self.twin.original is None or is_reduced_on_gpu or kind in (Kind.GATHER, *_EXACT):
            return
        tiny = list(map(_tiny, arguments))
        try:
            with np.errstate(all="ignore"):
                result = call_with_keywords(self.twin.original, keywords, *tiny)
        except Exception:
            raise UnfusableError("the library raises an error") from None
        is_new = not any(result is sample or getattr(result, "base", result) is sample is not None for sample in tiny)
        result_class = np.generic if self.gives_a_scalar else self.backend.library.ndarray
        if not is_new or not isinstance(result, result_class) or result.dtype != dtype:
            raise UnfusableError("the library gives another kind of result")


def traced_arguments(
    samples: Sequence[object], backend: Backend, aliases: Iterable[Alias] = ()
) -> tuple[Trace, list[Symbol]]:
    """Start a trace, and return it with a stand-in for each type of an array and each sample of a number."""
    values = [
        Value(sample.dtype, sample.shape, sample.strides, sample.phase, sample.gpu, name=f"array_{slot}", slot=slot)
        if isinstance(sample, InternedType)
        else describe(f"number_{slot}", sample, slot)
        for slot, sample in enumerate(samples)
    ]
    trace = Recording("jit", values, backend.library.ndarray)
    trace.is_a_replay = True
    trace.numbers.update({value.slot: samples[value.slot] for value in values if not value.is_array})
    return trace, stand_ins_for(trace, values, aliases)


def sample_of(like: object) -> UsersObject:
    """Return an array of a type's class, shape and dtype, in the memory of one element. A number stands for itself."""
    if not isinstance(like, InternedType):
        return like
    library = like.backend.library
    element = library.empty((), like.dtype)
    return library.ndarray(like.shape, like.dtype, element.data, strides=(0,) * like.ndim)


def _filled(argument: UsersObject, operands: Iterator[object]) -> object:
    if type(argument) in (tuple, list):
        return type(argument)([_filled(item, operands) for item in argument])
    return next(operands) if argument is HOLE else argument


def _position_of_out(call: CallShape) -> int | None:
    """Where the array is among the arguments that is only assigned the result, if there is one."""
    count = len(call.arguments) - len(call.keywords)
    if call.in_place or not call.twin.takes_out:
        return 0 if call.in_place else None
    position = count + call.keywords.index("out") if "out" in call.keywords else call.twin.operands
    if (position >= count and "out" not in call.keywords) or call.arguments[position] is None:
        return None
    if call.arguments[position] is not HOLE or count > call.twin.operands + ("out" not in call.keywords):
        raise UnfusableError("it is given options after out")
    return position


def _host_test(check: Check) -> tuple[int, Callable[[Array], str]]:
    tested = check.operands[-1].base
    if not isinstance(tested, Input):
        raise UnfusableError("the library checks the indices")
    return tested.value.slot, operator.attrgetter("obstacle")(check.options)


def _rounded(result: Traced, layout: Layout | None) -> Stored:
    return new_array(result.trace, result.trace.graph.copy(result.read(), layout=layout, rounds=True))


def _check_arrays(arrays: Sequence[InternedType]) -> None:
    if len({array.gpu for array in arrays}) > 1:
        raise UnfusableError("its arrays are not on one device")
    for array in arrays:
        if not array.size:
            raise UnfusableError("an array is empty")
        # The libraries promote bfloat16 in other ways than cuops, and than each other.
        if array.dtype not in dtypes.C_NAMES or array.dtype == dtypes.BFLOAT16:
            raise UnfusableError(f"an array has the dtype {array.dtype}")


def _storage_of(symbol: object) -> Storage | int:
    if isinstance(symbol, Part):
        return _storage_of(symbol._whole)
    return symbol.storage if isinstance(symbol, Stored) else id(symbol)


def _has_falling_strides(array: InternedType) -> bool:
    """Whether it is in C order, perhaps with gaps."""
    strides = array.layout.squeezed().strides
    return all(stride > following for stride, following in itertools.pairwise((*strides, 0)))


def lie_alike(first: Layout, second: Layout) -> bool:
    return (first.squeezed().strides, first.offset) == (second.squeezed().strides, second.offset)


def _tiny(operand: object) -> UsersObject:
    if not isinstance(operand, InternedType):
        return operand
    if operand.gpu is not None:
        return operand.backend.library.ndarray((0,), operand.dtype)
    return np.ones([min(extent, 3) for extent in operand.shape], operand.dtype)
