"""The ways to run one graph of `fuse` or `jit`, and the one that the tuning files choose."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, TypeAlias, TypeVar

from cuops.autotune import cache
from cuops.autotune.files import Entry
from cuops.backends import Array, Backend, CompileError
from cuops.kernels import Config, Kernel, TuningKey
from cuops.kernels.base import ConfigSpace
from cuops.layout import Shape
from cuops.runtime.overlap import Alias
from cuops.runtime.steps import Steps

_Built = TypeVar("_Built")
# An entry serves twice and half its size too, where little changes.
_NEAR_SIZES = (0, 1, -1)
# With this knob at 1, the array library computes the graph, and the other knobs mean nothing.
LIBRARY: Final = "library"
# It takes the arguments, and returns the new arrays that the steps would have been given to fill.
LibraryCall: TypeAlias = Callable[[Sequence[object]], Sequence[Array]]


@dataclass(eq=False)
class Schedules:
    """A config has a value for each knob of `space`, and `lower` gives its steps."""

    name: str
    lines: str  # the user's, for a report
    backend: Backend
    make_key: Callable[[], TuningKey]
    shape: Shape  # of its largest array
    space: ConfigSpace
    rule: Config
    lower: Callable[[Config], Steps]
    aliases: Sequence[Alias] = ()
    by_the_library: LibraryCall | None = None
    built_kernels: Sequence[Kernel] = ()
    _lowered: dict[tuple[int, ...], Steps] = field(default_factory=dict)

    @functools.cached_property
    def key(self) -> TuningKey:
        """It takes a digest of the graph, which a device with no entries for schedules is spared."""
        return self.make_key()

    @functools.cached_property
    def entry(self) -> Entry | None:
        if not cache.has_schedules(self.backend.device):
            return None
        keys = (self.key._replace(size_bucket=self.key.size_bucket + step) for step in _NEAR_SIZES)
        entries = (entry for key in keys for entry in cache.entries_for(self.backend.device, key))
        return next(filter(self.config_from, entries), None)

    @functools.cached_property
    def chosen(self) -> Config:
        """It is looked up once, and so stays what was run."""
        return (self.entry and self.config_from(self.entry)) or self.rule

    def config_from(self, entry: Entry) -> Config | None:
        """What an entry means here; None unless a search could have given it. The rule gives any knob that it lacks."""
        is_legal = all(value in self.space.get(knob, ()) for knob, value in entry.config.items())
        return self.rule if entry.keeps_rule else {**self.rule, **entry.config} if is_legal else None

    def steps(self, config: Config) -> Steps:
        policy: Config = {knob: config[knob] for knob in self.space if knob != LIBRARY}
        if (key := tuple(policy.values())) not in self._lowered:
            self._lowered[key] = self.lower(policy)
        return self._lowered[key]

    def build(self, builder: Callable[[Steps], _Built]) -> _Built:
        """An entry may be for another shape, or from another release. If its steps do not build, the rule's serve."""
        if self.chosen != self.rule:
            with contextlib.suppress(CompileError, ValueError):
                return self._built(builder)
            self.entry, self.chosen = None, self.rule
        return self._built(builder)

    def _built(self, builder: Callable[[Steps], _Built]) -> _Built:
        built = builder(steps := self.steps(self.chosen))
        self.built_kernels = [step.kernel for step in steps.kernel_steps]
        return built
