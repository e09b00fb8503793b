"""LiteRT's GPU accelerator, as `CompiledModel` applies it. The older OpenCL delegate differs in places."""

from collections.abc import Iterator, Sequence

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, tensor_rule, types
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    CONSTANTS,
    INPUT,
    OUTPUT,
    WEIGHTS,
    Operand,
    data_pairs,
    input_at,
    input_type,
    nhwc,
)
from tfemu.delegate.targets.rule import Rule, at_least, at_most, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.enums import MirrorPadMode
from tfemu.parsers.model import Tensor
from tfemu.parsers.operators import COMPARISONS, REDUCTIONS

_FLOAT_OR_8_BIT = "float32 float16 int8 uint8"
_NUMERIC = f"{_FLOAT_OR_8_BIT} int16 int32"
_BINARY = (
    "ADD SUB MUL DIV MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD RIGHT_SHIFT POW ATAN2 SQUARED_DIFFERENCE "
    f"LOGICAL_AND LOGICAL_OR {COMPARISONS}"
)
_CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"

_BY_TYPES = {
    _FLOAT_OR_8_BIT: (
        f"{_CONVOLUTIONS} ADD_N ATAN2 AVERAGE_POOL_2D BATCH_MATMUL CEIL COS DEPTH_TO_SPACE DEQUANTIZE ELU "
        "EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC LSTM MAX_POOL_2D MEAN MIRROR_PAD "
        "POW PRELU QUANTIZE RELU RELU6 RELU_N1_TO_1 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROUND "
        "RSQRT SIN SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE TANH TRANSPOSE_CONV "
        "UNPACK Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D Resampler"
    ),
    _NUMERIC: (
        "ABS ADD ARG_MAX DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL NEG REDUCE_MAX REDUCE_MIN REDUCE_PROD "
        "PACK PADV2 RIGHT_SHIFT SIGN SUB SUM TILE"
    ),
    f"{_NUMERIC} bool": (
        f"{COMPARISONS} BITCAST CAST CONCATENATION DYNAMIC_UPDATE_SLICE GATHER PAD RESHAPE REVERSE_V2 SELECT "
        "SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE"
    ),
    "float32 float16": "CUMSUM",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
}
_NEWEST_VERSIONS = {
    1: "SELECT SELECT_V2 TOPK_V2",
    2: (
        "AVERAGE_POOL_2D EQUAL GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D NOT_EQUAL RELU RELU6 RSQRT "
        "STRIDED_SLICE SUB TANH"
    ),
    3: "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV",
    4: "QUANTIZE",
    5: "PAD PADV2",
    6: "CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE",
}


def _widens_constant(node: ModelNode | None) -> bool:
    """Whether this is a DEQUANTIZE of a float16 constant, which the accelerator reads straight through."""
    if node is None or node.name != "DEQUANTIZE":
        return False
    return any(x.is_constant and x.type_name == "float16" for x in node.inputs(0))


def _is_stored(node: ModelNode, tensor: Tensor) -> bool:
    return tensor.is_constant or _widens_constant(node.writer_of(tensor))


def held_back(graph: ModelGraph, accepted: Sequence[bool]) -> Iterator[tuple[int, str]]:
    if not all(accepted):
        why = "it widens a float16 constant, which moves only when the whole subgraph does"
        yield from ((node.index, why) for node in graph.nodes if _widens_constant(node))


RUN_TIME = Operand(
    "tensor",
    "each run-time tensor",
    lambda node: [tensor for tensor in node.inputs() + node.outputs() if not _is_stored(node, tensor)],
)
_RUN_TIME_INPUTS = Operand(
    "input", "each run-time input", lambda node: [x for x in node.inputs() if not _is_stored(node, x)]
)
_INDICES = input_at(1, "indices")
_PADDINGS = input_at(1, "paddings")
_SLOPE = input_at(1, "slope")


@rule(
    "slope-shape", "the slope", "one value for each channel, or for each pixel and channel", "Broadcast it."
)
def _slope_shape(node: ModelNode) -> Iterator[tuple[int, ...]]:
    for x in node.inputs(0):
        for slope in node.inputs(1):
            per_channel = slope.shape[-1:] == x.shape[-1:] == (slope.size,)
            if not per_channel and slope.shape not in (x.shape[1:], (1, *x.shape[1:])):
                yield slope.shape


@rule("variable-tensor", "the number of variable tensors", one_of(0), "Pass the state as inputs and outputs.")
def no_variables(node: ModelNode) -> list[int]:
    return [sum(tensor.is_variable for tensor in node.inputs())]


@rule(
    "pad-rank-3", "at rank 3, the first size of the output", one_of(1), "Reshape to rank 4 round the padding."
)
def _rank_3_padding(node: ModelNode) -> list[int]:
    return [y.shape[0] for _, y in data_pairs(node) if len(y.shape) == 3]


@rule(
    "output-reused", "a sum that is a model output", "left out of reductions", "Output a copy, such as x * 1."
)
def _output_reduced(node: ModelNode) -> list[str]:
    if not set(node.operator.outputs) & set(node.graph.subgraph.outputs):
        return []
    return [f"read by {reader.name}" for reader in node.readers() if reader.name in REDUCTIONS.split()]


