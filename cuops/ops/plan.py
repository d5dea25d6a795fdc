"""What a call would do, for `explain`."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from cuops.backends import Device
from cuops.kernels import Config, Kernel
from cuops.layout import Shape


@dataclass(frozen=True)
class Plan:
    """The plan of one call."""

    op: str
    device: Device
    kernel: Kernel | None  # None if the result is empty
    config: Config
    shape: Shape  # coalesced
    source: str  # of the config: "user", "shipped", "nearest" or "rule"
    origin: str = ""  # the tuning file and entry, unless the rule chose
    helpers: tuple["Plan", ...] = ()  # the kernels that run before or after this one, in order

    def __str__(self) -> str:
        lines = [f"{self.op} on {self.device.name}"]
        if self.kernel is None:
            return f"{lines[0]}\n  the result is empty, so nothing runs"
        launches = self.kernel.launches(self.config, self.device)
        lines += [
            f"  kernel  {type(self.kernel).__name__}",
            f"  shape   {self.shape}",
            f"  key     {self.kernel.tuning_key(self.device)}",
            f"  config  {', '.join(f'{knob}={value}' for knob, value in self.config.items())}",
            f"  source  {self.source}" + (f" ({self.origin})" if self.origin else ""),
            f"  blocks  {', '.join(str(launch.grid_size) for launch in launches)}",
        ]
        if self.helpers:
            lines.append(f"  with    {', '.join(type(helper.kernel).__name__ for helper in self.helpers)}")
        return "\n".join(lines)


class Planned(BaseException):
    """Stops an explained call at its first op. Not an Exception, so that no handler swallows it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


EXPLAINING: ContextVar[bool] = ContextVar("cuops_explaining", default=False)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Return the plan of ``fn(*args, **kwargs)`` without compiling or running anything.

    `fn` is a cuops function or op. The plan prints well, and has `kernel`, `config`, the coalesced
    `shape`, and the config's `source`: "user", "shipped", "nearest" or "rule".
    """
    token = EXPLAINING.set(True)
    try:
        fn(*args, **kwargs)
    except Planned as stop:
        return stop.plan
    finally:
        EXPLAINING.reset(token)
    raise TypeError(f"explain: {getattr(fn, '__name__', fn)!r} is not a cuops function or op")
