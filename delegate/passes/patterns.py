"""Questions about what made a value, for the passes that recognise a run of float32 layers."""

from collections.abc import Iterator

import numpy as np

from tfemu.delegate.graph import Layer, Node, Value
from tfemu.delegate.layers.attention import LARGEST_FLOAT
from tfemu.delegate.layers.elementwise import Binary, BinaryOp, Clamp
from tfemu.delegate.layers.movement import Reshape
from tfemu.delegate.passes.rewriter import Rewriter

_COMMUTATIVE = (BinaryOp.ADD, BinaryOp.MUL)
_FINITE = Clamp(-LARGEST_FLOAT, LARGEST_FLOAT)


def keeps_finite(node: Node) -> bool:
    """TFLite ends float arithmetic with this clamp. Patterns look past it, as it acts only on overflow."""
    return isinstance(node.layer, Clamp) and node.layer == _FINITE


def maker(graph: Rewriter, x: Value) -> Node | None:
    node = graph.producer(x)
    return graph.producer(node.inputs[0]) if node and keeps_finite(node) else node


def before_reshapes(graph: Rewriter, x: Value) -> Value:
    """Return the earliest value that has the same elements in the same order."""
    while (node := graph.producer(x)) and (isinstance(node.layer, Reshape) or keeps_finite(node)):
        x = node.inputs[0]
    return x


def made_by(graph: Rewriter, x: Value, layer: Layer) -> tuple[Value, ...] | None:
    """Return the inputs of this layer if it made the elements of `x`, in whatever shape."""
    node = graph.producer(before_reshapes(graph, x))
    return node.inputs if node and type(node.layer) is type(layer) and node.layer == layer else None


def operands(node: Node | None, op: BinaryOp) -> Iterator[tuple[Value, Value]]:
    """Yield the operands if the node is this float32 operation, in both orders if they commute."""
    if node and isinstance(node.layer, Binary) and node.layer.op is op and node.output.dtype == np.float32:
        first, second = node.inputs
        yield first, second
        if op in _COMMUTATIVE:
            yield second, first


def operands_of(graph: Rewriter, x: Value, op: BinaryOp) -> Iterator[tuple[Value, Value]]:
    """As `operands`, for the node that made the elements of `x`."""
    return operands(graph.producer(before_reshapes(graph, x)), op)


def scalar(x: Value) -> float | None:
    return float(x.constant.item()) if x.constant is not None and x.size == 1 else None
