"""What a routine's planner is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfemu.delegate.counting import round_up
from tfemu.delegate.graph import Node, Spec, Value
from tfemu.delegate.layers.sequential import Sequential
from tfemu.runtime.jit.elementwise import sketch_nodes
from tfemu.runtime.jit.formula import Formula, Sketch, Term
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.task import Argument
from tfemu.runtime.memory import ALIGNMENT
from tfemu.runtime.views import Allocation, View
from tfemu.runtime.weights import WeightStore


@dataclass
class Request:
    """A layer, and the elementwise nodes that are fused behind it."""

    head: Node | None
    tail: Sequence[Node]
    views: Mapping[Value, View]
    isa: InstructionSet
    threads: int
    weights: WeightStore
    workspace: Allocation
    """Shared by all layers, and grown to fit the temporaries of each."""

    def __post_init__(self) -> None:
        last = self.tail[-1] if self.tail else self.head
        assert last
        self._result, self._taken = last.outputs[0], 0
        self.outputs = [self.views[value] for value in last.outputs]
        self.out = self.outputs[0]
        self.sketch = Sketch(self.out)

    @property
    def order(self) -> Sequential | None:
        """The head, if it fixes the order and the rounding of its sums."""
        return self.head.layer if self.head and isinstance(self.head.layer, Sequential) else None

    @property
    def inputs(self) -> list[View]:
        return [self.views[value] for value in self.head.inputs] if self.head else []

    def temporary(self, spec: Spec) -> View:
        """Return room for what one of this layer's tasks hands to the next. All threads see the same."""
        view = View.dense(self.workspace, spec, self._taken)
        self._taken += round_up(spec.nbytes, ALIGNMENT)
        self.workspace.spec = Spec((max(self._taken, self.workspace.spec.size),), self.workspace.spec.dtype)
        return view

    def finish(self, result: Term | None = None) -> tuple[Formula, list[Argument]]:
        """Return the whole formula and its arguments, given the term for the head's result."""
        terms = {self.head.output: result or self.sketch.source()} if self.head else {}
        sketch_nodes(self.sketch, self.tail, terms, self.views, self.isa)
        return self.sketch.finish(terms[self._result])
