"""The state of one call: its pending results, and when they are computed.

Writes happen at once, so only reads wait. Before anything may write to memory, the results that read it are computed.
"""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import CodeType
from typing import NamedTuple, cast

import numpy as np

from cuops.backends import Array, Backend
from cuops.graph.nodes import SourceLine
from cuops.jit import costs
from cuops.jit.batches import Batch, BatchPlan, OtherOutcomeError, by_the_library, plan_for
from cuops.jit.journal import Journal
from cuops.jit.overloads import Overload
from cuops.jit.pending import (
    Deferred,
    Lost,
    Operand,
    Pending,
    Selection,
    a_selection,
    is_lost,
    nobody,
    operands_of,
    reads,
)
from cuops.jit.twins import ASSIGNED
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, INERT, NUMBER, PENDING, Leaf, leaf_of
from cuops.recent import remember
from cuops.runtime.calls import forgotten_with_the_plans
from cuops.runtime.overlap import Alias
from cuops.tracing.origins import UsersObject

# Longer expressions gain nothing, as the scheduler cuts them anyway.
_MOST_DEFERRED = 192
_MOST_PLANS = 8192
# A longer container is not searched for arrays, but taken to hold anything.
_MOST_ITEMS = 64
_new, _reference_to = object.__new__, weakref.ref


class _Plans(dict[Hashable, BatchPlan]):
    __hash__ = object.__hash__  # type: ignore[assignment]


_PLANS = forgotten_with_the_plans(_Plans())
_UNPLANNED = costs.Accounts()


class Rewritten(NamedTuple):
    code: CodeType
    instructions: int  # outside its loops


