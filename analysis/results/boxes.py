"""Boxes, as rows of left, top, right and bottom."""

from typing import Any, NamedTuple

import numpy as np

from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.inputs.pictures import Picture
from tfemu.parsers.metadata import BoxType
from tfemu.parsers.model import Array

_SIDES = ("left", "top", "right", "bottom")


class Detections(NamedTuple):
    boxes: Array
    scores: Array
    classes: Array

    def only(self, chosen: Array) -> "Detections":
        return Detections(*(array[chosen] for array in self))

    def best_first(self) -> "Detections":
        return self.only(np.argsort(-self.scores, kind="stable"))

    def on(self, picture: Picture | None) -> "Detections":
        """Turn fractions of the model's input into fractions of the picture, and cut off what is outside."""
        boxes = self.boxes.astype(np.float64)
        if picture:
            (left, top), (right, bottom) = picture.locate(0, 0), picture.locate(1, 1)
            boxes = boxes * ([right - left, bottom - top] * 2) + [left, top] * 2
        return self._replace(boxes=boxes.clip(0, 1))

    def rows(self, labels: Labels) -> list[dict[str, Any]]:
        return [
            {"class": number, "label": labels[number], "score": score, **dict(zip(_SIDES, box, strict=True))}
            for box, score, number in zip(*(array.tolist() for array in self), strict=True)
        ]


def boundaries(boxes: Array, kind: BoxType) -> Array:
    if kind is BoxType.BOUNDARIES:
        return boxes
    size = boxes[:, 2:]
    corner = boxes[:, :2] - (size / 2 if kind is BoxType.CENTER else 0)
    return np.hstack([corner, corner + size])


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def overlaps(box: Array, others: Array) -> Array:
    """Return the intersection over the union of one box with each of the others."""
    shared = areas(np.hstack([np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])]))
    return np.asarray(shared / np.maximum(areas(box) + areas(others) - shared, np.finfo(np.float32).tiny))


def suppressed(found: Detections, most_overlap: float, most_boxes: int) -> Detections:
    """Keep each box that no better one of its class overlaps too much."""
    found = found.best_first()
    left, kept = np.arange(len(found.scores)), list[int]()
    while left.size and len(kept) < most_boxes:
        best, left = left[0], left[1:]
        kept.append(best)
        is_other = found.classes[left] != found.classes[best]
        left = left[is_other | (overlaps(found.boxes[best], found.boxes[left]) <= most_overlap)]
    return found.only(np.array(kept, np.intp))
