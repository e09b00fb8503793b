"""Mean average precision, as COCO defines it and pycocotools computes it."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfemu.analysis.evaluation.annotations import Annotation, find_annotations
from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.running import Outputs
from tfemu.analysis.evaluation.task import Figures, Record, Task, packed, unpacked
from tfemu.analysis.evaluation.truths import Truths
from tfemu.analysis.results.boxes import Detections, areas, overlaps
from tfemu.analysis.results.detectors import Detector
from tfemu.analysis.results.findings import Boxes
from tfemu.errors import InputError, RunError
from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.model import Array

_LOWEST_SCORE = 0.001  # Average precision needs the unlikely boxes too.
_MATCHING_OVERLAP = 0.5
_NAMES_SHOWN = 4
_STATISTICS = {"map": 0, "map50": 1, "map75": 2, "map_small": 3, "map_medium": 4, "map_large": 5, "recall": 8}


@dataclass(frozen=True, eq=False)
class Detection(Task):
    name = "detection"
    rating = "F1"

    detector: Detector
    labels: Labels
    threshold: float

    def find_truths(self, root: Path, samples: Sequence[str], given: Path | None) -> Truths | None:
        count = self.detector.head.classes if self.detector.head else None
        return find_annotations(root, samples, given, self.labels, count)

    def read(self, outputs: Outputs, example: Example) -> Detections:
        found = self.detector(outputs[0], min(_LOWEST_SCORE, self.threshold))
        if found is None:
            raise RunError("the outputs are no boxes; --task values compares them as they are")
        found = found.on(example.picture).best_first()
        return found.only(np.flatnonzero(np.isfinite(found.boxes).all(axis=1)))

    def judge(self, answer: Detections, example: Example) -> Record:
        return self._record(answer, example.truth, self._annotated_size(example))

    def agree(self, answer: Detections, other: Detections, example: Example) -> Record:
        # A box without area matches nothing, not even itself.
        sure = other.only((other.scores >= self.threshold) & (areas(other.boxes) > 0))
        stand_in = Annotation("", sure.boxes, sure.classes)
        return self._record(answer.only(areas(answer.boxes) > 0), stand_in, self._size(example))

    def figures(self, records: Sequence[Record]) -> Figures:
        from pycocotools.cocoeval import COCOeval

        true = [unpacked(record["true"], np.float64).reshape(-1, 7) for record in records]
        found = [unpacked(record["found"], np.float32).reshape(-1, 6) for record in records]
        classes = sorted({int(number) for table in true for number in table[:, 4]})
        if not classes:
            return dict.fromkeys(_STATISTICS)
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(
                _coco(true, classes, ("area", "iscrowd")), _coco(found, classes, ("score",)), "bbox"
            )
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        values = {name: float(evaluation.stats[at]) for name, at in _STATISTICS.items()}
        return {name: None if value < 0 else round(value, 12) for name, value in values.items()}

    def describe(self, answer: Detections) -> str:
        return self._listed(answer.classes[answer.scores >= self.threshold].tolist())

    def describe_truth(self, example: Example) -> str:
        return self._listed(example.truth.classes.tolist())

    def finding(self, answer: Detections) -> Boxes:
        return Boxes("", answer.only(answer.scores >= self.threshold).rows(self.labels))

    def true_finding(self, example: Example) -> Boxes:
        truth: Annotation = example.truth
        boxes = truth.boxes / (self._annotated_size(example) * 2) if truth.in_pixels else truth.boxes
        rows = Detections(boxes, np.ones(len(boxes)), truth.classes).rows(self.labels)
        return Boxes("", [{key: value for key, value in row.items() if key != "score"} for row in rows])

    def _size(self, example: Example) -> tuple[float, float]:
        return example.picture.image.size if example.picture else self.detector.size or (1, 1)

    def _annotated_size(self, example: Example) -> tuple[float, float]:
        """A picture may have been scaled since it was annotated, but not turned or cropped."""
        truth: Annotation = example.truth
        (width, height), (own_width, own_height) = truth.size or self._size(example), self._size(example)
        if example.picture and abs(width * own_height - height * own_width) > width + height:
            raise InputError(
                f"{truth.origin} has it as {width:g}x{height:g}, and it is {own_width}x{own_height}"
            )
        return width, height

    def _record(self, answer: Detections, truth: Annotation, size: tuple[float, float]) -> Record:
        found = answer._replace(boxes=answer.boxes * (size * 2))
        boxes = truth.boxes if truth.in_pixels else truth.boxes * (size * 2)
        crowds = np.zeros(len(boxes), bool) if truth.crowds is None else truth.crowds
        sizes = areas(boxes) if truth.areas is None else truth.areas
        return {
            "rating": _f1(found.only(found.scores >= self.threshold), boxes[~crowds], truth.classes[~crowds]),
            "found": packed(np.column_stack([found.boxes, found.classes, found.scores]), np.float32),
            "true": packed(np.column_stack([boxes, truth.classes, sizes, crowds]), np.float64),
        }

    def _listed(self, classes: Iterable[int]) -> str:
        counts = Counter(classes).most_common()
        names = [self.labels[number] + (f" x{count}" if count > 1 else "") for number, count in counts]
        return ", ".join(names[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN)) or "nothing"


def _f1(found: Detections, boxes: Array, classes: Array) -> float:
    is_free = np.ones(len(boxes), bool)
    for box, number in zip(found.boxes, found.classes, strict=True):
        fits = overlaps(box, boxes) * (is_free & (classes == number))
        if fits.max(initial=0) >= _MATCHING_OVERLAP:
            is_free[fits.argmax()] = False
    total = len(boxes) + len(found.boxes)
    return 2 * int(np.count_nonzero(~is_free)) / total if total else 1


def _coco(tables: Sequence[Array], classes: Sequence[int], further_columns: Sequence[str]) -> Any:
    """Each table has an image's rows of boundaries and class, and then the further columns."""
    from pycocotools.coco import COCO

    entries: list[dict[str, Any]] = []
    for image, table in enumerate(tables):
        for left, top, right, bottom, number, *rest in table[np.isin(table[:, 4], classes)].tolist():
            box = [left, top, right - left, bottom - top]
            entry = {"id": len(entries) + 1, "image_id": image, "category_id": int(number), "bbox": box}
            entries.append(entry | {"area": box[2] * box[3]} | dict(zip(further_columns, rest, strict=True)))
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(tables))],
        "categories": [{"id": number} for number in classes],
        "annotations": entries,
    }
    coco.createIndex()
    return coco
