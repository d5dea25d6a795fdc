"""Finding the user's functions that a trace may run, and lending them hooks."""

import contextlib
import functools
from types import FunctionType

from cuops.bytecode.editing import NotRewritableError
from cuops.tracing.outside.hooks import lend_hooks
from cuops.tracing.outside.objects import inner_functions, is_users_class, is_users_function
from cuops.tracing.outside.reads import Reads


class Follower(contextlib.ExitStack):
    """On exit, each function gets its own code back."""

    def __init__(self, reads: Reads) -> None:
        super().__init__()
        self._reads = reads
        self._met: dict[int, object] = {}

    def is_first_meeting(self, value: object) -> bool:
        is_new = id(value) not in self._met
        self._met[id(value)] = value
        return is_new

    def follow(self, function: FunctionType) -> None:
        if self._reads.obstacle or not self.is_first_meeting(function):
            return
        try:
            if take_back := lend_hooks(function):
                self.callback(take_back)
                self._reads.add_root(function)
        except NotRewritableError as error:
            self._reads.give_up(str(error))

    def follow_class(self, kind: type, *, every_method: bool = False) -> None:
        """Give hooks to what Python calls by itself: the operators and properties of a class and of its metaclass."""
        if not (self.is_first_meeting(kind) or every_method):
            return
        self.follow_class(type(kind))
        for base in filter(is_users_class, kind.__mro__):
            for name, member in list(vars(base).items()):
                if every_method or name.startswith("__") or isinstance(member, property | functools.cached_property):
                    for function in filter(is_users_function, (member, *inner_functions(member))):
                        self.follow(function)  # type: ignore[arg-type]
                elif hasattr(type(member), "__get__"):
                    self.follow_class(type(member))
