"""The recommender tasks, on Gowalla if CUOPS_DATA_DIR holds it, and else on generated data of its size."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from cuops import recsys
from cuops.backends import HostArray
from cuops.backends.cuda import import_cupy
from cuops.bench import datasets
from cuops.bench.recsys_tasks import FACTORS, K, MatrixInputs, SetUp, limited_blas, model_of_implicit, task
from cuops.bench.row_workloads import assert_near, checked_rows
from cuops.bench.workload import Workload
from cuops.recsys.sampling import Triples

_ALPHA, _REGULARIZATION = 40.0, 100.0
# PyTorch scores as many users at a time as fit in cuops' default workspace.
_WORKSPACE = 256 << 20


def _als(inputs: MatrixInputs, solver: str = "cg") -> Callable[[], Any]:
    options: dict[str, Any] = {"regularization": _REGULARIZATION, "alpha": _ALPHA, "solver": solver}

    def epoch() -> Any:
        users = recsys.als_step(inputs.matrix, inputs.items, inputs.users, **options)
        recsys.als_step(inputs.matrix.T, users, inputs.items, **options)
        return users

    return epoch


def _als_of_implicit(inputs: MatrixInputs, solver: str = "cg") -> Callable[[], Any]:
    module, threads = importlib.import_module("implicit.cpu._als"), inputs.backend.device.multiprocessors
    solve = module.least_squares_cg if solver == "cg" else module.least_squares
    # Its confidence is the stored value, and on binary data ours is 1 + alpha.
    sides = [(own * (1 + _ALPHA)).astype(np.float32).tocsr() for own in (inputs.host, inputs.host.T)]

    def epoch() -> Any:
        users, items = (table.copy() for table in inputs.hosts)
        # As it asks: its own threads each call BLAS.
        with limited_blas(1):
            solve(sides[0], users, items, _REGULARIZATION, num_threads=threads)
            solve(sides[1], items, users, _REGULARIZATION, num_threads=threads)
        return users

    return epoch


def _check_als(inputs: MatrixInputs, users: HostArray) -> None:
    """Three steps come close to the exact solution."""
    items = inputs.hosts[1].astype(np.float64)
    gram = items.T @ items + _REGULARIZATION * np.eye(FACTORS)
    for row in checked_rows(len(users)):
        seen = items[inputs.host[row].indices]
        exact = np.linalg.solve(gram + _ALPHA * seen.T @ seen, (1 + _ALPHA) * seen.sum(0))
        if np.linalg.norm(users[row] - exact) > 0.1 * np.linalg.norm(exact):
            raise AssertionError("its factors are far from the exact solution")


def _top(inputs: MatrixInputs) -> Callable[[], Any]:
    return lambda: recsys.recommend(inputs.users, inputs.items, K, exclude=inputs.matrix)[1]


def _top_of_implicit(inputs: MatrixInputs) -> Callable[[], Any]:
    model = model_of_implicit(inputs)
    return lambda: model.recommend(np.arange(inputs.host.shape[0]), inputs.host, N=K)[1]


def _top_of_torch(inputs: MatrixInputs) -> Callable[[], Any]:
    torch, starts = importlib.import_module("torch"), inputs.host.indptr
    users, items = map(torch.from_dlpack, (inputs.users, inputs.items))
    rows, columns = (torch.as_tensor(own, dtype=torch.int64, device=users.device) for own in inputs.host.nonzero())
    chunk = _WORKSPACE // (4 * len(items))

    def top() -> Any:
        best = []
        for first in range(0, len(users), chunk):
            scores, seen = (
                users[first : first + chunk] @ items.T,
                slice(starts[first], starts[min(first + chunk, len(users))]),
            )
            scores[rows[seen] - first, columns[seen]] = -torch.inf
            best.append(torch.topk(scores, K)[0])
        return torch.cat(best)

    return top


def _check_top(inputs: MatrixInputs, scores: HostArray) -> None:
    rows = checked_rows(len(scores))
    exact = inputs.hosts[0][rows].astype(np.float64) @ inputs.hosts[1].T
    exact[inputs.host[rows].nonzero()] = -np.inf
    expected = -np.sort(-exact)[:, :K]
    assert_near(scores[rows][np.isfinite(expected)], expected[np.isfinite(expected)])


def _normalised(host: Any) -> Any:
    users, items = (scipy.sparse.diags(np.maximum(host.getnnz(axis), 1) ** -0.5) for axis in (1, 0))
    return (users @ host @ items).astype(np.float32).tocsr()


def _layer(inputs: MatrixInputs) -> Callable[[], Any]:
    return lambda: recsys.lightgcn_propagate(inputs.matrix, inputs.users, inputs.items)[0]


def _layer_of_library(inputs: MatrixInputs) -> Callable[[], Any]:
    """SciPy's product on a CPU, and cuSPARSE's on a GPU, on operands that already lie as it wants them."""
    matrix = _normalised(inputs.host)
    pull, push = (inputs.backend.sparse_to_device(own) for own in (matrix, matrix.T.tocsr()))
    lay = np.asarray if inputs.backend.gpu is None else import_cupy().asfortranarray
    users, items = lay(inputs.users), lay(inputs.items)
    return lambda: (pull @ items, push @ users)[0]


def _check_layer(inputs: MatrixInputs, users: HostArray) -> None:
    assert_near(users, _normalised(inputs.host).astype(np.float64) @ inputs.hosts[1])


def _pairs(inputs: MatrixInputs) -> Callable[[], Any]:
    users, items = map(inputs.backend.to_device, inputs.host.nonzero())
    return lambda: recsys.dot_score(inputs.users, inputs.items, users, items, check=False)


def _check_pairs(inputs: MatrixInputs, scores: HostArray) -> None:
    rows = checked_rows(len(scores))
    users, items = (table[ids[rows]] for table, ids in zip(inputs.hosts, inputs.host.nonzero(), strict=True))
    assert_near(scores[rows], (users.astype(np.float64) * items).sum(1))


def _negatives(inputs: MatrixInputs) -> Callable[[], Any]:
    users = inputs.backend.to_device(inputs.host.nonzero()[0])
    return lambda: recsys.sample_negatives(inputs.matrix, users, seed=0, check=False)


def _check_negatives(inputs: MatrixInputs, items: HostArray) -> None:
    if inputs.host[inputs.host.nonzero()[0], items[:, 0]].any():
        raise AssertionError("it drew an item that the user has seen")


def _epochs_of(model: Any) -> SetUp:
    def set_up(inputs: MatrixInputs) -> Callable[[], Any]:
        epochs = model.epochs(inputs.matrix)
        return lambda: next(epochs).loss

    return set_up


def _check_loss(inputs: MatrixInputs, loss: HostArray) -> None:
    if not 0 < loss < 0.7:
        raise AssertionError(f"the loss of its first epoch is {loss}, where it should start at log(2) and fall")


def _step_of(action: str) -> Callable[[MatrixInputs], Any]:
    def step(inputs: MatrixInputs) -> Any:
        triples = Triples(inputs.matrix, 0, "uniform", by_user=False)
        return triples.take(min(triples.pairs, 1 << 15), action, (inputs.users, inputs.items))

    return step


def workloads() -> Iterator[Workload]:
    yield task("als", "cg-epoch", _check_als, _als, {"implicit": _als_of_implicit}, seconds=5e-3)
    exact: dict[str, SetUp] = {"implicit": lambda inputs: _als_of_implicit(inputs, "cholesky")}
    yield task("als", "cholesky-epoch", _check_als, lambda inputs: _als(inputs, "cholesky"), exact)
    peers: dict[str, SetUp] = {"implicit": _top_of_implicit, "torch": _top_of_torch}
    yield task("recommend", "top-20", _check_top, _top, peers, speedups={"torch": 2})
    yield task(
        "propagate",
        "layer",
        _check_layer,
        _layer,
        dict.fromkeys(("numpy", "cupy"), _layer_of_library),
        speedups={"cupy": 1},
    )
    yield task("dot_score", "entries", _check_pairs, _pairs, {})
    yield task("sample_negatives", "entries", _check_negatives, _negatives, {})
    racing, half_a_billion = recsys.BPR(deterministic=False), datasets.GOWALLA_ENTRIES / 5e8
    yield task(
        "bpr",
        "racing-epoch",
        _check_loss,
        _epochs_of(racing),
        {},
        kernels_of=_step_of("racing"),
        seconds=half_a_billion,
    )
    yield task("bpr", "repeatable-epoch", _check_loss, _epochs_of(recsys.BPR()), {}, kernels_of=_step_of("repeatable"))
    yield task(
        "lightgcn",
        "epoch",
        _check_loss,
        _epochs_of(recsys.LightGCN()),
        {},
        kernels_of=_step_of("gradients"),
        seconds=1.0,
    )
