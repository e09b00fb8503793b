"""Loops, branches and state within a graph.

A buffer is an input of a graph that stands for memory which outlasts the run. Only the layers here touch
one. A Load copies it, so that every other value is still written once.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfemu.delegate.graph import Graph, Layer, Spec, require
from tfemu.errors import Error, RunError
from tfemu.limits import Limit
from tfemu.parsers.model import Array

BUDGET = Spec((2,), np.dtype(np.int64))
"""The buffer in which nested loops add up their iterations and their work."""


def check_budget(budget: Array) -> None:
    iterations, work = budget.tolist()
    Limit.LOOP_ITERATIONS.check(iterations, "it")
    Limit.WORK.check(work, "it")


class OverCapacity(RunError):
    """A tensor in a loop has outgrown the room that it was compiled with."""


@dataclass(frozen=True)
class Load(Layer):
    """A copy of a buffer's contents."""

    def infer(self, buffer: Spec) -> Spec:
        return buffer


@dataclass(frozen=True)
class Store(Layer):
    """Copy the first input into the second, a buffer."""

    @property
    def has_effects(self) -> bool:
        return True

    def infer(self, x: Spec, buffer: Spec) -> list[Spec]:
        require(x == buffer, f"{x} cannot be stored in a buffer of {buffer}")
        return []


@dataclass(frozen=True)
class Require(Layer):
    """Stop the run unless the first input holds. The others are integers for the message's `{}` fields."""

    message: str
    error: type[Error] = RunError

    @property
    def has_effects(self) -> bool:
        return True

    def infer(self, holds: Spec, *numbers: Spec) -> list[Spec]:
        require(_is_flag(holds) and all(n.dtype.kind == "i" for n in numbers), "it needs a bool and integers")
        return []

    def failure(self, *numbers: Array) -> Error:
        """Return the error, whose message names the operator already."""
        return self.error(self.message.format(*(number.tolist() for number in numbers)))


class ControlFlow(Layer):
    """The base of layers whose graphs may read and write the buffers among the layer's inputs."""

    @property
    def title(self) -> str:
        return self.label.upper()

    @cached_property
    def has_effects(self) -> bool:
        return isinstance(self, While) or any(n.layer.has_effects for g in self.graphs for n in g.nodes)


@dataclass(frozen=True, eq=False)
class While(ControlFlow):
    """The inputs are the budget, the carried values, and whatever else the graphs read.

    Both graphs take all of those. The body makes the next carried values, and the last are the outputs.
    A result of the body is never one of its inputs, unless that is the same carried value.
    """

    condition: Graph
    body: Graph
    work: int
    """What an iteration adds to the budget's second number. It adds one to the first."""

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.condition, self.body

    def infer(self, *inputs: Spec) -> list[Spec]:
        _require_taken(self, inputs)
        carried, (holds,) = _results(self.body), _results(self.condition)
        require(_is_flag(holds), f"its condition must give one bool, not {holds.size}")
        require(list(inputs[: 1 + len(carried)]) == [BUDGET, *carried], "its body changes a carried shape")
        return carried


@dataclass(frozen=True, eq=False)
class If(ControlFlow):
    """The first input chooses the graph, which takes the others."""

    then: Graph
    otherwise: Graph

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def infer(self, condition: Spec, *inputs: Spec) -> list[Spec]:
        require(_is_flag(condition), f"its condition must be one bool, not {condition}")
        _require_taken(self, inputs)
        require(_results(self.then) == _results(self.otherwise), "its branches give different shapes")
        return _results(self.then)


def _is_flag(spec: Spec) -> bool:
    return spec.dtype == np.bool_ and spec.size == 1


def _results(graph: Graph) -> list[Spec]:
    return [value.spec for value in graph.outputs]


def _require_taken(layer: Layer, inputs: tuple[Spec, ...]) -> None:
    fits = all(tuple(value.spec for value in graph.inputs) == inputs for graph in layer.graphs)
    require(fits, "its graphs do not take its inputs")
