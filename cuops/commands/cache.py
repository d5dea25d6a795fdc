"""``cuops cache``: the size of what is compiled, and emptying it."""

from cuops.backends.disk_cache import CPU_CACHE, GPU_CACHE, limit_bytes


def run(*, clear: bool) -> int:
    for label, cache in (("CPU", CPU_CACHE), ("GPU", GPU_CACHE)):
        kernels = cache.kernels()
        size = f"{len(kernels)} kernels, {sum(file.size for file in kernels) / 2**20:.2f} MiB"
        if clear:
            cache.clear()
            print(f"{label}: removed {size}, from {cache.folder()}")
        else:
            print(f"{label}: {size} of at most {limit_bytes() >> 20}, in {cache.folder()}")
    return 0
