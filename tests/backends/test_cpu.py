import errno
import os
import platform
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cuops
from cuops.backends import cpu_build, cpu_info, cpu_threads
from cuops.kernels import Functor
from cuops.primitives.elementwise import Elementwise
from tests.processes import finish, run_code, start
from tests.values import assert_same

ADD = "import numpy as np, cuops; print(cuops.add(np.ones(3, 'f4'), 1).sum())"
LARGE = "import numpy as np, cuops, os, threading; x = np.ones(3_000_001, 'f4')\n"


@pytest.mark.slow
def test_processes_share_one_build_cache(tmp_path):
    processes = [start("-c", ADD, CUOPS_CACHE_DIR=tmp_path) for _ in range(4)]
    assert [finish(process)[0] for process in processes] == ["6.0\n"] * 4
    (library,) = (tmp_path / "cpu").iterdir()
    assert run_code(ADD, CUOPS_CACHE_DIR=tmp_path, PATH="") == "6.0", "a warm cache needs no compiler"
    whole = library.read_bytes()
    for damaged in (b"", whole[:4096], whole[:4096] + bytes(4096) + whole[8192:]):
        library.write_bytes(damaged)
        assert run_code(ADD, CUOPS_CACHE_DIR=tmp_path) == "6.0"
        assert library.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert finish(start("-c", ADD, CUOPS_CACHE_DIR=tmp_path / "file" / "cache")) == ("6.0\n", "")


def test_large_calls_use_threads_also_after_fork_and_at_exit():
    code = f"""{LARGE}
import atexit
atexit.register(lambda: print(cuops.add(x, 3).min()))
print(cuops.add(x, 1).min(), threading.active_count() > 1, flush=True)
if os.fork() == 0:
    print(cuops.add(x, 2).min(), threading.active_count() > 1, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_code(code, CUOPS_NUM_THREADS=3).splitlines() == ["2.0 True", "3.0 True", "4.0"]


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's allocator")
def test_results_reuse_their_pages_and_large_ones_are_given_back():
    code = """
