"""Whose code a module or a file is: an array library's, Python's own, an installed package's, or the user's."""

import contextlib
import functools
import linecache
import os
import re
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any, TypeAlias

from cuops.graph.nodes import SourceLine

# What the user's program hands over may be of any class. The hooks tell it by its exact class, often through a table,
# and a type checker cannot follow that.
UsersObject: TypeAlias = Any

LIBRARIES = ("cuops", "cupy", "cupyx", "numpy", "scipy")

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")} | {"<frozen"})
_CUOPS = f"{Path(__file__).parents[1]}{os.sep}"
# A line of source is cut to this many characters, so that what is said of it fits beside it.
_LONGEST_TEXT = 80


def is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in LIBRARIES


@functools.lru_cache(maxsize=4096)
def is_library_or_standard(module_name: str) -> bool:
    """A module of the user's may have the name of a standard one, such as `code` or `signal`."""
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in LIBRARIES or (package in sys.stdlib_module_names and (not file or is_installed(file)))


@functools.lru_cache(maxsize=4096)
def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or "site-packages" in file


def is_cuops_file(file: str) -> bool:
    """The programs of the benchmark stand for a user's."""
    return file.startswith((_CUOPS, "<cuops")) and not file.startswith(_CUOPS + "bench")


def shown_line(line: SourceLine) -> tuple[str, str]:
    """Return where it is, from the working folder or the packages' folder, and its text."""
    file, text = re.sub(r".*(site|dist)-packages.", "", line.file), linecache.getline(*line).strip()
    with contextlib.suppress(FileNotFoundError):
        file = file.removeprefix(f"{Path.cwd()}{os.sep}")
    return f"{file}:{line.number}", text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."


def importable_name(wrapper: object) -> str | None:
    """A decorator's result takes the function's name, by which pickle must then find it. Return that name, if so."""
    name: str = getattr(wrapper, "__qualname__", "")
    found: object = sys.modules.get(wrapper.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is wrapper else None


def users_source_line() -> SourceLine | None:
    """The innermost line of the user's that is running."""
    frame: FrameType | None = sys._getframe()
    while frame and is_library_or_standard(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame else None


def users_line() -> str:
    """Return the user's running line as a traceback shows it, after a line break."""
    return as_in_a_traceback(*line) if (line := users_source_line()) else ""


def as_in_a_traceback(file: str, number: int) -> str:
    return f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'.rstrip()
