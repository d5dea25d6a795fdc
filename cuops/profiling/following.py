"""A trace function that follows one thread from frame to frame, and shares it with any that was there before.

A debugger or a coverage tool so gets all the events that it would have got.
"""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Generic, Protocol, TypeAlias, TypeVar

_State = TypeVar("_State")
_Trace: TypeAlias = Callable[[FrameType, str, object], "_Trace | None"]


class Observer(Protocol[_State]):
    def enter(self, frame: FrameType) -> tuple[_State, bool] | None:
        """Return what to keep for the frame, and whether its lines matter. None passes over it."""

    def go_on(self, frame: FrameType, kept: _State) -> None:
        """The frame starts a line."""

    def leave(self, kept: _State) -> None: ...


class Follower(Generic[_State]):
    def __init__(self, observer: Observer[_State]) -> None:
        self._observer: Observer[_State] | None = observer
        self._previous: _Trace | None = sys.gettrace()  # type: ignore[assignment]

    def attach(self, frames: Iterable[FrameType]) -> None:
        """These frames are running already, the outermost first."""
        assert self._observer
        for frame in frames:
            if found := self._observer.enter(frame):
                frame.f_trace = _InFrame(self, frame, frame.f_trace, *found)

    def start(self) -> None:
        sys.settrace(self._on_call)

    def stop(self) -> None:
        self._observer = None
        # Python drops a trace function in which Ctrl-C strikes.
        if sys.gettrace() in (self._on_call, None):
            sys.settrace(self._previous)

    def detach(self, frames: Iterable[FrameType]) -> None:
        for frame in frames:
            if isinstance(ours := frame.f_trace, _InFrame) and ours.follower is self:
                ours.detach(frame)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> _Trace | None:
        theirs = self._previous and self.passed_on(self._previous, frame, event, argument)
        if self._observer is None:
            # A block that began later and ended later has put this function back.
            self.stop()
        elif found := self._observer.enter(frame):
            return _InFrame(self, frame, theirs, *found)
        return theirs

    def passed_on(self, theirs: _Trace, frame: FrameType, event: str, argument: object) -> _Trace | None:
        """Their function may set another, or itself again, which then gets its events from here."""
        before = sys.gettrace()
        following = theirs(frame, event, argument) if self._previous else None
        if (after := sys.gettrace()) is not before:
            self._previous = after  # type: ignore[assignment]
            sys.settrace(before)
        return following


class _InFrame(Generic[_State]):
    __slots__ = ("_had_lines", "_has_lines", "_kept", "_theirs", "follower")

    def __init__(
        self, follower: Follower[_State], frame: FrameType, theirs: _Trace | None, kept: _State, has_lines: bool
    ) -> None:
        self.follower, self._theirs, self._kept, self._has_lines = follower, theirs, kept, has_lines
        self._had_lines = frame.f_trace_lines
        frame.f_trace_lines = has_lines or (theirs is not None and self._had_lines)

    def __call__(self, frame: FrameType, event: str, argument: object) -> _Trace | None:
        if self._theirs and (self._had_lines or event != "line"):
            self._theirs = self.follower.passed_on(self._theirs, frame, event, argument) or self._theirs
        observer = self.follower._observer
        if observer is None or event == "return":
            self.detach(frame)
            if observer:
                observer.leave(self._kept)
            return None
        if event == "line" and self._has_lines:
            observer.go_on(frame, self._kept)
        return self

    def detach(self, frame: FrameType) -> None:
        frame.f_trace, frame.f_trace_lines = self._theirs, self._had_lines
