"""A model and a data set brought together: the task, the samples and their right answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfemu.analysis.comparison.sides import content_of
from tfemu.analysis.evaluation.classes import Classes
from tfemu.analysis.evaluation.classification import Classification
from tfemu.analysis.evaluation.datasets import Answers
from tfemu.analysis.evaluation.detection import Detection
from tfemu.analysis.evaluation.examples import Preparer
from tfemu.analysis.evaluation.listing import holds_sound
from tfemu.analysis.evaluation.opening import open_dataset
from tfemu.analysis.evaluation.segmentation import Segmentation
from tfemu.analysis.evaluation.signals import Embedding, Values, Waveform
from tfemu.analysis.evaluation.streams import Stream, Streaming
from tfemu.analysis.evaluation.task import Task
from tfemu.analysis.results.masks import FOREGROUND_LABELS, per_pixel
from tfemu.analysis.results.recognize import Recognizer
from tfemu.errors import InputError
from tfemu.parsers.inputs import Preprocessing
from tfemu.parsers.inputs.ports import Port, entry_subgraph, input_ports, output_ports
from tfemu.parsers.inputs.shapes import squeezed
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import Array, Model
from tfemu.runtime.settings import Settings

_NEEDS = {
    "detection": "SSD's four outputs or a YOLO head",
    "segmentation": "an output that is a grid over the input picture",
    "sound": "sound files, and an output as long as the input",
    "classification": "an output that is a list of scores",
    "embedding": "an output of numbers",
}


@dataclass(frozen=True)
class Data:
    path: Path
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    truth: Path | None = None
    label_file: Path | None = None
    task: str | None = None
    threshold: float = 0.5
    streaming: Streaming = field(default_factory=Streaming)


class Setting:
    def __init__(self, model: Model, data: Data, signature: str | None, settings: Settings) -> None:
        self._data, self._outputs = data, output_ports(model, signature)
        subgraph = model.subgraphs[entry_subgraph(model, signature)]
        self._recognizer = Recognizer(model, subgraph, data.label_file, threshold=data.threshold)
        self._stream = self._streamed(model, signature, settings)
        self.prepare = Preparer(content_of(model), signature, data.preprocessing, self._stream)
        self.task = self._chosen()
        self.scores = self.task if isinstance(self.task, Classification) else None
        """What reads classes from the outputs, if they may be any."""
        classes = self._classes(self.scores) if self.scores else None
        answers = Answers(data.truth, classes, self.task.find_truths, isinstance(self.task, Segmentation))
        self.dataset = open_dataset(data.path, input_ports(model, signature), answers)
        if self.scores and not (data.task or self._is_classifier(self.scores)):
            self.task = Embedding(self.scores.output)
        self.notes = [*self.dataset.notes, *self._recognizer.warnings]
        if self.scores and self._stream:
            pooled = {"mean": "mean", "max": "highest", "last": "last"}[self.scores.pool]
            self.notes.append(f"a clip's scores are the {pooled} of its steps'; see --pool")

    def _streamed(self, model: Model, signature: str | None, settings: Settings) -> Stream | None:
        path, choices = self._data.path, self._data.streaming
        if choices == Streaming():
            # A stray sound among pictures does not make a data set of sounds.
            is_sound = self._recognizer.layout is None and holds_sound(path)
        elif not (is_sound := holds_sound(path)) and path.exists():
            flags = "--features, --hop, --sample-rate, --pool and --feed"
            raise InputError(f"{flags} need sound files, and {path} has none")
        return Stream.of(model, signature, choices, settings) if is_sound else None

    def _chosen(self) -> Task:
        makers = {
            "detection": self._detection,
            "segmentation": self._segmentation,
            "sound": self._waveform,
            "classification": self._classification,
            "embedding": self._embedding,
            "values": Values,
        }
        if wanted := self._data.task:
            if (task := makers[wanted]()) is None:
                raise InputError(
                    f"--task {wanted} needs {_NEEDS[wanted]}; "
                    f"the model gives {', '.join(map(str, self._outputs))}"
                )
            return task
        return next(task for make in makers.values() if (task := make()))

    def _detection(self) -> Detection | None:
        known = self._recognizer.detector(self._outputs, [port.tensor.shape for port in self._outputs])
        return Detection(*known, self._data.threshold) if known else None

    def _segmentation(self) -> Segmentation | None:
        recognizer, layout = self._recognizer, self._recognizer.layout
        is_asked_for = bool(self._data.task or self._data.truth)
        for position, port in self._numeric():
            blank = _blank(port)
            grid, origin = per_pixel(blank, layout), recognizer.origin(port)
            if layout is None or grid is None:
                continue
            is_binary = grid.shape[-1] == 1 and blank.dtype.kind == "f"
            is_plain = (
                origin == "LOGISTIC" if is_binary else origin == "SOFTMAX" or recognizer.mask(port, blank)
            )
            if is_asked_for or (is_plain and len(self._outputs) == 1):
                count = 2 if is_binary else grid.shape[-1] if grid.shape[-1] > 1 else None
                labels = FOREGROUND_LABELS if is_binary else recognizer.labels_for(port, count)
                count = count or max(labels.names, default=-1) + 1 or None
                return Segmentation(position, layout, count, labels, self._data.threshold)
        return None

    def _waveform(self) -> Waveform | None:
        position = self._stream.sound_output if self._stream else None
        if position is None or (
            self._recognizer.holds_scores(self._outputs[position]) and not self._data.task
        ):
            return None
        return Waveform(position)

    def _classification(self) -> Classification | None:
        recognizer, stream = self._recognizer, self._stream
        vectors = self._vectors(normalized=bool(self._data.task or self._data.truth))
        singles = [
            (at, port)
            for at, port in self._numeric()
            if port.tensor.size == 1 and recognizer.origin(port) == "LOGISTIC"
        ]
        if not (vectors or singles):
            return None
        position, port = (vectors or singles)[0]
        pool = "max" if not vectors else "last" if stream and stream.keeps_state else "mean"
        labels, calibration = (
            recognizer.labels_for(port, max(port.tensor.size, 2)),
            recognizer.calibration_for(port, port.tensor.size),
        )
        threshold = None if vectors else self._data.threshold
        return Classification(position, labels, calibration, self._data.streaming.pool or pool, threshold)

    def _embedding(self) -> Embedding | None:
        found = self._vectors(normalized=True) or (self._numeric() if self._data.task else [])
        return Embedding(found[0][0]) if found else None

    def _classes(self, scores: Classification) -> Classes:
        return Classes(
            max(self._outputs[scores.output].tensor.size, 2), scores.labels if scores.labels.names else None
        )

    def _is_classifier(self, scores: Classification) -> bool:
        """A bare vector may be logits or an embedding, so it gets the figures of both."""
        port = self._outputs[scores.output]
        ends_in_scores = self._recognizer.holds_scores(port) or self._recognizer.origin(port) == "LOGISTIC"
        return ends_in_scores or bool(scores.labels.names) or self.dataset.true_classes is not None

    def _numeric(self) -> list[tuple[int, Port]]:
        state = self._stream.feedback.sources.values() if self._stream else ()
        return [
            (at, port)
            for at, port in enumerate(self._outputs)
            if port.tensor.dtype.kind in "iuf" and at not in state
        ]

    def _vectors(self, normalized: bool) -> Sequence[tuple[int, Port]]:
        vectors = [(at, port) for at, port in self._numeric() if len(squeezed(port.tensor.shape)) == 1]
        return [
            each for each in vectors if normalized or self._recognizer.origin(each[1]) != "L2_NORMALIZATION"
        ]


def _blank(port: Port) -> Array:
    """Return zeros of the type of the output's real values."""
    dtype = np.float32 if quantization_of(port.tensor) else port.tensor.dtype
    return np.broadcast_to(np.zeros((), dtype), port.tensor.shape)
