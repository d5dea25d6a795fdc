"""How long each state of a thread lasted. One that has queued work on a GPU lasts until that is done."""

from collections import defaultdict, deque
from collections.abc import Hashable
from time import perf_counter
from typing import Generic, TypeVar

from cuops.backends.cuda_events import Mark, Marks, marks_if_in_use

# The GPU is long past the oldest of so many marks, as its queue is shorter. So reading that one does not wait.
_MOST_MARKS = 1 << 14
# A program cannot start to use a GPU in less time than this, so it is not asked more often.
_LOOKING_SECONDS = 1e-3

_State = TypeVar("_State", bound=Hashable)


class Timeline(Generic[_State]):
    """A state ends when both the host and the GPU have left it. So the times add up, and none counts twice."""

    def __init__(self, state: _State) -> None:
        self.state = state
        self.seconds: defaultdict[_State, float] = defaultdict(float)
        self._marks: Marks | None = marks_if_in_use(perf_counter)
        # What was queued before the block is not the block's.
        if self._marks:
            self._marks.new()
        self._unread: deque[tuple[_State, float, Mark | None]] = deque()
        self._time = self._looked = perf_counter()

    def switch(self, state: _State) -> None:
        if self._marks is None:
            now = perf_counter()
            if now - self._looked > _LOOKING_SECONDS:
                self._looked, self._marks = now, marks_if_in_use(perf_counter)
            self.seconds[self.state] += now - self._time
            self._time = now
        if self._marks is not None:
            mark = self._marks.new()
            self._unread.append((self.state, perf_counter(), mark))
            self._read(_MOST_MARKS)
        self.state = state

    def finish(self) -> None:
        self.switch(self.state)
        self._read(0)

    def _read(self, left: int) -> None:
        while self._marks and len(self._unread) > left:
            state, on_host, mark = self._unread.popleft()
            end = max(self._time, on_host, self._marks.time_of(mark) if mark else 0)
            self.seconds[state] += end - self._time
            self._time = end
