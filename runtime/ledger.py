"""The memory and work of a whole model. Its parts, each within the limits, could add up to far more."""

from collections import Counter
from collections.abc import Hashable, Sequence

from tfemu.delegate.graph import Node
from tfemu.delegate.layers.convolution import Contraction
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.work import STEP, work_of
from tfemu.limits import Limit
from tfemu.parsers.model import Model
from tfemu.runtime.settings import Site

# Lowering, planning and binding one layer. A loop whose shapes keep changing pays it in every iteration.
_PREPARING = 1000 * STEP


class Ledger:
    """A part that is prepared again for other shapes replaces its entry, so each counts once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._bytes: dict[Hashable, int] = {}
        self._total_bytes = 0
        self._work: dict[Site, int] = {}
        self.work_per_run = Counter[int]()
        """By subgraph, without the subgraphs that it calls."""
        self.work_done = 0
        """In called subgraphs so far. Loops watch it."""

    def book_memory(self, part: Hashable, size: int, subject: str) -> None:
        total = self._total_bytes - self._bytes.get(part, 0) + size
        Limit.ARENA_BYTES.check(total, f"with {subject}, the model")
        self._bytes[part], self._total_bytes = size, total

    def book_operator(self, subgraph: int, operator: int, size: int) -> None:
        """Book the memory of the stage that starts with this operator."""
        self.book_memory((subgraph, operator), size, self._describe(subgraph, operator))

    def book_layers(self, subgraph: int, nodes: Sequence[Node]) -> None:
        """Book what these layers will take to run, and the room for their weights once packed."""
        works, weights = Counter[int](), Counter[int]()
        for node in nodes:
            operator = min(node.origins)
            works[operator] += work_of(node)
            if isinstance(node.layer, Contraction) and node.inputs[1].constant is not None:
                weights[operator] += node.inputs[1].spec.nbytes
        for operator, size in weights.items():
            self.book_memory(("weights", subgraph, operator), size, self._describe(subgraph, operator))
        for operator, work in works.items():
            self.book_work(subgraph, operator, work)
        self.work_done += _PREPARING * len(nodes)

    def book_work(self, subgraph: int, operator: int, work: int) -> None:
        total = self.work_per_run[subgraph] - self._work.get((subgraph, operator), 0) + work
        Limit.WORK.check(total, f"with {self._describe(subgraph, operator)}, one run")
        self._work[subgraph, operator], self.work_per_run[subgraph] = work, total

    def _describe(self, subgraph: int, operator: int) -> str:
        return describe(subgraph, operator, self._model.subgraphs[subgraph].operators[operator])
