"""Moving test data to and from the device under test."""

from dataclasses import dataclass

import numpy as np

from cuops.backends import Backend


@dataclass(frozen=True)
class DeviceUnderTest:
    name: str
    backend: Backend

    @property
    def flushes(self):
        """Whether float32 arithmetic flushes subnormals."""
        return self.name != "cpu"

    def array(self, values, dtype=None):
        return self.backend.to_device(np.asarray(values, dtype))

    def host(self, array):
        assert isinstance(array, np.ndarray) == (self.name == "cpu"), "the result is on another device than its inputs"
        return self.backend.to_host(array)

    def empty(self, shape, dtype):
        return self.backend.allocator(shape, np.dtype(dtype), range(len(shape)))()

    def mirror(self, view):
        """A copy of a NumPy view's whole buffer, viewed in the same way."""
        base = view if view.base is None else view.base
        raw = self.array(base.reshape(-1).view(np.uint8))
        return self.backend.view(raw, view.ctypes.data - base.ctypes.data, view.shape, view.strides, view.dtype)

    def call(self, function, *arguments, **options):
        """Call with host arrays, and get host arrays."""

        def moved(value):
            return self.array(value) if isinstance(value, np.ndarray) else value

        result = function(*map(moved, arguments), **{name: moved(value) for name, value in options.items()})
        return tuple(map(self.host, result)) if isinstance(result, tuple) else self.host(result)

    def in_body_and_tail(self, function, *arrays, **options):
        """Yield the result for 1-d host arrays twice: computed in whole lines, then element by element."""
        count = len(arrays[0])
        # Under the rule, a small call's blocks take a divisor of this many elements, and no fewer than `short`.
        block, short = 2048, 31 if self.name == "cpu" else 127
        yield self.call(function, *(np.resize(array, -(-count // block) * block) for array in arrays), **options)[
            :count
        ]
        pieces = ([array[start : start + short] for array in arrays] for start in range(0, count, short))
        # A single element would take another kernel.
        padded = ((len(piece[0]), [np.resize(array, short) for array in piece]) for piece in pieces)
        yield np.concatenate([self.call(function, *piece, **options)[:length] for length, piece in padded])
