"""What all the walks over one model share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tfemu.delegate.graph import Graph, Node, Spec, Value
from tfemu.delegate.layers.control import BUDGET, Load, Store
from tfemu.delegate.layers.movement import Reshape
from tfemu.delegate.lowering.folding import Evaluate
from tfemu.delegate.lowering.walk import Composition
from tfemu.delegate.module import Buffer, BufferKind, BufferName, CompileOptions
from tfemu.delegate.passes.pipeline import rewrite
from tfemu.delegate.variables import resource_variables
from tfemu.limits import Limit
from tfemu.parsers.calls import called_subgraphs, entries_of
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Model

FLAG = Spec((), np.dtype(np.bool_))

# Nested calls can double at each level, so inlining may multiply a model's operators only so far.
_INLINED_PER_OPERATOR, _INLINED_ANYWAY = 8, 2000


class Context:
    def __init__(self, model: Model, options: CompileOptions, evaluate: Evaluate) -> None:
        self.model, self.options, self._evaluate = model, options, evaluate
        self.folding = evaluate if self.is_on("fold_constants") else None
        self._buffers: dict[tuple[BufferName, Spec], Buffer] = {}
        self._expanded: dict[int, int] = {}

    def is_on(self, name: str) -> bool:
        return name not in self.options.disabled_passes

    def buffer(self, kind: BufferKind, key: tuple[int, ...] = (), spec: Spec = FLAG) -> Buffer:
        name = BufferName(kind, key)
        return self._buffers.setdefault((name, spec), Buffer.named(name, spec))

    @property
    def budget(self) -> Buffer:
        return self.buffer(BufferKind.BUDGET, spec=BUDGET)

    def resource(self, handle: int) -> Buffer | None:
        spec = resource_variables(self.model).specs.get(handle)
        if spec is None or handle in self.options.reshaped_variables:
            return None
        return self.buffer(BufferKind.RESOURCE, (handle,), spec)

    def may_inline_into(self, number: int) -> bool:
        if self.options.preserve_all_tensors or (number in self.called and number in entries_of(self.model)):
            return False
        return self._operators_under(number) <= self._most_inlined

    @cached_property
    def called(self) -> frozenset[int]:
        operators = (operator for subgraph in self.model.subgraphs for operator in subgraph.operators)
        return frozenset(callee for operator in operators for callee in called_subgraphs(operator))

    @cached_property
    def has_refusals(self) -> frozenset[int]:
        return frozenset(number for number, _ in self.options.refused)

    @cached_property
    def is_stateless(self) -> bool:
        tensors = (tensor for subgraph in self.model.subgraphs for tensor in subgraph.tensors)
        return not any(tensor.is_variable or tensor.type is TensorType.RESOURCE for tensor in tensors)

    def with_state(self, number: int, compositions: Sequence[Composition]) -> list[Node]:
        """Return the operators' layers, after loads and before stores of their variable tensors."""
        tensors = self.model.subgraphs[number].tensors
        loads: dict[int, Node] = {}
        stores: dict[int, Node] = {}
        for composition in compositions:
            for index, value in composition.inputs.items():
                if tensors[index].is_variable:
                    buffer = self.buffer(BufferKind.TENSOR, (number, index), value.spec)
                    origins = composition.nodes[0].origins if composition.nodes else {composition.operator}
                    loads.setdefault(index, Node(Load(), (buffer,), (value,), frozenset(origins)))
                    if index in composition.updates:
                        stores[index] = Node.of(Store(), (composition.updates[index], buffer), origins)
        return [*loads.values(), *(node for each in compositions for node in each.nodes), *stores.values()]

    def finished(self, graph: Graph, origins: frozenset[int]) -> Graph:
        """Run the passes. No output is left to be an input, which could change under it."""
        graph = rewrite(graph, self._evaluate, self.options.disabled_passes)
        shared = dict.fromkeys(value for value in graph.outputs if value in graph.inputs)
        copies = {value: Node.of(Reshape(value.shape), [value], origins) for value in shared}
        outputs = tuple(copies[value].output if value in copies else value for value in graph.outputs)
        return replace(graph, nodes=(*graph.nodes, *copies.values()), outputs=outputs)

    @cached_property
    def _most_inlined(self) -> int:
        count = sum(len(subgraph.operators) for subgraph in self.model.subgraphs)
        return min(_INLINED_PER_OPERATOR * count + _INLINED_ANYWAY, Limit.LOOP_ITERATIONS.maximum + count)

    def _operators_under(self, number: int) -> int:
        """Count a subgraph's operators, with those of each call in it. A loop is lowered a few times."""
        if number not in self._expanded:
            self._expanded[number] = sum(
                1 + (3 if operator.code == "WHILE" else 1) * sum(map(self._operators_under, callees))
                for operator in self.model.subgraphs[number].operators
                for callees in [called_subgraphs(operator)]
            )
        return self._expanded[number]


def read_from_outside(nodes: Sequence[Node], outputs: Sequence[Value] = ()) -> list[Value]:
    written = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *outputs])
    return [value for value in read if value not in written and value.constant is None]
