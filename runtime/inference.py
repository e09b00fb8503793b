"""Every static shape of a model, found without reading its weights.

Files store shapes that are stale, or none, and LiteRT overwrites them before a delegate sees them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tfemu.delegate.graph import Node, Value
from tfemu.delegate.survey import Survey, survey
from tfemu.parsers.calls import called_subgraphs, entries_of, reachable
from tfemu.parsers.constants import has_stored_rows
from tfemu.parsers.model import ABSENT, Array, Model, Shape
from tfemu.parsers.shapes import with_shapes
from tfemu.runtime.kernels.backend import evaluate

# Constants that decide shapes are tiny. Zeros stand in for larger ones, and take no memory while unread.
_MOST_ELEMENTS_READ = 4096
# How many inputs of each caller are its own, ahead of those that it passes on.
_OWN_INPUTS = {"IF": 1, "WHILE": 0, "STABLEHLO_COMPOSITE": 0}


def infer_shapes(model: Model) -> Model:
    return survey_model(model)[0]


def survey_model(model: Model) -> tuple[Model, list[Survey]]:
    """Lower every subgraph as far as it goes. Return the model with the shapes found, and the surveys."""
    entries, subgraphs = list(entries_of(model)), list(model.subgraphs)
    passed: dict[int, dict[int, Shape]] = {}
    surveys: dict[int, Survey] = {}
    for number in dict.fromkeys([*reachable(model, entries), *range(len(subgraphs))]):
        surveyed = survey_shapes(model, number, number in entries, input_shapes=passed.get(number))
        surveys[number], subgraphs[number] = surveyed, with_shapes(subgraphs[number], _found(surveyed))
        for operator in subgraphs[number].operators:
            if operator.code in _OWN_INPUTS:
                operands = operator.inputs[_OWN_INPUTS[operator.code] :]
                shapes = [subgraphs[number].tensors[i].shape for i in operands if i != ABSENT]
                for callee in set(called_subgraphs(operator)).difference(entries):
                    passed.setdefault(callee, _missing_shapes(model, callee, shapes))
    return replace(model, subgraphs=tuple(subgraphs)), [surveys[number] for number in range(len(subgraphs))]


def _missing_shapes(model: Model, callee: int, shapes: Sequence[Shape]) -> dict[int, Shape]:
    """A callee may have several callers, so it takes a shape from one only where it stores none."""
    subgraph = model.subgraphs[callee]
    pairs = zip(subgraph.inputs, shapes, strict=False)
    return {index: shape for index, shape in pairs if shape and not subgraph.tensors[index].shape}


def _found(surveyed: Survey) -> dict[int, Shape]:
    """A guess is better than no shape, but no better than the file's."""
    tensors = surveyed.subgraph.tensors
    return {
        index: value.shape
        for index, value in surveyed.values.items()
        if not tensors[index].is_constant and not (index in surveyed.guessed and tensors[index].shape)
    }


def survey_shapes(
    model: Model,
    number: int,
    is_entry: bool,
    on_cpu: Iterable[int] = (),
    input_shapes: dict[int, Shape] | None = None,
) -> Survey:
    """Lower one subgraph. Only a caller knows the true input shapes of a callee."""
    stand_ins = {
        index: Value.of(np.zeros(tensor.shape, tensor.dtype), tensor)
        for index, tensor in enumerate(model.subgraphs[number].tensors)
        if tensor.is_constant
        and tensor.size > _MOST_ELEMENTS_READ
        and not tensor.dtype.hasobject
        # A matrix costs nothing as it is, since products read it where it lies.
        and not has_stored_rows(tensor)
    }
    shapes = None if is_entry else input_shapes or {}
    refused = dict.fromkeys(on_cpu, "it is on the CPU")
    return survey(model, number, _fold, shapes, refused, stand_ins=stand_ins, tolerant=True)


def _fold(node: Node) -> list[Array]:
    if all(value.size <= _MOST_ELEMENTS_READ for value in node.inputs + node.outputs):
        return evaluate(node)
    return [np.zeros(value.shape, value.dtype) for value in node.outputs]
