"""What a kernel family declares. The tuner, the benchmark and the inspector need nothing more."""

import dataclasses
import hashlib
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from cuops.backends import Array, Backend, CompileError, Device, HostArray, Launch, Launcher
from cuops.dtypes import BOOL, UINT8, DType
from cuops.layout import PHASES

# The knobs of cuops' kernels and schedules. Nothing checks them at run time, so a user's kernel may have others.
Knob: TypeAlias = (
    Literal["block_size", "line_width", "unroll", "blocks", "votes"]
    | Literal["library", "storing_instructions", "joins_reductions", "row_reductions", "kernel_instructions"]
    | Literal["kernel_arrays", "nested_pieces", "rim_instructions", "look_back"]
)
Config: TypeAlias = dict[Knob, int]
ConfigSpace: TypeAlias = dict[Knob, tuple[int, ...]]

# GCC unrolls a shorter line whole, and then vectorises only some functors. With g++ 12 and AVX2, lines of 8
# made a float16 add 1.2 times as fast, and a bfloat16 add 4 times as slow.
_SURELY_VECTORISED = 32


class TuningKey(NamedTuple):
    """Calls with the same key share a config."""

    family: str
    cost: str
    item_sizes: str
    layout: str
    size_bucket: int  # floor(log2(bytes moved))

    def __str__(self) -> str:
        return "/".join(map(str, self))


class LibraryCall(NamedTuple):
    """What the array library does after a kernel's first launch. Doing it twice must do no harm."""

    description: str
    run: Callable[[Backend, Sequence[int | bytes]], None]  # it takes the launches' values


@dataclasses.dataclass(frozen=True)
class Scratch:
    """A buffer to tune on, which stands for one of a kernel's arrays."""

    size: int  # in bytes
    offset: int  # of the address that the kernel gets
    pattern: HostArray | None  # repeated to fill an input; None for an output

    @classmethod
    def spanning(cls, reach: range, phase: int, pattern: HostArray | None) -> "Scratch":
        """A buffer for an array at `phase` that touches the bytes `reach`, counted from its first element."""
        offset = -reach.start + (phase + reach.start) % PHASES
        return cls(offset + reach.stop, offset, pattern)


def realistic_values(dtype: DType, rng: np.random.Generator) -> HostArray:
    """A pattern that takes no shortcut and no slow path as a divisor, an exponent or a logarithm's argument."""
    # A prime, so that it repeats in step with no row.
    count = 65_537
    if dtype == BOOL:
        return rng.integers(0, 2, count).astype(dtype)
    if dtype.kind in "iu":
        return rng.integers(1, 8, count).astype(dtype)
    return rng.uniform(0.5, 2, count).astype(dtype)


