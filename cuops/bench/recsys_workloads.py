"""The recommender tasks, on Gowalla if CUOPS_DATA_DIR holds it, and else on generated data of its size."""

import functools
import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.sparse

from cuops import recsys
from cuops.backends import CallersArray, HostArray
from cuops.backends.cuda import import_cupy
from cuops.bench import datasets
from cuops.bench.checks import assert_near, checked_rows
from cuops.bench.recsys_tasks import (
    FACTORS,
    K,
    MatrixInputs,
    SetUp,
    Timed,
    assert_best,
    limited_blas,
    model_of_implicit,
    task,
)
from cuops.bench.workload import Workload
from cuops.recsys.model import Model
from cuops.recsys.programs.bpr import Action
from cuops.recsys.sampling import Triples
from cuops.recsys.scoring import DEFAULT_WORKSPACE

_ALPHA, _REGULARIZATION = 40.0, 100.0


def _als(inputs: MatrixInputs, solver: Literal["cg", "cholesky"] = "cg") -> Timed:
    step = functools.partial(recsys.als_step, regularization=_REGULARIZATION, alpha=_ALPHA, solver=solver)

    def epoch() -> CallersArray:
        users = step(inputs.matrix, inputs.items, inputs.users)
        step(inputs.matrix.T, users, inputs.items)
        return users

    return epoch


def _als_of_implicit(inputs: MatrixInputs, solver: str = "cg") -> Timed:
    module, threads = importlib.import_module("implicit.cpu._als"), inputs.backend.device.multiprocessors
    solve = module.least_squares_cg if solver == "cg" else module.least_squares
    # Its confidence is the stored value, and on binary data ours is 1 + alpha.
    sides = [(side * (1 + _ALPHA)).astype(np.float32).tocsr() for side in (inputs.host, inputs.host.T)]

    def epoch() -> CallersArray:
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


def _top(inputs: MatrixInputs) -> Timed:
    return lambda: recsys.recommend(inputs.users, inputs.items, K, exclude=inputs.matrix)[1]


def _top_of_implicit(inputs: MatrixInputs) -> Timed:
    model = model_of_implicit(inputs)
    return lambda: model.recommend(np.arange(inputs.host.shape[0]), inputs.host, N=K)[1]


def _top_of_torch(inputs: MatrixInputs) -> Timed:
    torch, starts = importlib.import_module("torch"), inputs.host.indptr
    users, items = map(torch.from_dlpack, (inputs.users, inputs.items))
    rows, columns = (torch.as_tensor(ids, dtype=torch.int64, device=users.device) for ids in inputs.host.nonzero())
    # It scores as many users at a time as fit in cuops' default workspace.
    chunk = DEFAULT_WORKSPACE // (4 * len(items))

    def top() -> CallersArray:
        best = []
        for first in range(0, len(users), chunk):
            scores = users[first : first + chunk] @ items.T
            seen = slice(starts[first], starts[min(first + chunk, len(users))])
            scores[rows[seen] - first, columns[seen]] = -torch.inf
            best.append(torch.topk(scores, K)[0])
        return torch.cat(best)

    return top


def _check_top(inputs: MatrixInputs, scores: HostArray) -> None:
    rows = checked_rows(len(scores))
    exact = inputs.hosts[0][rows].astype(np.float64) @ inputs.hosts[1].T
    exact[inputs.host[rows].nonzero()] = -np.inf
    assert_best(scores[rows], exact)


def _normalised(host: scipy.sparse.csr_matrix) -> scipy.sparse.csr_matrix:
    users, items = (scipy.sparse.diags(np.maximum(host.getnnz(axis), 1) ** -0.5) for axis in (1, 0))
    return (users @ host @ items).astype(np.float32).tocsr()


def _layer(inputs: MatrixInputs) -> Timed:
    return lambda: recsys.lightgcn_propagate(inputs.matrix, inputs.users, inputs.items)[0]


