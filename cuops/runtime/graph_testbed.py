"""Checking and timing the schedules of one graph, each as a whole, on scratch arguments."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from cuops import autotune, dtypes, layout
from cuops.autotune.campaign import UntunableError
from cuops.autotune.candidates import Candidates, launched
from cuops.autotune.timing import Timer
from cuops.backends import Array, HostArray, Launch
from cuops.backends.base import Progress
from cuops.kernels import Config, Kernel
from cuops.kernels.base import ConfigSpace
from cuops.layout import Shape
from cuops.runtime.arguments import Value, is_array
from cuops.runtime.executable import Detours, Executable
from cuops.runtime.planning import executable_for
from cuops.runtime.samples import ScratchArguments
from cuops.runtime.schedules import LIBRARY, Schedules
from cuops.runtime.steps import HostStep

# New arrays are filled with this before a check, which tells what a graph leaves unwritten, as after `empty`.
_POISON = 0xA5
# A schedule that moves this many times the rule's bytes cannot win, and its temporaries may not fit the memory.
_HOPELESS_GROWTH = 16
# A sample on the CPU lasts about this long at least, to be well above the clock's noise.
_SAMPLE_SECONDS = 3e-4


@dataclass(eq=False)
class RecordedGraph:
    """A graph that ran in a tuning block, with samples of its first call's arguments."""

    schedules: Schedules
    samples: Sequence[object]
    runs: int = 0
    # The search's samples of the array library.
    library_seconds: list[float] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"{self.schedules.name} over {self.shape}{self.schedules.lines}"

    @property
    def shape(self) -> Shape:
        return self.schedules.shape

    @functools.cached_property
    def bytes_moved(self) -> int:
        """By the rule's kernels."""
        return sum(step.kernel.bytes_moved for step in self.schedules.steps(self.schedules.rule).kernel_steps)

    def kernels(self, config: Config) -> list[Kernel]:
        return [] if config.get(LIBRARY) else [step.kernel for step in self.schedules.steps(config).kernel_steps]

    def counting(self, executable: Executable) -> Executable:
        def count_and_run(*arguments: object) -> object:
            self.runs += 1
            return executable(*arguments)

        return count_and_run

    def testbed(self) -> "GraphTestbed":
        return GraphTestbed(self)


