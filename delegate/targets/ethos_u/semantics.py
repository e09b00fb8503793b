"""What Vela checks in the whole file before it places anything. It reads the stored shapes."""

from collections.abc import Iterator
from itertools import zip_longest

from tfemu.delegate.targets.checks import has_options, not_empty
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import CONSTANTS, data_inputs, nhwc
from tfemu.delegate.targets.rule import rule
from tfemu.parsers.model import Shape, Tensor

_ELEMENTWISE = {"ABS", "EXP", "GELU", "ELU", "LEAKY_RELU", "RSQRT", "SQUARED_DIFFERENCE"}
_ELEMENTWISE |= {"ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"}


def _is_fixed(tensor: Tensor) -> bool:
    """A free batch counts as 1."""
    return -1 not in (tensor.shape_signature or ())[1:]


def _broadcast(*shapes: Shape) -> list[int]:
    """Return the sizes from the last axis back, for at least four axes."""
    return [max(sizes) for sizes in zip_longest((1,) * 4, *(shape[::-1] for shape in shapes), fillvalue=1)]


def _joins(node: ModelNode, shapes: list[Shape], y: Tensor) -> bool:
    if not y.shape or any(len(shape) != len(y.shape) for shape in shapes):
        return not y.shape and not any(shapes)
    axis = node.option("axis") % len(y.shape)
    others = {(*shape[:axis], *shape[axis + 1 :]) for shape in (*shapes, y.shape)}
    is_free = (y.shape_signature or y.shape)[axis : axis + 1] == (-1,)
    return len(others) == 1 and (is_free or sum(shape[axis] for shape in shapes) == y.shape[axis])


def _fits(node: ModelNode, x: Tensor, y: Tensor) -> bool:
    shapes = [each.shape for each in data_inputs(node)]
    match node.name:
        case "CONCATENATION":
            return _joins(node, shapes, y)
        case "CONV_2D":
            return not any(nhwc(x)[3] % max(nhwc(weights)[3], 1) for weights in node.inputs(1))
        case "DEPTHWISE_CONV_2D":
            return not (x.shape and y.shape) or x.shape[-1] * node.option("depth_multiplier") == y.shape[-1]
        case "SOFTMAX":
            return (x.shape or (1,)) == (y.shape or (1,))
        case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
            return x.size == y.size or not (_is_fixed(x) and _is_fixed(y))
        case "PAD" if _is_fixed(y) and (pads := node.values(1)):
            return tuple(map(sum, zip(x.shape, pads[::2], pads[1::2], strict=False))) == y.shape
    made = _broadcast(y.shape)
    return node.name not in _ELEMENTWISE or made in (_broadcast(*shapes), *map(_broadcast, shapes))


@rule("stored-shapes", "the stored shapes", "consistent", "Convert with fixed input sizes.")
def _consistent_shapes(node: ModelNode) -> Iterator[str]:
    for x, y in zip(data_inputs(node)[:1], node.outputs(), strict=False):
        if not _fits(node, x, y):
            yield f"{' and '.join(str(list(each.shape)) for each in data_inputs(node))} into {list(y.shape)}"


RULES = (
    _consistent_shapes,
    not_empty(CONSTANTS),
    has_options.on("ARG_MAX CONCATENATION DEPTHWISE_CONV_2D FULLY_CONNECTED SOFTMAX SPLIT"),
)
