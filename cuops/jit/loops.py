"""The hooks of loops. The tape is flushed after each round, so that all rounds are alike.

Each loop also has a copy without hooks, which takes over while they cost more than they save.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from cuops.jit import costs
from cuops.jit.costs import Thresholds
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.steps import Argument, Operand, Tape
from cuops.jit.values import ARRAY, CATEGORIES, PENDING, PLAIN_ITERABLES
from cuops.primitives.primitive import Kind
from cuops.runtime.tuning_block import GRAPH_RECORDINGS
from cuops.tracing.origins import UsersObject

_recorder = RECORDER.get

# A loop over this many items or fewer, such as a filter's taps, may be fused whole.
_MOST_UNROLLED = 32
# One over this many, such as an array's axes, is fused whole whatever its rounds do.
_ALWAYS_UNROLLED = 4
_LEARNING_ROUNDS = 12
# Tuning can only time the pieces that it sees, so in its block a loop that seems to lose goes on for longer.
_PATIENCE_IN_TUNING = 100
_ARRAY_ITERATOR = type(iter(np.empty(1)))


class Branch(list[None]):
    """The hook at the start of a branch in a loop. While it is true, the plain copy goes back to the hooks there.

    That is so until it has run, and after a round with it that saved time. A list's truth takes no call to find.
    """

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def __getitem__(self, _: object) -> None:  # type: ignore[override]
        _recorder().visited.append(self)


class _State:
    """A loop's, in one call. `patience` is what it may still lose, up to `most_patience`."""

    __slots__ = ("first_step", "interruptions", "length", "most_patience", "patience", "round_step", "saved", "tape")

    def __init__(self) -> None:
        self.patience = self.most_patience = Thresholds.patience * (_PATIENCE_IN_TUNING if GRAPH_RECORDINGS else 1.0)
        # The number of its rounds, if they may be fused with each other.
        self.length, self.saved = math.inf, 0.0
        # How things stood when the round began.
        self.tape: object = None
        self.interruptions = 0
        # The lengths of the tape before the loop, and before the round.
        self.first_step = self.round_step = 0


class Loop:
    """The hook at a loop's head. It returns whether to go on in the plain copy."""

    __slots__ = ("_cost", "_has_foreign_items", "_learning_rounds", "_reads_arrays", "branches")

    def __init__(self, cost: float) -> None:
        self._cost = costs.ROUND + cost
        self.branches: list[Branch] = []
        self._learning_rounds = _LEARNING_ROUNDS
        # These stay set once they are, as calls in other threads or further up the stack may be in the loop too.
        self._has_foreign_items = self._reads_arrays = False

    def __getitem__(self, _: None) -> bool:
        recorder = _recorder()
        state, tape, journal = (
            recorder.loops.get(self) or self._start(recorder, math.inf),
            recorder.tape,
            recorder.journal,
        )
        journal.spent += self._cost
        if self._has_foreign_items:
            recorder.before_foreign_code()
        elif tape.length:
            is_unrolled = state.length <= _ALWAYS_UNROLLED or (
                state.length <= _MOST_UNROLLED
                and state.interruptions == recorder.interruptions
                and not _is_over_time(tape, state.first_step, state.round_step)
            )
            if not is_unrolled or (self._reads_arrays and recorder.is_dirty):
                recorder.flush()
            elif state.tape is not tape:
                state.tape, state.saved, state.round_step = tape, journal.saved, tape.length
                return False
        if state.interruptions != recorder.interruptions:
            state.interruptions, state.first_step, state.round_step = recorder.interruptions, 0, recorder.tape.length
        saved = journal.saved
        gain, state.saved = saved - state.saved, saved
        while recorder.visited:
            recorder.visited.pop()[:] = [None] * (gain > 0)
        # The first rounds that a loop ever records are slow, as their steps and stretches are new.
        is_learning = tape.length and self._learning_rounds > 0
        self._learning_rounds -= bool(is_learning)
        state.patience = min(state.patience + (max(gain, 0) if is_learning else gain), state.most_patience)
        if state.patience >= 0:
            return False
        state.patience = state.most_patience = 0
        recorder.before_foreign_code()
        return True

    def enter(self, items: object, *, may_be_unrolled: bool) -> None:
        recorder, sources = _recorder(), _sources_of(items)
        arrays = [source for source in sources if CATEGORIES[type(source)] is ARRAY]
        is_plain = all(type(source) in PLAIN_ITERABLES or CATEGORIES[type(source)] is ARRAY for source in sources)
        if not is_plain:
            recorder.before_foreign_code()
        self._has_foreign_items |= not is_plain
        self._reads_arrays |= any(array.ndim == 1 for array in arrays)
        self._start(recorder, min(map(_length_of, sources), default=0) if is_plain and may_be_unrolled else math.inf)

    def _start(self, recorder: Recorder, length: float) -> _State:
        if (state := recorder.loops.get(self)) is None:
            state = recorder.loops[self] = _State()
            for branch in self.branches:
                branch[:] = [None]
        # The first pass through the head is no round, and is not to be judged as one.
        state.length, state.saved, state.tape = length, recorder.journal.saved - self._cost, None
        state.interruptions, state.first_step = recorder.interruptions, recorder.tape.length
        state.round_step = state.first_step
        return state


class LoopEntry:
    """The hook before a loop. It takes and gives what a `for` goes over."""

    __slots__ = ("_indexes_with_items", "_loop", "_may_be_unrolled")

    def __init__(self, loop: Loop, *, indexes_with_items: bool = False, may_be_unrolled: bool = False) -> None:
        self._loop, self._indexes_with_items, self._may_be_unrolled = loop, indexes_with_items, may_be_unrolled

    def __getitem__(self, items: object) -> object:
        if CATEGORIES[type(items)] in (ARRAY, PENDING):
            _recorder().realise(values := [items])
            items = values[0]
        # A count of rounds that nothing is indexed with is one of time steps.
        is_over_time = type(items) is range and not self._indexes_with_items
        self._loop.enter(() if items is None else items, may_be_unrolled=self._may_be_unrolled and not is_over_time)
        return items


@functools.lru_cache(maxsize=1024)
def _is_over_time(tape: Tape, first_step: int, round_step: int) -> bool:
    """Whether a round updates the program's arrays, or moves what earlier rounds computed.

    Such rounds gain nothing from being fused with each other. One that fills a new row or plane does.
    """
    steps = tape.steps()[round_step:]
    for step in steps:
        if step.overload.writes and isinstance(step.root, Argument):
            is_new_part = step.root.position >= steps[0].previous.argument_count and not step.root.owns_data
            if not is_new_part:
                return True
    carried = set[Operand](tape.steps()[first_step:round_step])
    for step in steps:
        if not carried.isdisjoint(operand.root for operand in step.operands):
            if step.overload.twin.kind is not Kind.MAP and not step.overload.writes:
                return True
            carried.add(step)
    return False


def _sources_of(items: object) -> Sequence[UsersObject]:
    """Return what a loop's items come from. An iterator that is none of these runs code, or may."""
    kind = type(items)
    if kind in (zip, enumerate):
        inner = items.__reduce__()[1][: 1 if kind is enumerate else None]
        return [source for iterator in inner for source in _sources_of(iterator)]
    return items.__reduce__()[1] if kind is _ARRAY_ITERATOR else [items]


def _length_of(items: UsersObject) -> int:
    if type(items) is range:
        # It may be longer than an integer of C can say.
        return len(items[: _MOST_UNROLLED + 1])
    return sum(items.shape[:1]) if CATEGORIES[type(items)] is ARRAY else operator.length_hint(items)