class GraphTestbed:
    """The rule's outcome is the reference. Arguments beyond the samples are new arrays, which each call makes."""

    def __init__(self, graph: RecordedGraph) -> None:
        schedules, count = graph.schedules, len(graph.samples)
        self._graph, self._schedules, self._backend = graph, schedules, schedules.backend
        steps = schedules.steps(schedules.rule)
        types = [value for value in steps.arguments if value]
        self._scratch = ScratchArguments(types[:count], graph.samples, schedules.aliases, self._backend)
        self._allocators = [self._allocator(value) for value in types[count:]]
        self._written = [slot for slot in steps.written if slot < count]
        # Indices that a graph updates would drift out of range over many calls.
        self._drifting = [slot for slot in self._written if dtypes.kind_of(types[slot].dtype) in "iu"]
        self.candidates = self._candidates()
        try:
            self._expected = self._outcome(schedules.rule)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise UntunableError(f"it fails on scratch arguments ({error})") from None

    def launches(self, config: Config) -> list[Launch]:
        device, kernels = self._backend.device, self._graph.kernels(self._completed(config))
        return [one for kernel in kernels for one in kernel.launches(autotune.choose(kernel, device).config, device)]

    def is_right(self, config: Config) -> bool:
        try:
            return all(itertools.starmap(_agree, zip(self._expected, self._outcome(config), strict=True)))
        except (ArithmeticError, LookupError, ValueError):
            return False

    def timer(self, config: Config) -> Timer:
        """It counts the host's time too, as that is much of what a library's calls cost."""
        run = self._runner(config)

        def call() -> None:
            self._scratch.restore(self._drifting)
            run(lambda array: array)

        timer = self._backend.timer([call], capture=False)
        if self._backend.gpu is None:
            timer = self._backend.timer([call] * (1 + int(_SAMPLE_SECONDS / timer())), capture=False)

        def sample() -> float:
            self._scratch.restore(self._written)
            self._backend.synchronize()
            seconds = timer()
            if self._completed(config).get(LIBRARY):
                self._graph.library_seconds.append(seconds)
            return seconds

        return sample

    def _candidates(self) -> Candidates:
        """Only the values that change the schedule by themselves are combined."""
        rule, space = self._schedules.rule, ConfigSpace()
        fused: Config = {**rule, LIBRARY: 0} if LIBRARY in rule else rule
        for knob, values in self._schedules.space.items():
            effects = {None: fused[knob], self._effect(fused): fused[knob]}
            for value in sorted(values, key=lambda value: abs(value - fused[knob])):
                effects.setdefault(self._effect({**fused, knob: value}), value)
            if len(distinct := {*effects.values(), rule[knob]}) > 1:
                space[knob] = tuple(sorted(distinct))
        configs = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
        # The library goes first, as it needs no compiling.
        configs.sort(key=lambda config: -config.get(LIBRARY, 0))
        return Candidates(space, {knob: rule[knob] for knob in space}, configs, self._effect)

    def _effect(self, config: Config) -> Hashable:
        config, device = self._completed(config), self._backend.device
        most_bytes = _HOPELESS_GROWTH * self._graph.bytes_moved
        if config.get(LIBRARY):
            return LIBRARY if 1 << self._schedules.key.size_bucket <= most_bytes else None
        try:
            steps = self._schedules.steps(config)
        except ValueError:
            return None
        if sum(step.kernel.bytes_moved for step in steps.kernel_steps) > most_bytes:
            return None
        return tuple(
            step.description
            if isinstance(step, HostStep)
            else launched(step.kernel, step.kernel.default_config(device), device)
            for step in steps.steps
        )

    def _completed(self, config: Config) -> Config:
        return {**self._schedules.rule, **config}

    def _allocator(self, value: Value) -> Callable[[], Array]:
        rank = len(value.shape)
        return self._backend.allocator(value.shape, value.dtype, layout.memory_order([value.spread(rank)], rank))

    def _runner(self, config: Config) -> Callable[[Callable[[Array], Array]], Sequence[Array]]:
        """Return what runs the graph and gives its new arrays. It takes what prepares each of those for the kernels."""
        config, schedules, backend = self._completed(config), self._schedules, self._backend
        values, library = self._scratch.values, schedules.by_the_library
        if library and config[LIBRARY]:
            return lambda _: library(values)
        executable = executable_for(schedules.name, schedules.steps(config), backend, Detours(None), tune=False)
        passed = [backend.address(value) if is_array(value) else value for value in values]

        def run(prepare: Callable[[Array], Array]) -> Sequence[Array]:
            outs, progress = [prepare(allocate()) for allocate in self._allocators], Progress()
            executable(*values, *outs, *passed, *map(backend.address, outs), progress)
            return [*outs, *progress.results]

        return run

    def _outcome(self, config: Config) -> list[HostArray]:
        self._scratch.restore(self._written)
        arrays = [*self._runner(config)(self._poisoned), *(self._scratch.values[slot] for slot in self._written)]
        return [np.array(self._backend.to_host(array)) for array in arrays if is_array(array)]

    def _poisoned(self, array: Array) -> Array:
        memory = self._backend.view(array, 0, (array.nbytes,), (1,), dtypes.UINT8)
        self._backend.copy_bytes(memory, self._backend.to_device(np.full(array.nbytes, _POISON, np.uint8)))
        return array


def _agree(expected: HostArray, actual: HostArray) -> bool:
    """Sums may be taken in another order, so floats need agree only in the first half of their digits."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    bytewise = np.ascontiguousarray(expected).reshape(-1).view(np.uint8).reshape(*expected.shape, expected.itemsize)
    is_written = (bytewise != _POISON).any(axis=-1)
    expected, actual = expected[is_written], actual[is_written]
    if dtypes.kind_of(expected.dtype) not in "fc":
        return np.array_equal(expected, actual)
    share, wide = float(ml_dtypes.finfo(expected.dtype).eps) ** 0.5, dtypes.computed(expected.dtype)
    with np.errstate(all="ignore"):
        expected, actual = expected.astype(wide, copy=False), actual.astype(wide, copy=False)
        scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        return np.allclose(actual, expected, rtol=0, atol=share * scale, equal_nan=True)
