"""The few lines of source that instantiate a template, and the argument record that goes with them."""

import functools
import hashlib
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cuops.backends import Device, Launch
from cuops.paths import CUDA_SOURCES

_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)

# A slot of a record holds an address, or a scalar of any dtype.
SLOT_BYTES = 16
# The bytes of arguments that a launch may have with any driver.
RECORD_BYTES = 4096


def map_record_bytes(operands: int, rank: int, index_bytes: int = 8) -> int:
    """The most that a map, a reduction or a scatter over `rank` axes needs."""
    # An operand has a slot, and a step for each axis and each side of a tile. Extents and counts take the rest.
    return 256 + 56 * rank + operands * (SLOT_BYTES + index_bytes * (rank + 2))


def most_operands(rank: int) -> int:
    """How many arrays and numbers such a kernel can surely take."""
    fixed = map_record_bytes(0, rank)
    return (RECORD_BYTES - fixed) // (map_record_bytes(1, rank) - fixed)


class Grid(NamedTuple):
    blocks: int
    block_size: int

    def fits(self, device: Device) -> bool:
        return self.blocks <= device.max_grid_size and self.block_size <= device.max_block_size


@dataclass(frozen=True)
class _Instance(Launch):
    """A launch with the parts of its source, which another kernel can embed."""

    headers: Sequence[str] = field(default=(), compare=False)
    definitions: str = field(default="", compare=False)
    fields: Sequence[tuple[str, str, int]] = field(default=(), compare=False)


@functools.cache
def _digest(header: str) -> str:
    """A hash of a header and of all that it includes."""
    text = (CUDA_SOURCES / header).read_text(encoding="utf-8")
    return hashlib.sha256("".join([text, *map(_digest, _INCLUDE.findall(text))]).encode()).hexdigest()[:16]


class Record:
    """Lays out a kernel's ``Args``: first the slots for values that vary between calls, then the constants.

    CuPy checks nothing about a kernel's arguments, so the source asserts every offset.
    """

    def __init__(self, *holds_pointer: bool, member: str = "slots") -> None:
        self._format = "<"
        self._constants = b""
        # Each has the macro that asserts its offset, its name, and that offset.
        self._fields: list[tuple[str, str, int]] = []
        self._embedded: _Instance | None = None
        for slot, is_pointer in enumerate(holds_pointer):
            macro, kind = ("CUOPS_POINTER_AT", "pointer") if is_pointer else ("CUOPS_FIELD_AT", "value")
            self._assert(macro, f"{member}[{slot}].{kind}")
            self._format += f"Q{SLOT_BYTES - 8}x" if is_pointer else f"{SLOT_BYTES}s"

    def constants(self, member: str, size: int, numbers: Iterable[int]) -> None:
        """Add integers of `size` bytes each, wrapped to fit."""
        self._constants += bytes(-self._size % size)
        self._assert("CUOPS_FIELD_AT", member)
        self._constants += b"".join((number % (1 << 8 * size)).to_bytes(size, "little") for number in numbers)

    def fields(self, size: int, prefix: str = "", /, **numbers: int) -> None:
        """Add one integer of `size` bytes for each name, in order."""
        for name, number in numbers.items():
            self.constants(prefix + name, size, [number])

    def real(self, member: str, number: float) -> None:
        """Add a double."""
        self.constants(member, 8, struct.unpack("<Q", struct.pack("<d", number)))

    def embed(self, member: str, launch: Launch) -> None:
        """Add another launch's whole record, before any constant. Its kernel is then defined as ``Embedded``."""
        assert isinstance(launch, _Instance) and not self._constants
        self._fields += [(macro, f"{member}.{name}", self._size + offset) for macro, name, offset in launch.fields]
        self._format += launch.record.format.removeprefix("<").removesuffix(f"{len(launch.constants)}s")
        self._constants, self._embedded = launch.constants, launch

    def instantiate(
        self,
        template: str,
        arguments: Sequence[object],
        grid: Grid,
        *,
        headers: Sequence[str],
        effort: int,
        definitions: str = "",
    ) -> Launch:
        """Finish the record, for the kernel ``template<arguments>``."""
        spelled = ",\n    ".join(str(value).lower() if isinstance(value, bool) else str(value) for value in arguments)
        definitions += f"using Kernel = {template}<\n    {spelled}>;"
        return self.launch(f"cuops_{template}", definitions, grid, headers=headers, effort=effort)

    def launch(self, entry: str, definitions: str, grid: Grid, *, headers: Sequence[str], effort: int) -> Launch:
        """Finish the record. `definitions` goes inside the cuops namespace and must define ``Kernel``."""
        # The record holds pointers, so C++ pads it to their size.
        self._constants += bytes(-self._size % 8)
        if inner := self._embedded:
            headers = list(dict.fromkeys([*inner.headers, *headers]))
            definitions = f"{inner.definitions.replace('using Kernel =', 'using Embedded =')}\n{definitions}"
        lines = [
            # Compile caches look at this text only, not at the files that it includes.
            *(f'#include "{header}"  // {_digest(header)}' for header in headers),
            "namespace cuops {",
            definitions,
            f"CUOPS_RECORD_SIZE(Kernel::Args, {self._size});",
            *(f"{macro}(Kernel::Args, {member}, {offset});" for macro, member, offset in self._fields),
            "}",
            f"CUOPS_KERNEL({entry}, cuops::Kernel)\n",
        ]
        record = struct.Struct(f"{self._format}{len(self._constants)}s")
        source, parts = "\n".join(lines), (headers, definitions, self._fields)
        return _Instance(source, entry, grid.blocks, grid.block_size, effort, record, self._constants, *parts)

    @property
    def _size(self) -> int:
        return struct.calcsize(self._format) + len(self._constants)

    def _assert(self, macro: str, member: str) -> None:
        self._fields.append((macro, member, self._size))
