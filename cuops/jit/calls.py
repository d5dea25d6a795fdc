"""The hook before a call. It records the call, gives the callee hooks of its own, or makes its arguments real."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

import numpy as np

from cuops.bytecode.editing import call_with_keywords
from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import callees
from cuops.jit.callees import ArrayMethod
from cuops.jit.costs import LEAST_ELEMENTS
from cuops.jit.inline_cache import InlineCache
from cuops.jit.journal import NO_KERNEL, SMALL
from cuops.jit.library import Maker, maker_for, only_describes, sample_of, source_of
from cuops.jit.pending import Deferred
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.stores import Stores, known_type
from cuops.jit.twins import recorded_twin
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, INERT, NUMBER, PENDING
from cuops.primitives.primitive import Kind
from cuops.tracing.origins import UsersObject
from cuops.tracing.twins import Twin

_recorder = RECORDER.get

# The functions and methods that bring an array's elements to the host, and so wait for its stream.
_WAITING = {"get", "asnumpy", "item", "tolist", "tobytes", "bool", "int", "float", "complex", "print", "str", "repr"}

# A handler takes the recorder, the callee and the arguments, which it may change, and returns what to call with them.
_Handler = Callable[[Recorder, UsersObject, list[UsersObject]], UsersObject]


def _first(result: object, /, *args: object, **kwargs: object) -> object:
    return result


def _scalar(deferred: Deferred, /, *args: object, **kwargs: object) -> object:
    """By now nothing holds the call's temporary arguments, so they are not stored."""
    return _recorder().array_of(deferred)[()]


def _giving(result: UsersObject, arguments: list[object]) -> Callable[..., object]:
    arguments[:] = [None] * len(arguments)
    return functools.partial(_scalar if type(result) is Deferred else _first, result)


def _has_much(values: Sequence[UsersObject], combined: bool = False) -> bool:
    """Whether any array is pending, on a GPU or large; or, if they are `combined`, may broadcast to a large one."""
    size, shape = 1, None
    for value in values:
        category = CATEGORIES[type(value)]
        if category is PENDING or category is ARRAY:
            array = value.array if category is PENDING else value
            if type(array) is not np.ndarray:
                return True
            if combined or array.shape != shape:
                size, shape = size * array.size, array.shape
    return size >= LEAST_ELEMENTS


