"""Python functions written at run time. A warm call has a few microseconds, which loops over its arguments would spend.

The text names values only by number, so nothing of the user's reaches it, and calls of one form share it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any


class FunctionText:
    def __init__(self, parameters: Sequence[str]) -> None:
        self._parameters = ", ".join(parameters)
        self._values: list[object] = []
        self.lines: list[str] = []

    def name(self, value: object) -> str:
        """What the lines may call a value."""
        self._values.append(value)
        return f"c{len(self._values) - 1}"

    def is_the_same(self, other: "FunctionText") -> bool:
        """Literals that were built anew, such as slices, count as the same if they print alike."""
        pairs = zip(self._values, other._values, strict=False)
        return self.lines == other.lines and all(
            ours is theirs or (repr(ours) == repr(theirs) and type(ours) in (slice, tuple)) for ours, theirs in pairs
        )

    def function(self) -> Callable[..., Any]:
        return _maker(len(self._values), self._parameters, tuple(self.lines))(*self._values)


@functools.lru_cache(maxsize=2048)
def _maker(values: int, parameters: str, lines: tuple[str, ...]) -> Callable[..., Callable[..., Any]]:
    body = "".join(f"\n  {line}" for line in lines)
    text = f"def make({', '.join(f'c{n}' for n in range(values))}):\n def call({parameters}):{body}\n return call"
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, "<cuops call>", "exec"), names)
    make: Callable[..., Callable[..., Any]] = names["make"]
    return make
