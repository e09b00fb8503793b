"""Models that have inputs and nothing else, and TFLite metadata to attach to them."""

import dataclasses

import flatbuffers
import numpy as np

from tests.support.models import ModelBuilder
from tfemu.parsers.inputs import Preprocessing, prepare_inputs
from tfemu.parsers.metadata import BUFFER_NAME


def model_taking(shape, dtype=np.float32, **details):
    builder = ModelBuilder()
    return builder.model([builder.input(shape, dtype, name="x", **details)])


def prepared(model, source, **choices):
    """Return the only input's array and its note."""
    sample = prepare_inputs(model, source, Preprocessing(**choices))
    return sample.arrays[0], sample.notes[0]


def with_metadata(model, data):
    return dataclasses.replace(model, metadata={BUFFER_NAME: memoryview(data)})


def metadata_bytes(inputs=(), outputs=(), name="test"):
    """Encode metadata whose tensors are made by `described`."""
    builder = flatbuffers.Builder()
    builder.Finish(_encode(builder, {0: name, 3: [{2: list(inputs), 3: list(outputs)}]}), b"M001")
    return bytes(builder.Output())


def described(name="", mean=None, std=None, sample_rate=None, label_file=None, box=None, calibration=None):
    fields = {0: name}
    if std is not None:
        fields[4] = [{0: np.uint8(1), 1: {0: np.float32(mean).ravel(), 1: np.float32(std).ravel()}}]
    if sample_rate:
        fields[3] = {0: np.uint8(4), 1: {0: np.uint32(sample_rate)}}
    if box:
        order, kind, in_pixels = box
        fields[3] = {0: np.uint8(3), 1: {0: np.uint32(order), 1: np.uint8(kind), 2: np.uint8(in_pixels)}}
    if calibration:
        file, transform, default = calibration
        fields[4] = [{0: np.uint8(2), 1: {0: np.uint8(transform), 1: np.float32(default).view(np.uint32)}}]
        fields[6] = [{0: file, 2: np.uint8(4)}]
    if label_file:
        fields[6] = [{0: "notes.txt", 2: np.uint8(1)}, {0: label_file, 2: np.uint8(2)}]
    return fields


def _encode(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_encode(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {
        slot: _encode(builder, item) for slot, item in value.items() if not isinstance(item, np.generic)
    }
    builder.StartObject(max(value) + 1)
    for slot, item in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            (builder.PrependUint8Slot if item.itemsize == 1 else builder.PrependUint32Slot)(
                slot, int(item), 0
            )
    return builder.EndObject()
