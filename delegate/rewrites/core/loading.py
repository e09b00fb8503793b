"""A subgraph as wires and operators, with true shapes and with its open sizes marked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tfemu.delegate.rewrites.core.knowledge import annotate
from tfemu.delegate.rewrites.core.sizes import Open, open_axes, signature_of, stored
from tfemu.delegate.rewrites.core.wires import Op, Wire
from tfemu.parsers.model import ABSENT, Array, Model, Shape, Subgraph, Tensor
from tfemu.parsers.operators import facts_of

# An open size is probed this much larger, which no stride or window of a real model can hide.
_PROBE_GROWTH = 256
_RAGGED = frozenset({"WHERE", "UNIQUE", "EMBEDDING_LOOKUP_SPARSE", "SEGMENT_SUM", "SKIP_GRAM"})


@dataclass(frozen=True)
class Inference:
    shapes: Mapping[int, Shape]
    """By tensor. Those of an operator in `opaque` are the file's."""
    opaque: frozenset[int]
    """The operators whose output shapes do not follow from those of their inputs."""
    invalid: frozenset[int]
    """The operators that cannot take these input shapes."""


class Emulator(Protocol):
    """What rewrites need of the runtime, which lies above them."""

    def infer(self, model: Model, subgraph: int) -> Inference: ...

    def run(self, model: Model, inputs: Sequence[Array]) -> list[Array]: ...


@dataclass(frozen=True)
class Loaded:
    wires: list[Wire]
    ops: list[Op]
    """Each is the `writer` of its outputs, but not yet among the `readers` of its inputs."""


def load(model: Model, number: int, emulator: Emulator, arguments: Sequence[Wire] | None = None) -> Loaded:
    """Load a subgraph. With `arguments`, load a copy of it that reads those in place of its inputs."""
    subgraph = model.subgraphs[number]
    given = dict(zip(subgraph.inputs, arguments, strict=True)) if arguments is not None else {}
    subgraph = with_tensors(subgraph, {index: wire.tensor for index, wire in given.items()})
    subgraph = replace(
        subgraph, inputs=tuple(i for i in subgraph.inputs if not subgraph.tensors[i].is_constant)
    )
    found = emulator.infer(with_subgraph(model, number, subgraph), number)
    probed = _probe(model, number, subgraph, emulator)
    ragged = _ragged(subgraph, found, probed is not None)

    wires = []
    for index, tensor in enumerate(subgraph.tensors):
        if index in given:
            wires.append(given[index])
        else:
            wire = _wire(tensor, index, found, probed, index in ragged)
            wires.append(replace(wire, index=index if arguments is None else None))
    for wire in wires:
        if (blocks := wire.tensor.block_quantization) and not wire.block_parameters:
            wire.block_parameters = _pick(wires, (blocks.scales, blocks.zero_points))

    ops = []
    for position, operator in enumerate(subgraph.operators):
        outputs, intermediates = (
            tuple(wires[i] for i in each) for each in (operator.outputs, operator.intermediates)
        )
        operands, is_opaque = _pick(wires, operator.inputs), position in found.opaque
        ops.append(Op(operator, operands, outputs, intermediates, (position,), is_opaque=is_opaque))
        for wire in outputs:
            wire.writer = ops[-1]
        annotate(ops[-1])
    return Loaded(wires, ops)


def with_tensors(subgraph: Subgraph, tensors: Mapping[int, Tensor]) -> Subgraph:
    return replace(subgraph, tensors=tuple(tensors.get(*each) for each in enumerate(subgraph.tensors)))


def with_subgraph(model: Model, number: int, subgraph: Subgraph) -> Model:
    return replace(model, subgraphs=(*model.subgraphs[:number], subgraph, *model.subgraphs[number + 1 :]))


def _pick(wires: Sequence[Wire], indices: Sequence[int]) -> tuple[Wire | None, ...]:
    return tuple(None if index == ABSENT else wires[index] for index in indices)


def _probe(model: Model, number: int, subgraph: Subgraph, emulator: Emulator) -> Inference | None:
    """Infer again with every open size changed. The sizes that change with them are open too."""
    grown = {}
    for index in subgraph.inputs:
        tensor = subgraph.tensors[index]
        shape = open_axes(tensor.shape, tensor.shape_signature)
        if signature_of(shape):
            sizes = (
                size + (_PROBE_GROWTH if axis else 2) if isinstance(size, Open) else size
                for axis, size in enumerate(shape)
            )
            grown[index] = replace(tensor, shape=stored(sizes))
    return (
        emulator.infer(with_subgraph(model, number, with_tensors(subgraph, grown)), number) if grown else None
    )


def _ragged(subgraph: Subgraph, found: Inference, is_resizable: bool) -> set[int]:
    """An opaque operator's stored shapes are trusted where nothing says that they may change."""
    ragged: set[int] = set()
    for position, operator in enumerate(subgraph.operators):
        doubtful = position in found.invalid or operator.name in _RAGGED
        if position in found.opaque:
            tensors = [subgraph.tensors[index] for index in operator.outputs]
            unranked = operator.code == "CUSTOM" and any(not tensor.shape for tensor in tensors)
            doubtful |= unranked or any(-1 in (tensor.shape_signature or ()) for tensor in tensors)
            deciding = (operator.inputs[at : at + 1] for at in facts_of(operator.name).shape_inputs)
            doubtful |= any(not subgraph.tensors[index].is_constant for each in deciding for index in each)
            doubtful |= is_resizable and any(
                -1 in (subgraph.tensors[index].shape_signature or ()) for index in operator.inputs
            )
        if doubtful or not ragged.isdisjoint(operator.inputs):
            ragged.update(operator.outputs)
    return ragged


def _wire(tensor: Tensor, index: int, found: Inference, probed: Inference | None, is_ragged: bool) -> Wire:
    if tensor.is_constant or is_ragged or index not in found.shapes:
        return Wire(tensor, tensor.shape, is_ragged=is_ragged, is_static=tensor.is_constant)
    shape = found.shapes[index]
    if probed and (probed.invalid or len(probed.shapes.get(index, shape)) != len(shape)):
        shape = open_axes(shape, tensor.shape_signature)
    elif probed:
        others = probed.shapes.get(index, shape)
        shape = tuple(
            size if size == other else Open(size) for size, other in zip(shape, others, strict=True)
        )
    declared = tensor.shape_signature if -1 in (tensor.shape_signature or ()) else None
    if (stored(shape), signature_of(shape)) != (tensor.shape, declared):
        tensor = replace(tensor, shape=stored(shape), shape_signature=signature_of(shape), has_rank=True)
    return Wire(tensor, shape)
