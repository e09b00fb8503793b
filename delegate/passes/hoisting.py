"""Moves a Transpose ahead of the Reshape before it, where it may meet one that undoes it."""

from itertools import accumulate
from operator import mul

import numpy as np

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.elementwise import Binary, Clamp, Unary
from tfemu.delegate.layers.movement import Concat, Reshape, Transpose
from tfemu.delegate.passes.rewriter import Rewriter, apply_rule
from tfemu.parsers.model import Shape


def hoist_transposes(graph: Graph) -> Graph:
    return apply_rule(graph, _hoist)


def sink_reshapes(graph: Graph) -> Graph:
    """Move the Reshape after a Transpose behind a float function, such as a 1-D convolution's GELU."""
    transposed: set[Value] = set()

    def sink(rewriter: Rewriter, node: Node) -> Value | None:
        if isinstance(node.layer, Transpose):
            transposed.add(node.output)
        if not isinstance(node.layer, Unary | Binary | Clamp) or node.output.dtype != np.float32:
            return None
        sources = {x: _reshaped_from(rewriter, x) for x in node.inputs if x.rank}
        moves = all(source is not x and source in transposed for x, source in sources.items())
        if not moves or len({(x.shape, source.shape) for x, source in sources.items()}) != 1:
            return None
        transposed.add(result := rewriter.add(node.layer, *(sources.get(x, x) for x in node.inputs)))
        return rewriter.add(Reshape(node.output.shape), result)

    return apply_rule(graph, sink)


def _reshaped_from(graph: Rewriter, x: Value) -> Value:
    producer = graph.producer(x)
    return producer.inputs[0] if producer and isinstance(producer.layer, Reshape) else x


def _hoist(graph: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.layer, Transpose):
        return None
    order, producer = node.layer.permutation, graph.sole_producer(node.inputs[0])
    join = producer.layer if producer and isinstance(producer.layer, Concat) else None
    parts = producer.inputs if producer and join else node.inputs
    plans = [plan for part in parts if (plan := _plan(graph, part, order))]
    if len(plans) < len(parts):
        return None
    moved = [
        graph.add(Reshape(tuple(part.shape[axis] for axis in order)), graph.add(transpose, source))
        for part, (transpose, source) in zip(parts, plans, strict=True)
    ]
    return graph.add(Concat(order.index(join.axis)), *moved) if join else moved[0]


def _plan(graph: Rewriter, x: Value, order: tuple[int, ...]) -> tuple[Transpose, Value] | None:
    """If `x` is a reshaped value, return that and the Transpose which moves its elements as `order` would."""
    producer = graph.sole_producer(x)
    if not (producer and isinstance(producer.layer, Reshape) and x.size):
        return None
    (source,) = producer.inputs
    old_blocks, new_blocks = _blocks(source.shape, x.shape), _blocks(x.shape, source.shape)
    moved = [axis for axis in order if x.shape[axis] > 1]
    turns = {new_blocks[axis]: turn for turn, axis in enumerate(moved)}
    if moved != sorted(moved, key=lambda axis: (turns[new_blocks[axis]], axis)):
        return None
    permutation = sorted(range(source.rank), key=lambda axis: turns.get(old_blocks[axis], len(moved)))
    return Transpose(tuple(permutation)), source


def _blocks(shape: Shape, other: Shape) -> list[int]:
    """Label each axis with its block: the shortest run of axes that the other shape has a run for too."""
    starts = list(accumulate(shape, mul, initial=1))
    shared = set(starts).intersection(accumulate(other, mul, initial=1))
    return [max(edge for edge in shared if edge <= start) for start in starts[:-1]]