class Kernel(ABC):
    """A kernel for one problem: its types and layout are fixed, its device and config are not."""

    shape: tuple[int, ...]  # the extents that it works over, for `explain`
    bytes_moved: int  # the least memory traffic: each array's own elements, once
    generated_source: str = ""  # the text of a functor that no header has, such as a fused function's

    @classmethod
    def takes_problems_of(cls, other: type["Kernel"]) -> bool:
        """Compare the annotations of `problem` in their constructors. A class that has none is trusted."""
        ours, theirs = (inspect.get_annotations(kernel.__init__).get("problem") for kernel in (cls, other))
        return not (dataclasses.is_dataclass(ours) and dataclasses.is_dataclass(theirs)) or ours is theirs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"

    @abstractmethod
    def tuning_key(self, device: Device) -> TuningKey: ...

    @abstractmethod
    def config_space(self, device: Device) -> ConfigSpace:
        """The values that each knob may take."""

    @abstractmethod
    def fits(self, config: Config, device: Device) -> bool:
        """Whether a point of the config space can run this problem."""

    @abstractmethod
    def default_config(self, device: Device) -> Config:
        """The rule: a good, legal config from the device's properties alone."""

    @abstractmethod
    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        """The launches, in order. Each takes the same varying values, then the workspace's address if there is one."""

    @abstractmethod
    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        """Realistic stand-ins for the varying values."""

    def workspace_bytes(self, config: Config, device: Device) -> int | None:
        """The memory through which the launches talk to each other. None: they take no such argument."""
        return None

    def library_call(self, config: Config, device: Device) -> LibraryCall | None:
        """The work that this config, with its knob `library`, leaves to the array library."""
        return None

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        """Whether two configs left the same result in a scratch output. Override if rounding may differ."""
        return backend.same_bytes(expected, actual)

    def search_key(self, device: Device, shared: TuningKey | None = None) -> TuningKey:
        """The key that a search of this kernel is saved under: one for each fused function, and else the shared one."""
        key = shared or self.tuning_key(device)
        if not self.generated_source:
            return key
        return key._replace(cost=f"{key.cost}_{hashlib.sha256(self.generated_source.encode()).hexdigest()[:10]}")

    def key(self, family: str, cost: str, item_sizes: str, layout: str) -> TuningKey:
        return TuningKey(family, cost, item_sizes, layout, max(self.bytes_moved.bit_length() - 1, 0))

    def shrunk_to_fit(self, config: Config, device: Device) -> Config:
        """Lower the unroll, and then the line width, until the config fits."""
        space = self.config_space(device)
        for knob in ("unroll", "line_width"):
            while config[knob] > space[knob][0] and not self.fits(config, device):
                config[knob] = space[knob][space[knob].index(config[knob]) - 1]
        return config

    def is_legal(self, config: Mapping[Knob, object], device: Device) -> bool:
        """Whether a config from anywhere, such as a file, may be used."""
        space = self.config_space(device)
        known = {knob: value for knob, value in config.items() if type(value) is int and value in space.get(knob, ())}
        return len(known) == len(config) == len(space) and self.fits(known, device)

    def is_candidate(self, config: Config, device: Device) -> bool:
        """Whether the tuner may pick it. A winner serves every op and dtype of its key, not just the one timed."""
        least = min(self.default_config(device).get("line_width", 1), _SURELY_VECTORISED) if device.kind == "cpu" else 1
        return self.is_legal(config, device) and config.get("line_width", 1) >= least

    def legal_configs(self, device: Device) -> Iterator[Config]:
        space = self.config_space(device)
        configs = (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))
        return (config for config in configs if self.fits(config, device))

    def checked_launches(self, config: Config, device: Device) -> Sequence[Launch]:
        launches = self.launches(config, device)
        # CuPy would cut the number to 32 bits, and so leave blocks out.
        if (blocks := max((launch.grid_size for launch in launches), default=0)) > device.max_grid_size:
            raise CompileError(
                f"{self!r} needs {blocks} blocks, and {device.name} takes at most {device.max_grid_size}; "
                "split the arrays"
            )
        return launches

    def bind(self, config: Config, backend: Backend) -> Launcher:
        """Compile, and return a function that runs the kernel by itself. Each run allocates its own workspace."""
        device = backend.device
        launches, library = self.checked_launches(config, device), self.library_call(config, device)
        first, rest = (launches[:1], launches[1:]) if library else (launches, ())
        before, after, size = _launcher(first, backend), _launcher(rest, backend), self.workspace_bytes(config, device)
        allocate = backend.allocator((size,), UINT8, (0,)) if size else None

        def run(values: Sequence[int | bytes]) -> None:
            workspace = backend.keep_for_graph(allocate()) if allocate else None
            if size is not None:
                values = [*values, backend.address(workspace) if size else 0]
            before(values)
            if library:
                library.run(backend, values)
                after(values)

        return run


def _launcher(launches: Sequence[Launch], backend: Backend) -> Launcher:
    if not launches:
        return lambda values: None
    run = backend.launcher(launches)
    return lambda values: run(None, *[field for launch in launches for field in (*values, launch.constants)])
