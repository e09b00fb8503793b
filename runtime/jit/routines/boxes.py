"""Boxes: decoding them, their overlap, and non-maximum suppression."""

from dataclasses import dataclass
from math import log2
from typing import NamedTuple

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.layers.detection import DecodeBoxes, NonMaxSuppression
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code, Variable, tile_start
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.precise import wide_exp
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.heap import ENTRY_BYTES, Entry, Heap
from tfemu.runtime.jit.routines.rows import fill, lanes_for
from tfemu.runtime.jit.task import Complaint, Task
from tfemu.runtime.jit.vector import BOOL, FLOAT32, FLOAT64, INT32, INT64, Index, Vec
from tfemu.runtime.views import View


class Box(NamedTuple):
    """One box in each lane. A NaN among its corners makes every overlap NaN."""

    top: Vec
    left: Vec
    bottom: Vec
    right: Vec
    area: Vec

    @classmethod
    def at(cls, corners: Ptr, first: Index, count: int = 1) -> "Box":
        y, x, other_y, other_x = _columns(corners + first * 4, 4, count)
        top, left, bottom, right = (
            y.minimum(other_y),
            x.minimum(other_x),
            y.maximum(other_y),
            x.maximum(other_x),
        )
        return cls(top, left, bottom, right, abs(other_y - y) * abs(other_x - x))

    def overlap(self, other: "Box") -> Vec:
        """Return the intersection over union. An empty box overlaps nothing."""
        height = (self.bottom.minimum(other.bottom) - self.top.maximum(other.top)).maximum(0)
        width = (self.right.minimum(other.right) - self.left.maximum(other.left)).maximum(0)
        shared, is_empty = height * width, (self.area <= 0) | (other.area <= 0)
        return (shared / (self.area + other.area - shared)).where(~is_empty, 0)


def _columns(rows: Ptr, width: int, count: int) -> list[Vec]:
    return [rows.gather(range(column, column + width * count, width)) for column in range(4)]


@dataclass(frozen=True)
class Decode:
    """An item is one vector of boxes. The arguments: the corners, the encodings, the anchors, the scales."""

    boxes: int
    width: int
    lanes: int

    def emit(self, code: Code) -> None:
        out, encodings, anchors = (code.argument(position, FLOAT32) for position in range(3))
        scales = [(code.argument(3, FLOAT64) + column).load() for column in range(4)]
        for item in code.between(code.begin, code.end):
            first = tile_start(item, self.boxes, self.lanes)
            encoded = _columns(encodings + first * self.width, self.width, self.lanes)
            offsets = [column.cast(FLOAT64) / scale for column, scale in zip(encoded, scales, strict=True)]
            anchor = [column.cast(FLOAT64) for column in _columns(anchors + first * 4, 4, self.lanes)]
            for axis in range(2):
                centre = (offsets[axis] * anchor[2 + axis] + anchor[axis]).cast(FLOAT32)
                half = (0.5 * wide_exp(offsets[2 + axis]) * anchor[2 + axis]).cast(FLOAT32)
                code.fail_if((half < 0).any())
                for column, corner in ((axis, centre - half), (2 + axis, centre + half)):
                    (out + first * 4).scatter(corner, range(column, 4 * self.lanes, 4))


def plan_decode(request: Request, layer: DecodeBoxes) -> Task:
    _, boxes, width = request.inputs[0].shape
    routine = Decode(boxes, width, lanes_for(boxes, request.isa.lanes // 2))
    arguments = [request.out, *request.inputs, View.of(layer.scales, FLOAT64)]
    complaint = Complaint(str, ("an anchor has a negative height or width",))
    return Task(routine, arguments, ceil_div(boxes, routine.lanes), 20 * boxes, complaint=complaint)


@dataclass(frozen=True)
class Suppress:
    """The arguments are the layer's outputs and then its inputs.

    Scratch holds a heap of negated scores, and behind it how many winners have lowered each box's score.
    """

    boxes: int
    count: int

    def emit(self, code: Code) -> None:
        winners, kept_scores = code.argument(0, INT32), code.argument(1, FLOAT32)
        score_threshold, sigma = (code.argument(position, FLOAT32).load() for position in (6, 7))
        code.fail_if(sigma < 0)
        heap, found = Heap(code, code.scratch.view(FLOAT32)), code.variable(0)
        compared = (code.scratch + self.boxes * ENTRY_BYTES).view(INT64)
        for out, count in ((winners, self.count), (kept_scores, self.count), (compared, self.boxes)):
            fill(code, out, count, 0)
        for box in code.loop(self.boxes):
            with code.when((score := (code.argument(4, FLOAT32) + box).load()) > score_threshold):
                heap.push(Entry(-score, code.index(box)))
        limit = heap.size.minimum(self.count)
        with code.forever() as leave_if:
            leave_if(heap.size.equals(0) | (found.get() >= limit))
            key, box = heap.pop()
            lowered = code.variable(-key)
            with code.when(self._survives(code, box, found.get(), (compared + box).load(), lowered)):
                (compared + box).store(found.get())
                with code.when(lowered.get().equals(-key)):
                    (winners + found.get()).store(box.cast(INT32))
                    (kept_scores + found.get()).store(-key)
                    found.set(found.get() + 1)
                # Even a chosen box goes back, as in LiteRT. Its overlap with itself then drops it.
                with code.when(lowered.get() > score_threshold):
                    heap.push(Entry(-lowered.get(), box))
        code.argument(2, INT32).store(found.get().cast(INT32))

    def _survives(self, code: Code, box: Vec, found: Vec, compared: Vec, score: Variable) -> Vec:
        """Meet the winners, the latest first, and lower the score for those that are new to the box."""
        corners, threshold, sigma = (code.argument(position, FLOAT32) for position in (3, 5, 7))
        own, rival = Box.at(corners, box), code.variable(found)
        survives = code.variable(code.constant(True, BOOL))
        with code.forever() as leave_if:
            rival.set(rival.get() - 1)
            leave_if(rival.get() < 0)
            overlap = own.overlap(Box.at(corners, (code.argument(0, INT32) + rival.get()).load().cast(INT64)))
            survives.set(~(overlap >= threshold.load()))
            leave_if(~survives.get())
            with code.when((sigma.load() > 0) & (rival.get() >= compared)):
                exponent = (-0.5 / sigma.load().cast(FLOAT64)).cast(FLOAT32) * overlap * overlap
                score.set(score.get() * wide_exp(exponent.cast(FLOAT64)).cast(FLOAT32))
        return survives.get()


def _negative_sigma(sigma: Array) -> str:
    return f"its sigma {sigma.item()} is negative"


def plan_suppression(request: Request, layer: NonMaxSuppression) -> Task:
    boxes, complaint = request.inputs[1].size, Complaint(_negative_sigma, (request.inputs[-1],))
    cycles = boxes * (10 * log2(1 + boxes) + 5 * min(layer.count, boxes))
    arguments = request.outputs + request.inputs
    return Task(Suppress(boxes, layer.count), arguments, 1, cycles, boxes * (ENTRY_BYTES + 8), complaint)
