"""The backward pass. It is written in array operations, so on stand-ins it is recorded like any other program."""

import operator
from collections.abc import Sequence

import numpy as np

from cuops.dtypes import DType
from cuops.grad.fusing import fusing, is_large, run, settle
from cuops.grad.memory import Region, Shape, Value, box_in, is_array, library_of, repeats_elements, whole
from cuops.grad.stores import moved
from cuops.grad.tape import (
    POSITIONS,
    TAPE,
    Buffer,
    Kept,
    Ref,
    Segment,
    Step,
    copy_of,
    is_active,
    needs_of,
    owned,
    parameters_of,
    plain,
    viewed,
    zeros_at,
)


class Adjoints:
    """The gradient for each buffer's elements, as they were at the step that the pass has come to."""

    def __init__(self) -> None:
        self._outer = TAPE.get()
        # Stand-ins go to the recorder by themselves.
        self._run = operator.call if self._outer else run
        # Gradients of whole buffers may share memory, and are never written to. The others are laid out as buffers are.
        self._shared: dict[Buffer, Value] = {}
        self._laid_out: dict[Buffer, Value] = {}

    def pull_back(self, segments: Sequence[Segment], *, is_last_use: bool) -> None:
        with np.errstate(all="ignore"), fusing():
            for segment in reversed(segments):
                kept = _recomputed(segment) if segment.is_dropped else [step.kept for step in segment.steps]
                for step in reversed(segment.steps):
                    if step.ends_round:
                        settle()
                    self._reverse(step, kept.pop())
                if is_last_use:
                    segment.inputs.clear()
                    segment.steps.clear()

    def add(self, ref: Ref, gradient: Value) -> None:
        buffer, region = ref
        gradient = self._lifted(gradient)
        if getattr(gradient, "shape", None) != region.shape or gradient.dtype != region.dtype:
            gradient = self._run(_fitted, gradient, region.shape, region.dtype)
        if library_of(gradient) is not (library := buffer.gpu_library or np):
            gradient = self._run(moved, gradient, library)
        is_most = is_large(gradient) and buffer.region.size // 2 < region.size < buffer.region.size
        # The shares of a stencil's slices are gathered in one pass, where stores would take one each.
        if is_most and (box := box_in(buffer.region, region)):
            widths = tuple((part.start, n - part.stop) for part, n in zip(box, buffer.region.shape, strict=True))
            shape = tuple(part.stop - part.start for part in box)
            gradient, region = self._run(_padded, gradient, shape, widths), buffer.region
        if region == buffer.region:
            known = self.take(buffer)
            self._shared[buffer] = gradient if known is None else self._run(operator.add, known, gradient)
        elif repeats_elements(region.shape, region.strides):
            self._add_to_repeated(buffer, region, gradient)
        else:
            self._run(_add_to, self._view(buffer, region), gradient)

    def take(self, buffer: Buffer) -> Value:
        """Return a buffer's gradient, or None if nothing has used it."""
        memory = self._laid_out.pop(buffer, None)
        return self._shared.pop(buffer, None) if memory is None else viewed(memory, buffer.region)

    def _add_to_repeated(self, buffer: Buffer, region: Region, gradient: Value) -> None:
        offset, shape, strides, dtype = region
        settle()
        if broadcast := tuple(axis for axis, stride in enumerate(strides) if not stride and shape[axis] > 1):
            gradient = gradient.sum(broadcast, keepdims=True)
            self.add(Ref(buffer, Region(offset, gradient.shape, strides, dtype)), gradient)
            return
        # Windows are added one tap at a time.
        axis = min((axis for axis, extent in enumerate(shape) if extent > 1), key=shape.__getitem__)
        for tap in range(shape[axis]):
            part = gradient[*[slice(None)] * axis, tap : tap + 1]
            self.add(Ref(buffer, Region(offset + tap * strides[axis], part.shape, strides, dtype)), part)

    def _view(self, buffer: Buffer, region: Region) -> Value:
        if buffer not in self._laid_out:
            known = self._shared.pop(buffer, None)
            if is_array(known) and whole(known) == buffer.region and not self._outer:
                memory = run(copy_of, known)
            else:
                memory = zeros_at(buffer.gpu_library or np, buffer.region)
                memory = self._outer.source(memory) if self._outer else memory
                if known is not None:
                    self._run(_set, memory, ..., known)
            self._laid_out[buffer] = memory
        return viewed(self._laid_out[buffer], region)

    def _lifted(self, value: Value) -> Value:
        """Inside another call every array is a stand-in, as CuPy's own would not give way to one."""
        if is_active(value):
            return value
        value = plain(value)
        is_lifted = self._outer and is_array(value) and type(value) is not np.ndarray and value.dtype.kind in "fc"
        return self._outer.source(value.copy()) if self._outer and is_lifted else value

    def _of_store(self, step: Step) -> Value:
        buffer, region = step.result
        known = self._shared.get(buffer)
        if is_array(known) and whole(known) == buffer.region and not self._outer:
            return run(operator.getitem, viewed(known, region), step.index)
        return self._run(_read, self._view(buffer, region), step.index)

    def _reverse(self, step: Step, kept: dict[int, Kept]) -> None:
        buffer = step.result.buffer
        if buffer not in self._shared and buffer not in self._laid_out:
            return
        if step.index is None:
            gradient = self.take(buffer)
        else:
            gradient = self._of_store(step) if type(step.operands[0]) is Ref else None
            if not step.adds:
                self._run(_set, self._view(*step.result), step.index, 0)

        def value_at(position: int) -> Value:
            value = self._lifted(kept[position].value if position in kept else step.operands[position])
            # Python's own numbers raise errors where NumPy's give infinities.
            return np.asarray(value)[()] if position in kept and type(value) in (float, complex) else value

        for operand, slope in zip(step.operands, step.slopes, strict=False):
            if slope and type(operand) is Ref:
                values = [
                    list(map(value_at, range(len(step.operands)))) if name == "operands" else value_at(POSITIONS[name])
                    for name in parameters_of(slope)
                ]
                if (share := self._run(slope, gradient, *values)) is not None:
                    self.add(operand, share)


