"""Scratch arguments for a graph. They are spread from samples of real ones, so indices stay in range and in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cuops import dtypes
from cuops.backends import Array, Backend, CallersArray, HostArray
from cuops.layout import PHASES, ArrayType
from cuops.runtime.arguments import is_array
from cuops.runtime.overlap import Alias, homes_of

# Samples are held until the block ends. Indices and masks get more, as their pattern decides the time.
_MOST_FLOATS, _MOST_OTHERS = 1 << 14, 1 << 20


class Sample(NamedTuple):
    """Every so many elements along each axis of an array."""

    elements: HostArray
    steps: tuple[int, ...]


def sampled(argument: CallersArray, backend: Backend) -> object:
    """A number stands for itself."""
    if not is_array(argument):
        return argument
    most = _MOST_FLOATS if dtypes.kind_of(argument.dtype) in "fc" else _MOST_OTHERS
    steps = np.ones(argument.ndim, int)
    while (extents := -(-np.array(argument.shape, int) // steps)).prod() > most:
        steps[extents.argmax()] *= 2
    part = argument[(*(slice(None, None, int(step)) for step in steps), ...)]
    return Sample(np.array(backend.to_host(part)), tuple(map(int, steps)))


class ScratchArguments:
    """`values` has an array or a number for each sample. Arrays lie, and overlap each other, as the real ones did."""

    def __init__(
        self, types: Sequence[ArrayType], samples: Sequence[object], aliases: Sequence[Alias], backend: Backend
    ) -> None:
        self.values, self._backend = list(samples), backend
        self._buffers: dict[int, tuple[Array, Array]] = {}  # of each slot: its memory, and that as it was at first
        homes = homes_of(range(len(types)), aliases)
        arrays = {slot: sample for slot, sample in enumerate(samples) if isinstance(sample, Sample)}
        for home in {homes[slot][0] for slot in arrays}:
            offsets = {slot: homes[slot][1] for slot in arrays if homes[slot][0] == home}
            start = -min(offset + types[slot].reach.start for slot, offset in offsets.items())
            start += (types[home].phase - start) % PHASES
            end = start + max(offset + types[slot].reach.stop for slot, offset in offsets.items())
            host = np.zeros(end, np.uint8)
            for slot, offset in offsets.items():
                kind, (elements, steps) = types[slot], arrays[slot]
                for axis, step in enumerate(steps):
                    elements = elements.take(np.arange(kind.shape[axis]) // step, axis) if step > 1 else elements
                np.ndarray(kind.shape, kind.dtype, host, start + offset, kind.steps)[...] = elements
            buffer = backend.to_device(host)
            self._buffers.update(dict.fromkeys(offsets, (buffer, backend.to_device(host))))
            for slot, offset in offsets.items():
                kind = types[slot]
                self.values[slot] = backend.view(buffer, start + offset, kind.shape, kind.steps, kind.dtype)

    def restore(self, slots: Sequence[int]) -> None:
        for slot in slots:
            self._backend.copy_bytes(*self._buffers[slot])
