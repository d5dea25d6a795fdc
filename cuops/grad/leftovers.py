"""Putting ordinary arrays in place of the stand-ins that outlive a differentiated call."""

import functools
import gc
from collections.abc import Iterator
from types import CellType, MemberDescriptorType

from cuops.grad.memory import view_of
from cuops.grad.stand_in import Differentiated
from cuops.grad.tape import Function, Tape, plain
from cuops.runtime import trees
from cuops.tracing.origins import UsersObject


def released(value: object) -> UsersObject:
    """Return what the plain function would have had in place of a stand-in."""
    if type(value) is not Differentiated:
        return value
    buffer, region = value._ref
    home = buffer.home and buffer.home()
    if home is not None and region == buffer.region:
        return home
    if home is not None and home.strides == buffer.region.strides:
        return view_of(home, region)
    buffer.tape.detach_readers(buffer)
    return value._elements


def end(tape: Tape) -> None:
    """Put arrays in place of the stand-ins that the call left in attributes, variables, lists and dicts."""
    tape.give_back()
    tape.segments = []
    tape.constants.close()
    # What an inner call kept is needed no more, except by a pullback, for which it is a constant now.
    for kept in list(tape.kept_stand_ins):
        kept.value = plain(kept.value)
    left = tuple(tape.stand_ins.values())
    replacements = {id(stand_in): released(stand_in) for stand_in in left}
    _replace(left, replacements)


def _replace(old: tuple[object, ...], replacements: dict[int, object], depth: int = 0) -> None:
    tuples = []
    for holder in gc.get_referrers(*old) if old else ():
        if type(holder) is list:
            holder[:] = [replacements.get(id(part), part) for part in holder]
        elif type(holder) is CellType:
            holder.cell_contents = replacements[id(holder.cell_contents)]
        elif isinstance(holder, tuple):
            tuples += [holder] * (holder is not old and trees.is_branch(holder))
        elif not str(type(holder).__module__).startswith("cuops.grad"):
            for store_at, key, part in list(_places_in(holder)):
                if id(part) in replacements:
                    store_at(key, replacements[id(part)])
    # A tuple cannot change, so it is replaced in turn.
    if tuples and depth < 2:
        new = {
            id(whole): getattr(whole, "_make", tuple)(replacements.get(id(part), part) for part in whole)
            for whole in tuples
        }
        _replace(tuple(tuples), new, depth + 1)


def _places_in(holder: object) -> Iterator[tuple[Function, UsersObject, UsersObject]]:
    members = holder if isinstance(holder, dict) else getattr(holder, "__dict__", None)
    if isinstance(members, dict):
        yield from ((members.__setitem__, key, part) for key, part in members.items())
    for kind in type(holder).__mro__:
        for name, member in vars(kind).items():
            if type(member) is MemberDescriptorType and "__slots__" in vars(kind):
                yield functools.partial(object.__setattr__, holder), name, getattr(holder, name, None)
