"""Where a function that `grad` runs gets which hook."""

import functools
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

from bytecode import BinaryOp, Instr

from cuops.bytecode.editing import TESTS_TRUTH, Editor, NotRewritableError, name_of
from cuops.bytecode.flow import Oparg, loads_for_a_call
from cuops.jit.rewriting import OPERATOR_NAMES
from cuops.tracing.origins import UsersObject, is_installed

# These use the elements of their last operand.
_READING = {"CONTAINS_OP", "FORMAT_SIMPLE", "CONVERT_VALUE", "UNARY_INVERT"}
_ITERATING = {"GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"}
_SIGNS = {"UNARY_NEGATIVE": "neg", "UNARY_POSITIVE": "pos", "INTRINSIC_UNARY_POSITIVE": "pos"}
_PAUSING = {"JUMP_BACKWARD", "WITH_EXCEPT_START"}


class Hooks(NamedTuple):
    callee: Callable[[UsersObject, bool], UsersObject]
    operate: Callable[[str, UsersObject, UsersObject], UsersObject]
    get_item: Callable[[UsersObject, UsersObject], UsersObject]
    set_item: Callable[[UsersObject, UsersObject, UsersObject], None]
    attribute: Callable[[str, UsersObject], UsersObject]
    set_attribute: Callable[[str, UsersObject, UsersObject], None]
    unary: Callable[[str, UsersObject], UsersObject]
    iterated: Callable[[UsersObject], UsersObject]
    managed: Callable[[UsersObject], UsersObject]
    read: Callable[[UsersObject], UsersObject]
    # It also runs where a `with` begins or ends, which may change the stream.
    end_round: Callable[[None], None]


class _Hook:
    """Subscripting it calls a function, with the one operand or with a list of them."""

    __slots__ = ("_function", "_spreads")

    def __init__(self, function: Callable[..., object], *, spreads: bool = False) -> None:
        self._function, self._spreads = function, spreads

    def __getitem__(self, operands: UsersObject) -> UsersObject:
        return self._function(*operands) if self._spreads else self._function(operands)


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """Code that can have no hooks runs as it is, and the stand-ins refuse what it cannot do without them."""
    try:
        return _Writer(code, hooks).edited()
    except NotRewritableError:
        return code.replace()


def has_hooks(code: CodeType) -> bool:
    return _Hook in map(type, code.co_consts)


class _Writer(Editor):
    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        super().__init__(code)
        self._hooks, installed = hooks, is_installed(code.co_filename)
        self._callee = _Hook(lambda callee: hooks.callee(callee, installed))
        self._before_call = _Hook(lambda values: [*values[:0:-1], hooks.callee(values[0], installed)])

    def _rewrite(self, position: int, step: Instr) -> None:
        name, hooks = name_of(step), self._hooks
        argument: Oparg = step.arg
        if name in ("CALL", "CALL_KW"):
            self._call(position, lambda keywords, slots: self._before_call, _Hook(hooks.end_round))
        elif name == "BINARY_OP":
            _, is_in_place, operator = BinaryOp(argument).name.rpartition("INPLACE_")
            self._operate("i" * bool(is_in_place) + OPERATOR_NAMES[operator])
        elif name == "COMPARE_OP":
            operator, _, is_cast = argument.name.lower().partition("_")
            self._operate(operator)
            self._add(*[("TO_BOOL",)] * bool(is_cast))
        elif name == "BINARY_SUBSCR":
            self._hook(_Hook(hooks.get_item, spreads=True), 2)
        elif name == "STORE_SUBSCR":
            self._hook(_Hook(hooks.set_item, spreads=True), 3, 0)
        elif name == "STORE_ATTR":
            self._hook(_Hook(functools.partial(hooks.set_attribute, argument), spreads=True), 2, 0)
        elif sign := _SIGNS.get(argument.name if name == "CALL_INTRINSIC_1" else name):
            self._hook(_Hook(functools.partial(hooks.unary, sign)))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self._hook(_Hook(functools.partial(hooks.attribute, argument[1] if type(argument) is tuple else argument)))
            self._add_empty_slot(step)
        elif name == "LOAD_SUPER_ATTR" and loads_for_a_call(step):
            self._add((name, (False, *argument[1:])))
            self._add_empty_slot(step)
        else:
            if name.startswith("POP_JUMP_BACKWARD"):
                self._hook(_Hook(hooks.end_round), 0, 0)
            self._before(name, argument)
            self.output.append(step)

    def _before(self, name: str, argument: Oparg) -> None:
        hooks = self._hooks
        if name in _ITERATING:
            self._hook(_Hook(hooks.iterated))
        elif name in _PAUSING:
            self._hook(_Hook(hooks.end_round), 0, 0)
        elif name in ("BEFORE_WITH", "LOAD_SPECIAL"):
            self._hook(_Hook(hooks.managed))
        elif name == "CALL_FUNCTION_EX":
            callee, arguments = self._starred_depths()
            self._hook_below(callee, self._callee)
            self._hook_below(arguments, _Hook(hooks.iterated))
        elif name in ("FORMAT_WITH_SPEC", "FORMAT_VALUE"):
            self._hook_below(2 if name == "FORMAT_WITH_SPEC" or argument & 4 else 1, _Hook(hooks.read))
        elif name in _READING or TESTS_TRUTH.fullmatch(name):
            self._hook(_Hook(hooks.read))

    def _hook_below(self, depth: int, hook: _Hook) -> None:
        swaps = [("SWAP", depth)] * (depth > 1)
        self._add(*swaps)
        self._hook(hook)
        self._add(*swaps)

    def _operate(self, name: str) -> None:
        self._hook(_Hook(functools.partial(self._hooks.operate, name), spreads=True), 2)
