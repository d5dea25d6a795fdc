"""Run a package's own tests with each test function under `jit`, fusing all that it can, however small.

    python scripts/foreign_tests.py --without-compiler colour.models scipy.stats.tests.test_entropy -k "not slow"

Other arguments go to pytest. A test that fails is run again plainly, and counts only if it then passes.
`jit` documents two differences, which are counted apart: floating-point warnings, and the last bits of what
`numpy.testing` compares. Any other failure is listed as a fault.
"""

import argparse
import collections
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any
from unittest import SkipTest, mock

import numpy as np
import pytest

import cuops
from cuops.backends import CompileError
from cuops.jit import costs
from cuops.runtime.planning import executable_for

PASSED, FAILS_PLAINLY, LAST_BITS, WARNING, FAULT = "passed", "fail plainly too", "last bits", "warnings", "faults"
# A few roundings of each of a few dozen operations, as a multiple of the dtype's epsilon and the largest value.
MOST_ROUNDINGS = 256
_MISSED_WARNING = re.compile(r"DID NOT WARN.*RuntimeWarning|No warning raised", re.DOTALL)
# What the functions of `numpy.testing` call the two things that they compare.
_COMPARED_NAMES = (("actual", "desired"), ("x", "y"))


def differ_in_last_bits(first: object, second: object) -> bool:
    try:
        a, b = np.broadcast_arrays(np.asarray(first), np.asarray(second))
        epsilon = max(np.finfo(array.dtype).eps for array in (a, b) if array.dtype.kind in "fc")
        scale = np.abs(b[np.isfinite(b)]).max(initial=0) or 1
        is_close = np.allclose(a, b, rtol=0, atol=MOST_ROUNDINGS * epsilon * scale, equal_nan=True)
    except (TypeError, ValueError):
        return False
    # If the values are the same, the test failed on something else, such as a dtype.
    return is_close and not np.array_equal(a, b, equal_nan=True)


def kind_of(error: BaseException) -> str:
    if _MISSED_WARNING.search(str(error)):
        return WARNING
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    scopes = [frame.f_locals for frame in frames if frame.f_globals.get("__name__", "").startswith("numpy.testing")]
    compared = [(scope[a], scope[b]) for scope in scopes for a, b in _COMPARED_NAMES if a in scope and b in scope]
    is_rounding = isinstance(error, AssertionError) and any(differ_in_last_bits(*pair) for pair in compared)
    return LAST_BITS if is_rounding else FAULT


class Runner:
    """A plugin for pytest. It logs each test as it starts and as it ends, so that a crash has a name."""

    def __init__(self, log: Path, only: set[str] | None) -> None:
        """If given tests, it runs only those, and plainly."""
        self._log, self._only = log.open("a", buffering=1), only

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = (item for item in items if self._only is None or _name(item) in self._only)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None]:
        if self._only is None:
            item.obj = cuops.jit(item.obj)
        self._write(item, FAULT, "the process ended")
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception, SkipTest):
            self._write(item, "skipped")
            raise
        except (Exception, pytest.fail.Exception) as error:
            self._write(item, kind_of(error), "".join(traceback.format_exception(error, limit=-8, chain=False)))
            raise
        is_refused = self._only is None and "ran plainly" in item.obj.report().partition("\n")[0]
        self._write(item, "passed, though jit ran them plainly" if is_refused else PASSED)

    def _write(self, item: pytest.Function, outcome: str, details: str = "") -> None:
        print(json.dumps([_name(item), outcome, details]), file=self._log)


def _name(item: pytest.Item) -> str:
    return f"{item.path}::{item.nodeid.partition('::')[2]}"


def _read(log: Path) -> dict[str, tuple[str, str]]:
    return {name: (outcome, details) for name, outcome, details in map(json.loads, log.read_text().splitlines())}


def _fail_to_compile(*args: object, **kwargs: object) -> None:
    raise CompileError("there is no compiler")


def _run_tests(options: argparse.Namespace, for_pytest: list[str]) -> int:
    only = set(json.loads(options.only.read_text())) if options.only else None
    costs.fuse_everything()
    compile_tape, tapes = (_fail_to_compile if options.without_compiler else executable_for), itertools.count()

    def counted(*args: Any, **kwargs: Any) -> object:
        next(tapes)
        return compile_tape(*args, **kwargs)

    # Pytest's rewritten assertions call `locals()`, for which `jit` would run the whole test plainly.
    settings = ["--assert=plain", "-q", "--tb=no", "--no-summary", "-p", "no:cacheprovider", "-c", os.devnull]
    with mock.patch("cuops.jit.compiling.executable_for", counted):
        status = pytest.main([*settings, "--pyargs", *for_pytest], plugins=[Runner(options.log, only)])
    if only is None:
        print(f"{next(tapes)} different tapes reached the compiler.")
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--without-compiler", action="store_true", help="let NumPy replay what was recorded, which is far quicker"
    )
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", type=Path, help=argparse.SUPPRESS)
    options, for_pytest = parser.parse_known_args()
    if options.log:
        return _run_tests(options, for_pytest)

    with tempfile.TemporaryDirectory() as folder:
        jitted, plain, failed = (Path(folder, name) for name in ("jitted", "plain", "failed"))
        status = subprocess.call([sys.executable, *sys.argv, "--log", jitted])
        outcomes = _read(jitted) if jitted.exists() else {}
        suspects = [name for name, (outcome, _) in outcomes.items() if outcome in (FAULT, LAST_BITS, WARNING)]
        if suspects:
            failed.write_text(json.dumps(suspects))
            subprocess.call([sys.executable, *sys.argv, "--log", plain, "--only", failed])
            outcomes |= {name: (FAILS_PLAINLY, "") for name, (outcome, _) in _read(plain).items() if outcome != PASSED}
    for name, (outcome, details) in outcomes.items():
        if outcome in (FAULT, LAST_BITS, WARNING):
            print(f"\n{outcome}: {name}\n{details if outcome == FAULT else ''}", end="")
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    print("\n" + ", ".join(f"{outcome}: {count}" for outcome, count in counts.most_common()))
    return int(FAULT in counts or status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED))


if __name__ == "__main__":
    sys.exit(main())
