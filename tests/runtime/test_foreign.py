"""PyTorch's tensors and other DLPack arrays."""

from types import SimpleNamespace

import numpy as np
import pytest

import cuops
from cuops import ops
from cuops.runtime import dlpack_views, tensor_views
from tests.closeness import normal


class Speaker:
    """An array of some other library, which offers only DLPack."""

    def __init__(self, array, device=None):
        self.array, self._device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device or self.array.__dlpack_device__()


class SpeakerWithNamespace(Speaker):
    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=SpeakerWithNamespace)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def place(device, torch):
    if device.name == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch is built for the CPU")
    return device.name


real_devices = pytest.mark.only_on("cpu", "cuda")


@real_devices
def test_a_dlpack_array_is_not_copied(device):
    x = device.array(np.arange(10, dtype="f4"))
    every_other = Speaker(x[::2])
    assert cuops.add(every_other, 100, out=every_other) is every_other
    assert device.host(x).tolist() == [100, 1, 102, 3, 104, 5, 106, 7, 108, 9]
    assert device.host(cuops.negative(Speaker(x[1::2]))).tolist() == [-1, -3, -5, -7, -9]
    assert device.host(cuops.sum(SpeakerWithNamespace(x)).array) == 545


def test_bfloat16_over_dlpack_on_the_host(torch):
    class TensorSpeaker(Speaker):
        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=torch.from_dlpack)

    x = torch.arange(6, dtype=torch.bfloat16)
    torch.testing.assert_close(cuops.add(TensorSpeaker(x[::2]), 0.5), x[::2] + 0.5)


@pytest.mark.only_on("cuda")
def test_managed_memory_over_dlpack(device):
    import cupy

    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        x = device.array(np.arange(4, dtype="f4"))
    assert device.host(cuops.add(Speaker(x, device=(13, x.device.id)), 1)).tolist() == [1, 2, 3, 4]


def test_a_result_is_handed_over_on_its_own_gpu(simulator):
    import cupy

    from tests.simulator.machine import SECOND_DEVICE

    with cupy.cuda.Device(SECOND_DEVICE):
        x = cupy.empty(4)
    taker = SimpleNamespace(from_dlpack=lambda _: simulator.current_device())
    assert dlpack_views.as_kind_of(SimpleNamespace(__array_namespace__=lambda: taker), x) == SECOND_DEVICE


def test_a_dlpack_array_that_cannot_be_viewed():
    with pytest.raises(TypeError, match="add: x2 is on the DLPack device type 8"):
        cuops.add(1, Speaker(np.ones(2), device=(8, 0)))
    with pytest.raises(TypeError, match="add: x1 could not be viewed through DLPack"):
        cuops.add(Speaker(np.ones(2, ">f4")), 1)


@real_devices
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8", "complex64"])
def test_a_tensor_gives_a_tensor(torch, place, dtype):
    x = torch.arange(24, device=place).reshape(4, 6).to(getattr(torch, dtype))
    for a, b in [(x, x[0]), (x.T, x.T), (x[:, 1::2], x[:1, :1].expand(4, 3)), (x[1, 2], x[2, 3]), (x[:0], x[0])]:
        torch.testing.assert_close(cuops.add(a, b), a + b, rtol=0, atol=0)


@real_devices
def test_a_tensor_is_written_in_place_and_autograd_knows(torch, place):
    x = torch.zeros(3, 4, dtype=torch.bfloat16, device=place)
    column, version = x[:, 1], x._version
    assert cuops.add(column, 1.5, out=column) is column
    assert x.tolist() == [[0, 1.5, 0, 0]] * 3
    assert x._version > version


@real_devices
def test_autograd_knows_of_writes_that_return_nothing(torch, place):
    @cuops.fuse
    def double(x, by):
        x *= by

    by = torch.full((3,), 2.0, device=place)
    for write in (lambda x: cuops.fill(x, 2), lambda x: cuops.copyto(x, by), lambda x: double(x, by)):
        x, weight = torch.ones(3, device=place), torch.ones(3, device=place, requires_grad=True)
        loss = (x * weight).sum()
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert by._version == 0


@real_devices
def test_a_tensor_that_is_only_returned_counts_as_unwritten(torch, place):
    x = torch.ones(3, device=place)
    assert cuops.astype(x, torch.float32, copy=False) is x
    assert x._version == 0


