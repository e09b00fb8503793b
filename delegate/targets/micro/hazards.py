"""What TFLite Micro's reference kernels accept and then compute wrongly."""

from collections.abc import Iterator

import numpy as np

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import per_tensor, tensor_rule, types
from tfemu.delegate.targets.micro import shapes
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    CONSTANTS,
    INPUT,
    OUTPUT,
    WEIGHTS,
    bias_position,
    data_inputs,
    input_at,
    input_type,
    nhwc,
    scale_and_zero_point,
)
from tfemu.delegate.targets.rule import Rule, none_of, one_of, rule
from tfemu.delegate.targets.target import table

_CONVERTERS_CHOICE = "Let the converter choose this tensor's quantisation."


def in_type(name: str, each: Rule) -> Rule:
    return each.when(f"in {name}", lambda node: input_type(node) == name)


WIDE_BIAS = in_type(
    "int16",
    tensor_rule(BIAS, "type", lambda bias: bias.type_name, none_of("int32"), "Convert with int64 biases."),
).causing("Micro reads the bias as int64, which ruins every value")


@rule(
    "bias-range",
    "each int64 bias",
    "within 48 bits, and within 32 in the output's scale",
    "Recalibrate: the input's or the weights' scale is tiny.",
)
def _bias_range(node: ModelNode) -> Iterator[int]:
    for bias, y in zip(BIAS.pick(node), node.outputs(), strict=False):
        if bias.type_name == "int64" and y.quantization:
            values = np.array(node.values(bias_position(node)), np.float64)
            steps = values * np.resize(bias.quantization.scales if bias.quantization else 0, values.size)
            is_over = (np.abs(values) >= 2**47) | (np.abs(steps) >= 2**31 * scale_and_zero_point(y)[0])
            yield from map(int, values[is_over][:1])


def _output_scale(scale: float, zero_point: int) -> Rule:
    allowed = one_of((scale, zero_point))
    fixed = tensor_rule(OUTPUT, "quantisation", scale_and_zero_point, allowed, _CONVERTERS_CHOICE)
    return in_type("int8", fixed).causing("Micro ignores the output's quantisation")


def _no_zero_point(effect: str) -> Rule:
    hint = "Do this operator in float32."
    zero = tensor_rule(OUTPUT, "zero point", lambda y: scale_and_zero_point(y)[1], one_of(0), hint)
    return zero.causing(effect)


@rule("depth-multiplier", "`depth_multiplier`", "the filters for each channel", "Convert the model again.")
def _depth_multiplier(node: ModelNode) -> Iterator[int]:
    for x, filters in zip(node.inputs(0), node.inputs(1), strict=False):
        if node.option("depth_multiplier") * nhwc(x)[3] != nhwc(filters)[3]:
            yield node.option("depth_multiplier")


def _broadcasts(node: ModelNode) -> bool:
    return len({x.shape for x in data_inputs(node)}) > 1


@rule("trailing-weights", "the weights", "inside the flatbuffer", "`tfemu fix` writes them there.")
def _inner_weights(node: ModelNode) -> Iterator[str]:
    model = node.graph.model
    if model.source and (model.has_trailing_weights or model.external_weights) and CONSTANTS.pick(node):
        yield "outside it"


_FIRST_SCALE = "Micro applies the first scale to every channel"

COMMON = (
    shapes.TRUSTED,
    _inner_weights.causing("Micro takes whatever is in the arena for them"),
    tensor_rule(
        CONSTANTS,
        "storage",
        lambda x: "sparse" if x.sparsity else "dense",
        one_of("dense"),
        "Convert without sparse encoding.",
    ).causing("Micro reads the values as if they were dense"),
)
FAULTS = table(
    ("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED", [_bias_range.causing("the sum overflows")]),
    ("DEPTHWISE_CONV_2D TRANSPOSE_CONV", [WIDE_BIAS]),
    ("DEPTHWISE_CONV_2D", [_depth_multiplier.causing("Micro convolves the wrong channels")]),
    ("DEQUANTIZE", [per_tensor(INPUT).causing(_FIRST_SCALE)]),
    ("BATCH_MATMUL", [per_tensor(WEIGHTS).causing(_FIRST_SCALE)]),
    (
        "EMBEDDING_LOOKUP",
        [
            per_tensor(input_at(1, "table"))
            .when("into float32", lambda node: any(y.type_name == "float32" for y in node.outputs()))
            .causing(_FIRST_SCALE)
        ],
    ),
    ("RELU6", [checks.same_quantization.causing("Micro clamps the codes without rescaling them")]),
    ("TANH", [_output_scale(1 / 128, 0)]),
    ("LOGISTIC", [_output_scale(1 / 256, -128)]),
    ("MUL", [checks.same_type.causing("Micro writes values of the inputs' type")]),
    ("ADD", [in_type("int32", checks.activations("NONE")).causing("Micro leaves the activation out")]),
    (
        "GREATER",
        [types("float32 int8 int32 int64", INPUT).causing("Micro compares by scales that it never set")],
    ),
    (
        "SPACE_TO_BATCH_ND",
        [
            _no_zero_point("Micro pads with whatever was in the arena").when(
                "with padding", lambda node: any(node.values(2))
            )
        ],
    ),
    ("ZEROS_LIKE", [_no_zero_point("Micro writes code 0")]),
    (
        "STRIDED_SLICE",
        [
            checks.option("offset", one_of(False), "Give the ends.").causing(
                "Micro takes the offsets for ends"
            )
        ],
    ),
)
"""The warnings under which tfemu does not compute what Micro does."""
WARNINGS = table(*FAULTS.items(), *shapes.FIXED)
