"""The buffers that candidates run on. The caller's arrays are never touched."""

import functools

import numpy as np

from cuops.autotune.timing import Timer, rotations
from cuops.backends import Backend, Launcher
from cuops.kernels import Config, Kernel, Scratch

# Not 0, which many wrong kernels would write as well.
_POISON = np.uint8(0xA5)


class Testbed:
    """Checks and times configs of one kernel, against the output of `reference`."""

    def __init__(self, kernel: Kernel, backend: Backend, reference: Config) -> None:
        self._kernel, self._backend = kernel, backend
        samples = kernel.sample_values(np.random.default_rng(0))
        buffers = {slot: sample for slot, sample in enumerate(samples) if isinstance(sample, Scratch)}
        hosts = {slot: _filled(sample) for slot, sample in buffers.items()}
        footprint = sum(sample.size for sample in buffers.values())
        self._arrays = [
            {slot: backend.to_device(host) for slot, host in hosts.items()}
            for _ in range(rotations(footprint, backend.device))
        ]
        self._values = [
            [
                backend.address(arrays[slot]) + s.offset if isinstance(s, Scratch) else s
                for slot, s in enumerate(samples)
            ]
            for arrays in self._arrays
        ]
        self._poison = {slot: backend.to_device(hosts[slot]) for slot, s in buffers.items() if s.pattern is None}
        self._expected = {slot: backend.to_device(hosts[slot]) for slot in self._poison}
        self._run_once(kernel.bind(reference, backend))
        for slot, expected in self._expected.items():
            backend.copy_bytes(expected, self._arrays[0][slot])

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

    def _run_once(self, launcher: Launcher) -> None:
        for slot, poison in self._poison.items():
            self._backend.copy_bytes(self._arrays[0][slot], poison)
        launcher(self._values[0])


def _filled(sample: Scratch) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    if sample.pattern is None:
        return np.full(sample.size, _POISON)
    # Elements must start where the kernel's pointer does.
    return np.resize(np.roll(sample.pattern.view(np.uint8), sample.offset), sample.size)
