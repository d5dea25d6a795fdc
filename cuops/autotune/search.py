"""The Optuna search for one kernel's config. Only this module imports Optuna."""

import os
import statistics
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from cuops.autotune import timing
from cuops.autotune.files import Entry, TuningWarning
from cuops.autotune.scratch import Testbed
from cuops.backends import Backend, CompileError
from cuops.kernels import Config, Kernel
from cuops.version import __version__

try:
    import optuna
except ImportError as error:
    raise RuntimeError(f"tuning needs Optuna, which did not import ({error}); run pip install optuna") from error

MAX_CANDIDATES = 40
_FINALISTS = 3
_SAMPLES = 3
# A first sample this far behind the best is not noise, and the candidate gets no more.
_HOPELESS = 1.5
# More at once would leave the sampler nothing to learn from.
_MAX_BATCH = 8
# Asks per batch. Illegal and repeated proposals cost no time, but do not fill the batch.
_MAX_ASKS = 40


@dataclass(frozen=True)
class SearchResult:
    entry: Entry
    default: Config
    candidates: int  # that were run, the rule's among them


def search(kernel: Kernel, backend: Backend, *, seconds: float, candidates: int = MAX_CANDIDATES) -> SearchResult:
    """Find a config that is clearly faster than the rule's, or else return the rule's."""
    deadline = time.monotonic() + seconds
    with backend.activate(), _quiet_optuna():
        return _Search(kernel, backend).run(deadline, candidates)


class _Search:
    def __init__(self, kernel: Kernel, backend: Backend) -> None:
        self._kernel, self._backend = kernel, backend
        self._default = kernel.default_config(backend.device)
        self._space = kernel.config_space(backend.device)
        self._testbed = Testbed(kernel, backend, self._default)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=6))
        self._study.enqueue_trial({knob: values.index(self._default[knob]) for knob, values in self._space.items()})
        # By a config's values: its median seconds, or None if it was pruned.
        self._times: dict[tuple[int, ...], float | None] = {}
        self._timers: dict[tuple[int, ...], timing.Timer] = {}
        self._sample_cost = 0.0

    def run(self, deadline: float, most: int) -> SearchResult:
        workers = min(os.cpu_count() or 1, _MAX_BATCH)
        with ThreadPoolExecutor(workers) as pool:
            while len(self._times) < most and (not self._times or self._has_time(deadline)):
                batch = self._propose(min(workers, most - len(self._times)))
                if not batch:
                    break
                # All compiles end before any timing starts, as on a CPU they would disturb it.
                built = list(pool.map(self._compiles, [config for _, config in batch]))
                for (trial, config), compiled in zip(batch, built, strict=True):
                    if not self._times or self._has_time(deadline):
                        self._try(trial, config, compiled)
        return self._final()

    def _has_time(self, deadline: float) -> bool:
        final = timing.ROUNDS * (min(len(self._timers), _FINALISTS) + 1) * self._sample_cost
        return time.monotonic() + final < deadline

    def _propose(self, wanted: int) -> list[tuple[optuna.Trial, Config]]:
        batch: list[tuple[optuna.Trial, Config]] = []
        for _ in range(_MAX_ASKS):
            trial = self._study.ask()
            # Positions, not values: neighbouring powers of two behave alike.
            config = {knob: values[trial.suggest_int(knob, 0, len(values) - 1)] for knob, values in self._space.items()}
            is_new = self._key(config) not in self._times and all(config != other for _, other in batch)
            if is_new and self._kernel.is_candidate(config, self._backend.device):
                batch.append((trial, config))
                if len(batch) == wanted:
                    break
            else:
                self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        return batch

    def _compiles(self, config: Config) -> bool:
        try:
            for launch in self._kernel.launches(config, self._backend.device):
                self._backend.compile(launch)
        except CompileError as error:
            self._reject(config, f"it does not compile ({error})")
            return False
        return True

    def _try(self, trial: optuna.Trial, config: Config, compiled: bool) -> None:
        seconds = None
        if compiled and self._testbed.is_right(config):
            seconds = self._measure(config)
        elif compiled and config == self._default:
            raise RuntimeError(f"{self._kernel!r} cannot be tuned: two runs of its default config disagree")
        elif compiled:
            self._reject(config, "its output differs from the default config's")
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

    def _final(self) -> SearchResult:
        """Time the best again, in turns with the default: the search's own winner was partly lucky."""
        default = self._key(self._default)
        ranked = sorted((seconds, key) for key, seconds in self._times.items() if seconds and key != default)
        finalists = [key for _, key in ranked[:_FINALISTS]]
        timers = [self._timers[key] for key in (default, *finalists)]
        baseline, *samples = timing.in_turns(timers, timing.ROUNDS if finalists else _SAMPLES)
        default_seconds = statistics.median(baseline)
        winners = [
            (statistics.median(own), key)
            for key, own in zip(finalists, samples, strict=True)
            if timing.beats_noise(own, baseline)
        ]
        seconds, best = min([(default_seconds, default), *winners])
        software = {"cuops": __version__, "optuna": optuna.__version__, **self._backend.versions()}
        entry = Entry(dict(zip(self._space, best, strict=True)), _rounded(seconds), _rounded(default_seconds), software)
        return SearchResult(entry, self._default, len(self._times))

    def _key(self, config: Config) -> tuple[int, ...]:
        return tuple(config[knob] for knob in self._space)

    def _reject(self, config: Config, reason: str) -> None:
        warnings.warn(f"tuning {self._kernel!r} skips {config}: {reason}", TuningWarning, stacklevel=2)


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.4g}")


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
