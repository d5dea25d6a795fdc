"""Plants each fault that the simulator must catch, and sees it caught."""

import numpy as np
import pytest

from cuops.backends.cuda import OPTIONS
from tests.simulator.errors import SimulatorFault

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.usefixtures("simulator")


def kernel(body, parameters="float* x"):
    code = f'extern "C" __global__ void planted({parameters}) {{ const unsigned t = threadIdx.x; {body} }}'
    return cupy.RawModule(code=code, options=OPTIONS).get_function("planted")


def run(body, values=None, grid=1, block=64):
    x = cupy.asarray(np.zeros(64, "f4") if values is None else values)
    kernel(body, f"{'double' if x.dtype == 'f8' else 'float'}* x")((grid,), (block,), (x,))
    return cupy.asnumpy(x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*(uint4*)(x + 8) = *(uint4*)(x + 1);", "misaligned"),
        ("x[t + 1] = 1;", "a store of 4 bytes outside every allocation"),
        ("x[t] = x[int(t) - 1];", "a load of 4 bytes outside every allocation"),
        ("__shared__ float s[64]; float* volatile p = s; p[t + 64] = 1;", "outside every allocation"),
        ("__shared__ float s[20000]; s[t] = 1; __syncthreads(); x[t] = s[63 - t];", "shared memory, beyond the limit"),
        ("if (t < 63) __syncthreads();", "a barrier that some threads never reach"),
        ("if (t % 2) { __syncthreads(); x[t] = 1; } else { x[t] = 2; __syncthreads(); }", "they wait at another"),
        ("if (t != 5) x[t] = __shfl_xor_sync(~0u, 1.0f, 1);", "a shuffle or vote that some of its named threads"),
        ("if (t < 16) x[t] = __shfl_down_sync(0xffff, 1.0f, 8);", "a lane that its mask leaves out"),
        ("x[t] = int(x[t] + 3e9f);", "a cast from a float that does not fit"),
        ("x[t] = 1 << t;", "a shift out of range"),
        ("x[t] = 2147483647 + int(t);", "signed overflow"),
        ("x[t] = 7 / int(t);", "division by zero"),
    ],
)
def test_faulty_kernel(body, message):
    with pytest.raises(SimulatorFault, match=message):
        run(body)
    assert run("x[t] = t;").tolist() == list(range(64)), "the simulator must survive a fault"


@pytest.mark.parametrize(
    ("grid", "block", "shared", "message"),
    [
        ((0,), (64,), 0, "an empty grid"),
        ((2**31,), (64,), 0, "a grid of .* beyond the limit"),
        ((1, 65536), (64,), 0, "a grid of .* beyond the limit"),
        ((1,), (1025,), 0, "a block of .* beyond the limit"),
        ((1,), (64, 32), 0, "a block of .* beyond the limit"),
        ((1,), (64,), 49153, "shared memory, beyond the limit"),
    ],
)
def test_faulty_launch(grid, block, shared, message):
    with pytest.raises(SimulatorFault, match=message):
        kernel("x[t] = t;")(grid, block, (cupy.empty(64, "f4"),), shared_mem=shared)


def test_faulty_arguments():
    planted, host = kernel("x[t] = t;"), np.zeros(64, "f4")
    with pytest.raises(SimulatorFault, match="a pointer that is not this device's memory"):
        planted((1,), (64,), (host.ctypes.data,))
    with pytest.raises(SimulatorFault, match="a pointer that is not this device's memory"):
        planted((1,), (64,), (cupy.empty(64, "f4").data.ptr,))
    with pytest.raises(SimulatorFault, match=r"takes arguments of \[8, 4\] bytes, and got \[8, 8\]"):
        kernel("x[t] = y;", "float* x, float y")((1,), (64,), (cupy.empty(64, "f4"), 1.0))


def record_kernel(offset):
    code = f"""#include "platform/platform.cuh"
struct Args {{ int count; float* x; }};
CUOPS_POINTER_AT(Args, x, {offset});
extern "C" __global__ void planted(Args args) {{}}"""
    return cupy.RawModule(code=code, options=OPTIONS).get_function("planted")


def test_faulty_record():
    with pytest.raises(cupy.cuda.compiler.CompileException, match="the host packs x at another offset"):
        record_kernel(4)
    with pytest.raises(SimulatorFault, match=r"takes arguments of \[16\] bytes, and got \[12\]"):
        record_kernel(8)((1,), (1,), (np.void(bytes(12)),))
    with pytest.raises(SimulatorFault, match="a pointer that is not this device's memory"):
        record_kernel(8)((1,), (1,), (np.void(np.array([0, 4096]).tobytes()),))