class BeforeCall(InlineCache):
    __slots__ = ("_is_unpacked", "_known", "_stores", "_without_out")

    def __init__(self, line: SourceLine, keywords: Sequence[str], slots: Sequence[Slot], is_unpacked: bool) -> None:
        super().__init__(line, slots, keywords)
        self._is_unpacked, self._stores = is_unpacked, Stores(line)
        # The last callee, if it is a library's function, and its handler.
        self._known: tuple[object, _Handler] = self, self._foreign
        out = len(slots) - len(keywords) + keywords.index("out") if "out" in keywords else len(slots) - 1
        self._without_out = InlineCache(
            line, [*slots[:out], *slots[out + 1 :]], [name for name in keywords if name != "out"]
        )

    def __getitem__(self, arguments: list[object]) -> list[object]:
        callee = arguments.pop(0)
        known, handler = self._known
        if callee is not known:
            handler = self._handler_for(callee)
        callee = handler(_recorder(), callee, arguments)
        arguments.reverse()
        arguments.append(callee)
        return arguments

    def _handler_for(self, callee: UsersObject) -> _Handler:
        if type(callee) is ArrayMethod:
            return self._method
        if type(callee) is FunctionType and callees.is_users(callee, _recorder().package):
            return self._users
        receiver = callee.__self__ if type(callee) in (BuiltinFunctionType, MethodType) else None
        handler: _Handler
        # A library's own source gives that library's answer, so it goes before a twin.
        if (twin := recorded_twin(callee)) and not source_of(callee):
            handler = functools.partial(self._recorded, twin)
        elif (arrays := callees.receiver_if_trusted(callee)) is None:
            return self._users
        elif source := source_of(callee):
            handler = functools.partial(self._inlined, *source)
        elif only_describes(callee):
            handler = self._describing
        elif maker := maker_for(callee):
            handler = functools.partial(self._making, maker)
        else:
            handler = functools.partial(self._library, arrays)
        if receiver is None or type(receiver) is ModuleType:
            self._known = callee, handler
        return handler

    def _users(self, recorder: Recorder, callee: object, arguments: list[object]) -> object:
        function = callees.hooked(callee, recorder, self._is_unpacked)
        if function is None:
            return self._foreign(recorder, callee, arguments)
        _realise_packed(recorder, function, arguments, self._keywords)
        return function

    def _foreign(self, recorder: Recorder, callee: UsersObject, arguments: list[object]) -> object:
        if _has_much(arguments):
            self.unfused(recorder, _name_of(callee), "jit does not look into it")
        recorder.before_foreign_code()
        recorder.realise(arguments)
        return callee.computed() if CATEGORIES[type(callee)] is PENDING else callee

    def _library(self, receiver: list[object], recorder: Recorder, callee: object, arguments: list[object]) -> object:
        values = [*receiver, *arguments]
        if _has_much(values):
            self.unfused(recorder, name := _name_of(callee), NO_KERNEL)
            if name in _WAITING:
                recorder.before_wait()
        recorder.before_library(values, may_write=True)
        arguments[:] = values[len(receiver) :]
        return callee

    def _method(self, recorder: Recorder, method: ArrayMethod, arguments: list[object]) -> object:
        values = [method.owner, *arguments]
        callee = self._recorded(method.twin, recorder, None, values)
        arguments[:] = values[1:]
        return callee or getattr(values[0], method.twin.name)

    def _recorded(self, twin: Twin, recorder: Recorder, callee: object, arguments: list[UsersObject]) -> object:
        has_out = twin.takes_out and ("out" in self._keywords or len(arguments) - len(self._keywords) > twin.operands)
        if twin.kind is Kind.VIEW:
            is_wanted = bool(arguments) and CATEGORIES[type(arguments[0])] is PENDING and arguments[0].array is None
        elif not (is_wanted := _has_much(arguments)) and any(
            CATEGORIES[type(argument)] is ARRAY for argument in arguments
        ):
            self.unfused(recorder, twin.name, SMALL)
        if is_wanted and has_out:
            if (result := self._into(recorder, twin, arguments)) is not None:
                return _giving(result, arguments)
        elif is_wanted and (result := self.record(recorder, twin, arguments)) is not None:
            return _giving(result, arguments)
        is_pure = twin.kind is Kind.VIEW or (len(arguments) <= twin.operands and not self._keywords)
        recorder.before_library(arguments, may_write=not is_pure)
        return callee

    def _into(self, recorder: Recorder, twin: Twin, arguments: list[object]) -> object:
        """Record a call with `out`, and return its result. None leaves the call to the library."""
        count = len(arguments) - len(self._keywords)
        position = count + self._keywords.index("out") if "out" in self._keywords else count - 1
        is_in_order = (
            count <= twin.operands
            if "out" in self._keywords
            else position == twin.operands and position == len(arguments) - 1
        )
        if not is_in_order:
            self.unfused(recorder, twin.name, "it is given options after out")
            return None
        out = arguments[position]
        held = [self._without_out.record(recorder, twin, [*arguments[:position], *arguments[position + 1 :]])]
        if out is None or not self._stores.can_update(out, held[0]):
            return held[0] if out is None else None
        arguments[:] = [None] * len(arguments)
        self._stores.update(recorder, out, held)
        return out

    def _inlined(
        self, function: FunctionType, library: ModuleType, recorder: Recorder, callee: object, arguments: list[object]
    ) -> object:
        """A library's function that is written in Python, if no argument would take it over."""
        types = [known_type(argument) for argument in arguments]
        is_plain = all(
            known.backend.library is library if known else CATEGORIES[type(value)] in (NUMBER, INERT, CONTAINER)
            for known, value in zip(types, arguments, strict=True)
        )
        if is_plain and _has_much(arguments, combined=True) and (copy := callees.with_hooks(function, recorder)):
            _realise_packed(recorder, copy, arguments, self._keywords)
            return copy
        return self._library([], recorder, callee, arguments)

    def _describing(self, recorder: Recorder, callee: object, arguments: list[object]) -> object:
        arguments[:] = [
            sample_of(argument) if CATEGORIES[type(argument)] is PENDING else argument for argument in arguments
        ]
        return callee

    def _making(self, maker: Maker, recorder: Recorder, callee: object, arguments: list[object]) -> object:
        try:
            made = call_with_keywords(maker, self._keywords, *arguments)
        except (TypeError, ValueError):
            made = None
        if made and made[1].is_worth_recording and (result := self._stores.filled(recorder, *made)) is not None:
            return _giving(result, arguments)
        recorder.before_library(arguments, may_write=False)
        return callee


def _realise_packed(
    recorder: Recorder, function: UsersObject, arguments: list[object], keywords: Sequence[str]
) -> None:
    """Compute the arguments that may go into ``*args`` or ``**kwargs``, where no hook would see them."""
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        named = max(min(code.co_argcount - (type(function) is MethodType), len(arguments) - len(keywords)), 0)
        recorder.realise(rest := arguments[named:])
        arguments[named:] = rest


def _name_of(callee: object) -> str:
    is_named = isinstance(callee, FunctionType | BuiltinFunctionType | MethodType | type) or callees.is_function(callee)
    return str(getattr(callee, "__name__", "a call")) if is_named else type(callee).__name__


class _Starred:
    """The hook before a call with ``*`` or ``**``, whose arguments are in containers."""

    def __getitem__(self, callee: UsersObject) -> object:
        recorder = _recorder()
        recorder.before_foreign_code()
        return callee.computed() if CATEGORIES[type(callee)] is PENDING else callees.hooked(callee, recorder) or callee


STARRED = _Starred()
