"""The limits that Vela puts on tensors, and on operators that compute."""

from collections.abc import Iterator
from math import prod

import numpy as np

from tfemu.delegate.targets.checks import FULL_INT8, tensor_rule, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    DATA,
    INPUT,
    OUTPUT,
    Operand,
    bias_position,
    data_inputs,
    data_pairs,
    dilations,
    input_type,
    kernel_size,
    nhwc,
    scale_and_zero_point,
    strides,
)
from tfemu.delegate.targets.rule import Rule, at_most, between, none_of, one_of, rule
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Tensor

LONGEST_AXIS = 1 << 16
SPLIT_IT = "Split the tensor, apply the operator to each part, and concatenate."
TWO_POOLS = "Pool in two steps with smaller windows."
SHORTER_STRIDE = "Use a stride of at most 3, followed by a pooling."
DOUBLINGS = "Resize by exactly 2 on both axes, repeatedly if need be."


def _feature_maps(node: ModelNode) -> list[Tensor]:
    if node.name in ("GATHER", "SELECT", "SELECT_V2"):
        return node.inputs() + node.outputs()
    return node.inputs(0) + node.outputs() if node.name == "PRELU" else DATA.pick(node)


FEATURE_MAPS = Operand("data", "each feature map", _feature_maps)


def _shape(tensor: Tensor) -> tuple[int, ...]:
    """Vela prefers the signature to the shape, and takes an open batch as 1."""
    signature = tensor.shape_signature
    return (max(signature[0], 1), *signature[1:]) if signature else tensor.shape


def _is_shapeless(tensor: Tensor, writer: ModelNode | None) -> bool:
    """Vela cannot tell a scalar from an unknown shape, but infers those after elementwise operators."""
    if _shape(tensor) or tensor.is_constant:
        return False
    elementwise = ("QUANTIZE", "ABS", "NEG", "LEAKY_RELU", "RSQRT", "ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")
    inferred = (
        writer and writer.name in elementwise and all(_shape(x) or x.is_constant for x in writer.inputs())
    )
    return not inferred


@rule(
    "static-shape",
    "each tensor's shape",
    "stored, with at least one axis, and fixed after the first",
    "Convert with fixed input sizes, and keep scalars as shape [1].",
)
def static_shape(node: ModelNode) -> Iterator[tuple[int, ...]]:
    for index in (*node.input_indices(), *node.operator.outputs):
        tensor = node.graph.subgraph.tensors[index]
        if -1 in _shape(tensor) or _is_shapeless(tensor, node.graph.writers.get(index)):
            yield _shape(tensor)


@rule(
    "bool-edge", "the type of a model input or output", none_of("bool"), "Cast it to int8 inside the model."
)
def no_bool_at_the_edge(node: ModelNode) -> list[str]:
    subgraph = node.graph.subgraph
    touched = (*node.input_indices(), *node.operator.outputs) if node.graph.index == 0 else ()
    return [subgraph.tensors[at].type_name for at in touched if at in node.graph.edge_tensors]


@rule("quantized", "each 8-bit or 16-bit feature map", "quantised", FULL_INT8)
def quantized(node: ModelNode) -> Iterator[str]:
    for tensor in _feature_maps(node):
        if tensor.type_name in ("int8", "uint8", "int16") and not tensor.quantization:
            yield f"{tensor.type_name} without a scale"


@rule("zero-point", "the zero point of inputs wider than 8 bits", one_of(0), "Quantise symmetrically.")
def wide_zero_point(node: ModelNode) -> list[int]:
    return [scale_and_zero_point(x)[1] for x in data_inputs(node) if x.dtype.itemsize > 1]


output_zero_point = tensor_rule(
    OUTPUT, "zero point", lambda y: scale_and_zero_point(y)[1], between(-128, 255), "Use an int8 output."
)


def weight_sum(limit_in_16_bits: int) -> Rule:
    limit_in_8_bits = 127 << 16
    allowed = f"at most {limit_in_8_bits} on 8-bit data and {limit_in_16_bits} on 16-bit data"

    @rule("weight-sum", "the sum of one channel's absolute weights", allowed, "Split the input channels.")
    def measure(node: ModelNode) -> Iterator[int]:
        limit = limit_in_16_bits if input_type(node) == "int16" else limit_in_8_bits
        axis = -1 if node.name == "DEPTHWISE_CONV_2D" else 0
        for weights in node.inputs(1):
            readable = weights.is_constant and weights.quantization and weights.shape
            if readable and 255 * weights.size > limit * weights.shape[axis]:
                codes = np.moveaxis(constant_array(weights), axis, 0).reshape(weights.shape[axis], -1)
                zero_point = scale_and_zero_point(weights)[1]
                largest = max(int(np.abs(row.astype(np.int64) - zero_point).sum()) for row in codes)
                if largest > limit:
                    yield largest

    return measure


