"""Following one block through its machine code, to count what it runs and note where it reads and writes.

Integers are computed from the launch's real arguments, and most floats are left unknown. Where an unknown value
decides a branch, the walk takes the cheapest way that stores the most.
"""

import functools
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cuops.bench.machine_code.opcodes import MEANINGS, WARP, WORD, Lanes
from cuops.bench.machine_code.sass import INSTRUCTION_BYTES, Instruction, MachineCode

Mask: TypeAlias = NDArray[np.bool_]
# A memory takes addresses and the size of an access, and returns the words there, or None.
Memory: TypeAlias = Callable[[Lanes, int], Lanes | None]

_UNKNOWN = -1
# A walk of so many steps takes some seconds.
_MOST_STEPS = 300_000
_SHARED_WORDS = 1 << 14
_ADDRESS = re.compile(r"\[([^\]]*)\]$")
_REGISTER = re.compile(r"(U?R)(\d+)")
_WRITE_NOTHING = frozenset(["NOP", "BSSY", "BREAK", "WARPSYNC", "YIELD", "MEMBAR", "ERRBAR", "CCTL", "STL", "DEPBAR"])
_ACCESSES = frozenset(["LDG", "STG", "LD", "ST", "ATOMG", "RED", "REDG", "LDS", "STS", "ATOMS"])


class GlobalAccess(NamedTuple):
    is_store: bool
    size: int
    threads: Lanes
    addresses: Lanes  # negative where unknown
    burst: int  # loads of one burst have no store, barrier or turn of a loop between them


@dataclass
class Walk:
    instructions: int = 0  # 32 for each that a warp issues
    steps: int = 0
    accesses: list[GlobalAccess] = field(default_factory=list)
    skips_loops: bool = False  # because unknown values decide how often they run


def walk_block(code: MachineCode, record: bytes, block: int, block_size: int, memory: Memory) -> Walk:
    with np.errstate(all="ignore"):
        return _Block(code, record, block, block_size, memory).run()


def _is_predicate(operand: str) -> bool:
    return operand.lstrip("!U").startswith("P") and operand != "PR"


def _following(operand: str, count: int) -> list[str]:
    """The registers or constants that a wide value takes."""
    if found := _REGISTER.fullmatch(operand):
        return [f"{found[1]}{int(found[2]) + step}" for step in range(count)]
    return [f"{operand[:-1]}+{4 * step}]" if operand.startswith("c[") else operand for step in range(count)]


