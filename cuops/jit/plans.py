"""What a flush does: which steps it computes, which results it stores, and what stays on the tape."""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from cuops.jit import costs, library_costs
from cuops.jit.aliasing import Pattern, pattern_for
from cuops.jit.costs import Thresholds
from cuops.jit.steps import Argument, Operand, Step, Tape, empty_tape, needed
from cuops.jit.values import OWNS_DATA, WRITEABLE
from cuops.primitives.primitive import Kind
from cuops.runtime.executable import Executable
from cuops.runtime.graph_testbed import RecordedGraph
from cuops.runtime.overlap import Alias

# A result that is needed later is stored, and not computed again, if it takes more instructions than this.
_CHEAP_INSTRUCTIONS = 4
# The share of the library's time that a plan saves, as long as its kernels are not known.
_USUAL_SAVING = 0.75
# A loop over the rows of a matrix finds its leaves at another distance in each round.
_MOST_KEYS = 4096
ALONE = "it has nothing to be fused with"


class Remainder(NamedTuple):
    """The tape that is left, with the operand of the old one behind each of its arguments and results."""

    tape: Tape
    arguments: Sequence[Operand]
    results: Sequence[tuple[Step, Step]]  # each with its step on the new tape


class Plan:
    """Until it has an executable, the library computes its steps, for `reason`."""

    def __init__(self, last: Step, wanted: Sequence[Step], held: Collection[Step], pattern: Pattern) -> None:
        """Without any step that is `wanted`, it empties the tape. The program still has the results that are `held`."""
        tape, self.pattern, self.backend = last.steps(), pattern, last.overload.backend
        self.steps = needed(tape, wanted, lambda _: False)
        self.is_partial = bool(wanted) and _are_independent(self.steps, last, pattern)
        if self.is_partial:
            later = needed(tape, set(held).difference(self.steps), _is_leaf, self.steps)
            kept = {*(step.root for step in held), *(operand.root for step in later for operand in step.operands)}
            self.stored = _worth_storing(self.steps, {step.root for step in wanted}, kept)
        else:
            self.steps = needed(tape, [step.root for step in held], _is_leaf)
            self.stored = list(dict.fromkeys(step.root for step in held if isinstance(step.root, Step)))
        # These are made for real afterwards.
        self.views = [
            step for step in held if step.overload.is_view and (step.root in self.stored or not self.is_partial)
        ]
        self.remainder = Remainder(empty_tape(self.backend), (), ())
        if self.is_partial:
            self.remainder = _remainder(tape, set(held).difference(self.stored, self.views), self.stored)
        operands = [operand for step in self.steps for operand in step.operands if isinstance(operand, Argument)]
        aliased = {position for alias in (*pattern.overlapping, *pattern.shifted) for position in alias[:2]}
        operands += [leaf for leaf in last.leaves if leaf.position in aliased]
        self.arguments = sorted(set(operands), key=lambda argument: argument.position)
        self.positions = [argument.position for argument in self.arguments]
        self.copied = [index for index, position in enumerate(self.positions) if position in pattern.copied]

        operations = [step.overload for step in self.steps if not step.overload.is_view]
        self.library_cost = sum(library_costs.of_operation(step.overload) for step in self.steps)
        self.recording_cost = costs.FLUSH + costs.RECORDING * last.length + costs.LEAF * len(last.leaves)
        arrays = [operand.type for operand in list[Operand]((*self.arguments, *self.stored)) if operand.type]
        self.cold_share = costs.cold_share(sum(array.nbytes for array in arrays), self.backend)
        self.executable: Executable | None = None
        self.kernels: list[str] = []
        # What running it saves beside the library, recording aside.
        self.gain = 0.0
        self.is_alone = not self._is_worth_a_kernel()
        self.reason = ALONE if self.is_alone else ""
        # Tuning sees the first flush, and in a tuning block every one, which it counts in `recorded`.
        self.is_watched = bool(operations)
        self.recorded: RecordedGraph | None = None
        self._flushes, self._last = 0, last.overload
        largest = max((overload.largest for overload in operations), default=0)
        self._is_small = self.backend.gpu is None and largest < Thresholds.compiled_elements

    def wait(self, *, may_compile_at_once: bool) -> str:
        """Count a flush. Return why the plan is not to be compiled yet, if so."""
        self._flushes += 1
        spent = self._flushes * self.library_cost
        if self._last.plans >= Thresholds.plans and spent < costs.COMPILING:
            return "what it is part of keeps changing"
        is_first = self._flushes == 1
        if (self._is_small and spent < Thresholds.repeated_cost) or (is_first and not may_compile_at_once):
            # A loop must go on recording for it to come again.
            self.gain = self.library_cost * _USUAL_SAVING + costs.allowance_for(len(self.steps) // 2, self.backend)
            return "it has not run for long enough to repay compiling"
        self._last.plans += 1
        return ""

    def _is_worth_a_kernel(self) -> bool:
        operations = [step for step in self.steps if not step.overload.is_view]
        working = [step for step in operations if self.backend.gpu is not None or not _only_fills_or_copies(step)]
        passes = sum(step.overload.library_passes + library_costs.gains_alone(step.overload) for step in working)
        return bool(working) and passes + (len(operations) > len(working)) > 1


def plan_for(
    last: Step, key: Hashable, wanted: Sequence[Step], near: Sequence[Alias], are_held: Sequence[bool]
) -> Plan:
    """Find or make the plan, and keep it under `key`. `are_held` has an entry for each of the tape's results."""
    pattern = pattern_for(last, near)
    plan: Plan | None = last.plans.get(general := (tuple(wanted), pattern, tuple(are_held)))
    if plan is None:
        held = [step for step in last.steps() if not step.overload.writes and are_held[step.position]]
        plan = last.plans[general] = Plan(last, wanted if pattern else (), held, pattern or Pattern())
        plan.reason = plan.reason if pattern else "its arrays overlap in ways that keep changing"
    if len(last.plans) < _MOST_KEYS:
        last.plans[key] = plan
    return plan


def _is_leaf(root: Operand) -> bool:
    return isinstance(root, Argument)


def _are_independent(steps: Sequence[Step], last: Step, pattern: Pattern) -> bool:
    """Whether they can be computed ahead of all the tape's stores."""
    overlapping = {position for alias in pattern.overlapping for position in alias[:2]} if last.written else ()
    roots = {operand.root for step in steps for operand in (step, *step.operands)}
    return not any(root in last.written or (_is_leaf(root) and root.position in overlapping) for root in roots)


def _worth_storing(steps: Sequence[Step], wanted: Collection[Operand], kept: Collection[Operand]) -> list[Step]:
    """Of the results that are `kept` for later, the cheap ones are computed again then."""
    instructions: Counter[Operand] = Counter()
    reads: dict[Operand, frozenset[Operand]] = {}
    stored = []
    for step in steps:
        instructions[step] = step.overload.instructions + sum(instructions[operand] for operand in step.operands)
        arrays = (operand for operand in step.operands if operand.type)
        reads[step] = frozenset[Operand]().union(*(reads.get(operand, [operand]) for operand in arrays))
        is_costly = instructions[step] > _CHEAP_INSTRUCTIONS or step.overload.twin.kind is Kind.ROWS
        is_costly |= sum(len(array.type.reach) for array in reads[step]) > 1.5 * step.type.nbytes
        if step in wanted or (step in kept and is_costly):
            stored.append(step)
        if stored[-1:] == [step] or (step.overload.is_view and reads[step] == {step.operands[0]}):
            del instructions[step], reads[step]
    return stored


def _remainder(steps: Sequence[Step], held: Collection[Step], stored: Collection[Step]) -> Remainder:
    tape, sources, results = empty_tape(steps[0].overload.backend), list[Operand](), list[tuple[Step, Step]]()
    moved: dict[Operand, Operand] = {}
    for step in needed(steps, held, _is_leaf, stored):
        for operand in itertools.filterfalse(moved.__contains__, step.operands):
            flags = WRITEABLE * operand.is_writeable | OWNS_DATA * operand.owns_data
            moved[operand] = Argument(len(sources), operand.type, flags)
            sources.append(operand)
        tape = moved[step] = Step(tape, step.overload, [moved[operand] for operand in step.operands])
        results += [] if step.overload.writes else [(step, tape)]
    return Remainder(tape, sources, results)


def _only_fills_or_copies(step: Step) -> bool:
    """Whether it stores or makes an array from what is in memory already, which NumPy does as fast as a kernel."""
    name = step.overload.twin.name
    is_made = step.overload.twin.kind is Kind.MAKER or name.endswith("_like")
    return is_made or name in ("store", "copyto")
