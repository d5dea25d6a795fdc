"""Checking indices on the device, and naming the first bad one."""

from collections.abc import Sequence

import numpy as np

from cuops.backends import Array, Backend, HostArray
from cuops.problems.program import Program
from cuops.problems.reduce import add_bounds_check
from cuops.runtime.arguments import Value
from cuops.runtime.options import flag


class OffsetError(IndexError, ValueError):
    """The starts of segments are out of order, or out of range."""


def check_indices(
    program: Program,
    check: bool,
    *limits: tuple[Value, int, str],
    offsets: tuple[Value, int] | None = None,
    counts_from_end: bool = False,
) -> None:
    """Unless `check` is off, stop at indices outside range(count), or starts that do not rise from 0 within count.

    `limits` holds (indices, count, what is counted), and `offsets` is (starts, count).
    """
    if not flag(check, "check"):
        return
    bounded: list[tuple[Value, Value | int, int]] = [
        (indices, -count * counts_from_end, count - 1) for indices, count, _ in limits
    ]
    if offsets:
        starts, count = offsets
        first, last = min(starts.size, 1), max(starts.size - 1, 0)
        bounded += [(starts.rows(0, first), 0, 0), (starts.rows(first, starts.size), starts.rows(0, last), count)]

    by_name = {value.name: value for value in program.given if value}
    shown = [by_name[indices.name] for indices, _, _ in limits] + ([by_name[offsets[0].name]] if offsets else [])

    def complain(backend: Backend, arguments: Sequence[Array]) -> None:
        for (indices, count, what), given in zip(limits, arguments, strict=False):
            host = backend.to_host(given) if indices.is_array else np.asarray(given)
            complain_of_indices(indices.name, host, (host < -count * counts_from_end) | (host >= count), count, what)
        if offsets:
            _complain_of_starts(offsets[0].name, backend.to_host(arguments[-1]), offsets[1])

    add_bounds_check(program, bounded, complain, shown)


def complain_of_indices(name: str, indices: HostArray, is_bad: HostArray, count: int, counted: str) -> None:
    for index in np.argwhere(is_bad)[:1]:
        at = f"[{', '.join(map(str, index))}]" if index.size else ""
        raise IndexError(f"{name}{at} is {indices[tuple(index)]}, which is out of range for {count} {counted}")


def _complain_of_starts(name: str, starts: HostArray, count: int) -> None:
    if starts[0] != 0:
        raise OffsetError(f"{name}[0] is {starts[0]}, but must be 0")
    index = int(np.argmax((starts[1:] < starts[:-1]) | (starts[1:] > count))) + 1
    fault = f"past the {count} indices" if starts[index] > count else f"less than the {starts[index - 1]} before it"
    raise OffsetError(f"{name}[{index}] is {starts[index]}, which is {fault}")
