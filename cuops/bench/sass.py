"""Reading a cubin: its resources, and the instructions that a thread of a full block runs."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

INSTALL_HINT = 'in a checkout of cuops, run pip install ".[inspect]"'

_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([A-Z][\w.]*)\s*([^;]*);", re.MULTILINE)
# Subroutines are the slow paths of division and the like, so a path avoids them if it can.
_CALL_PENALTY = 10_000


@dataclass(frozen=True)
class Instruction:
    address: int
    is_conditional: bool
    opcode: str
    modifiers: tuple[str, ...]
    operands: str

    @property
    def access_bytes(self) -> int:
        sizes = {"128": 16, "256": 32, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}
        return next((sizes[modifier] for modifier in self.modifiers if modifier in sizes), 4)


@dataclass(frozen=True)
class MachineCode:
    registers: int
    local_bytes: int  # stack and local memory, spills included
    shared_bytes: int
    instructions: tuple[Instruction, ...]


def find_tool(name: str) -> str | None:
    """A CUDA binary utility, from NVIDIA's wheels or the path."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


def read_cubin(cubin: bytes) -> MachineCode:
    """The cubin must hold one kernel."""
    cuobjdump, nvdisasm = find_tool("cuobjdump"), find_tool("nvdisasm")
    if not cuobjdump or not nvdisasm:
        raise RuntimeError(f"reading machine code needs cuobjdump and nvdisasm; {INSTALL_HINT}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        environment = {**os.environ, "PATH": os.pathsep.join([str(Path(nvdisasm).parent), os.environ.get("PATH", "")])}
        command = [cuobjdump, "-res-usage", "-sass", str(path)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"cuobjdump failed: {done.stderr.strip()}")
    return parse_listing(done.stdout)


def parse_listing(listing: str) -> MachineCode:
    usage = re.search(r"REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)", listing)
    if not usage:
        raise RuntimeError("cuobjdump listed no kernel")
    registers, stack, shared, local = map(int, usage.groups())
    instructions = []
    for address, predicate, name, operands in _LINE.findall(listing):
        opcode, *modifiers = name.split(".")
        # A branch can also take its predicate as an operand.
        conditional = bool(predicate) or (opcode == "BRA" and "," in operands)
        instructions.append(Instruction(int(address, 16), conditional, opcode, tuple(modifiers), operands))
    return MachineCode(registers, stack + local, shared, tuple(instructions))


def _target_of(branch: Instruction) -> int:
    return int(branch.operands.split(",")[-1], 16)


def _loops(instructions: Sequence[Instruction]) -> list[list[Instruction]]:
    ends = (end for end in instructions if end.opcode == "BRA" and _target_of(end) < end.address)
    return [[step for step in instructions if _target_of(end) <= step.address <= end.address] for end in ends]


def hot_code(code: MachineCode, loaded_bytes: int) -> Sequence[Instruction]:
    """The shortest loop whose widest loads bring in at least `loaded_bytes`, or else the whole kernel."""
    widest = max((step.access_bytes for step in code.instructions if step.opcode == "LDG"), default=0)

    def loaded(loop: Sequence[Instruction]) -> int:
        return sum(widest for step in loop if step.opcode == "LDG" and step.access_bytes == widest)

    loading = (loop for loop in _loops(code.instructions) if loaded(loop) >= max(loaded_bytes, 1))
    return min(loading, key=len, default=code.instructions)


def full_path(instructions: Sequence[Instruction], loaded_bytes: int, *, stores: bool = True) -> list[Instruction]:
    """The way of a thread that has all its work to do, and loads at least `loaded_bytes`.

    With `stores`, it is the shortest way that stores the most: where data decides a branch, the cheaper
    side. Without, nothing marks the work, so it is the longest way that keeps out of inner loops.
    """
    inner = (loop for loop in _loops(instructions) if len(loop) < len(instructions) and not stores)
    avoided = {step for loop in inner for step in loop} | {step for step in instructions if step.opcode == "CALL"}
    position = {instruction.address: index for index, instruction in enumerate(instructions)}
    # For each instruction still ahead: by (bytes stored, bytes loaded), the cheapest way there.
    Way = tuple[int, tuple[int, ...]]
    ways: dict[int, dict[tuple[int, int], Way]] = {0: {(0, 0): (0, ())}}
    finished = len(instructions)
    for index, instruction in enumerate(instructions):
        opcode = instruction.opcode
        successors = [index + 1] if instruction.is_conditional or opcode not in ("BRA", "EXIT", "RET") else []
        if opcode == "EXIT" or index == finished - 1:
            successors.append(finished)
        elif opcode == "BRA":
            successors.append(position.get(_target_of(instruction), index))
        for (stored, loaded), (cost, path) in ways.pop(index, {}).items():
            state = (
                stored + instruction.access_bytes * (stores and opcode in ("STG", "STS")),
                min(loaded + instruction.access_bytes * (opcode == "LDG"), loaded_bytes),
            )
            way = (cost + (_CALL_PENALTY if instruction in avoided else 1 if stores else -1), (*path, index))
            for successor in successors:
                if successor > index:
                    known = ways.setdefault(successor, {})
                    known[state] = min(way, known.get(state, way))
    _, path = ways[finished][max(ways[finished])]
    return [instructions[index] for index in path]
