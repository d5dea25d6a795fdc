"""The structure of a tape. All tapes so far form a tree, in which a step stands for the whole tape that ends with it.

So recording an operation that came at the same point before is one look-up, and so is finding the plan of a tape.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import TypeAlias

from cuops.backends import Backend
from cuops.jit.overloads import Overload
from cuops.jit.values import OWNS_DATA, WARNS_ON_WRITE, WRITEABLE, InternedType
from cuops.runtime.calls import forgotten_with_the_plans
from cuops.tracing.origins import UsersObject

# A step and its plans take a kilobyte or two. Past this many, the tree starts anew.
_MOST_STEPS = 1 << 15


class Argument:
    """An array in memory, which is a *leaf*, or a number. `position` is its place among the tape's arguments."""

    __slots__ = ("is_writeable", "owns_data", "position", "root", "type")

    def __init__(self, position: int, kind: InternedType | None, flags: int = 0) -> None:
        self.position, self.root = position, self
        self.type: UsersObject = kind
        self.is_writeable = flags & (WRITEABLE | WARNS_ON_WRITE) == WRITEABLE
        self.owns_data = bool(flags & OWNS_DATA)


class Tape:
    """The empty tape of a back end, or the one that ends with a step."""

    __slots__ = ("argument_count", "backend", "following", "leaves", "length", "result_count", "shortcuts", "written")

    def __init__(self, backend: Backend | None) -> None:
        self.backend = backend
        # The steps that have come next. Each instruction has its own form of key.
        self.following: dict[object, Step] = {}
        # These lead past all the steps of a stretch of code.
        self.shortcuts: dict[object, UsersObject] = {}
        self.length = self.argument_count = self.result_count = 0
        self.leaves: tuple[Argument, ...] = ()
        self.written: frozenset[Operand] = frozenset()  # the roots that are stored to

    def steps(self) -> list["Step"]:
        found, tape = [], self
        while isinstance(tape, Step):
            found.append(tape)
            tape = tape.previous
        return found[::-1]


class Step(Tape):
    """One operation. Its `root` is the step or the leaf that has the memory which it views, writes or makes."""

    __slots__ = (
        *(
            "has_only_owners",
            "is_cut",
            "is_writeable",
            "operands",
            "overload",
            "owns_data",
            "patterns",
            "plans",
            "position",
        ),
        *("previous", "root", "taken", "type"),
    )

    def __init__(self, previous: Tape, overload: Overload, operands: Sequence["Operand"]) -> None:
        super().__init__(previous.backend)
        self.previous, self.overload, self.operands, self.type = previous, overload, tuple(operands), overload.type
        # These operands are new to the tape. Each comes with its index.
        self.taken = tuple(
            (index, operand)
            for index, operand in enumerate(operands)
            if isinstance(operand, Argument)
            and operand.position >= previous.argument_count
            and operand not in operands[:index]
        )
        base = None if overload.base is None else operands[overload.base]
        self.root: Operand = base.root if base else self
        self.owns_data = base is None
        self.is_writeable: bool = base is None or (base.is_writeable and (overload.writes or overload.keeps_writeable))
        # A store has no result, so the next step has the same position among the tape's results.
        self.position, self.result_count = previous.result_count, previous.result_count + (not overload.writes)
        self.length, self.argument_count = previous.length + 1, previous.argument_count + len(self.taken)
        self.leaves = previous.leaves + tuple(operand for _, operand in self.taken if operand.type)
        # A CuPy array without a base may still share its memory.
        self.has_only_owners = overload.backend.gpu is None and all(leaf.owns_data for leaf in self.leaves)
        is_first_store = overload.writes and self.root not in previous.written
        self.written = previous.written | {self.root} if is_first_store else previous.written
        self.plans: dict[Hashable, UsersObject] = {}
        # How its leaves have overlapped so far. If that keeps changing, a tape is cut before a step.
        self.patterns: list[UsersObject] = []
        self.is_cut = False
        _TREE.grow()

    def cut(self) -> None:
        """From now on, the tape is flushed before this step."""
        self.is_cut, following = True, self.previous.following
        for key, step in list(following.items()):
            if step is self and not isinstance(key[0], Overload):  # type: ignore[index]
                following.pop(key, None)
        for step in self.steps():
            step.previous.shortcuts.clear()


Operand: TypeAlias = Step | Argument


class _Tree:
    def __init__(self) -> None:
        self.starts: dict[Backend, Tape] = {}
        self._size = 0

    def grow(self) -> None:
        self._size += 1
        if self._size > _MOST_STEPS:
            self.clear()

    def clear(self) -> None:
        self.starts, self._size = {}, 0


_TREE = forgotten_with_the_plans(_Tree())
# Nothing ever follows this tape, so the next operation checks whether the library's state allows recording.
UNCHECKED = Tape(None)


def empty_tape(backend: Backend) -> Tape:
    return _TREE.starts.get(backend) or _TREE.starts.setdefault(backend, Tape(backend))


def needed(
    steps: Sequence[Step],
    wanted: Iterable[Operand],
    is_kept: Callable[[Operand], bool],
    given: Collection[Operand] = (),
) -> list[Step]:
    """Return the steps that `wanted` take, and those behind every store to a root that `is_kept`, but none `given`."""
    operands = set(wanted)
    roots, found = {operand.root for operand in operands}, []
    for step in reversed(steps):
        is_needed = step.root in roots or is_kept(step.root) if step.overload.writes else step in operands
        if is_needed and step not in given:
            found.append(step)
            operands.update(step.operands)
            roots.update(operand.root for operand in step.operands)
    return found[::-1]
