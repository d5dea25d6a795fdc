"""The Optuna search for a kernel's config, or for a graph's schedule. Only this module imports Optuna."""

import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cuops.autotune import timing
from cuops.autotune.campaign import MAX_CANDIDATES, Graph, Trials, UntunableError
from cuops.autotune.files import Entry, TuningWarning
from cuops.autotune.scratch import Testbed
from cuops.backends import Backend, CompileError, compile_side_by_side
from cuops.backends.cpu_threads import core_count
from cuops.kernels import Config, Kernel
from cuops.version import __version__

try:
    import optuna
except ImportError as error:
    raise RuntimeError(f"tuning needs Optuna, which did not import ({error}); run pip install optuna") from error

_FINALISTS = 3
_SAMPLES = 3
# A first sample this far behind the best is not noise, and the candidate gets no more.
_HOPELESS = 1.5
# More at once would leave the sampler nothing to learn from.
_MAX_BATCH = 20
# The rule's neighbours are the likeliest winners, so the sampler starts from this many of them.
_NEIGHBOURS = 5


@dataclass(frozen=True)
class SearchResult:
    entry: Entry
    default: Config
    candidates: int  # that were run, the rule's among them


def search(
    subject: Kernel | Graph,
    backend: Backend,
    *,
    seconds: float,
    candidates: int = MAX_CANDIDATES,
    others: Sequence[Kernel] = (),
) -> SearchResult:
    """Find a config that is clearly faster than the rule's, and fits the `others` too; or else return the rule's."""
    deadline = time.monotonic() + seconds
    with backend.activate(), _quiet_optuna():
        if isinstance(subject, Kernel):
            testbed: Trials = Testbed(subject, backend, subject.default_config(backend.device), others)
        else:
            testbed = subject.testbed()
        return _Search(subject, backend, testbed).run(deadline, candidates if seconds > 0 else 1)


class _Search:
    def __init__(self, subject: Kernel | Graph, backend: Backend, testbed: Trials) -> None:
        self._subject, self._backend, self._testbed, self._candidates = subject, backend, testbed, testbed.candidates
        self._default, self._space = self._candidates.rule, self._candidates.space
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=_NEIGHBOURS))
        # By a config's values: its median seconds, or None if it was pruned.
        self._times: dict[tuple[int, ...], float | None] = {}
        self._timers: dict[tuple[int, ...], timing.Timer] = {}
        self._sample_cost = 0.0

    def run(self, deadline: float, most: int) -> SearchResult:
        if not self._testbed.is_right(self._default):
            raise UntunableError("two runs of its rule's config disagree")
        self._try(self._trial_of(self._default), self._default)
        # Even a search that is short of time tries one batch.
        compiling: float | None = None
        while len(self._times) < most and (compiling is None or self._has_time(deadline - compiling)):
            batch, start = self._propose(min(core_count(), _MAX_BATCH, most - len(self._times))), time.monotonic()
            if not batch:
                break
            # All compiles end before any timing starts, which they would disturb.
            compile_side_by_side(self._backend, (launch for _, c in batch for launch in self._testbed.launches(c)))
            compiling = time.monotonic() - start
            for trial, config in batch:
                if len(self._times) == 1 or self._has_time(deadline):
                    self._try(trial, config)
        return self._final(deadline)

    def _has_time(self, deadline: float) -> bool:
        final = timing.ROUNDS * min(len(self._timers), _FINALISTS + 1) * self._sample_cost
        return time.monotonic() + final < deadline

    def _propose(self, wanted: int) -> list[tuple[optuna.Trial, Config]]:
        """A proposal that is illegal, or launches as an earlier one did, is moved to the nearest that is new."""
        batch: list[tuple[optuna.Trial, Config]] = []
        while len(batch) < wanted:
            trial = self._study.ask() if len(self._times) + len(batch) > _NEIGHBOURS else None
            config = self._candidates.take_nearest(self._suggested(trial) if trial else self._default)
            if config is None:
                break
            batch.append((trial or self._trial_of(config), config))
        return batch

    def _trial_of(self, config: Config) -> optuna.Trial:
        self._study.enqueue_trial(self._candidates.positions(config))
        trial = self._study.ask()
        self._suggested(trial)
        return trial

    def _suggested(self, trial: optuna.Trial) -> Config:
        return {knob: values[trial.suggest_int(knob, 0, len(values) - 1)] for knob, values in self._space.items()}

    def _try(self, trial: optuna.Trial, config: Config) -> None:
        seconds = None
        try:
            if config == self._default or self._testbed.is_right(config):
                seconds = self._measure(config)
            else:
                self._reject(config, "its output differs from the default config's")
        except (RuntimeError, MemoryError) as error:
            # CuPy's errors of a refused launch are RuntimeErrors too.
            if config == self._default:
                raise
            self._timers.pop(self._key(config), None)
            self._reject(config, f"it does not {'compile' if isinstance(error, CompileError) else 'run'} ({error})")
        self._times[self._key(config)] = seconds
        if seconds is None:
            self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            self._study.tell(trial, seconds)

    def _measure(self, config: Config) -> float | None:
        timer = self._testbed.timer(config)
        start = time.monotonic()
        first = timer()
        if first > _HOPELESS * min(filter(None, self._times.values()), default=first):
            return None
        self._sample_cost = time.monotonic() - start
        self._timers[self._key(config)] = timer
        return statistics.median([first, *(timer() for _ in range(_SAMPLES - 1))])

    def _final(self, deadline: float) -> SearchResult:
        """Time the best again, in turns with the default: the search's own winner was partly lucky."""
        default = self._key(self._default)
        ranked = sorted((seconds, key) for key, seconds in self._times.items() if seconds and key != default)
        samples: dict[tuple[int, ...], list[float]] = {key: [] for _, key in ranked[:_FINALISTS]}
        baseline: list[float] = []
        while not baseline or (samples and len(baseline) < timing.ROUNDS and time.monotonic() < deadline):
            racing = [(default, baseline), *samples.items()]
            # The order shifts, so that nobody always goes first.
            first = len(baseline) % len(racing)
            for key, times in racing[first:] + racing[:first]:
                times.append(self._timers[key]())
            samples = {key: times for key, times in samples.items() if timing.can_still_win(times, baseline)}
        default_seconds = statistics.median(baseline)
        winners = [
            (statistics.median(times), key) for key, times in samples.items() if timing.beats_noise(times, baseline)
        ]
        seconds, best = min([(default_seconds, default), *winners])
        software = {"cuops": __version__, "optuna": optuna.__version__, **self._backend.versions()}
        config = dict(zip(self._space, best, strict=True))
        entry = Entry(
            config,
            timing.rounded(seconds),
            timing.rounded(default_seconds),
            software,
            tuple(map(int, self._subject.shape)),
        )
        return SearchResult(entry, self._default, len(self._times))

    def _key(self, config: Config) -> tuple[int, ...]:
        return tuple(config[knob] for knob in self._space)

    def _reject(self, config: Config, reason: str) -> None:
        warnings.warn(f"tuning {self._subject!r} skips {config}: {reason}", TuningWarning, stacklevel=2)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
