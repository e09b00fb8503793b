"""The accelerator's faults in fully connected layers and convolutions."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.gpu.layout import (
    CONVOLUTIONS,
    batch,
    bhwc,
    channels,
    is_quantized,
    is_stored,
    run_time_inputs,
    stored_inputs,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import BIAS, activation, data_pairs, kernel_size, strides
from tfemu.delegate.targets.rule import Rule, one_of, rule
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import Padding

# Up to this many rows go to a kernel that compiles whatever the output's layout. Measured on WebGPU.
_MOST_ROWS_THAT_COMPILE = {"fp32": 8, "fp16": 16}
_KEEP_ROWS = "Set keep_num_dims, or reshape the input to [rows, depth] first."
_STORE_WEIGHTS = "Store the weights as a constant that the operator reads directly, with no DEQUANTIZE."


def has_quantized_weights(node: ModelNode) -> bool:
    return any(map(is_quantized, stored_inputs(node, 1)))


def becomes_fully_connected(node: ModelNode) -> bool:
    """The builder looks at nothing but the weights when it turns a CONV_2D into a fully connected layer."""
    is_signed = any(weights.type_name in ("int8", "int4") for weights in node.inputs(1))
    return (
        node.name == "CONV_2D" and is_signed and has_quantized_weights(node) and kernel_size(node) == (1, 1)
    )


def is_grouped(node: ModelNode) -> bool:
    pairs = zip(node.inputs(0), node.inputs(1), strict=False)
    return node.name == "CONV_2D" and any(x.shape[-1:] != weights.shape[-1:] for x, weights in pairs)


@rule(
    "input-depth",
    "the input",
    "of rank 2 or more, with the weights' depth as its last size",
    "Reshape the input to [rows, depth] first.",
)
def _input_depth(node: ModelNode) -> Iterator[str]:
    """The kernel multiplies along the channels, and nothing flattens the input."""
    for x, weights in zip(node.inputs(0), node.inputs(1), strict=False):
        if channels(x) != channels(weights):
            yield f"{list(x.shape)} for a depth of {channels(weights)}"


@rule("flattening", "with quantised weights, the input's leading axes", "kept in the output", _KEEP_ROWS)
def _flattening(node: ModelNode) -> Iterator[str]:
    """Only with float weights does the builder add the reshape from the input's layout to the output's."""
    for x, y in data_pairs(node):
        if has_quantized_weights(node) and bhwc(x.shape)[:3] != bhwc(y.shape)[:3]:
            yield f"flattened from {list(x.shape)} to {list(y.shape)}"


def _flattening_fails(precision: str) -> Rule:
    most = _MOST_ROWS_THAT_COMPILE[precision]

    def has_many_rows(node: ModelNode) -> bool:
        pairs = data_pairs(node)
        return any(batch(x) == 1 < batch(y) and x.size > most * channels(x) for x, y in pairs)

    return _flattening.when(f"for a batch of 1 and more than {most} rows", has_many_rows)


@rule(
    "bias-dropped",
    "with weights that are not constant, the bias",
    "absent or zero",
    f"{_STORE_WEIGHTS} Otherwise, add the bias with an ADD.",
)
def _bias_dropped(node: ModelNode) -> Iterator[str]:
    if run_time_inputs(node, 1):
        for bias in node.inputs(2):
            if not bias.is_constant or constant_array(bias).any():
                yield "present"


@rule(
    "pointwise-stride",
    "with signed quantised 1x1 weights, each stride",
    one_of(1),
    "Subsample the input with a STRIDED_SLICE, and convolve with a stride of 1.",
)
def _pointwise_stride(node: ModelNode) -> Iterator[int]:
    if becomes_fully_connected(node):
        for _, y in data_pairs(node):
            yield from (step for step, size in zip(strides(node), y.shape[1:3], strict=False) if size > 1)


@rule(
    "groups",
    "with run-time weights or signed quantised 1x1 weights, the convolution",
    "ungrouped",
    "Store the weights as a float constant, or split the channels and convolve each group.",
)
def _groups(node: ModelNode) -> list[str]:
    return ["grouped"] * (
        is_grouped(node) and bool(becomes_fully_connected(node) or run_time_inputs(node, 1))
    )


@rule(
    "pointwise-multiplier",
    "with a 1x1 filter and several channels, the depth multiplier",
    one_of(1),
    "Write it as a CONV_2D whose weights are zero outside each channel's own outputs.",
)
def _pointwise_multiplier(node: ModelNode) -> list[int]:
    is_pointwise = kernel_size(node) == (1, 1)
    return [node.option("depth_multiplier") for x in node.inputs(0) if is_pointwise and channels(x) > 1]


@rule(
    "run-time-multiplier",
    "with weights that are not constant, the depth multiplier",
    one_of(1),
    _STORE_WEIGHTS,
)
def _run_time_multiplier(node: ModelNode) -> list[int]:
    return [node.option("depth_multiplier") for _ in run_time_inputs(node, 1)]


@rule(
    "transposed-padding",
    "with SAME padding, the padding that the input's size would need in a convolution",
    "that of the output's size",
    "Use VALID padding, and SLICE the result.",
)
def transposed_padding(node: ModelNode) -> Iterator[str]:
    def before(size: int, kernel: int, stride: int) -> int:
        return max(kernel - 1 - (size - 1) % max(stride, 1), 0) // 2

    for x, y in data_pairs(node) if node.option("padding") == Padding.SAME else ():
        for sizes in zip(x.shape[1:3], y.shape[1:3], kernel_size(node), strides(node), strict=False):
            used, right = (before(size, *sizes[2:]) for size in sizes[:2])
            if used != right:
                yield f"{used} for {right}"


_NO_ACTIVATION = Rule(
    "activation-dropped",
    "the fused activation",
    one_of("NONE"),
    lambda node: [activation(node)],
    "Export the activation as an operator of its own.",
)

WRONG_RESULTS = (
    (
        "FULLY_CONNECTED",
        [
            _input_depth.causing("the products run over the wrong elements"),
            _flattening.causing("the rows are written to the wrong places"),
            _bias_dropped.causing("the bias is left out"),
        ],
    ),
    (
        "CONV_2D",
        [_pointwise_stride.causing("the stride is ignored"), _groups.causing("the groups are ignored")],
    ),
    ("DEPTHWISE_CONV_2D", [_pointwise_multiplier.causing("the weights are read in the wrong order")]),
    (
        "TRANSPOSE_CONV",
        [
            transposed_padding.causing("the result is shifted"),
            _NO_ACTIVATION.causing("the activation is left out"),
        ],
    ),
)
ABORTS = (
    (CONVOLUTIONS, [checks.constant(BIAS, is_stored)]),
    ("DEPTHWISE_CONV_2D", [_run_time_multiplier]),
)


def failures_to_compile(precision: str) -> tuple[tuple[str, list[Rule]], ...]:
    return (("FULLY_CONNECTED", [_flattening_fails(precision)]),)
