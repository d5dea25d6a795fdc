"""The block that is profiled, and its table."""

import functools
import io
import itertools
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Self

from cuops.graph.nodes import SourceLine
from cuops.profiling.following import Follower
from cuops.profiling.rows import Row, rows_of
from cuops.profiling.states import ACTIVITIES, LIBRARY, Account, Kept
from cuops.profiling.timeline import Timeline
from cuops.tracing.origins import shown_line

# With so many lines, and so many characters in its last column, a table fits a screen or a notebook's cell.
_MOST_TEXT_LINES, _LINE_WIDTH = 30, 68
# So many of a package's lines are shown beneath one of the user's. A line is shown only with this share of the time.
_MOST_BENEATH, _LEAST_SHARE = 3, 0.005
_LABELS = {LIBRARY: "array library and other code"}


class Profile:
    """Where a block's time went. It is filled in when the block ends, and prints as a table."""

    def __init__(self) -> None:
        self._account: Account | None = None
        self._running: tuple[Account, Follower[Kept]] | None = None

    def __enter__(self) -> Self:
        if self._running or self._account:
            raise RuntimeError("profile: each block needs a new profile")
        self._running = (account := Account()), (follower := Follower(account))
        follower.attach(_frames())
        # The lines on the way to the block take no part in it.
        account.timeline = Timeline(account.timeline.state)
        follower.start()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._running
        (self._account, follower), self._running = self._running, None
        follower.stop()
        self._account.timeline.finish()
        follower.detach(_frames())

    @functools.cached_property
    def rows(self) -> list[Row]:
        """One for each of the user's lines, costliest first."""
        return rows_of(self._finished())

    @property
    def totals(self) -> dict[str, float]:
        """The seconds of ``compiling``, ``recording``, ``kernels``, and the ``library`` with all other code."""
        seconds = self._finished().timeline.seconds.items()
        return {activity: sum(time for state, time in seconds if state.activity is activity) for activity in ACTIVITIES}

    @property
    def seconds(self) -> float:
        return sum(self.totals.values())

    def __repr__(self) -> str:
        if self._account is None:
            return "<profile of a block that has not ended>"
        # Imported here, to keep importing cuops light.
        from rich.console import Console
        from rich.table import Column, Table

        figures = (Column(name, justify="right") for name in ("time", "share", "launches", "moved", "of copy"))
        table = Table(*figures, "line", box=None, pad_edge=False)
        for cells in _cells(self.rows, self.seconds):
            table.add_row(*cells)
        # In a notebook, Rich would otherwise display the table itself.
        text = io.StringIO()
        Console(file=text, width=400, markup=False, emoji=False, color_system=None, force_jupyter=False).print(table)
        totals = ", ".join(f"{_LABELS.get(name, name)} {_duration(time)}" for name, time in self.totals.items())
        return "\n".join(
            [*map(str.rstrip, text.getvalue().splitlines()), f"{_duration(self.seconds)} in all: {totals}"]
        )

    def _finished(self) -> Account:
        if self._account is None:
            raise RuntimeError("profile: the block has not ended yet")
        return self._account


def profile() -> Profile:
    """Find out where a block's time goes: ``with cuops.profile() as profile:``, and afterwards ``print(profile)``.

    It lists the user's source lines, costliest first, with why any did not fuse. A fused launch is shared among the
    lines that it computes, and time inside a package is charged to the line that called it. ``profile.rows`` has the
    same as records. The block runs as it would otherwise, and only its own thread is followed.
    """
    return Profile()


def _frames() -> list[FrameType]:
    """The block may be in any of the callers, as it is when a context manager of the user's enters the profile."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
    # The script that starts the `cuops` command is not the user's.
    return list(itertools.takewhile(lambda frame: frame.f_globals.get("__package__") != "cuops.commands", frames))[::-1]


def _cells(rows: Sequence[Row], seconds: float) -> Iterator[Sequence[str]]:
    text_lines, least = 0, _LEAST_SHARE * seconds
    for number, row in enumerate(rows):
        if text_lines >= _MOST_TEXT_LINES or (number and row.seconds < least):
            count, rest = len(rows) - number, sum(row.seconds for row in rows[number:])
            yield *_time(rest, seconds), "", "", "", f"{count} cheaper line{'s' * (count > 1)}"
            return
        notes = [f"{'partly' if row.launches else 'not'} fused, as {row.reason}"] if row.reason else []
        notes += [f"{_duration(row.compiling_seconds)} of it is compiling"] * (row.compiling_seconds > row.seconds / 10)
        wrapped = [text for note in notes for text in textwrap.wrap(note, _LINE_WIDTH - 2, max_lines=3)]
        beneath = [_cells_of(inner, seconds, "  > ") for inner in row.inside[:_MOST_BENEATH] if inner.seconds >= least]
        yield from (_cells_of(row, seconds, ""), *[[*[""] * 5, f"  {text}"] for text in wrapped], *beneath)
        text_lines += 1 + len(wrapped) + len(beneath)


def _cells_of(row: Row, seconds: float, indent: str) -> list[str]:
    from rich.filesize import decimal

    where, text = shown_line(SourceLine(row.file, row.line))
    path = Path(where)
    package = f"{path.parts[0]}/" if indent and len(path.parts) > 1 and not path.is_absolute() else ""
    kernels = [f"{row.launches:,}", decimal(row.bytes), "" if row.bandwidth is None else f"{row.bandwidth:.0%}"]
    line = f"{indent}{package}{path.name}: {text}"
    line = line if len(line) <= _LINE_WIDTH else f"{line[: _LINE_WIDTH - 3]}..."
    return [*_time(row.seconds, seconds), *(kernels if row.launches else [""] * 3), line]


def _time(part: float, whole: float) -> tuple[str, str]:
    return _duration(part), f"{part / (whole or 1):.0%}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.2f} ms"
