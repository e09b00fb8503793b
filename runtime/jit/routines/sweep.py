"""A formula at every position of a shape: elementwise layers, and all strided copies."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import DType
from tfemu.delegate.layers.movement import Concat, Movement
from tfemu.parsers.model import Shape
from tfemu.runtime.copies import Copy, copies_of
from tfemu.runtime.jit.code import Code, tile_start
from tfemu.runtime.jit.formula import Formula, Sketch, Term, merge_axes
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.task import Argument, Task
from tfemu.runtime.jit.vector import Index, Vec
from tfemu.runtime.views import View

_LONGEST_INTERLEAVE = 4


@dataclass(frozen=True)
class Sweep:
    """One vector covers `tile` elements of the last axes. An item is one step along the first axis."""

    shape: Shape
    tile: Shape
    formula: Formula

    @property
    def steps(self) -> Shape:
        return (1,) * (len(self.shape) - len(self.tile)) + self.tile

    def emit(self, code: Code) -> None:
        write = self.formula.writer(code, [None] * len(self.shape), list(np.ndindex(self.tile)))

        def nest(position: list[Index]) -> None:
            if (axis := len(position)) == len(self.shape):
                write(position)
            else:
                # Looping over the few vectors of a short row would cost more than copying them.
                short = axis == len(self.shape) - 1 and self.shape[axis] <= 4 * self.steps[axis]
                for start in code.tiles(self.shape[axis], self.steps[axis], short and self.formula.cost == 1):
                    nest([*position, start])

        for item in code.between(code.begin, code.end):
            nest([tile_start(item, self.shape[0], self.steps[0])])


def can_move(dtype: DType) -> bool:
    return not dtype.hasobject and dtype.itemsize <= 8


def plan_elementwise(request: Request, head: Term | None = None) -> Task:
    return plan_formula(*request.finish(head), request.out.shape, request.isa, request.isa.sweep)


def plan_movement(layer: Movement, operands: list[View], isa: InstructionSet) -> list[Task]:
    *parts, out = operands
    if (
        isinstance(layer, Concat)
        and 1 < len(parts) == out.shape[-1] <= _LONGEST_INTERLEAVE
        and all(part.shape[-1] == 1 for part in parts)
    ):
        return [_plan_interleave(parts, out, isa)]
    return [plan_copy(copy, isa) for copy in copies_of(layer, *operands)]


def _plan_interleave(parts: list[View], out: View, isa: InstructionSet) -> Task:
    """Blend the parts and store whole vectors. A copy for each would store element by element."""
    bits = np.dtype(f"u{out.itemsize}")
    sketch = Sketch(out.view(bits))
    result, *others = (sketch.read_in_place(part.view(bits)) for part in parts)
    for position, other in enumerate(others, 1):
        mask = sketch.parameter(np.where(np.arange(len(parts)) == position, -1, 0), bits)
        result = sketch.apply(_choose, mask, other, result)
    return plan_formula(*sketch.finish(result), out.shape, isa, 4 * isa.lanes // bits.itemsize)


def _choose(code: Code, mask: Vec, chosen: Vec, rest: Vec) -> Vec:
    return chosen & mask | rest & ~mask


def plan_copy(copy: Copy[View], isa: InstructionSet) -> Task:
    bits = np.dtype(f"u{copy.target.itemsize}")
    sketch = Sketch(copy.target.view(bits))
    formula, arguments = sketch.finish(sketch.read_in_place(copy.source.view(bits)))
    return plan_formula(formula, arguments, copy.target.shape, isa, 4 * isa.lanes // bits.itemsize)


def plan_formula(
    formula: Formula, arguments: list[Argument], shape: Shape, isa: InstructionSet, lanes: int
) -> Task:
    shape, layouts = merge_axes(shape, formula.layouts)
    tile: Shape = (_fit(shape[-1], lanes),)
    if len(shape) > 1 and shape[-1] <= _LONGEST_INTERLEAVE and layouts[0][-2:] == (shape[-1], 1):
        # A very short last axis would leave most lanes idle, so the axis before it shares the vector.
        tile = (_fit(shape[-2], max(lanes // 2, 2)), shape[-1])
    elif any(abs(strides[-1]) > _LONGEST_INTERLEAVE for strides in layouts):
        # Scattered elements are moved one by one, so a wide vector would only make long code.
        tile = (_fit(shape[-1], isa.lanes),)
    routine = Sweep(shape, tile, formula.with_layouts(layouts))
    cycles = prod(shape) / min(prod(tile), isa.lanes) * (1 + formula.cost / 3)
    return Task(routine, arguments, ceil_div(shape[0], routine.steps[0]), cycles)


def _fit(size: int, lanes: int) -> int:
    """Return the widest power of two that fits. Two overlapping vectors beat one of an odd width."""
    return min(lanes, 1 << (size.bit_length() - 1))
