"""A strict GPU simulator: the real CUDA back end on real CuPy arrays, with host memory and fibers."""

import importlib.util
import platform
import shutil


def why_unavailable():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the simulator needs Linux on x86-64"
    if not shutil.which("g++"):
        return "the simulator needs g++ 12 or later"
    if not importlib.util.find_spec("cupy"):
        return "the simulator needs CuPy"
    return None
