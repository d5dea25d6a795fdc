"""Looking up a kernel's config. This reads JSON, and never measures or writes anything."""

import functools
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from cuops import paths
from cuops.autotune import files
from cuops.autotune.files import Entry, TuningFile, TuningFileError, TuningWarning
from cuops.backends import Backend, CompileError, Device
from cuops.kernels import Config, Kernel, TuningKey

# A config for over 8 times the size, or under an eighth, would misjudge how to fill the device.
_MAX_DISTANCE = 3
# From 256 MB on, arrays fill any device and outgrow its cache.
_ALL_ALIKE_FROM = 28
_BUCKETS = 48
# On an AVX2 processor, the maps that had gained this much with AVX-512 gained too. Other entries lost as often as not.
_TRAVELLING_GAIN = 1.15
# The family of the keys whose entries choose a graph's schedule, and not a kernel's config.
SCHEDULE = "schedule"

# Results of this process that the user's file could not take.
_unsaved: dict[tuple[Path, Device], TuningFile] = {}
_warned: set[str] = set()
# The sources of entries' kernels that a device has refused.
_refused: set[tuple[Device, str]] = set()
# Counted, since a thread that is reading while a cache is cleared would put the old contents back.
_generation = 0


_Known: TypeAlias = tuple[str, TuningFile]  # a file, after its source


class Choice(NamedTuple):
    config: Config
    source: str  # "user", "shipped", "nearest" or "rule"
    origin: str = ""


def user_file(device: Device) -> Path:
    return files.path_in(user_folder(), device)


def user_folder() -> Path:
    return paths.cache_dir("tuning")


def choose(kernel: Kernel, device: Device) -> Choice:
    """The first legal config in look-up order, or else the rule's."""
    for source, file, key in _candidates(kernel, device):
        if config := config_from(file.entries[key], kernel, device):
            return Choice(config, source, f"{key} in {file.path}")
    return Choice(kernel.default_config(device), "rule")


def config_from(entry: Entry, kernel: Kernel, device: Device) -> Config | None:
    """What an entry means for a kernel; None if that is not legal. The rule gives any knob that it lacks."""
    rule = kernel.default_config(device)
    if entry.keeps_rule:
        return rule
    config = {**rule, **entry.config}
    return config if kernel.is_legal(config, device) and not _was_refused(kernel, config, device) else None


def pass_over_if_refused(kernel: Kernel, backend: Backend) -> bool:
    """Whether the chosen entry's kernel does not build. If so, this process chooses it no more."""
    device = backend.device
    choice, rule = choose(kernel, device), kernel.default_config(device)
    for launch in kernel.launches(choice.config, device) if choice.config != rule else ():
        try:
            backend.compile(launch)
        except CompileError as error:
            # If the rule's config fails too, the entry is not to blame.
            kernel.bind(rule, backend)
            _refused.add((device, launch.source))
            _warn_once(f"{choice.origin} is passed over, as its kernel does not build on {device.name} ({error})")
            return True
    return False


def _was_refused(kernel: Kernel, config: Config, device: Device) -> bool:
    return bool(_refused) and any((device, launch.source) in _refused for launch in kernel.launches(config, device))


def entries_for(device: Device, key: TuningKey) -> Iterator[Entry]:
    """What was measured on this very kind of device, with the user's entry first."""
    return filter(None, (file.entries.get(key) for file in _files_of(device)))


def has_schedules(device: Device) -> bool:
    return any(SCHEDULE in file.families for file in _files_of(device))


def _files_of(device: Device, sources: Collection[str] = ("user", "shipped")) -> list[TuningFile]:
    """Virtual machines give one name to several generations of processors."""
    known = (file for source, file in _known_files(device) if source in sources)
    return [file for file in known if (file.device_name, file.architecture) == (device.name, device.architecture)]


def saved_entry(device: Device, key: TuningKey) -> Entry | None:
    """The user's entry for just this key."""
    return next((file.entries[key] for file in _files_of(device, ("user",)) if key in file.entries), None)


def save(device: Device, key: TuningKey, entry: Entry) -> None:
    """Put an entry in the user's file. If that fails, warn, and keep it for this process."""
    path = user_file(device)
    try:
        files.merge(path, device, {key: entry})
    except TuningFileError as error:
        _warn_once(f"{error}; the tuning result will last only as long as this process")
        entries = earlier.entries if (earlier := _unsaved.get((path.parent, device))) else {}
        _unsaved[path.parent, device] = TuningFile(path, device.name, device.architecture, {**entries, key: entry})
    forget_files()


def forget_files() -> None:
    global _generation
    _generation += 1


def generation() -> int:
    return _generation


def _known_files(device: Device) -> list[_Known]:
    unsaved = _unsaved.get((user_folder(), device)) if _unsaved else None
    return [
        *([("user", unsaved)] if unsaved else []),
        *(("user", file) for file in _files_in(user_folder())),
        *(("shipped", file) for file in _files_in(paths.SHIPPED_TUNING)),
    ]


def _candidates(kernel: Kernel, device: Device) -> Iterator[tuple[str, TuningFile, TuningKey]]:
    # A user's file from another generation of this processor serves too, after those that were measured on this one.
    known = sorted(_known_files(device), key=lambda known: known[1].architecture != device.architecture)
    of_device, related, distant = list[_Known](), list[_Known](), list[_Known]()
    for source, file in known:
        is_alike = file.architecture == device.architecture
        if file.device_name == device.name and (is_alike or source == "user"):
            of_device.append((source, file))
        elif is_alike:
            related.append((source, file))
        elif source == "shipped" and file.architecture.partition("-")[0] == device.architecture.partition("-")[0]:
            distant.append((source, file))
    if not (of_device or related or distant):
        return
    shared = kernel.tuning_key(device)
    keys = dict.fromkeys((kernel.search_key(device, shared), shared))
    wanted = next(iter(keys)).size_bucket
    for group in (of_device, related, distant):
        sized = [(source, file, file.keys_by_size.get(key[:-1], {})) for key in keys for source, file in group]
        for bucket in _buckets_near(wanted):
            for source, file, by_size in sized:
                if (key := by_size.get(bucket)) and (group is not distant or _travels(key, file.entries[key])):
                    yield (source if group is of_device and bucket == wanted else "nearest"), file, key


def _travels(key: TuningKey, entry: Entry) -> bool:
    """Whether it is likely to beat the rule on a processor with other SIMD instructions."""
    return key.family == "map" and entry.default_seconds >= _TRAVELLING_GAIN * entry.seconds


@functools.cache
def _buckets_near(wanted: int) -> list[int]:
    """Return the size buckets whose entries may serve, nearest first."""
    capped = min(wanted, _ALL_ALIKE_FROM)
    near = (bucket for bucket in range(_BUCKETS) if abs(min(bucket, _ALL_ALIKE_FROM) - capped) <= _MAX_DISTANCE)
    return sorted(near, key=lambda bucket: abs(bucket - wanted))


def _files_in(folder: Path) -> list[TuningFile]:
    return _read_folder(folder, _generation)


@functools.lru_cache(maxsize=8)
def _read_folder(folder: Path, generation: int) -> list[TuningFile]:
    found = []
    for path in json_files(folder):
        try:
            found.append(files.read(path))
        except TuningFileError as error:
            _warn_once(f"{error}. It is ignored, and left as it is.")
    return [file for file in found if file]


def json_files(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix == ".json" and not path.name.startswith("."))
    except OSError:
        return []


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, TuningWarning, stacklevel=2)
