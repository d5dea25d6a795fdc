"""Spreading a launch's blocks over the CPU's cores."""

import itertools
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

MAX_THREADS = 1024


def thread_count() -> int:
    """CUOPS_NUM_THREADS, or the number of cores that this process may use."""
    text = os.environ.get("CUOPS_NUM_THREADS", "").strip()
    if not text:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
        raise ValueError(f"CUOPS_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


def _start_pool() -> None:
    # Threads start on demand, so this costs nothing until a large call.
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="cuops")


_pool: ThreadPoolExecutor
_start_pool()
# A forked child inherits the pool's books, but none of its threads.
os.register_at_fork(after_in_child=_start_pool)


def spread(work: Callable[[int, int], object], count: int, threads: int, parts: int = 0) -> None:
    """Call ``work(first, last)`` on equal parts of ``range(count)``, which `threads` threads take as they are free."""
    parts = max(parts, threads)
    pending = deque(itertools.pairwise(count * part // parts for part in range(parts + 1)))

    def take_parts() -> None:
        while True:
            try:
                first, last = pending.popleft()
            except IndexError:
                return
            work(first, last)

    futures: list[Future[None]] = []
    try:
        try:
            futures.extend(_pool.submit(take_parts) for _ in range(1, threads))
        except RuntimeError as error:
            # A pool takes no work once the interpreter is exiting.
            if "shutdown" not in str(error):
                raise
        take_parts()
        for future in futures:
            future.result()
    except BaseException:
        # Even after Ctrl-C: the other threads write to arrays that the caller may now free.
        pending.clear()
        wait(futures)
        raise
