"""A few broadcast ops, checked against NumPy, with their plans and their bandwidth beside a peer's."""

import functools
import statistics

import numpy as np

import cuops
from cuops.autotune.timing import in_turns
from cuops.backends import get_backend


def cases(rng, rows):
    def random(*shape, dtype=np.float32):
        return rng.uniform(1, 2, shape).astype(dtype)

    yield "add", "a bias for each column", random(rows, 4096), random(4096)
    yield (
        "multiply",
        "a scale for each channel",
        random(rows // 128, 256, 56, 56, dtype="f2"),
        random(256, 1, 1, dtype="f2"),
    )
    yield "subtract", "a transposed operand", random(rows, 4096), random(4096, rows).T


def main():
    backend = get_backend()
    on_gpu = backend.device.kind == "cuda"
    if on_gpu:
        import cupy as peer
    else:
        peer = np
    print(f"Running on the {'GPU' if on_gpu else 'CPU, as there is no usable GPU'}: {backend.device.name}")

    for name, what, a, b in cases(np.random.default_rng(0), rows=16_384 if on_gpu else 2048):
        ours, theirs = getattr(cuops, name), getattr(peer, name)
        x, y = peer.asarray(a), peer.asarray(b, order="K")
        out = ours(x, y)
        if not np.array_equal(backend.to_host(out), getattr(np, name)(a, b)):
            raise SystemExit(f"{name} differs from NumPy")
        print(f"\n{a.shape} with {b.shape}, {a.dtype}, {what}: equal to NumPy")
        print(cuops.explain(ours, x, y))

        timers = [backend.timer([functools.partial(function, x, y, out=out)]) for function in (ours, theirs)]
        moved = x.nbytes + y.nbytes + out.nbytes
        speeds = [moved / statistics.median(samples) / 1e9 for samples in in_turns(timers, rounds=5)]
        print(f"  speed   {speeds[0]:.1f} GB/s; {peer.__name__} {speeds[1]:.1f} GB/s ({speeds[0] / speeds[1]:.1f}x)")


if __name__ == "__main__":
    main()
