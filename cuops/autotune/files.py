"""The tuning file: one device's entries, as JSON. docs/formats.md describes the format."""

import contextlib
import functools
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from cuops import atomic_files
from cuops.backends import Device
from cuops.kernels import Config, TuningKey
from cuops.layout import Shape

FORMAT = "cuops-tuning"
VERSION = 1
# Some 20,000 entries; a full run writes a few hundred.
MAX_FILE_BYTES = 8 << 20
# Far longer than any save holds the lock.
_LOCK_SECONDS = 60
# Only a damaged entry has a longer time, and the cost model would overflow on it.
_MOST_SECONDS = 1e6

_Value = TypeVar("_Value")
_KEY = re.compile(r"([a-z0-9_]+)/([a-z0-9_]+)/([a-z0-9_,>]*)/([a-z0-9_]+)/([0-9]{1,2})")


class TuningWarning(UserWarning):
    """A tuning file was ignored, or a result could not be saved. Results are right all the same."""


class TuningFileError(ValueError):
    """A tuning file cannot be read, or may not be written. The message names it."""


@dataclass(frozen=True)
class Entry:
    config: Config
    seconds: float  # the median time with `config`
    default_seconds: float  # and with the rule's config, in the same run
    software: dict[str, str]
    shape: Shape | None = None  # of the kernel that was timed
    library_seconds: float | None = None  # for a piece of `jit`, as NumPy or CuPy computes it

    @property
    def keeps_rule(self) -> bool:
        """Whether nothing beat the rule. `config` is then only what the rule gave for the kernel that was timed."""
        return self.seconds == self.default_seconds


@dataclass(frozen=True)
class TuningFile:
    path: Path
    device_name: str
    architecture: str
    entries: dict[TuningKey, Entry]

    @functools.cached_property
    def families(self) -> set[str]:
        return {key.family for key in self.entries}

    @functools.cached_property
    def keys_by_size(self) -> dict[tuple[str, ...], dict[int, TuningKey]]:
        """The keys by their other fields, and then by their size."""
        found: dict[tuple[str, ...], dict[int, TuningKey]] = {}
        for key in self.entries:
            found.setdefault(key[:-1], {})[key.size_bucket] = key
        return found


def file_name(device: Device) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", device.name.lower()))
    return "-".join(["cpu", *words] if device.kind == "cpu" else words)[:120] + ".json"


def path_in(folder: Path, device: Device) -> Path:
    """Virtual machines give one name to several generations of processors, which then need a file each."""
    path = folder / file_name(device)
    with contextlib.suppress(TuningFileError):
        if (found := read(path)) and found.architecture != device.architecture:
            return path.with_stem(f"{path.stem}-{device.architecture.rpartition('-')[2]}")
    return path


def read(path: Path) -> TuningFile | None:
    """Return None if there is no such file, and raise TuningFileError for anything but a valid one."""
    try:
        # Opening a pipe could block for ever.
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        # Given bytes, json detects UTF-8, UTF-16 and their byte order marks.
        return _parse(path, json.loads(data))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except json.JSONDecodeError as error:
        raise TuningFileError(f"the tuning file {path} is not valid JSON, and may be cut short: {error}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise TuningFileError(f"the tuning file {path} cannot be used: {error}") from None


def read_for(path: Path, device: Device) -> dict[TuningKey, Entry]:
    """The entries of a file that is to receive `device`'s; none if it does not exist yet."""
    found = read(path)
    if found and found.device_name != device.name:
        raise TuningFileError(f"the tuning file {path} belongs to {found.device_name!r}, not to {device.name!r}")
    return found.entries if found else {}


def check_writable(path: Path | None) -> None:
    """Refuse at once what would only fail when the work is done."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a file")
    existing = next(candidate for candidate in (path, *path.absolute().parents) if candidate.exists())
    if (existing != path and not existing.is_dir()) or not os.access(existing, os.W_OK):
        raise ValueError(f"{path} cannot be written")
    path.parent.mkdir(parents=True, exist_ok=True)


def merge(path: Path, device: Device, entries: Mapping[TuningKey, Entry]) -> None:
    """Add entries to a file, atomically. A file that cannot be read is left as it is."""
    import filelock

    # Writers through different links must meet at one lock.
    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
            text = _format(device, {**read_for(path, device), **entries})
            with atomic_files.replacing(path) as file:
                file.write(text.encode())
    except OSError as error:
        raise TuningFileError(f"the tuning file {path} cannot be written: {error}") from None


def _format(device: Device, entries: Mapping[TuningKey, Entry]) -> str:
    """One entry a line, in order, so that a diff shows just the entries that changed."""
    described = {
        "architecture": device.architecture,
        "kind": device.kind,
        "multiprocessors": device.multiprocessors,
        "name": device.name,
    }
    by_text = sorted(
        (str(key), {name: value for name, value in asdict(entry).items() if value is not None})
        for key, entry in entries.items()
    )
    lines = ",\n".join(f'    "{key}": {json.dumps(entry, sort_keys=True)}' for key, entry in by_text)
    return (
        f'{{\n  "device": {json.dumps(described)},\n  "entries": {{\n{lines}\n  }},\n'
        f'  "format": "{FORMAT}",\n  "version": {VERSION}\n}}\n'
    )


def _parse(path: Path, document: object) -> TuningFile:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it lacks "format": "{FORMAT}"')
    version = _field(document, "version", int)
    if version != VERSION:
        advice = "; a newer cuops wrote it" if version > VERSION else ""
        raise ValueError(f"it has version {version}, and this cuops reads version {VERSION}{advice}")
    device = _field(document, "device", dict)
    entries = {}
    for text, entry in _field(document, "entries", dict).items():
        try:
            entries[_parse_key(text)] = _parse_entry(entry)
        except ValueError as error:
            raise ValueError(f"in the entry {text[:80]!r}, {error}") from None
    return TuningFile(path, _field(device, "name", str), _field(device, "architecture", str), entries)


def _parse_key(text: str) -> TuningKey:
    match = _KEY.fullmatch(text)
    if not match:
        raise ValueError("the key is not family/cost/item sizes/layout/size bucket")
    return TuningKey(match[1], match[2], match[3], match[4], int(match[5]))


def _parse_entry(entry: object) -> Entry:
    if not isinstance(entry, dict):
        raise ValueError("the value must be an object")
    config, software = _field(entry, "config", dict), _field(entry, "software", dict)
    return Entry(
        config={knob: _field(config, knob, int) for knob in config},
        seconds=_seconds(entry, "seconds"),
        default_seconds=_seconds(entry, "default_seconds"),
        software={name: _field(software, name, str) for name in software},
        shape=_shape(entry["shape"]) if "shape" in entry else None,
        library_seconds=_seconds(entry, "library_seconds") if "library_seconds" in entry else None,
    )


def _shape(shape: object) -> Shape:
    if not isinstance(shape, list) or not all(type(extent) is int for extent in shape):
        raise ValueError('"shape" must be a list of integers')
    return tuple(shape)


def _seconds(entry: Mapping[str, object], name: str) -> float:
    value = entry.get(name)
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 < value < math.inf:
        raise ValueError(f'"{name}" must be a positive number')
    return min(value, _MOST_SECONDS)


def _field(holder: Mapping[str, object], name: str, kind: type[_Value]) -> _Value:
    value = holder.get(name)
    if type(value) is not kind:
        names: dict[type, str] = {int: "an integer", str: "a string", dict: "an object"}
        raise ValueError(f"{json.dumps(name[:80])} must be {names[kind]}")
    return value
