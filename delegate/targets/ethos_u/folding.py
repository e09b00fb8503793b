"""Vela drops what computes only a shape, once it has taken the operator that the shape is for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.rule import Finding
from tfemu.delegate.targets.target import TargetBackend

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def needed_inputs(node: ModelNode, is_taken: bool) -> list[int]:
    """Return the tensors that the compiled operator still reads."""
    return node.input_indices(0) if is_taken and node.name in RESHAPES else node.input_indices()


def ends(graph: ModelGraph) -> list[ModelNode]:
    """Return the operators from which Vela walks back: those of the outputs, then those without any."""
    writers = [graph.writers[at] for at in graph.subgraph.outputs if at in graph.writers]
    return writers + [node for node in graph.nodes if not node.operator.outputs]


def dropped(graph: ModelGraph, is_taken: Callable[[ModelNode], bool]) -> frozenset[int]:
    """Return the operators that no output needs."""
    needed = {node.index for node in ends(graph)}
    for node in reversed(graph.nodes):
        if node.index in needed:
            inputs = needed_inputs(node, node.name in RESHAPES and is_taken(node))
            needed.update(graph.writers[at].index for at in inputs if at in graph.writers)
    return frozenset(range(len(graph.nodes))).difference(needed)


@dataclass(frozen=True, eq=False)
class Npu(TargetBackend):
    """An operator that Vela drops costs the CPU nothing, so it counts as taken."""

    _dropped: WeakKeyDictionary[ModelGraph, frozenset[int]] = field(
        default_factory=WeakKeyDictionary, init=False, repr=False
    )

    def refusals(self, node: ModelNode) -> tuple[Finding, ...]:
        return () if self.drops(node) else super().refusals(node)

    def drops(self, node: ModelNode) -> bool:
        if node.graph not in self._dropped:
            self._dropped[node.graph] = dropped(
                node.graph, lambda each: not TargetBackend.refusals(self, each)
            )
        return node.index in self._dropped[node.graph]

    def held_back(self, graph: ModelGraph, taken: Sequence[bool]) -> Iterator[tuple[int, str]]:
        """A reshape that is kept on the CPU needs its shape after all."""
        gone = dropped(graph, lambda node: taken[node.index])
        for node in graph.nodes:
            if self.drops(node) and node.index not in gone and super().refusals(node):
                yield node.index, "it computes the shape for an operator on the CPU"
