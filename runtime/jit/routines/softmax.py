"""Softmax and its logarithm. An item is one row; the arguments are the output, the input and constants."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import DType, Layer
from tfemu.delegate.layers.softmax import (
    LogSoftmax,
    QuantizedLogSoftmax,
    QuantizedSoftmax,
    Softmax,
    WideSoftmax,
)
from tfemu.parsers.model import Array
from tfemu.runtime.jit import fixed_point
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.requantize import doubling_high_product, rounding_shift
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import fold_row, lanes_for, lowest
from tfemu.runtime.jit.task import Routine, Task
from tfemu.runtime.jit.transcendental import exp_of_negative, log
from tfemu.runtime.jit.vector import FLOAT32, INT32, INT64, Index, Vec
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed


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
class FloatLogSoftmax:
    size: int

    def emit(self, code: Code) -> None:
        out, x = (code.argument(position, FLOAT32) for position in range(2))
        for row in code.between(code.begin, code.end):
            self._emit_row(code, x + row * self.size, out + row * self.size)

    def _emit_row(self, code: Code, x: Ptr, out: Ptr) -> None:
        largest, lanes = _row_maximum(code, x, self.size), lanes_for(self.size, code.isa.sweep)

        def exponentials(start: Index, count: int) -> Vec:
            return exp_of_negative((x + start).load(count) - largest)

        total = fold_row(code, self.size, lanes, exponentials, operator.add, code.constant(0, FLOAT32))
        logarithm = log(total)
        for start in code.tiles(self.size, lanes):
            (out + start).store((x + start).load(lanes) - largest - logarithm)


@dataclass(frozen=True)
class TableSoftmax:
    """The base of the integer kinds. Their arguments end in int32 tables, the first one of exponentials."""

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
                (kept + index).store(self._kept(code, entry, distance))
                # Bytes have exponentials in Q0.31, of which the sum keeps 19 fraction bits.
                term = entry.cast(INT64)
                total.set(total.get() + (term + (1 << 11) >> 12 if x.dtype.itemsize == 1 else term))
            finish = self._finisher(code, total.get())
            for start in code.tiles(self.size, lanes):
                results = finish((kept + start).load(lanes).cast(INT64))
                (out + row * self.size + start).store(results.cast(INT32).saturate(self.result))

    def _kept(self, code: Code, exponential: Vec, distance: Vec) -> Vec:
        return exponential

    def _finisher(self, code: Code, total: Vec) -> Callable[[Vec], Vec]:
        """Return the function from what was kept of each element to its code."""
        raise NotImplementedError


class ByteSoftmax(TableSoftmax):
    def _finisher(self, code: Code, total: Vec) -> Callable[[Vec], Vec]:
        share, exponent = fixed_point.reciprocal(total)
        shift = exponent + (12 - 8 * self.result.itemsize)

        def finish(kept: Vec) -> Vec:
            product = doubling_high_product(kept, kept.like(share.cast(INT32).cast(INT64)))
            return rounding_shift(product, product.like(shift)) + lowest(self.result)

        return finish


class WordSoftmax(TableSoftmax):
    def _finisher(self, code: Code, total: Vec) -> Callable[[Vec], Vec]:
        shift = fixed_point.bit_length(total) - 1
        fraction = ((total << 17 >> shift) + 1 >> 1) - 65536
        share = (code.argument(3, INT32) + fraction.clamp(0, 65535)).load().cast(INT64)
        return lambda kept: (kept * share + (shift.like(1) << shift >> 1) >> shift).maximum(0)


class ByteLogSoftmax(TableSoftmax):
    def _kept(self, code: Code, exponential: Vec, distance: Vec) -> Vec:
        return (code.argument(3, INT32) + distance).load()

    def _finisher(self, code: Code, total: Vec) -> Callable[[Vec], Vec]:
        logarithm = fixed_point.log(total, integer_bits=12)
        return lambda kept: rounding_shift(kept - logarithm, kept.like(22)) + (255 + lowest(self.result))


def plan_softmax(request: Request, layer: Layer) -> Task:
    (x,), out, size = request.inputs, request.out, request.out.shape[-1]
    routine: Routine
    match layer:
        case Softmax():
            routine, tables = FloatSoftmax(size), [np.array([layer.beta], FLOAT32)]
        case LogSoftmax():
            routine, tables = FloatLogSoftmax(size), []
        case QuantizedSoftmax():
            routine, tables = ByteSoftmax(size, x.dtype, out.dtype), [layer.exponentials]
        case WideSoftmax():
            routine, tables = WordSoftmax(size, x.dtype, out.dtype), [layer.exponentials, layer.reciprocals]
        case QuantizedLogSoftmax():
            routine, tables = ByteLogSoftmax(size, x.dtype, out.dtype), [layer.exponentials, layer.logarithms]
    is_real = x.dtype == FLOAT32
    constants = [View.of(table) if is_real else Packed(_as_words, (View.of(table),)) for table in tables]
    return Task(routine, [out, x, *constants], x.size // size, (1.5 if is_real else 4) * x.size, 4 * size)


def _as_words(table: Array) -> Array:
    return table.astype(INT32)
