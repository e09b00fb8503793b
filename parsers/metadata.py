"""TFLite Metadata: the optional second flatbuffer that says how to feed a model and read its outputs."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from math import isfinite
from typing import Any

from flatbuffers.table import Table

from tfemu.parsers.model import Model

BUFFER_NAME = "TFLITE_METADATA"

_IDENTIFIER = b"M001"
_BOUNDING_BOX, _AUDIO = 3, 4  # Members of the ContentProperties union.
_NORMALIZATION, _SCORE_CALIBRATION = 1, 2  # Members of the ProcessUnitOptions union.
_LABEL_FILE_TYPES = (2, 3)  # TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS.
_CALIBRATION_FILE_TYPE = 4
_PIXEL_COORDINATES = 1
_LONGEST_LIST = 256
_LONGEST_TEXT = 4096


class BoxType(IntEnum):
    BOUNDARIES = 1
    """Left, top, right and bottom."""
    UPPER_LEFT = 2
    """Left, top, width and height."""
    CENTER = 3
    """The centre's x and y, width and height."""


@dataclass(frozen=True)
class BoxFormat:
    order: tuple[int, ...] = (0, 1, 2, 3)
    """Where a box keeps each of the four numbers of its type."""
    type: BoxType = BoxType.BOUNDARIES
    in_pixels: bool = False
    """Whether they count the input's pixels, and are no fractions of it."""


class ScoreTransform(IntEnum):
    IDENTITY = 0
    LOG = 1
    INVERSE_LOGISTIC = 2


@dataclass(frozen=True)
class CalibrationOptions:
    file: str
    """The appended file that has a sigmoid for each class."""
    transform: ScoreTransform = ScoreTransform.IDENTITY
    default_score: float = 0


@dataclass(frozen=True)
class TensorMetadata:
    name: str = ""
    """For a detector's outputs, this is their role: location, category, score or number of detections."""
    description: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    label_file: str = ""
    box: BoxFormat | None = None
    calibration: CalibrationOptions | None = None


@dataclass(frozen=True)
class Metadata:
    name: str = ""
    description: str = ""
    version: str = ""
    author: str = ""
    license: str = ""
    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()
    damaged: bool = False


def read_metadata(model: Model) -> Metadata:
    """Return the model's metadata, or an empty record. Damage is no error: TFLite runs such a model."""
    if BUFFER_NAME not in model.metadata:
        return Metadata()
    data = bytes(model.metadata[BUFFER_NAME])
    if data[4:8] != _IDENTIFIER:
        return Metadata(damaged=True)
    try:
        return _model(_Fields(data, int.from_bytes(data[:4], "little")))
    except (struct.error, TypeError, ValueError):  # What the flatbuffers runtime raises out of bounds.
        return Metadata(damaged=True)


class _Fields:
    """A table's fields, by their position in the schema. A union takes two: its kind and its value."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self._table = Table(data, position)

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _vector(self, slot: int) -> tuple[int, int]:
        offset = self._offset(slot)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def integer(self, slot: int, code: str) -> int:
        offset = self._offset(slot)
        return int(struct.unpack_from(f"<{code}", self._data, self._table.Pos + offset)[0]) if offset else 0

    def real(self, slot: int) -> float:
        offset = self._offset(slot)
        return float(struct.unpack_from("<f", self._data, self._table.Pos + offset)[0]) if offset else 0

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(slot)
        return struct.unpack_from(f"<{min(count, _LONGEST_LIST)}{code}", self._data, start)

    def text(self, slot: int) -> str:
        start, count = self._vector(slot)
        return self._data[start : start + min(count, _LONGEST_TEXT)].decode(errors="replace")

    def table(self, slot: int) -> "_Fields | None":
        offset = self._offset(slot)
        return _Fields(self._data, self._table.Indirect(self._table.Pos + offset)) if offset else None

    def member(self, slot: int, kind: int) -> "_Fields | None":
        return self.table(slot + 1) if self.integer(slot, "B") == kind else None

    def tables(self, slot: int) -> "list[_Fields]":
        start, count = self._vector(slot)
        positions = range(start, start + 4 * min(count, _LONGEST_LIST), 4)
        return [_Fields(self._data, self._table.Indirect(position)) for position in positions]


def _model(root: _Fields) -> Metadata:
    main = root.tables(3)[:1]
    return Metadata(
        name=root.text(0),
        description=root.text(1),
        version=root.text(2),
        author=root.text(4),
        license=root.text(5),
        inputs=tuple(_tensor(table) for subgraph in main for table in subgraph.tables(2)),
        outputs=tuple(_tensor(table) for subgraph in main for table in subgraph.tables(3)),
    )


def _tensor(table: _Fields) -> TensorMetadata:
    content = table.table(3)
    box = content.member(0, _BOUNDING_BOX) if content else None
    audio = content.member(0, _AUDIO) if content else None
    label_files = [file.text(0) for file in table.tables(6) if file.integer(2, "b") in _LABEL_FILE_TYPES]
    mean, std = _normalization(table.tables(4))
    return TensorMetadata(
        name=table.text(0),
        description=table.text(1),
        mean=mean,
        std=std,
        sample_rate=audio.integer(0, "I") if audio else 0,
        label_file=label_files[0] if label_files else "",
        box=_box_format(box) if box else None,
        calibration=_calibration(table),
    )


def _box_format(box: _Fields) -> BoxFormat:
    order = box.numbers(0, "I") or BoxFormat.order
    if sorted(order) != [0, 1, 2, 3]:
        raise ValueError("the order does not name each of a box's numbers once")
    kind = BoxType(box.integer(1, "b") or BoxType.BOUNDARIES)
    return BoxFormat(order, kind, box.integer(2, "b") == _PIXEL_COORDINATES)


def _calibration(tensor: _Fields) -> CalibrationOptions | None:
    files = [file.text(0) for file in tensor.tables(6) if file.integer(2, "b") == _CALIBRATION_FILE_TYPE]
    for unit in tensor.tables(4):
        if options := unit.member(0, _SCORE_CALIBRATION):
            return CalibrationOptions(
                "".join(files[:1]), ScoreTransform(options.integer(0, "b")), options.real(1)
            )
    return None


def _normalization(process_units: list[_Fields]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    for unit in process_units:
        if options := unit.member(0, _NORMALIZATION):
            mean, std = options.numbers(0, "f") or (0.0,), options.numbers(1, "f") or (1.0,)
            if 0 in std or not all(map(isfinite, mean + std)):
                raise ValueError("the normalisation cannot be computed")
            return mean, std
    return (), ()
