"""The hooks of attributes, and of the instructions that keep, test or show a value."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType

from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import callees
from cuops.jit.callees import member_of
from cuops.jit.inline_cache import InlineCache
from cuops.jit.operations import Declined
from cuops.jit.pending import Pending, is_selection, known_type, real
from cuops.jit.recorder import RECORDER
from cuops.jit.twins import ATTRIBUTES, INDEX, METHODS
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, INERT, PENDING, PLAIN_ITERABLES, is_harmless
from cuops.recent import remember
from cuops.tracing.origins import UsersObject

_recorder = RECORDER.get

# The attributes that an array's type has too.
_DESCRIPTIONS = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes"}
_MOST_CLASSES = 32
# An object without these methods runs no code when it is tested, searched or iterated over.
_USING = ("__bool__", "__len__", "__iter__", "__getitem__", "__contains__")


class Attribute:
    __slots__ = ("_getters", "_line", "_plain", "method", "name", "views")

    def __init__(self, line: SourceLine, name: str, *, is_called: bool) -> None:
        self._line, self.name, self.method = line, name, METHODS.get(name) if is_called else None
        self.views = InlineCache(line, ATTRIBUTES[name], [Slot.UNKNOWN]) if name in ATTRIBUTES else None
        # The classes in which looking it up ran no code, and those in which it is a property written in Python.
        self._plain: dict[type, None] = {ModuleType: None}
        self._getters: dict[type, UsersObject] = {}

    def __getitem__(self, owner: object) -> object:
        name, kind = self.name, type(owner)
        if kind in self._plain:
            return getattr(owner, name)
        category = CATEGORIES[kind]
        if category is PENDING or category is ARRAY:
            return self._of_array(owner)
        if kind in self._getters and getattr(kind, name, None) is self._getters[kind]:
            if getter := callees.hooked(self._getters[kind].fget, _recorder(), (owner,), self._line):
                return getter(owner)
            _recorder().before_foreign_code()
        elif self.is_plain(owner, name):
            remember(self._plain, kind, None, _MOST_CLASSES)
        elif _has_hook(kind, "__getattribute__"):
            _recorder().before_foreign_code()
        elif (
            type(member := member_of(kind, name)) is property
            and not _has_hook(kind, "__getattr__")
            and getattr(kind, name, None) is member
        ):
            remember(self._getters, kind, member, _MOST_CLASSES)
            return self[owner]
        elif _runs_code(member) or inspect.getattr_static(owner, name, self) is self:
            _recorder().before_foreign_code()
        return getattr(owner, name)

    @staticmethod
    def is_plain(owner: object, name: str) -> bool:
        """Whether looking the attribute up runs no code."""
        return CATEGORIES[type(owner)] is not FOREIGN or _is_found_plainly(owner, member_of(type(owner), name))

    def _of_array(self, owner: UsersObject) -> object:
        name = self.name
        if self.method:
            return callees.ArrayMethod(self.method, name, [owner])
        if name in _DESCRIPTIONS:
            if type(owner) is Pending and owner.step:
                return getattr(owner.step.type, name)
            return getattr(owner.elements.type if name == "dtype" and is_selection(owner) else _array(owner), name)
        recorder = _recorder()
        if self.views and recorder.is_on_tape(owner):
            view = self.views.record(recorder, values := [owner])
            if type(view) is not Declined:
                return view
            recorder.realise(values)
        # Whatever reads the elements through the attribute is a call, or foreign.
        return getattr(recorder.placed_array(owner), name)


def _array(value: UsersObject) -> object:
    return value if CATEGORIES[type(value)] is ARRAY else real(value) if value.array is None else value.array


def _has_hook(kind: type, *names: str) -> bool:
    return any(type(member_of(kind, name)) is FunctionType for name in names)


def _runs_code(member: object) -> bool:
    is_ours = type(member).__module__.startswith("cuops.")
    return not is_ours and (_has_hook(type(member), "__get__") or isinstance(member, property))


def _is_found_plainly(owner: object, member: object) -> bool:
    return not _runs_code(member) and not _has_hook(type(owner), "__getattr__", "__getattribute__")


class BeforeSetAttribute:
    __slots__ = ("_plain", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._plain: dict[type, None] = {}

    def __getitem__(self, operands: list[object]) -> list[object]:
        recorder, (value, owner) = _recorder(), operands
        if (kind := type(owner)) not in self._plain:
            member = member_of(kind, self.name)
            is_stored = type(member) is MemberDescriptorType or not hasattr(type(member), "__set__")
            is_plain = is_stored and member_of(kind, "__setattr__") is object.__setattr__
            if not is_plain or _has_hook(kind, "__getattribute__") or CATEGORIES[kind] is not FOREIGN:
                recorder.before_foreign_code()
                return [real(owner), real(value)]
            remember(self._plain, kind, None, _MOST_CLASSES)
        # ``self.u += x`` ends by storing the array that is there already.
        is_there = CATEGORIES[type(value)] is ARRAY and getattr(owner, "__dict__", {}).get(self.name) is value
        if CATEGORIES[type(value)] > INERT and not is_there:
            recorder.before_sharing(operands)
        return operands[::-1]


class Unpacking:
    """The hook before ``a, b = x``. The rows of an array that is on the tape are views of it."""

    __slots__ = ("_count", "_rows")

    def __init__(self, line: SourceLine, count: int) -> None:
        self._count, self._rows = count, InlineCache(line, INDEX, [Slot.UNKNOWN, Slot.CONSTANT])

    def __getitem__(self, value: object) -> object:
        if type(value) is tuple:
            return value
        recorder, like = _recorder(), known_type(value)
        if like and like.ndim > 1 and like.shape[0] == self._count and recorder.is_on_tape(value):
            rows = [self._rows.record(recorder, [value, row]) for row in range(self._count)]
            if Declined not in map(type, rows):
                return rows
        return _used(value)


class Importing:
    __slots__ = ("_module",)

    def __init__(self, module: str) -> None:
        self._module = module

    def __getitem__(self, _: None) -> None:
        if self._module not in sys.modules:
            _recorder().before_foreign_code()


def _as_hook(function: Callable[[UsersObject], UsersObject]) -> object:
    return type("Hook", (), {"__getitem__": staticmethod(function), "__slots__": ()})()


@_as_hook
def KEPT(values: list[UsersObject]) -> list[object]:
    """Place what goes into a new container, or into a variable that an inner function uses."""
    for value in values:
        if CATEGORIES[type(value)] is PENDING:
            value.recorder.place(values)
            break
    values.reverse()
    return values


@_as_hook
def SHARED(values: list[object]) -> list[object]:
    """Compute what goes into a global variable or an outer function's, where another thread may find it."""
    _recorder().before_sharing(values)
    return values


