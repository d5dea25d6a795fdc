"""What the recommender functions check before they reach an op."""

from cuops.backends import Array
from cuops.dtypes import DType
from cuops.recsys.interactions import Interactions
from cuops.recsys.programs.factors import factor_dtype, require_rows
from cuops.runtime import options
from cuops.runtime.arguments import common_backend, describe


def check_tables(interactions: Interactions | None, *, takes_halves: bool = False, **tables: Array | None) -> DType:
    """Check tables of factors, whose names begin with "user" or "item", and return the dtype to work in."""
    values = [describe(name, table, 0) for name, table in tables.items() if table is not None]
    dtype, backend = factor_dtype(*values, takes_halves=takes_halves), common_backend(values)
    if interactions is not None:
        if interactions.gpu != backend.gpu:
            raise TypeError(
                f"the interactions are on {_device_name(interactions.gpu)} but {values[0].name} is on "
                f"{_device_name(backend.gpu)}; move one, as cuops never does"
            )
        for value in values:
            is_item = value.name.startswith("item")
            require_rows(value, interactions.shape[is_item], "items" if is_item else "users")
    return dtype


def checked_seed(seed: object) -> int:
    if (number := options.at_least(seed, 0, "seed")) >= 2**64:
        raise ValueError(f"seed must be below 2**64, not {seed}")
    return number


def _device_name(gpu: int | None) -> str:
    return "the CPU" if gpu is None else f"GPU {gpu}"
