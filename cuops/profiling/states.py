"""What a thread is doing, and for which of the user's lines. The frames that it enters tell, so no call pays for it."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from types import FrameType
from typing import NamedTuple, TypeAlias

from cuops.graph.nodes import SourceLine
from cuops.jit import Jitted, callees
from cuops.jit.compiling import show_to_tuning
from cuops.jit.journal import NOT_ENTERED, Journal
from cuops.jit.overloads import Overload
from cuops.jit.plans import Plan
from cuops.jit.recorder import Recorder
from cuops.jit.rewriting import rewritten
from cuops.primitives.primitive import Primitive
from cuops.profiling.timeline import Timeline
from cuops.runtime import executable
from cuops.runtime.announcing import Work, announce
from cuops.runtime.planning import executable_for
from cuops.runtime.schedules import Schedules
from cuops.tracing.body import TracedCall
from cuops.tracing.origins import UsersObject, is_cuops_file, is_installed, is_library_or_standard

OUTSIDE = "it is outside jit and fuse"
NOTHING_RECORDED = "it is plain Python, or its arrays are small"
_IMPORTING = "it imports a module"
# How the methods are named that Python generates for data classes and named tuples.
_GENERATED = ("__", "<lambda>")
# These parts of cuops are programs like any other, which call NumPy and cuops' functions.
_PROGRAMS = ("cuops.recsys", "cuops.dask", "cuops.commands", "cuops.cli", "cuops.__main__", "cuops.profiling")


# These are no enumerations, whose members take Python 3.11 long to find.
COMPILING, RECORDING, KERNELS, LIBRARY = ACTIVITIES = "compiling", "recording", "kernels", "library"
# Whose code a frame runs.
_USER, _PACKAGE, _LIBRARY, _CUOPS, _IMPORTS = range(1, 6)

# The user's line, and the package's line beneath it.
Lines: TypeAlias = tuple[SourceLine | None, SourceLine | None]


class Shares(Counter[Lines]):
    """The lines that several operations come from, each with its weight."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]


# With these, cuops' own frames are the library's, as they are only on the way to it.
_RUNNING_LINE = Shares({(None, None): 1})


class State(NamedTuple):
    """With `shares`, the time goes to those lines, and the running one stands in for any that is not the user's."""

    line: SourceLine | None = None
    inner: SourceLine | None = None
    activity: str = LIBRARY
    reason: str = OUTSIDE  # why the library does the work, unless `jit` says more
    shares: Shares | None = None
    work: Work | None = None
    jitted: Jitted[..., object] | None = None


# The state to go back to, the frame's own, and whose frame it is.
Kept: TypeAlias = tuple[State, State, int]
_Variables: TypeAlias = Mapping[str, UsersObject]


