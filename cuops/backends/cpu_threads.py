"""Spreading a launch's blocks over the CPU's cores.

Ctrl-C can strike between any two steps of the caller's. So it shares only C objects with the workers, whose
operations are whole: `concurrent.futures` can be left holding one of its own locks.
"""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from cuops.forks import now_and_after_fork

MAX_THREADS = 1024


def thread_count() -> int:
    """CUOPS_NUM_THREADS, or the number of cores that this process may use."""
    text = os.environ.get("CUOPS_NUM_THREADS", "").strip()
    if not text:
        return core_count()
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
        raise ValueError(f"CUOPS_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job:
    def __init__(self, work: Callable[[int, int], object], count: int, parts: int, helpers: int) -> None:
        self._work: Callable[[int, int], object] | None = work
        self._pending = deque(itertools.pairwise(count * part // parts for part in range(parts + 1)))
        # A worker holds one of these while it takes parts.
        self.seats = [threading.RLock() for _ in range(helpers)]
        self.errors: list[BaseException] = []

    def take_parts(self) -> None:
        while work := self._work:
            try:
                first, last = self._pending.popleft()
            except IndexError:
                return
            work(first, last)

    def close(self) -> None:
        """Hand out no more parts, and wait for those that are under way. It may be called again."""
        self._pending.clear()
        for seat in self.seats:
            with seat:
                pass
        self._work = None


_invitations: "SimpleQueue[tuple[_Job, threading.RLock]]"
_workers: list[threading.Thread]


def _start_afresh() -> None:
    global _invitations, _workers
    _invitations, _workers = SimpleQueue(), []


now_and_after_fork(_start_afresh)


def _help() -> None:
    while True:
        job, seat = _invitations.get()
        with seat:
            try:
                job.take_parts()
            except BaseException as error:
                job.errors.append(error)


def _hire(count: int) -> None:
    # No thread starts once the interpreter is exiting. The caller then takes the parts itself.
    with contextlib.suppress(RuntimeError):
        while len(_workers) < count:
            worker = threading.Thread(target=_help, name=f"cuops_{len(_workers)}", daemon=True)
            worker.start()
            _workers.append(worker)


def spread(work: Callable[[int, int], object], count: int, threads: int, parts: int = 0) -> None:
    """Call ``work(first, last)`` on equal parts of ``range(count)``, which `threads` threads take as they are free."""
    if len(_workers) < threads - 1:
        _hire(threads - 1)
    job = _Job(work, count, max(parts, threads), min(threads - 1, len(_workers)))
    try:
        for seat in job.seats:
            _invitations.put((job, seat))
        job.take_parts()
    finally:
        # However often Ctrl-C comes: the workers write to arrays that the caller may free once this returns.
        while True:
            try:
                job.close()
                break
            except BaseException as interruption:
                job.errors.append(interruption)
    if job.errors:
        raise job.errors[0]