def bias_bits(bits: int) -> Rule:
    def measure(node: ModelNode) -> list[int]:
        wide = any(bias.type_name == "int64" for bias in BIAS.pick(node))
        return [max(node.values(bias_position(node)), default=0)] if wide else []

    hint = "Recalibrate: a bias this large means that the input or weight scale is tiny."
    return Rule("bias-range", "the largest bias", at_most((1 << bits) - 1), measure, hint)


def _is_padded(node: ModelNode) -> bool:
    if node.option("padding") != Padding.SAME:
        return False
    for x, y in data_pairs(node):
        axes = zip(nhwc(x)[1:3], nhwc(y)[1:3], kernel_size(node), strides(node), dilations(node), strict=True)
        return any((out - 1) * step + (size - 1) * gap + 1 > side for side, out, size, step, gap in axes)
    return False


padded_window = Rule("padded-window", "each side of the window", at_most(8), kernel_size, TWO_POOLS).when(
    "where the input is padded", _is_padded
)
window_height = Rule(
    "window-height", "the window's height", at_most(256), lambda node: kernel_size(node)[:1], TWO_POOLS
)
window_area = Rule(
    "window-area", "the window's area", at_most(1 << 16), lambda node: [prod(kernel_size(node))], TWO_POOLS
)
short_stride = Rule("stride", "each stride", at_most(3), strides, SHORTER_STRIDE)


@rule("stride", "with padding or dilation, each stride", at_most(3), SHORTER_STRIDE)
def unrolled_stride(node: ModelNode) -> Iterator[int]:
    if _is_padded(node) or max(dilations(node)) > 1:
        for y in node.outputs():
            yield from (stride for stride, size in zip(strides(node), nhwc(y)[1:3], strict=True) if size > 1)


@rule("stride", "the strides", "1x1, 2x2, or 2 along the only axis of a 1-D signal", DOUBLINGS)
def transposed_stride(node: ModelNode) -> Iterator[str]:
    for x in data_inputs(node):
        flat = [side == size == 1 for side, size in zip(nhwc(x)[1:3], kernel_size(node), strict=True)]
        if not {(1, 1): True, (2, 2): True, (1, 2): flat[0], (2, 1): flat[1]}.get(strides(node)):
            yield "{}x{}".format(*strides(node))


@rule("output-size", "the output's size", "input x stride, plus any overhang with VALID", "Crop afterwards.")
def transposed_size(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        for side, out, size, step in zip(
            nhwc(x)[1:3], nhwc(y)[1:3], kernel_size(node), strides(node), strict=True
        ):
            expected = side * step + max(size - step, 0) * (node.option("padding") == Padding.VALID)
            if out != expected:
                yield f"{out} in place of {expected}"


softmax_area = tensor_rule(INPUT, "height x width", lambda x: prod(nhwc(x)[1:3]), at_most(1 << 16), SPLIT_IT)


def _reduced_sizes(node: ModelNode) -> dict[int, int]:
    """Return the size of each reduced axis, counted from the end: -1 is the depth."""
    shapes = [x.shape for x in node.inputs(0) if x.shape]
    return {at % len(shape) - len(shape): shape[at % len(shape)] for shape in shapes for at in node.values(1)}


@rule(
    "mean-depth",
    "to average over the depth, the least of height, width and depth",
    one_of(1),
    "Reshape first.",
)
def _mean_depth(node: ModelNode) -> list[int]:
    return [min(nhwc(x)[1:]) for x in node.inputs(0) if -1 in _reduced_sizes(node)]


@rule("mean-count", "the number of values averaged", "at most 2^24 (int8), 2^23 (uint8) or 2^16", TWO_POOLS)
def _mean_count(node: ModelNode) -> list[int]:
    count = prod(_reduced_sizes(node).values())
    return [count] if count > 1 << {"int8": 24, "uint8": 23}.get(input_type(node), 16) else []


MEAN = (
    tensor_rule(INPUT, "batch", lambda x: nhwc(x)[0], one_of(1), "Reshape the batch into the height."),
    Rule(
        "mean-axis",
        "each averaged axis",
        at_most(4096),
        lambda node: _reduced_sizes(node).values(),
        TWO_POOLS,
    ),
    _mean_depth,
    _mean_count,
)


def has_run_time_weights(node: ModelNode) -> bool:
    return not all(weights.is_constant for weights in node.inputs(1))


MATRIX_PRODUCT = (
    types("int8", INPUT),
    tensor_rule(DATA, "depth", lambda tensor: nhwc(tensor)[3], at_most(LONGEST_AXIS), SPLIT_IT),
)


@rule(
    "variable-type",
    "the variable's type",
    one_of("int8", "uint8", "int16", "int32", "int64", "bool"),
    FULL_INT8,
)
def integer_variable(node: ModelNode) -> list[str]:
    handle = node if node.name == "VAR_HANDLE" else node.writer(0)
    uses = handle.readers() if handle else [node]
    return [value.type_name for use in uses for value in use.inputs(1) + use.outputs()]
