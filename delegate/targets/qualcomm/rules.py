"""The operators that LiteRT's plug-in for Qualcomm has builders for, and where a builder gives up."""

from collections.abc import Iterator

from tfemu.delegate.targets.checks import (
    NO_SIGN_BIT,
    constant,
    no_masks,
    option,
    rank,
    slices_every_axis,
    tensor_rule,
    types,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import OUTPUT, PARAMETERS, TENSORS, input_at
from tfemu.delegate.targets.plugins import COMPILATION_FAILS, NO_BLOCKS, composites
from tfemu.delegate.targets.rule import Rule, at_least, at_most, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.operators import COMPARISONS

_REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL"
_WITH_ACTIVATION = (
    "ADD SUB MUL DIV CONCATENATION CONV_2D CONV_3D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED "
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
)
_UNCONDITIONAL = (
    "ABS BATCH_MATMUL CAST CEIL COS DEPTH_TO_SPACE DEQUANTIZE ELU EMBEDDING_LOOKUP EXP FLOOR FLOOR_DIV "
    "GATHER_ND GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC "
    "LOG_SOFTMAX MAXIMUM MINIMUM NEG PACK POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE "
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROUND RSQRT SELECT SELECT_V2 SIGN SIN SOFTMAX SPACE_TO_DEPTH "
    f"SQRT SQUARE SQUARED_DIFFERENCE TANH UNPACK BROADCAST_TO {COMPARISONS}"
)
_AXES = input_at(1, "axes")
_SPLIT_AXIS = input_at(0, "axis")
_CONSTANT_PARAMETERS = constant(PARAMETERS)
_INT32_PARAMETERS = types("int32", PARAMETERS)
_ONE_AXIS = tensor_rule(_AXES, "number", lambda x: x.size, one_of(1), "Reverse one axis at a time.")

OPERATORS = table(
    (_UNCONDITIONAL, []),
    (_WITH_ACTIVATION, [NO_SIGN_BIT]),
    (
        f"{_REDUCTIONS} ARG_MAX ARG_MIN CUMSUM ONE_HOT REVERSE_V2 SLICE STRIDED_SLICE SPACE_TO_BATCH_ND "
        "BATCH_TO_SPACE_ND SPLIT_V TILE TOPK_V2 TRANSPOSE PAD PADV2 MIRROR_PAD",
        [_CONSTANT_PARAMETERS],
    ),
    (f"{_REDUCTIONS} CUMSUM REVERSE_V2 SLICE STRIDED_SLICE", [_INT32_PARAMETERS]),
    (_REDUCTIONS, [rank(at_most(1), _AXES)]),
    ("REVERSE_V2", [_ONE_AXIS]),
    ("STRIDED_SLICE", [*no_masks("ellipsis")]),
    ("SPLIT", [constant(_SPLIT_AXIS)]),
    ("SCATTER_ND", [constant(input_at(2, "shape"))]),
    ("GATHER", [option("batch_dims", one_of(0), "Fold the batch into the indices, and use GATHER_ND.")]),
    ("FLOOR_MOD", [types("int32", hint="Compute a float remainder with FLOOR_DIV, MUL and SUB.")]),
    ("DYNAMIC_UPDATE_SLICE", [rank(at_least(2), OUTPUT), types("int32", input_at(2, "start indices"))]),
    ("STABLEHLO_COMPOSITE", [composites("odml.rms_norm", "odml.group_norm", "odml.l2_norm")]),
)

_KNOWN_TYPES = "bool int2 int4 int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"

# The plug-in converts an operator's tensors before it looks for a builder, and one error ends it all.
UNREADABLE_TENSORS = (
    types(_KNOWN_TYPES, TENSORS, "Keep strings, complex numbers and state in the application.").causing(
        COMPILATION_FAILS
    ),
    NO_BLOCKS,
)


@rule("free-size", "each size that the file leaves free", one_of(1), "Convert with every input size fixed.")
def _free_sizes(node: ModelNode) -> Iterator[int]:
    for x in TENSORS.pick(node):
        yield from (
            size for size, stored in zip(x.shape, x.shape_signature or (), strict=False) if stored < 0
        )


WARNINGS: tuple[Rule, ...] = (
    _free_sizes.causing("the plug-in compiles for a size of 1"),
    slices_every_axis.on("STRIDED_SLICE").causing("the plug-in reads past the bounds"),
)
