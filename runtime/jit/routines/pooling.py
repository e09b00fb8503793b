"""Maximum and average pooling."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

import numpy as np

from tfemu.delegate.layers.pooling import MaxPool, Pool
from tfemu.delegate.layers.window import Window
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.formula import Formula, along_last_axis
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import lanes_for, lowest
from tfemu.runtime.jit.routines.staging import Image
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT64, INT32, Index, Vec, greatest, least, padded

_LARGEST_UNROLLED = 3


@dataclass(frozen=True)
class Pooling:
    """An item is one output row."""

    image: Image
    window: Window
    out_shape: Shape
    takes_maximum: bool
    lanes: int
    formula: Formula

    def emit(self, code: Code) -> None:
        x = code.argument(self.formula.arguments, self.image.dtype)
        write = self.formula.writer(code, [None] * 4, along_last_axis(self.lanes))
        for item in code.between(code.begin, code.end):
            batch, row = unravel(item, self.out_shape[:2])
            top, rows = self._extent(0, row)
            for column in code.loop(self.out_shape[2]):
                left, columns = self._extent(1, column)
                for channel in code.tiles(self.out_shape[3], self.lanes):
                    corner = x.at((batch, top, left), self.image.strides) + channel
                    total = code.variable(self._start(code))
                    for y in self._taps(code, 0, rows):
                        for tap in self._taps(code, 1, columns):
                            elements = corner.at((y, tap), self.image.strides[1:]).load(self.lanes)
                            total.set(self._combine(total.get(), elements))
                    write(
                        (batch, row, column, channel), self._finish(total.get(), code.index(rows * columns))
                    )

    def _extent(self, axis: int, position: Index) -> tuple[Index, Index]:
        """Return the first input index in the window, and how many follow, without the padding."""
        size, padding = self.window.size[axis], self.window.padding[axis]
        start = position * self.window.strides[axis] - padding[0]
        if padding == (0, 0):
            return start, size
        return greatest(start, 0), least(start + size, self.image.shape[1 + axis]) - greatest(start, 0)

    def _taps(self, code: Code, axis: int, count: Index) -> Iterable[Index]:
        size = self.window.size[axis]
        if self.takes_maximum and size <= _LARGEST_UNROLLED:
            # Reading the last element again does a maximum no harm.
            return [least(tap, count - 1) if tap else 0 for tap in range(size)]
        return code.loop(count)

    def _start(self, code: Code) -> Vec:
        dtype, lanes = self.image.dtype, padded(self.lanes)
        if self.takes_maximum:
            return code.constant(lowest(dtype), dtype, lanes)
        return code.constant(0, dtype if dtype.kind == "f" else INT32, lanes)

    def _combine(self, total: Vec, elements: Vec) -> Vec:
        return elements.maximum(total) if self.takes_maximum else total + elements.cast(total.dtype)

    def _finish(self, total: Vec, count: Vec) -> Vec:
        if self.takes_maximum:
            return total
        if total.dtype.kind == "f":
            return total / count.cast(total.dtype)
        half = total.like((count >> 1).cast(INT32))
        nudged = total + half.where(total > 0, -half)
        return (nudged.cast(FLOAT64) / count.cast(FLOAT64)).cast(INT32).cast(self.image.dtype)


def plan_pool(request: Request, layer: Pool) -> Task:
    (x,), shape = request.inputs, request.out.shape
    formula, arguments = request.finish()
    lanes = lanes_for(shape[3], 4 * request.isa.lanes)
    routine = Pooling(Image.of(x), layer.window, shape, isinstance(layer, MaxPool), lanes, formula)
    taps = prod(np.minimum(layer.window.size, x.shape[1:3]).tolist())
    return Task(routine, [*arguments, x], shape[0] * shape[1], request.out.size * taps * x.itemsize / 32)
