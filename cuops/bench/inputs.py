"""A workload's arrays: their layouts, and the values that fill them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cuops import layout
from cuops.backends import Array, Backend, HostArray
from cuops.dtypes import DType
from cuops.kernels.base import realistic_values

# Inputs repeat a pattern of so many values. It is a prime, so that rows differ.
PATTERN_LENGTH = 65_537

# A pattern draws the values that are repeated to fill an array.
Pattern: TypeAlias = Callable[["ArraySpec", np.random.Generator], HostArray]
# A call's arguments, and last its result.
Specs: TypeAlias = Sequence["ArraySpec | float"]


@dataclass(frozen=True)
class ArraySpec:
    """A view of a buffer of its own."""

    shape: layout.Shape
    dtype: DType
    steps: layout.Strides | None = None  # in elements, unless it is in C order with no gaps
    offset: int = 0  # in elements
    values: Pattern | None = None  # if not any values will do

    @property
    def strides(self) -> layout.Strides:
        return tuple(self.dtype.itemsize * step for step in self.steps or layout.dense_strides(self.shape, 1))

    @property
    def buffer_bytes(self) -> int:
        return self.offset * self.dtype.itemsize + layout.ArrayType(self.dtype, self.shape, self.strides).reach.stop

    def random_buffer(self, rng: np.random.Generator) -> HostArray:
        values = self.values(self, rng).astype(self.dtype) if self.values else realistic_values(self.dtype, rng)
        return np.resize(values.view(np.uint8), self.buffer_bytes)

    def view(self, backend: Backend, buffer: Array) -> Array:
        return backend.view(buffer, self.offset * self.dtype.itemsize, self.shape, self.strides, self.dtype)


def normal(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    """The values sum to 0, so that a long sum of them stays within float16."""
    half = rng.standard_normal(500_001)
    return np.concatenate([half, [0], -half])


def ids_below(limit: int) -> Pattern:
    return lambda spec, rng: rng.integers(0, limit, spec.shape)


def skewed_ids_below(limit: int) -> Pattern:
    """They follow Zipf's law, so that a tenth of them are 0."""
    return lambda spec, rng: (rng.zipf(1.1, spec.shape) - 1) % limit
