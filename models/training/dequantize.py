"""Writes digits_float.tflite: digits.tflite with real numbers in place of its int8 tensors."""

from dataclasses import replace

import numpy as np

from tfemu.models import DIGITS_MODEL
from tfemu.parsers.appended import append_files, appended_files
from tfemu.parsers.constants import constant_array, constant_bytes
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Tensor
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model


def as_float(tensor: Tensor) -> Tensor:
    quantization = tensor.quantization
    if quantization is None:
        return tensor
    data = None
    if tensor.is_constant:
        along_axis = [-1 if axis == quantization.axis else 1 for axis in range(len(tensor.shape))]
        steps = constant_array(tensor) - quantization.zero_points.reshape(along_axis)
        values = (steps * quantization.scales.reshape(along_axis)).astype(np.float32)
        data = constant_bytes(values, TensorType.FLOAT32)
    return replace(tensor, type=TensorType.FLOAT32, quantization=None, data=data)


def main() -> None:
    model = read_model(DIGITS_MODEL)
    (graph,) = model.subgraphs
    graph = replace(graph, tensors=tuple(map(as_float, graph.tensors)))
    content = write_model(replace(model, subgraphs=(graph,), metadata={}, source=None))
    DIGITS_MODEL.with_name("digits_float.tflite").write_bytes(append_files(content, appended_files(model)))


if __name__ == "__main__":
    main()