def test_a_function_belongs_to_one_device():
    planted = kernel("x[t] = t;")
    with cupy.cuda.Device(65), pytest.raises(SimulatorFault, match="loaded on another device"):
        planted((1,), (64,), (cupy.empty(64, "f4"),))


@pytest.mark.parametrize(
    "action",
    [
        lambda x: cupy.asnumpy(x),
        lambda x: cupy.cuda.get_current_stream().synchronize(),
        lambda x: cupy.cuda.Device().synchronize(),
        lambda x: cupy.matmul(x, x),
    ],
    ids=["copy", "stream", "device", "cuBLAS"],
)
def test_illegal_during_capture(action):
    x = cupy.asarray(np.eye(2))
    with cupy.cuda.Stream() as stream:
        action(x)
        stream.begin_capture()
        with pytest.raises(SimulatorFault, match="during graph capture"):
            action(x)


def test_synchronisations_are_counted(simulator):
    run("x[t] = t;")
    cupy.cuda.Device().synchronize()
    assert simulator.synchronizations == 2


def test_new_and_shared_memory_are_poisoned():
    assert np.isnan(cupy.asnumpy(cupy.empty(9, "f4"))).all()
    assert np.isnan(run("__shared__ float s[64]; x[t] = s[t]; s[t] = 1;", grid=2)).all()


def test_a_missing_barrier_gives_a_wrong_answer():
    body = "__shared__ float s[64]; s[t] = t; BARRIER; x[t] = s[63 - t];"
    assert run(body.replace("BARRIER", "__syncthreads()")).tolist() == list(range(63, -1, -1))
    assert np.isnan(run(body.replace("BARRIER", ""))).any()


def test_blocks_run_in_a_seeded_random_order(simulator):
    def order(seed):
        simulator.reset(seed)
        return run("x[1 + int(x[0]++)] = blockIdx.x;", grid=63, block=1)[1:].tolist()

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == list(range(63)) != order(1)


def test_shuffles_and_votes():
    total = "float v = t; for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d); x[t] = v;"
    assert run(total).tolist() == [496] * 32 + [1520] * 32
    assert run("x[t] = __shfl_up_sync(~0u, t, 1, 4);")[:8].tolist() == [0, 0, 1, 2, 4, 4, 5, 6]
    assert run("x[t] = __ballot_sync(~0u, t % 32 < 3);").tolist() == [7] * 64


def test_only_float32_subnormals_are_flushed():
    assert run("x[t] = x[t] * 0.25f;", np.full(64, 2.0**-126, "f4")).tolist() == [0] * 64
    assert run("x[t] = x[t] > 0;", np.full(64, 2.0**-130, "f4")).tolist() == [0] * 64
    assert run("x[t] = x[t] * 0.25;", np.full(64, 2.0**-1022)).tolist() == [2.0**-1024] * 64


def test_approximate_intrinsics_are_off_by_their_documented_error():
    x = np.linspace(0.01, 0.99, 64, dtype="f4")
    ulps = (run("x[t] = exp2f(x[t]);", x) - np.exp2(x.astype("f8"))) * 2**23
    assert 1 <= np.abs(ulps).min() <= np.abs(ulps).max() <= 2
    assert ulps.min() < 0 < ulps.max()


@pytest.mark.parametrize(("stride", "sectors", "conflict"), [(1, 1, 1), (2, 2, 2), (32, 8, 32), (33, 8, 1)])
def test_traffic_is_counted(simulator, stride, sectors, conflict):
    with simulator.profiling(blocks=1):
        run(f"__shared__ float s[4096]; s[t * {stride}] = t; x[t * {stride}] = s[0];", np.zeros(4096, "f4"))
    (launch,) = simulator.launches
    assert (launch.used_bytes, launch.sector_bytes, launch.worst_conflict) == (256, 256 * sectors, conflict)


def test_a_wide_access_is_one_request(simulator):
    with simulator.profiling(blocks=1):
        run(
            "__shared__ uint4 s[64]; s[t] = ((uint4*)x)[t]; __syncthreads(); ((uint4*)x)[t] = s[63 - t];",
            np.zeros(256, "f4"),
        )
    assert (simulator.launches[0].sector_bytes, simulator.launches[0].worst_conflict) == (2048, 1)
