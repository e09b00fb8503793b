"""Decoding the single output of a YOLO detector, which leaves that work to the application."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfemu.analysis.results.boxes import Detections, boundaries, suppressed
from tfemu.parsers.metadata import BoxType
from tfemu.parsers.model import Array, Shape

_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_ANCHORS_A_CELL = (1, 3)
_MOST_OVERLAP = 0.65
_MOST_BOXES = 300
_MOST_FINISHED_ROWS = 1000
_LARGEST_FRACTION = 4  # A box may reach far past the picture, but a box in pixels is larger still.
_FOLLOWS_GRID = 0.8
_COCO_COLUMNS = 4 + 80
_POSE_COLUMNS = 4 + 1 + 17 * 3


@dataclass(frozen=True)
class YoloHead:
    size: tuple[int, int]
    """The input's width and height."""
    is_transposed: bool = False
    strides: tuple[int, ...] = ()
    """Those of its grids. It has none if its rows are finished boxes: corners, score and class."""
    anchors: int = 1
    has_objectness: bool = False
    classes: int | None = None

    @classmethod
    def of(cls, shape: Shape, size: tuple[int, int], names: int | None = None) -> "YoloHead | None":
        """Know a head by its row for each cell. The number of class names settles what its columns are."""
        if len(shape) != 3 or shape[0] != 1:
            return None
        for is_transposed, (rows, columns) in (False, shape[1:]), (True, shape[:0:-1]):
            for strides, anchors in ((each, count) for each in _PYRAMIDS for count in _ANCHORS_A_CELL):
                if columns < 5 or rows != anchors * _cell_count(size, strides):
                    continue
                has_objectness = columns > 5 and (
                    anchors > 1 or not (is_transposed or columns == _COCO_COLUMNS)
                )
                if names in (columns - 4, columns - 5):
                    has_objectness = names == columns - 5
                classes = columns - 4 - has_objectness
                if columns == _POSE_COLUMNS and is_transposed and names != classes:
                    classes, has_objectness = 1, False  # The rest are a person's keypoints.
                return cls(size, is_transposed, strides, anchors, has_objectness, classes)
        return cls(size) if shape[2] == 6 and 1 < shape[1] <= _MOST_FINISHED_ROWS else None

    def __call__(self, output: Array, lowest_score: float) -> Detections | None:
        """Return boxes as fractions of the input, or None if the values cannot be a detector's."""
        rows = output[0].T if self.is_transposed else output[0]
        if self.classes is None:
            return self._finished(np.nan_to_num(rows), lowest_score)
        scores = np.nan_to_num(rows[:, 4 : 4 + self.has_objectness + self.classes])
        if scores.min() < -0.5:  # They are logits.
            scores = (1 + np.tanh(scores / 2)) / 2
        by_class = scores[:, int(self.has_objectness) :]
        best = by_class.max(axis=1) * (scores[:, 0] if self.has_objectness else 1)
        boxes = boundaries(self._fractions(rows[:, :4].astype(np.float64)), BoxType.CENTER)
        found = Detections(boxes, best, by_class.argmax(axis=1))
        found = found.only((best >= lowest_score) & np.isfinite(boxes).all(axis=1))
        return suppressed(found, _MOST_OVERLAP, _MOST_BOXES)

    def _finished(self, rows: Array, lowest_score: float) -> Detections | None:
        boxes, scores, classes = rows[:, :4], rows[:, 4], np.rint(rows[:, 5])
        # A quantised output holds class numbers only roughly.
        if scores.min() < -0.1 or scores.max() > 1.5 or np.abs(rows[:, 5] - classes).max() > 0.4:
            return None
        boxes = boxes / (self.size * 2) if boxes.max() > _LARGEST_FRACTION else boxes
        return Detections(boxes, scores, classes.astype(int)).only(scores >= lowest_score).best_first()

    @np.errstate(all="ignore")
    def _fractions(self, boxes: Array) -> Array:
        reach = np.abs(np.nan_to_num(boxes[:, :2], posinf=0, neginf=0)).max()
        if self.has_objectness and self.anchors == 1 and reach < max(self.size) / 8:
            cells, strides = _grid(self.size, self.strides)
            # Centres that are decoded already follow their cells. YOLOX's offsets do not.
            if not np.corrcoef(boxes[:, 0], cells[:, 0] * strides[:, 0])[0, 1] > _FOLLOWS_GRID:
                pixels = np.hstack([boxes[:, :2] + cells, np.exp(boxes[:, 2:])]) * strides
                return np.asarray(pixels / (self.size * 2))
        return boxes / (self.size * 2) if reach > _LARGEST_FRACTION else boxes


def _cell_count(size: tuple[int, int], strides: tuple[int, ...]) -> int:
    return sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides)


@lru_cache(maxsize=2)
def _grid(size: tuple[int, int], strides: tuple[int, ...]) -> tuple[Array, Array]:
    """Return each cell's column and row, and its stride."""
    levels = [
        np.indices([-(-side // stride) for side in size[::-1]])[::-1].reshape(2, -1).T for stride in strides
    ]
    return np.vstack(levels), np.repeat(strides, [len(level) for level in levels])[:, None]
