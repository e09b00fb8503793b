"""Softmax over the last axis. An item is one row; the arguments are the output, the input and constants."""

import operator
from dataclasses import dataclass

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.softmax import QuantizedSoftmax, Softmax
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.requantize import doubling_high_product, rounding_shift
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import fold_row, lanes_for, lowest
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.transcendental import exp_of_negative
from tfemu.runtime.jit.vector import BOOL, FLOAT32, INT32, INT64, Index, Vec
from tfemu.runtime.views import View


def _row_maximum(code: Code, row: Ptr, size: int) -> Vec:
    start = code.constant(lowest(row.dtype), row.dtype)
    return fold_row(code, size, code.isa.sweep, lambda at, count: (row + at).load(count), Vec.maximum, start)


@dataclass(frozen=True)
class FloatSoftmax:
    size: int

    def emit(self, code: Code) -> None:
        out, x, beta = (code.argument(position, FLOAT32) for position in range(3))
        for row in code.between(code.begin, code.end):
            at = row * self.size
            emit_softmax(code, self.size, x + at, out + at, code.scratch.view(FLOAT32), beta.load())


def emit_softmax(code: Code, size: int, x: Ptr, out: Ptr, kept: Ptr, beta: Vec) -> None:
    """Emit the softmax of one row. `kept` is room for another."""
    largest, lanes = _row_maximum(code, x, size), lanes_for(size, code.isa.sweep)

    def exponentials(start: Index, count: int) -> Vec:
        results = exp_of_negative(((x + start).load(count) - largest) * beta)
        (kept + start).store(results, count)
        return results

    share = 1 / fold_row(code, size, lanes, exponentials, operator.add, code.constant(0, FLOAT32))
    for start in code.tiles(size, lanes):
        (out + start).store((kept + start).load(lanes) * share)


@dataclass(frozen=True)
class ByteSoftmax:
    size: int
    source: DType
    result: DType

    def emit(self, code: Code) -> None:
        out, x, table = code.argument(0, self.result), code.argument(1, self.source), code.argument(2, INT32)
        kept, lanes = code.scratch.view(INT32), lanes_for(self.size, code.isa.lanes)
        for row in code.between(code.begin, code.end):
            codes = x + row * self.size
            largest, total = _row_maximum(code, codes, self.size).cast(INT64), code.variable(0)
            for index in code.loop(self.size):
                distance = largest - (codes + index).load().cast(INT64)
                entry = (table + distance).load()
                (kept + index).store(entry)
                total.set(total.get() + (entry.cast(INT64) + (1 << 11) >> 12))
            share, exponent = _reciprocal(code, total.get())
            shift = exponent + (12 - 8 * self.result.itemsize)
            for start in code.tiles(self.size, lanes):
                product = doubling_high_product((kept + start).load(lanes), share.splat(lanes))
                steps = rounding_shift(product, product.like(shift)).cast(INT32)
                (out + row * self.size + start).store((steps + lowest(self.result)).saturate(self.result))


def _reciprocal(code: Code, x: Vec) -> tuple[Vec, Vec]:
    """As `fixed_point.reciprocal`: three Newton steps from 48/17 - 32/17 * d, in Q2.29."""
    exponent = 63 - x.call_exact("llvm.ctlz.i64", code.constant(False, BOOL))
    half = (x << 62 - exponent) >> 32
    estimate = doubling_high_product(half, x.like(-1010580540)) + 1515870810
    for _ in range(3):
        error = (1 << 29) - doubling_high_product(half, estimate)
        estimate += doubling_high_product(estimate, error) << 2
    return (estimate << 1).saturate(INT32), exponent


def plan_softmax(request: Request, layer: Softmax | QuantizedSoftmax) -> Task:
    (x,), size = request.inputs, request.out.shape[-1]
    if isinstance(layer, Softmax):
        routine, constants = FloatSoftmax(size), View.of([layer.beta], FLOAT32)
        return Task(routine, [request.out, x, constants], x.size // size, 1.5 * x.size, 4 * size)
    table = View.of(layer.exponentials, INT32)
    return Task(
        ByteSoftmax(size, x.dtype, layer.dtype), [request.out, x, table], x.size // size, 4 * x.size, 4 * size
    )