import mmap, resource, numpy as np, cuops
def pages_touched(x):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    results = [cuops.add(x, 1) for _ in range(6)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
x, large = np.ones(300_000, "f4"), np.ones(6_000_000, "f4")
touched, before = [pages_touched(x) for _ in range(3)], resident()
pages_touched(large)
print(touched[-1] < touched[0] / 10, resident() - before < 64 << 20)
"""
    assert run_code(code, CUOPS_NUM_THREADS=1) == "True True"


def test_one_thread():
    assert run_code(LARGE + "print(cuops.add(x, 1).min(), threading.active_count())", CUOPS_NUM_THREADS=1) == "2.0 1"


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5", "99999"])
def test_bad_thread_count(monkeypatch, text):
    monkeypatch.setenv("CUOPS_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"CUOPS_NUM_THREADS must be a whole number from 1 to 1024, not '{text}'"):
        cpu_threads.thread_count()


def fresh_op(name):
    """An op whose kernel no cache holds."""
    functor = Functor(name, ("functors/copy.cuh",), definition=f"using {name} = Copy;\n")
    return Elementwise(name, functor, cuops.dtypes.common, ("x",))


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"CXX": "/no/such/compiler"}, "CXX names, '/no/such/compiler', was not found; install g"),
        ({"CXX": "", "PATH": ""}, r"needs a C\+\+ compiler for NumPy arrays, and found none; install g"),
        ({"CXX": "false"}, "compiler 'false' failed with status 1"),
    ],
)
def test_missing_compiler(monkeypatch, tmp_path, environment, message):
    for name, value in {**environment, "CUOPS_CACHE_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    out = np.zeros(3)
    with pytest.raises(cuops.CompileError, match=message):
        fresh_op("Unbuilt").apply((np.ones(3),), out)
    assert not out.any()


def test_a_full_disk_is_no_error(monkeypatch, tmp_path):
    def fill_up(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("CUOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert fresh_op("Unsaved").apply((np.ones(3),)).tolist() == [1] * 3
    assert list((tmp_path / "cpu").iterdir()) == []


def test_the_cache_drops_its_oldest_kernels_and_abandoned_drafts(tmp_path):
    (tmp_path / "cpu" / "tmp-killed").mkdir(parents=True)
    os.utime(tmp_path / "cpu" / "tmp-killed", (0, 0))
    for age in range(8):
        (tmp_path / "cpu" / f"{age}.so").write_bytes(bytes(300 << 10))
        os.utime(tmp_path / "cpu" / f"{age}.so", (0, 100 - age))
    assert run_code(ADD, CUOPS_CACHE_DIR=tmp_path, CUOPS_CACHE_MB=1) == "6.0"
    *old, new = sorted((path.name for path in (tmp_path / "cpu").iterdir()), key=lambda name: (len(name), name))
    assert (old, len(new)) == (["0.so", "1.so", "2.so"], 35)


def test_threads_compile_a_kernel_once(device, monkeypatch):
    loaded, load, together = device.backend._loaded, device.backend._loaded._load, threading.Barrier(8)
    loads, op, x = [], fresh_op("Raced"), device.array(np.ones(3))
    monkeypatch.setattr(loaded, "_load", lambda launch: (loads.append(launch), time.sleep(0.1), load(launch))[-1])

    def call(_):
        together.wait()
        return device.host(op.apply((x,))).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [[1] * 3] * 8
    assert len(loads) == 1


@pytest.mark.slow
def test_ctrl_c_never_leaves_the_threads_stuck():
    code = f"""{LARGE}
import faulthandler, signal
faulthandler.dump_traceback_later(300, exit=True)
def interrupt(*_):
    if armed:
        raise KeyboardInterrupt
armed, interrupted, out = False, 0, cuops.add(x, 1)
cuops.add(x, 1, out=out)
signal.signal(signal.SIGALRM, interrupt)
for delay in np.random.default_rng(0).uniform(1e-6, 2e-4, 3000):
    try:
        armed = True
        signal.setitimer(signal.ITIMER_REAL, delay)
        cuops.add(x[:600_000], 1, out=out[:600_000])
        armed = False
    except KeyboardInterrupt:
        armed, interrupted = False, interrupted + 1
# An alarm that is still due would kill Python while it exits.
signal.setitimer(signal.ITIMER_REAL, 0)
print(interrupted > 100, cuops.add(x, 2, out=out).min(), out.max())
"""
    assert run_code(code, CUOPS_NUM_THREADS=3) == "True 3.0 3.0"


def test_an_error_in_a_worker_reaches_the_caller():
    together = threading.Barrier(2)

    def work(first, last):
        together.wait()
        if threading.current_thread().name.startswith("cuops"):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        cpu_threads.spread(work, 2, 2)


def test_half_conversions_without_f16c(monkeypatch):
    if "f16c" not in cpu_info.host_processor().features.split():
        pytest.skip("this processor takes the portable code anyway")
    monkeypatch.setenv("CXX", f"{cpu_build.compiler_command()[0]} -mno-f16c -mno-avx")
    op = fresh_op("PortableCopy")
    halves = np.arange(2**16, dtype="u2").view("f2")
    with np.errstate(all="ignore"):
        assert_same(op.apply((halves,), dtype="f4"), halves.astype("f4"))
        # Every half, every tie between two, and the floats on either side of each.
        ties = (np.arange(2**20, dtype="u4") << 12).view("f4")
        floats = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        assert_same(op.apply((floats,), dtype="f2"), floats.astype("f2"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="concerns AVX-512")
def test_vectors_are_no_wider_than_the_words_that_lines_move_in():
    source = "void twice(float* x) { for (int k = 0; k < 64; ++k) x[k] *= 2; }"
    for_avx512 = ["-march=skylake-avx512", "-mtune=generic", "-S", "-x", "c++", "-", "-o", "-"]
    command = [*cpu_build.compiler_command(), *cpu_build._FLAGS, *for_avx512]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"[xyz]mm", assembly)) == {"ymm"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="concerns AVX-512")
@pytest.mark.parametrize(
    "formula", ["np.where(m, x / 3, x)", "np.where(u > 9, x / 3, x)", "np.where(m, x / 3 > x, False)"]
)
def test_a_choice_of_doubles_by_bytes_becomes_simd(formula, monkeypatch):
    sources, load, x = [], cpu_build.load_library, np.linspace(-1, 1, 4096)
    monkeypatch.setattr(cpu_build, "load_library", lambda source: sources.append(source) or load(source))
    function, arguments = eval(f"lambda x, m, u: {formula}"), (x, np.sin(99 * x) > 0, np.arange(4096).astype("u1"))
    assert_same(cuops.fuse(function)(*arguments), function(*arguments))
    compiler, for_avx512 = cpu_build.compiler_command(), ["-march=skylake-avx512", "-S", "-xc++", "-", "-o", "-"]
    command = [*compiler, "-I", cuops.get_include(), *cpu_build._FLAGS, *cpu_build._gcc_flags(*compiler), *for_avx512]
    assembly = subprocess.run(command, input=sources[-1], capture_output=True, text=True, check=True).stdout
    assert "vdivpd" in assembly


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang(tmp_path):
    code = "import numpy as np, cuops; x = np.ones((64, 64), 'f2'); print(cuops.remainder(x + 4, 3 * x.T).mean())"
    assert run_code(code, CXX="clang++", CUOPS_CACHE_DIR=tmp_path) == "2.0"
