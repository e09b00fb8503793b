"""What the delegate accepts, from its `coreml_delegate.mm` and `builders/`."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, tensor_rule, types
from tfemu.delegate.targets.gpu.layout import is_stored, widens_constant
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import BIAS, INPUT, WEIGHTS, input_at, kernel_size, nhwc
from tfemu.delegate.targets.rule import at_least, at_most, one_of, rule
from tfemu.delegate.targets.target import RuleTable, table
from tfemu.parsers.enums import MirrorPadMode
from tfemu.parsers.model import Shape

CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"
_PADS = "PAD PADV2 MIRROR_PAD"
_POOLS = "AVERAGE_POOL_2D MAX_POOL_2D"
_OF_VERSION_1 = (
    f"{_PADS} {_POOLS} ADD MUL CONCATENATION CONV_2D TRANSPOSE_CONV HARD_SWISH LOGISTIC MEAN RELU RELU6 "
    "RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR SOFTMAX TANH"
)
_SHAPE = input_at(1, "new shape")


@rule(
    "input-type", "the type of the first input", one_of("float32"), "Convert the model without quantisation."
)
def _float_input(node: ModelNode) -> list[str]:
    """The delegate sees a widened constant as the float16 that it is stored in."""
    position = 2 if node.name == "TRANSPOSE_CONV" else 0
    return [
        "float16" if widens_constant(node.writer(position)) else x.type_name for x in node.inputs(position)
    ]


@rule(
    "dequantize", "the input", "a float16 constant", "Convert the model as float32, or with float16 weights."
)
def _widens(node: ModelNode) -> list[str]:
    return [] if widens_constant(node) else [x.type_name for x in node.inputs(0)]


@rule(
    "broadcast",
    "the operands",
    "of one batch size, and of one height and width unless one has a single pixel",
    "TILE the smaller operand, or store the constant at the full size.",
)
def _broadcast(node: ModelNode) -> Iterator[str]:
    for x, y in zip(node.inputs(0), node.inputs(1), strict=False):
        a, b = nhwc(x), nhwc(y)
        has_scalar = any(is_stored(node, each) and each.size == 1 for each in (x, y))
        if (a[0] != b[0] and not has_scalar) or (a[1:3] != b[1:3] and (1, 1) not in (a[1:3], b[1:3])):
            yield f"{list(x.shape)} and {list(y.shape)}"


@rule("axis", "the axis", "the last", "TRANSPOSE so that the tensors are joined along their channels.")
def _last_axis(node: ModelNode) -> list[int]:
    return [node.option("axis") for x in node.inputs(0) if node.option("axis") not in (-1, len(x.shape) - 1)]


@rule("kernel", "the kernel on each axis", at_most(16384), "Use a smaller kernel.")
def _kernel(node: ModelNode) -> Shape:
    return kernel_size(node)


@rule("one-row", "the input", "a single row", "Use a batch of 1, or a 1x1 CONV_2D.")
def _one_row(node: ModelNode) -> list[Shape]:
    return [x.shape for x in node.inputs(0) if x.shape[-1:] != (x.size,)]


@rule(
    "padded-axes", "the padding of the batch and the channels", one_of(0), "Use CONCATENATION for channels."
)
def _spatial_padding(node: ModelNode) -> list[int]:
    paddings = node.values(1)
    return paddings[:2] + paddings[6:] if len(paddings) == 8 else []


@rule("mean-axes", "each axis", one_of(1, 2), "Reshape so that the height and width are averaged.")
def _spatial_axes(node: ModelNode) -> list[int]:
    return [axis % 4 for axis in node.values(1)]


@rule("coreml-version", "the version of Core ML", one_of(2), "Set the delegate's `coreml_version` to 2.")
def _never(node: ModelNode) -> list[int]:
    return [3]


_RESHAPE_OF_COREML_2 = (
    constant(_SHAPE),
    tensor_rule(_SHAPE, "length", lambda x: x.size, one_of(3, 4), "Add leading axes of 1 to the new shape."),
)
_ROWS = (
    (_OF_VERSION_1, [checks.version(one_of(1)), _float_input]),
    ("DEPTHWISE_CONV_2D", [checks.version(at_most(2)), _float_input]),
    (
        "FULLY_CONNECTED",
        [checks.version(at_most(6)), _float_input, types("float32 float16", WEIGHTS), _one_row],
    ),
    ("FULLY_CONNECTED", [option("weights_format", one_of(0), "Convert without shuffled weights.")]),
    ("DEQUANTIZE", [_widens]),
    ("ADD MUL", [rank(at_most(4), INPUT), _broadcast]),
    (_POOLS, [checks.activations("NONE")]),
    ("CONCATENATION", [checks.activations("NONE"), rank(one_of(3, 4), INPUT), _last_axis]),
    ("CONCATENATION", [checks.input_count(at_least(2), "Remove it: it only copies.")]),
    (f"{CONVOLUTIONS} FULLY_CONNECTED", [constant(WEIGHTS, is_stored)]),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", [constant(BIAS, is_stored), checks.NO_SIGN_BIT]),
    (CONVOLUTIONS, [_kernel]),
    ("TRANSPOSE_CONV", [constant(input_at(0, "output shape"))]),
    (_PADS, [constant(input_at(1, "paddings")), rank(one_of(4), input_at(0, "input")), _spatial_padding]),
    ("MIRROR_PAD", [option("mode", one_of(int(MirrorPadMode.REFLECT)), "Use REFLECT padding.")]),
    ("MEAN", [option("keep_dims", one_of(True), "Keep the axes."), rank(one_of(4), INPUT), _spatial_axes]),
    ("RESIZE_BILINEAR", [constant(input_at(1, "size"))]),
    ("SOFTMAX", [checks.UNIT_BETA]),
)


def operators(reshapes: bool) -> RuleTable:
    return table(*_ROWS, ("RESHAPE", _RESHAPE_OF_COREML_2 if reshapes else [_never]))