@rule(
    "flattening",
    "with quantised weights, a rank-4 input",
    "flattened into one row, or not at all",
    "Reshape it first.",
)
def _flattened_rows(node: ModelNode) -> Iterator[str]:
    if any(weights.quantization and weights.is_constant for weights in node.inputs(1)):
        for x, y in data_pairs(node):
            if (len(x.shape), len(y.shape)) == (4, 2) and y.shape[0] != x.shape[0]:
                yield f"flattened into {y.shape[0]} rows"


@rule(
    "batch-axes", "the inputs' batch axes", "equal, unless the second is a constant matrix", "Tile it first."
)
def _same_batch(node: ModelNode) -> Iterator[str]:
    for x in node.inputs(0):
        for other in node.inputs(1):
            if nhwc(x)[:2] != nhwc(other)[:2] and not (len(other.shape) == 2 and _is_stored(node, other)):
                yield f"{list(x.shape[:-2])} and {list(other.shape[:-2])}"


def _has_axes(node: ModelNode) -> bool:
    return any(y.shape for y in node.outputs())


def _stored(operand: Operand) -> Rule:
    return constant(operand, _is_stored)


OPERATORS = table(
    *((names, [types(kinds)]) for kinds, names in _BY_TYPES.items()),
    *((names, [checks.version(at_most(newest))]) for newest, names in _NEWEST_VERSIONS.items()),
    ("TOPK_V2", [types(_FLOAT_OR_8_BIT, INPUT), _stored(input_at(1, "k"))]),
    ("EMBEDDING_LOOKUP", [types("float32 int8 int4 int2", INPUT)]),
    ("FULLY_CONNECTED", [types("float32 float16 int8 int4 int2", WEIGHTS)]),
    ("PADV2", [types(f"{_FLOAT_OR_8_BIT} int32")]),
    ("ONE_HOT", [types("int32", input_at(0, "indices")), types(_FLOAT_OR_8_BIT, OUTPUT)]),
    (f"{_CONVOLUTIONS} ADD SUB MUL DIV AVERAGE_POOL_2D MAX_POOL_2D", [checks.NO_SIGN_BIT]),
    (_CONVOLUTIONS, [types(_FLOAT_OR_8_BIT, _RUN_TIME_INPUTS)]),
    ("TRANSPOSE_CONV", [_stored(BIAS)]),
    ("FULLY_CONNECTED", [option("weights_format", one_of(0), "Convert without shuffled weights.")]),
    ("BATCH_MATMUL", [checks.run_time(input_at(0, "first input"), _is_stored), _same_batch]),
    (_BINARY, [rank(at_least(1), _RUN_TIME_INPUTS).when("when broadcasting", _has_axes)]),
    (
        _BINARY,
        [types("float32 float16 int8 uint8 int32 bool", CONSTANTS, "Use int8 or float32 here.")],
    ),
    ("ADD_N", [checks.input_count(one_of(2), "Use a chain of ADD.")]),
    ("PRELU", [_stored(_SLOPE), _slope_shape]),
    ("SOFTMAX", [checks.UNIT_BETA]),
    ("QUANTIZE DEQUANTIZE", [checks.per_tensor()]),
    (
        "DEQUANTIZE",
        [constant(INPUT).when("from float16", lambda node: input_type(node) == "float16")],
    ),
    ("GATHER", [rank(one_of(1), _INDICES), types("int32", _INDICES)]),
    (
        "PAD PADV2 MIRROR_PAD",
        [
            tensor_rule(_PADDINGS, "shape", lambda x: x.shape, one_of((3, 2), (4, 2)), "Reshape to rank 4."),
            types("int32", _PADDINGS),
        ],
    ),
    ("MIRROR_PAD", [option("mode", one_of(int(MirrorPadMode.REFLECT)), "Use REFLECT padding.")]),
    ("SLICE", [_stored(input_at(1, "begin")), types("int32", input_at(1, "begin"))]),
    ("STRIDED_SLICE", [*checks.no_masks("ellipsis", "new_axis", "shrink_axis"), checks.slices_every_axis]),
    ("STRIDED_SLICE", [checks.each_value(3, "stride", at_least(1), "Use REVERSE_V2.")]),
    ("TRANSPOSE", [rank(at_least(2))]),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", [option("block_size", at_least(2), "Remove it: it changes nothing.")]),
)

WRONG_RESULTS = (
    ("PAD PADV2 MIRROR_PAD", [_rank_3_padding.causing("the data comes out shifted along the first axis")]),
    ("ADD", [_output_reduced.causing("the output holds the first operand in place of the sum")]),
)
ABORTS = tuple(
    each.causing("the accelerator accepts it and then fails")
    for each in (
        _stored(BIAS).on(_CONVOLUTIONS),
        _stored(WEIGHTS).on("DEPTHWISE_CONV_2D"),
        _flattened_rows.on("FULLY_CONNECTED"),
        types(_FLOAT_OR_8_BIT).on("PADV2"),
        checks.AXES_FROM_THE_FRONT.on("TRANSPOSE"),
    )
)
