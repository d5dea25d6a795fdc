"""Spreading a launch's blocks over the CPU's cores."""

import os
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


def spread(work: Callable[[int, int], object], count: int, threads: int) -> None:
    """Call ``work(first, last)`` on `threads` equal parts of ``range(count)``, one in this thread."""
    edges = [count * part // threads for part in range(threads + 1)]
    futures: list[Future[object]] = []
    try:
        for part in range(1, threads):
            try:
                futures.append(_pool.submit(work, edges[part], edges[part + 1]))
            except RuntimeError as error:
                # A pool takes no work once the interpreter is exiting.
                if "shutdown" not in str(error):
                    raise
                work(edges[part], edges[part + 1])
        work(0, edges[1])
        for future in futures:
            future.result()
    except BaseException:
        # Even after Ctrl-C: the other threads write to arrays that the caller may now free.
        wait(futures)
        raise
