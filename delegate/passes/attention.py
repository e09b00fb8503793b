"""Finds attention: a product, a scale, a mask, a softmax and a product, with the transposes around them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.attention import Attention
from tfemu.delegate.layers.convolution import BatchMatMul
from tfemu.delegate.layers.elementwise import BinaryOp, Select
from tfemu.delegate.layers.movement import BroadcastTo, Reshape, Transpose
from tfemu.delegate.layers.softmax import Softmax
from tfemu.delegate.layout import Layout
from tfemu.delegate.passes.patterns import keeps_finite, operands, scalar
from tfemu.delegate.passes.rewriter import Rewriter, apply_rule
from tfemu.delegate.quantization import Bounds
from tfemu.parsers.model import Shape

_LONGEST_CHAIN = 6


@dataclass
class _Scores:
    """What lies between the first product and the softmax."""

    product: Node
    scale: float = 1.0
    mask: Value | None = None
    masked_score: float | None = None
    masked_shape: Shape = ()


def fuse_attention(graph: Graph) -> Graph:
    return apply_rule(graph, lambda rewriter, node: _fuse(rewriter, node) or _absorb_result(rewriter, node))


def _fuse(graph: Rewriter, node: Node) -> Value | None:
    if not (_is_plain_product(node) and node.output.size):
        return None
    weights, values = node.inputs
    softmax = _maker(graph, weights)
    if not (softmax and softmax.layer == Softmax(1.0) and weights.shape[:-2] == node.output.shape[:-2]):
        return None
    scores = _scores(graph, softmax.inputs[0])
    if scores is None or not all(value.size for value in scores.product.inputs):
        return None
    batch, first_batch = (scores.masked_shape or weights.shape)[:-2], scores.product.output.shape[:-2]
    reads = [
        _read(graph, scores.product.inputs[0], first_batch, batch),
        _read(graph, scores.product.inputs[1], first_batch, batch),
        _read(graph, values, weights.shape[:-2], batch),
    ]
    if not all(reads):
        return None
    inputs, (queries, keys, value_layout) = zip(*filter(None, reads), strict=True)
    keys = keys.transposed((*range(len(batch)), len(batch) + 1, len(batch)))
    result = Layout.dense(batch + node.output.shape[-2:])
    layer = Attention(queries, keys, value_layout, result, node.output.shape, scores.scale)
    if scores.mask is None or _masks_nothing(scores.mask):
        return graph.add(layer, *inputs)
    mask = Layout.dense(scores.mask.shape).broadcast(scores.masked_shape)
    return graph.add(replace(layer, mask=mask, masked_score=scores.masked_score), *inputs, scores.mask)


def _is_plain_product(node: Node) -> bool:
    is_float = isinstance(node.layer, BatchMatMul) and node.inputs[0].dtype == np.float32
    return is_float and node.layer == BatchMatMul(stage=Bounds())


def _masks_nothing(mask: Value) -> bool:
    if mask.constant is None:
        return False
    return bool(mask.constant.all() if mask.dtype == np.bool_ else not mask.constant.any())


def _maker(graph: Rewriter, x: Value) -> Node | None:
    """Return the node that made these matrices for us alone. Their leading axes may have been reshaped."""
    node = graph.sole_producer(x)
    while node and (isinstance(node.layer, Reshape) or keeps_finite(node)):
        if node.inputs[0].shape[-2:] != x.shape[-2:]:
            return None
        node = graph.sole_producer(node.inputs[0])
    return node


def _scores(graph: Rewriter, x: Value) -> _Scores | None:
    if found := _scaled(graph, x):
        return found
    if (node := _maker(graph, x)) is None:
        return None
    choices: list[tuple[Value, Value, float | None]] = []
    # Without the clamp, as in some targets' arithmetic, a query whose keys are all masked gives NaN.
    if _is_clamped(graph, x):
        choices += [(*pair, None) for pair in operands(node, BinaryOp.ADD)]
    if isinstance(node.layer, Select) and scalar(node.inputs[2]) is not None:
        choices.append((node.inputs[1], node.inputs[0], scalar(node.inputs[2])))
    for unmasked, mask, masked_score in choices:
        if unmasked.size == x.size and unmasked.rank >= 2 and (found := _scaled(graph, unmasked)):
            return replace(found, mask=mask, masked_score=masked_score, masked_shape=node.output.shape)
    return None


def _is_clamped(graph: Rewriter, x: Value) -> bool:
    while (node := graph.producer(x)) and isinstance(node.layer, Reshape):
        x = node.inputs[0]
    return node is not None and keeps_finite(node)


def _scaled(graph: Rewriter, x: Value) -> _Scores | None:
    """Match the first product, perhaps multiplied or divided by a number."""
    node, scale = _maker(graph, x), 1.0
    for op, power in (BinaryOp.MUL, 1), (BinaryOp.DIV, -1):
        for unscaled, factor in operands(node, op):
            if (number := scalar(factor)) and 2**-20 < abs(number) < 2**20:
                node, scale = _maker(graph, unscaled), scale * number**power
                break
    return _Scores(node, scale) if node and _is_plain_product(node) else None


def _read(graph: Rewriter, x: Value, own_batch: Shape, batch: Shape) -> tuple[Value, Layout] | None:
    """Return the earliest value that a product's operand can be read from, and its layout for `batch`."""
    steps: list[Callable[[Layout], Layout | None]] = [
        lambda layout: layout.broadcast(own_batch + x.shape[-2:]).reshaped(batch + x.shape[-2:])
    ]
    source, best = x, None
    for _ in range(_LONGEST_CHAIN):
        layout: Layout | None = Layout.dense(source.shape)
        for step in reversed(steps):
            layout = layout and step(layout)
        best = (source, layout) if layout else best
        node = graph.producer(source)
        if node is None or (movement := _as_layout_change(node)) is None:
            break
        steps.append(movement)
        source = node.inputs[0]
    return best


def _as_layout_change(node: Node) -> Callable[[Layout], Layout | None] | None:
    match node.layer:
        case Reshape(shape):
            return lambda layout: layout.reshaped(shape)
        case BroadcastTo(shape):
            return lambda layout: layout.broadcast(shape)
        case Transpose(permutation):
            return lambda layout: layout.transposed(permutation)
    return None


def _absorb_result(graph: Rewriter, node: Node) -> Value | None:
    """Let attention write its result where a reshape or a transpose would put it."""
    producer = graph.sole_producer(node.inputs[0]) if isinstance(node.layer, Reshape | Transpose) else None
    if not (producer and isinstance(layer := producer.layer, Attention)):
        return None
    result: Layout | None = layer.result
    if isinstance(node.layer, Transpose):
        if result != Layout.dense(layer.result.shape):
            return None
        back = tuple(map(node.layer.permutation.index, range(node.output.rank)))
        result = Layout.dense(node.output.shape).transposed(back).reshaped(layer.result.shape)
    if result is None:
        return None
    return graph.add(replace(layer, result=result, shape=node.output.shape), *producer.inputs)
