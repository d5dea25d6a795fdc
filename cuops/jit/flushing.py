"""A tape's values in one call, and how a flush computes them."""

import copy
from collections.abc import Callable, Sequence
from sys import getrefcount

from cuops.backends import Array
from cuops.backends.base import Progress
from cuops.jit.aliasing import near_leaves
from cuops.jit.compiling import OtherOutcomeError, compile_plan, show_to_tuning
from cuops.jit.costs import Thresholds
from cuops.jit.journal import Journal
from cuops.jit.library_run import LibraryRun
from cuops.jit.pending import Pending
from cuops.jit.plans import Plan, plan_for
from cuops.jit.steps import UNCHECKED, Argument, Operand, Step, Tape
from cuops.jit.values import address_of
from cuops.tracing.origins import UsersObject

# What `getrefcount` gives for an object that only one list or one attribute refers to.
UNHELD = next(map(getrefcount, [object()]))


class TapeValues:
    """`arguments` and `results` hold the values of `tape`, by their positions.

    An interrupt may come between any two lines. So an operation is recorded by setting `tape` last, and a flush changes
    nothing here before its work is done.
    """

    __slots__ = (
        *("_compiled_tapes", "_lost", "arguments", "interruptions", "is_dirty", "journal", "passed", "placed"),
        *("references", "results", "tape"),
    )

    def __init__(self) -> None:
        self.tape: Tape = UNCHECKED
        self.arguments: list[UsersObject] = []
        self.passed: list[UsersObject] = []  # what a kernel takes for each: an array's address, or the number
        self.results: list[Pending] = []
        self.placed: list[Pending] = []
        # The leaves and the placed results, by the identities of their arrays.
        self.references: dict[int, Operand] = {}
        # Whether some array that the program holds lacks what the tape will write to it.
        self.is_dirty = False
        # Flushes and calls of the library. A loop that has any is not unrolled.
        self.interruptions = 0
        self.journal = Journal()
        self._compiled_tapes = 0
        self._lost: Exception | None = None

    def flush(self, wanted: tuple[Step, ...] = (), *, may_compile: bool = True) -> None:
        """Compute these steps, or else all that the program holds. No store is left out unless they need none."""
        last = self.tape
        if not isinstance(last, Step):
            return
        if self.placed:
            self.release_unheld()
        # Arrays that own their memory overlap only if one was taken twice.
        are_apart = last.has_only_owners and len(self.references) == len(last.leaves) + len(self.placed)
        near = () if are_apart or len(last.leaves) < 2 else near_leaves(last.leaves, self.passed)
        key: tuple[UsersObject, ...] = (wanted, near, *map(getrefcount, self.results))
        plan: Plan = last.plans.get(key) or plan_for(last, key, wanted, near, [count > UNHELD for count in key[2:]])
        self.interruptions += 1
        if plan.is_watched and may_compile:
            show_to_tuning(plan, self.arguments)
        reason = "" if plan.executable else plan.reason or self._compile(plan, may_compile)
        if reason := reason or self._launch(plan):
            self._run_by_the_library(plan)
        self.journal.note_flush(plan, reason)

    def release_unheld(self) -> None:
        """Take their arrays from the placed results that the program has dropped. A view goes before its base."""
        for pending in self.placed[::-1]:
            if getrefcount(pending.array) <= UNHELD:
                del self.references[id(pending.array)]
                self.placed.remove(pending)
                pending.array = None

    def array_for(self, operand: Operand) -> Array:
        """Return the array that has, or will have, an operand's value. Its root must have one."""
        return _array_for(operand, self.arguments, self.results)

    def drop_unrecorded(self) -> None:
        """Forget what an interrupted hook added for a step that it did not get to record."""
        count = self.tape.argument_count
        del self.arguments[count:], self.passed[count:], self.results[self.tape.result_count :]
        self.references = {id(self.arguments[leaf.position]): leaf for leaf in self.tape.leaves}
        self.placed = [pending for pending in self.placed if pending.step and pending.array is not None]
        self.references.update({id(pending.array): pending.step for pending in self.placed if pending.step})

    def lost(self) -> Exception:
        return copy.copy(self._lost or MemoryError())

    def _compile(self, plan: Plan, may_compile: bool) -> str:
        is_early = self._compiled_tapes < Thresholds.compiled_tapes
        if reason := plan.wait(may_compile_at_once=is_early) if may_compile else "the call was interrupted":
            return reason
        self._compiled_tapes += 1
        compile_plan(plan, [self.arguments[position] for position in plan.positions])
        return plan.reason

    def _launch(self, plan: Plan) -> str:
        """Return why the library must do the work after all, if so."""
        assert plan.executable
        arguments, results = self.arguments, self.results
        values = list(map(arguments.__getitem__, plan.positions))
        passed = list(map(self.passed.__getitem__, plan.positions))
        outs, progress = [], Progress()
        try:
            for index in plan.copied:
                values[index] = values[index].copy()
                passed[index] = address_of(values[index])
            for step in plan.stored:
                array = results[step.position].array
                outs.append(step.type.allocate() if array is None else array)
            plan.executable(*values, *outs, *passed, *map(plan.backend.address, outs), progress)
            self._finish(plan, arguments, results, outs)
        except BaseException as error:
            if progress.has_started:
                self._finish(plan, arguments, results, outs)
            elif isinstance(error, MemoryError):
                # The library may need less, as it frees each operand after its last use.
                return "there was no memory for its kernels"
            elif isinstance(error, OtherOutcomeError):
                return "a number is out of the range that its kernel takes"
            raise
        return ""

    def _run_by_the_library(self, plan: Plan) -> None:
        arguments, results = self.arguments, self.results
        outs = [results[step.position].array for step in plan.stored]
        run = LibraryRun(plan, list(map(arguments.__getitem__, plan.positions)), outs)

        def complete() -> None:
            if not plan.is_partial:
                viewed = {view.root for view in plan.views}
                for argument in plan.arguments:
                    arguments[argument.position] = arguments[argument.position] if argument in viewed else None
            run.resume()
            if not (run.error and plan.is_partial):
                self._lost = run.error or self._lost
                self._finish(plan, arguments, results, run.results)

        _despite_an_interrupt(complete)
        if run.error and plan.is_partial:
            # Nothing has changed. A whole flush may need less, and otherwise settles what is lost.
            self.flush()
        elif run.error:
            raise self.lost()

    def _finish(
        self, plan: Plan, arguments: list[object], results: list[Pending], outs: Sequence[Array | None]
    ) -> None:
        """Hand the results over, and go on to what is left of the tape. Doing so twice does no harm."""
        for step, array in zip(plan.stored, outs):  # noqa: B905
            pending = results[step.position]
            pending.array, pending.step = array, None
        for step in plan.views:
            pending, root = results[step.position], step.root
            if pending.array is None and (isinstance(root, Argument) or results[root.position].array is not None):
                pending.array = _array_for(step, arguments, results)
            pending.step = None
        tape, sources, moved = plan.remainder
        self.arguments, self.passed, self.results, self.references = [], [], [], {}
        if tape.length:
            self.arguments = [_array_for(source, arguments, results) for source in sources]
            self.passed = self.arguments.copy()
            for leaf in tape.leaves:
                self.passed[leaf.position] = address_of(self.arguments[leaf.position])
            for old, new in moved:
                # A view that is real by now leaves its step to a stand-in that nothing holds.
                pending = Pending() if old in plan.views else results[old.position]
                pending.recorder, pending.step = self, new  # type: ignore[assignment]
                self.results.append(pending)
            self.tape = tape
            self.drop_unrecorded()
        else:
            self.tape, self.placed = tape, []
        self.is_dirty = bool(tape.written or self.placed)


def _array_for(operand: Operand, arguments: Sequence[object], results: Sequence[Pending]) -> UsersObject:
    if isinstance(operand, Argument):
        return arguments[operand.position]
    if (array := results[operand.position].array) is not None:
        return array
    overload = operand.overload
    assert overload.base is not None
    return overload.view_of(_array_for(operand.operands[overload.base], arguments, results))


def _despite_an_interrupt(work: Callable[[], None]) -> None:
    """`work` goes on where it was stopped, when it is called again."""
    try:
        work()
    except (KeyboardInterrupt, SystemExit):
        work()
        raise
