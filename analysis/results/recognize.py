"""Telling a classifier, detector, segmenter or pose model from its graph and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfemu.analysis.results.calibration import Calibration, read_calibration
from tfemu.analysis.results.detectors import Detector, ssd_roles
from tfemu.analysis.results.findings import Boxes, Classes, Keypoints, Mask, Recognition
from tfemu.analysis.results.masks import FOREGROUND_LABELS, per_pixel, pixel_classes, shares
from tfemu.analysis.results.yolo import YoloHead
from tfemu.errors import InputError
from tfemu.parsers.inputs.labels import BACKGROUND_NAMES, Labels, model_labels, read_labels
from tfemu.parsers.inputs.pictures import Layout, Picture, layout_of
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.shapes import squeezed
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import Array, Model, Shape, Subgraph

_SIDED_JOINTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_KEYPOINTS = ("nose", *(f"{side} {joint}" for joint in _SIDED_JOINTS for side in ("left", "right")))
NO_LABELS = Labels({}, "")

_RELABELLING_OPERATORS = {"RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE"}
_COARSEST_MASK = 4  # Anything smaller than this fraction of the input is more likely a detector's grid.


@dataclass(frozen=True)
class _Output:
    port: Port
    values: Array


@dataclass
class Recognizer:
    model: Model
    subgraph: Subgraph
    label_file: Path | None = None
    top: int = 5
    threshold: float = 0.5
    warnings: list[str] = field(default_factory=list)
    _labels: dict[tuple[int, int | None], Labels] = field(default_factory=dict)
    _calibrations: dict[int, Calibration | None] = field(default_factory=dict)

    def __call__(
        self, ports: Sequence[Port], arrays: Sequence[Array], picture: Picture | None
    ) -> list[Recognition]:
        outputs = [
            _Output(port, real_values(array, port.tensor))
            for port, array in zip(ports, arrays, strict=True)
            if array.dtype.kind in "iuf" and array.size
        ]
        if boxes := self._boxes(outputs, picture):
            return [boxes]
        if len(outputs) == 1 and (
            found := self._keypoints(outputs[0], picture) or self.mask(outputs[0].port, outputs[0].values)
        ):
            return [found]
        sole_picture_output = len(outputs) == 1 and picture is not None
        vectors = [output for output in outputs if len(squeezed(output.values.shape)) == 1]
        scores = [output for output in vectors if sole_picture_output or self.holds_scores(output.port)]
        if self.label_file and not scores:
            scores = [output for output in vectors if output.values.dtype.kind == "f"][:1]
        # One label file describes one output, so further heads keep the model's own names.
        return [self._classes(output, own_labels=position > 0) for position, output in enumerate(scores)]

    @property
    def layout(self) -> Layout | None:
        """That of the input, if the model takes a picture and nothing else."""
        inputs = [self.subgraph.tensors[index].shape for index in self.subgraph.inputs]
        return layout_of(inputs[0]) if len(inputs) == 1 and len(inputs[0]) == 4 else None

    def labels_for(self, port: Port, classes: int | None, own_labels: bool = False) -> Labels:
        key = port.index, classes
        if key not in self._labels:
            if self.label_file and not own_labels:
                self._labels[key] = read_labels(self.label_file, classes)
            else:
                self._labels[key] = model_labels(self.model, port, classes) or NO_LABELS
        return self._labels[key]

    def calibration_for(self, port: Port, classes: int | None = None) -> Calibration | None:
        if port.index not in self._calibrations:
            try:
                self._calibrations[port.index] = read_calibration(self.model, port, classes)
            except InputError as error:
                self._calibrations[port.index] = None
                self.warnings.append(f"{error}, so its scores are the model's own")
        return self._calibrations[port.index]

    def origin(self, port: Port) -> str:
        """Name the operator that computes an output's values."""
        index = port.index
        for operator in reversed(self.subgraph.operators):
            if index in operator.outputs:
                if operator.code not in _RELABELLING_OPERATORS:
                    return operator.name
                index = operator.inputs[0]
        return ""

    def holds_scores(self, port: Port) -> bool:
        described = port.metadata.label_file or port.metadata.calibration
        return bool(described) or self.origin(port) in ("SOFTMAX", "LOG_SOFTMAX")

    def detector(self, ports: Sequence[Port], shapes: Sequence[Shape]) -> tuple[Detector, Labels] | None:
        """Return how outputs of these shapes hold boxes, and the names of the classes, if they can."""
        size = (self.layout.width, self.layout.height) if self.layout else None
        if len(ports) == 1 and size and YoloHead.of(shapes[0], size):
            names = self.labels_for(ports[0], None).names
            head = YoloHead.of(shapes[0], size, len(names))
            return Detector(ports, size, head), self.labels_for(ports[0], head.classes if head else None)
        # Old converters store no shapes for the outputs of the post-processing.
        origins = [self.origin(port) for port in ports]
        if not (ssd_roles(shapes) or origins == ["TFLite_Detection_PostProcess"] * 4):
            return None
        labels = self.labels_for(max(ports, key=lambda port: bool(port.metadata.label_file)), None)
        if labels[0].lower() in BACKGROUND_NAMES:  # The operator does not count the background.
            labels = Labels(
                {number - 1: name for number, name in labels.names.items() if number}, labels.origin
            )
        calibration = next(filter(None, map(self.calibration_for, ports)), None)
        return Detector(ports, size, calibration=calibration), labels

    def mask(self, port: Port, values: Array) -> Mask | None:
        layout = self.layout
        grid = per_pixel(values, layout)
        if layout is None or grid is None or len(grid) * _COARSEST_MASK < layout.height:
            return None
        depth = grid.shape[-1]
        if depth == 1 and grid.dtype.kind != "f":
            labels = self.labels_for(port, None)
        elif depth == 1 and grid.min() >= 0 and grid.max() <= 1:
            labels = FOREGROUND_LABELS
        else:
            labels = self.labels_for(port, depth)
            if depth in (1, 3, 4) and not labels.names:
                return None  # A depth map or a picture.
        classes = pixel_classes(grid, self.threshold)
        return Mask(port.name, shares(classes, labels), labels.origin or None, classes=classes)

    def _classes(self, output: _Output, own_labels: bool) -> Classes:
        scores = output.values.ravel().astype(np.float64)
        if calibration := self.calibration_for(output.port, len(scores)):
            scores = calibration(scores, np.arange(len(scores)))
        labels = self.labels_for(output.port, len(scores), own_labels)
        best = np.argsort(-scores, kind="stable")[: self.top].tolist()
        rows = [{"class": index, "label": labels[index], "score": float(scores[index])} for index in best]
        return Classes(output.port.name, rows, labels.origin or None)

    def _boxes(self, outputs: list[_Output], picture: Picture | None) -> Boxes | None:
        ports, values = [each.port for each in outputs], [each.values for each in outputs]
        if not (known := self.detector(ports, [array.shape for array in values])):
            return None
        detector, labels = known
        if (found := detector(values, self.threshold)) is None:
            return None
        located = max(outputs, key=lambda each: each.values.ndim)
        return Boxes(located.port.name, found.on(picture).rows(labels), labels.origin or None)

    def _keypoints(self, output: _Output, picture: Picture | None) -> Keypoints | None:
        """Read MoveNet's layout: y, x and score for each of COCO's keypoints."""
        if output.values.shape != (1, 1, len(COCO_KEYPOINTS), 3):
            return None
        rows = []
        for name, (y, x, score) in zip(COCO_KEYPOINTS, output.values[0, 0].tolist(), strict=True):
            x, y = picture.locate(x, y) if picture else (x, y)
            rows.append({"label": name, "score": score, "x": x, "y": y})
        return Keypoints(output.port.name, rows)