@_as_hook
def SEARCHED(values: list[object]) -> list[object]:
    """The hook before ``in``."""
    item, container = (CATEGORIES[type(value)] for value in values)
    if container > CONTAINER:
        values[1] = _used(values[1])
    if item > INERT or (container is CONTAINER and type(values[0]) is not str):
        _recorder().before_sharing(values)
    return values[::-1]


@_as_hook
def IDENTITIES(values: list[UsersObject]) -> list[object]:
    return [
        value if CATEGORIES[type(value)] is not PENDING or value.array is None else value.array
        for value in values[::-1]
    ]


def _used(value: object) -> object:
    """Compute what is iterated over, searched or tested for truth."""
    if type(value) is bool:
        return value
    category = CATEGORIES[type(value)]
    if category is FOREIGN:
        if type(value) not in PLAIN_ITERABLES and any(member_of(type(value), name) for name in _USING):
            _recorder().before_foreign_code()
    elif category >= ARRAY:
        recorder = _recorder()
        if not getattr(known_type(value), "shape", ()):
            recorder.before_wait()
        recorder.realise(values := [value])
        return values[0]
    return value


USED = _as_hook(_used)
REAL = _as_hook(real)


@_as_hook
def SHOWN(values: list[object]) -> list[object]:
    """The hook before a value is formatted."""
    if any(CATEGORIES[type(value)] > INERT and not is_harmless(value) for value in values):
        _recorder().before_foreign_code()
    return values[::-1]


def _is_placed(array: object) -> bool:
    recorder = _recorder()
    return bool(recorder.placed) and recorder.is_on_tape(array)


def dropped(value: object) -> object:
    """Empty a variable at its last use, as a result that nothing else holds need never be stored."""
    category = CATEGORIES[type(value)]
    return None if category is PENDING or (category is ARRAY and _is_placed(value)) else value


DROPPED = _as_hook(dropped)


@_as_hook
def HANDLING(_: None) -> None:
    _recorder().before_handler(sys.exception())


@_as_hook
def SETTLE(_: None) -> None:
    _recorder().before_foreign_code()
