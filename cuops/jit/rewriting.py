"""Where a function that `jit` runs gets which hook."""

import functools
import inspect
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType

from bytecode import BinaryOp, Instr, Label
from bytecode.instr import CellVar

from cuops.bytecode.editing import TESTS_TRUTH, NotRewritableError, name_of
from cuops.bytecode.flow import Oparg, Slot, loads_for_a_call
from cuops.graph.nodes import SourceLine
from cuops.jit import calls, costs, hooks, managers, operators, subscripts
from cuops.jit.loop_copies import IF_TRUE, LoopEditor
from cuops.jit.recorder import Rewritten
from cuops.jit.shortcuts import StretchHook
from cuops.jit.stretches import ENDING_A_STATEMENT, stretch_at

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READ_FRAMES = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "_getframe", "currentframe"}
# These keep no operand, and run no code.
_HARMLESS = re.compile(
    "NOP|RESUME|NOT_TAKEN|PUSH_.*|POP_.*|COPY.*|SWAP|JUMP_.*|FOR_ITER|END_FOR|RETURN_(VALUE|CONST)"
    "|(STORE|DELETE)_FAST|DELETE_(GLOBAL|DEREF)|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE|IMPORT_FROM|LIST_TO_TUPLE"
    "|LOAD_(SPECIAL|FAST.*|CONST|SMALL_INT|GLOBAL|DEREF|CLOSURE|ASSERTION_ERROR|COMMON_CONSTANT|BUILD_CLASS)"
    "|BUILD_STRING|RAISE_VARARGS|RERAISE|CHECK_EXC_MATCH|CALL_INTRINSIC_1"
)
# How many operands each of these keeps.
_KEEPING = {"LIST_APPEND": 1, "SET_ADD": 1, "MAP_ADD": 2}
# What these leave is a bool, or else nothing is pending.
_DECIDING = {"TO_BOOL", "UNARY_NOT", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "CHECK_EXC_MATCH"}
_ITERATING = {"UNPACK_EX", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE", "GET_ITER"}
_RUNNING_ANY_CODE = {"WITH_EXCEPT_START", "DELETE_ATTR", "DELETE_SUBSCR"}
_FORMATTING = {"FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"}
_OF_STRETCHES = (
    *(operators.Operator, operators.InPlace, operators.Unary),
    *(subscripts.GetItem, subscripts.SetItem, hooks.Attribute, calls.BeforeCall),
)
# No flush raises these, so a `try` that catches no others need not end with one.
_NEVER_LATE = {"TypeError", "ValueError", "AttributeError", "KeyError", "IndexError", "ImportError", "StopIteration"}
OPERATOR_NAMES = {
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


def rewritten(code: CodeType) -> Rewritten | str:
    """Return the code with hooks, or why it can have none."""
    if code.co_flags & _SUSPENDS:
        return "it is a generator or a coroutine"
    if names := _READ_FRAMES.intersection(code.co_names):
        return f"it uses {min(names)}, which reads its variables"
    try:
        writer = _Writer(code)
        return Rewritten(writer.edited(), costs.ENTERING + writer.cost)
    except NotRewritableError as error:
        return str(error)


class _Writer(LoopEditor):
    def __init__(self, code: CodeType) -> None:
        super().__init__(code)
        self._droppable = self._variables_to_drop(list(self._steps.values()))
        # By their catchers.
        self._with_blocks: dict[int, managers.WithBlock] = {}
        # The hook of each instruction that a stretch may have, and where the last stretch without calls ended.
        self._hooks: dict[int, object] = {}
        self._position = self._stretched_to = -1
        # A stretch that is done jumps to a label after its last instruction.
        self._after_stretches: defaultdict[int, Label] = defaultdict(Label)

    def _begin(self, position: int) -> None:
        super()._begin(position)
        self._position, earlier = position, name_of(self._items[position - 1])
        if position > self._stretched_to and self._keywords is None:
            self._stretched_to = self._try_stretch(position, with_calls=False)
        if not earlier or earlier.startswith(ENDING_A_STATEMENT):
            self._try_stretch(position, with_calls=True)

    def _try_stretch(self, start: int, *, with_calls: bool) -> int:
        """Write the hook of a stretch that starts here, if one does. Return where that ends."""
        if not self._step.name.startswith(("LOAD", "BINARY", "PUSH_NULL")):
            return start
        stretch = stretch_at(
            start, self._steps, self._flow, self._bound_at(start), self._is_dropped, with_calls=with_calls
        )
        if stretch is None:
            return start
        names = (self._steps[position].name for position in range(start, stretch.end + 1))
        hook, done, plainly = StretchHook(stretch, self._hooks, sum(map(costs.of_hooks, names))), Label(), Label()
        tried, taken = Label(), len(stretch.inputs) - len(stretch.loads)
        self._add(("LOAD_CONST", hook), *[("TO_BOOL",)] * (sys.version_info >= (3, 13)), (IF_TRUE, tried))
        self._add(("JUMP_FORWARD", plainly))
        self.output.append(tried)
        self._add(*stretch.loads)
        self._hook(hook, len(stretch.inputs), 2)
        self._add(("SWAP", 2), (IF_TRUE, done), ("UNPACK_SEQUENCE", taken), ("JUMP_FORWARD", plainly))
        self.output.append(done)
        self._add(
            ("UNPACK_SEQUENCE", len(stretch.outputs)), *(("STORE_FAST", name) for name in stretch.variables[::-1])
        )
        self._add(("JUMP_FORWARD", self._after_stretches[stretch.end]))
        self.output.append(plainly)
        self._more_stack = max(self._more_stack, len(stretch.inputs), len(stretch.outputs))
        return stretch.end

    def _hook(self, hook: object, takes: int | None = None, gives: int | None = None) -> None:
        if isinstance(hook, _OF_STRETCHES):
            self._hooks[self._position] = hook
        super()._hook(hook, takes, gives)

    def _is_dropped(self, position: int) -> bool:
        step = self._steps[position]
        is_droppable = (
            step.name in ("LOAD_FAST", "LOAD_FAST_CHECK") and isinstance(step.arg, str) and step.arg in self._droppable
        )
        return is_droppable and not self._flow.is_read_later(position, str(step.arg))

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
        # A loop's own hook sees to its end, as Python skips the instructions there.
        if step.has_jump() and step.name != "FOR_ITER":
            self._leave(*(self._flow.catchers_left(position, by_jumping=jumps) for jumps in (True, False)))
        self._replace(position, step)
        if position in self._after_stretches:
            self.output.append(self._after_stretches[position])
        if step.name == "PUSH_EXC_INFO":
            self._hook(hooks.HANDLING, 0, 0)
        # From Python 3.13 on, the end of a loop is two instructions, which must stay together.
        elif not step.has_jump() and (step.name != "END_FOR" or sys.version_info < (3, 13)):
            self._leave(self._flow.catchers_left(position, by_jumping=False))

    def _leave(self, *catchers: set[int]) -> None:
        blocks = [
            self._with_blocks.get(catcher)
            for catcher in set[int]().union(*catchers)
            if (names := self._flow.caught_names(catcher)) is None or not names <= _NEVER_LATE
        ]
        if blocks:
            self._hook(managers.LeavingTry(blocks), 0, 0)

    def _enter_with(self, position: int, line: SourceLine) -> None:
        outer = self._flow.catchers(position)
        inner = (self._flow.catchers(later) for later in self._steps if later > position)
        catcher = next((found[0] for found in itertools.islice(inner, 8) if len(found) > len(outer)), -1)
        self._hook(self._with_blocks.setdefault(catcher, managers.WithBlock(line)))

    def _replace(self, position: int, step: Instr) -> None:
        name, stack = name_of(step), self._flow.stacks[position]
        argument: Oparg = step.arg
        line = SourceLine(self._code.co_filename, step.lineno or self._code.co_firstlineno)
        if name in ("CALL", "CALL_KW"):
            # From Python 3.14 on, a `with` calls `__enter__` right after it has looked it up.
            is_entering = name_of(self._items[position - 1]) == "LOAD_SPECIAL"
            self._call(position, functools.partial(calls.BeforeCall, line), None if is_entering else hooks.SETTLE)
        elif name == "BINARY_OP":
            _, is_in_place, operator = BinaryOp(argument).name.rpartition("INPLACE_")
            self._hook(
                (operators.InPlace if is_in_place else operators.Operator)(line, OPERATOR_NAMES[operator], stack[-2:]),
                2,
            )
        elif name == "COMPARE_OP":
            operator, _, is_cast = argument.name.lower().partition("_")
            self._hook(operators.Operator(line, operator, stack[-2:]), 2)
            self._add(*[("TO_BOOL",)] * bool(is_cast))
        elif name in OPERATOR_NAMES or getattr(argument, "name", "") == "INTRINSIC_UNARY_POSITIVE":
            self._hook(operators.Unary(line, OPERATOR_NAMES.get(name, "pos")), 1)
        elif name == "BINARY_SUBSCR":
            self._hook(subscripts.GetItem(line, stack[-1]), 2)
        elif name == "STORE_SUBSCR":
            self._hook(subscripts.SetItem(line, stack[-3:]), 3, 0)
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
            self._enter_for(self._following[position])
            self.output.append(step)
        else:
            self._before(position, line, argument, stack)
            self.output.append(step)
            self._after(position, name, argument)

    def _before(self, position: int, line: SourceLine, argument: Oparg, stack: Sequence[Slot]) -> None:
        name, following = self._step.name, name_of(self._next(position))
        if name in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            count = argument * (1 + (name == "BUILD_MAP")) + (name == "BUILD_CONST_KEY_MAP")
            # Such a tuple is gone before other code can see it. The hooks look into an index.
            is_consumed = name == "BUILD_TUPLE" and following in ("BINARY_SUBSCR", "STORE_SUBSCR", "UNPACK_SEQUENCE")
            if not is_consumed and set(stack[len(stack) - count :]) - {Slot.CONSTANT}:
                self._hook(hooks.KEPT, count, count)
        elif name == "BUILD_SLICE":
            if set(stack[-argument:]) != {Slot.CONSTANT}:
                self._hook(subscripts.SliceBounds(), argument, argument)
        elif name in ("STORE_GLOBAL", "STORE_DEREF"):
            self._hook(hooks.KEPT if isinstance(argument, CellVar) else hooks.SHARED, 1, 1)
        elif name in _KEEPING:
            self._hook(hooks.KEPT, _KEEPING[name], _KEEPING[name])
        elif name == "IS_OP":
            self._hook(hooks.IDENTITIES, 2, 2)
        elif name == "STORE_ATTR":
            self._hook(hooks.BeforeSetAttribute(argument), 2, 2)
        elif name == "CONTAINS_OP":
            self._hook(hooks.SEARCHED, 2, 2)
        elif name == "UNPACK_SEQUENCE":
            self._hook(hooks.Unpacking(line, argument))
        elif name == "BEFORE_WITH" or (name, following) == ("COPY", "LOAD_SPECIAL"):
            self._enter_with(position, line)
        elif name == "IMPORT_NAME":
            self._hook(hooks.Importing(argument[-1] if isinstance(argument, tuple) else argument), 0, 0)
        elif name in _FORMATTING:
            count = 1 + (name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and argument & 4 > 0))
            self._hook(hooks.SHOWN, count, count)
        elif name in _ITERATING or TESTS_TRUTH.fullmatch(name):
            if name in _ITERATING or name_of(self._items[position - 1]) not in _DECIDING:
                self._hook(hooks.USED)
        elif name in _RUNNING_ANY_CODE:
            self._hook(hooks.SETTLE, 0, 0)
        elif name == "CALL_FUNCTION_EX":
            callee, args = self._starred_depths()
            depths = [callee, args, *[1] * (args == 2 and stack[-1] is not Slot.EMPTY)]
            self._add(*[("COPY", depth + copied) for copied, depth in enumerate(depths)])
            self._hook(calls.Spread(line), len(depths))
            self._add(("SWAP", callee + 1), ("POP_TOP",))
        elif not _HARMLESS.fullmatch(name):
            raise NotRewritableError(f"jit does not follow its instruction {name}")

    def _after(self, position: int, name: str, argument: Oparg) -> None:
        if name == "RESUME":
            parameters = self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount]
            for cell in (CellVar(name) for name in self._code.co_cellvars if name in parameters):
                self._add(("LOAD_DEREF", cell))
                self._hook(hooks.KEPT, 1, 1)
                self._add(("STORE_DEREF", cell))
        if self._is_dropped(position):
            self._add(("COPY", 1))
            self._hook(hooks.DROPPED)
            self._add(("STORE_FAST", argument))
