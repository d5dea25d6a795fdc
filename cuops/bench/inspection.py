"""What a workload's machine code says about its speed. Needs NVRTC, and no GPU."""

from dataclasses import dataclass

from cuops.bench import sass
from cuops.bench.nvrtc import Target, compile_cubin
from cuops.bench.workload import Workload
from cuops.kernels import Config

# What an H200 needs to reach its bandwidth; an H100 needs 32 KiB.
MIN_BYTES_IN_FLIGHT = 48 << 10

_REGISTERS_PER_QUARTER = 16_384
_REGISTER_UNIT = 256
_RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Inspection:
    """For the rule's config, on the path of a full block, or once round the loop that streams the data."""

    workload: str
    config: Config
    blocks: int
    registers: int
    local_bytes: int  # the most of any launch
    load_bits: int  # the narrowest load needed to bring in the arrays that are not broadcast
    store_bits: int
    instructions_per_element: float
    instructions_per_byte: float
    bytes_in_flight: int  # on a multiprocessor


def inspect(workload: Workload, target: Target) -> tuple[Inspection, bytes]:
    """Return the figures and the cubin."""
    kernel = workload.kernel()
    config = kernel.default_config(target.device)
    launch = max(kernel.launches(config, target.device), key=lambda launch: launch.effort)
    cubin = compile_cubin(launch.source, target.device.architecture)
    code, share = sass.read_cubin(cubin), kernel.thread_share(config)
    hot = sass.hot_code(code, share.loaded_bytes)
    path = sass.full_path(hot, share.loaded_bytes, stores=workload.limits.store_bits is not None)
    sources = {
        other.source
        for own in workload.kernels()
        for other in own.launches(own.default_config(target.device), target.device)
    }
    others = [
        sass.read_cubin(compile_cubin(source, target.device.architecture)) for source in sources - {launch.source}
    ]

    loads = sorted((step.access_bytes for step in path if step.opcode == "LDG"), reverse=True)
    needed = next((size for count, size in enumerate(loads, 1) if sum(loads[:count]) >= share.streamed_bytes), 0)
    first_store = next((index for index, step in enumerate(path) if step.opcode in ("STG", "BAR")), len(path))
    late = sum(step.access_bytes for step in path[first_store:] if step.opcode == "LDG") - share.later_bytes
    per_element = len(path) / share.elements
    return Inspection(
        workload=workload.name,
        config=config,
        blocks=launch.grid_size,
        registers=code.registers,
        local_bytes=max(own.local_bytes for own in (code, *others)),
        load_bits=8 * needed,
        store_bits=8 * min((step.access_bytes for step in path if step.opcode == "STG"), default=0),
        instructions_per_element=round(per_element, 2),
        instructions_per_byte=round(per_element * workload.elements / kernel.bytes_moved, 2),
        bytes_in_flight=max(share.streamed_bytes - max(late, 0), 0) * resident_threads(code, launch.block_size, target),
    ), cubin


def resident_threads(code: sass.MachineCode, block_size: int, target: Target) -> int:
    """Occupancy: each quarter of a multiprocessor hands out registers by whole warps."""
    warp_registers = -(-code.registers * 32 // _REGISTER_UNIT) * _REGISTER_UNIT
    blocks = min(
        4 * (_REGISTERS_PER_QUARTER // warp_registers) * 32 // block_size,
        target.threads_per_multiprocessor // block_size,
        target.shared_bytes_per_multiprocessor // (code.shared_bytes + _RESERVED_SHARED_BYTES),
        target.blocks_per_multiprocessor,
    )
    return blocks * block_size


def misses(workload: Workload, found: Inspection, target: Target) -> list[str]:
    """The limits that the figures break. All but spills concern workloads with a limit on instructions."""
    limits = workload.limits
    broken = {"local memory": found.local_bytes > 0}
    if (limits.instructions_per_element or limits.instructions_per_byte) and target.device.architecture == "sm_90":
        broken |= {
            "instructions": found.instructions_per_element > (limits.instructions_per_element or float("inf"))
            or found.instructions_per_byte > (limits.instructions_per_byte or float("inf")),
            "access width": found.load_bits < (limits.load_bits or 0) or found.store_bits < (limits.store_bits or 0),
            "bytes in flight": found.bytes_in_flight < MIN_BYTES_IN_FLIGHT,
            "blocks": found.blocks < target.device.multiprocessors,
        }
    return [name for name, is_broken in broken.items() if is_broken]
