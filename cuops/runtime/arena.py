"""Where a call's temporaries lie in the one block of memory that it allocates for them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)

# As a GPU aligns an allocation. That also keeps two arrays out of one cache line.
_ALIGNMENT = 256


def plan_arena(sizes: Mapping[_Key, int], uses: Sequence[Sequence[_Key]]) -> tuple[dict[_Key, int], int]:
    """Return the offset of each temporary that is used, and the arena's size. `uses` lists those of each step.

    Two share memory if one's last use comes before the other's first. The largest are placed first, each in the lowest
    gap that is free for its whole life.
    """
    lives: dict[_Key, range] = {}
    for step, keys in enumerate(uses):
        for key in keys:
            lives[key] = range(lives[key].start if key in lives else step, step + 1)
    offsets: dict[_Key, int] = {}
    taken: list[list[tuple[int, int]]] = [[] for _ in uses]
    for key in sorted(lives, key=lambda key: -sizes[key]):
        offset = 0
        for start, end in sorted({span for step in lives[key] for span in taken[step]}):
            if offset + sizes[key] <= start:
                break
            offset = max(offset, end + -end % _ALIGNMENT)
        offsets[key] = offset
        for step in lives[key]:
            taken[step].append((offset, offset + sizes[key]))
    return offsets, max((offset + sizes[key] for key, offset in offsets.items()), default=0)
