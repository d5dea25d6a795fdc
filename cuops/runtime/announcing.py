"""What an executable tells a profile, just before it launches."""

from collections.abc import Mapping
from dataclasses import dataclass

from cuops.backends import Backend


@dataclass(frozen=True, eq=False)
class Work:
    backend: Backend
    launches: int
    nbytes: int
    lines: Mapping[tuple[str, int], int]  # as `Steps` has them


def announce(work: Work) -> None:
    """It is called only under a trace function. A profile's sees the call, and reads its argument."""
