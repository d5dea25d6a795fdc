"""Putting hooks into a copy of a function's bytecode.

A hook is called by subscripting it, as that instruction needs nothing else on the stack in any version of Python.
Calls stay in the function's own frame, so `super()`, warnings and tracebacks see what they would.
"""

import inspect
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from bytecode import BinaryOp, Bytecode, Instr, Label
from bytecode.instr import CellVar

from cuops.tracing.jit import calls, hooks
from cuops.tracing.jit.flow import EMPTY_FOLLOWS_CALLEE, Flow, Item, Slot, loads_for_a_call
from cuops.tracing.jit.forms import SourceLine

NEWEST_PYTHON = (3, 14)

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
_TESTING = re.compile("TO_BOOL|UNARY_NOT|.*JUMP.*_IF_(TRUE|FALSE).*")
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


class NotRewritableError(Exception):
    """Its message says why the function runs plainly."""


class Rewritten(NamedTuple):
    code: CodeType
    instructions: int  # outside its loops


def rewritten(code: CodeType, *, is_unpacked: bool) -> Rewritten:
    """With `is_unpacked`, the caller takes a tuple that is returned apart at once."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] > NEWEST_PYTHON:
        raise NotRewritableError(f"jit knows the bytecode of CPython up to {'.'.join(map(str, NEWEST_PYTHON))}")
    if code.co_flags & _SUSPENDS:
        raise NotRewritableError("it is a generator or a coroutine")
    if names := _READ_FRAMES.intersection(code.co_names):
        raise NotRewritableError(f"it uses {min(names)}, which reads its variables")
    original = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    writer = _Writer(code, [part for item in original for part in _simplified(item)], is_unpacked)
    original[:] = writer.output
    return Rewritten(original.to_code(), writer.instructions)


def _simplified(item: Item) -> Iterator[Item]:
    """In the plainest instructions that do the same."""
    if not isinstance(item, Instr):
        yield item
        return
    name, argument = item.name.replace("_BORROW", ""), item.arg
    if isinstance(argument, tuple) and name.count("_FAST") == 2:
        names = re.findall("[A-Z]+_FAST", name)
        yield from (Instr(own, one, location=item.location) for own, one in zip(names, argument, strict=True))
    elif name in ("BINARY_SLICE", "STORE_SLICE"):
        yield Instr("BUILD_SLICE", 2, location=item.location)
        yield _subscript(item) if name == "BINARY_SLICE" else Instr("STORE_SUBSCR", location=item.location)
    elif name != "PRECALL":
        yield item if name == item.name else Instr(name, argument, location=item.location)


def _subscript(like: Instr) -> Instr:
    if sys.version_info >= (3, 14):
        return Instr("BINARY_OP", BinaryOp.SUBSCR, location=like.location)
    return Instr("BINARY_SUBSCR", location=like.location)


def _name_of(item: Item | None) -> str:
    if not isinstance(item, Instr):
        return ""
    return "BINARY_SUBSCR" if item.name == "BINARY_OP" and item.arg == getattr(BinaryOp, "SUBSCR", None) else item.name


class _Writer:
    def __init__(self, code: CodeType, items: Sequence[Item], is_unpacked: bool) -> None:
        # A tuple that one of these takes is gone before other code can see it. The hooks look into an index.
        self._consumers = {"BINARY_SUBSCR", "STORE_SUBSCR", "UNPACK_SEQUENCE", *["RETURN_VALUE"] * is_unpacked}
        self._code, self._items, self._flow = code, items, Flow(items)
        self.output: list[Item] = []
        self._keywords: Instr | None = None
        steps = [(place, item) for place, item in enumerate(items) if isinstance(item, Instr)]
        self._following = {place: later for (place, _), (later, _) in itertools.pairwise(steps)}
        self._droppable = self._variables_to_drop([step for _, step in steps])
        # By the place of its head, where each loop ends.
        targets = ((self._flow.places[step.arg], place) for place, step in steps if isinstance(step.arg, Label))
        self._loops = {head: end for head, end in targets if head < end}
        self.instructions = len(items) - len({p for head, end in self._loops.items() for p in range(head, end)})
        self._step = steps[0][1]
        for place, item in enumerate(items):
            if isinstance(item, Instr) and place in self._flow.stacks:
                self._step = item
                self._rewrite(place, item)
                continue
            self.output.append(item)
            if place in self._loops and not any(_name_of(own) == "FOR_ITER" for own in items[place : place + 4]):
                self._hook(hooks.LoopHead(self._loops[place] - place), 0, 0)

    def _variables_to_drop(self, steps: Sequence[Instr]) -> set[str]:
        """Those that may hold a pending array. One that a string names may be read from the frame, as by numexpr."""
        found = set(self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount])
        for earlier, step in itertools.pairwise(steps):
            if step.name == "STORE_FAST" and earlier.name not in ("FOR_ITER", "LOAD_CONST", "LOAD_SMALL_INT"):
                found.add(str(step.arg))
        texts = (step.arg for step in steps if step.name == "LOAD_CONST" and isinstance(step.arg, str))
        spared = {word for text in texts for word in re.findall(r"\w+", text)}
        spared.update(str(step.arg) for step in steps if step.name == "LOAD_FAST_AND_CLEAR")
        return found - spared

    def _rewrite(self, place: int, step: Instr) -> None:
        name, stack = _name_of(step), self._flow.stacks[place]
        argument: Any = step.arg
        line = SourceLine(self._code.co_filename, step.lineno or self._code.co_firstlineno)
        if name == "KW_NAMES" or (name == "LOAD_CONST" and _name_of(self._next(place)) == "CALL_KW"):
            self._keywords = step
        elif name in ("CALL", "CALL_KW"):
            self._call(place, line, argument, stack[: -1 if name == "CALL_KW" else None])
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
        elif name == "GET_ITER" and _name_of(self._next(place)) == "FOR_ITER":
            self._loop(self._following[place])
        else:
            self._before(place, name, argument, stack)
            self.output.append(step)
            self._after(place, name, argument)

    def _before(self, place: int, name: str, argument: Any, stack: Sequence[Slot]) -> None:
        if name in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            count = argument * (1 + (name == "BUILD_MAP")) + (name == "BUILD_CONST_KEY_MAP")
            user = _name_of(self._next(place)) if name == "BUILD_TUPLE" else ""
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
        elif name in _ITERATING or _TESTING.fullmatch(name):
            if name in _ITERATING or _name_of(self._items[place - 1]) not in _DECIDING:
                self._hook(hooks.USED)
        elif name in _RUNNING_ANY_CODE:
            self._hook(hooks.SETTLE, 0, 0)
        elif name == "CALL_FUNCTION_EX":
            depth = 4 if sys.version_info >= (3, 14) else 2 + (argument & 1) + EMPTY_FOLLOWS_CALLEE
            self._add(("SWAP", depth))
            self._hook(calls.STARRED)
            self._add(("SWAP", depth))
        elif not _HARMLESS.fullmatch(name):
            raise NotRewritableError(f"jit does not follow its instruction {name}")

    def _after(self, place: int, name: str, argument: Any) -> None:
        if name == "RESUME":
            parameters = self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount]
            for cell in (CellVar(own) for own in self._code.co_cellvars if own in parameters):
                self._add(("LOAD_DEREF", cell))
                self._hook(hooks.KEPT, 1, 1)
                self._add(("STORE_DEREF", cell))
        is_droppable = (
            name in ("LOAD_FAST", "LOAD_FAST_CHECK") and isinstance(argument, str) and argument in self._droppable
        )
        if is_droppable and not self._flow.is_read_later(place, argument):
            self._add(("COPY", 1))
            self._hook(hooks.DROPPED)
            self._add(("STORE_FAST", argument))

    def _call(self, place: int, line: SourceLine, count: int, stack: Sequence[Slot]) -> None:
        first, keywords, self._keywords = stack[-count - 2 : len(stack) - count], self._keywords, None
        if Slot.PERHAPS_EMPTY in first:
            self._hook(hooks.SETTLE, 0, 0)
        else:
            # The hook takes the callee and the arguments, which must lie side by side.
            size = count + 2 - (Slot.EMPTY in first)
            depths = [2] if not count else [count + 2, count + 1, count + 2]
            swaps = [("SWAP", depth) for depth in depths if first[1] is Slot.EMPTY]
            names: Any = keywords.arg if keywords else ()
            is_unpacked = _name_of(self._next(place)) == "UNPACK_SEQUENCE"
            self._add(*swaps)
            self._hook(calls.Call(line, names, stack[len(stack) - size + 1 :], is_unpacked), size, size)
            self._add(*swaps)
        self.output += [keywords] if keywords else []
        self._add(*[("PRECALL", count)] * (sys.version_info < (3, 12)))
        self.output.append(self._step)

    def _loop(self, head: int) -> None:
        """`head` is the place of FOR_ITER."""
        label = max(own for own in self._flow.places.values() if own < head)
        target: Any = self._next(head)
        if _name_of(target) == "NOT_TAKEN":
            target = self._next(head := self._following[head])
        is_counted = _name_of(target) == "STORE_FAST" and not self._flow.is_read_later(
            self._following[head], target.arg
        )
        body = self._items[head : self._loops.get(label, head)]
        uses_items = not is_counted and any(_name_of(own) == "BINARY_SUBSCR" for own in body)
        self._hook(hooks.Loop(len(body), indexes_with_items=uses_items))
        self.output.append(self._step)

    def _next(self, place: int) -> Item | None:
        return self._items[self._following[place]] if place in self._following else None

    def _add_empty_slot(self, load: Instr) -> None:
        if loads_for_a_call(load):
            self._add(("PUSH_NULL",), *[("SWAP", 2)] * (not EMPTY_FOLLOWS_CALLEE))

    def _hook(self, hook: object, takes: int | None = None, gives: int | None = None) -> None:
        """By default it takes the top of the stack and replaces that.

        It gets `takes` operands as a list, which it may empty, and returns `gives` results from the top down.
        """
        if takes is None:
            self._add(("LOAD_CONST", hook), ("SWAP", 2))
        else:
            self._add(("BUILD_LIST", takes) if takes else ("LOAD_CONST", None), ("LOAD_CONST", hook), ("SWAP", 2))
        self.output.append(_subscript(self._step))
        if gives is not None:
            self._add(("UNPACK_SEQUENCE", gives) if gives else ("POP_TOP",))

    def _add(self, *steps: tuple[Any, ...]) -> None:
        self.output += [Instr(*step, location=self._step.location) for step in steps]
