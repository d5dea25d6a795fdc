"""What can be known of a function's bytecode without running it: what is on the stack, and which locals are dead."""

import enum
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from bytecode.instr import Instr, Label, SetLineno, TryBegin, TryEnd

Item: TypeAlias = Instr | Label | TryBegin | TryEnd | SetLineno
# The class of an instruction's argument follows from its name, which the bytecode package's types do not say.
Oparg: TypeAlias = Any

# A call takes two slots before its arguments. Unless it is a method's, one of them is empty.
EMPTY_FOLLOWS_CALLEE = sys.version_info >= (3, 13)

_MAKE_RESULTS = {"BINARY_OP", "UNARY_NEGATIVE", "UNARY_INVERT", "COMPARE_OP", "CALL", "CALL_KW"}


class Slot(enum.Enum):
    UNKNOWN = enum.auto()
    # It is the same on every run: a literal, or a slice or a tuple of such.
    CONSTANT = enum.auto()
    # This is a hint: a wrong one costs another memory order.
    TEMPORARY = enum.auto()
    # These hold no object, or perhaps none, and must never be handed to a hook.
    EMPTY = enum.auto()
    PERHAPS_EMPTY = enum.auto()


Stack: TypeAlias = tuple[Slot, ...]


def loads_for_a_call(step: Instr) -> bool:
    """Whether a load fills both of a call's first slots."""
    argument: Oparg = step.arg
    has_flag = step.name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR") and isinstance(argument, tuple)
    return step.name == "LOAD_METHOD" or (has_flag and bool(argument[0]))


