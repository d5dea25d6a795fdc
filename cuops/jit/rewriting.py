"""Where a function that `jit` runs gets which hook."""

import functools
import inspect
import itertools
import re
import weakref
from collections.abc import Sequence
from types import CodeType

from bytecode import BinaryOp, Instr, Label
from bytecode.instr import CellVar

from cuops.bytecode.editing import TESTS_TRUTH, Editor, NotRewritableError, name_of
from cuops.bytecode.flow import Item, Oparg, Slot, loads_for_a_call
from cuops.graph.nodes import SourceLine
from cuops.jit import calls, hooks
from cuops.jit.recorder import Rewritten

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READ_FRAMES = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "_getframe", "currentframe"}
# These keep no operand, and run no code.
_HARMLESS = re.compile(
    "NOP|RESUME|NOT_TAKEN|PUSH_.*|POP_.*|COPY.*|SWAP|JUMP_.*|FOR_ITER|END_FOR|RETURN_(VALUE|CONST)"
    "|(STORE|DELETE)_FAST|DELETE_(GLOBAL|DEREF)|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE|IMPORT_FROM|LIST_TO_TUPLE"
    "|LOAD_(FAST.*|CONST|SMALL_INT|GLOBAL|DEREF|CLOSURE|ASSERTION_ERROR|COMMON_CONSTANT|BUILD_CLASS)"
    "|BUILD_(SLICE|STRING)|RAISE_VARARGS|RERAISE|CHECK_EXC_MATCH|CALL_INTRINSIC_1"
)
# How many operands each of these keeps.
_KEEPING = {
    "STORE_GLOBAL": 1,
    "STORE_DEREF": 1,
    "LIST_APPEND": 1,
    "SET_ADD": 1,
    "MAP_ADD": 2,
}
# What these leave is a bool, or else nothing is pending.
_DECIDING = {"TO_BOOL", "UNARY_NOT", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "CHECK_EXC_MATCH"}
_ITERATING = {"UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE", "GET_ITER"}
_RUNNING_ANY_CODE = {"IMPORT_NAME", "BEFORE_WITH", "WITH_EXCEPT_START", "LOAD_SPECIAL", "DELETE_ATTR", "DELETE_SUBSCR"}
_RUNNING_ANY_CODE |= {"FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"}
_OPERATORS = {
    "ADD": "add",
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
    "LSHIFT": "lshift",
    "RSHIFT": "rshift",
    "AND": "and",
    "OR": "or",
    "XOR": "xor",
    "UNARY_NEGATIVE": "neg",
    "UNARY_POSITIVE": "pos",
    "UNARY_INVERT": "invert",
}


# Code is looked up by its identity, as equal code may stem from two files.
_REWRITTEN: dict[tuple[int, bool], Rewritten | str] = {}


def rewritten(code: CodeType, is_unpacked: bool) -> Rewritten | str:
    """Return the code with hooks, or why it can have none.

    With `is_unpacked`, the caller takes a tuple that is returned apart at once.
    """
    key = id(code), is_unpacked
    if key not in _REWRITTEN:
        try:
            _REWRITTEN[key] = _with_hooks(code, is_unpacked)
        except NotRewritableError as error:
            _REWRITTEN[key] = str(error)
        weakref.finalize(code, _REWRITTEN.pop, key, None).atexit = False
    return _REWRITTEN[key]


def _with_hooks(code: CodeType, is_unpacked: bool) -> Rewritten:
    if code.co_flags & _SUSPENDS:
        raise NotRewritableError("it is a generator or a coroutine")
    if names := _READ_FRAMES.intersection(code.co_names):
        raise NotRewritableError(f"it uses {min(names)}, which reads its variables")
    writer = _Writer(code, is_unpacked)
    return Rewritten(writer.edited(), writer.instructions)


