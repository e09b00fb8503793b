"""Choosing elements by their values."""

from dataclasses import dataclass
from math import log2

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.selection import Nonzero, TopK
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.heap import ENTRY_BYTES, Entry, Heap, has_lower_key
from tfemu.runtime.jit.routines.rows import fill, lanes_for
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import INT32, INT64, Vec


@dataclass(frozen=True)
class Largest:
    """An item is one row. The arguments are the values, their indices and the input."""

    size: int
    count: int
    dtype: DType
    index_type: DType

    def emit(self, code: Code) -> None:
        values, x = code.argument(0, self.dtype), code.argument(2, self.dtype)
        keys = (code.scratch + self.count * ENTRY_BYTES).view(INT64)
        # Below a narrow rank there is room for the position, and then no two keys are equal.
        heap = Heap(code, code.scratch.view(INT64), has_lower_key if self.dtype.itemsize < 8 else _is_worse)
        for item in code.between(code.begin, code.end):
            row = x + item * self.size
            for start in code.tiles(self.size, lanes := lanes_for(self.size, code.isa.lanes)):
                ranks, positions = _rank((row + start).load(lanes)), code.sequence(lanes, INT64) + start
                (keys + start).store(
                    ranks << 32 | (1 << 32) - 1 - positions if self.dtype.itemsize < 8 else ranks
                )
            heap.keep_last(self.count, self.size, lambda position: Entry((keys + position).load(), position))
            for _ in code.loop(self.count):
                position, slot = heap.pop().position, item * self.count + heap.size
                (values + slot).store((row + position).load())
                (code.argument(1, self.index_type) + slot).store(position.cast(self.index_type))


def _rank(x: Vec) -> Vec:
    """Return an int64 in the same order, with both zeros equal and NaN lowest."""
    signed = np.dtype(f"i{x.dtype.itemsize}")
    lowest = np.iinfo(signed).min
    if x.dtype.kind == "f":
        magnitude = abs(x).view(signed)
        x = magnitude.where(x >= 0, -magnitude).where(x.equals(x), lowest)
    return (x.view(signed) ^ lowest if x.dtype.kind == "u" else x).cast(INT64)


def _is_worse(a: Entry, b: Entry) -> Vec:
    return (a.key < b.key) | a.key.equals(b.key) & (a.position > b.position)


def plan_top_k(request: Request, layer: TopK) -> Task:
    (x,), size = request.inputs, request.inputs[0].shape[-1]
    routine = Largest(size, layer.count, x.dtype, layer.index_dtype)
    cycles = 3 * x.size + 20 * request.out.size * log2(1 + size)
    return Task(routine, [*request.outputs, x], x.size // size, cycles, layer.count * ENTRY_BYTES + 8 * size)


@dataclass(frozen=True)
class FindNonzero:
    """The arguments are the coordinates, their count and the input."""

    shape: Shape
    size: int
    dtype: DType

    def emit(self, code: Code) -> None:
        out, x, rank = code.argument(0, INT64), code.argument(2, self.dtype), len(self.shape)
        fill(code, out, self.size * rank, 0)
        found = code.variable(0)
        for position in code.loop(self.size):
            with code.when((x + position).load().differs(0)):
                for axis, coordinate in enumerate(unravel(position, self.shape)):
                    (out + found.get() * rank + axis).store(code.index(coordinate))
                found.set(found.get() + 1)
        code.argument(1, INT32).store(found.get().cast(INT32))


def plan_nonzero(request: Request, layer: Nonzero) -> Task:
    (x,) = request.inputs
    return Task(FindNonzero(x.shape, x.size, x.dtype), [*request.outputs, x], 1, 5 * x.size)
