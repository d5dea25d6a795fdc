"""ALS's exact solution for a few users, against a model's item factors."""

import numpy as np

from cuops.backends import Array, HostArray
from cuops.kernels.als import TaskCounts, piece_length, plan_tasks
from cuops.recsys import serving
from cuops.recsys.alignment import Baskets
from cuops.recsys.fitted import Fitted
from cuops.recsys.programs.als import ALS_STEP, AlsOptions
from cuops.runtime.arguments import host_array


def factors_of(baskets: Baskets, fitted: Fitted, regularization: float, alpha: float) -> Array:
    table, backend, count = fitted.item_factors, fitted.seen.backend, len(baskets.starts) - 1
    longest = piece_length("cholesky", table.shape[1])
    if count == 1 and baskets.items.size <= longest:
        tasks, counts = np.array([[0, 0, baskets.items.size]]), TaskCounts(1, 0, 0)
    else:
        tasks, counts = plan_tasks(baskets.starts, longest)
    entries = serving.padded(baskets.items, np.int32, backend), serving.padded(baskets.values, table.dtype, backend)
    inputs = (table, None, *entries, backend.to_device(tasks), regularization, alpha, fitted.gram())
    chosen = AlsOptions((count, len(table)), counts, "cholesky", 0, regularization > 0)
    factors, failures = ALS_STEP.call(chosen, *inputs)
    if (failed := backend.to_host(failures)).any():
        raise np.linalg.LinAlgError(
            f"the system of new user {failed.argmax()} is singular, or not finite; raise the regularization"
        )
    return factors


def shares_of_score(
    fitted: Fitted, user: int, item: int, regularization: float, alpha: float
) -> tuple[HostArray, HostArray]:
    """The user's positive items, and what each adds to that item's score (Hu, Koren and Volinsky, section 5)."""
    row = fitted.seen.host[user]
    rows = serving.rows_of(fitted.item_factors, np.append(row.indices, item), fitted.seen.backend)
    factors, extra = host_array(rows).astype(np.float64), alpha * np.abs(row.data, dtype=np.float64)
    seen, is_positive = factors[:-1], row.data > 0
    system = host_array(fitted.gram()) + (seen.T * extra) @ seen + regularization * np.eye(seen.shape[1])
    shares = (1 + extra) * (seen @ np.linalg.solve(system, factors[-1]))
    return row.indices[is_positive].astype(np.int64), shares[is_positive].astype(rows.dtype)