class _Writer(Editor):
    def __init__(self, code: CodeType, is_unpacked: bool) -> None:
        super().__init__(code)
        # A tuple that one of these takes is gone before other code can see it. The hooks look into an index.
        self._consumers = {"BINARY_SUBSCR", "STORE_SUBSCR", "UNPACK_SEQUENCE", *["RETURN_VALUE"] * is_unpacked}
        steps = self._steps.items()
        self._droppable = self._variables_to_drop([step for _, step in steps])
        # This maps the position of each loop's head to that of its end.
        targets = (
            (self._flow.positions[step.arg], position) for position, step in steps if isinstance(step.arg, Label)
        )
        self._loops = {head: end for head, end in targets if head < end}
        looped = {position for head, end in self._loops.items() for position in range(head, end)}
        self.instructions = len(self._items) - len(looped)

    def _keep(self, position: int, item: Item) -> None:
        self.output.append(item)
        if position in self._loops and not any(
            name_of(following) == "FOR_ITER" for following in self._items[position : position + 4]
        ):
            self._hook(hooks.WhileLoop(self._loops[position] - position), 0, 0)

    def _variables_to_drop(self, steps: Sequence[Instr]) -> set[str]:
        """Return the variables that may hold a pending array, but none that a string names, as numexpr reads those."""
        found = set(self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount])
        for earlier, step in itertools.pairwise(steps):
            if step.name == "STORE_FAST" and earlier.name not in ("FOR_ITER", "LOAD_CONST", "LOAD_SMALL_INT"):
                found.add(str(step.arg))
        texts = (step.arg for step in steps if step.name == "LOAD_CONST" and isinstance(step.arg, str))
        spared = {word for text in texts for word in re.findall(r"\w+", text)}
        spared.update(str(step.arg) for step in steps if step.name == "LOAD_FAST_AND_CLEAR")
        return found - spared

    def _rewrite(self, position: int, step: Instr) -> None:
        leaves = functools.partial(self._flow.leaves_a_try, position)
        # A loop's own hook sees to its end, as Python skips the instructions there.
        if step.has_jump() and step.name != "FOR_ITER" and (leaves(by_jumping=True) or leaves(by_jumping=False)):
            self._hook(hooks.LEAVING_TRY, 0, 0)
        self._replace(position, step)
        if step.name == "PUSH_EXC_INFO":
            self._hook(hooks.HANDLING, 0, 0)
        elif not step.has_jump() and step.name != "END_FOR" and leaves(by_jumping=False):
            self._hook(hooks.LEAVING_TRY, 0, 0)

    def _replace(self, position: int, step: Instr) -> None:
        name, stack = name_of(step), self._flow.stacks[position]
        argument: Oparg = step.arg
        line = SourceLine(self._code.co_filename, step.lineno or self._code.co_firstlineno)
        if name in ("CALL", "CALL_KW"):
            is_unpacked = name_of(self._next(position)) == "UNPACK_SEQUENCE"
            self._call(position, lambda names, slots: calls.BeforeCall(line, names, slots, is_unpacked), hooks.SETTLE)
        elif name == "BINARY_OP":
            _, is_in_place, operator = BinaryOp(argument).name.rpartition("INPLACE_")
            self._hook((hooks.InPlace if is_in_place else hooks.Operator)(line, _OPERATORS[operator], stack[-2:]), 2)
        elif name == "COMPARE_OP":
            operator, _, is_cast = argument.name.lower().partition("_")
            self._hook(hooks.Operator(line, operator, stack[-2:]), 2)
            self._add(*[("TO_BOOL",)] * bool(is_cast))
        elif name in _OPERATORS or getattr(argument, "name", "") == "INTRINSIC_UNARY_POSITIVE":
            self._hook(hooks.Unary(line, _OPERATORS.get(name, "pos")))
        elif name == "BINARY_SUBSCR":
            self._hook(hooks.GetItem(line), 2)
        elif name == "STORE_SUBSCR":
            self._hook(hooks.SetItem(line, stack[-3:-2]), 3, 0)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            attribute = argument[1] if isinstance(argument, tuple) else argument
            self._hook(hooks.Attribute(line, attribute, is_called=loads_for_a_call(step)))
            self._add_empty_slot(step)
        elif name == "LOAD_SUPER_ATTR":
            if not loads_for_a_call(step):
                self._hook(hooks.SETTLE, 0, 0)
            self._add((name, (False, *argument[1:])))
            self._add_empty_slot(step)
        elif name == "GET_ITER" and name_of(self._next(position)) == "FOR_ITER":
            self._loop(self._following[position])
        else:
            self._before(position, name, argument, stack)
            self.output.append(step)
            self._after(position, name, argument)

    def _before(self, position: int, name: str, argument: Oparg, stack: Sequence[Slot]) -> None:
        if name in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            count = argument * (1 + (name == "BUILD_MAP")) + (name == "BUILD_CONST_KEY_MAP")
            user = name_of(self._next(position)) if name == "BUILD_TUPLE" else ""
            if user not in self._consumers and set(stack[len(stack) - count :]) - {Slot.CONSTANT}:
                self._hook(hooks.KEPT, count, count)
        elif name in _KEEPING:
            self._hook(hooks.KEPT, _KEEPING[name], _KEEPING[name])
        elif name == "IS_OP":
            self._hook(hooks.IDENTITIES, 2, 2)
        elif name == "STORE_ATTR":
            self._hook(hooks.BeforeSetAttribute(argument), 2, 2)
        elif name == "CONTAINS_OP":
            self._hook(hooks.USED)
            self._hook(hooks.KEPT, 2, 2)
        elif name in _ITERATING or TESTS_TRUTH.fullmatch(name):
            if name in _ITERATING or name_of(self._items[position - 1]) not in _DECIDING:
                self._hook(hooks.USED)
        elif name in _RUNNING_ANY_CODE:
            self._hook(hooks.SETTLE, 0, 0)
        elif name == "CALL_FUNCTION_EX":
            depth, _ = self._starred_depths()
            self._add(("SWAP", depth))
            self._hook(calls.STARRED)
            self._add(("SWAP", depth))
        elif not _HARMLESS.fullmatch(name):
            raise NotRewritableError(f"jit does not follow its instruction {name}")

    def _after(self, position: int, name: str, argument: Oparg) -> None:
        if name == "RESUME":
            parameters = self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount]
            for cell in (CellVar(name) for name in self._code.co_cellvars if name in parameters):
                self._add(("LOAD_DEREF", cell))
                self._hook(hooks.KEPT, 1, 1)
                self._add(("STORE_DEREF", cell))
        is_droppable = (
            name in ("LOAD_FAST", "LOAD_FAST_CHECK") and isinstance(argument, str) and argument in self._droppable
        )
        if is_droppable and not self._flow.is_read_later(position, argument):
            self._add(("COPY", 1))
            self._hook(hooks.DROPPED)
            self._add(("STORE_FAST", argument))

    def _loop(self, head: int) -> None:
        """`head` is the position of FOR_ITER."""
        is_in_a_try = self._flow.catcher(head) is not None
        label = max(position for position in self._flow.positions.values() if position < head)
        target = self._next(head)
        if name_of(target) == "NOT_TAKEN":
            target = self._next(head := self._following[head])
        variable = target.arg if isinstance(target, Instr) and target.name == "STORE_FAST" else None
        is_counted = isinstance(variable, str) and not self._flow.is_read_later(self._following[head], variable)
        body = self._items[head : self._loops.get(label, head)]
        uses_items = not is_counted and any(name_of(item) == "BINARY_SUBSCR" for item in body)
        self._hook(hooks.ForLoop(len(body), indexes_with_items=uses_items, is_in_a_try=is_in_a_try))
        self.output.append(self._step)
