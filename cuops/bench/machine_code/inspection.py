"""The figures of a whole call, from walks through some blocks of each launch, and the limits that they are held to."""

import dataclasses
import functools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cuops.backends import Launch
from cuops.bench.inputs import ArraySpec
from cuops.bench.machine_code import sass
from cuops.bench.machine_code.nvrtc import Target, compile_cubin
from cuops.bench.machine_code.traffic import Buffers, Traffic, traffic_of
from cuops.bench.machine_code.walk import walk_block
from cuops.bench.workload import TaskWorkload, Workload
from cuops.integers import ceil_divide
from cuops.kernels import Config, Kernel, Scratch
from cuops.layout import PHASES

# What an H200 needs to reach its bandwidth; an H100 needs 32 KiB.
MIN_BYTES_IN_FLIGHT = 48 << 10

_REGISTERS_PER_QUARTER = 16_384
_REGISTER_UNIT = 256
_RESERVED_SHARED_BYTES = 1024
# Where the walked blocks lie in a grid. The later ones are left out once so many instructions were followed.
_SAMPLES, _ENOUGH_STEPS = (0.5, 0.21, 0.83), 4000


@dataclass(frozen=True)
class Inspection:
    """The figures are for the rule's config. Those of one launch are of the main kernel's that moves the most."""

    workload: str
    config: Config
    blocks: int
    registers: int
    local_bytes: int  # the most of any launch
    load_bits: int
    store_bits: int
    instructions_per_element: float
    instructions_per_byte: float
    bytes_in_flight: int  # on a multiprocessor
    launches: int
    traffic: float  # bytes of sectors moved, for each byte needed
    is_lower_bound: bool  # because an earlier launch's results decide how often some loop runs
    uses_library: bool = False  # whose own launches are not counted


@dataclass(frozen=True)
class _Counted:
    launch: Launch
    instructions: float
    moved_bytes: float
    traffic: Traffic
    skips_loops: bool


@functools.lru_cache(256)
def _compiled(source: str, architecture: str) -> tuple[bytes, sass.MachineCode]:
    return (cubin := compile_cubin(source, architecture)), sass.read_cubin(cubin)


def inspect(workload: Workload, target: Target) -> tuple[Inspection, bytes]:
    """Return the figures and the main launch's cubin."""
    kernels, architecture = workload.kernels(), target.device.architecture
    by_kernel = [list(_count(kernel, workload, target)) for kernel in kernels]
    counted = [count for some in by_kernel for count in some]
    main = max(by_kernel[0], key=lambda count: count.moved_bytes)
    cubin, code = _compiled(main.launch.source, architecture)
    instructions, block_size = sum(count.instructions for count in counted), main.launch.block_size
    return Inspection(
        workload=workload.name,
        config=kernels[0].default_config(target.device),
        blocks=main.launch.grid_size,
        registers=code.registers,
        local_bytes=max(_compiled(count.launch.source, architecture)[1].local_bytes for count in counted),
        load_bits=main.traffic.load_bits,
        store_bits=main.traffic.store_bits,
        instructions_per_element=round(instructions / workload.elements, 2),
        instructions_per_byte=round(instructions / workload.bytes_moved, 2),
        bytes_in_flight=main.traffic.burst_bytes * resident_threads(code, block_size, target) // block_size,
        launches=len(counted),
        traffic=round(sum(count.moved_bytes for count in counted) / workload.bytes_moved, 2),
        is_lower_bound=any(count.skips_loops for count in counted),
        uses_library=any(one.library_call(one.default_config(target.device), target.device) for one in kernels),
    ), cubin


