"""Coral's requirements and table of operators, and what its published compiled models add to them.

The Edge TPU has three axes, y, x and z, which are a tensor's last three. The table's limits on "the batch"
are therefore about any axis before those, except for SPLIT. Where compiler 16 maps what the table rules out,
the rules follow the compiler. A limit on size lies between the largest case that a published model has mapped
and the smallest that one has left, and a warning covers the gap.
"""

from collections.abc import Iterator
from math import prod

from tfemu.delegate.targets.checks import (
    FULL_INT8,
    activations,
    constant,
    each_value,
    no_masks,
    option,
    tensor_rule,
    types,
    version,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    DATA,
    INPUT,
    OUTPUT,
    WEIGHTS,
    Operand,
    data_inputs,
    data_pairs,
    dilations,
    input_at,
    kernel_size,
    nhwc,
    scale_and_zero_point,
)
from tfemu.delegate.targets.rule import Allowed, Rule, at_most, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import Tensor

_FITS = Allowed("1 on all but the last three axes", lambda shape: prod(shape[:-3]) == 1)
_ONE_ROW = Allowed("1 on all but the last axis", lambda shape: prod(shape[:-1]) == 1)

_SMALLER = "Use a smaller input, or end the model before this operator and finish in the application."


def _row_size(limit: int) -> Rule:
    """A row is the x and z axes."""
    subject = "the product of the last two sizes of each data input and output"
    return Rule(
        "row-size",
        subject,
        at_most(limit),
        lambda node: [prod(x.shape[-2:]) for x in DATA.pick(node)],
        _SMALLER,
    )


COMMON = (
    types("int8 uint8", hint=FULL_INT8),
    tensor_rule(DATA, "shape", lambda x: x.shape, _FITS, "Use a batch of 1, and merge the leading axes."),
    _row_size(200_000),
)


def _one_row(operand: Operand, hint: str) -> Rule:
    return tensor_rule(operand, "shape", lambda x: x.shape, _ONE_ROW, hint)


def _reduced_axes(node: ModelNode) -> list[int]:
    """Return the axes counted from the back, so that z is -1."""
    return [axis - len(x.shape) if axis >= 0 else axis for x in node.inputs(0) for axis in node.values(1)]


@rule("batch-axis", "each reduced axis", "one of the last three", "Leave the batch out of the axes.")
def _spares_the_batch(node: ModelNode) -> list[str]:
    return ["the batch" for axis in _reduced_axes(node) if axis < -3]


@rule(
    "mean-depth",
    "the size of a last axis that is averaged",
    Allowed("a multiple of 4", lambda size: size % 4 == 0),
    "Use a FULLY_CONNECTED or a 1x1 convolution with equal weights.",
)
def _mean_depth(node: ModelNode) -> list[int]:
    return [nhwc(x)[-1] for x in node.inputs(0) if -1 in _reduced_axes(node)]


@rule(
    "dilation",
    "the dilation of a kernel with two axes longer than 1",
    "the same on both axes",
    "Spread the kernel out with zeros on one axis.",
)
def _square_dilation(node: ModelNode) -> list[str]:
    down, across = dilations(node)
    return [f"{down}x{across}"] * (down != across and 1 not in kernel_size(node))


@rule("batch-axis", "the axis that is split", "other than the first", "Take each part with a SLICE.")
def _splits_no_batch(node: ModelNode) -> list[str]:
    """The first axis is the batch here, whatever the rank."""
    shapes = [x.shape for x in node.inputs(1) if x.shape[:1] > (1,)]
    return [f"the first of {list(x)}" for x in shapes for axis in node.values(0) if axis % len(x) == 0]


@rule(
    "constant-part", "a constant input", "all zeros, and one of two inputs", "Pad with zeros, and then ADD."
)
def _only_pads(node: ModelNode) -> Iterator[str]:
    for x in node.inputs():
        if x.is_constant and len(node.inputs()) != 2:
            yield f"one of {len(node.inputs())}"
        elif x.is_constant and x.type_name in ("int8", "uint8"):
            yield from ["other values"] * bool((constant_array(x) != scale_and_zero_point(x)[1]).any())


@rule("squeezed-axes", "each axis that is removed", "a leading one", "Use RESHAPE.")
def _no_relayout(node: ModelNode) -> list[str]:
    return [f"an inner one of {list(x.shape)}" for x, y in data_pairs(node) if nhwc(x) != nhwc(y)]


@rule("tiled-axes", "the size of each repeated axis", one_of(1), "Repeat the input with CONCATENATION.")
def _only_broadcasts(node: ModelNode) -> list[int]:
    pairs = (zip(x.shape, y.shape, strict=False) for x, y in data_pairs(node))
    return [before for pair in pairs for before, after in pair if before != after]


def _enlargement(limit: int) -> Rule:
    def measure(node: ModelNode) -> list[float]:
        return [nhwc(y)[at] / max(nhwc(x)[at], 1) for x, y in data_pairs(node) for at in (1, 2)]

    hint = "Enlarge by 2 at a time, or leave the last enlargement to the application."
    return Rule("enlargement", "the enlargement", at_most(limit), measure, hint)


