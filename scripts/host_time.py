"""The host's time for warm calls on small CuPy arrays, beside CuPy's own. The GPU's time is left out."""

import statistics
import time
from collections.abc import Callable

import cupy

import cuops

# Few enough that the driver's queue never fills.
CALLS = 20
ROUNDS = 200


def seconds_of(call: Callable[[], object]) -> float:
    cupy.cuda.Device().synchronize()
    call()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    x, y, out = (cupy.ones(1000, "float32") for _ in range(3))
    matrix, row = cupy.ones((10, 100), "float32"), cupy.ones(100, "float32")
    names = {"x": x, "y": y, "out": out, "matrix": matrix, "row": row}
    for text in (
        *("add(x, y)", "add(x, y, out=out)", "multiply(x, 2.0)", "multiply(x, 2.0, out=out)", "add(matrix, row)"),
        *("exp(x)", "exp(x, out=out)", "less(x, y)", "sum(matrix, axis=1)"),
    ):
        calls = [eval(f"lambda: xp.{text}", {**names, "xp": module}) for module in (cupy, cuops)]
        rounds = [[seconds_of(call) for call in calls] for _ in range(ROUNDS)]
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"{text:<28}CuPy {theirs * 1e6:5.1f} us   cuops {ours * 1e6:5.1f} us   {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
