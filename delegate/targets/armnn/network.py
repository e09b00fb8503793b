"""Which operators become one Arm NN network, for the rules whose cause lies between two of them."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.target import TargetBackend, tflite_partitions


class Networks:
    """Goes by the backends' rules alone, so an operator that is forced to the CPU still counts."""

    def __init__(self, backends: Sequence[TargetBackend]) -> None:
        self._backends = backends
        self._numbers: WeakKeyDictionary[ModelGraph, dict[int, int]] = WeakKeyDictionary()

    def backend_of(self, node: ModelNode) -> str | None:
        return next((each.name for each in self._backends if not each.refusals(node)), None)

    def together(self, first: ModelNode, second: ModelNode) -> bool:
        graph = first.graph
        if graph not in self._numbers:
            partitions = tflite_partitions(graph, [bool(self.backend_of(node)) for node in graph.nodes])
            self._numbers[graph] = {
                index: number
                for number, part in enumerate(partitions)
                if part.kind
                for index in part.operators
            }
        numbers = self._numbers[graph]
        return first.index in numbers and numbers[first.index] == numbers.get(second.index)