def _count(kernel: Kernel, workload: Workload, target: Target) -> Iterator[_Counted]:
    config = kernel.default_config(target.device)
    values = [_with_workloads_data(value, workload) for value in kernel.sample_values(np.random.default_rng(0))]
    workspace = kernel.workspace_bytes(config, target.device)
    buffers = Buffers(values if workspace is None else [*values, Scratch(workspace, 0, None)])
    for launch in kernel.launches(config, target.device):
        code = _compiled(launch.source, target.device.architecture)[1]
        record, walks = launch.record.pack(*buffers.arguments, launch.constants), []
        for fraction in _SAMPLES:
            walks.append(walk_block(code, record, int(fraction * launch.grid_size), launch.block_size, buffers.read))
            if sum(walk.steps for walk in walks) > _ENOUGH_STEPS:
                break
        seen = [traffic_of(walk.accesses, buffers, launch.grid_size) for walk in walks]
        # Blocks and views that read the same bytes find them in the cache.
        distinct = kernel.bytes_moved + 2 * (workspace or 0)
        yield _Counted(
            launch,
            launch.grid_size * statistics.fmean(walk.instructions for walk in walks),
            statistics.fmean(traffic.sector_bytes * distinct / max(traffic.used_bytes, distinct) for traffic in seen),
            max(seen, key=lambda traffic: traffic.used_bytes),
            any(walk.skips_loops for walk in walks),
        )


def _with_workloads_data(value: Scratch | bytes, workload: Workload) -> Scratch | bytes:
    """The workload's values in place of the kernel's usual ones, as sorted data or a small exponent change the way."""
    if isinstance(workload, TaskWorkload):
        return value
    if isinstance(value, bytes):
        numbers = [
            np.array(given, workload.dtype).tobytes() for given in workload.arguments if isinstance(given, float)
        ]
        return numbers[0] if [*map(len, numbers)] == [len(value)] else value
    if value.pattern is None:
        return value
    for spec in (argument for argument in workload.arguments if isinstance(argument, ArraySpec)):
        if spec.dtype == value.pattern.dtype and spec.values and abs(spec.buffer_bytes - value.size) <= PHASES:
            return dataclasses.replace(value, pattern=spec.values(spec, np.random.default_rng(0)).astype(spec.dtype))
    return value


def resident_threads(code: sass.MachineCode, block_size: int, target: Target) -> int:
    """Occupancy: each quarter of a multiprocessor hands out registers by whole warps."""
    warp_registers = ceil_divide(code.registers * 32, _REGISTER_UNIT) * _REGISTER_UNIT
    blocks = min(
        4 * (_REGISTERS_PER_QUARTER // warp_registers) * 32 // block_size,
        target.device.threads_per_multiprocessor // block_size,
        target.shared_bytes_per_multiprocessor // (code.shared_bytes + _RESERVED_SHARED_BYTES),
        target.blocks_per_multiprocessor,
    )
    return blocks * block_size


def shares_of_limits(workload: Workload, found: Inspection, target: Target) -> dict[str, float]:
    """Give each limit a ratio, which is over 1 if it is broken. All but the limit on spills apply to sm_90 alone."""
    limits = workload.limits
    shares = {"local memory": 1 + found.local_bytes / (4 * found.registers) if found.local_bytes else 0}
    if target.device.architecture != "sm_90" or not (limits.counts_instructions or limits.launches):
        return shares
    instructions = (
        (found.instructions_per_element, limits.instructions_per_element),
        (found.instructions_per_byte, limits.instructions_per_byte),
    )
    widths = ((limits.load_bits, found.load_bits), (limits.store_bits, found.store_bits))
    return shares | {
        "instructions": max((figure / most for figure, most in instructions if most), default=0),
        "access width": max((least / max(bits, 8) for least, bits in widths if least), default=0),
        # A call that reads only small arrays, as a lookup in a small table does, finds them in the cache.
        "bytes in flight": MIN_BYTES_IN_FLIGHT / found.bytes_in_flight if found.bytes_in_flight else 0,
        "blocks": target.device.multiprocessors / found.blocks,
        "traffic": found.traffic / limits.traffic if limits.traffic else 0,
        "launches": found.launches / limits.launches if limits.launches else 0,
    }


def misses(workload: Workload, found: Inspection, target: Target) -> list[str]:
    return [name for name, share in shares_of_limits(workload, found, target).items() if share > 1]
