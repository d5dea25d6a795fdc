"""What the recommender workloads share: their inputs, and how a contender is set up and checked."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cuops.backends import Backend, CallersArray, HostArray, get_backend
from cuops.bench import datasets
from cuops.bench.checks import assert_near
from cuops.bench.spellings import Library
from cuops.bench.workload import TaskWorkload
from cuops.dtypes import FLOAT32
from cuops.recsys import Interactions
from cuops.runtime.arguments import host_array

FACTORS, K = 64, 20


class MatrixInputs:
    """A matrix and random factors, on the host and on the device."""

    def __init__(self, matrix: Interactions, backend: Backend) -> None:
        rng = np.random.default_rng(0)
        self.host, self.backend, self.matrix = matrix.host, backend, matrix.to(backend.device.kind)
        self.hosts = [rng.standard_normal((count, FACTORS), np.float32) / 10 for count in matrix.shape]
        self.users, self.items = map(backend.to_device, self.hosts)


# What is timed. It returns what is checked.
Timed: TypeAlias = Callable[[], CallersArray]
# It sets up for one contender.
SetUp: TypeAlias = Callable[[MatrixInputs], Timed]
TaskCheck: TypeAlias = Callable[[MatrixInputs, HostArray], None]


def assert_best(scores: HostArray, exact: HostArray) -> None:
    """Compare the top scores with all exact ones, which are minus infinity for the items that are left out."""
    expected = -np.sort(-exact)[..., :K]
    is_item = np.isfinite(expected)
    assert_near(scores[..., : expected.shape[-1]][is_item], expected[is_item])


def limited_blas(threads: int) -> Library:
    return importlib.import_module("threadpoolctl").threadpool_limits(threads, "blas")


def model_of_implicit(inputs: MatrixInputs) -> Library:
    # The import loads SciPy's BLAS, and a limit holds only for libraries that are already loaded.
    als = importlib.import_module("implicit.cpu.als")
    with limited_blas(1):
        model = als.AlternatingLeastSquares(FACTORS, num_threads=inputs.backend.device.multiprocessors)
    model.user_factors, model.item_factors = inputs.hosts
    return model


@dataclass(frozen=True, kw_only=True)
class SparseTask(TaskWorkload):
    """`rows` is the number of users."""

    contenders: Mapping[str, SetUp]
    check_result: TaskCheck
    planned: SetUp  # the call whose first plan has the task's kernels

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

    def sample_call(self) -> Timed:
        inputs = self._inputs(get_backend("cpu"))
        return lambda: self.planned(inputs)()

    def checked_call(self, contender: str, backend: Backend) -> Callable[[], object]:
        inputs = self._inputs(backend)
        call = self.contenders[contender](inputs)
        result = call()
        self.check_result(inputs, host_array(result.cpu() if contender == "torch" else result))
        return call

    @property
    def _is_gowalla(self) -> bool:
        return self.rows == datasets.GOWALLA_SHAPE[0] and datasets.find("gowalla") is not None

    def _inputs(self, backend: Backend) -> MatrixInputs:
        return MatrixInputs((self._is_gowalla and datasets.gowalla()) or datasets.like_gowalla(self.rows), backend)


def task(op: str, layout: str, check: TaskCheck, ours: SetUp, peers: Mapping[str, SetUp]) -> SparseTask:
    rows, set_ups = datasets.GOWALLA_SHAPE[0], {"cuops": ours, **peers}
    return SparseTask(op, layout, FLOAT32, rows, peers=(*peers,), contenders=set_ups, check_result=check, planned=ours)