def _layer_of_library(inputs: MatrixInputs) -> Timed:
    """SciPy's product on a CPU, and cuSPARSE's on a GPU, on operands that already lie as it wants them."""
    matrix = _normalised(inputs.host)
    pull, push = map(inputs.backend.sparse_to_device, (matrix, matrix.T.tocsr()))
    lay = np.asarray if inputs.backend.gpu is None else import_cupy().asfortranarray
    users, items = lay(inputs.users), lay(inputs.items)
    return lambda: (pull @ items, push @ users)[0]


def _check_layer(inputs: MatrixInputs, users: HostArray) -> None:
    assert_near(users, _normalised(inputs.host).astype(np.float64) @ inputs.hosts[1])


def _pairs(inputs: MatrixInputs) -> Timed:
    users, items = map(inputs.backend.to_device, inputs.host.nonzero())
    return lambda: recsys.dot_score(inputs.users, inputs.items, users, items, check=False)


def _check_pairs(inputs: MatrixInputs, scores: HostArray) -> None:
    rows = checked_rows(len(scores))
    users, items = (table[ids[rows]] for table, ids in zip(inputs.hosts, inputs.host.nonzero(), strict=True))
    assert_near(scores[rows], (users.astype(np.float64) * items).sum(1))


def _negatives(inputs: MatrixInputs) -> Timed:
    users = inputs.backend.to_device(inputs.host.nonzero()[0])
    return lambda: recsys.sample_negatives(inputs.matrix, users, seed=0, check=False)


def _check_negatives(inputs: MatrixInputs, items: HostArray) -> None:
    if inputs.host[inputs.host.nonzero()[0], items[:, 0]].any():
        raise AssertionError("it drew an item that the user has seen")


def _check_loss(inputs: MatrixInputs, loss: HostArray) -> None:
    if not 0 < loss < 0.7:
        raise AssertionError(f"the loss of its first epoch is {loss}, where it should start at log(2) and fall")


def _training(op: str, layout: str, model: Model, action: Action, seconds: float | None = None) -> Workload:
    def epoch(inputs: MatrixInputs) -> Timed:
        epochs = model.epochs(inputs.matrix)
        return lambda: next(epochs).loss

    def step(inputs: MatrixInputs) -> Timed:
        triples = Triples(inputs.matrix, 0, "uniform", by_user=False)
        return lambda: triples.step(min(triples.pairs, 1 << 15), (inputs.users, inputs.items), action, 0.0, 0.0)

    return replace(task(op, layout, _check_loss, epoch, {}), planned=step, seconds=seconds)


def workloads() -> Iterator[Workload]:
    yield replace(task("als", "cg-epoch", _check_als, _als, {"implicit": _als_of_implicit}), seconds=5e-3)
    exact: dict[str, SetUp] = {"implicit": lambda inputs: _als_of_implicit(inputs, "cholesky")}
    yield task("als", "cholesky-epoch", _check_als, lambda inputs: _als(inputs, "cholesky"), exact)
    peers: dict[str, SetUp] = {"implicit": _top_of_implicit, "torch": _top_of_torch}
    yield replace(task("recommend", "top-20", _check_top, _top, peers), speedups={"torch": 2})
    peers = dict.fromkeys(("numpy", "cupy"), _layer_of_library)
    yield replace(task("propagate", "layer", _check_layer, _layer, peers), speedups={"cupy": 1})
    yield task("dot_score", "entries", _check_pairs, _pairs, {})
    yield task("sample_negatives", "entries", _check_negatives, _negatives, {})
    # The target is half a billion entries a second.
    yield _training("bpr", "racing-epoch", recsys.BPR(deterministic=False), "racing", datasets.GOWALLA_ENTRIES / 5e8)
    yield _training("bpr", "repeatable-epoch", recsys.BPR(), "repeatable")
    yield _training("lightgcn", "epoch", recsys.LightGCN(), "gradients", seconds=1.0)
