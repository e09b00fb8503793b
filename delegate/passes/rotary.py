"""Finds rotary position embeddings, in the two forms that litert-torch writes."""

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.attention import Rotary
from tfemu.delegate.layers.elementwise import BinaryOp, Unary, UnaryOp
from tfemu.delegate.layers.movement import Concat, Slice
from tfemu.delegate.passes.patterns import maker, operands, scalar
from tfemu.delegate.passes.rewriter import Rewriter, apply_rule

_Operands = tuple[Value, Value, Value]


def fuse_rotary(graph: Graph) -> Graph:
    return apply_rule(graph, _fuse)


def _fuse(graph: Rewriter, node: Node) -> Value | None:
    found = _rotated_whole(graph, node) or _rotated_by_halves(graph, node)
    return graph.add(Rotary(), *found) if found and found[0].shape == node.output.shape else None


def _rotated_whole(graph: Rewriter, node: Node) -> _Operands | None:
    """Match `x * cosines + concat(-second, first) * sines`."""
    for straight, crossed in operands(node, BinaryOp.ADD):
        for x, cosines in _factors(graph, straight):
            for turned, sines in _factors(graph, crossed):
                parts = _joined(graph.producer(turned))
                if not (parts and cosines.shape[-1:] == sines.shape[-1:] == x.shape[-1:]):
                    continue
                second = _negated(graph, parts[0])
                if second and _whole(graph, parts[1], second) is x:
                    return x, cosines, sines
    return None


def _rotated_by_halves(graph: Rewriter, node: Node) -> _Operands | None:
    """Match `concat(first * cosines - second * sines, second * cosines + first * sines)`."""
    if not (parts := _joined(node)):
        return None
    for straight, crossed in operands(maker(graph, parts[0]), BinaryOp.SUB):
        for first, cosines in _factors(graph, straight):
            for second, sines in _factors(graph, crossed):
                x = _whole(graph, first, second)
                if not (x and cosines.shape[-1:] == sines.shape[-1:] == first.shape[-1:]):
                    continue
                for left, right in operands(maker(graph, parts[1]), BinaryOp.ADD):
                    if (second, cosines) in _factors(graph, left) and (first, sines) in _factors(
                        graph, right
                    ):
                        return x, cosines, sines
    return None


def _factors(graph: Rewriter, product: Value) -> list[tuple[Value, Value]]:
    return list(operands(maker(graph, product), BinaryOp.MUL))


def _joined(node: Node | None) -> tuple[Value, ...]:
    """Return the two parts that the node joins along its last axis, if it does."""
    if node and isinstance(node.layer, Concat) and node.layer.axis == node.output.rank - 1:
        return node.inputs if len(node.inputs) == 2 else ()
    return ()


def _negated(graph: Rewriter, x: Value) -> Value | None:
    node = graph.producer(x)
    if node and isinstance(node.layer, Unary) and node.layer.op is UnaryOp.NEG:
        return node.inputs[0]
    return next((factor for factor, other in _factors(graph, x) if scalar(other) == -1), None)


def _whole(graph: Rewriter, *halves: Value) -> Value | None:
    """Return the value whose last axis these are the two halves of."""
    nodes = [node for half in halves if (node := graph.producer(half)) and isinstance(node.layer, Slice)]
    if len(nodes) < 2 or (x := nodes[0].inputs[0]) is not nodes[1].inputs[0] or not (x.rank and x.size):
        return None
    *leading, size = x.shape
    wanted = [Slice((*map(range, leading), range(start, start + size // 2))) for start in (0, size // 2)]
    return x if size % 2 == 0 and [node.layer for node in nodes] == wanted else None
