"""Finding the stretches of a function that one hook may record at once. They are instructions with no branch."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from bytecode import Instr

from cuops.bytecode.editing import name_of
from cuops.bytecode.flow import EMPTY_FOLLOWS_CALLEE, Flow, Oparg, Slot, loads_for_a_call

# How many operands each instruction with a hook takes, unless its argument says so.
_OPERATIONS = {"BINARY_OP": 2, "COMPARE_OP": 2, "BINARY_SUBSCR": 2, "STORE_SUBSCR": 3, "LOAD_ATTR": 1, "LOAD_METHOD": 1}
_OPERATIONS |= {"UNARY_NEGATIVE": 1, "UNARY_INVERT": 1}
_OF_CALLS = {"CALL", "CALL_KW", "KW_NAMES", "PUSH_NULL"}
ENDING_A_STATEMENT = ("STORE_", "POP_", "RESUME", "JUMP", "NOP", "NOT_TAKEN")
# With fewer hooks, those take no longer than a stretch's own does.
_LEAST_HOOKS = 3


class Node(NamedTuple):
    """A value in a stretch. `operands` are the numbers of earlier ones."""

    kind: str  # "input", "constant", "dropped", "BUILD_SLICE", "BUILD_TUPLE" or "hook"
    operands: tuple[int, ...]
    detail: Oparg  # a constant's value, or the position of a hook's instruction


class Stretch(NamedTuple):
    end: int  # the position of its last instruction
    nodes: list[Node]
    # Its inputs are the nodes for the values that it takes off the stack, the lowest first, and then those of `loads`.
    inputs: list[int]
    loads: list[tuple[str, Oparg]]
    # Its outputs are the nodes for what it leaves on the stack, the lowest first, and then for `variables`.
    outputs: list[int]
    variables: list[str]


class _NoFurtherError(Exception):
    pass


def stretch_at(
    start: int,
    steps: Mapping[int, Instr],
    flow: Flow,
    bound: Collection[str],
    is_dropped: Callable[[int], bool],
    *,
    with_calls: bool,
) -> Stretch | None:
    """Return the longest one without calls, or else one statement with some. The variables `bound` are assigned."""
    follower, found, position = _Follower(flow.stacks[start], bound), None, start
    hooks = calls = 0
    while (step := steps.get(position)) and not flow.catchers_left(position, by_jumping=False):
        name = name_of(step)
        if not with_calls and (name in _OF_CALLS or loads_for_a_call(step)):
            break
        try:
            follower.follow(position, step, is_dropped(position))
        except _NoFurtherError:
            break
        hooks, calls = hooks + (name in _OPERATIONS or name.startswith("CALL")), calls + name.startswith("CALL")
        is_complete = None not in follower.stack and (name in _OPERATIONS or name.startswith(("CALL", "STORE", "POP")))
        if is_complete and hooks >= _LEAST_HOOKS and bool(calls) is with_calls:
            found = follower.stretch(position)
        if with_calls and name.startswith(ENDING_A_STATEMENT) and not follower.stack:
            break
        position += 1
    return found


class _Follower:
    """It runs instructions on the numbers of nodes. None on its stack is a call's empty slot."""

    def __init__(self, below: tuple[Slot, ...], bound: Collection[str]) -> None:
        self._below, self._bound = list(below), bound
        self.stack: list[int | None] = []
        self._nodes: list[Node] = []
        self._taken: list[int] = []
        self._loaded: dict[str, tuple[int, tuple[str, Oparg]]] = {}
        self._assigned: dict[str, int] = {}

    def stretch(self, end: int) -> Stretch:
        outputs = [number for number in (*self.stack, *self._assigned.values()) if number is not None]
        inputs = [*self._taken, *(number for number, _ in self._loaded.values())]
        loads = [load for _, load in self._loaded.values()]
        return Stretch(end, self._nodes.copy(), inputs, loads, outputs, list(self._assigned))

    def follow(self, position: int, step: Instr, is_dropped: bool) -> None:
        name, stack = name_of(step), self.stack
        argument: Oparg = step.arg
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(self._add("constant", (), argument))
        elif (
            name == "LOAD_FAST"
            and isinstance(argument, str)
            and (argument in self._assigned or argument in self._bound)
        ):
            value = self._assigned[argument] if argument in self._assigned else self._load(name, argument)
            stack.append(value)
            if is_dropped:
                self._assigned[argument] = self._add("dropped", (value,))
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            stack.append(self._load(name, (False, argument[1]) if name == "LOAD_GLOBAL" else argument))
        elif name == "STORE_FAST" and isinstance(argument, str):
            (self._assigned[argument],) = self._pop(1)
        elif name in ("BUILD_SLICE", "BUILD_TUPLE"):
            stack.append(self._add(name, self._pop(argument)))
        elif name in _OPERATIONS and not (name == "COMPARE_OP" and "_" in argument.name):
            number = self._add("hook", self._pop(_OPERATIONS[name]), position)
            stack += [number] * (name != "STORE_SUBSCR")
        elif name in ("CALL", "CALL_KW"):
            arguments = self._pop(argument + (name == "CALL_KW"))[:argument]
            if stack[-2:].count(None) != 1 or len(stack) < 2:
                raise _NoFurtherError
            stack.pop(-1 if stack[-1] is None else -2)
            stack.append(self._add("hook", (*self._pop(1), *arguments), position))
        elif name in ("COPY", "SWAP"):
            values = list(self._pop(argument))
            stack += [*values, values[0]] if name == "COPY" else [values[-1], *values[1:-1], values[0]]
        elif name == "PUSH_NULL":
            stack.append(None)
        elif name == "POP_TOP" and stack:
            self._pop(1)
        elif name not in ("KW_NAMES", "NOP"):
            raise _NoFurtherError
        if loads_for_a_call(step):
            stack.insert(len(stack) - (not EMPTY_FOLLOWS_CALLEE), None)

    def _add(self, kind: str, operands: tuple[int, ...], detail: object = None) -> int:
        self._nodes.append(Node(kind, operands, detail))
        return len(self._nodes) - 1

    def _load(self, name: str, argument: Oparg) -> int:
        # The class of a closure's variable cannot be hashed.
        if (key := f"{name} {argument}") not in self._loaded:
            self._loaded[key] = self._add("input", ()), (name, argument)
        return self._loaded[key][0]

    def _pop(self, count: int) -> tuple[int, ...]:
        while len(self.stack) < count:
            if not self._below or self._below.pop() in (Slot.EMPTY, Slot.PERHAPS_EMPTY):
                raise _NoFurtherError
            self._taken.insert(0, self._add("input", ()))
            self.stack.insert(0, self._taken[0])
        values = [self.stack.pop() for _ in range(count)][::-1]
        if None in values:
            raise _NoFurtherError
        return tuple(value for value in values if value is not None)
