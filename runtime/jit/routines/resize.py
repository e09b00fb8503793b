"""Bilinear resizing, with the vectors along the channels."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.resize import WEIGHT_BITS, Interpolation, ResizeBilinear, Taps
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.formula import Formula, along_last_axis
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import lanes_for
from tfemu.runtime.jit.routines.staging import Image
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT32, INT32, INT64, Index, Vec
from tfemu.runtime.views import View


@dataclass(frozen=True)
class Bilinear:
    """An item is one output row. Its own arguments are the input, and the taps of rows and of columns."""

    image: Image
    out_shape: Shape
    interpolation: Interpolation
    lanes: int
    formula: Formula

    def emit(self, code: Code) -> None:
        x = code.argument(self.formula.arguments, self.image.dtype)
        row_taps, column_taps = (code.argument(self.formula.arguments + n, INT32) for n in (1, 2))
        write = self.formula.writer(code, [None] * 4, along_last_axis(self.lanes))
        _, _, width, channels = self.image.shape
        weighted = code.scratch.view(self.sum_type)
        for item in code.between(code.begin, code.end):
            batch, row = unravel(item, self.out_shape[:2])
            # Both input rows are weighted once, since many output pixels may read each of theirs.
            for side, (y, weight) in enumerate(self._taps(row_taps, row)):
                for column in code.loop(width):
                    for channel in code.tiles(channels, self.lanes):
                        elements = (x.at((batch, y, column), self.image.strides) + channel).load(self.lanes)
                        target = weighted + (2 * column + side) * channels + channel
                        target.store(elements.cast(self.sum_type) * weight)
            for column in code.loop(self.out_shape[2]):
                columns = [
                    (weighted + index * (2 * channels), weight)
                    for index, weight in self._taps(column_taps, column)
                ]
                for channel in code.tiles(channels, self.lanes, unroll=channels <= 4 * self.lanes):
                    terms = [
                        (pair + side * channels + channel).load(self.lanes) * weight
                        for pair, weight in columns
                        for side in (0, 1)
                    ]
                    write((batch, row, column, channel), self._round(sum(terms[1:], terms[0])))

    @property
    def sum_type(self) -> DType:
        if self.interpolation is not Interpolation.FIXED_POINT:
            return FLOAT32
        return INT32 if self.image.dtype.itemsize == 1 else INT64

    def _taps(self, table: Ptr, position: Index) -> list[tuple[Vec, Vec]]:
        """Return the index and the weight of the lower neighbour, and of the upper one."""
        entry = table + position * 3
        lower, upper = ((entry + n).load().cast(INT64) for n in (0, 1))
        if self.interpolation is Interpolation.FIXED_POINT:
            weight = (entry + 2).load().cast(self.sum_type)
            return [(lower, (1 << WEIGHT_BITS) - weight), (upper, weight)]
        weight = (entry + 2).view(FLOAT32).load()
        return [(lower, 1 - weight), (upper, weight)]

    def _round(self, total: Vec) -> Vec:
        if self.interpolation is Interpolation.FIXED_POINT:
            half = 1 << 2 * WEIGHT_BITS - 1
            total = total + half - (total < 0).cast(total.dtype) >> 2 * WEIGHT_BITS
        elif self.interpolation is Interpolation.THROUGH_FLOAT:
            total = (total + 0.5).cast(INT32)
        return total if total.dtype == FLOAT32 else total.saturate(self.image.dtype)


def _table(taps: Taps) -> View:
    weights = taps.weight.astype(FLOAT32).view(INT32) if taps.weight.dtype.kind == "f" else taps.weight
    return View.of(np.stack([taps.lower, taps.upper, weights], axis=1), INT32)


def plan_resize(request: Request, layer: ResizeBilinear) -> Task:
    (x,), shape = request.inputs, request.out.shape
    formula, arguments = request.finish()
    lanes = lanes_for(shape[3], request.isa.sweep)
    routine = Bilinear(Image.of(x), shape, layer.interpolation, lanes, formula)
    scratch = 2 * x.shape[2] * shape[3] * routine.sum_type.itemsize
    arguments += [x, _table(layer.height), _table(layer.width)]
    return Task(
        routine, arguments, shape[0] * shape[1], 4 * request.out.size / min(lanes, request.isa.lanes), scratch
    )
