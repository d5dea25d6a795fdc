"""Where a function that `grad` runs gets which hook."""

import functools
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

from bytecode import BinaryOp, Instr

from cuops.bytecode.editing import TESTS_TRUTH, Editor, NotRewritableError, name_of
from cuops.bytecode.flow import Oparg, loads_for_a_call
from cuops.grad.memory import Value
from cuops.jit.rewriting import OPERATOR_NAMES
from cuops.tracing.origins import is_installed

# These use the elements of their last operand.
_READING = {"UNARY_NEGATIVE", "UNARY_POSITIVE", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "CONTAINS_OP"}
_READING |= {"FORMAT_SIMPLE", "CONVERT_VALUE"}
_PAUSING = {"JUMP_BACKWARD", "BEFORE_WITH", "WITH_EXCEPT_START"}


class Hooks(NamedTuple):
    callee: Callable[[Value, bool], Value]
    operate: Callable[[str, Value, Value], Value]
    get_item: Callable[[Value, Value], Value]
    set_item: Callable[[Value, Value, Value], None]
    attribute: Callable[[str, Value], Value]
    iterated: Callable[[Value], Value]
    seen: Callable[[Value], Value]
    # It also runs where a `with` begins or ends, which may change the stream.
    end_round: Callable[[None], None]


class _Hook:
    """Subscripting it calls a function, with the one operand or with a list of them."""

    __slots__ = ("_function", "_spreads")

    def __init__(self, function: Callable[..., Value], *, spreads: bool = False) -> None:
        self._function, self._spreads = function, spreads

    def __getitem__(self, operands: Value) -> Value:
        return self._function(*operands) if self._spreads else self._function(operands)


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """Code that can have no hooks runs as it is, and the stand-ins refuse what it cannot do without them."""
    try:
        return _Writer(code, hooks).edited()
    except NotRewritableError:
        return code.replace()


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
        elif name == "STORE_ATTR" and argument in ("real", "imag"):
            self._hook(_Hook(functools.partial(_set_part, hooks, argument), spreads=True), 2, 0)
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
        if name == "GET_ITER":
            self._hook(_Hook(self._hooks.iterated))
        elif name in _PAUSING:
            self._hook(_Hook(self._hooks.end_round), 0, 0)
        elif name == "CALL_FUNCTION_EX":
            depth = self._starred_depths()[0]
            self._add(("SWAP", depth))
            self._hook(self._callee)
            self._add(("SWAP", depth))
        elif (
            name in _READING
            or TESTS_TRUTH.fullmatch(name)
            or getattr(argument, "name", "") == "INTRINSIC_UNARY_POSITIVE"
            or (name == "FORMAT_VALUE" and not argument & 4)
        ):
            self._hook(_Hook(self._hooks.seen))

    def _operate(self, name: str) -> None:
        self._hook(_Hook(functools.partial(self._hooks.operate, name), spreads=True), 2)


def _set_part(hooks: Hooks, name: str, value: Value, owner: Value) -> None:
    if getattr(getattr(owner, "dtype", None), "kind", "") == "c" and hasattr(owner, "strides"):
        hooks.set_item(value, getattr(owner, name), ...)
    else:
        setattr(owner, name, value)
