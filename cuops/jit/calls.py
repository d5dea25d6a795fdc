"""The hook before a call. It records the call, gives the callee hooks of its own, or makes its arguments real."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

import numpy as np

from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import callees, library, lists
from cuops.jit.callees import ArrayMethod, has_much
from cuops.jit.costs import Thresholds
from cuops.jit.hooks import Attribute
from cuops.jit.inline_cache import InlineCache
from cuops.jit.journal import NO_KERNEL, NOT_ENTERED, SMALL
from cuops.jit.managers import is_error_state, watching_errors
from cuops.jit.operations import Declined
from cuops.jit.overloads import sample_of
from cuops.jit.pending import Pending, is_selection, known_type, real
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.twins import METHODS, recorded_twin
from cuops.jit.values import (
    ARRAY,
    CATEGORIES,
    CONTAINER,
    FOREIGN,
    NO_VALUE,
    NUMBERS,
    PENDING,
    PLAIN_ITERABLES,
    is_harmless,
)
from cuops.primitives.primitive import Kind
from cuops.recent import remember
from cuops.tracing.origins import UsersObject
from cuops.tracing.twins import ARRAY_TWINS, Twin

_recorder = RECORDER.get

# The functions and methods that bring an array's elements to the host, and so wait for its stream.
_WAITING = {"get", "asnumpy", "item", "tolist", "tobytes", "bool", "int", "float", "complex", "print", "str", "repr"}
# A helper that takes a function as its argument calls a few from one instruction.
_MOST_CALLEES = 64
_ASKING_FOR_A_CLASS = (isinstance, issubclass, type, callable, super)
_UNREAD = {*PLAIN_ITERABLES, int, type(None)}
_QUIETLY = Declined()
_ASARRAY = ARRAY_TWINS["asarray"].standing_for(np.asarray)
_PACKS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

# A handler takes the recorder, the callee and the arguments, which it may change, and returns what to call with them.
_Handler = Callable[[Recorder, UsersObject, list[UsersObject]], UsersObject]


def _first(result: object, /, *args: object, **kwargs: object) -> object:
    return result


def _may_be_large(values: Sequence[object], *, combined: bool) -> bool:
    """Whether there is a large array, or small ones that may broadcast or be `combined` to a large one."""
    size, shape = 1, None
    for value in values:
        if type(value) is np.ndarray and (combined or value.shape != shape):
            size, shape = size * value.size, value.shape
    return (shape is not None and size >= Thresholds.least_elements) or has_much(values, 2 * combined)


class BeforeCall:
    __slots__ = ("_handlers", "_line", "_slots", "_spread", "_stacking", "caches", "keywords")

    def __init__(self, line: SourceLine, keywords: Sequence[str], slots: Sequence[Slot]) -> None:
        self._line, self.keywords, self._slots = line, keywords, slots
        # The libraries' functions that were called here are kept with their handlers, by their identities.
        self._handlers: dict[int, tuple[_Handler, object]] = {}
        self.caches: dict[Twin, InlineCache] = {}
        self._spread: Spread | None = None
        self._stacking: InlineCache | None = None

    def __getitem__(self, arguments: list[object]) -> list[object]:
        callee = arguments.pop(0)
        known = self._handlers.get(id(callee))
        callee = (known[0] if known else self._handler_for(callee))(_recorder(), callee, arguments)
        arguments.reverse()
        arguments.append(callee)
        return arguments

    def _handler_for(self, callee: UsersObject) -> _Handler:
        kind = type(callee)
        if kind is ArrayMethod:
            return self._method
        function = callee.__func__ if kind is MethodType else callee
        if type(function) is FunctionType and callees.is_ordinary(function):
            return self._python
        if kind is BuiltinFunctionType and type(callee.__self__) in (list, dict, tuple, str):
            return self._repacking if library.only_repacks(callee) else self._other
        if kind is BuiltinFunctionType and type(callee.__self__) is np.ndarray and callee.__name__ in METHODS:
            return self._bound_method
        if kind is library.MEMOISED:
            return self._memoised
        if kind is functools.partial:
            return self._partial
        if is_error_state(callee):
            return lambda recorder, callee, arguments: watching_errors(callee)
        handler: _Handler
        twin, source = recorded_twin(callee), library.source_of(callee)
        if library.only_describes(callee):
            handler = self._describing
        # A library's own source gives that library's answer, so it goes before a twin that may not.
        elif twin and (twin.kind is Kind.COMPOUND or not source):
            handler = functools.partial(self._recorded, twin, source and functools.partial(self._inlined, *source))
        elif source:
            handler = functools.partial(self._inlined, *source)
        elif callee is getattr or callee is hasattr:
            handler = self._attribute
        elif library.only_repacks(callee):
            handler = self._repacking
        elif library.is_function(callee) and library.receiver_if_trusted(callee) == []:
            is_python = kind is FunctionType or kind is type
            handler = self._other if is_python and not library.is_arrays_own(callee) else self._trusted
        else:
            return self._other
        if kind not in (BuiltinFunctionType, MethodType) or type(callee.__self__) in (ModuleType, type(None)):
            remember(self._handlers, id(callee), (handler, callee), _MOST_CALLEES)
        return handler

    def _python(self, recorder: Recorder, callee: UsersObject, arguments: list[object]) -> object:
        is_bound = type(callee) is MethodType
        function = callee.__func__ if is_bound else callee
        if (
            copy := callees.entered(
                function, recorder, [callee.__self__, *arguments] if is_bound else arguments, self._line
            )
        ) is None:
            return self._foreign(recorder, callee, arguments)
        found = MethodType(copy, callee.__self__) if is_bound else copy
        if copy.__code__.co_flags & _PACKS:
            _place_packed(recorder, found, arguments, self.keywords)
        return found

    def _other(self, recorder: Recorder, callee: object, arguments: list[object]) -> object:
        if (function := callees.hooked(callee, recorder, arguments, self._line)) is not None:
            _place_packed(recorder, function, arguments, self.keywords)
            return function
        if (receiver := library.receiver_if_trusted(callee)) is None:
            return self._foreign(recorder, callee, arguments)
        self._trusted(recorder, callee, values := [*receiver, *arguments], len(receiver))
        arguments[:] = values[len(receiver) :]
        return callee

    def _foreign(self, recorder: Recorder, callee: object, arguments: list[object]) -> object:
        if not callees.is_idle(callee) and has_much(arguments):
            recorder.journal.note(self._line, _name_of(callee), NOT_ENTERED, arguments)
        recorder.before_foreign_code()
        arguments[:] = map(real, arguments)
        return real(callee)

    def _memoised(self, recorder: Recorder, callee: object, arguments: list[object]) -> object:
        is_hit = library.is_remembered(callee, arguments, self.keywords)
        return callee if is_hit else self._foreign(recorder, callee, arguments)

    def _trusted(self, recorder: Recorder, callee: object, values: list[object], receivers: int = 0) -> object:
        """`values` begins with what the callee is a method of, if that is an array or a container."""
        if NUMBERS.issuperset(map(type, values)):
            return callee
        if has_much(values) and not callees.is_idle(callee):
            recorder.journal.note(self._line, name := _name_of(callee), NO_KERNEL, values)
            if name in _WAITING:
                recorder.before_wait()
        self._before_library(recorder, callee, values, len(values) - receivers)
        return callee

    def _before_library(self, recorder: Recorder, callee: object, values: list[object], count: int) -> None:
        is_exposed = (recorder.tape.length or recorder.selections) and not NUMBERS.issuperset(map(type, values))
        recorder.before_library(values, may_write=bool(is_exposed) and library.may_write(callee, count, self.keywords))

    def _method(self, recorder: Recorder, method: ArrayMethod, arguments: list[object]) -> object:
        values, count = [method.owner.pop(), *arguments], len(arguments)
        arguments[:] = [None] * count
        if count == 1 and method.name == "dot" and not self.keywords:
            lists.convert_numbers(values, 1)
        if type(result := self._result(method.twin, recorder, values)) is not Declined:
            return functools.partial(_first, result)
        if type(values[0]) is not np.ndarray:
            recorder.before_library(values, may_write=False)
        callee = getattr(values[0], method.name)
        self._before_library(recorder, callee, values, count)
        arguments[:] = values[1:]
        return callee

    def _bound_method(self, recorder: Recorder, method: BuiltinFunctionType, arguments: list[object]) -> object:
        """Python looks a method up as any other attribute if the call has ``*`` or ``**``."""
        name = method.__name__
        return self._method(recorder, ArrayMethod(METHODS[name], name, [method.__self__]), arguments)

    def _recorded(
        self, twin: Twin, otherwise: _Handler | None, recorder: Recorder, callee: object, arguments: list[object]
    ) -> object:
        count = len(arguments)
        if count and type(arguments[0]) in (list, tuple) and lists.stacks_its_first(twin, callee):
            self._stack(recorder, arguments)
        ends_with_a_list = count == 2 and type(arguments[1]) in (list, tuple) and not self.keywords
        if ends_with_a_list and lists.converts_its_second(twin, callee):
            lists.convert_numbers(arguments, 1)
        if type(result := self._result(twin, recorder, arguments)) is not Declined:
            arguments[:] = [None] * count
            return functools.partial(_first, result)
        if otherwise and result:
            return otherwise(recorder, callee, arguments)
        self._before_library(recorder, callee, arguments, count)
        return callee

    def _stack(self, recorder: Recorder, arguments: list[UsersObject]) -> None:
        """Record what NumPy first does with a list of arrays."""
        if {np.ndarray} == set(map(type, arguments[0])) and has_much(arguments[0]):
            self._stacking = self._stacking or InlineCache(self._line, _ASARRAY, [Slot.UNKNOWN])
            if type(stacked := self._stacking.record(recorder, arguments[:1])) is not Declined:
                arguments[0] = stacked

    def _result(self, twin: Twin, recorder: Recorder, values: list[object]) -> object:
        kind, combines = twin.kind, twin.kind is Kind.COMPOUND or twin.name.endswith(".outer")
        if values and type(values[0]) is Pending and values[0].step:
            pass
        elif kind is not Kind.MAKER and NUMBERS.issuperset(map(type, values)):
            return _QUIETLY
        elif kind is Kind.VIEW:
            if not (values and (recorder.is_dirty or CATEGORIES[type(values[0])] is PENDING)):
                return _QUIETLY
        elif not (recorder.is_dirty or kind is Kind.MAKER or _may_be_large(values, combined=combines)):
            if np.ndarray in map(type, values):
                recorder.journal.note(self._line, twin.name, SMALL)
            return _QUIETLY
        if (cache := self.caches.get(twin)) is None:
            slots = [*[Slot.UNKNOWN] * (len(values) - len(self._slots)), *self._slots]
            cache = self.caches[twin] = InlineCache(self._line, twin, slots, self.keywords)
        if cache.calls_left_alone and not recorder.tape.length and type(values[0]) is np.ndarray:
            cache.calls_left_alone -= 1
            return _QUIETLY
        return cache.call(recorder, values)

    def _inlined(
        self,
        function: FunctionType,
        module: ModuleType | None,
        recorder: Recorder,
        callee: object,
        arguments: list[UsersObject],
    ) -> object:
        """Enter a library's function that is written in Python, if no argument would take it over."""
        if module is None:
            items = arguments[0] if arguments and type(arguments[0]) in (tuple, list) else [None]
            is_plain = (
                all(CATEGORIES[type(item)] is ARRAY for item in items) and not self.keywords and len(arguments) == 1
            )
        else:
            is_plain = all(
                known.backend.library is module
                if (known := known_type(value))
                else CATEGORIES[type(value)] <= CONTAINER or value is NO_VALUE
                for value in arguments
            )
        copy = (
            callees.with_hooks(function, recorder, self._line)
            if is_plain and _may_be_large(arguments, combined=True)
            else ""
        )
        if isinstance(copy, str):
            return self._other(recorder, callee, arguments)
        _place_packed(recorder, copy, arguments, self.keywords)
        return copy

    def _describing(self, recorder: Recorder, callee: object, arguments: list[UsersObject]) -> object:
        for index, argument in enumerate(arguments):
            category = CATEGORIES[type(argument)]
            if category is PENDING:
                like = (
                    argument.elements.type if is_selection(argument) and callee is isinstance else known_type(argument)
                )
                arguments[index] = sample_of(like) if like and callee is not super else real(argument)
            elif category is FOREIGN and callee not in _ASKING_FOR_A_CLASS and not is_harmless(argument):
                recorder.before_foreign_code()
        return callee

    def _attribute(self, recorder: Recorder, callee: object, arguments: list[UsersObject]) -> object:
        """`getattr` and `hasattr`."""
        if len(arguments) < 2 or self.keywords or type(arguments[1]) is not str:
            return self._other(recorder, callee, arguments)
        owner, name = arguments[:2]
        if CATEGORIES[type(owner)] is PENDING and not is_selection(owner):
            sample = sample_of(known_type(owner) or real(owner))
            if callee is hasattr or not hasattr(sample, name) or name in ("shape", "ndim", "size", "dtype"):
                arguments[0] = sample
        if CATEGORIES[type(arguments[0])] is PENDING or recorder.is_on_tape(arguments[0]):
            recorder.realise(arguments)
        elif not Attribute.is_plain(owner, name):
            recorder.before_foreign_code()
        recorder.place(arguments)
        return callee

    def _repacking(self, recorder: Recorder, callee: UsersObject, arguments: list[object]) -> object:
        if type(getattr(callee, "__self__", None)) in (list, dict):
            if callee.__name__ in ("extend", "update") and not PLAIN_ITERABLES.issuperset(map(type, arguments)):
                return self._other(recorder, callee, arguments)
            recorder.before_sharing(arguments)
        # A dict reads the arrays that it is given as pairs.
        elif not ({dict} if callee is dict else _UNREAD).issuperset(map(type, arguments)):
            recorder.before_library(arguments, may_write=False)
        return callee

    def _partial(self, recorder: Recorder, callee: functools.partial[object], arguments: list[object]) -> object:
        recorder.place(arguments)
        self._spread = self._spread or Spread(self._line)
        count = len(arguments) - len(self.keywords)
        keywords = {**callee.keywords, **dict(zip(self.keywords, arguments[count:], strict=True))}
        function = self._spread[[callee.func, (*callee.args, *arguments[:count]), keywords]]
        return callee if function is callee.func else functools.partial(function, *callee.args, **callee.keywords)


