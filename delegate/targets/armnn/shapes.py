"""The output shapes that Arm NN works out for itself, where they can differ from TFLite's."""

from collections.abc import Callable
from math import prod

import numpy as np

from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.rule import rule
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Shape


def own_shape(node: ModelNode) -> Shape | None:
    """Return the shape of the layer's result, or None where it is always TFLite's."""
    infer = _INFERENCES.get(node.name)
    inputs = node.inputs(2 if node.name == "TRANSPOSE_CONV" else 0)
    if not (infer and inputs and node.outputs()):
        return None
    # Arm NN has no scalars. The delegate reads one as a vector of one element.
    return infer(node, inputs[0].shape or (1,))


_HINT = (
    "Use int32 paddings and multiples, plain ranges in slices, axes counted from the front, rows as the "
    "input of FULLY_CONNECTED, and vectors of one element in place of scalars."
)


@rule("inferred-shape", "the shape that Arm NN works out for the output", "TFLite's", _HINT)
def keeps_shape(node: ModelNode) -> list[str]:
    own = own_shape(node)
    shape = own and (node.outputs()[0].shape or (1,))
    return [f"{list(own)} for {list(shape)}"] if own and shape and own != shape else []


def _as_int32(node: ModelNode, position: int) -> list[int]:
    """The delegate reads these lists as int32 whatever their type, so it sees the halves of an int64."""
    values = node.values(position)
    if any(tensor.type_name == "int64" for tensor in node.inputs(position)):
        return list(np.array(values, "<i8").view("<i4")[: len(values)].tolist())
    return values


def _pad(node: ModelNode, shape: Shape) -> Shape | None:
    widths = _as_int32(node, 1)
    if len(widths) != 2 * len(shape):
        return None
    return tuple(size + sum(widths[2 * axis : 2 * axis + 2]) for axis, size in enumerate(shape))


def _tile(node: ModelNode, shape: Shape) -> Shape | None:
    multiples = _as_int32(node, 1)
    return tuple(map(prod, zip(shape, multiples, strict=True))) if len(multiples) == len(shape) else None


def _pack(node: ModelNode, shape: Shape) -> Shape:
    axis = node.option("axis") % max(len(node.outputs()[0].shape), 1)
    return (*shape[:axis], len(node.inputs()), *shape[axis:])


def _expand_dims(node: ModelNode, shape: Shape) -> Shape | None:
    return None if node.inputs(0)[0].shape else (1, 1)


def _squeeze(node: ModelNode, shape: Shape) -> Shape | None:
    """A negative axis is understood only if it is the only one."""
    axes = node.option("squeeze_dims", ()) or ()
    if len(axes) < 2:
        return None
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)


def _reshape(node: ModelNode, shape: Shape) -> Shape | None:
    """The option counts before the second input. TFLite has it the other way round."""
    sizes = tuple(node.option("new_shape", ()) or ())
    if not sizes or 0 in sizes:
        return None
    return tuple(prod(shape) // -prod(sizes) if size == -1 else size for size in sizes)


def _reduce(node: ModelNode, shape: Shape) -> Shape | None:
    """An empty list of axes stands for all of them."""
    if all(axes.size for axes in node.inputs(1)):
        return None
    return (1,) * len(shape) if node.name == "MEAN" or node.option("keep_dims") else (1,)


def _fully_connected(node: ModelNode, shape: Shape) -> Shape | None:
    """Only an input of rank 3 or more is reshaped to rows."""
    units = [weights.shape[0] for weights in node.inputs(1) if weights.shape]
    return (shape[0], *units) if len(shape) <= 2 else None


def _transpose_conv(node: ModelNode, shape: Shape) -> Shape | None:
    """With VALID padding, no rows are added for an output that is larger than the filter reaches."""
    filters = node.inputs(1)[0].shape if node.inputs(1) else ()
    if node.option("padding") == Padding.SAME or len(shape) != 4 or len(filters) != 4:
        return None
    height = (shape[1] - 1) * node.option("stride_h") + filters[1]
    return shape[0], height, (shape[2] - 1) * node.option("stride_w") + filters[2], filters[0]


def _strided_slice(node: ModelNode, shape: Shape) -> Shape | None:
    """`ellipsis_mask`, `new_axis_mask` and `offset` are not read."""
    begins, ends, strides = (node.values(position) for position in (1, 2, 3))
    if not len(shape) == len(begins) == len(ends) == len(strides) or 0 in strides:
        return None

    def masked(mask: str, axis: int) -> bool:
        return bool(node.option(f"{mask}_mask") >> axis & 1)

    sizes = []
    for axis, size in enumerate(shape):
        if not masked("shrink_axis", axis):
            # The start is clamped to the last element, so a slice from beyond it is not empty.
            begin = None if masked("begin", axis) else max(-size, min(begins[axis], size - 1))
            sizes.append(
                len(range(size)[begin : None if masked("end", axis) else ends[axis] : strides[axis]])
            )
    return tuple(sizes) or (1,)


_INFERENCES: dict[str, Callable[[ModelNode, Shape], Shape | None]] = {
    **dict.fromkeys(layers.PADS.split(), _pad),
    **dict.fromkeys(("MEAN", *layers.REDUCES.split()), _reduce),
    "TILE": _tile,
    "PACK": _pack,
    "EXPAND_DIMS": _expand_dims,
    "SQUEEZE": _squeeze,
    "RESHAPE": _reshape,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transpose_conv,
    "STRIDED_SLICE": _strided_slice,
}