class Recorder:
    __slots__ = (
        "_graph_memory",
        "_has_lost",
        "_uses_gpu",
        "admitted",
        "count",
        "interruptions",
        "journal",
        "live",
        "package",
        "rewritten",
    )

    def __init__(self, package: str, rewritten: Callable[[CodeType, bool], Rewritten | str]) -> None:
        """`package` is the one that the decorated function is in. `rewritten` gives hooks to what it calls."""
        self.package, self.rewritten, self.journal = package, rewritten, Journal()
        self.live: list[weakref.ref[Pending] | weakref.ref[Selection]] = []
        self.count = 0  # the operations that were deferred since nothing was pending
        # The back end whose state was last found fit for recording. Foreign code may change that.
        self.admitted: Backend | None = None
        # This serves a capture begun in the function. It ends before foreign code, which may change the allocator.
        self._graph_memory: AbstractContextManager[None] | None = None
        self._has_lost = self._uses_gpu = False
        # Launches, library calls and views of pending results. A loop that has any is not unrolled.
        self.interruptions = 0

    def obstacle(self, backend: Backend) -> str:
        """Why nothing can be recorded for it now, if so."""
        if backend.gpu is None and not {"ignore", "warn"}.issuperset(np.geterr().values()):
            return "NumPy is set to act on floating-point errors"
        if backend.current_gpu() != backend.gpu:
            return "the arrays are on another GPU than the current one"
        self._uses_gpu |= backend.gpu is not None
        if backend.must_keep_for_graph():
            self._graph_memory = backend.keeping_for_graph()
            self._graph_memory.__enter__()
        self.admitted = backend
        return ""

    def dismiss(self) -> None:
        """The stream, the device or the allocator may change from here on."""
        self.admitted = None
        if (graph_memory := self._graph_memory) is not None:
            self._graph_memory = None
            graph_memory.__exit__(None, None, None)

    def hold(self, overload: Overload, operands: Sequence[Operand]) -> Pending:
        # Calling the two constructors would add a third to the cost of recording.
        deferred, pending = _new(Deferred), _new(Pending)
        deferred.overload = overload
        deferred.operands = operands
        deferred.leaf = pending.array = None
        pending.recorder = self
        pending.deferred = deferred
        pending.views = ()
        deferred.holder = reference = _reference_to(pending)
        self.live.append(reference)
        self.count += 1
        if self.count > _MOST_DEFERRED:
            self.compute_all()
        return pending

    def replace(self, pending: Pending, deferred: Deferred) -> None:
        """Update a pending result in place. `deferred` has its type, and no other holder."""
        pending.deferred.holder, pending.deferred, deferred.holder = nobody, deferred, weakref.ref(pending)

    def select(self, whole: Operand, mask: Operand) -> Selection:
        selection = Selection(self, whole, mask)
        self.live.append(weakref.ref(selection))
        self.count += 1
        return selection

    def compute_all(self) -> None:
        self._compute_together(self._still_pending())
        self.live, self.count = [], 0

    def before_foreign_code(self) -> None:
        if self.live:
            self.compute_all()
        self.dismiss()

    def before_wait(self) -> None:
        """A program that has waited for its stream may count on all earlier operations, also from another stream."""
        if self._uses_gpu and self.live:
            self.compute_all()

    def before_handler(self) -> None:
        """A handler may be there to leave a stream or to release a lock, so no later flush must fail in it."""
        with contextlib.suppress(MemoryError):
            self.compute_all()
        for result in self._still_pending():
            with contextlib.suppress(MemoryError):
                result.computed()

    def before_write(self, array: Array) -> None:
        if self.live:
            self._compute_together(self._readers_of([leaf_of(array)]))

    def realise(self, values: list[UsersObject]) -> None:
        """Put arrays in place of the stand-ins."""
        slots = [slot for slot, value in enumerate(values) if CATEGORIES[type(value)] is PENDING]
        if len(slots) > 1:
            self._compute_together([values[slot] for slot in slots])
        for slot in slots:
            values[slot] = values[slot].computed()

    def before_library(self, values: list[object], *, may_write: bool) -> None:
        """Prepare the arguments of a function that touches no other arrays, and calls no code but theirs."""
        most = max([CATEGORIES[type(value)] for value in values], default=NUMBER)
        if most <= INERT:
            return
        self.interruptions += most >= ARRAY
        if most < PENDING and not self.live:
            return
        self.realise(values)
        arrays: list[Array] = []
        if not _find_arrays(values, arrays):
            self.before_foreign_code()
        elif may_write and arrays and self.live:
            self._compute_together(self._readers_of([leaf_of(array) for array in arrays]))

    def compute(self, wanted: Iterable[Deferred]) -> None:
        batch = Batch()
        for deferred in wanted:
            batch.want(deferred)
        if not self._ran_fused(batch):
            self._evaluate(batch)

    def store(self, line: SourceLine, value: Deferred, target: Leaf) -> None:
        """The assignment has been checked."""
        batch = Batch()
        readers = self._readers_of([target]) if self.live else ()
        for reader in readers:
            if type(reader) is Selection:
                reader.computed()
        for reader in readers:
            if reader.array is None:
                batch.want(reader.deferred)  # type: ignore[union-attr]
        batch.add((value,))
        if not batch.nodes:
            self._compute_together(readers, value)
        else:
            batch.store(line, target)
            if self._ran_fused(batch):
                return
            self._evaluate(batch)
        target[0][...] = self.array_of(value)

    def array_of(self, operand: Operand) -> UsersObject:
        if type(operand) is not Deferred:
            return operand[0] if type(operand) is tuple else operand
        if operand.leaf is None:
            if operand.overload.is_view:
                return operand.overload.by_the_library([self.array_of(operand.operands[0])])
            self.compute([operand])
        return self.array_of(operand.leaf)

    def selected(self, whole: Operand, mask: Operand) -> Array:
        """Compute a selection with the library, from only the elements under the mask."""
        chosen, found = self.array_of(mask), dict[Deferred, Array]()

        def part_of(operand: Operand) -> UsersObject:
            if type(operand) is not Deferred or operand.holder is not a_selection or operand.leaf:
                return self.array_of(operand)[chosen] if type(operand) in (Deferred, tuple) else operand
            if operand not in found:
                overload = operand.overload
                found[operand] = overload.by_the_library([*map(part_of, operand.operands)])
                self.journal.unfused[
                    overload.line, overload.twin.name, "the elements under a mask are used by themselves"
                ] += 1
            return found[operand]

        with np.errstate(all="ignore"):
            return part_of(whole)

    def _still_pending(self) -> list[Pending | Selection]:
        found, live, self.live = [], self.live, []
        for reference in live:
            if (
                (result := reference()) is not None
                and result.array is None
                and not (self._has_lost and is_lost(result))
            ):
                found.append(result)
                self.live.append(reference)
        if not found:
            self.count = 0
        return found

    def _readers_of(self, written: Sequence[Leaf]) -> list[Pending | Selection]:
        if not (pending := self._still_pending()):
            return pending
        clear: set[Deferred] = set()
        return [result for result in pending if reads(operands_of(result), written, clear)]

    def _compute_together(self, results: Sequence[UsersObject], *others: Deferred) -> None:
        for result in results:
            if type(result) is Selection:
                result.computed()
        wanted = [result.deferred for result in results if result.array is None] + list(others)
        by_backend: dict[Backend, dict[Deferred, None]] = {}
        for deferred in wanted:
            while deferred.leaf is None and deferred.overload.is_view and type(deferred.operands[0]) is Deferred:
                deferred = deferred.operands[0]
            if deferred.leaf is None and deferred.overload.twin is ASSIGNED and len(wanted) > 1 and _is_fill(deferred):
                self.compute([deferred])
            elif deferred.leaf is None and not deferred.overload.is_view:
                by_backend.setdefault(deferred.overload.backend, {})[deferred] = None
        for together in by_backend.values():
            self.compute(together)

    def _ran_fused(self, batch: Batch) -> bool:
        key = (*batch.key, batch.aliases)
        self.interruptions += 1
        try:
            plan = _PLANS.get(key) or _new_plan(key, batch, batch.shifted_views())
            if plan.shifted_views and not batch.has_aliases(plan.shifted_views):
                # The shifts vary, so one more plan serves them all, with each view as an array of its own.
                plan = _PLANS.get((key, None)) or _new_plan((key, None), batch, ())
            arrays = plan.executable(*batch.arguments, *batch.passed) if plan.executable else None
        except OtherOutcomeError:
            plan, arrays = by_the_library(batch, "a number is out of the range that its kernel takes"), None
        except MemoryError:
            # Nothing has been launched. The library may need less, as it frees each operand after its last use.
            plan, arrays = by_the_library(batch, "there was no memory for its kernels"), None
        if arrays is None:
            self.journal.note_unfused(plan)
            return False
        for number, array in zip(plan.results, arrays):  # noqa: B905
            node = batch.nodes[number]
            node.become((array, node.overload.type, node.overload.backend.address(array)))
        self.journal.plans[plan] += 1
        return True

    def _evaluate(self, batch: Batch) -> None:
        """Compute a batch with the library. Each array is freed after its last use."""
        remaining = batch.nodes[::-1]
        for holder in (batch.nodes, batch.positions, batch.leaves, batch.arguments):
            holder.clear()
        with np.errstate(all="ignore"):
            while remaining:
                node = remaining.pop()
                leaves = [operand.leaf if type(operand) is Deferred else operand for operand in node.operands]
                try:
                    result = node.overload.evaluated([leaf[0] if type(leaf) is tuple else leaf for leaf in leaves])
                except MemoryError as error:
                    node.operands, self._has_lost = cast(Sequence[Operand], Lost(error)), True
                    raise
                node.become(leaf_of(result))
                del result


