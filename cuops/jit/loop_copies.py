"""Giving loops their hooks, and each a plain copy at the end of the function.

Both forms keep the same stack, so either can jump into the other. The head jumps into the copy once the tape is empty,
and the copy jumps back where it leaves the loop, at an exception, and at a branch that is worth hooks.
"""

import itertools
import sys
from collections import defaultdict
from types import CodeType

from bytecode import Instr, Label
from bytecode.instr import TryBegin, TryEnd

from cuops.bytecode.editing import Editor, name_of
from cuops.bytecode.flow import Item, Oparg, Slot
from cuops.jit import costs, hooks
from cuops.jit.loops import Branch, Loop, LoopEntry

IF_TRUE = "POP_JUMP_IF_TRUE" if sys.version_info >= (3, 12) else "POP_JUMP_FORWARD_IF_TRUE"
# Python finds these by their distance from a jump, so nothing may come before them.
_ATTACHED = {"END_FOR", "POP_ITER", "NOT_TAKEN"}


class LoopEditor(Editor):
    """Loops and branches are known by the positions of their first instructions."""

    def __init__(self, code: CodeType) -> None:
        super().__init__(code)
        # A comprehension may restore its variables to being unassigned.
        self._cleared = {step.arg for step in self._steps.values() if step.name == "LOAD_FAST_AND_CLEAR"}
        deleted = {step.arg for step in self._steps.values() if step.name == "DELETE_FAST"}
        self._parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - deleted
        usual = self._reached_from(0, range(len(self._items)))
        self._ends: dict[int, int] = {}
        for position, step in self._steps.items():
            head = self._target_of(step)
            # A handler that lies at the end of the function jumps back too.
            if head is not None and head <= position and (position in usual or head not in usual):
                self._ends[head] = position
        depths = defaultdict[int, int](int)
        for position in itertools.chain.from_iterable(range(head, end + 1) for head, end in self._ends.items()):
            depths[position] += 1
        shares = self._shares()
        hook_costs = {position: shares[position] * costs.of_hooks(step.name) for position, step in self._steps.items()}
        # What the hooks outside the loops add to a call.
        self.cost = sum(cost for position, cost in hook_costs.items() if not depths[position])
        self._loops = {
            head: Loop(
                sum(
                    hook_costs.get(position, 0) for position in range(head, end + 1) if depths[position] == depths[head]
                )
            )
            for head, end in self._ends.items()
        }
        self._bodies = {head: self._reached_from(head, range(head, end + 1)) for head, end in self._ends.items()}
        self._copies = {head: Label() for head in self._ends}
        self._branches: defaultdict[int, Branch] = defaultdict(Branch)
        self._branches_of = {head: self._find_branches(head) for head in self._ends}
        exits = {after for body in self._bodies.values() for position in body for after in self._after_step(position)}
        exits = {after for after in exits if any(after not in body for body in self._bodies.values())}
        # Where the copies come back.
        self._returns = {position: Label() for position in (*exits, *self._branches)}

    def _shares(self) -> dict[int, float]:
        """Return for each instruction how often it runs in a call or a round, if each branch takes half."""
        shares = defaultdict[int, float](float, {next(iter(self._steps)): 1})
        for position, step in self._steps.items():
            shares[position] = 1 if position in self._ends else min(shares[position], 1)
            ways = self._after_step(position) if position in self._flow.stacks else []
            for after in ways:
                shares[after] += shares[position] / (1 if step.name == "FOR_ITER" else len(ways)) * (after > position)
        return shares

    def _keep(self, position: int, item: Item) -> None:
        head = self._step_at(position) if isinstance(item, Label) and position in self._flow.stacks else -1
        if head in self._loops and name_of(self._items[head]) != "FOR_ITER":
            self._hook(LoopEntry(self._loops[head]), 0, 0)
        self.output.append(item)

    def _begin(self, position: int) -> None:
        if position in self._returns:
            self.output.append(self._returns[position])
        if position in self._branches:
            self._hook(self._branches[position], 0, 0)
        if position in self._loops:
            self._hook(self._loops[position], 0)
            self._add((IF_TRUE, self._copies[position]))

    def _enter_for(self, head: int) -> None:
        """`head` is the position of FOR_ITER."""
        # A loop that always ends in its first round has no head, but its items are taken all the same.
        loop = self._loops.get(head) or Loop(0)
        first = self._following[head] if name_of(self._next(head)) == "NOT_TAKEN" else head
        target = self._next(first)
        variable = target.arg if isinstance(target, Instr) and target.name == "STORE_FAST" else None
        is_counted = isinstance(variable, str) and not self._flow.is_read_later(self._following[first], variable)
        has_subscript = any(name_of(item) == "BINARY_SUBSCR" for item in self._items[head : self._ends.get(head, head)])
        # Its last round must be flushed before it leaves a `try`.
        may_be_unrolled = not self._flow.catchers_left(head, by_jumping=True)
        self._hook(
            LoopEntry(loop, indexes_with_items=has_subscript and not is_counted, may_be_unrolled=may_be_unrolled)
        )

    def _end(self) -> None:
        for head in self._loops:
            self._add_copy(head)

    def _add_copy(self, head: int) -> None:
        body, flow = sorted(self._bodies[head]), self._flow
        labels = {position: Label() for position in body}
        # A conditional jump goes only forward, so it leaves through a jump at the copy's end.
        ways_out = defaultdict[int, Label](Label)
        steps = [self._steps[position] for position in body]
        # A variable may hold a computed stand-in. One that may also be unassigned is looked at on each load.
        held = flow.live_variables(head).intersection(step.arg for step in steps if isinstance(step.arg, str))
        assigned = held & self._bound_at(head)
        self._step = steps[0]
        self.output.append(self._copies[head])
        for handler, positions in itertools.groupby(body, flow.handler):
            begin = handler and TryBegin(handler.target, handler.push_lasti, handler.stack_depth)
            self.output += [begin] if begin else []
            for position in positions:
                self._step = step = self._steps[position]
                for variable in sorted(assigned) if position == head else ():
                    self._add(("LOAD_FAST", variable))
                    self._hook(hooks.REAL)
                    self._add(("STORE_FAST", variable))
                self.output.append(labels[position])
                if position in self._branches_of[head]:
                    self._add(("LOAD_CONST", self._branches[position]), *[("TO_BOOL",)] * (sys.version_info >= (3, 13)))
                    self._add((IF_TRUE, ways_out[position]))
                self._copy_step(step, labels, ways_out)
                if step.name in ("LOAD_FAST", "LOAD_FAST_CHECK") and step.arg in held - assigned:
                    self._hook(hooks.REAL)
                if not step.is_final() and (following := self._following[position]) not in labels:
                    self._add(("JUMP_FORWARD", ways_out[following]))
            self.output += [TryEnd(begin)] if begin else []
        for position, label in ways_out.items():
            self.output.append(label)
            self._step = self._steps[position]
            self._add(("JUMP_BACKWARD_NO_INTERRUPT", self._returns[position]))

    def _bound_at(self, position: int) -> frozenset[str]:
        """Return the variables that are surely assigned there."""
        return (self._flow.bound_variables[position] | self._parameters) - self._cleared

    def _copy_step(self, step: Instr, labels: dict[int, Label], ways_out: dict[int, Label]) -> None:
        argument: Oparg = step.arg
        if (target := self._target_of(step)) is not None:
            is_backward = "BACKWARD" in step.name
            self._add((step.name, labels.get(target) or (self._returns[target] if is_backward else ways_out[target])))
        else:
            self._add(*[("PRECALL", argument)] * (step.name == "CALL" and sys.version_info < (3, 12)))
            self.output.append(step)

    def _find_branches(self, head: int) -> set[int]:
        """The copy looks a method up in another way than the hooks do, so it cannot go back in the middle of a call."""
        body, depth, found = self._bodies[head], len(self._flow.stacks[head]), set[int]()
        for position in body:
            step = self._steps[position]
            starts = self._after_step(position) if step.has_jump() and not step.is_final() else []
            for start in starts[position == head and step.name == "FOR_ITER" and 2 :]:
                start = self._following[start] if name_of(self._items[start]) == "NOT_TAKEN" else start
                is_in_a_call = not {Slot.EMPTY, Slot.PERHAPS_EMPTY}.isdisjoint(self._flow.stacks[start][depth:])
                if start in body and start not in self._ends and not (is_in_a_call or self._is_attached(start)):
                    found.add(start)
        self._loops[head].branches = [self._branches[start] for start in found]
        return found

    def _reached_from(self, start: int, within: range) -> set[int]:
        """Return the instructions that follow one without an exception, as long as they are `within` those."""
        found, pending = set[int](), [self._step_at(start)]
        while pending:
            position = pending.pop()
            if position not in found and (position in within or self._is_attached(position)):
                found.add(position)
                pending += self._after_step(position)
        return found

    def _is_attached(self, position: int) -> bool:
        name = name_of(self._items[position])
        return name in _ATTACHED or (name == "POP_TOP" and self._preceding(position) == "END_FOR")

    def _preceding(self, position: int) -> str:
        return next((item.name for item in reversed(self._items[:position]) if isinstance(item, Instr)), "")

    def _after_step(self, position: int) -> list[int]:
        return [self._step_at(after) for after, jumps in self._flow.successors(position) if jumps is not None]

    def _target_of(self, step: Instr) -> int | None:
        return self._step_at(self._flow.positions[step.arg]) if isinstance(step.arg, Label) else None

    def _step_at(self, position: int) -> int:
        while position not in self._steps:
            position += 1
        return position
