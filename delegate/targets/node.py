"""What a rule sees: one operator, with its tensors and its neighbours."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfemu.delegate.partitioning import predecessors
from tfemu.parsers.calls import reachable
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph, Tensor


class ModelGraph:
    """A subgraph as nodes, with who writes and who reads each tensor."""

    def __init__(self, model: Model, index: int) -> None:
        self.model = model
        self.index = index
        self.subgraph: Subgraph = model.subgraphs[index]
        self.nodes = [ModelNode(self, *numbered) for numbered in enumerate(self.subgraph.operators)]
        self.writers = {tensor: node for node in self.nodes for tensor in node.operator.outputs}
        self.edge_tensors = frozenset((*self.subgraph.inputs, *self.subgraph.outputs))
        self.delegated = frozenset(range(len(self.nodes)))
        """The operators that the target runs. Only warnings and rules of preparation see the final set."""
        self.readers: dict[int, list[ModelNode]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.operator.inputs):
                self.readers.setdefault(tensor, []).append(node)

    @cached_property
    def waits_for(self) -> list[tuple[int, ...]]:
        return predecessors(self.subgraph)

    @cached_property
    def known_early(self) -> frozenset[int]:
        """The tensors whose values TFLite has while it prepares: constants and what it folds."""
        known = {index for index, tensor in enumerate(self.subgraph.tensors) if tensor.is_constant}
        for node in self.nodes:
            folds = node.name in _FOLDED and known.issuperset(node.operator.inputs)
            if folds or node.name in ("SHAPE", "RANK"):
                known.update(node.operator.outputs)
        return frozenset(known)

    @cached_property
    def reachable_subgraphs(self) -> frozenset[int]:
        """The main subgraph, and those that its control flow can reach."""
        return frozenset(reachable(self.model, [0]))


_FOLDED = frozenset(
    {
        "BROADCAST_ARGS",
        "CONCATENATION",
        "GATHER",
        "MUL",
        "RANGE",
        "REDUCE_PROD",
        "RESHAPE",
        "STRIDED_SLICE",
        "TILE",
    }
)


@dataclass(frozen=True, eq=False)
class ModelNode:
    """An operator in its graph. An operand that it lacks reads as nothing, never as an error."""

    graph: ModelGraph
    index: int
    operator: Operator

    @property
    def name(self) -> str:
        return self.operator.name

    def inputs(self, *positions: int) -> list[Tensor]:
        """Return those of the given inputs (default: all) that are present."""
        return self._tensors(self.input_indices(*positions))

    def input_indices(self, *positions: int) -> list[int]:
        inputs = self.operator.inputs
        chosen = [inputs[at] for at in positions if at < len(inputs)] if positions else inputs
        return [tensor for tensor in chosen if tensor != ABSENT]

    def outputs(self) -> list[Tensor]:
        return self._tensors(self.operator.outputs)

    def values(self, position: int) -> list[int]:
        """Return an input's values, flattened, if it is an int32 or int64 constant."""
        for tensor in self.inputs(position):
            if tensor.is_constant and tensor.type_name in ("int32", "int64"):
                return list(constant_array(tensor).ravel().tolist())
        return []

    def option(self, name: str, default: Any = 0) -> Any:
        """Return an option by its name in the schema. TFLite zeroes those of a missing table."""
        return getattr(self.operator.options, name, default)

    def writer(self, position: int) -> "ModelNode | None":
        indices = self.input_indices(position)
        return self.graph.writers.get(indices[0]) if indices else None

    def writer_of(self, tensor: Tensor) -> "ModelNode | None":
        """Return the operator that computes one of this one's inputs."""
        tensors = self.graph.subgraph.tensors
        return next(
            (self.graph.writers.get(at) for at in self.input_indices() if tensors[at] is tensor), None
        )

    def readers(self) -> "list[ModelNode]":
        return [node for tensor in self.operator.outputs for node in self.graph.readers.get(tensor, [])]

    def _tensors(self, indices: Iterable[int]) -> list[Tensor]:
        return [self.graph.subgraph.tensors[index] for index in indices if index != ABSENT]
