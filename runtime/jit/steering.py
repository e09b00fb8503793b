"""The part of a loop that decides when it ends, which is usually a counter and a comparison."""

from dataclasses import replace
from typing import NamedTuple

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.control import Load, While
from tfemu.delegate.work import work_of

# Below this work in an iteration, the loop itself reaches its limit within about a tenth of a second.
_QUICK_ITERATION = 100_000


class Steering(NamedTuple):
    loop: While
    """It makes as many iterations as the whole loop, and spends as much of the budget."""
    changed: set[int]
    """The positions of the inputs that it writes, the budget included."""


def steering_of(layer: While) -> Steering | None:
    """Return that part, if it is much cheaper than the whole and does not depend on state."""
    body, condition = layer.body, layer.condition
    test, read = _needed_for(condition, set(condition.outputs))
    positions = {at for at, value in enumerate(condition.inputs) if value in read}
    while True:
        results = {value for at, value in enumerate(body.outputs, 1) if at in positions}
        nodes, read = _needed_for(body, results)
        if not (more := {at for at, value in enumerate(body.inputs) if value in read} - positions):
            break
        positions |= more
    whole, part = (sum(map(work_of, each)) for each in (body.nodes + condition.nodes, nodes + test))
    if whole < max(_QUICK_ITERATION, 2 * part) or any(_needs_state(node) for node in nodes + test):
        return None
    outputs = tuple(value if at in positions else body.inputs[at] for at, value in enumerate(body.outputs, 1))
    loop = replace(layer, condition=condition.with_nodes(test), body=Graph(nodes, body.inputs, outputs))
    return Steering(loop, {0} | {at for at in positions if at <= len(outputs)})


def _needed_for(graph: Graph, results: set[Value]) -> tuple[tuple[Node, ...], set[Value]]:
    """Return the nodes that the results depend on, and the values."""
    needed, nodes = set(results), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return tuple(reversed(nodes)), needed


def _needs_state(node: Node) -> bool:
    return isinstance(node.layer, Load) or bool(node.layer.graphs)
