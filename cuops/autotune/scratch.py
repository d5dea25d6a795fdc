"""The buffers that candidates run on. The caller's arrays are never touched."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cuops.autotune.candidates import Candidates
from cuops.autotune.timing import Timer, rotations
from cuops.backends import Array, Backend, Launch, Launcher
from cuops.dtypes import UINT8
from cuops.kernels import Config, Kernel, Scratch

# Not 0, which many wrong kernels would write as well.
_POISON = np.full(1 << 16, 0xA5, np.uint8)


class Testbed:
    """Checks and times configs of one kernel, against the output of `reference`."""

    def __init__(self, kernel: Kernel, backend: Backend, reference: Config, others: Sequence[Kernel] = ()) -> None:
        self._kernel, self._backend, self._others = kernel, backend, others
        self._samples = kernel.sample_values(np.random.default_rng(0))
        buffers = {slot: sample for slot, sample in enumerate(self._samples) if isinstance(sample, Scratch)}
        self._arrays: list[dict[int, Array]] = []
        self._values: list[list[int | bytes]] = []
        self._add_buffers()
        self._poison = {slot: _filled(s, backend) for slot, s in buffers.items() if s.pattern is None}
        self._expected = {slot: _filled(buffers[slot], backend) for slot in self._poison}
        launcher = kernel.bind(reference, backend)
        self._run_once(launcher)
        for slot, expected in self._expected.items():
            backend.copy_bytes(expected, self._arrays[0][slot])
        seconds = backend.timer([functools.partial(launcher, self._values[0])])()
        for _ in range(1, rotations(sum(sample.size for sample in buffers.values()), backend.device, seconds)):
            self._add_buffers()

    @functools.cached_property
    def candidates(self) -> Candidates:
        return Candidates.of_kernel(self._kernel, self._backend.device, self._others)

    def launches(self, config: Config) -> Sequence[Launch]:
        return self._kernel.launches(config, self._backend.device)

    def is_right(self, config: Config) -> bool:
        self._run_once(self._kernel.bind(config, self._backend))
        outputs = self._arrays[0]
        return all(
            self._kernel.outputs_agree(want, outputs[slot], self._backend) for slot, want in self._expected.items()
        )

    def timer(self, config: Config) -> Timer:
        """Valid while this testbed lives."""
        launcher = self._kernel.bind(config, self._backend)
        return self._backend.timer([functools.partial(launcher, values) for values in self._values])

    def _add_buffers(self) -> None:
        backend, samples = self._backend, list(enumerate(self._samples))
        arrays = {slot: _filled(sample, backend) for slot, sample in samples if isinstance(sample, Scratch)}
        self._arrays.append(arrays)
        self._values.append(
            [backend.address(arrays[n]) + s.offset if isinstance(s, Scratch) else s for n, s in samples]
        )

    def _run_once(self, launcher: Launcher) -> None:
        for slot, poison in self._poison.items():
            self._backend.copy_bytes(self._arrays[0][slot], poison)
        launcher(self._values[0])


def _filled(sample: Scratch, backend: Backend) -> Array:
    # Elements must start where the kernel's pointer does.
    pattern = _POISON if sample.pattern is None else np.roll(sample.pattern.view(np.uint8), sample.offset)
    return repeated(pattern, sample.size, backend)


def repeated(pattern: NDArray[np.uint8], size: int, backend: Backend) -> Array:
    """`size` bytes of a pattern, over and over. It is doubled on the device, which the host would be slow to fill."""
    buffer, done = backend.allocator((size,), UINT8, (0,))(), min(pattern.size, size)
    if size:
        backend.copy_bytes(buffer[:done], backend.to_device(pattern[:done]))
    while done < size:
        count = min(done, size - done)
        backend.copy_bytes(buffer[done : done + count], buffer[:count])
        done += count
    return buffer
