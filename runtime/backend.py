"""What a backend offers: steps, prepared for the nodes that it accepts."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.parsers.model import Array
from tfemu.runtime.memory import Memory
from tfemu.runtime.views import View

Step = Callable[[], object]
"""Prepared work. It reads and writes the arrays that it was prepared with."""


class Runnable(Protocol):
    outputs: list[Array]

    def run(self) -> None: ...


Linker = Callable[[Graph, Sequence[Array]], Runnable]
"""Links a nested graph to arrays for its inputs, on all the backends that the outer graph has."""


class Backend(Protocol):
    name: str

    @property
    def scratch_bytes(self) -> int:
        """The working memory that its steps hold outside the arena."""

    def accepts(self, node: Node) -> bool: ...

    def fuse(self, graph: Graph, mine: Collection[Node]) -> Graph:
        """Return the graph with groups of the backend's nodes merged into nodes that it accepts."""

    def takes_windows(self, node: Node) -> bool:
        """Tell whether the node's operands may have gaps between their rows."""

    def schedule(self, runs: Sequence[Sequence[Node]], views: Mapping[Value, View]) -> Sequence[Any]:
        """Plan each run of consecutive nodes, as far as that needs no memory and no address."""

    def link(self, schedules: Sequence[Any], memory: Memory) -> list[Step]:
        """Return one step for each of the schedules."""


def in_order(steps: Iterable[Step]) -> Step:
    """Return one step that runs them all. A lone step is returned as it is, which saves a call."""
    prepared = tuple(steps)

    def run() -> None:
        for step in prepared:
            step()

    return prepared[0] if len(prepared) == 1 else run
