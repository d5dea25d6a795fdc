"""Showing a function's operations to the watcher, by lending it code with hooks for as long as a trace lasts.

The function object stays the same, so the hooks run however it is called: as a property, an operator or a callback.
In another thread, or after the trace, they do nothing.
"""

import functools
import operator
import re
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType
from typing import Protocol

from bytecode import Instr
from bytecode.instr import FreeVar

from cuops.bytecode.editing import TESTS_TRUTH, Editor, name_of
from cuops.bytecode.flow import Oparg, Slot
from cuops.tracing.origins import UsersObject


class Observer(Protocol):
    """What the hooks tell. The first three do the operation too; the others come before it."""

    def attribute(self, name: str, owner: object) -> object: ...
    def item(self, container: object, key: object) -> object: ...
    def call(self, is_discarded: bool, callee: object, *arguments: object) -> object: ...
    def starred_call(self, is_discarded: bool, callee: object, args: object, kwargs: object = None) -> None: ...
    def global_variable(self, namespace: dict[str, object], name: str) -> None: ...
    def closure_variable(self, cell: CellType) -> None: ...
    def class_member(self, name: str, instance: object) -> None: ...
    def touch_attribute(self, name: str, owner: object) -> None: ...
    def store_item(self, value: object, container: object, key: object) -> None: ...
    def contains(self, key: object, container: object) -> None: ...
    def truth(self, value: object) -> None: ...
    def identities(self, *values: object) -> None: ...
    def iterate(self, iterable: object) -> None: ...
    def enter(self, manager: object) -> None: ...
    def use(self, *values: object) -> None: ...
    def match(self, *values: object) -> None: ...
    def returned(self, value: object) -> None: ...
    def give_up(self, reason: str) -> None: ...


OBSERVER: ContextVar[Observer | None] = ContextVar("cuops_observer", default=None)


class _Hook:
    """Calls a method of the observer, with some constants and then the operands."""

    def __init__(self, method: str, *constants: object) -> None:
        self._method, self._constants = method, constants

    def __getitem__(self, operands: Sequence[object] | None) -> object:
        if observer := OBSERVER.get():
            getattr(observer, self._method)(*self._constants, *operands or ())
        return None


class _GlobalVariable(_Hook):
    def __getitem__(self, operands: object) -> None:
        if observer := OBSERVER.get():
            observer.global_variable(sys._getframe(1).f_globals, self._method)


class _Attribute(_Hook):
    def __getitem__(self, owner: object) -> object:
        observer = OBSERVER.get()
        return observer.attribute(self._method, owner) if observer else getattr(owner, self._method)


class _Item(_Hook):
    def __getitem__(self, operands: UsersObject) -> object:
        observer = OBSERVER.get()
        return (observer.item if observer else operator.getitem)(*operands)


class _Call(_Hook):
    def __getitem__(self, operands: UsersObject) -> object:
        if observer := OBSERVER.get():
            operands[0] = observer.call(bool(self._constants[0]), *operands)
        return operands[::-1]


# For each instruction: the observer's method, and how many operands it is shown.
_OBSERVED = {
    **dict.fromkeys(("BINARY_OP", "COMPARE_OP", "FORMAT_WITH_SPEC", "MATCH_KEYS"), ("use", 2)),
    **dict.fromkeys(("UNARY_NEGATIVE", "UNARY_POSITIVE", "UNARY_INVERT", "CALL_INTRINSIC_1"), ("use", 1)),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE", "YIELD_VALUE"), ("use", 1)),
    **dict.fromkeys(("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "GET_LEN"), ("iterate", 1)),
    **dict.fromkeys(("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"), ("iterate", 1)),
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), ("enter", 1)),
    "IS_OP": ("identities", 2),
    "CONTAINS_OP": ("contains", 2),
    "STORE_SUBSCR": ("store_item", 3),
    "DELETE_SUBSCR": ("use", 2),
    "MATCH_CLASS": ("match", 3),
    "RETURN_VALUE": ("returned", 1),
}
_OBSERVED_WITH_NAME = {
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"), "touch_attribute"),
    "LOAD_SUPER_ATTR": "class_member",
}
_OF_GLOBALS = re.compile("(LOAD|STORE|DELETE)_GLOBAL|LOAD_NAME|LOAD_FROM_DICT_OR_GLOBALS")
# These look into no object.
_HARMLESS = re.compile(
    "NOP|RESUME|NOT_TAKEN|PUSH_.*|POP_.*|COPY.*|SWAP|JUMP_.*|FOR_ITER|END_(FOR|SEND)|SEND|CLEANUP_THROW"
    "|RETURN_(CONST|GENERATOR)|(STORE|DELETE)_(FAST|NAME)|.*DEREF|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE"
    "|LOAD_(FAST.*|SMALL_INT|CLOSURE|ASSERTION_ERROR|COMMON_CONSTANT|BUILD_CLASS|LOCALS)|BUILD_.*|LIST_(APPEND|TO_TUPLE)"
    "|(SET|MAP)_ADD|IMPORT_NAME|MATCH_(MAPPING|SEQUENCE)|RAISE_VARARGS|RERAISE|CHECK_E(XC|G)_MATCH|WITH_EXCEPT_START"
    "|SETUP_ANNOTATIONS|PREP_RERAISE_STAR|CALL_INTRINSIC_2"
)
# The bit of FORMAT_VALUE's argument that says that a format follows the value.
_HAS_FORMAT = 4