class Account:
    """It observes a `Follower`."""

    def __init__(self) -> None:
        self.timeline = Timeline(State())
        self.runs = Counter[State]()
        # The names of the operations that `jit` left to the library, by where they were and why.
        self.unfused: defaultdict[tuple[State, str], set[str]] = defaultdict(set)
        self._shares: dict[Hashable, Shares] = {}
        self._owners: dict[str, int] = {}
        compiling = (executable_for, rewritten, Overload.__init__, Plan.__init__, Primitive.program_for, show_to_tuning)
        handlers: dict[UsersObject, Callable[[State, _Variables], State | None]] = {
            **dict.fromkeys(
                (*compiling, TracedCall.__init__, TracedCall.schedules, Schedules.build), _doing(COMPILING)
            ),
            **dict.fromkeys((Recorder._select, executable._run_host_step, executable._run_library), _doing(LIBRARY)),
            Recorder._compile: functools.partial(self._for_a_plan, COMPILING),
            Recorder._launch: functools.partial(self._for_a_plan, RECORDING),
            Recorder._run_by_the_library: functools.partial(self._for_a_plan, LIBRARY),
            Jitted.__call__: lambda state, found: state._replace(activity=RECORDING, jitted=found["self"]),
            Recorder.before_library: self._before_library,
            announce: self._launching,
            Journal.note: self._declined,
            Journal.note_flush: self._flushed,
        }
        self._handlers = {id(function.__code__): handler for function, handler in handlers.items()}

    def enter(self, frame: FrameType) -> tuple[Kept, bool] | None:
        outer = self.timeline.state
        if outer.activity is COMPILING:
            return None
        code = frame.f_code
        owner = self._owners.get(code.co_filename) or self._owners.setdefault(code.co_filename, _owner_of(frame))
        state: State | None = None
        if owner is _CUOPS:
            if handler := self._handlers.get(id(code)):
                state = handler(outer, frame.f_locals)
            elif outer.activity is LIBRARY and not outer.shares:
                state = State(outer.line, outer.inner, RECORDING, outer.reason, None, None, outer.jitted)
        elif code.co_filename == "<string>" and (outer.reason is _IMPORTING or code.co_name.startswith(_GENERATED)):
            pass
        elif owner is _USER or (owner is _PACKAGE and outer.reason is not _IMPORTING):
            state = State(outer.line, None, LIBRARY, _reason(frame, outer.jitted), None, None, outer.jitted)
            self.go_on(frame, kept := (outer, state, owner))
            return kept, True
        elif owner is _IMPORTS and outer.reason is not _IMPORTING:
            state = outer._replace(activity=LIBRARY, reason=_IMPORTING)
        if state is None:
            return None
        self.timeline.switch(state)
        return (outer, state, owner), False

    def go_on(self, frame: FrameType, kept: Kept) -> None:
        _, state, owner = kept
        # A module starts at line 0, and some instructions have no line.
        line = SourceLine(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)
        lines = (line, None) if owner is _USER else (state.line, line)
        self.timeline.switch(State._make(lines + state[2:]))

    def leave(self, kept: Kept) -> None:
        self.timeline.switch(kept[0])

    def _for_a_plan(self, activity: str, state: State, variables: _Variables) -> State:
        shares = self._shares_of(variables["self"].journal, variables["plan"])
        return state._replace(activity=activity, shares=shares, work=None)

    def _shares_of(self, journal: Journal, plan: Plan) -> Shares:
        if (shares := self._shares.get(key := (plan, journal.callers_now()))) is None:
            shares = self._shares[key] = Shares()
            for each in journal.operations_ahead(plan):
                shares[_lines_of(each.caller, each.line)] += each.cost
        return shares

    def _launching(self, state: State, variables: _Variables) -> None:
        """The launches last until the frame that is being followed returns."""
        work: Work = variables["work"]
        shares = state.shares
        if work.lines and (shares := self._shares.get(work)) is None:
            shares = self._shares[work] = Shares()
            for (file, number), weight in work.lines.items():
                shares[_lines_of(None, SourceLine(file, number))] += weight
        self.timeline.switch(state := state._replace(activity=KERNELS, shares=shares, work=work))
        self.runs[state] += 1

    def _before_library(self, state: State, _: _Variables) -> None:
        """The hook of an operator or a subscript goes on to call the library itself."""
        self.timeline.switch(state._replace(activity=LIBRARY, shares=_RUNNING_LINE))

    def _declined(self, state: State, variables: _Variables) -> None:
        self.unfused[state._replace(shares=None), variables["reason"]].add(variables["name"])

    def _flushed(self, state: State, variables: _Variables) -> None:
        if (reason := variables["reason"]) and (shares := self._shares_of(variables["self"], variables["plan"])):
            self.unfused.setdefault((state._replace(shares=shares), reason), set())


def _lines_of(caller: SourceLine | None, line: SourceLine) -> Lines:
    if _is_users(line):
        return line, None
    return caller if caller and _is_users(caller) else None, None if is_cuops_file(line.file) else line


def _is_users(line: SourceLine) -> bool:
    return not (is_installed(line.file) or is_cuops_file(line.file))


def _doing(activity: str) -> Callable[[State, _Variables], State]:
    return lambda state, _: state._replace(activity=activity, shares=state.shares or _RUNNING_LINE, work=None)


def _reason(frame: FrameType, jitted: Jitted[..., object] | None) -> str:
    if callees.has_hooks(frame.f_code):
        return NOTHING_RECORDED
    return OUTSIDE if jitted is None else jitted._why_plain() or NOT_ENTERED


def _owner_of(frame: FrameType) -> int:
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    if is_cuops_file(file):
        return _LIBRARY if module.startswith(_PROGRAMS) or module == "__main__" else _CUOPS
    if file.startswith("<frozen importlib"):
        return _IMPORTS
    if not is_installed(file):
        return _USER
    return _LIBRARY if is_library_or_standard(module) and not module.startswith("scipy") else _PACKAGE
