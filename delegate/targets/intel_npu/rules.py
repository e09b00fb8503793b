"""What LiteRT's plug-in for Intel selects. It goes by an operator's name, and looks at no type or shape."""

from collections.abc import Iterator

from tfemu.delegate.targets.checks import activations, constant, option
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import input_at
from tfemu.delegate.targets.plugins import composites
from tfemu.delegate.targets.rule import one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.operators import COMPARISONS

OPERATORS = table(
    (
        "ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CAST CONCATENATION CONV_2D CONV_3D COS "
        "CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV EMBEDDING_LOOKUP EXP EXPAND_DIMS FLOOR_DIV "
        "FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG "
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL ONE_HOT "
        "PACK PAD PADV2 POW PRELU QUANTIZE RANGE REDUCE_ALL REDUCE_ANY REDUCE_MAX RELU RELU_0_TO_1 RESHAPE "
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RSQRT SELECT SELECT_V2 SIGN SIN SLICE SOFTMAX "
        "SPLIT SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV "
        f"UNPACK {COMPARISONS}",
        [],
    ),
    ("TOPK_V2", [constant(input_at(1, "k"))]),
    ("STABLEHLO_COMPOSITE", [composites("odml.rms_norm")]),
)


@rule(
    "dynamic-input", "the size of each input from the CPU", "known before the model runs", static_outputs.hint
)
def _static_inputs(node: ModelNode) -> Iterator[str]:
    for writer in map(node.writer, range(len(node.operator.inputs))):
        if writer and writer.index not in node.graph.delegated:
            yield from static_outputs.measure(writer)


DYNAMIC_SHAPES = tuple(
    each.causing("compilation may fail, as the plug-in takes the stored shape for the true one")
    for each in (_static_inputs, static_outputs)
)


@rule("mirror-mode", "the mode", "REFLECT", "Join slices of the input with CONCATENATION.")
def _reflects(node: ModelNode) -> list[str]:
    return ["SYMMETRIC"] * (node.option("mode") != 0)


@rule("one-hot-axis", "the new axis", "the last", "Put the new axis last, and TRANSPOSE the result.")
def _last_axis(node: ModelNode) -> list[int]:
    return [node.option("axis") for y in node.outputs() if node.option("axis") not in (-1, len(y.shape) - 1)]


# Each is an option that gets lost on its way to OpenVINO.
WRONG_RESULTS = table(
    ("TRANSPOSE_CONV", [activations("NONE").causing("the activation is left out")]),
    ("MIRROR_PAD", [_reflects.causing("the padding is reflected all the same")]),
    ("ONE_HOT", [_last_axis.causing("the axis is put last all the same")]),
    (
        "STRIDED_SLICE",
        [option("offset", one_of(False), "Give the ends.").causing("the lengths are taken for ends")],
    ),
)
