"""The decorator, and the look-up of a fused function's executables."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np

from cuops.backends import Array, CallersArray
from cuops.runtime import trees
from cuops.runtime.arguments import CHOICES
from cuops.runtime.calls import CallCache
from cuops.runtime.executable import Detours, Executable
from cuops.runtime.foreign import is_foreign, run_on_foreign
from cuops.runtime.options import errors_of
from cuops.runtime.overlap import Hazard
from cuops.runtime.plan import Planned
from cuops.runtime.planning import executable_for
from cuops.runtime.tuning_block import recorded_graph
from cuops.tracing.body import TRACING, NeedsValues, TracedCall, run_inline
from cuops.tracing.origins import importable_name
from cuops.tracing.outside.guards import Guards
from cuops.tracing.signature import MAX_OPERANDS, Parameters, Signature, results_for

_Parameters = ParamSpec("_Parameters")
_Others = ParamSpec("_Others")
_Result = TypeVar("_Result")
_Receiver = TypeVar("_Receiver")

# A flag or a mode that is read from outside switches among a few traces. Each costs a stale call one more check.
_TRACES_PER_SIGNATURE = 4


class _History(NamedTuple):
    """What the earlier traces of one signature left."""

    replays: tuple[tuple[Guards, Executable], ...] = ()  # the newest last
    constants: Sequence[bytes | None] = ()


_NO_HISTORY = _History()


class Fused(Generic[_Parameters, _Result]):
    """A function that `fuse` has wrapped."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[_Parameters, _Result],
        kernel_name: str | None = None,
        tune: bool = False,
        static: Collection[str] = (),
    ) -> None:
        if not callable(function):
            raise TypeError(f"fuse: the function must be callable, not {function!r}")
        if not (kernel_name is None or isinstance(kernel_name, str)):
            raise TypeError(f"fuse: kernel_name must be a string, not {kernel_name!r}")
        static = (static,) if isinstance(static, str) else static
        if not isinstance(static, Collection) or not all(isinstance(name, str) for name in static):
            raise TypeError(f"fuse: static must hold names of parameters, not {static!r}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = kernel_name or getattr(function, "__name__", type(function).__name__)
        self.parameters = Parameters(function, static)
        self._tune, self._static = tune, tuple(static)
        self._calls = CallCache()
        # There is an entry for each number of values. It takes the keywords' names or a Signature, and then the values.
        self._entries: dict[int, Callable[..., object]] = {}

    @overload
    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...
    @overload
    def __call__(self, /, *args: object, out: Array, **kwargs: object) -> _Result: ...
    def __call__(self, /, *args: object, **kwargs: object) -> object:
        keywords: tuple[str, ...] = ()
        if kwargs:
            keywords, args = tuple(kwargs), (*args, *kwargs.values())
        if trace := TRACING.get():
            return run_inline(trace, self.function, self.parameters, keywords, args)
        try:
            return (self._entries.get(len(args)) or self._entry(len(args)))(keywords, *args)
        except NeedsValues as need:
            self._entries[len(args)] = functools.partial(self._untraced, need.decorate(self.function))
        return self._entries[len(args)](keywords, *args)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "Fused[_Parameters, _Result]": ...
    @overload
    def __get__(
        self: "Fused[Concatenate[_Receiver, _Others], _Result]", instance: _Receiver, owner: type | None = None
    ) -> "Fused[_Others, _Result]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> "Fused[_Parameters, _Result]": ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return MethodType(self, instance) if instance is not None and self.parameters.is_method else self

    def clear_cache(self) -> None:
        """Forget the traces, so that the next call runs the body again."""
        self._calls.clear()

    def __repr__(self) -> str:
        return f"<fused function {self.name}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        return importable_name(self) or (Fused, (self.function, self.name, self._tune, self._static))

    def _entry(self, count: int) -> Callable[..., object]:
        if count > MAX_OPERANDS:
            return self._on_miss
        if count not in self._entries:
            self._entries[count] = self._calls.entry(count, self._on_miss)
        return self._entries[count]

    def _untraced(self, body: Callable[..., object], key: Signature | tuple[str, ...], *values: object) -> object:
        if isinstance(key, Signature):
            return self._on_miss(key, *values)
        returned, outs = self.parameters.run(body, key, values)
        if not outs:
            return returned
        results, structure = results_for(outs, returned, self.name)
        # All are read before any is written, as an `out` may be among the results.
        for number, (result, target) in enumerate(zip(list(map(copy.copy, results)), outs, strict=True)):
            if target is not None:
                results[number] = target
                np.copyto(cast(Array, target), cast(Array, result))
        return trees.rebuilt(structure, iter(results))

    def call_with(self, signature: Signature, *leaves: object) -> object:
        return self._entry(len(leaves))(signature, *leaves)

    def _on_miss(self, key: Signature | tuple[str, ...], *values: object, history: _History = _NO_HISTORY) -> object:
        """A call of only arrays, numbers and choices is kept under its keywords, and so never split again."""
        if isinstance(key, Signature):
            signature, leaves = key, list(values)
        else:
            with errors_of(self.name):
                signature, leaves = self.parameters.split(key, values)
            varying = [slot for slot, value in enumerate(values) if not issubclass(type(value), CHOICES)]
            is_flat = not any(signature.structures[slot] for slot in varying) and len(values) <= MAX_OPERANDS
            if any(signature.structures) and (not is_flat or is_foreign(tuple(leaves))):
                return self.call_with(signature, *leaves)
        if is_foreign(values):
            return run_on_foreign(
                self.name, list(self.parameters.labels(signature)), FlatCall(self, signature, key), values
            )
        traced = TracedCall(self.name, self.function, self.parameters, signature, leaves, history.constants)
        obstacle = traced.reads.obstacle_to_replay()
        built = self._executable(traced, signature, leaves, obstacle)
        if len(leaves) < len(values):
            built = _taking(built, [*varying, *(len(values) + slot for slot in varying)])
        replays = history.replays if obstacle else (*history.replays, (traced.reads.guards, built))
        history = _History(replays[-_TRACES_PER_SIGNATURE:], traced.trace.constants)
        return built(*self._calls.add(key, values, self._guarded(key, len(values), history)))

    def _executable(
        self, traced: TracedCall, signature: Signature, leaves: Sequence[object], obstacle: str
    ) -> Executable:
        if obstacle and signature.overlaps:
            raise TypeError(
                f"{self.name}: an array that it writes overlaps another argument, which takes a second run of the "
                f"body; pass a copy, or use cuops.jit. The two runs may differ, as {obstacle}"
            )
        on_overlap = None if signature.overlaps else functools.partial(self._on_overlap, signature)
        next_attempt = signature._replace(attempt=signature.attempt + 1)
        detours = Detours(on_overlap, lambda arguments: self.call_with(next_attempt, *arguments))
        schedules = traced.schedules()
        try:
            built = schedules.build(
                lambda steps: executable_for(self.name, steps, traced.backend, detours, tune=self._tune)
            )
        except Planned as stop:
            raise Planned(dataclasses.replace(stop.plan, why_traced_again=obstacle)) from None
        graph = recorded_graph(schedules, leaves)
        return graph.counting(built) if graph else built

    def _guarded(self, key: Signature | tuple[str, ...], count: int, history: _History) -> Executable:
        """Return what replays the newest trace whose guards hold, or else traces again."""

        def trace_again(*taken: object) -> object:
            return self._on_miss(key, *taken[:count], history=history)

        executable: Executable = trace_again
        for guards, replay in history.replays:
            executable = guards.choosing(2 * count, replay, executable)
        return executable

    def _on_overlap(
        self, signature: Signature, leaves: Sequence[object], found: Sequence[tuple[Hazard, int]]
    ) -> object:
        overlaps = tuple([(hazard.slot, hazard.out_slot, distance) for hazard, distance in found])
        return self.call_with(Signature(*signature[:3], overlaps, signature.attempt), *leaves)


def _taking(executable: Executable, slots: Sequence[int]) -> Executable:
    return lambda *values: executable(*[values[slot] for slot in slots])


@dataclass(frozen=True)
class FlatCall:
    """A fused function that waits for the leaves of one call."""

    fused: Fused[..., CallersArray]
    signature: Signature
    key: Signature | tuple[str, ...]

    def __call__(self, *leaves: object) -> object:
        return self.fused._entry(len(leaves))(self.key, *leaves)


class _Decorator(Protocol):
    def __call__(self, function: Callable[_Parameters, _Result], /) -> Fused[_Parameters, _Result]: ...


@overload
def fuse(
    function: Callable[_Parameters, _Result],
    /,
    *,
    kernel_name: str | None = None,
    tune: bool = False,
    static: Collection[str] = (),
) -> Fused[_Parameters, _Result]: ...
@overload
def fuse(*, kernel_name: str | None = None, tune: bool = False, static: Collection[str] = ()) -> _Decorator: ...
def fuse(
    function: Callable[..., object] | None = None,
    /,
    *,
    kernel_name: str | None = None,
    tune: bool = False,
    static: Collection[str] = (),
) -> object:
    """Run a whole function of arrays and numbers in as few kernels as it allows.

    Use it as ``@fuse``, ``@fuse()`` or ``@fuse(kernel_name=...)``. The body may use operators, cuops' functions, their
    NumPy and CuPy twins, views, matrix products and other fused functions. It may update its arguments in place.
    Arguments and results may be tuples, lists and dicts. Calls accept ``out=``.

    Numbers among the arguments are run-time values, unless `static` names them. Bools, strings, dtypes and None are
    part of the trace, so ``if flag:`` works. Maps give the bits of the unfused calls, except that 16-bit
    intermediates stay in float32; a sum may be taken in another order. With `tune`, a first call searches for the
    best configs.
    """
    if function is None:
        return functools.partial(Fused, kernel_name=kernel_name, tune=tune, static=static)
    return Fused(function, kernel_name, tune, static)
