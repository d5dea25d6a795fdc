"""Looking up a kernel's config. This reads JSON, and never measures or writes anything."""

import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cuops import paths
from cuops.autotune import files
from cuops.autotune.files import Entry, TuningFile, TuningFileError, TuningWarning
from cuops.backends import Device
from cuops.kernels import Config, Kernel, TuningKey

# Results of this process that the user's file could not take.
_unsaved: dict[Path, TuningFile] = {}
_warned: set[str] = set()


class Choice(NamedTuple):
    config: Config
    source: str  # "user", "shipped", "nearest" or "rule"
    origin: str = ""


def user_file(device: Device) -> Path:
    return user_folder() / files.file_name(device)


def user_folder() -> Path:
    return paths.cache_dir() / "tuning"


def choose(kernel: Kernel, device: Device) -> Choice:
    """The first legal config in look-up order, or else the rule's."""
    for source, file, key in _candidates(kernel.tuning_key(device), device):
        config = file.entries[key].config
        if kernel.is_legal(config, device):
            return Choice(dict(config), source, f"{key} in {file.path}")
    return Choice(kernel.default_config(device), "rule")


def save(device: Device, key: TuningKey, entry: Entry) -> None:
    """Put an entry in the user's file. If that fails, warn, and keep it for this process."""
    path = user_file(device)
    try:
        files.merge(path, device, {key: entry})
    except TuningFileError as error:
        _warn_once(f"{error}; the tuning result will last only as long as this process")
        _unsaved.setdefault(path, TuningFile(path, device.name, device.architecture, {})).entries[key] = entry
    forget_files()


def forget_files() -> None:
    _files_in.cache_clear()


def _candidates(wanted: TuningKey, device: Device) -> Iterator[tuple[str, TuningFile, TuningKey]]:
    unsaved = _unsaved.get(user_file(device))
    known = [
        *([("user", unsaved)] if unsaved else []),
        *(("user", file) for file in _files_in(user_folder())),
        *(("shipped", file) for file in _files_in(paths.SHIPPED_TUNING)),
    ]
    own = [(source, file) for source, file in known if file.device_name == device.name]
    related = [
        (s, file) for s, file in known if file.device_name != device.name and file.architecture == device.architecture
    ]
    for group in (own, related):
        alike = [(source, file, key) for source, file in group for key in file.entries if key[:-1] == wanted[:-1]]
        # The sort is stable, so at equal distance the user's entry stays ahead of the shipped one.
        for source, file, key in sorted(alike, key=lambda found: abs(found[2].size_bucket - wanted.size_bucket)):
            yield (source if group is own and key == wanted else "nearest"), file, key


@functools.cache
def _files_in(folder: Path) -> list[TuningFile]:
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
