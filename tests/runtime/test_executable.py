"""A call's launches run as one list, on temporaries in one arena, and Ctrl-C leaves all of them done or none."""

import itertools

import numpy as np
import pytest

from cuops.runtime.arena import plan_arena
from tests.processes import run_code


def test_temporaries_share_memory_only_if_their_lives_do_not_meet():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes = dict(enumerate(rng.integers(1, 3000, 9).tolist()))
        uses = [rng.choice(9, rng.integers(4), replace=False).tolist() for _ in range(8)]
        offsets, size = plan_arena(sizes, uses)
        assert all(offset % 256 == 0 and offset + sizes[key] <= size for key, offset in offsets.items())
        for step in range(len(uses)):
            alive = {*itertools.chain(*uses[: step + 1])} & {*itertools.chain(*uses[step:])}
            spans = sorted((offsets[key], offsets[key] + sizes[key]) for key in alive)
            assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


def test_a_chain_of_temporaries_takes_the_room_of_two():
    assert plan_arena({key: 1024 - key for key in range(20)}, list(itertools.pairwise(range(20))))[1] <= 2048


INTERRUPTED = """
import faulthandler, signal, time
import numpy as np, cuops
from cuops.backends.base import Progress
from cuops.runtime import executable
faulthandler.dump_traceback_later(300, exit=True)

def step(u, v, identity):
    u[1:] = u[:-1] + 1
    u[0] = u[1]
    v += {update}
    return v.sum()

def interrupt(*_):
    if armed:
        raise KeyboardInterrupt

built, build = [], executable.build
executable.build = lambda *arguments: built.append(build(*arguments)) or built[-1]
arrays = u, v, identity = np.zeros(({rows}, 16)), np.zeros(({rows}, 16)), np.eye(16)
cuops.fuse(step)(*arrays)
(run,), addresses = built, [array.ctypes.data for array in arrays]
start = time.perf_counter()
run(*arrays, *addresses)
armed, seconds, outcomes = False, time.perf_counter() - start, set()
signal.signal(signal.SIGALRM, interrupt)
for share in 10 ** np.random.default_rng(0).uniform(-3, 0, 300):
    u[...], v[...], progress = 0, 0, Progress()
    try:
        armed = True
        signal.setitimer(signal.ITIMER_REAL, 1e-6 + share * (seconds + 2e-5))
        run(*arrays, *addresses, progress)
        armed = False
    except KeyboardInterrupt:
        armed = False
        outcomes.add(progress.has_started)
    assert progress.has_started == progress.has_finished
    assert u.min() == u.max() == v.min() == v.max() == progress.has_started
    assert not progress.has_started or progress.results[0] == u.size
# An alarm that is still due would kill Python while it exits.
signal.setitimer(signal.ITIMER_REAL, 0)
print(True in outcomes)
"""


@pytest.mark.slow
@pytest.mark.parametrize("update", ["u", "u @ identity"])
def test_ctrl_c_leaves_all_launches_done_or_none_and_progress_says_which(update):
    for rows in (64, 10_000):
        assert run_code(INTERRUPTED.format(update=update, rows=rows), CUOPS_NUM_THREADS=3) == "True"
