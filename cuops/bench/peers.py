"""Who is timed: cuops, and each library that does the same work."""

import functools
import importlib.metadata
import importlib.util
from collections.abc import Callable, Sequence

import numpy as np

from cuops.backends import Array, Backend, CallersArray, HostArray
from cuops.backends.cuda import import_cupy
from cuops.bench.inputs import ArraySpec
from cuops.bench.spellings import ArrayFunction, Library
from cuops.bench.workload import Workload, check_names
from cuops.version import __version__


class Contender:
    """A contender runs a workload on views of shared byte buffers. This base is cuops itself."""

    name = "cuops"

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def version(self) -> str | None:
        """Return None if the library is not installed, or cannot use this device."""
        return __version__

    def function(self, workload: Workload) -> ArrayFunction | None:
        """The function takes the arguments and ``out=``. It is None if this library cannot run the workload."""
        return workload.function

    def view(self, spec: ArraySpec, buffer: Array) -> CallersArray:
        return spec.view(self.backend, buffer)

    def on_current_stream(self, call: Callable[[], object]) -> Callable[[], object]:
        """Make a call follow CuPy's current stream, so that it can be captured."""
        return call

    def to_host(self, result: CallersArray, spec: ArraySpec) -> HostArray:
        return self.backend.to_host(result)

    def release_memory(self) -> None:
        self.backend.release_memory()


class NumPy(Contender):
    name = "numpy"

    def version(self) -> str | None:
        return np.__version__ if self.backend.device.kind == "cpu" else None

    def function(self, workload: Workload) -> ArrayFunction | None:
        return functools.partial(workload.spelled, np)


class CuPy(Contender):
    name = "cupy"

    def version(self) -> str | None:
        return import_cupy().__version__ if self.backend.device.kind == "cuda" else None

    def function(self, workload: Workload) -> ArrayFunction | None:
        return functools.partial(workload.spelled, import_cupy())


class CuPyFuse(CuPy):
    name = "cupy.fuse"

    def function(self, workload: Workload) -> ArrayFunction | None:
        # Fusing a single call gains nothing, so a workload has to ask for this peer.
        if workload.peers is None:
            return None
        cupy = import_cupy()
        fused = cupy.fuse(kernel_name="fused")(lambda *arguments: workload.spelled(cupy, *arguments, out=None))
        return lambda *arguments, out: fused(*arguments)


class Torch(Contender):
    name = "torch"

    @functools.cached_property
    def _torch(self) -> Library:
        return importlib.import_module("torch")

    def version(self) -> str | None:
        if not importlib.util.find_spec("torch"):
            return None
        if self.backend.device.kind == "cpu":
            self._torch.set_num_threads(self.backend.device.multiprocessors)
        elif not self._torch.cuda.is_available():
            return None
        return str(self._torch.__version__)

    def function(self, workload: Workload) -> ArrayFunction | None:
        return functools.partial(workload.spelled, self._torch)

    def view(self, spec: ArraySpec, buffer: Array) -> CallersArray:
        elements = self._torch.from_dlpack(buffer).view(getattr(self._torch, spec.dtype.name))
        return elements.as_strided(spec.shape, [stride // spec.dtype.itemsize for stride in spec.strides], spec.offset)

    def on_current_stream(self, call: Callable[[], object]) -> Callable[[], object]:
        if self.backend.device.kind == "cpu":
            return call
        cuda, current_stream = self._torch.cuda, import_cupy().cuda.get_current_stream

        def redirected() -> object:
            with cuda.stream(cuda.ExternalStream(current_stream().ptr)):
                return call()

        return redirected

    def to_host(self, result: CallersArray, spec: ArraySpec) -> HostArray:
        # NumPy cannot take PyTorch's bfloat16 but as bytes.
        raw: HostArray = result.reshape(-1).contiguous().view(self._torch.uint8).cpu().numpy()
        return raw.view(spec.dtype).reshape(result.shape)

    def release_memory(self) -> None:
        if self.backend.device.kind == "cuda":
            self._torch.cuda.empty_cache()


class TorchCompile(Torch):
    name = "torch.compile"

    def function(self, workload: Workload) -> ArrayFunction | None:
        # Each of its compiles takes seconds, so on a GPU it runs only where a target applies.
        if self.backend.device.kind == "cuda" and not workload.is_large:
            return None
        torch, spelled = self._torch, workload.spelled
        # After a few shapes of one function, PyTorch would fall back to eager mode without a word.
        torch.compiler.reset()
        compiled = torch.compile(lambda *arguments: spelled(torch, *arguments, out=None), fullgraph=True, dynamic=False)
        return lambda *arguments, out: compiled(*arguments)


class Implicit(Contender):
    """The recommender library. Only the tasks that name it have a way to run it."""

    name = "implicit"

    def version(self) -> str | None:
        is_usable = self.backend.device.kind == "cpu" and importlib.util.find_spec("implicit")
        return importlib.metadata.version("implicit") if is_usable else None

    def function(self, workload: Workload) -> ArrayFunction | None:
        return None


PEERS = {peer.name: peer for peer in (NumPy, CuPy, CuPyFuse, Torch, TorchCompile, Implicit)}


def installed_peers(backend: Backend, names: Sequence[str] | None = None) -> list[Contender]:
    """The named peers. The default is all that can run, less torch.compile on a CPU, where it builds slowly."""
    if names is None:
        usual = [name for name in PEERS if name != TorchCompile.name or backend.device.kind == "cuda"]
        return [peer for peer in (PEERS[name](backend) for name in usual) if peer.version()]
    check_names(names, PEERS, "there is no peer")
    for name in names:
        if not PEERS[name](backend).version():
            raise ValueError(f"the peer {name} is not installed, or cannot run on {backend.device.name}")
    return [PEERS[name](backend) for name in names]
