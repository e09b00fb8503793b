"""Work that scales each row by something measured on it, while the row is in the cache. An item is a row."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from tfemu.delegate.layers.normalization import Normalize
from tfemu.delegate.layers.product import QuantizeRows
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.formula import Formula, Strides, along_last_axis, merge_axes
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.requantize import round_away
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import fold_row, lanes_for
from tfemu.runtime.jit.task import Task, element_strides
from tfemu.runtime.jit.vector import FLOAT32, FLOAT64, INT8, INT16, INT32, Index, Vec
from tfemu.runtime.views import View


def _fold(
    code: Code, size: int, load: Callable[[Index, int], Vec], combine: Callable[[Vec, Vec], Vec]
) -> Vec:
    """Four registers at a time hide the latency of `combine`."""
    return fold_row(code, size, 4 * code.isa.lanes, load, combine, code.constant(0, FLOAT32))


@dataclass(frozen=True)
class NormalizeRows:
    """Its own arguments are the input and epsilon."""

    shape: Shape
    strides: Strides
    centred: bool
    formula: Formula

    def emit(self, code: Code) -> None:
        x, epsilon = (code.argument(self.formula.arguments + number, FLOAT32) for number in range(2))
        for item in code.between(code.begin, code.end):
            position = unravel(item, self.shape[:-1])
            self._emit_row(code, x.at(position, self.strides), epsilon.load(), position)

    def _emit_row(self, code: Code, row: Ptr, epsilon: Vec, position: list[Index]) -> None:
        size = self.shape[-1]

        def load(start: Index, count: int) -> Vec:
            return (row + start).load(count)

        mean = _fold(code, size, load, operator.add) / size if self.centred else 0

        def squares(start: Index, count: int) -> Vec:
            deviations = load(start, count) - mean
            return deviations * deviations

        gain = 1 / (_fold(code, size, squares, operator.add) / size + epsilon).call("llvm.sqrt")
        lanes = lanes_for(size, code.isa.sweep)
        write = self.formula.writer(code, [*position, None], along_last_axis(lanes))
        for start in code.tiles(size, lanes):
            write([*position, start], (load(start, lanes) - mean) * gain)


def plan_normalize(request: Request, layer: Normalize) -> Task:
    (x,), (formula, arguments) = request.inputs, request.finish()
    by_row = [strides[:-1] for strides in (element_strides(x), *formula.layouts)]
    rows, (strides, *merged) = merge_axes(x.shape[:-1], by_row)
    layouts = [(*outer, whole[-1]) for outer, whole in zip(merged, formula.layouts, strict=True)]
    routine = NormalizeRows((*rows, x.shape[-1]), strides, layer.centred, formula.with_layouts(layouts))
    return Task(routine, [*arguments, x, View.of([layer.epsilon], FLOAT32)], prod(rows), x.size / 4)


@dataclass(frozen=True)
class QuantizeEachRow:
    """The arguments are the input, the codes, the scales and the zero points."""

    size: int
    asymmetric: bool

    def emit(self, code: Code) -> None:
        x, codes, scales, zero_points = map(code.argument, range(4), (FLOAT32, INT8, FLOAT32, INT8))
        lanes, reach = lanes_for(self.size, 2 * code.isa.lanes), 256 if self.asymmetric else 127
        for item in code.between(code.begin, code.end):
            row = x + item * self.size
            scale, gain, zero_point = (self._asymmetric if self.asymmetric else self._symmetric)(code, row)
            (scales + item).store(scale)
            (zero_points + item).store(zero_point.cast(INT8))
            for start in code.tiles(self.size, lanes):
                steps = _whole((row + start).load(lanes) * gain, -reach, reach)
                narrowed = code.isa.narrow_to_bytes(steps, zero_point.cast(INT16).splat(lanes), INT8)
                (codes + item * self.size + start).store(narrowed)

    def _symmetric(self, code: Code, row: Ptr) -> tuple[Vec, Vec, Vec]:
        """Return the scale, what the inputs are multiplied by, and the zero point."""
        peak = _fold(code, self.size, lambda start, count: abs((row + start).load(count)), Vec.maximum)
        peak = peak.where(peak.differs(0), 127)
        return peak / 127, 127 / peak, code.constant(0, INT32)

    def _asymmetric(self, code: Code, row: Ptr) -> tuple[Vec, Vec, Vec]:
        low, high = (
            _fold(code, self.size, lambda start, count: (row + start).load(count), extreme)
            for extreme in (Vec.minimum, Vec.maximum)
        )
        span = high - low
        exact_scale = span.where(span.differs(0), 255).cast(FLOAT64) / 255
        below, above = low.cast(FLOAT64) / exact_scale, high.cast(FLOAT64) / exact_scale
        zero_point = (-128 - below).where(128 - below < above + 127, 127 - above)
        scale = exact_scale.cast(FLOAT32)
        return scale, 1 / scale, _whole(zero_point, -128, 127)


def _whole(x: Vec, low: int, high: int) -> Vec:
    """Clamp, and round half away from zero. NaN becomes 0."""
    return round_away(x.maximum(low).minimum(high)).cast(INT32).where(x.equals(x), 0)


def plan_quantize_rows(request: Request, layer: QuantizeRows) -> Task:
    (x,), rows = request.inputs, request.outputs[1].size
    return Task(QuantizeEachRow(x.size // rows, layer.asymmetric), [x, *request.outputs], rows, x.size / 4)
