"""Choosing elements by their values."""

from dataclasses import dataclass
from functools import partial
from math import log2

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.selection import Nonzero, TopK
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.heap import ENTRY_BYTES, Entry, Heap
from tfemu.runtime.jit.routines.rows import fill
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
        keys = np.dtype(f"i{self.dtype.itemsize}") if self.dtype.kind == "f" else self.dtype
        heap = Heap(code, code.scratch.view(keys), _is_worse)
        for item in code.between(code.begin, code.end):
            row = x + item * self.size
            heap.keep_last(self.count, self.size, partial(_entry, row))
            for _ in code.loop(self.count):
                position, slot = heap.pop().position, item * self.count + heap.size
                (values + slot).store((row + position).load())
                (code.argument(1, self.index_type) + slot).store(position.cast(self.index_type))


def _entry(row: Ptr, position: Vec) -> Entry:
    return Entry(_rank((row + position).load()), position)


def _rank(x: Vec) -> Vec:
    """Return an integer in the same order, with both zeros equal and NaN lowest."""
    if x.dtype.kind != "f":
        return x
    magnitude = abs(x).view(f"i{x.dtype.itemsize}")
    return magnitude.where(x >= 0, -magnitude).where(x.equals(x), np.iinfo(magnitude.dtype).min)


def _is_worse(a: Entry, b: Entry) -> Vec:
    return (a.key < b.key) | a.key.equals(b.key) & (a.position > b.position)


def plan_top_k(request: Request, layer: TopK) -> Task:
    (x,), size = request.inputs, request.inputs[0].shape[-1]
    routine = Largest(size, layer.count, x.dtype, layer.index_dtype)
    cycles = 3 * x.size + 20 * request.out.size * log2(1 + size)
    return Task(routine, [*request.outputs, x], x.size // size, cycles, layer.count * ENTRY_BYTES)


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