RECORDER: ContextVar[Recorder] = ContextVar("cuops_recorder")


def _new_plan(key: Hashable, batch: Batch, shifted_views: Sequence[Alias]) -> BatchPlan:
    last = batch.nodes[-1].overload
    if last.batches >= costs.FREE_BATCHES:
        spent = sum(costs.of_library_call(3 * node.overload.type.nbytes, last.backend) for node in batch.nodes)
        if _UNPLANNED.charge(key, spent) < costs.COMPILING:
            return by_the_library(batch, "what it is part of keeps changing")
    last.batches += 1
    remember(_PLANS, key, plan := plan_for(batch, shifted_views), _MOST_PLANS)
    return plan


def _is_fill(deferred: Deferred) -> bool:
    return type(deferred.operands[0]) not in (Deferred, tuple)


def _find_arrays(values: UsersObject, found: list[Array], depth: int = 0) -> bool:
    """Collect the arrays among the values. Return False if there is anything that may run code of its own."""
    for value in values:
        category = CATEGORIES[type(value)]
        if category is ARRAY:
            if value.dtype.hasobject:
                return False
            found.append(value)
        elif category is CONTAINER:
            items = value.values() if type(value) is dict else value
            if len(value) > _MOST_ITEMS or depth > 2 or not _find_arrays(items, found, depth + 1):
                return False
        elif category is FOREIGN and not (type(value) is type and CATEGORIES[value] is not FOREIGN):
            return False
    return True
