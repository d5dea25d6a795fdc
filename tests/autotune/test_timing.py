import numpy as np

from cuops.autotune import timing
from cuops.bench.machine_code.nvrtc import TARGETS


def test_noise_alone_rarely_wins_and_a_real_gain_does():
    samples = np.random.default_rng(0).lognormal(0, 0.05, (2000, 2, timing.ROUNDS))
    assert sum(timing.beats_noise(ours, theirs) for ours, theirs in samples) < 20
    assert sum(timing.beats_noise(0.8 * ours, theirs) for ours, theirs in samples) > 1980


def test_neither_a_tiny_gain_nor_a_few_lucky_samples_win():
    assert not timing.beats_noise([0.99] * 15, [1] * 15)
    assert not timing.beats_noise([0.5] * 9 + [1.01] * 6, [1] * 15)


def test_timers_take_turns():
    order = []
    timers = [lambda name=name: order.append(name) or len(order) for name in "ab"]
    assert timing.in_turns(timers, 3) == [[1, 4, 5], [2, 3, 6]]


def test_buffers_rotate_past_the_cache():
    h100 = TARGETS["sm_90"].device
    assert timing.rotations(10 << 20, h100) * (10 << 20) >= 2 * h100.cache_bytes
    assert timing.rotations(1 << 30, h100) == 1


def test_a_few_rounds_decide_only_a_plain_gain():
    assert timing.beats_noise([0.5, 0.6], [1, 1])
    assert not timing.beats_noise([0.9] * 5, [1] * 5)