class Flow:
    """`stacks` has the stack before each item that can be reached."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self.positions = {item: position for position, item in enumerate(items) if isinstance(item, Label)}
        self._handlers: list[TryBegin | None] = []
        handler = None
        for item in items:
            handler = item if isinstance(item, TryBegin) else None if isinstance(item, TryEnd) else handler
            self._handlers.append(handler)
        self.stacks = self._follow_the_stack()
        self._live = self._find_live_variables()

    def is_read_later(self, position: int, variable: str) -> bool:
        return any(variable in self._live[following] for following, _ in self.successors(position))

    def live_variables(self, position: int) -> frozenset[str]:
        return self._live[position]

    @functools.cached_property
    def bound_variables(self) -> dict[int, frozenset[str]]:
        """For each item, the variables that have surely been assigned since the function began."""
        bound = {0: frozenset[str]()}
        pending = [0]
        while pending:
            step, before = self._items[position := pending.pop()], bound[position]
            after = before
            if isinstance(step, Instr) and isinstance(step.arg, str) and "_FAST" in step.name:
                is_unbinding = step.name in ("DELETE_FAST", "LOAD_FAST_AND_CLEAR")
                after = before - {step.arg} if is_unbinding else before | {step.arg}
            for following, jumps in self.successors(position):
                found = before & after if jumps is None else after
                if following not in bound or not bound[following] <= found:
                    bound[following] = bound.get(following, found) & found
                    pending.append(following)
        return bound

    def handler(self, position: int) -> TryBegin | None:
        return self._handlers[position]

    def catchers_left(self, position: int, *, by_jumping: bool) -> set[int]:
        """Return the catchers of the instruction that the next one does not have."""
        if self._handlers[position] is None:
            return set()
        successors = [following for following, jumps in self.successors(position) if jumps is by_jumping]
        return {
            catcher
            for after in successors
            for catcher in self.catchers(position)
            if catcher not in self.catchers(after)
        }

    def catchers(self, position: int) -> list[int]:
        """Return where the code starts that may catch the next instruction's exception, for each `try` and `with`."""
        handler = self._handlers[self.next_step(position)]
        if handler is None:
            return []
        assert isinstance(handler.target, Label)
        start = self.next_step(self.positions[handler.target])
        # Any other handler only cleans up.
        return [start] * (getattr(self._items[start], "name", "") == "PUSH_EXC_INFO") + self.catchers(start)

    def caught_names(self, catcher: int) -> set[str] | None:
        """Return the names after a `try`'s `except`s. None stands for any exception, or for more than names."""
        names, position = set[str](), catcher + 1
        while True:
            step: Oparg = self._items[position := self.next_step(position)]
            if step.name == "RERAISE":
                return names
            if step.name == "LOAD_GLOBAL":
                names.add(step.arg[1])
            elif step.name.endswith("IF_FALSE") and names:
                position = self.positions[step.arg]
            elif step.name not in ("BUILD_TUPLE", "CHECK_EXC_MATCH"):
                return None
            position += 1

    def next_step(self, position: int) -> int:
        """Return the first instruction from there on that does anything. Python leaves the others out of a `try`."""
        while getattr(self._items[position], "name", "NOP") in ("NOP", "NOT_TAKEN"):
            position += 1
        return position

    def successors(self, position: int) -> Iterator[tuple[int, bool | None]]:
        """Yield each following position with whether it is jumped to, or with None if an exception leads there."""
        item, handler = self._items[position], self._handlers[position]
        is_step = isinstance(item, Instr)
        if isinstance(item, Instr) and isinstance(item.arg, Label):
            yield self.positions[item.arg], True
        if position + 1 < len(self._items) and not (isinstance(item, Instr) and item.is_final()):
            yield position + 1, False
        if handler and is_step:
            assert isinstance(handler.target, Label)
            yield self.positions[handler.target], None

    def _follow_the_stack(self) -> dict[int, Stack]:
        stacks: dict[int, Stack] = {0: ()}
        pending = [0]
        while pending:
            position = pending.pop()
            for following, jumps in self.successors(position):
                if following not in stacks:
                    stacks[following] = self._stack_after(position, stacks[position], jumps)
                    pending.append(following)
        return stacks

    def _stack_after(self, position: int, stack: Stack, jumps: bool | None) -> Stack:
        step, handler = self._items[position], self._handlers[position]
        if handler and jumps is None:
            return (*stack[: handler.stack_depth], *[Slot.UNKNOWN] * (1 + handler.push_lasti))
        if isinstance(step, Label):
            # Paths meet here.
            return tuple(Slot.UNKNOWN if slot in (Slot.CONSTANT, Slot.TEMPORARY) else slot for slot in stack)
        if not isinstance(step, Instr) or step.name in ("PRECALL", "KW_NAMES", "NOP"):
            return stack
        name, argument = step.name, step.arg
        if name == "SWAP" and isinstance(argument, int):
            swapped = list(stack)
            swapped[-1], swapped[-argument] = swapped[-argument], swapped[-1]
            return tuple(swapped)
        if isinstance(argument, int) and name in ("COPY", "BUILD_SLICE", "BUILD_TUPLE") and argument:
            taken = stack[-argument:][: 1 if name == "COPY" else None]
            if set(taken) == {Slot.CONSTANT}:
                return (*(stack if name == "COPY" else stack[:-argument]), Slot.CONSTANT)
        # Python 3.11 counts a call's arguments off at PRECALL.
        depth = len(stack) + (
            -1 - argument if name == "CALL" and isinstance(argument, int) else step.stack_effect(jumps)
        )
        made = _made_by(step) if depth >= len(stack) or not name.startswith(("POP", "STORE", "END")) else ()
        kept = depth - len(made)
        return (*stack[:kept], *[Slot.UNKNOWN] * (kept - len(stack)), *made)

    def _find_live_variables(self) -> list[frozenset[str]]:
        """Return, for each item, the variables that may be read from there on before they are assigned."""
        live = [frozenset[str]()] * len(self._items)
        successors = [list(self.successors(position)) for position in range(len(live))]
        has_changed = True
        while has_changed:
            has_changed = False
            for position in reversed(range(len(live))):
                step = self._items[position]
                found = frozenset[str]().union(
                    *(live[following] for following, jumps in successors[position] if jumps is not None)
                )
                if isinstance(step, Instr) and "_FAST" in step.name and isinstance(step.arg, str):
                    found = found | {step.arg} if step.name.startswith("LOAD") else found - {step.arg}
                found = found.union(*(live[following] for following, jumps in successors[position] if jumps is None))
                has_changed |= found != live[position]
                live[position] = found
        return live


def _made_by(step: Instr) -> Stack:
    """What it leaves on top. A method is loaded as an attribute once the code is rewritten."""
    if loads_for_a_call(step):
        return (Slot.UNKNOWN, Slot.EMPTY) if EMPTY_FOLLOWS_CALLEE else (Slot.EMPTY, Slot.UNKNOWN)
    if step.name == "LOAD_SPECIAL":
        return Slot.UNKNOWN, Slot.PERHAPS_EMPTY
    if step.name in ("LOAD_CONST", "LOAD_SMALL_INT", "PUSH_NULL"):
        return (Slot.EMPTY if step.name == "PUSH_NULL" else Slot.CONSTANT,)
    if step.name in _MAKE_RESULTS:
        return (Slot.TEMPORARY,)
    replaces_the_top = step.name.startswith(
        ("BINARY", "BUILD", "CALL", "LOAD", "UNPACK", "UNARY", "GET", "IS_", "CONT", "FORMAT", "MAKE_F", "IMPORT")
    )
    return (Slot.UNKNOWN,) if replaces_the_top else ()
