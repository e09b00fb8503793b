"""Reading a detector's outputs as boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfemu.analysis.results.boxes import Detections, boundaries
from tfemu.analysis.results.calibration import Calibration
from tfemu.analysis.results.yolo import YoloHead
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.metadata import BoxFormat
from tfemu.parsers.model import Array, Shape

_TFLITE_BOXES = BoxFormat(order=(1, 0, 3, 2))


@dataclass(frozen=True, eq=False)
class Detector:
    """All that decoding needs. It holds no model, so that it can be sent to a worker."""

    ports: Sequence[Port]
    size: tuple[int, int] | None
    """The input's width and height, if it is a picture."""
    head: YoloHead | None = None
    calibration: Calibration | None = None

    def __call__(self, outputs: Sequence[Array], lowest_score: float) -> Detections | None:
        """Take real values, and return boxes as fractions of the input, or None if they are no boxes."""
        if self.head:
            return self.head(outputs[0], lowest_score)
        roles = ssd_roles([output.shape for output in outputs])
        if roles is None:
            return None
        location, lists, counter = roles
        # What lies past the count is undefined.
        count = int(np.nan_to_num(outputs[counter]).clip(0, outputs[location].shape[1]).item())
        ranked = sorted(lists, key=lambda at: _resembles_scores(self.ports[at], outputs[at][0, :count]))
        numbers, scores = (outputs[at][0, :count] for at in ranked)
        classes = np.rint(np.nan_to_num(numbers).clip(-1, 1 << 30)).astype(int)
        form = self.ports[location].metadata.box or _TFLITE_BOXES
        boxes = boundaries(outputs[location][0, :count][:, form.order].astype(np.float64), form.type)
        if form.in_pixels and self.size:
            boxes = boxes / (self.size * 2)
        found = Detections(boxes, scores, classes)
        if self.calibration:
            found = found._replace(scores=self.calibration(scores, classes)).best_first()
        return found.only(found.scores >= lowest_score)


def ssd_roles(shapes: Sequence[Shape]) -> tuple[int, list[int], int] | None:
    """Find the boxes, the lists of classes and scores, and the count, in whatever order they come."""
    locations = [at for at, shape in enumerate(shapes) if len(shape) == 3 and shape[::2] == (1, 4)]
    if len(shapes) != 4 or len(locations) != 1:
        return None
    lists = [at for at, shape in enumerate(shapes) if shape == shapes[locations[0]][:2]]
    counts = [at for at, shape in enumerate(shapes) if shape in ((), (1,))]
    return (locations[0], lists, counts[0]) if len(lists) == 2 and len(counts) == 1 else None


def _resembles_scores(port: Port, values: Array) -> tuple[bool, bool]:
    """Rank an output by its name, and failing that by having fractions."""
    return "score" in f"{port.name} {port.metadata.name}".lower(), bool((values % 1).any())