@functools.lru_cache(1 << 16)
def _results_and_sources(instruction: Instruction) -> tuple[Sequence[str], Sequence[str]]:
    name, modifiers, operands = instruction.plain_opcode, instruction.modifiers, list(instruction.operands)
    if name.endswith("SETP") or name == "PLOP3":
        return operands[:2], operands[2:]
    if name == "B2R":
        return operands, ()
    if name == "FCHK" or (name.startswith("VOTE") and _is_predicate(operands[0])):
        return (["RZ"] if name.startswith("VOTE") else []) + operands[:1], operands[1:]
    predicates = [operands.pop(0)] if _is_predicate(operands[0]) else []
    result, *sources = operands
    while len(sources) > 1 and _is_predicate(sources[0]):
        predicates.append(sources.pop(0))
    is_pair = name in ("CS2R", "DADD", "DMUL", "DFMA") or "WIDE" in modifiers or modifiers[:1] == ("F64",)
    width = 2 if is_pair else max(instruction.access_bytes // 4, 1) if name.startswith(("LD", "ATOM")) else 1
    if name in ("LDC", "CS2R"):
        sources = _following(sources[0], width)
    elif name == "IMAD" and ("WIDE" in modifiers or "HI" in modifiers):
        sources[2:3] = _following(sources[2], 2)
    return [*_following(result, width), *predicates], sources


class _Block:
    """Threads that are at the same instruction take it together, and the earliest ones go first."""

    def __init__(self, code: MachineCode, record: bytes, block: int, block_size: int, memory: Memory) -> None:
        self._code, self._memory, self._walk, self._burst = code, memory, Walk(), 0
        self._threads = np.arange(block_size, dtype=np.int64)
        self._unknown = self._same(_UNKNOWN)
        self._registers: defaultdict[str, Lanes] = defaultdict(lambda: self._unknown)
        self._fixed = {
            **dict.fromkeys(("RZ", "URZ", "SRZ", "SR_CgaCtaId"), self._same(0)),
            **dict.fromkeys(("PT", "UPT"), self._same(1)),
            "SR_TID.X": self._threads,
            "SR_CTAID.X": self._same(block),
            "SR_LANEID": self._threads % WARP,
            "SR_LTMASK": (1 << self._threads % WARP) - 1,
        }
        start = np.full((code.record_end - len(record)) // 4, _UNKNOWN)
        self._constants = np.concatenate([start, np.frombuffer(record, np.uint32), [_UNKNOWN]])
        self._shared = np.full(_SHARED_WORDS, _UNKNOWN)
        self._running: dict[int, Mask] = {0: self._threads >= 0}
        # These threads are at a barrier, or where the ways of a warp meet again.
        self._waiting: dict[int, Mask] = {}

    def run(self) -> Walk:
        instructions, walk = self._code.instructions, self._walk
        while (self._running or self._release()) and walk.steps < _MOST_STEPS:
            index = min(self._running)
            mask = self._running.pop(index)
            lanes, is_whole = WARP * int(mask.reshape(-1, WARP).any(1).sum()), bool(mask.all())
            while True:
                instruction = instructions[index]
                walk.steps, walk.instructions = walk.steps + 1, walk.instructions + lanes
                if instruction.opcode in ("BRA", "EXIT", "CALL", "RET", "BAR", "BSYNC"):
                    self._go_on(instruction, index, mask)
                    break
                self._execute(instruction, mask, is_whole)
                index += 1
                if index in self._running:
                    _join(self._running, index, mask)
                    break
        walk.skips_loops |= bool(self._running)
        return walk

    def _release(self) -> bool:
        if not self._waiting:
            return False
        instructions = self._code.instructions
        index = min(self._waiting, key=lambda at: (instructions[at].opcode == "BAR", at))
        mask = self._running[index + 1] = self._waiting.pop(index)
        if instructions[index].opcode == "BAR":
            self._burst += 1
            if "RED" in instructions[index].modifiers:
                votes = self._value(instructions[index].operands[-1])[mask]
                self._registers["barrier"] = self._same(1 if votes.max() > 0 else int(votes.min()))
        return True

    def _go_on(self, instruction: Instruction, index: int, mask: Mask) -> None:
        if instruction.opcode in ("BAR", "BSYNC"):
            _join(self._waiting, index, mask)
            return
        conditions = [
            self._value(operand) for operand in (instruction.guard, *instruction.operands) if _is_predicate(operand)
        ]
        taken = np.where(np.all(conditions, 0), np.min(conditions, 0), 0) if conditions else self._same(1)
        if (taken[mask] < 0).any():
            self._walk.skips_loops |= self._code.decides_a_loop(index)
            taken = np.where(taken < 0, self._code.is_better_taken(index), taken)
        _join(self._running, index + 1, mask & (taken == 0))
        mask = mask & (taken != 0)
        if instruction.opcode == "RET":
            homes = self._value(instruction.operands[0].split()[0])
            for home in np.unique(homes[mask & (homes >= 0)]):
                _join(self._running, int(home) // INSTRUCTION_BYTES, mask & (homes == home))
        elif instruction.opcode != "EXIT":
            self._burst += instruction.target <= index
            _join(self._running, instruction.target, mask)

    def _execute(self, instruction: Instruction, mask: Mask, is_whole: bool) -> None:
        name, is_doubtful = instruction.plain_opcode, None
        if name in _WRITE_NOTHING or not instruction.operands:
            return
        if instruction.guard:
            guard = self._value(instruction.guard)
            mask, is_whole, is_doubtful = mask & (guard != 0), False, guard < 0
            if not mask.any():
                return
        results, sources = _results_and_sources(instruction)
        if name in _ACCESSES:
            results = () if name.startswith(("ST", "RED")) else results
            values = self._access(instruction, mask)
        elif name in ("P2R", "R2P"):
            results, values = self._move_predicates(instruction)
        else:
            values = self._computed(instruction, sources, mask)
        for number, result in enumerate(results):
            value = values[number] if number < len(values) else self._unknown
            value = value if is_doubtful is None else np.where(is_doubtful, _UNKNOWN, value)
            self._registers[result] = value if is_whole else np.where(mask, value, self._registers[result])

    def _computed(self, instruction: Instruction, operands: Sequence[str], mask: Mask) -> Sequence[Lanes]:
        name, modifiers = instruction.plain_opcode, instruction.modifiers
        if name in ("SEL", "FSEL"):
            a, b, choice = (self._value(operand, name == "FSEL") for operand in operands)
            return [np.where(choice < 0, _UNKNOWN, np.where(choice, a, b))]
        if name == "B2R":
            return [self._unknown, self._registers["barrier"]]
        if name in ("VOTE", "VOTEU"):
            return self._vote(self._value(operands[0]), mask, "ALL" in modifiers)
        if name == "SHFL":
            value, lane = self._value(operands[0]), self._value(operands[1]) % WARP
            origins = {"BFLY": self._threads ^ lane, "IDX": self._threads // WARP * WARP + lane}
            return [value[origins[modifiers[0]]]] if modifiers[0] in origins else []
        if name not in MEANINGS:
            return []
        sources = [self._value(operand, name[0] in "FH" and name != "FLO") for operand in operands]
        least = functools.reduce(np.minimum, sources)
        if least.max() < 0:
            return []
        return [np.where(least < 0, _UNKNOWN, result & WORD) for result in MEANINGS[name](modifiers, sources)]

    def _vote(self, votes: Lanes, mask: Mask, wants_all: bool) -> Sequence[Lanes]:
        by_warp = np.where(mask, votes, 0).reshape(-1, WARP)
        ballot, present = ((bits << np.arange(WARP)).sum(1) for bits in (by_warp, mask.reshape(-1, WARP)))
        verdict = ballot == present if wants_all else ballot != 0
        return [np.where(by_warp.min(1) < 0, _UNKNOWN, value).repeat(WARP) for value in (ballot, verdict)]

    def _move_predicates(self, instruction: Instruction) -> tuple[Sequence[str], Sequence[Lanes]]:
        *_, word, chosen = instruction.operands
        bits, value = [bit for bit in range(7) if int(chosen, 16) >> bit & 1], self._value(word)
        if instruction.opcode == "R2P":
            return [f"P{bit}" for bit in bits], [np.where(value < 0, _UNKNOWN, value >> bit & 1) for bit in bits]
        for bit in bits:
            predicate = self._value(f"P{bit}")
            value = np.where((value | predicate) < 0, _UNKNOWN, value & ~(1 << bit) | predicate << bit)
        return instruction.operands[:1], [value]

    def _access(self, instruction: Instruction, mask: Mask) -> Sequence[Lanes]:
        name, size, threads = instruction.opcode, instruction.access_bytes, self._threads[mask]
        addresses = self._address(next(operand for operand in instruction.operands if operand.endswith("]")))[mask]
        if name.endswith("S"):
            words = self._access_shared(instruction, addresses, mask)
        else:
            is_store = not name.startswith("LD")
            self._burst += is_store
            self._walk.accesses.append(GlobalAccess(is_store, size, threads, addresses, self._burst))
            words = None if is_store or addresses.min() < 0 else self._memory(addresses, size)
        values = np.full((0 if words is None else words.shape[1], len(mask)), _UNKNOWN)
        values[:, mask] = 0 if words is None else words.T
        return list(values)

    def _access_shared(self, instruction: Instruction, addresses: Lanes, mask: Mask) -> Lanes | None:
        if addresses.min() < 0:
            return None
        size, shared = instruction.access_bytes, self._shared
        indices = (addresses[:, None] // 4 + np.arange(max(size // 4, 1))) % _SHARED_WORDS
        before = shared[indices] if size >= 4 else None
        if instruction.opcode == "STS":
            words = [self._value(register)[mask] for register in _following(instruction.operands[1], indices.shape[1])]
            shared[indices] = np.transpose(words) if size >= 4 else _UNKNOWN
        elif instruction.opcode == "ATOMS":
            assert before is not None
            terms = (self._same(1) if "INC" in instruction.modifiers else self._value(instruction.operands[2]))[mask]
            for turn, (index, term) in enumerate(zip(indices[:, 0].tolist(), terms.tolist(), strict=True)):
                before[turn] = old = shared[index]
                shared[index] = _UNKNOWN if min(old, term) < 0 else old + term & WORD
        return before

    def _address(self, operand: str) -> Lanes:
        found = _ADDRESS.search(operand)
        assert found
        total, least = self._same(0), self._same(0)
        for term in found[1].split("+"):
            name, _, form = term.partition(".")
            if name.lstrip("-")[0].isdigit():
                total = total + int(name, 0)
                continue
            words = [self._value(register) for register in _following(name, 2 if form == "64" else 1)]
            least = functools.reduce(np.minimum, words, least)
            total = total + sum(word << 32 * k for k, word in enumerate(words)) * int(form[1:] if "X" in form else 1)
        return np.where(least < 0, _UNKNOWN, total if ".64" in operand else total & WORD)

    def _value(self, operand: str, is_float: bool = False) -> Lanes:
        if operand in self._fixed:
            return self._fixed[operand]
        if operand in self._registers:
            return self._registers[operand]
        sign = operand[0]
        if operand.lstrip("-+")[0] in "0123456789IQ":
            return self._same(_immediate(operand))
        if sign in "!~-|":
            value = self._value(operand[1:].rstrip("|") if sign == "|" else operand[1:], is_float)
            negative = value ^ 1 << 31 if is_float else (1 << 32) - value
            changed = {"!": 1 - value, "~": value ^ WORD, "-": negative, "|": value & WORD >> 1}[sign]
            return np.where(value < 0, _UNKNOWN, changed)
        if operand.startswith("c[0x0]"):
            return self._constants[np.minimum(self._address(operand) // 4, len(self._constants) - 1)]
        register, _, part = operand.partition(".")
        if part in ("H0_H0", "H1_H1"):
            return self._value(register) >> 16 * int(part[1])
        return self._unknown

    def _same(self, number: int) -> Lanes:
        return np.full(len(self._threads), number, np.int64)


def _immediate(text: str) -> int:
    if "0x" in text:
        return int(text, 16) & WORD
    number = float(text.replace("QNAN", "nan"))
    return _UNKNOWN if 2**128 <= abs(number) < float("inf") else int(struct.unpack("I", struct.pack("f", number))[0])


def _join(groups: dict[int, Mask], index: int, mask: Mask) -> None:
    if mask.any():
        groups[index] = groups[index] | mask if index in groups else mask
