"""Copying the slices that another input names. Every index is checked before it is used."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.indexing import FlatIndex, Gather, stray_index, stray_point
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import lanes_for
from tfemu.runtime.jit.task import Complaint, Task
from tfemu.runtime.jit.vector import INT64, UINT8


@dataclass(frozen=True)
class TakeSlices:
    """The data is [batches, outer, size, slice]. An item is one index of the first two."""

    batches: int
    outer: int
    size: int
    slice_bytes: int
    count: int
    index_type: DType

    def emit(self, code: Code) -> None:
        out, x, indices = code.argument(0, UINT8), code.argument(1, UINT8), code.argument(2, self.index_type)
        lanes = lanes_for(self.slice_bytes, 8 * code.isa.lanes)
        for item in code.between(code.begin, code.end):
            batch, _ = unravel(item, (self.batches, self.outer))
            for position in code.loop(self.count):
                index = (indices + batch * self.count + position).load().cast(INT64)
                code.fail_if((index < 0) | (index >= self.size))
                source = x + (item * self.size + index) * self.slice_bytes
                target = out + (item * self.count + position) * self.slice_bytes
                for start in code.tiles(self.slice_bytes, lanes):
                    (target + start).store((source + start).load(lanes))


def plan_gather(request: Request, layer: Gather) -> Task:
    x, indices = request.inputs
    batches, outer = prod(x.shape[: layer.batch_dims]), prod(x.shape[layer.batch_dims : layer.axis])
    size, slice_bytes = x.shape[layer.axis], prod(x.shape[layer.axis + 1 :]) * x.itemsize
    routine = TakeSlices(batches, outer, size, slice_bytes, indices.size // batches, indices.dtype)
    cycles, complaint = request.out.nbytes / min(slice_bytes, 16), Complaint(stray_index, (indices, size))
    return Task(routine, [request.out, x, indices], batches * outer, cycles, complaint=complaint)


@dataclass(frozen=True)
class FlattenCoordinates:
    """An item is one point."""

    shape: Shape
    index_type: DType

    def emit(self, code: Code) -> None:
        out, points = code.argument(0, INT64), code.argument(1, self.index_type)
        for item in code.between(code.begin, code.end):
            flat = code.index(0)
            for axis, size in enumerate(self.shape):
                index = (points + item * len(self.shape) + axis).load().cast(INT64)
                code.fail_if((index < 0) | (index >= size))
                flat = flat * size + index
            (out + item).store(flat)


def plan_flat_index(request: Request, layer: FlatIndex) -> Task:
    points = request.inputs[0].reshape((request.out.size, len(layer.shape)))
    complaint = Complaint(stray_point, (points, np.array(layer.shape)))
    return Task(
        FlattenCoordinates(layer.shape, points.dtype),
        [request.out, points],
        request.out.size,
        points.size,
        complaint=complaint,
    )
