"""Nested tuples, lists and dicts, as a flat list of leaves and a structure that can be hashed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeAlias

# Far more than arguments need, and it stops at a list that holds itself.
MAX_DEPTH = 32


class Branch(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...] | None
    children: tuple["Structure", ...]


class Constant(NamedTuple):
    """A value that is part of the structure."""

    value: object
    # Tells apart what is equal, as 1, 1.0 and True are, or 0.0 and -0.0.
    spelling: Hashable


# None stands for a leaf.
Structure: TypeAlias = Branch | Constant | None


def is_branch(value: object) -> bool:
    kind = type(value)
    return kind in (tuple, list, dict, OrderedDict) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def flatten(
    value: object, leaves: list[object], constant_of: Callable[[object], Constant | None], depth: int = 0
) -> Structure:
    """Add to `leaves` all that `constant_of` gives None for."""
    if not is_branch(value):
        if (constant := constant_of(value)) is None:
            leaves.append(value)
        return constant
    if depth == MAX_DEPTH:
        raise ValueError(f"tuples, lists and dicts are nested more than {MAX_DEPTH} deep")
    assert isinstance(value, tuple | list | dict)
    keys, children = (tuple(value), value.values()) if isinstance(value, dict) else (None, value)
    return Branch(type(value), keys, tuple([flatten(child, leaves, constant_of, depth + 1) for child in children]))


def rebuilt(structure: Structure, leaves: Iterator[object]) -> object:
    if structure is None:
        return next(leaves)
    if isinstance(structure, Constant):
        return structure.value
    kind, keys, children = structure.kind, structure.keys, [rebuilt(child, leaves) for child in structure.children]
    return getattr(kind, "_make", kind)(children if keys is None else zip(keys, children, strict=True))


def paths(structure: Structure, name: str) -> Iterator[str]:
    """What to call each leaf."""
    if structure is None:
        yield name
    elif isinstance(structure, Branch):
        for key, child in zip(structure.keys or range(len(structure.children)), structure.children, strict=True):
            yield from paths(child, f"{name}[{key!r}]")


def split(value: object) -> tuple[list[object], Structure]:
    leaves: list[object] = []
    return leaves, flatten(value, leaves, lambda _: None)


def leaves_of(value: object) -> list[object]:
    return split(value)[0]


def mapped(change: Callable[[object], object], value: object) -> object:
    leaves, structure = split(value)
    return rebuilt(structure, map(change, leaves))
