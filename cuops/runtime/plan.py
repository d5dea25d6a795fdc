"""What a call would do, for `explain`."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType, MethodType

from cuops.backends import Device, Launch
from cuops.kernels import Config, Kernel
from cuops.layout import Shape
from cuops.runtime.steps import NewArray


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
    # All that the call does, in order: a plan for each kernel, and words for what the host does between them.
    sequence: tuple["Plan | str", ...] = ()
    temporaries: tuple[NewArray, ...] = ()
    # Of a fused or composed function: its operations after the passes, and how they are cut into launches.
    graph: str = ""
    schedule: str = ""
    why_traced_again: str = ""  # for a fused function whose trace the next call cannot replay

    @property
    def launches(self) -> Sequence[Launch]:
        return self.kernel.launches(self.config, self.device) if self.kernel else ()

    @property
    def bytes_moved(self) -> int:
        """What the call's kernels read and write, with each operand counted once for each kernel."""
        return sum(plan.kernel.bytes_moved for plan in (self, *self.helpers) if plan.kernel)

    def __str__(self) -> str:
        lines = [f"{self.op} on {self.device.name}"]
        if self.kernel is None and not self.sequence:
            return f"{lines[0]}\n  the result is empty, so nothing runs"
        if self.kernel and self.helpers:
            lines.append(f"  main    {type(self.kernel).__name__}")
            lines.append(f"  with    {', '.join(type(helper.kernel).__name__ for helper in self.helpers)}")
        for number, step in enumerate(self.sequence or (self,), 1):
            lines += [f"step {number} of {len(self.sequence)}"] * (len(self.sequence) > 1)
            lines += [f"  host    {step}"] if isinstance(step, str) else step._kernel_lines()
        lines += [f"temporary {array.dtype} {array.shape}, {array.nbytes:,} bytes" for array in self.temporaries]
        lines += [f"traced again on the next call, as {self.why_traced_again}"] * bool(self.why_traced_again)
        return "\n".join(lines)

    def _kernel_lines(self) -> list[str]:
        assert self.kernel
        scratch = self.kernel.workspace_bytes(self.config, self.device)
        library = self.kernel.library_call(self.config, self.device)
        return [
            f"  kernel  {type(self.kernel).__name__}",
            f"  shape   {self.shape}",
            f"  key     {self.kernel.search_key(self.device)}",
            f"  config  {', '.join(f'{knob}={value}' for knob, value in self.config.items())}",
            f"  source  {self.source}" + (f" ({self.origin})" if self.origin else ""),
            f"  blocks  {', '.join(str(launch.grid_size) for launch in self.launches)}",
            *([f"  host    {library.description}, after the first launch"] if library else []),
            f"  bytes   {self.kernel.bytes_moved:,}" + (f", and {scratch:,} of workspace" if scratch else ""),
        ]


class Planned(BaseException):
    """Stops an explained call at its first op. Not an Exception, so that no handler swallows it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


EXPLAINING: ContextVar[bool] = ContextVar("cuops_explaining", default=False)


def explain(fn: Callable[..., object], /, *args: object, **kwargs: object) -> Plan:
    """Return the plan of ``fn(*args, **kwargs)`` without compiling or running anything.

    `fn` is a cuops function, an op or a fused function, or a `functools.partial` of one. The plan prints well, and
    has `kernel`, `config`, the coalesced `shape`, and the config's `source`: "user", "shipped", "nearest" or "rule".
    If the call has several kernels, those are the main one's, and `helpers` has the plans of the others.
    """
    if not _is_our_code(fn):
        raise TypeError(
            f"explain: {getattr(fn, '__name__', fn)!r} is not a cuops function or op, and explain runs no other "
            "code; explain each cuops call in it, wrap it in cuops.fuse, or call report() on a jit function"
        )
    return first_plan(fn, *args, **kwargs)


def first_plan(fn: Callable[..., object], /, *args: object, **kwargs: object) -> Plan:
    """Run any code as far as its first op."""
    token = EXPLAINING.set(True)
    try:
        fn(*args, **kwargs)
    except Planned as stop:
        return stop.plan
    finally:
        EXPLAINING.reset(token)
    raise TypeError(f"explain: {getattr(fn, '__name__', fn)!r} launches no kernel on these arguments")


def _is_our_code(fn: object) -> bool:
    """It is judged by where the code was written, since `functools.wraps` copies names."""
    if isinstance(fn, functools.partial):
        return _is_our_code(fn.func)
    if isinstance(fn, FunctionType):
        is_ours: bool = fn.__globals__.get("__name__", "").partition(".")[0] == "cuops"
        return is_ours and (not hasattr(fn, "__wrapped__") or _is_our_code(fn.__wrapped__))
    if isinstance(fn, MethodType):
        return _is_our_code(fn.__func__)
    if getattr(type(fn), "runs_the_users_code", False):
        return False
    # An op's subclass may have a `forward` of the user's.
    methods = [getattr(type(fn), name, None) for name in ("__call__", "forward")]
    return isinstance(methods[0], FunctionType) and all(map(_is_our_code, filter(None, methods)))
