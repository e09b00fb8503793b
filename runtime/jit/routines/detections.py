"""The post-processing of SSD detectors: the best boxes, with their classes."""

from dataclasses import dataclass
from math import inf

from tfemu.delegate.counting import round_up
from tfemu.delegate.layers.detection import SelectDetections
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.boxes import Box
from tfemu.runtime.jit.routines.heap import ENTRY_BYTES, Entry, Heap
from tfemu.runtime.jit.routines.rows import fill, fold_row, lanes_for
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT32, INT32, INT64, Index, Vec
from tfemu.runtime.views import View


@dataclass(frozen=True)
class Detect:
    """Takes the best of all groups at each turn, which equals suppressing in each group and then merging.

    The arguments are the layer's outputs, its inputs, and the thresholds for score and for overlap.
    Scratch holds each group's live scores, each group's best, each group's wins, and a heap of classes.
    """

    boxes: int
    columns: int
    classes: int
    detections: int
    classes_per_detection: int
    quota: int | None
    """How often each class may win, if boxes compete within classes. Otherwise there is one group."""

    @property
    def groups(self) -> int:
        return 1 if self.quota is None else self.classes

    @property
    def heap_start(self) -> int:
        return round_up(4 * self.groups * (self.boxes + 2), ENTRY_BYTES)

    def emit(self, code: Code) -> None:
        live = code.scratch.view(FLOAT32)
        bests = live + self.groups * self.boxes
        wins, found = (bests + self.groups).view(INT32), code.variable(0)
        for position, width in enumerate((4, 1, 1)):
            fill(
                code,
                code.argument(position, FLOAT32),
                width * self.detections * self.classes_per_detection,
                0,
            )
        fill(code, wins, self.groups, 0)
        self._emit_live_scores(code, live)
        for group in code.loop(self.groups):
            (bests + group).store(_highest(code, live + group * self.boxes, self.boxes))
        with code.forever() as leave_if:
            best = _highest(code, bests, self.groups)
            leave_if(best.equals(-inf) | (found.get() >= self.detections))
            group = _first(code, bests, self.groups, best)
            row = live + group * self.boxes
            self._emit_detection(code, found.get(), group, box := _first(code, row, self.boxes, best))
            found.set(found.get() + 1)
            self._emit_suppression(code, row, box)
            (wins + group).store(won := (wins + group).load() + 1)
            (bests + group).store(_highest(code, row, self.boxes).where(won.differs(self.quota or 0), -inf))
        code.argument(3, FLOAT32).store(found.get().cast(FLOAT32))

    def _scores(self, code: Code, box: Index) -> Ptr:
        return code.argument(5, FLOAT32) + box * self.columns + (self.columns - self.classes)

    def _emit_live_scores(self, code: Code, live: Ptr) -> None:
        threshold = code.argument(6, FLOAT32).load()
        for box in code.loop(self.boxes):
            scores = self._scores(code, box)
            for group in code.loop(self.groups):
                score = (
                    _highest(code, scores, self.classes) if self.quota is None else (scores + group).load()
                )
                (live + group * self.boxes + box).store(score.where(score >= threshold, -inf))

    def _emit_suppression(self, code: Code, row: Ptr, box: Vec) -> None:
        corners, threshold = code.argument(4, FLOAT32), (code.argument(6, FLOAT32) + 1).load()
        lanes = lanes_for(self.boxes, code.isa.lanes)
        winner = Box(*(part.splat(lanes) for part in Box.at(corners, box)))
        (row + box).store(code.constant(-inf, FLOAT32))
        for first in code.tiles(self.boxes, lanes):
            with code.when(((scores := (row + first).load(lanes)) > -inf).any()):
                beaten = winner.overlap(Box.at(corners, first, lanes)) > threshold
                (row + first).store(scores.where(~beaten, -inf))

    def _emit_detection(self, code: Code, number: Vec, group: Vec, box: Vec) -> None:
        scores = self._scores(code, box)

        def write(slot: Vec, label: Vec) -> None:
            (code.argument(0, FLOAT32) + slot * 4).store((code.argument(4, FLOAT32) + box * 4).load(4))
            (code.argument(1, FLOAT32) + slot).store(label.cast(FLOAT32))
            (code.argument(2, FLOAT32) + slot).store((scores + label).load())

        if self.quota is not None:
            write(number, group)
            return
        heap = Heap(code, (code.scratch + self.heap_start).view(FLOAT32))
        count = min(self.classes_per_detection, self.classes)
        heap.keep_last(count, self.classes, lambda label: Entry((scores + label).load(), label))
        for _ in code.loop(count):
            label = heap.pop().position
            write(number * self.classes_per_detection + heap.size, label)


def _highest(code: Code, row: Ptr, size: int) -> Vec:
    """NaN wins, and so drops a box that has it among its scores."""

    def higher(a: Vec, b: Vec) -> Vec:
        return a.where((a > b) | a.differs(a), b)

    lowest = code.constant(-inf, FLOAT32)
    return fold_row(code, size, code.isa.lanes, lambda at, count: (row + at).load(count), higher, lowest)


def _first(code: Code, row: Ptr, size: int, wanted: Vec) -> Vec:
    def places(start: Index, count: int) -> Vec:
        scores = (row + start).load(count)
        indices = code.sequence(scores.lanes, INT32) + code.index(start).cast(INT32)
        return indices.where(scores.equals(wanted), size - 1)

    return fold_row(code, size, code.isa.lanes, places, Vec.minimum, code.constant(size - 1, INT32)).cast(
        INT64
    )


def plan_detections(request: Request, layer: SelectDetections) -> Task:
    _, boxes, columns = request.inputs[1].shape
    counts = layer.classes, layer.detections, layer.classes_per_detection, layer.detections_per_class
    routine = Detect(boxes, columns, *counts)
    thresholds = View.of([layer.score_threshold, layer.overlap_threshold], FLOAT32)
    cycles, scratch = boxes * (columns + layer.detections), routine.heap_start + layer.classes * ENTRY_BYTES
    return Task(routine, [*request.outputs, *request.inputs, thresholds], 1, cycles, scratch)