def _elements(limit: int, operand: Operand, hint: str) -> Rule:
    return tensor_rule(operand, "number of elements", lambda x: x.size, at_most(limit), hint)


def _of_many_rows(limit: Rule) -> Rule:
    return limit.when("with several rows", lambda node: any(prod(y.shape[:-1]) > 1 for y in node.outputs()))


def _parameters(node: ModelNode) -> list[Tensor]:
    data = data_inputs(node)
    return [x for x in node.inputs() if not x.is_variable and not any(x is each for each in data)]


_CONSTANT_PARAMETERS = constant(Operand("parameters", "each weight and parameter", _parameters))
_CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"
_END_AT_LOGITS = "End the model at the logits, and normalise them in the application."
_REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN"
_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"

OPERATORS = table(
    (
        "ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE RSQRT LOGISTIC TANH RELU RELU6 RELU_N1_TO_1 "
        "L2_NORMALIZATION QUANTIZE PACK SPACE_TO_DEPTH",
        [],
    ),
    (
        f"{_CONVOLUTIONS} {_REDUCTIONS} {_RESIZES} EXPAND_DIMS PAD RESHAPE SLICE SPLIT STRIDED_SLICE TILE "
        "TRANSPOSE UNIDIRECTIONAL_SEQUENCE_LSTM",
        [_CONSTANT_PARAMETERS],
    ),
    (f"{_CONVOLUTIONS} FULLY_CONNECTED", [types("int8 uint8", WEIGHTS, FULL_INT8)]),
    ("CONV_2D DEPTHWISE_CONV_2D", [_square_dilation]),
    (
        "FULLY_CONNECTED",
        [
            option("weights_format", one_of(0), "Convert without shuffled weights."),
            _CONSTANT_PARAMETERS.when("with a bias", lambda node: node.inputs(2)),
            _one_row(OUTPUT, "Use a 1x1 convolution to apply the weights to many rows.").when(
                "with more than two axes", lambda node: any(len(y.shape) > 2 for y in node.outputs())
            ),
            _of_many_rows(_elements(100_000, INPUT, _SMALLER)),
            version(at_most(8)),
        ],
    ),
    # All operators of a kind share one version, so a single ADD of int64 keeps every ADD on the CPU.
    ("ADD", [version(at_most(3))]),
    ("AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION", [activations("NONE")]),
    ("CONCATENATION", [_only_pads]),
    (_REDUCTIONS, [_spares_the_batch]),
    ("MEAN", [_mean_depth]),
    ("PRELU", [constant(input_at(1, "slope")), _one_row(input_at(1, "slope"), "Set shared_axes=[1, 2].")]),
    ("RESHAPE", [_elements(1_000_000, INPUT, _SMALLER)]),
    ("TRANSPOSE", [_elements(100_000, INPUT, _SMALLER)]),
    ("SOFTMAX", [tensor_rule(INPUT, "depth", lambda x: nhwc(x)[-1], at_most(16_384), _END_AT_LOGITS)]),
    ("SPLIT", [_splits_no_batch]),
    ("SQUEEZE", [_no_relayout]),
    (
        "STRIDED_SLICE",
        [
            each_value(3, "stride", one_of(1), "Use a strided convolution or pool, or SPACE_TO_DEPTH."),
            *no_masks("ellipsis", "new_axis"),
        ],
    ),
    # The table lacks TILE, but a published DeepLab has one mapped that spreads a single pixel.
    ("TILE", [_only_broadcasts]),
    # Published models have an enlargement by 2 mapped, and one by 15.5 left. The limit between is ours.
    ("RESIZE_BILINEAR", [_enlargement(8)]),
)

_MAY_STAY = "the compiler may leave it on the CPU, by a limit that Coral does not publish"

_CHECK_THE_LOG = "Use a smaller input, or check the compiler's log."
# The versions that 8-bit tensors need. The compiler reads some later ones that it does not map.
_MAPPED_VERSIONS = {
    **dict.fromkeys(OPERATORS, 2),
    **dict.fromkeys(f"{_CONVOLUTIONS} {_RESIZES}".split(), 3),
    "FULLY_CONNECTED": 4,
}
_LARGEST_MAPPED = (
    (_RESIZES, _enlargement(2)),
    (_RESIZES, _elements(205_000, INPUT, _CHECK_THE_LOG)),
    ("RESHAPE", _elements(410_000, INPUT, _CHECK_THE_LOG)),
    ("MEAN", _elements(100_000, INPUT, _CHECK_THE_LOG)),
    ("FULLY_CONNECTED", _of_many_rows(_elements(26_000, INPUT, _CHECK_THE_LOG))),
    ("TRANSPOSE", _elements(70_000, INPUT, _CHECK_THE_LOG)),
    ("SOFTMAX", _elements(16_384, INPUT, _CHECK_THE_LOG)),
    *((name, version(at_most(newest))) for name, newest in _MAPPED_VERSIONS.items()),
)

UNPUBLISHED_LIMITS = table(*((names, [limit.causing(_MAY_STAY)]) for names, limit in _LARGEST_MAPPED))
COMMON_LIMITS = (_row_size(175_000).causing(_MAY_STAY),)
