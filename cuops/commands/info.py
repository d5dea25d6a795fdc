"""``cuops info``: what is there, what is missing, and how to get it."""

import importlib.metadata
import platform
from collections.abc import Iterator

from cuops import paths
from cuops.autotune import cache, files
from cuops.backends import backend_at, cpu_build, cuda, get_backend
from cuops.bench import charts
from cuops.bench.machine_code import sass
from cuops.version import __version__

_PACKAGES = {
    "numpy": "run pip install numpy",
    "ml_dtypes": "run pip install ml_dtypes",
    "optuna": "tuning needs it; run pip install optuna",
    "matplotlib": f"plots need it; {charts.PLOT_HINT}",
    "torch": "it is an optional peer in benchmarks; run pip install torch",
}


def run() -> int:
    for label, text in (*_software(), *_cpu(), *_gpus(), *_files()):
        print(f"{label:<14}{text}")
    return 0


def _software() -> Iterator[tuple[str, str]]:
    yield "cuops", __version__
    yield "python", platform.python_version()
    for package, hint in _PACKAGES.items():
        try:
            yield package, importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            yield package, f"missing: {hint}"
    for tool in ("cuobjdump", "nvdisasm"):
        yield tool, sass.find_tool(tool) or f"missing: cuops inspect needs it; {sass.INSTALL_HINT}"


def _cpu() -> Iterator[tuple[str, str]]:
    device = get_backend("cpu").device
    yield "cpu", f"{device.name} ({device.architecture}), {device.multiprocessors} threads"
    try:
        yield "c++ compiler", cpu_build.compiler_version()
    except RuntimeError as error:
        yield "c++ compiler", f"missing: {error}"


def _gpus() -> Iterator[tuple[str, str]]:
    try:
        cupy = cuda.import_cupy()
    except RuntimeError as error:
        yield "cupy", f"missing: {error}"
        return
    yield "cupy", cupy.__version__
    try:
        yield "nvrtc", cuda.load_nvrtc()
    except (RuntimeError, OSError) as error:
        yield "nvrtc", f"missing ({str(error).splitlines()[0]}): {cuda.INSTALL_HINT}"
    try:
        yield "driver", f"CUDA {get_backend('cuda').versions()['driver']}"
    except (RuntimeError, OSError) as error:
        yield "gpu", f"missing: {error}"
        return
    for gpu in range(cupy.cuda.runtime.getDeviceCount()):
        device = backend_at(gpu).device
        yield f"gpu {gpu}", f"{device.name} ({device.architecture}), {device.multiprocessors} multiprocessors"


def _files() -> Iterator[tuple[str, str]]:
    yield "headers", paths.get_include()
    yield "cache", str(paths.cache_dir())
    for label, folder in (("user tuning", cache.user_folder()), ("shipped", paths.SHIPPED_TUNING)):
        found = cache.json_files(folder)
        if not found:
            yield label, f"no files in {folder}"
        for path in found:
            try:
                if file := files.read(path):
                    yield label, f"{path}: {len(file.entries)} entries for {file.device_name}"
            except files.TuningFileError as error:
                yield label, f"ignored: {error}"
