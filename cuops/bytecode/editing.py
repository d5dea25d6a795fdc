"""Putting hooks into a copy of a function's bytecode.

A hook is called by subscripting it, as that instruction needs nothing else on the stack in any version of Python.
Calls stay in the function's own frame, so `super()`, warnings and tracebacks see what they would.
"""

import itertools
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import TypeVar

from bytecode import BinaryOp, Bytecode, Instr
from bytecode.instr import InstrLocation

from cuops.bytecode.flow import EMPTY_FOLLOWS_CALLEE, Flow, Item, Oparg, Slot, Stack, loads_for_a_call

NEWEST_PYTHON = (3, 15)
# The instructions that ask for a value's truth.
TESTS_TRUTH = re.compile("TO_BOOL|UNARY_NOT|.*JUMP.*_IF_(TRUE|FALSE).*")

# Python 3.15 loads these by an instruction of their own.
_COMMON_LITERALS = {"CONSTANT_NONE": None, "CONSTANT_TRUE": True, "CONSTANT_FALSE": False, "CONSTANT_MINUS_ONE": -1}
# A hook needs up to this many slots more on the stack: for copies of a call's operands, their list and itself.
_HOOKS_STACK = 8
# The bytecode package writes a later column as a byte that starts a new entry of the line table. Python then misnumbers
# the lines, and under a trace function writes past the end of a buffer.
_COLUMNS = 128

_Result = TypeVar("_Result")


class NotRewritableError(Exception):
    """Its message says why a function cannot be given hooks."""


class Editor(ABC):
    """A subclass says what takes the place of each instruction, by adding to `output`."""

    def __init__(self, code: CodeType) -> None:
        if sys.implementation.name != "cpython" or sys.version_info[:2] > NEWEST_PYTHON:
            raise NotRewritableError(f"cuops knows the bytecode of CPython up to {'.'.join(map(str, NEWEST_PYTHON))}")
        self._code, self._bytecode = code, Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
        self._items = [part for item in self._bytecode for part in _simplified(item)]
        if "BUILD_INTERPOLATION" in map(name_of, self._items):
            raise NotRewritableError("it has a t-string, which the bytecode package cannot write")
        self._flow = Flow(self._items)
        self._steps = {position: item for position, item in enumerate(self._items) if isinstance(item, Instr)}
        self._following = dict(itertools.pairwise(self._steps))
        self._step = next(iter(self._steps.values()))
        # The instruction that names a call's keywords, which must stay next to the call.
        self._keywords: Instr | None = None
        self.output: list[Item] = []
        # The slots on the stack that a subclass needs, beyond those of a hook.
        self._more_stack = 0

    def edited(self) -> CodeType:
        for position, item in enumerate(self._items):
            if not isinstance(item, Instr) or position not in self._flow.stacks:
                self._keep(position, item)
                continue
            self._step = item
            self._begin(position)
            if item.name == "KW_NAMES" or (item.name == "LOAD_CONST" and name_of(self._next(position)) == "CALL_KW"):
                self._keywords = item
            else:
                self._rewrite(position, item)
        self._end()
        self._bytecode[:] = self.output
        # Hooks leave the depths of the handlers as they are, and working those out again would double the time.
        stack_size = self._code.co_stacksize + _HOOKS_STACK + self._more_stack
        return self._bytecode.to_code(stacksize=stack_size, compute_exception_stack_depths=False)

    @abstractmethod
    def _rewrite(self, position: int, step: Instr) -> None: ...

    def _begin(self, position: int) -> None:  # noqa: B027
        """Add what comes before an instruction."""

    def _end(self) -> None:  # noqa: B027
        """Add what comes after the function's last instruction."""

    def _keep(self, position: int, item: Item) -> None:
        """Take a label, the edge of a `try`, or an instruction that is never reached."""
        self.output.append(item)

    def _next(self, position: int) -> Item | None:
        return self._items[self._following[position]] if position in self._following else None

    def _call(self, position: int, hook_for: Callable[[tuple[str, ...], Stack], object], blind_hook: object) -> None:
        """Write a call, after a hook that takes and gives the callee and the arguments.

        `hook_for` makes it, from the keywords' names and the arguments' slots. If the callee cannot be found on the
        stack, as for the methods that `with` calls, any `blind_hook` runs instead, and takes nothing.
        """
        count: Oparg = self._step.arg
        stack = self._flow.stacks[position][: -1 if self._step.name == "CALL_KW" else None]
        first, keywords, self._keywords = stack[-count - 2 : len(stack) - count], self._keywords, None
        if Slot.PERHAPS_EMPTY in first:
            if blind_hook:
                self._hook(blind_hook, 0, 0)
        else:
            # The callee and the arguments must lie side by side.
            size = count + 2 - (Slot.EMPTY in first)
            depths = [2] if not count else [count + 2, count + 1, count + 2]
            swaps = [("SWAP", depth) for depth in depths if first[1] is Slot.EMPTY]
            names: Oparg = keywords.arg if keywords else ()
            self._add(*swaps)
            self._hook(hook_for(names, stack[len(stack) - size + 1 :]), size, size)
            self._add(*swaps)
        self.output += [keywords] if keywords else []
        self._add(*[("PRECALL", count)] * (sys.version_info < (3, 12)))
        self.output.append(self._step)

    def _starred_depths(self) -> tuple[int, int]:
        """How deep the callee and the positional arguments lie, at a call with ``*`` or ``**``."""
        flags: Oparg = self._step.arg
        arguments = 2 if sys.version_info >= (3, 14) else 1 + (flags & 1)
        return arguments + 1 + EMPTY_FOLLOWS_CALLEE, arguments

    def _add_empty_slot(self, load: Instr) -> None:
        if loads_for_a_call(load):
            self._add(("PUSH_NULL",), *[("SWAP", 2)] * (not EMPTY_FOLLOWS_CALLEE))

    def _hook(self, hook: object, takes: int | None = None, gives: int | None = None) -> None:
        """By default a hook takes the top of the stack and replaces that.

        It gets `takes` operands as a list, which it may empty, and returns `gives` results from the top down.
        """
        if takes is None:
            self._add(("LOAD_CONST", hook), ("SWAP", 2))
        else:
            self._add(("BUILD_LIST", takes) if takes else ("LOAD_CONST", None), ("LOAD_CONST", hook), ("SWAP", 2))
        self.output.append(_subscript(self._step))
        if gives is not None:
            self._add(("UNPACK_SEQUENCE", gives) if gives else ("POP_TOP",))

    def _add(self, *steps: tuple[Oparg, ...]) -> None:
        self.output += [Instr(*step, location=self._step.location) for step in steps]