def _place_packed(recorder: Recorder, function: UsersObject, arguments: list[object], keywords: Sequence[str]) -> None:
    """Place the arguments that may go into ``*args`` or ``**kwargs``, where no hook would see them."""
    # A class's `__init__` comes as the last argument of a partial.
    code = (function.args[-1] if type(function) is functools.partial else function).__code__
    if code.co_flags & _PACKS:
        bound = 0
        while type(function) is not FunctionType:
            function, bound = function.args[-1] if type(function) is functools.partial else function.__func__, bound + 1
        named = max(min(code.co_argcount - bound, len(arguments) - len(keywords)), 0)
        recorder.place(rest := arguments[named:])
        arguments[named:] = rest


def _name_of(callee: object) -> str:
    is_named = isinstance(callee, MethodType | type) or library.is_function(callee)
    return str(getattr(callee, "__name__", "a call")) if is_named else type(callee).__name__


class Spread:
    """The hook before a call with ``*`` or ``**``. It sees the arguments' containers, and returns what to call.

    The call keeps its arguments. They are real arrays, as all in containers are.
    """

    __slots__ = ("_calls", "_line")

    def __init__(self, line: SourceLine) -> None:
        self._line = line
        self._calls: dict[tuple[object, ...], BeforeCall] = {}

    def __getitem__(self, operands: list[UsersObject]) -> UsersObject:
        (callee, args), kwargs = operands[:2], operands[2] if len(operands) > 2 else {}
        if type(args) not in (tuple, list) or type(kwargs) is not dict or not {str}.issuperset(map(type, kwargs)):
            # Unpacking an iterator runs its code. Its items are out of sight, but the callee may still work on arrays.
            (recorder := _recorder()).before_foreign_code()
            # Python's error for what cannot be unpacked names the callee.
            callee, is_iterable = real(callee), callees.member_of(type(args), "__iter__") is not None
            return (is_iterable and callees.hooked(callee, recorder, (), self._line)) or callee
        if (call := self._calls.get(key := (len(args), *kwargs))) is None:
            call = BeforeCall(self._line, tuple(kwargs), [Slot.UNKNOWN] * (len(args) + len(kwargs)))
            remember(self._calls, key, call, _MOST_CALLEES)
        return call[[callee, *args, *kwargs.values()]][-1]
