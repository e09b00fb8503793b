"""Rewritten subgraphs that show every operator's result, on any engine.

Tensors and operators keep their indices. Whatever is new comes after them.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import ABSENT, Array, Model, Subgraph

_HANDLES = (TensorType.RESOURCE, TensorType.VARIANT)
_WEIGHT_DECODERS = ("DEQUANTIZE", "DENSIFY")


@dataclass(frozen=True)
class Variant:
    subgraph: Subgraph
    inputs: Mapping[int, int]
    """From a tensor's original index to the input that takes its value."""
    outputs: Mapping[int, int]
    """From a tensor's original index to the output that shows its value."""


def decoded_weights(subgraph: Subgraph) -> set[int]:
    """Return the tensors that only unpack a constant. Delegates must still see those as constants."""
    found: set[int] = set()
    for operator in subgraph.operators:
        sources = (i in found or subgraph.tensors[i].is_constant for i in operator.inputs)
        if operator.code in _WEIGHT_DECODERS and all(sources):
            found.update(operator.outputs)
    return found


def results(subgraph: Subgraph, index: int) -> list[int]:
    """Return those of an operator's outputs that hold values."""
    outputs = subgraph.operators[index].outputs
    return [i for i in outputs if i != ABSENT and subgraph.tensors[i].type not in _HANDLES]


def variables(subgraph: Subgraph) -> list[int]:
    return [index for index, tensor in enumerate(subgraph.tensors) if tensor.is_variable]


def has_state(model: Model) -> bool:
    tensors = (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors)
    return any(tensor.is_variable or tensor.type is TensorType.RESOURCE for tensor in tensors)


def exposed(subgraph: Subgraph, with_weights: bool) -> Variant:
    """Make an output of every operator's result. Decoded weights come from a copy of their operator."""
    tensors, operators = list(subgraph.tensors), list(subgraph.operators)
    weights = decoded_weights(subgraph)
    shown = {index: index for index in subgraph.outputs if tensors[index].type not in _HANDLES}
    for position, operator in enumerate(subgraph.operators):
        for index in results(subgraph, position):
            if index not in weights or index in subgraph.outputs:
                shown[index] = index
            elif with_weights:
                shown[index] = len(tensors)
                operators.append(replace(operator, outputs=(len(tensors),)))
                tensors.append(tensors[index])
    rewritten = Subgraph(tuple(tensors), tuple(operators), subgraph.inputs, tuple(shown.values()))
    return Variant(rewritten, {index: index for index in subgraph.inputs}, shown)


def cut(subgraph: Subgraph, known: Mapping[int, Array], with_weights: bool) -> Variant:
    """As `exposed`, but an operator reads a new input in place of each known result of another."""
    whole = exposed(subgraph, with_weights)
    tensors, inputs = list(whole.subgraph.tensors), dict(whole.inputs)
    read = {index for operator in subgraph.operators for index in operator.inputs}
    for index in sorted((read & known.keys()) - inputs.keys() - decoded_weights(subgraph)):
        if not (tensors[index].is_constant or tensors[index].is_variable):
            inputs[index] = len(tensors)
            tensors.append(replace(tensors[index], shape=known[index].shape, shape_signature=None))
    operators = tuple(
        replace(operator, inputs=tuple(inputs.get(index, index) for index in operator.inputs))
        for operator in whole.subgraph.operators
    )
    rewritten = Subgraph(tuple(tensors), operators, tuple(inputs.values()), whole.subgraph.outputs)
    return Variant(rewritten, inputs, whole.outputs)


def covered(subgraph: Subgraph, known: Container[int]) -> list[frozenset[int]]:
    """For each operator, return those that `cut` runs to get from known tensors to its result."""
    found: list[frozenset[int]] = []
    hidden: dict[int, frozenset[int]] = {}
    weights = decoded_weights(subgraph)
    for position, operator in enumerate(subgraph.operators):
        found.append(frozenset({position}).union(*(hidden.get(index, ()) for index in operator.inputs)))
        hidden |= {i: found[-1] for i in results(subgraph, position) if i not in known and i not in weights}
    return found


def without_padding(subgraph: Subgraph, frame: Mapping[int, Array]) -> dict[int, Array]:
    """Clear what lies past a detector's count of boxes, which TFLite leaves unwritten."""
    cleared = dict(frame)
    for operator in subgraph.operators:
        if operator.name == "TFLite_Detection_PostProcess" and frame.keys() >= set(operator.outputs):
            *lists, count = operator.outputs
            for index in lists:
                cleared[index] = frame[index].copy()
                cleared[index][:, int(np.nan_to_num(frame[count]).clip(0, 1 << 30).max()) :] = 0
    return cleared