def _add_to(target: Value, gradient: Value) -> None:
    target += gradient


def _set(target: Value, index: Value, value: Value) -> None:
    target[index] = value


def _read(target: Value, index: Value) -> Value:
    return target[index].copy()


def _padded(gradient: Value, shape: Shape, widths: Value) -> Value:
    return np.pad(gradient.reshape(shape), widths)


def _fitted(gradient: Value, shape: Shape, dtype: DType) -> Value:
    """Undo broadcasting and promotion."""
    if not hasattr(gradient, "dtype"):
        gradient = np.asarray(gradient)
    if gradient.dtype.kind == "c" and dtype.kind != "c":
        gradient = gradient.real
    if gradient.shape != shape:
        common = np.broadcast_shapes(gradient.shape, shape)
        padded = (1,) * (len(common) - len(shape)) + shape
        gradient = np.broadcast_to(gradient, common)
        if axes := tuple([axis for axis in range(len(common)) if padded[axis] != common[axis]]):
            gradient = gradient.sum(axes)
        gradient = gradient.reshape(shape)
    return gradient if gradient.dtype == dtype else gradient.astype(dtype)


def _recomputed(segment: Segment) -> list[dict[int, Kept]]:
    """Run a segment's steps again, and return what each had kept."""
    steps, needed, read = segment.steps, set[Step](), set[Buffer]()
    for step in reversed(steps):
        if step.result.buffer in read or needs_of(step):
            needed.add(step)
            read.update(ref.buffer for ref in _refs_of(step))
    written = {step.result.buffer for step in steps if step.index is not None}
    last_use = {ref.buffer: step for step in steps if step in needed for ref in _refs_of(step)}
    memories = {
        buffer: _as_memory(segment.inputs[buffer].value, buffer, buffer in written)
        for buffer in segment.inputs
        if buffer in read
    }
    found: list[dict[int, Kept]] = []
    for step in steps:
        if step not in needed:
            found.append({})
            if step.ends_round:
                settle()
            continue
        values = [viewed(memories[x.buffer], x.region) if type(x) is Ref else x for x in step.operands]
        for position, kind in step.numbers.items():
            values[position] = kind(run(operator.getitem, values[position], ()))
        buffer, region = step.result
        if step.index is None:
            memories[buffer] = _as_memory(owned(run(step.forward, *values), values), buffer, False)
            values.append(memories[buffer])
        else:
            run(step.forward, viewed(memories[buffer], region), step.index, *values)
        refs = [*step.operands, step.result]
        found.append(
            {
                at: Kept(run(copy_of, values[at]) if refs[at].buffer in written else values[at])
                for at in needs_of(step)
                if type(refs[at]) is Ref
            }
        )
        for ref in _refs_of(step):
            if last_use[ref.buffer] is step:
                memories.pop(ref.buffer, None)
        if step.ends_round:
            values.clear()
            settle()
    return found


def _refs_of(step: Step) -> Sequence[Ref]:
    return [ref for ref in (*step.operands, step.result) if type(ref) is Ref]


def _as_memory(value: Value, buffer: Buffer, is_written: bool) -> Value:
    if is_array(value) and whole(value) == buffer.region and not is_written:
        return value
    memory = zeros_at(buffer.gpu_library or np, buffer.region)
    run(_set, memory, ..., value)
    return memory
