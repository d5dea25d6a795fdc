import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import cuops
from cuops.backends import cpu_build, cpu_info, cpu_threads
from cuops.kernels import Functor
from cuops.ops import MapOp
from cuops.ops.elementwise import Elementwise
from tests.processes import finish, run_code, start
from tests.values import assert_same

ADD = "import numpy as np, cuops; print(cuops.add(np.ones(3, 'f4'), 1).sum())"
LARGE = "import numpy as np, cuops, os, threading; x = np.ones(3_000_001, 'f4')\n"


def test_processes_share_one_build_cache(tmp_path):
    processes = [start("-c", ADD, CUOPS_CACHE_DIR=tmp_path) for _ in range(4)]
    assert [finish(process)[0] for process in processes] == ["6.0\n"] * 4
    (library,) = (tmp_path / "cpu").iterdir()
    assert run_code(ADD, CUOPS_CACHE_DIR=tmp_path, PATH="") == "6.0", "a warm cache needs no compiler"
    library.write_bytes(b"")
    assert run_code(ADD, CUOPS_CACHE_DIR=tmp_path) == "6.0"
    assert library.stat().st_size > 0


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
    return MapOp(Elementwise(name, functor, cuops.dtypes.common, ("x",)))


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
        fresh_op("Unbuilt").run((np.ones(3),), out)
    assert not out.any()


def test_half_conversions_without_f16c(monkeypatch):
    if "f16c" not in cpu_info.host_processor().features.split():
        pytest.skip("this processor takes the portable code anyway")
    monkeypatch.setenv("CXX", f"{cpu_build.compiler_command()[0]} -mno-f16c -mno-avx")
    op = fresh_op("PortableCopy")
    halves = np.arange(2**16, dtype="u2").view("f2")
    with np.errstate(all="ignore"):
        assert_same(op.run((halves,), dtype="f4"), halves.astype("f4"))
        # Every half, every tie between two, and the floats on either side of each.
        ties = (np.arange(2**20, dtype="u4") << 12).view("f4")
        floats = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        assert_same(op.run((floats,), dtype="f2"), floats.astype("f2"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="concerns AVX-512")
def test_vectors_are_no_wider_than_the_words_that_lines_move_in():
    source = "void twice(float* x) { for (int k = 0; k < 64; ++k) x[k] *= 2; }"
    for_avx512 = ["-march=skylake-avx512", "-mtune=generic", "-S", "-x", "c++", "-", "-o", "-"]
    command = [*cpu_build.compiler_command(), *cpu_build._FLAGS, *for_avx512]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"[xyz]mm", assembly)) == {"ymm"}


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang(tmp_path):
    code = "import numpy as np, cuops; x = np.ones((64, 64), 'f2'); print(cuops.remainder(x + 4, 3 * x.T).mean())"
    assert run_code(code, CXX="clang++", CUOPS_CACHE_DIR=tmp_path) == "2.0"