def call_with_keywords(function: Callable[..., _Result], keywords: Sequence[str], /, *values: object) -> _Result:
    """Make a call whose values lie as they do on the stack, where the last ones have the names in `keywords`."""
    if not keywords:
        return function(*values)
    count = len(values) - len(keywords)
    return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))


def name_of(item: Item | None) -> str:
    """An instruction's name, as Python 3.11 spells a subscript."""
    if not isinstance(item, Instr):
        return ""
    return "BINARY_SUBSCR" if item.name == "BINARY_OP" and item.arg == getattr(BinaryOp, "SUBSCR", None) else item.name


def _simplified(item: Item) -> Iterator[Item]:
    """The plainest instructions that do what an item does."""
    if not isinstance(item, Instr):
        yield item
        return
    if (at := item.location) and at.lineno == at.end_lineno and (at.end_col_offset or 0) >= _COLUMNS:
        item.location = InstrLocation(at.lineno, at.lineno, None, None)
    name, argument = item.name.replace("_BORROW", ""), item.arg
    if isinstance(argument, tuple) and name.count("_FAST") == 2:
        names = re.findall("[A-Z]+_FAST", name)
        yield from (Instr(half, one, location=item.location) for half, one in zip(names, argument, strict=True))
    elif name in ("BINARY_SLICE", "STORE_SLICE"):
        yield Instr("BUILD_SLICE", 2, location=item.location)
        yield _subscript(item) if name == "BINARY_SLICE" else Instr("STORE_SUBSCR", location=item.location)
    elif name == "LOAD_COMMON_CONSTANT" and (constant := getattr(argument, "name", "")) in _COMMON_LITERALS:
        yield Instr("LOAD_CONST", _COMMON_LITERALS[constant], location=item.location)
    elif name != "PRECALL":
        yield item if name == item.name else Instr(name, argument, location=item.location)


def _subscript(like: Instr) -> Instr:
    if sys.version_info >= (3, 14):
        return Instr("BINARY_OP", BinaryOp.SUBSCR, location=like.location)
    return Instr("BINARY_SUBSCR", location=like.location)
