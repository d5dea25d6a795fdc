"""Whether a call with a known overload goes on the tape, and what the program gets for it."""

from collections.abc import Sequence

from cuops.jit.journal import SMALL
from cuops.jit.overloads import Overload
from cuops.jit.pending import Pending
from cuops.jit.recorder import LARGE_BYTES, Recorder
from cuops.jit.steps import Argument, Step
from cuops.jit.values import ARRAY, CATEGORIES, OWNS_DATA, flags_of
from cuops.tracing.origins import UsersObject

# A tape holds a whole time step. Longer ones gain nothing, as the scheduler cuts them anyway.
_MOST_STEPS = 512


class Declined(str):
    """It says why the library makes a call. An empty one is not worth reporting."""


def step_for(recorder: Recorder, overload: Overload, operands: list[object]) -> Step | Declined:
    """Prepare the tape for an operation. This may flush it, and put arrays in place of operands."""
    if overload.is_small and not any(
        _is_tied(recorder, operand, overload.writes and index == overload.base)
        for index, operand in enumerate(operands)
    ):
        return Declined(SMALL)
    if recorder.tape.backend is not overload.backend and (obstacle := recorder.obstacle(overload.backend)):
        return Declined(obstacle)
    for index, find_obstacle in overload.host_tests:
        recorder.realise(tested := [operands[index]])
        if obstacle := find_obstacle(tested[0]):
            return Declined(obstacle)
    for index, other in overload.reusing:
        operand = recorder.stand_in_for(operands[index])
        if operand.step.owns_data if type(operand) is Pending and operand.step else flags_of(operand) & OWNS_DATA:
            overload = other
            break
    if overload.writes:
        assert overload.base is not None
        target = operands[overload.base]
        if recorder.selections:
            recorder.select_readers(target)
        if type(target) is Pending and target.step and not target.step.is_writeable:
            target.computed()
    if recorder.tape.length >= _MOST_STEPS:
        recorder.flush()
    elif overload.type.nbytes > LARGE_BYTES:
        recorder.limit_memory()
    if (step := recorder.step_for(overload, operands)).is_cut and recorder.tape.length:
        recorder.flush()
        step = recorder.step_for(overload, operands)
    if step.is_cut:
        return Declined("its arrays overlap in ways that keep changing")
    return Declined("the array is read-only") if overload.writes and not step.is_writeable else step


def applied(recorder: Recorder, overload: Overload, operands: list[object]) -> UsersObject:
    """Return the result of an operation that writes nothing, or `Declined`. A view of real memory is real."""
    if overload.same is not None:
        return operands[overload.same]
    if overload.base is not None and type(base := recorder.stand_in_for(operands[overload.base])) is not Pending:
        return overload.view_of(base)
    step = step_for(recorder, overload, operands)
    return step if isinstance(step, Declined) else recorder.record(step, operands)


def all_applied(recorder: Recorder, overload: Overload, operands: list[object]) -> UsersObject:
    """The same for a call with several results. They are placed, as their container may go anywhere."""
    assert overload.container
    results = [applied(recorder, part, operands) for part in overload.parts]
    if declined := [result for result in results if isinstance(result, Declined)]:
        return declined[0]
    recorder.place(results)
    return overload.container(results)


def is_repeatable(step: Step) -> bool:
    """Whether the same step may be recorded again, at the same point of a tape, with none of the checks above."""
    overload = step.overload
    takes_large = any(leaf.type and leaf.owns_data and leaf.type.nbytes > 4 * LARGE_BYTES for _, leaf in step.taken)
    return not (overload.host_tests or takes_large)


def has_pending(operands: Sequence[object]) -> bool:
    return any(
        type(operand) is Pending and operand.step and isinstance(operand.step.root, Step) for operand in operands
    )


def _is_tied(recorder: Recorder, operand: object, is_target: bool) -> bool:
    """Whether the library could use the operand only after a flush."""
    if type(operand := recorder.stand_in_for(operand)) is Pending:
        assert operand.step
        return is_target or not isinstance(operand.step.root, Argument) or operand.step.root in recorder.tape.written
    if CATEGORIES[type(operand)] is not ARRAY or not recorder.tape.length:
        return False
    return recorder.is_used(operand) if is_target else recorder.is_written(operand)
