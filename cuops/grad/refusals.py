"""The error for a gradient that would not be right."""

import traceback
from collections.abc import Callable, Iterable
from types import FrameType

from cuops.tracing.origins import as_in_a_traceback, is_installed, is_library_or_standard

REMEDY = "Use array operations, `cuops.custom_vjp` to give the derivative, or `cuops.stop_gradient` if none is wanted."


class GradientError(TypeError):
    """A value that depends on a differentiated argument would go where its gradient cannot be followed."""


def refusal(cause: str, remedy: str = REMEDY, frames: Iterable[tuple[FrameType, int]] = ()) -> GradientError:
    return GradientError((f"{cause}. {remedy}" if remedy else cause) + _lines_of(frames))


def later_refusal() -> Callable[..., GradientError]:
    """Return what makes a refusal in the backward pass, which names the lines that are running now."""
    lines = _lines_of(())
    return lambda cause, remedy=REMEDY: GradientError(f"{cause}. {remedy}{lines}")


def _lines_of(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Name the user's innermost line, and an installed package's if that is further in. Frames come innermost first."""
    lines: list[str] = []
    for frame, number in frames or traceback.walk_stack(None):
        file = frame.f_code.co_filename
        if not is_library_or_standard(str(frame.f_globals.get("__name__"))) and not (lines and is_installed(file)):
            lines.append(as_in_a_traceback(file, number))
            if not is_installed(file):
                break
    return "".join(reversed(lines))
