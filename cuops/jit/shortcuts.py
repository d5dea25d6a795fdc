"""Recording a whole stretch with one look-up, once its hooks have all found their steps.

A stretch is learnt by a dry run, which follows the tree of tapes as its hooks would. What they do to numbers, indices
and attributes has no side effect, and becomes a generated function with a guard on each class. That *prelude* gives the
stretch's operands, whose key leads to a *shortcut*: the last step, and the arguments on the way there.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cuops.backends import Backend
from cuops.jit import costs
from cuops.jit.callees import ArrayMethod
from cuops.jit.calls import BeforeCall
from cuops.jit.hooks import Attribute, dropped
from cuops.jit.inline_cache import InlineCache
from cuops.jit.operators import InPlace, Operator, Unary
from cuops.jit.pending import Pending
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.steps import UNCHECKED, Argument, Step, Tape
from cuops.jit.stretches import Node, Stretch
from cuops.jit.subscripts import GetItem, SetItem, is_basic, view_for_store
from cuops.jit.twins import recorded_twin
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, INERT, NUMBER, PENDING
from cuops.runtime.generated import FunctionText
from cuops.tracing.origins import UsersObject

_recorder, _call, _repeat = RECORDER.get, operator.call, itertools.repeat

# A stretch is given up once it was learnt so often without a hit, or has needed so many preludes. In a loop that is
# unrolled, it is learnt for each round before it hits.
_MOST_LESSONS, _MOST_PRELUDES = 40, 4
_PURE_FUNCTIONS = (abs, min, max, int, float, slice)
# It takes the recorder and the inputs. It returns the key, the operands and the outputs, or None if a guard fails.
_Prelude = Callable[..., tuple[object, list[object], list[object]] | None]


class _Shortcut(NamedTuple):
    last: Step
    taken: Sequence[tuple[int, Argument]]  # each with its index among the operands
    results: int  # how many steps have one
    outputs: Sequence[tuple[int, Step]]  # each with its index among the outputs
    writes: bool
    saving: float


class _UnsuitedError(Exception):
    """The stretch does more than record steps."""


class _UnknownStepError(Exception):
    """A hook has not found its step at this point of the tape yet."""


class StretchHook(list[None]):
    """While it is true, it runs before its stretch. It returns whether the stretch is done, after what then goes on the
    stack, from the top down: the outputs, or else the inputs that it took off the stack.
    """

    __slots__ = ("_backend", "_hooks", "_lessons", "_missed", "_preludes", "_saving", "_stretch", "_taken")
    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def __init__(self, stretch: Stretch, hooks: Mapping[int, object], cost: float) -> None:
        """`hooks` has those of the instructions, by their positions. `cost` is theirs together."""
        super().__init__([None])
        self._stretch, self._hooks, self._saving = stretch, hooks, max(cost - costs.STRETCH, costs.PRELUDE_PART)
        self._taken = len(stretch.inputs) - len(stretch.loads)
        self._preludes: list[tuple[_Prelude, FunctionText]] = []
        self._backend: Backend | None = None
        # What it could have saved since it was last learnt, and how often that was since it last hit.
        self._missed, self._lessons = 0.0, 0

    def __getitem__(self, inputs: list[object]) -> tuple[list[object], bool]:  # type: ignore[override]
        recorder = _recorder()
        if recorder.tape is UNCHECKED and self._backend:
            recorder.obstacle(self._backend)
        for prelude, _ in self._preludes:
            try:
                found = prelude(recorder, *inputs)
            except Exception:
                # The instruction's own hook will raise it, at its line.
                break
            if found is None:
                continue
            key, operands, outputs = found
            if key is None:
                recorder.journal.spent -= self._saving
                return outputs, True
            shortcut: _Shortcut | None = recorder.tape.shortcuts.get((prelude, key))
            if shortcut is None or (shortcut.writes and recorder.selections):
                continue
            last, taken, count, steps, writes, saving = shortcut
            recorder.take(taken, operands)
            results = recorder.results
            results += map(_call, _repeat(Pending, count))
            for index, step in steps:
                outputs[index] = pending = results[step.position]
                pending.step = step
                pending.recorder = recorder
            if writes:
                recorder.is_dirty = True
            recorder.tape, self._lessons = last, 0
            recorder.journal.spent -= saving
            return outputs, True
        self._missed += self._saving
        # Before its first run, its hooks know nothing.
        if self._missed > self._saving + (costs.RELEARNING if self._preludes else costs.LEARNING):
            self._missed, self._lessons = self._saving, self._lessons + 1
            try:
                self._learn(recorder, inputs)
            except _UnknownStepError:
                pass
            except Exception:
                self.clear()
            if self._lessons > _MOST_LESSONS or len(self._preludes) > _MOST_PRELUDES:
                self.clear()
        return inputs[: self._taken][::-1], False

    def _learn(self, recorder: Recorder, inputs: Sequence[object]) -> None:
        run, tape = _DryRun(self._stretch, self._hooks, recorder, inputs), recorder.tape
        if (prelude := next((known for known, text in self._preludes if text.is_the_same(run.text)), None)) is None:
            self._preludes.append((prelude := run.text.function(), run.text))
        if isinstance(last := run.tape, Step) and last is not tape and (found := prelude(recorder, *inputs)):
            saving = self._saving + costs.RECORDING * (last.length - tape.length) - run.cost
            results = last.result_count - tape.result_count
            tape.shortcuts[prelude, found[0]] = _Shortcut(last, run.taken, results, run.outputs, run.writes, saving)
            self._backend = last.backend if last.overload.backend.gpu is None else None


class _Value(NamedTuple):
    value: UsersObject
    name: str = ""  # in the prelude, which knows nothing of a step's result
    is_literal: bool = False


class _DryRun:
    """It changes nothing. It leaves the prelude's `text`, the `tape` after the stretch, and a shortcut's parts."""

    def __init__(
        self, stretch: Stretch, hooks: Mapping[int, object], recorder: Recorder, inputs: Sequence[object]
    ) -> None:
        self._recorder, self._hooks, self._nodes = recorder, hooks, stretch.nodes
        self.tape: Tape = recorder.tape
        self.text = FunctionText(["recorder", *(f"v{number}" for number in stretch.inputs)])
        self.taken: list[tuple[int, Argument]] = []
        self.writes = False
        self._operands: list[str] = []
        self._key: list[str] = []
        # The arrays that the stretch has added to the tape, by their identities.
        self._leaves: dict[int, tuple[Argument, str]] = {}
        self._guarded: set[str] = set()
        self._values = {
            number: _Value(value, f"v{number}") for number, value in zip(stretch.inputs, inputs, strict=True)
        }
        for number, node in enumerate(stretch.nodes):
            if node.kind != "input":
                self._values[number] = self._result_of(node)
        outputs = [self._values[number] for number in reversed(stretch.outputs)]
        if any(type(output.value) is ArrayMethod for output in outputs):
            raise _UnsuitedError
        self.outputs = [(index, output.value.step) for index, output in enumerate(outputs) if not output.name]
        key = "None" if self.tape is recorder.tape else f"({''.join(f'{part}, ' for part in self._key)})"
        listed = ", ".join(output.name or "None" for output in outputs)
        self.text.lines.append(f"return {key}, [{', '.join(self._operands)}], [{listed}]")
        self.cost = costs.PRELUDE_PART * (len(self.text.lines) + len(self._key))

    def _result_of(self, node: Node) -> _Value:
        given = [self._values[number] for number in node.operands]
        if node.kind == "constant":
            return _Value(node.detail, self.text.name(node.detail), True)
        if node.kind == "dropped":
            if not given[0].name:
                return _Value(None, "None")
            return self._computed(dropped, *given) if CATEGORIES[type(given[0].value)] in (ARRAY, PENDING) else given[0]
        if node.kind != "hook":
            function = slice if node.kind == "BUILD_SLICE" else _tuple_of
            if all(part.is_literal for part in given):
                return _Value(value := function(*(part.value for part in given)), self.text.name(value), True)
            return self._computed(function, *(self._plain(part, INERT) for part in given))
        hook = self._hooks[node.detail]
        if isinstance(hook, Operator | InPlace | Unary):
            if all(CATEGORIES[type(part.value)] is NUMBER for part in given):
                return self._computed(hook.function, *map(self._plain, given))
            if isinstance(hook, InPlace) and CATEGORIES[type(given[0].value)] is NUMBER:
                return self._recorded(hook.operator.cache, given)
            return self._recorded(hook.cache, given)
        if isinstance(hook, Attribute):
            return self._attribute(hook, given[0])
        if isinstance(hook, GetItem):
            return self._item(hook, *given)
        if isinstance(hook, SetItem):
            return given[0] if self._stores_its_own_view(node) else self._store(hook, *given)
        assert isinstance(hook, BeforeCall)
        return self._called(hook, given[0], given[1:])

    def _stores_its_own_view(self, store: Node) -> bool:
        """``x[i] += y`` ends by assigning the view to itself."""
        update = self._nodes[store.operands[0]]
        if update.kind != "hook" or not isinstance(self._hooks[update.detail], InPlace):
            return False
        view, arrays = self._nodes[update.operands[0]], (update.operands[0], store.operands[1])
        is_taken = view.kind == "hook" and isinstance(self._hooks[view.detail], GetItem)
        are_arrays = all(CATEGORIES[type(self._values[number].value)] in (ARRAY, PENDING) for number in arrays)
        return is_taken and are_arrays and view.operands == store.operands[1:]

    def _attribute(self, hook: Attribute, owner: _Value) -> _Value:
        if CATEGORIES[type(owner.value)] not in (ARRAY, PENDING):
            if not hook.is_plain(owner.value, hook.name):
                raise _UnsuitedError
            return self._computed(getattr, self._guard(owner), _Value(hook.name, self.text.name(hook.name)))
        if hook.method:
            return _Value(ArrayMethod(hook.method, hook.name, [owner]), "None")
        if hook.name in ("shape", "ndim", "size", "dtype") or not self._recorder.is_on_tape(owner.value):
            if hook.name not in ("shape", "ndim", "size", "dtype", "T", "real"):
                raise _UnsuitedError
            return self._computed(getattr, self._in_memory(owner), _Value(hook.name, self.text.name(hook.name)))
        return self._recorded(hook.views, [owner])

    def _item(self, hook: GetItem, owner: _Value, index: _Value) -> _Value:
        if CATEGORIES[type(owner.value)] is CONTAINER:
            return self._computed(operator.getitem, self._guard(owner), self._plain(index, INERT))
        if not is_basic(index.value):
            raise _UnsuitedError
        try:
            if (index.is_literal and hook.views.has_recorded) or self._recorder.is_on_tape(owner.value):
                return self._recorded(hook.views, [owner, index])
        except _UnknownStepError:
            if self._recorder.is_on_tape(owner.value):
                raise
        array = self._in_memory(owner)
        self._require(f"{self.text.name(is_basic)}({index.name})")
        result = self._guard(self._computed(operator.getitem, array, index))
        if type(result.value) is not type(array.value):
            # An element is read at once.
            if self.writes:
                raise _UnsuitedError
            self._require(f"not (recorder.is_dirty and recorder.is_written({array.name}))")
        return result

    def _store(self, hook: SetItem, value: _Value, owner: _Value, index: _Value) -> _Value:
        if not is_basic(index.value) or CATEGORIES[type(owner.value)] not in (ARRAY, PENDING):
            raise _UnsuitedError
        if index.is_literal or self._recorder.is_on_tape(owner.value):
            return self._recorded(hook.stores, [owner, index, value])
        self._require(f"{self.text.name(is_basic)}({index.name})")
        view = self._computed(view_for_store, self._in_memory(owner), index)
        if view.value is None or not view.value.ndim:
            raise _UnsuitedError
        return self._recorded(hook.stores, [view, _Value(..., "", True), value])

    def _called(self, hook: BeforeCall, callee: _Value, arguments: list[_Value]) -> _Value:
        function = callee.value
        if type(function) is ArrayMethod:
            return self._recorded(hook.caches.get(function.twin), [*function.owner, *arguments])
        twin = recorded_twin(function)
        is_pure = (type(function) is np.ufunc and twin) or any(function is pure for pure in _PURE_FUNCTIONS)
        is_pure = is_pure or (type(function) is type(abs) and function.__module__ == "math")
        if not (twin or is_pure):
            raise _UnsuitedError
        self._require(f"{callee.name} is {self.text.name(function)}")
        if is_pure and not hook.keywords and all(CATEGORIES[type(part.value)] <= INERT for part in arguments):
            return self._computed(function, *(self._plain(part, INERT) for part in arguments))
        return self._recorded(hook.caches.get(twin) if twin else None, arguments)

    def _recorded(self, cache: InlineCache | None, given: Sequence[_Value]) -> _Value:
        if cache is None or not cache.has_recorded:
            raise _UnsuitedError
        values = [part.value for part in given]
        step = self.tape.following.get(cache.key(values, self._reference, found := list[object]()))
        if step is None:
            raise _UnknownStepError
        describers = [cache.describer(position, value) for position, value in enumerate(values)]
        operands = [part for part, (is_operand, _) in zip(given, describers, strict=True) if is_operand]
        if step.overload.gives_a_scalar or len(operands) != len(found):
            raise _UnsuitedError
        for part, (_, describe) in zip(given, describers, strict=True):
            if part.name and not part.is_literal:
                text = f"{self.text.name(describe)}({part.name})" if describe else f"recorder.reference({part.name})"
                self._key += [text] * (text not in self._key)
                if (leaf := self._leaves.get(id(part.value))) and leaf[1] != part.name:
                    self._require(f"{part.name} is {leaf[1]}")
        for index, argument in step.taken:
            self.taken.append((len(self._operands), argument))
            self._operands.append(operands[index].name)
            if argument.type:
                self._leaves[id(operands[index].value)] = argument, operands[index].name
        self.tape, self.writes = step, self.writes or step.overload.writes
        if step.overload.writes:
            return _Value(None, "None") if step.overload.same is None else operands[step.overload.same]
        result = Pending()
        result.step = step
        return _Value(result)

    def _reference(self, value: object) -> object:
        return self._leaves[id(value)][0] if id(value) in self._leaves else self._recorder.reference(value)

    def _computed(self, function: Callable[..., object], *given: _Value) -> _Value:
        if not all(part.name for part in given):
            raise _UnsuitedError
        name = f"w{len(self.text.lines)}"
        self.text.lines.append(f"{name} = {self.text.name(function)}({', '.join(part.name for part in given)})")
        with np.errstate(all="ignore"):
            return _Value(function(*(part.value for part in given)), name)

    def _in_memory(self, array: _Value) -> _Value:
        found = self._computed(Recorder.stand_in_for, _Value(self._recorder, "recorder"), array)
        if CATEGORIES[type(found.value)] is not ARRAY:
            raise _UnsuitedError
        return self._guard(found)

    def _plain(self, part: _Value, most: int = NUMBER) -> _Value:
        if CATEGORIES[type(part.value)] > most:
            raise _UnsuitedError
        return self._guard(part)

    def _guard(self, part: _Value) -> _Value:
        if not part.is_literal and part.name not in self._guarded:
            self._guarded.add(part.name)
            self._require(f"type({part.name}) is {self.text.name(type(part.value))}")
        return part

    def _require(self, condition: str) -> None:
        self.text.lines.append(f"if not ({condition}): return None")


def _tuple_of(*items: object) -> tuple[object, ...]:
    return items
