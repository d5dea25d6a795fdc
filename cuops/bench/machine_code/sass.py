"""Reading a cubin: its resources, its instructions, and the ways through them."""

import functools
import importlib.util
import math
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

INSTALL_HINT = 'in a checkout of cuops, run pip install ".[inspect]"'

_LINE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@(!?U?P\w+)\s+)?([A-Z][\w.]*)\s*([^;]*);", re.MULTILINE)
# Subroutines are the slow paths of division and the like, so a way avoids them if it can.
_CALL_PENALTY = 10_000
INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Instruction:
    guard: str  # the predicate that it runs under, if any
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    @property
    def plain_opcode(self) -> str:
        """The opcode without the mark of an instruction on uniform registers."""
        return self.opcode.removeprefix("U")

    @property
    def access_bytes(self) -> int:
        sizes = {"128": 16, "256": 32, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}
        return next((sizes[modifier] for modifier in self.modifiers if modifier in sizes), 4)

    @property
    def target(self) -> int:
        """The index of the instruction that a branch goes to."""
        return int(self.operands[-1], 16) // INSTRUCTION_BYTES


@dataclass(frozen=True)
class MachineCode:
    registers: int
    local_bytes: int  # stack and local memory, spills included
    shared_bytes: int
    record_end: int  # in the bank of constants
    instructions: tuple[Instruction, ...]

    def is_better_taken(self, index: int) -> bool:
        """Whether a branch leads to the cheapest of the ways out that store the most."""
        return self._way_if_taken(index, self._ways_out) < self._ways_out[index + 1]

    def decides_a_loop(self, index: int) -> bool:
        """Whether a branch closes a loop, or goes past the end of one."""
        branch = self.instructions[index]
        end = max(branch.target, index + 1) if branch.opcode == "BRA" else index
        return any(
            later.opcode == "BRA" and later.target < at for at, later in enumerate(self.instructions[index:end], index)
        )

    @functools.cached_property
    def _ways_out(self) -> list[tuple[float, float]]:
        """For the best way on from each instruction, going only forward: minus the bytes stored, and the steps."""
        ways = [(math.inf, math.inf)] * (len(self.instructions) + 1)
        for index, instruction in reversed(list(enumerate(self.instructions))):
            way = ways[index + 1]
            if instruction.opcode in ("BRA", "EXIT", "RET", "CALL"):
                taken = self._way_if_taken(index, ways)
                way = min(way, taken) if instruction.guard or len(instruction.operands) > 1 else taken
            ways[index] = way[0] - instruction.access_bytes * (instruction.opcode == "STG"), way[1] + 1
        return ways

    def _way_if_taken(self, index: int, ways: list[tuple[float, float]]) -> tuple[float, float]:
        branch = self.instructions[index]
        if branch.opcode == "CALL":
            return ways[index + 1][0], ways[index + 1][1] + _CALL_PENALTY
        if branch.opcode != "BRA":
            return 0, 0
        return ways[branch.target] if branch.target > index else (math.inf, math.inf)


def find_tool(name: str) -> str | None:
    """A CUDA binary utility, from NVIDIA's wheels or the path."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


def read_cubin(cubin: bytes, *, disassemble: bool = True) -> MachineCode:
    """The cubin must hold one kernel. Without `disassemble`, only its resources are read."""
    cuobjdump, nvdisasm = find_tool("cuobjdump"), find_tool("nvdisasm")
    if not cuobjdump or not nvdisasm:
        raise RuntimeError(f"reading machine code needs cuobjdump and nvdisasm; {INSTALL_HINT}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        environment = {**os.environ, "PATH": os.pathsep.join([str(Path(nvdisasm).parent), os.environ.get("PATH", "")])}
        command = [cuobjdump, "-res-usage", *["-sass"] * disassemble, str(path)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"cuobjdump failed: {done.stderr.strip()}")
    return parse_listing(done.stdout)


def parse_listing(listing: str) -> MachineCode:
    usage = re.search(r"REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+).* CONSTANT\[0\]:(\d+)", listing)
    if not usage:
        raise RuntimeError("cuobjdump listed no kernel")
    registers, stack, shared, local, constants = map(int, usage.groups())
    instructions = []
    for guard, name, operands in _LINE.findall(listing.replace(".reuse", "")):
        opcode, *modifiers = name.split(".")
        split = tuple(filter(None, map(str.strip, operands.split(","))))
        instructions.append(Instruction(guard, opcode, tuple(modifiers), split))
    return MachineCode(registers, stack + local, shared, constants, tuple(instructions))
