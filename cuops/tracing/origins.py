"""Whose code a module or a file is: an array library's, Python's own, an installed package's, or the user's."""

import functools
import linecache
import sys
import sysconfig
from types import FrameType

LIBRARIES = ("cuops", "cupy", "cupyx", "numpy", "scipy")

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")} | {"<frozen"})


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


def users_line() -> str:
    """The innermost line of the user's that is running, as a traceback shows it, after a line break."""
    frame: FrameType | None = sys._getframe()
    while frame and is_library_or_standard(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    if frame is None:
        return ""
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f'\n  File "{file}", line {number}\n    {linecache.getline(file, number, frame.f_globals).strip()}'.rstrip()