class _Writer(Editor):
    def _rewrite(self, position: int, step: Instr) -> None:
        name = name_of(step)
        argument: Oparg = step.arg
        identifier = argument[-1] if isinstance(argument, tuple) and argument else argument
        is_discarded = name_of(self._next(position)) == "POP_TOP"
        if name in ("CALL", "CALL_KW"):
            self._call(position, lambda *_: _Call("call", is_discarded), _Hook("use"))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self._hook(_Attribute(identifier))
            self._add_empty_slot(step)
        elif name == "BINARY_SUBSCR":
            self._hook(_Item("item"), 2)
        elif name == "LOAD_CONST":
            self._add((name, with_hooks(argument) if isinstance(argument, CodeType) else argument))
        elif name == "LOAD_SUPER_ATTR":
            self._show(_Hook(_OBSERVED_WITH_NAME[name], identifier), 1)
            self._add((name, (False, *argument[1:])))
            self._add_empty_slot(step)
        else:
            self._observe(position, name, argument, identifier, is_discarded)
            self.output.append(step)

    def _observe(self, position: int, name: str, argument: Oparg, identifier: str, is_discarded: bool) -> None:
        if name in _OBSERVED:
            method, count = _OBSERVED[name]
            self._show(_Hook(method), *range(count, 0, -1))
        elif name in _OBSERVED_WITH_NAME:
            self._show(_Hook(_OBSERVED_WITH_NAME[name], identifier), 1)
        elif name == "FORMAT_VALUE":
            self._show(_Hook("use"), 2 if argument & _HAS_FORMAT else 1)
        elif name == "CALL_FUNCTION_EX":
            callee, args = self._starred_depths()
            has_kwargs = args == 2 and self._flow.stacks[position][-1] is not Slot.EMPTY
            self._show(_Hook("starred_call", is_discarded), callee, args, *[1] * has_kwargs)
        elif TESTS_TRUTH.fullmatch(name):
            self._show(_Hook("truth"), 1)
        elif _OF_GLOBALS.fullmatch(name):
            self._show(_GlobalVariable(identifier))
        elif name.endswith("DEREF") and isinstance(argument, FreeVar):
            self._add(("LOAD_FAST" if sys.version_info >= (3, 13) else "LOAD_CLOSURE", argument))
            self._hook(_Hook("closure_variable"), 1, 0)
        elif not _HARMLESS.fullmatch(name):
            self._show(_Hook("give_up", f"cuops does not follow the instruction {name}"))

    def _show(self, hook: _Hook, *depths: int) -> None:
        """Pass the hook copies of the operands that lie at these depths."""
        self._add(*(("COPY", depth + copies) for copies, depth in enumerate(depths)))
        self._hook(hook, len(depths), 0)


# The plain code is looked up by its identity, as equal code may stem from two files.
_hooked_code: dict[int, CodeType] = {}


def with_hooks(code: CodeType) -> CodeType:
    if id(code) not in _hooked_code:
        hooked = _Writer(code).edited()
        # Whoever looks for the attributes that a function names must still find them.
        lost = tuple(name for name in code.co_names if name not in hooked.co_names)
        _hooked_code[id(code)] = hooked.replace(co_names=hooked.co_names + lost)
        weakref.finalize(code, _hooked_code.pop, id(code), None).atexit = False
    return _hooked_code[id(code)]


def has_hooks(function: FunctionType) -> bool:
    return any(isinstance(constant, _Hook) for constant in function.__code__.co_consts)


_lending = threading.RLock()
# For each function that has borrowed code: its own code, and how many traces follow it.
_borrowers: dict[FunctionType, tuple[CodeType, int]] = {}


def plain_code(function: FunctionType) -> CodeType:
    """Return the function's code without hooks, even while a trace in some thread follows it."""
    with _lending:
        return _borrowers[function][0] if function in _borrowers else function.__code__


def lend_hooks(function: FunctionType) -> Callable[[], None] | None:
    """Return what takes them back, or None if the function was defined by code with hooks, and so has its own."""
    with _lending:
        if function not in _borrowers and has_hooks(function):
            return None
        code, traces = _borrowers.get(function, (function.__code__, 0))
        function.__code__ = with_hooks(code)
        _borrowers[function] = code, traces + 1
    return functools.partial(_take_hooks_back, function)


def _take_hooks_back(function: FunctionType) -> None:
    with _lending:
        code, traces = _borrowers.pop(function)
        if traces > 1:
            _borrowers[function] = code, traces - 1
        else:
            function.__code__ = code
