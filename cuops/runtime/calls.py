"""Executables by signature, and the look-up that is the first half of every warm call."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, TypeVar

from cuops import autotune
from cuops.layout import PHASES
from cuops.recent import remember
from cuops.runtime.arguments import CUPY_ARRAY, READERS
from cuops.runtime.executable import Executable
from cuops.runtime.generated import FunctionText
from cuops.runtime.plan import EXPLAINING

# A plan takes a few kilobytes, and a model rarely gives one op more than a few hundred layouts.
MAX_CACHED_PLANS = 1024


class Clearable(Protocol):
    def clear(self) -> None: ...


_Cache = TypeVar("_Cache", bound=Clearable)

_all_caches: "weakref.WeakSet[Clearable]" = weakref.WeakSet()
_all_caches_lock = threading.RLock()


def forgotten_with_the_plans(cache: _Cache) -> _Cache:
    with _all_caches_lock:
        _all_caches.add(cache)
    return cache


def forget_plans() -> None:
    """Drop every cached plan and read the tuning files again, as after tuning in another process."""
    autotune.forget_files()
    with _all_caches_lock:
        caches = list(_all_caches)
    for cache in caches:
        cache.clear()


class CallCache:
    """A signature is the options, and of each argument its type, or its layout if it is an array."""

    def __init__(self, *, tells_options_by_type: bool = False) -> None:
        self._tells_options_by_type = tells_options_by_type
        self._executables: dict[Hashable, Executable] = {}
        forgotten_with_the_plans(self)

    def __len__(self) -> int:
        return len(self._executables)

    def clear(self) -> None:
        self._executables.clear()

    def entry(self, count: int, on_miss: Callable[..., object]) -> Executable:
        """Return ``call(options, *arguments)`` for `count` arguments, of which the last defaults to None."""
        arguments = [f"a{slot}" for slot in range(count)]
        text = FunctionText(["options", *arguments[:-1], *(f"{last}=None" for last in arguments[-1:])])
        options = "options, *map(type, options)" if self._tells_options_by_type else "options"
        text.lines += _looking_up(count, options, *map(text.name, (self._executables, on_miss, CUPY_ARRAY, READERS)))
        text.lines.insert(0, f"if {text.name(EXPLAINING.get)}(): return c1({', '.join(['options', *arguments])})")
        return text.function()

    def add(self, options: tuple[object, ...], arguments: Sequence[object], executable: Executable) -> list[object]:
        """Return what an executable takes for these arguments."""
        read = [
            (given, given) if given is None or given is True else READERS[type(given)](given) for given in arguments
        ]
        types = map(type, options) if self._tells_options_by_type else ()
        # An option that cannot be hashed, such as a 0-d array, is planned on every call.
        with contextlib.suppress(TypeError):
            remember(self._executables, (options, *types, *(key for key, _ in read)), executable, MAX_CACHED_PLANS)
        return [*arguments, *(passed for _, passed in read)]


@functools.cache
def _looking_up(count: int, options: str, executables: str, on_miss: str, cupy_array: str, readers: str) -> list[str]:
    """It spells out the reader of CuPy's arrays, whose calls are the ones that must keep up with a GPU."""
    keys, arrays, passed = ("".join(f"{letter}{slot}, " for slot in range(count)) for letter in "kap")
    lines = [f"on_gpu = {cupy_array}[0]"]
    for n in range(count):
        lines += [
            f"if type(a{n}) is on_gpu: data = a{n}.data; p{n} = data.ptr; "
            f"k{n} = a{n}.shape, a{n}.strides, a{n}.dtype, p{n} % {PHASES}, data.device_id",
            f"elif a{n} is None or a{n} is True: k{n} = p{n} = a{n}",
            f"else: k{n}, p{n} = {readers}[type(a{n})](a{n})",
        ]
    return [
        *lines,
        f"try: run = {executables}[({options}, {keys})]",
        "except (KeyError, TypeError): run = None",
        f"return {on_miss}(options, {arrays}) if run is None else run({arrays}{passed})",
    ]
