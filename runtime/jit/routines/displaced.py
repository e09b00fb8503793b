"""Copying a block from or to a place that another input names."""

from dataclasses import dataclass, replace

from tfemu.delegate.graph import DType
from tfemu.runtime.copies import Copy
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.routines.sweep import Sweep, plan_copy
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import INT64
from tfemu.runtime.views import View

_TARGET, _SOURCE = 0, 2


@dataclass(frozen=True)
class DisplacedCopy:
    """A copy, with one of its arguments moved to the block's start, as far as the block still fits.

    Its own arguments are the starts along the leading axes, and the largest start that each may have.
    """

    copy: Sweep
    moved: int
    byte_strides: tuple[int, ...]
    index_type: DType

    def emit(self, code: Code) -> None:
        first = self.copy.formula.arguments
        starts, largest = code.argument(first, self.index_type), code.argument(first + 1, INT64)
        distance = code.index(0)
        for axis, stride in enumerate(self.byte_strides):
            if stride:
                distance += (starts + axis).load().cast(INT64).clamp(0, (largest + axis).load()) * stride
        code.move_argument(self.moved, distance)
        self.copy.emit(code)


def plan_displaced_copy(copy: Copy[View], starts: View, isa: InstructionSet, writes: bool = False) -> Task:
    """The source is the larger of the two, or the target if it `writes` the block."""
    whole, block = copy if writes else copy[::-1]
    corner = whole[tuple(map(slice, block.shape))]
    task = plan_copy(Copy(corner, block) if writes else Copy(block, corner), isa)
    assert isinstance(task.routine, Sweep)
    room = [whole.shape[axis] - block.shape[axis] for axis in range(starts.size)]
    strides = tuple(stride if spare else 0 for stride, spare in zip(whole.strides, room, strict=False))
    routine = DisplacedCopy(task.routine, _TARGET if writes else _SOURCE, strides, starts.dtype)
    return replace(task, routine=routine, arguments=[*task.arguments, starts, View.of(room, INT64)])
