"""The operators of a float model as things to choose a precision for."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from tfemu.analysis.fixing.scoring import macs_of
from tfemu.parsers.enums import TensorType
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph, Tensor
from tfemu.parsers.operators import facts_of

# An elementwise result takes about as long as this many multiply-accumulates of a matrix product.
_MACS_PER_ELEMENT = 8
_WITH_WEIGHTS = "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EMBEDDING_LOOKUP FULLY_CONNECTED TRANSPOSE_CONV"


class Precision(StrEnum):
    INT8 = "int8"
    INT16 = "int16"
    """Both of these name the activations. The weights are int8."""
    INT4_WEIGHTS = "int4-weights"
    INT8_WEIGHTS = "int8-weights"
    """Both of these take and give floats."""
    FLOAT = "float"


Choice: TypeAlias = Mapping[int, Precision]
"""The layers that depart from the scheme, by index."""


@dataclass(frozen=True)
class Layer:
    index: int
    op: str
    name: str
    """That of its first output, by which it is found again in a quantised model."""
    macs: int
    elements: int
    weights: int
    sources: tuple[int, ...]
    """The layers that it reads from."""
    only_moves: bool
    role: tuple[object, ...]
    """Equal for the layers that do the same job in each block of a network."""

    @property
    def work(self) -> int:
        return self.macs + _MACS_PER_ELEMENT * self.elements


def find_layers(model: Model, number: int) -> list[Layer]:
    """Return a layer for each operator of a subgraph whose shapes are inferred."""
    subgraph = model.subgraphs[number]
    operators = subgraph.operators
    writers = {tensor: index for index, each in enumerate(operators) for tensor in each.outputs}
    sources = [tuple(writers[i] for i in each.inputs if i in writers) for each in operators]
    readers: list[set[str]] = [set() for _ in operators]
    for operator, earlier in zip(operators, sources, strict=True):
        for index in earlier:
            readers[index].add(operator.name)

    def layer(index: int, operator: Operator) -> Layer:
        facts, weights = facts_of(operator.name), weights_of(subgraph, operator)
        shapes = tuple(tensor.shape for tensor in operands(subgraph, operator))
        neighbours = tuple(operators[each].name for each in sources[index]), frozenset(readers[index])
        return Layer(
            index,
            operator.name,
            name_of(subgraph, operator),
            macs_of(model, subgraph, operator),
            sum(subgraph.tensors[i].size for i in operator.outputs if i != ABSENT),
            weights.size if weights else 0,
            sources[index],
            facts.moves_data and len(facts.data) == 1 and operator.code != "PADV2" and not weights,
            (operator.name, shapes, neighbours),
        )

    return [layer(*each) for each in enumerate(operators)]


def operands(subgraph: Subgraph, operator: Operator) -> list[Tensor]:
    return [subgraph.tensors[i] for i in (*operator.inputs, *operator.outputs) if i != ABSENT]


def name_of(subgraph: Subgraph, operator: Operator) -> str:
    return next((subgraph.tensors[i].name for i in operator.outputs if i != ABSENT), "")


def weights_of(subgraph: Subgraph, operator: Operator) -> Tensor | None:
    """Return the constant that the quantizer stores in fewer bits when activations stay in float."""
    if operator.code not in _WITH_WEIGHTS.split() or ABSENT in operator.inputs[1:2]:
        return None
    return next((stored_constant(subgraph, index) for index in operator.inputs[1:2]), None)


def stored_constant(subgraph: Subgraph, index: int) -> Tensor | None:
    """Return the constant that a tensor is, or that it is only unpacked from."""
    if subgraph.tensors[index].is_constant:
        return subgraph.tensors[index]
    unpackers = (each for each in subgraph.operators if each.code in ("DEQUANTIZE", "DENSIFY"))
    writer = next((each for each in unpackers if each.outputs == (index,) and each.inputs), None)
    return stored_constant(subgraph, writer.inputs[0]) if writer else None


def counterparts(layers: Iterable[Layer], quantised: Subgraph) -> dict[int, int]:
    """Return the index that each layer has in a quantised model."""
    places = {(each.name, name_of(quantised, each)): n for n, each in enumerate(quantised.operators)}
    return {layer.index: places[layer.op, layer.name] for layer in layers if (layer.op, layer.name) in places}


def precision_of(subgraph: Subgraph, operator: Operator) -> Precision:
    """Read it from the model, since the quantizer passes over a rule that an operator has no kernel for."""
    coded = {each.type for each in operands(subgraph, operator) if quantization_of(each) and not each.data}
    if coded:
        return Precision.INT16 if TensorType.INT16 in coded else Precision.INT8
    weights = weights_of(subgraph, operator)
    if weights is None or weights.dtype.kind == "f":
        return Precision.FLOAT
    return Precision.INT4_WEIGHTS if weights.type == TensorType.INT4 else Precision.INT8_WEIGHTS


def between(layers: Sequence[Layer], ends: Collection[int], passes: Callable[[Layer], bool]) -> Iterator[int]:
    """Yield the layers on each path that joins two of `ends` and has only layers that `passes` accepts."""
    after = set(ends)
    for layer in layers:
        if passes(layer) and not after.isdisjoint(layer.sources):
            after.add(layer.index)
    before: set[int] = set()
    for layer in reversed(layers):
        if layer.index in ends or (layer.index in before and layer.index in after):
            before.update(layer.sources)
            if layer.index not in ends:
                yield layer.index
