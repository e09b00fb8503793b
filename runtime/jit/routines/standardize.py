"""The normalisation of an LSTM's gates.

An item is one row. The arguments are output, input and guard, and for codes the rows' sums of squares.
"""

import operator
from dataclasses import dataclass

from tfemu.delegate.layers.recurrent import Standardize
from tfemu.delegate.quantization import Rounding
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.fixed_point import inverse_square_root
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.requantize import doubling_high_product, rounding_shift
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import fold_row, lanes_for
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT32, INT16, INT32, INT64, Index, Vec
from tfemu.runtime.views import View

_FRACTION_BITS = 10


@dataclass(frozen=True)
class StandardRows:
    size: int
    of_codes: bool
    ties_upward: bool

    def emit(self, code: Code) -> None:
        types = (INT32, INT16, INT64) if self.of_codes else (FLOAT32,) * 3
        out, x, guard = (code.argument(position, dtype) for position, dtype in enumerate(types))
        squares = code.argument(3, INT64) if self.of_codes else None
        for row in code.between(code.begin, code.end):
            operands = out + row * self.size, x + row * self.size, guard.load()
            if squares is None:
                self._emit_reals(code, *operands)
            else:
                self._emit_codes(code, *operands, (squares + row).load())

    def _sum(self, code: Code, x: Ptr, centre: Vec, squared: bool) -> Vec:
        def terms(start: Index, count: int) -> Vec:
            centered = (x + start).load(count).cast(centre.dtype) - centre
            return centered * centered if squared else centered

        return fold_row(code, self.size, code.isa.lanes, terms, operator.add, centre.like(0))

    def _emit_reals(self, code: Code, out: Ptr, x: Ptr, guard: Vec) -> None:
        mean = self._sum(code, x, guard.like(0), False) / self.size
        scale = 1 / (self._sum(code, x, mean, True) / self.size + guard).call("llvm.sqrt")
        for start in code.tiles(self.size, lanes := lanes_for(self.size, code.isa.lanes)):
            (out + start).store(((x + start).load(lanes) - mean) * scale)

    def _emit_codes(self, code: Code, out: Ptr, x: Ptr, guard: Vec, squares: Vec) -> None:
        mean = (self._sum(code, x, guard.like(0), False) << _FRACTION_BITS) / self.size
        # TFLite truncates 2^20 / size before it multiplies, which is exact only for a power of two.
        variance = squares * ((1 << 2 * _FRACTION_BITS) // self.size) - mean * mean >> 2 * _FRACTION_BITS
        mantissa, exponent = inverse_square_root(guard.where(variance < 1, variance))
        for start in code.tiles(self.size, lanes := lanes_for(self.size, code.isa.lanes)):
            centered = ((x + start).load(lanes).cast(INT32) << _FRACTION_BITS) - mean.cast(INT32)
            scaled = doubling_high_product(centered, mantissa.splat(lanes))
            bits = scaled.like(-exponent)
            if self.ties_upward:
                shifted = scaled + (scaled.like(1) << bits >> 1) >> bits
            else:
                shifted = rounding_shift(scaled, bits)
            (out + start).store(shifted.cast(INT32))


def plan_standardize(request: Request, layer: Standardize) -> Task:
    x, *squares = request.inputs
    (rows, size), of_codes = x.shape, x.dtype == INT16
    guard = View.of(int(layer.guard), INT64) if of_codes else View.of(layer.guard, FLOAT32)
    routine = StandardRows(size, of_codes, layer.rounding is Rounding.UPWARD)
    return Task(routine, [request.out, x, guard, *squares], rows, x.size + 100 * rows)
