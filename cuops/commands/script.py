"""Running the user's program in this process, as ``python script.py ARGS`` or ``python -m module ARGS`` would."""

import importlib.util
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path


def run(command: Sequence[str]) -> int:
    """Return its exit status. Raises ValueError if there is no such program."""
    is_module = command[0] == "-m" and len(command) > 1
    name, *arguments = command[is_module:]
    if not is_module and not Path(name).exists():
        advice = "; leave out the interpreter" if Path(name).name.startswith("python") else ""
        raise ValueError(f"there is no script {name!r}{advice}")
    before = sys.argv, list(sys.path)
    sys.argv = [name, *arguments]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(name).resolve().parent))
    try:
        if is_module and not importlib.util.find_spec(name.partition(".")[0]):
            raise ValueError(f"there is no module {name!r}")
        return _status_of(name, is_module)
    finally:
        sys.argv, sys.path[:] = before


def _status_of(name: str, is_module: bool) -> int:
    try:
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            # As under Python itself, `__file__` must hold after a change of folder.
            runpy.run_path(str(Path(name).absolute()), run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0
