"""What a layer costs to run, known before it runs. A few bytes of options can ask for hours.

The unit is one multiply-add of a matrix product. The estimates need only be right within a factor of ten.
"""

from collections.abc import Sequence
from math import prod

from tfemu.delegate.graph import Layer, Node, Value
from tfemu.delegate.layers.attention import Attention
from tfemu.delegate.layers.control import ControlFlow
from tfemu.delegate.layers.convolution import Contraction, Convolution, DepthwiseConvolution
from tfemu.delegate.layers.detection import NonMaxSuppression, SelectDetections
from tfemu.delegate.layers.indexing import Gather, ReverseSequence
from tfemu.delegate.layers.normalization import WindowSum
from tfemu.delegate.layers.pooling import Pool
from tfemu.delegate.layers.product import PackedProduct
from tfemu.delegate.layers.recurrent import Scan
from tfemu.delegate.layers.reduction import QuantizedProduct
from tfemu.delegate.layers.sequential import Sequential

ELEMENT = 10
"""Reading or writing one element."""
STEP = 10_000
"""One call from Python."""


def work_of(node: Node) -> int:
    work = STEP + ELEMENT * sum(value.size for value in node.inputs + node.outputs)
    if isinstance(node.layer, ControlFlow):
        # The budget of a run answers for every iteration after the first.
        work += sum(work_of(inner) for graph in node.layer.graphs for inner in graph.nodes)
    elif any(value.size for value in node.outputs):
        work += _repeated_work(node.layer, node.inputs, node.outputs[0])
    return work


def _repeated_work(layer: Layer, inputs: Sequence[Value], out: Value) -> int:
    """Return the work beyond one pass over the operands."""
    x = inputs[0]
    match layer:
        case Contraction():
            return out.size * _terms(layer, inputs, out)
        case PackedProduct():
            return out.size * x.shape[-1]
        case Attention(queries, keys, values):
            return prod(queries.shape[:-1]) * keys.shape[-2] * (keys.shape[-1] + values.shape[-1] + ELEMENT)
        case Pool(window):
            return out.size * prod(map(min, window.size, x.shape[1:3])) + STEP * _taps(layer, x)
        case Sequential(inner):
            return _terms(inner, inputs, out) * (STEP + ELEMENT * out.size)
        case QuantizedProduct():
            return _terms(layer, inputs, out) * 10 * STEP
        case WindowSum(offsets):
            return len(offsets) * (STEP + ELEMENT * x.size)
        case Scan(body, time_axis):
            return x.shape[time_axis] * (STEP + sum(map(work_of, body.nodes)))
        case Gather(_, batch_dims):
            return prod(x.shape[:batch_dims]) * STEP
        case ReverseSequence(_, batch_axis):
            return x.shape[batch_axis] * STEP
        case NonMaxSuppression(count):
            boxes = x.shape[0]
            return boxes * STEP + min(count, boxes) * (10 * STEP + 10 * ELEMENT * boxes)
        case SelectDetections(classes, detections):
            scores = inputs[1].size
            return min(detections, scores) * ((10 + classes) * STEP + ELEMENT * (scores + 10 * x.shape[0]))
    return 0


def _terms(layer: Layer, inputs: Sequence[Value], out: Value) -> int:
    """Return how many terms make up one result."""
    match layer:
        case Convolution():
            return prod(inputs[1].shape[1:])
        case DepthwiseConvolution() | Pool():
            return prod(layer.window.size)
        case Contraction():
            return inputs[0].shape[-1]
    return inputs[0].size // out.size


def _taps(layer: Pool, x: Value) -> int:
    """Return about how many positions of the window meet the input, along both axes together."""
    return sum(min(size, 2 * extent) for size, extent in zip(layer.window.size, x.shape[1:3], strict=True))
