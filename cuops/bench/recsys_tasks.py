"""What the recommender workloads share: their inputs, and how a contender is set up and checked."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuops.backends import Backend, get_backend
from cuops.bench import datasets
from cuops.bench.workload import TaskWorkload, Workload
from cuops.dtypes import FLOAT32
from cuops.kernels import Kernel
from cuops.recsys import Interactions
from cuops.runtime.arguments import host_array
from cuops.runtime.plan import first_plan

FACTORS, K = 64, 20


class MatrixInputs:
    """A matrix and random factors, on the host and on the device."""

    def __init__(self, matrix: Interactions, backend: Backend) -> None:
        rng = np.random.default_rng(0)
        self.host, self.backend, self.matrix = matrix.host, backend, matrix.to(backend.device.kind)
        self.hosts = [rng.standard_normal((count, FACTORS), np.float32) / 10 for count in matrix.shape]
        self.users, self.items = map(backend.to_device, self.hosts)


# Sets up for one contender, and returns what is timed.
SetUp = Callable[[MatrixInputs], Callable[[], Any]]


def limited_blas(threads: int) -> Any:
    return importlib.import_module("threadpoolctl").threadpool_limits(threads, "blas")


def model_of_implicit(inputs: MatrixInputs) -> Any:
    with limited_blas(1):
        model = importlib.import_module("implicit.cpu.als").AlternatingLeastSquares(
            FACTORS, num_threads=inputs.backend.device.multiprocessors
        )
    model.user_factors, model.item_factors = inputs.hosts
    return model


@dataclass(frozen=True)
class _SparseTask(TaskWorkload):
    """`rows` is the number of users. `function` takes the inputs, and `check` those and the result."""

    contenders: Mapping[str, SetUp] = field(default_factory=dict)
    check: Callable[..., None] = field(kw_only=True)

    @property
    def name(self) -> str:
        source = "gowalla" if self._is_gowalla else "generated"
        return f"{self.op} {self.layout} {source} {self.rows}x{FACTORS}"

    @property
    def elements(self) -> int:
        return self.rows * datasets.GOWALLA_ENTRIES // datasets.GOWALLA_SHAPE[0] * FACTORS

    @property
    def bytes_moved(self) -> int:
        """A row of factors for each entry, on each side."""
        return 2 * self.elements * self.dtype.itemsize

    def kernels(self) -> list[Kernel]:
        plan = first_plan(self.function, self._inputs(get_backend("cpu")))
        return [step.kernel for step in (plan, *plan.helpers) if step.kernel]

    def checked_call(self, contender: str, backend: Backend) -> Callable[[], object]:
        inputs = self._inputs(backend)
        call = self.contenders[contender](inputs)
        result = call()
        self.check(inputs, host_array(result.cpu() if contender == "torch" else result))
        return call

    @property
    def _is_gowalla(self) -> bool:
        return self.rows == datasets.GOWALLA_SHAPE[0] and datasets.find("gowalla") is not None

    def _inputs(self, backend: Backend) -> MatrixInputs:
        return MatrixInputs((self._is_gowalla and datasets.gowalla()) or datasets.like_gowalla(self.rows), backend)


def task(
    op: str, layout: str, check: Callable[..., None], ours: SetUp, peers: Mapping[str, SetUp], **more: Any
) -> Workload:
    function, contenders = more.pop("kernels_of", lambda inputs: ours(inputs)()), {"cuops": ours, **peers}
    fields = {"function": function, "check": check, "contenders": contenders, "peers": tuple(peers), **more}
    return _SparseTask.named(op, layout, FLOAT32, datasets.GOWALLA_SHAPE[0], **fields)