@real_devices
def test_every_family_takes_tensors(torch, place):
    x, ids = torch.from_numpy(normal("f4", 5, 7)).to(place), torch.tensor([4, 0, 4, 1, 2], device=place)
    functional, same = torch.nn.functional, torch.testing.assert_close
    same(cuops.astype(x, torch.float64), x.double())
    same(cuops.add(x, 1, dtype=torch.float64), x.double() + 1)
    same(cuops.fuse(lambda x, y: (x * y + 1, x - y))(x, y=x[0]), (x * x[0] + 1, x - x[0]))
    same(cuops.tile.add_row(x, x[:, 0]), x + x[:, :1])
    same(cuops.tile.unary_map(lambda x: x * 2, x), x * 2)
    same(ops.MulFwdOp((5, 7), (7,), torch.float32)(x, x[0]), x * x[0])
    same(ops.SumFwdOp((5, 7), "f4", axis=1).forward(x), x.sum(1))
    same(cuops.softmax(x), x.softmax(-1))
    same(cuops.topk(x, 3), tuple(x.topk(3)))
    same(cuops.embedding_lookup(x, ids), x[ids])
    same(cuops.multi_margin_loss(x, ids), functional.multi_margin_loss(x, ids))
    same(cuops.recsys.dot_score(x, x[:3]), x @ x[:3].T)
    same(cuops.recsys.recommend(x, x, 2)[0], (x @ x.T).topk(2).indices)
    same(cuops.fuse(lambda x: x[::-1])(x), x.flip(0))
    assert cuops.explain(cuops.add, x, x).shape == (35,)


def test_tensors_that_are_refused(torch):
    x = torch.ones(2)
    for other, message in [
        (torch.ones(2, requires_grad=True), "add: x2 requires grad, which would be lost; use cuops.torch"),
        (np.ones(2), "add: x1 is a tensor but x2 is not"),
        (torch.ones(2, device="meta"), "add: x1 is on cpu but x2 is on meta"),
        (x.to_sparse(), "add: x2 must be a dense tensor"),
        (torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
        (x.to(torch.float8_e5m2), "add: x2 has the unsupported dtype torch.float8_e5m2"),
    ]:
        with pytest.raises(TypeError, match=message):
            cuops.add(x, other, out=x)
    assert x.tolist() == [1, 1]


@pytest.mark.only_on("cuda")
def test_a_tensor_is_ordered_on_its_stream(torch, place):
    side = torch.cuda.Stream()
    cuops.add(torch.zeros(1 << 20, device=place), 1)
    with torch.cuda.stream(side):
        torch.cuda._sleep(1 << 28)
        x = torch.full((1 << 20,), 2.0, device=place)
        total = cuops.add(x, 1).sum()
    side.synchronize()
    assert total.item() == 3 << 20


@pytest.mark.only_on("cuda")
def test_pytorchs_graphs_own_the_results_and_the_scratch(torch, place):
    x, graph = torch.ones(64, 40_000, device=place), torch.cuda.CUDAGraph()
    cuops.softmax(cuops.add(x, 1))
    before = torch.cuda.memory_allocated()
    with torch.cuda.graph(graph):
        y = cuops.softmax(cuops.add(x, 1))
    assert torch.cuda.memory_allocated() >= before + y.nbytes
    later = [torch.zeros_like(x) for _ in range(3)]
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1))
    assert not any(own.any() for own in later)


@pytest.mark.parametrize(("pointer", "handle"), [(0, 1), (0x7F00, 0x7F00)])
def test_a_call_has_the_tensors_device_stream_and_allocator(simulator, torch, monkeypatch, pointer, handle):
    import cupy

    from tests.simulator import memory
    from tests.simulator.machine import SECOND_DEVICE

    owners = []

    def empty(size, dtype, device):
        array = cupy.ndarray((size,), "u1", memory.allocate(size, device.index))
        owners.append(torch.from_numpy(memory.host_view(array)))
        return owners[-1]

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=pointer))
    monkeypatch.setattr(torch, "empty", empty)
    tensor = SimpleNamespace(is_cuda=True, device=SimpleNamespace(index=SECOND_DEVICE))
    with cupy.cuda.Stream(), tensor_views.working_like([tensor]):
        result = tensor_views.as_tensor(cuops.add(cupy.asarray(np.arange(6, dtype="i4").reshape(2, 3)).T, 1)[1:])
    assert [(launch.device, launch.stream.ptr) for launch in simulator.launches] == [(SECOND_DEVICE, handle)]
    assert (result.dtype, result.tolist()) == (torch.int32, [[2, 5], [3, 6]])
    assert result.untyped_storage().data_ptr() == owners[-1].data_ptr()
