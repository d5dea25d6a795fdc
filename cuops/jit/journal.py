"""What one call did. Noting it takes little time, and all the sorting out is left to whoever asks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from cuops.graph.nodes import SourceLine
from cuops.jit import costs
from cuops.jit.pending import known_type
from cuops.jit.plans import Plan
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, PENDING
from cuops.tracing.origins import UsersObject

SMALL = "the arrays are small"
NO_KERNEL = "jit has no kernel for it"
NOT_ENTERED = "jit does not look into it"

# A call takes about as long as moving this many bytes.
_CALL_BYTES = 1 << 14
# Of a list of arrays, so many are counted.
_MOST_ITEMS = 8

_Caller: TypeAlias = SourceLine | None
# Up to this length of the tape, the steps of this file had this caller.
_Change: TypeAlias = tuple[int, str, _Caller]


class Operations(NamedTuple):
    """Alike operations of one line. They were fused unless there is a `reason`."""

    caller: _Caller  # the user's line, if `line` is a package's
    line: SourceLine
    name: str
    reason: str
    times: int
    nbytes: int  # that the library moves for them all

    @property
    def cost(self) -> int:
        return self.nbytes + self.times * _CALL_BYTES


class Journal:
    """It refers to no array."""

    __slots__ = ("_changes", "_declined", "_spent_at_flush", "callers", "flushes", "gained", "spent", "unfused")

    def __init__(self) -> None:
        # What the hooks have cost and what the kernels have gained, in the unit of `costs`.
        self.spent: float = costs.CALL
        self.gained = self._spent_at_flush = 0.0
        # Each file of a package has the user's line that last called into it.
        self.callers: dict[str, _Caller] = {}
        self._changes: tuple[_Change, ...] = ()
        # Flushes are counted by their plan, why the library ran it, and the callers and their changes at the time.
        self.flushes: defaultdict[tuple[Plan, str, tuple[_Caller, ...], tuple[_Change, ...]], int] = defaultdict(int)
        # Operations on small arrays are counted by line, name and reason. Others have a caller, and their bytes too.
        self.unfused: defaultdict[tuple[SourceLine, str, str], int] = defaultdict(int)
        self._declined: defaultdict[tuple[_Caller, SourceLine, str, str, int], int] = defaultdict(int)

    def note_caller(self, file: str, caller: _Caller, tape_length: int) -> None:
        if (earlier := self.callers.setdefault(file, caller)) is not caller:
            self.callers[file] = caller
            if tape_length:
                self._changes += ((tape_length, file, earlier),)

    def note(self, line: SourceLine, name: str, reason: str, operands: Iterable[object] = ()) -> None:
        """The library carries out an operation that was not recorded."""
        self._declined[self.callers.get(line.file), line, name, reason, _bytes_in(operands)] += 1
        self.spent += costs.DECLINING

    def note_flush(self, plan: Plan, reason: str) -> None:
        """With a `reason`, the library ran the plan."""
        self.flushes[plan, reason, tuple(self.callers.values()), self._changes] += 1
        self._changes = ()
        self.spent += plan.recording_cost + (costs.REPLAY + costs.REPLAYING * len(plan.steps) if reason else 0)
        self.gained += plan.gain - plan.cold_share * (self.spent - self._spent_at_flush)
        self._spent_at_flush = self.spent

    @property
    def saved(self) -> float:
        return self.gained - self.spent

    def operations(self) -> Iterator[tuple[Operations, Plan | None]]:
        """Yield all that the call did, each with the plan that fused it."""
        for (plan, reason, callers, changes), times in list(self.flushes.items()):
            for found in _operations_of(plan, dict(zip(self.callers, callers, strict=False)), changes):
                yield found._replace(reason=reason, times=times, nbytes=times * found.nbytes), None if reason else plan
        for (caller, line, name, reason, nbytes), times in list(self._declined.items()):
            yield Operations(caller, line, name, reason, times, times * nbytes), None
        for (line, name, reason), times in list(self.unfused.items()):
            yield Operations(self.callers.get(line.file), line, name, reason, times, 0), None

    def callers_now(self) -> Hashable:
        return tuple(self.callers.items()), self._changes

    def operations_ahead(self, plan: Plan) -> Iterator[Operations]:
        """Yield those of a plan that is about to run."""
        return _operations_of(plan, self.callers, self._changes)


def _operations_of(plan: Plan, callers: Mapping[str, _Caller], changes: Sequence[_Change]) -> Iterator[Operations]:
    for step in plan.steps:
        overload, line = step.overload, step.overload.line
        if not overload.is_view:
            earlier = (caller for length, file, caller in changes if step.length <= length and file == line.file)
            caller = next(earlier, callers.get(line.file))
            yield Operations(caller, line, overload.twin.name, "", 1, overload.bytes_moved)


def _bytes_in(operands: Iterable[UsersObject], depth: int = 1) -> int:
    total = 0
    for operand in operands:
        category = CATEGORIES[kind := type(operand)]
        if category is ARRAY:
            total += operand.nbytes
        elif category is PENDING and (like := known_type(operand)):
            total += like.nbytes
        elif depth and category is CONTAINER and kind in (tuple, list):
            total += _bytes_in(operand[:_MOST_ITEMS], 0)
    return total
