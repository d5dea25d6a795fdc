"""Computing a plan's steps with NumPy or CuPy, where there is no kernel for them."""

import copy
import functools
import operator
from collections.abc import Sequence

import numpy as np

from cuops.backends import Array
from cuops.jit.plans import Plan
from cuops.jit.steps import Operand, Step
from cuops.tracing.origins import UsersObject

_LOST = object()


@functools.lru_cache(maxsize=1024)
def _script_for(plan: Plan) -> list[tuple[Step, list[int], int | None, list[int]]]:
    """Return each step with the indices of its operands, of the array that it is stored in, and of what then dies."""
    index_of = {operand: index for index, operand in enumerate(list[Operand]((*plan.arguments, *plan.stored)))}
    outs, first = dict(index_of), len(index_of)
    index_of.update({step: index for index, step in enumerate(plan.steps, first)})
    last_use = {operand: step for step in plan.steps for operand in step.operands if operand not in plan.stored}
    return [
        (
            step,
            [index_of[operand] for operand in step.operands],
            outs.get(step),
            [index_of[operand] for operand in (*step.operands, step) if last_use.get(operand) is step],
        )
        for step in plan.steps
    ]


class LibraryRun:
    """It frees each array after its last use, and can go on after an interrupt without doing a store twice.

    Once a step fails, as when it finds no memory, `error` has that. No more is stored, and what needs the step's
    result is lost.
    """

    def __init__(self, plan: Plan, arguments: Sequence[object], outs: Sequence[Array | None]) -> None:
        """`outs` has an entry for each result that is stored: its array, if it is placed."""
        self._script, self._values = _script_for(plan), list[UsersObject]((*arguments, *outs))
        self._outs = slice(len(arguments), len(self._values))
        self.error: Exception | None = None

    @property
    def results(self) -> list[Array | None]:
        return self._values[self._outs]

    def resume(self) -> None:
        values = self._values
        with np.errstate(all="ignore"):
            for step, operands, out, dying in self._script[len(values) - self._outs.stop :]:
                try:
                    self._compute(step, [values[index] for index in operands], out)
                except Exception as error:
                    # A traceback's frames hold arrays. A copy has one too once Dask has taught exceptions to pickle.
                    self.error = self.error or copy.copy(error).with_traceback(None)
                    self.error.__context__ = self.error.__cause__ = None
                    values.append(_LOST)
                for index in dying:
                    values[index] = None

    def _compute(self, step: Step, operands: list[object], out: int | None) -> None:
        values, overload = self._values, step.overload
        if self.error and (overload.writes or any(operand is _LOST for operand in operands)):
            values.append(_LOST)
        elif overload.writes:
            # No Python runs between the store and the entry that says that it was done.
            values.extend(map(operator.call, [overload.library_call(operands)]))
            values[-1] = None
        elif overload.is_view:
            values.append(overload.by_the_library(operands))
        elif out is None:
            values.append(overload.evaluated(operands, None))
        else:
            values[out] = overload.evaluated(operands, values[out])
            values.append(values[out])
