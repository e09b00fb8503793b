"""LiteRT's GPU accelerator, as `CompiledModel` applies it. The older OpenCL delegate differs in places."""

from collections.abc import Iterator, Sequence

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, tensor_rule, types
from tfemu.delegate.targets.gpu import composites
from tfemu.delegate.targets.gpu.layout import (
    BINARY,
    CONVOLUTIONS,
    RUN_TIME_INPUTS,
    bhwc,
    channels,
    is_stored,
    repeats_an_input,
    run_time_inputs,
    widens_constant,
)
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
from tfemu.delegate.targets.rule import Rule, at_least, at_most, between, none_of, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.enums import MirrorPadMode
from tfemu.parsers.operators import COMPARISONS

_FLOAT_OR_8_BIT = "float32 float16 int8 uint8"
_NUMERIC = f"{_FLOAT_OR_8_BIT} int16 int32"

_BY_TYPES = {
    _FLOAT_OR_8_BIT: (
        f"{CONVOLUTIONS} ADD_N ATAN2 AVERAGE_POOL_2D BATCH_MATMUL CEIL COS DEPTH_TO_SPACE ELU "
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
    f"{_FLOAT_OR_8_BIT} int4": "DEQUANTIZE",
    "float32 float16": "CUMSUM",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
}
# For some of these the builder then aborts, which `faults` states.
_TAKEN_WITH_CONSTANTS = (
    "CONCATENATION CUMSUM PACK PAD PADV2 MIRROR_PAD PRELU SELECT SELECT_V2 SPLIT STRIDED_SLICE UNPACK "
    "DEQUANTIZE"
)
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


def held_back(graph: ModelGraph, accepted: Sequence[bool]) -> Iterator[tuple[int, str]]:
    if not all(accepted):
        why = "it widens a float16 constant, which moves only when the whole subgraph does"
        yield from ((node.index, why) for node in graph.nodes if widens_constant(node))


_LONE_CONSTANTS = Operand(
    "constant", "a constant of one value", lambda node: [x for x in CONSTANTS.pick(node) if x.size == 1]
)
_INDICES = input_at(1, "indices")
_PADDINGS = input_at(1, "paddings")
_SLOPE = input_at(1, "slope")


@rule(
    "slope-shape",
    "the slope",
    "one value for each channel, or for each pixel and channel",
    "Broadcast it, at rank 4.",
)
def _slope_shape(node: ModelNode) -> Iterator[tuple[int, ...]]:
    for x in node.inputs(0):
        for slope in node.inputs(1):
            per_channel = slope.shape[-1:] == (channels(x),) == (slope.size,)
            if not per_channel and slope.shape not in (bhwc(x.shape)[1:], (1, *bhwc(x.shape)[1:])):
                yield slope.shape


@rule("variable-tensor", "the number of variable tensors", one_of(0), "Pass the state as inputs and outputs.")
def no_variables(node: ModelNode) -> list[int]:
    return [sum(tensor.is_variable for tensor in node.inputs())]


@rule(
    "batch-axes", "the inputs' batch axes", "equal, unless the second is a constant matrix", "Tile it first."
)
def _same_batch(node: ModelNode) -> Iterator[str]:
    for x in node.inputs(0):
        for other in node.inputs(1):
            if nhwc(x)[:2] != nhwc(other)[:2] and not (len(other.shape) == 2 and is_stored(node, other)):
                yield f"{list(x.shape[:-2])} and {list(other.shape[:-2])}"


@rule("same-input", "the two inputs", "different tensors", "Replace it: on (x, x) its result is simple.")
def _different_inputs(node: ModelNode) -> list[str]:
    return ["one tensor twice"] * (node.name not in ("ADD", "ADD_N", "MUL") and repeats_an_input(node))


@rule("constant-inputs", "at least one input", "computed at run time", "Fold the operator into a constant.")
def _some_run_time_input(node: ModelNode) -> list[str]:
    """An elementwise operator on two constants is taken, so long as neither needs another rank."""
    is_foldable = node.name in BINARY.split() and len({len(x.shape) for x in node.inputs()}) == 1
    return [] if run_time_inputs(node) or is_foldable else ["all constant"]


@rule("branch-shape", "each branch", "one value, or of the result's shape", "Broadcast it with TILE first.")
def _branch_shape(node: ModelNode) -> list[tuple[int, ...]]:
    shapes = [(), (1,), *(y.shape for y in node.outputs())]
    return [x.shape for x in node.inputs(1, 2) if x.shape not in shapes]


@rule("depth-multiplier", "`depth_multiplier`", "the ratio of the channels", "Set it to that ratio.")
def _stated_multiplier(node: ModelNode) -> list[int]:
    stated = node.option("depth_multiplier")
    return [stated for x, y in data_pairs(node) if channels(x) * stated != channels(y)]


@rule("run-time-inputs", "the number of run-time inputs", at_most(2), "Add the bias with an ADD.")
def _computed_operands(node: ModelNode) -> list[int]:
    return [len(run_time_inputs(node))]


@rule("start-computed", "the start", "computed at run time", "Use SLICE and CONCATENATION.")
def _computed_start(node: ModelNode) -> list[str]:
    return ["constant" for start in node.inputs(2) if start.is_constant]


@rule(
    "slice-bounds",
    "the bounds",
    "inside the input, and counted from its start or end",
    "Write the bounds as plain indices within each axis, or use SLICE.",
)
def _slice_bounds(node: ModelNode) -> Iterator[str]:
    """The accelerator neither clamps them nor reads `offset`, and refuses if it finds another shape."""
    for x, y in data_pairs(node):
        bounds = zip(x.shape, y.shape, node.values(1), node.values(2), node.values(3), strict=False)
        for axis, (size, length, begin, end, step) in enumerate(bounds):
            first = 0 if node.option("begin_mask") >> axis & 1 else begin + size * (begin < 0)
            last = size if node.option("end_mask") >> axis & 1 else end + size * (end < 0)
            if len(x.shape) == len(y.shape) and step > 0 and -((first - last) // step) != length:
                yield f"{begin}:{end} for {length} of {size}"


_NO_HALF_KERNEL = (
    f"{CONVOLUTIONS} ABS BATCH_MATMUL CEIL DEPTH_TO_SPACE FLOOR_DIV FLOOR_MOD LOG MEAN PACK POW REDUCE_MAX "
    "REDUCE_MIN REDUCE_PROD RSQRT SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SUM TRANSPOSE_CONV"
)


@rule(
    "float16-activations",
    "for an operator with no float16 kernel on the CPU, the type of the data",
    none_of("float16"),
    "Convert with float32 activations. The GPU computes in float16 by default anyway.",
)
def _half_activations(node: ModelNode) -> list[str]:
    return [input_type(node)] * (node.name in _NO_HALF_KERNEL.split())


# LiteRT prepares its own kernels before it applies the accelerator, though not before it applies XNNPACK.
PREPARES_ON_CPU = (_half_activations, rank(at_most(5)).on("PAD PADV2"))


def _reads_constant(node: ModelNode) -> bool:
    return not run_time_inputs(node) and not widens_constant(node)


def _has_axes(node: ModelNode) -> bool:
    return any(y.shape for y in node.outputs())


def _stored(operand: Operand) -> Rule:
    return constant(operand, is_stored)


OPERATORS = table(
    *((names, [types(kinds)]) for kinds, names in _BY_TYPES.items()),
    *(
        (name, [_some_run_time_input])
        for names in _BY_TYPES.values()
        for name in names.split()
        if name not in _TAKEN_WITH_CONSTANTS.split()
    ),
    *((names, [checks.version(at_most(newest))]) for newest, names in _NEWEST_VERSIONS.items()),
    ("TOPK_V2", [types(_FLOAT_OR_8_BIT, INPUT), _stored(input_at(1, "k"))]),
    ("EMBEDDING_LOOKUP", [types("float32 int8 int4 int2", INPUT)]),
    ("FULLY_CONNECTED", [types("float32 float16 int8 int4 int2", WEIGHTS)]),
    ("PADV2", [types(f"{_FLOAT_OR_8_BIT} int32")]),
    ("ONE_HOT", [types("int32", input_at(0, "indices")), types(_FLOAT_OR_8_BIT, OUTPUT)]),
    (f"{CONVOLUTIONS} ADD SUB MUL DIV AVERAGE_POOL_2D MAX_POOL_2D", [checks.NO_SIGN_BIT]),
    (CONVOLUTIONS, [types(_FLOAT_OR_8_BIT, RUN_TIME_INPUTS)]),
    ("TRANSPOSE_CONV", [_stored(BIAS)]),
    ("FULLY_CONNECTED", [option("weights_format", one_of(0), "Convert without shuffled weights.")]),
    ("BATCH_MATMUL", [checks.run_time(input_at(0, "first input"), is_stored), _same_batch]),
    (BINARY, [rank(at_least(1), RUN_TIME_INPUTS).when("when broadcasting", _has_axes)]),
    (BINARY, [types("float32 float16 int8 uint8 int32", _LONE_CONSTANTS, "Use int8 or float32 here.")]),
    ("ADD_N", [checks.input_count(one_of(2), "Use a chain of ADD.")]),
    ("PRELU", [_stored(_SLOPE), _slope_shape]),
    ("SOFTMAX", [checks.UNIT_BETA]),
    ("QUANTIZE", [checks.per_tensor()]),
    (
        "DEQUANTIZE",
        [
            checks.per_tensor(RUN_TIME_INPUTS),
            rank(between(2, 4), INPUT).when("for a quantised constant", _reads_constant),
        ],
    ),
    ("STABLEHLO_COMPOSITE", composites.RULES),
    (BINARY, [_different_inputs]),
    ("SELECT SELECT_V2", [_branch_shape]),
    ("DEPTHWISE_CONV_2D", [_stated_multiplier]),
    ("EMBEDDING_LOOKUP", [_stored(input_at(1, "table"))]),
    (CONVOLUTIONS, [checks.run_time(INPUT, is_stored), _computed_operands]),
    ("DYNAMIC_UPDATE_SLICE", [_computed_start]),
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
    ("STRIDED_SLICE", [checks.each_value(3, "stride", at_least(1), "Use REVERSE_V2."), _slice_bounds]),
    ("TRANSPOSE", [rank(at_least(2))]),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", [option("block_size", at_least(2), "Remove it: it changes nothing.")]),
)
