"""A training step of the model in examples/two_tower.py, at a larger size, with `cuops.torch` and without."""

import importlib
import importlib.util
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cuops.backends import Array, Backend, CallersArray
from cuops.bench.peers import Torch, TorchCompile
from cuops.bench.spellings import ONLY_TORCH
from cuops.bench.workload import TaskWorkload, Workload
from cuops.dtypes import FLOAT32
from cuops.functions import reductions

_WIDTH, _BATCH, _HISTORY, _IDS_PER_ROW = 64, 4096, 20, 10


def _in_batch_loss(users: Array, items: Array) -> CallersArray:
    return (reductions.logsumexp(users @ items.T, axis=1) - (users * items).sum(1)).mean()


@dataclass(frozen=True)
class _TwoTowers(TaskWorkload):
    """`rows` is the size of a batch."""

    @property
    def name(self) -> str:
        return f"{self.op} {self.layout} {self.rows}x{_WIDTH}"

    @property
    def elements(self) -> int:
        return self.rows * self.rows

    @property
    def bytes_moved(self) -> int:
        """Only the scores count, which are written, read twice, and have a gradient."""
        return 4 * self.elements * self.dtype.itemsize

    def sample_call(self) -> Callable[[], object]:
        scores = np.empty((self.rows, self.rows), self.dtype)
        return lambda: reductions.logsumexp(scores, axis=1)

    def runs_on(self, backend: Backend) -> bool:
        return Torch(backend).version() is not None

    def checked_call(self, contender: str, backend: Backend) -> Callable[[], object]:
        step, reference = (self._step(name, backend.device.kind) for name in (contender, Torch.name))
        found, expected = ([call().item() for _ in range(2)] for call in (step, reference))
        if not all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(found, expected, strict=True)):
            raise AssertionError(f"its first losses are {found}, and PyTorch's {expected}")
        return step

    def _step(self, contender: str, device: str) -> Callable[[], CallersArray]:
        torch, ids = importlib.import_module("torch"), _IDS_PER_ROW * self.rows
        nn = importlib.import_module("cuops.torch.nn") if contender == "cuops" else torch.nn
        torch.manual_seed(0)
        tables = nn.Embedding(ids, _WIDTH), nn.EmbeddingBag(ids, _WIDTH), nn.Embedding(ids, _WIDTH)
        layers = nn.LayerNorm(_WIDTH), torch.nn.Linear(_WIDTH, _WIDTH), nn.RMSNorm(_WIDTH)
        model = torch.nn.ModuleList([*tables, *layers]).to(device)
        batch = [torch.randint(ids, (self.rows, *more)).to(device) for more in ((), (_HISTORY,), ())]
        target, optimizer = torch.arange(self.rows, device=device), torch.optim.SGD(model.parameters(), lr=1)

        def cross_entropy(users: CallersArray, items: CallersArray) -> CallersArray:
            return torch.nn.functional.cross_entropy(users @ items.T, target)

        is_ours = contender == "cuops"
        criterion = importlib.import_module("cuops.torch").function(_in_batch_loss) if is_ours else cross_entropy

        def loss_of() -> CallersArray:
            user, history, item = (table(indices) for table, indices in zip(tables, batch, strict=True))
            return criterion(layers[1](layers[0](user + history)), layers[2](item) / _WIDTH**0.5)

        forward = torch.compile(loss_of) if contender == TorchCompile.name else loss_of

        def step() -> CallersArray:
            optimizer.zero_grad()
            (loss := forward()).backward()
            optimizer.step()
            return loss

        return step


def workloads() -> Iterator[Workload]:
    yield _TwoTowers("two_towers", "step", FLOAT32, _BATCH, peers=ONLY_TORCH)
