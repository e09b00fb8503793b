"""Lowers a subgraph's operators one by one, inferring shapes and folding constants on the way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic
from tfemu.delegate.graph import EagerLayer, Graph, Node, Spec, Value, require
from tfemu.delegate.layers.movement import Reshape
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.folding import Evaluate, Folder
from tfemu.delegate.lowering.half import lower_in_precision
from tfemu.delegate.lowering.registry import Lowered, find_lowering
from tfemu.errors import ModelError, RunError, Unsupported
from tfemu.limits import within_memory
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import ABSENT, Model, Operator

# NumPy has no type for these, so their bits would be taken for integers.
_OPAQUE_TYPES = {TensorType.VARIANT, TensorType.BFLOAT16, TensorType.FLOAT8_E4M3FN, TensorType.FLOAT8_E5M2}


@dataclass(frozen=True, eq=False)
class Composition:
    """One operator's layers seen as a unit, with the operator's own inputs and outputs by tensor index."""

    operator: int
    nodes: tuple[Node, ...]
    inputs: Mapping[int, Value]
    outputs: Mapping[int, Value]
    updates: Mapping[int, Value] = field(default_factory=dict)
    """The new contents of variable tensors."""
    eager: EagerLayer | None = None

    @property
    def is_folded(self) -> bool:
        constant = all(value.is_constant for value in self.outputs.values())
        return constant and not (self.nodes or self.eager or self.updates)

    @property
    def labels(self) -> list[str]:
        if self.eager:
            return [self.eager.label]
        return [node.layer.label for node in self.nodes] or ["Constant"]


def join(compositions: Iterable[Composition], outputs: Iterable[Value]) -> Graph:
    """Return the graph of these operators' layers. Its inputs are what they read from elsewhere."""
    nodes = tuple(node for composition in compositions for node in composition.nodes)
    written = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    inputs = (value for value in read if value not in written and value.constant is None)
    return Graph(nodes, tuple(inputs), tuple(outputs))


def describe(subgraph: int, index: int, operator: Operator) -> str:
    """Name an operator in a message."""
    return f"operator {index} ({operator.name})" + (f" of subgraph {subgraph}" if subgraph else "")


class Walk:
    """Holds the value that each tensor has so far."""

    def __init__(self, model: Model, subgraph: int, evaluate: Evaluate | None) -> None:
        self._model, self.number = model, subgraph
        self.subgraph = model.subgraphs[subgraph]
        self._folder = Folder(self.subgraph, evaluate)
        self.values: dict[int, Value] = {}

    def declare(self, index: int, shape: tuple[int, ...] | None = None) -> Value:
        """Give a tensor a value that comes from outside, by default of its stored shape."""
        tensor = self.subgraph.tensors[index]
        self.values[index] = Value(
            Spec(tensor.shape if shape is None else shape, tensor.dtype), tensor=tensor
        )
        return self.values[index]

    def value(self, index: int) -> Value:
        if index not in self.values:
            tensor = self.subgraph.tensors[index]
            if not tensor.is_constant:
                return self.declare(index)
            self.values[index] = self._folder.constant(tensor)
        return self.values[index]

    def lower(self, index: int, arithmetic: Arithmetic) -> Composition:
        """Lower one operator whole, or raise Unsupported, NeedsValue or ModelError and change nothing."""
        try:
            with np.errstate(all="ignore"), within_memory("it"):
                composition = self._compose(index, arithmetic)
        except (ModelError, RunError) as error:
            where = describe(self.number, index, self.subgraph.operators[index])
            raise type(error)(f"{where}: {error}") from error
        self.values.update({**composition.outputs, **composition.updates})
        return composition

    def _compose(self, index: int, arithmetic: Arithmetic) -> Composition:
        operator, tensors = self.subgraph.operators[index], self.subgraph.tensors
        lowering = find_lowering(operator.name)
        if lowering is None:
            kind = "custom operator" if operator.code == "CUSTOM" else "operator"
            raise Unsupported(f"tfemu has no lowering for this {kind}")
        for tensor in (tensors[i] for i in operator.inputs + operator.outputs if i != ABSENT):
            if tensor.type in _OPAQUE_TYPES:
                raise Unsupported(f"tfemu has no {tensor.type_name} type")
        inputs = {i: self.value(i) for i in operator.inputs if i != ABSENT}
        operands = [inputs.get(i) for i in operator.inputs]
        lowering.check_operands(operands)
        declared = [tensors[i] for i in operator.outputs]
        arithmetic = arithmetic.for_operator(self.subgraph, index)
        builder = Builder(self._model, self.subgraph, index, declared, arithmetic, self._folder)
        lowered = self._apply(builder, arithmetic.lowering or lowering.function, operands)
        if isinstance(lowered, EagerLayer):
            stored = {
                i: Value(Spec(tensors[i].shape, tensors[i].dtype), tensor=tensors[i])
                for i in operator.outputs
            }
            return Composition(index, (), inputs, stored, eager=lowered)
        results = [lowered] if isinstance(lowered, Value) else lowered
        require(len(results) == len(declared), f"it has {len(declared)} outputs, but makes {len(results)}")
        outputs = {
            i: self._name(builder, i, value) for i, value in zip(operator.outputs, results, strict=True)
        }
        updates = {
            i: self._name(builder, i, builder.updates[value])
            for i, value in inputs.items()
            if value in builder.updates
        }
        return Composition(index, tuple(builder.nodes), inputs, outputs, updates)

    def _apply(
        self, builder: Builder, function: Callable[..., Lowered], operands: Sequence[Value | None]
    ) -> Lowered:
        return lower_in_precision(builder, function, operands)

    def _name(self, builder: Builder, index: int, value: Value) -> Value:
        """Return a value that stands for this tensor alone, since it carries the tensor's scale."""
        tensor = self.subgraph.tensors[index]
        if value.dtype != tensor.dtype:
            raise Unsupported(
                f"its output is declared {tensor.type_name}, but tfemu would make {value.dtype}"
            )
        if value.tensor is not None:
            value = builder.add(Reshape(value.shape), value)
        value.tensor = tensor
        return value
