"""What the delegate accepts, from its `model_builder.cc` and TFLite's `gpu_compatibility.cc`."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, tensor_rule, types
from tfemu.delegate.targets.gpu.layout import channels, is_stored, run_time_inputs
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import INPUT, TENSORS, Operand, data_pairs, input_at, input_type
from tfemu.delegate.targets.rule import Allowed, Rule, at_least, at_most, one_of, rule
from tfemu.delegate.targets.target import RuleTable, table
from tfemu.parsers.enums import ActivationFunctionType, MirrorPadMode
from tfemu.parsers.model import Shape, Tensor
from tfemu.parsers.operators import COMPARISONS

UNARY = "ABS COS ELU EXP FLOOR GELU LOG LOGISTIC NEG RSQRT SIGN SIN SQRT SQUARE TANH"
ORDERED = f"SUB DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW SQUARED_DIFFERENCE LOGICAL_AND {COMPARISONS}"
"""The binary operators whose operands the delegate never swaps."""
BINARY = f"ADD ADD_N MUL {ORDERED}"
REDUCTIONS = "SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD"
PADS = "PAD PADV2 MIRROR_PAD"
POOLS = "AVERAGE_POOL_2D MAX_POOL_2D"
RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
RELUS = "RELU RELU6 RELU_N1_TO_1 LEAKY_RELU"
SELECTS = "SELECT SELECT_V2"
CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"

_NEWEST_VERSIONS = {
    1: f"CUMSUM DENSIFY GATHER ONE_HOT PRELU RESHAPE {SELECTS}",
    2: (
        f"{UNARY} {ORDERED} {PADS} {POOLS} {RELUS} RELU_0_TO_1 ADD ADD_N CONCATENATION QUANTIZE SLICE "
        "SOFTMAX SPACE_TO_DEPTH"
    ),
    3: f"MUL DEQUANTIZE TRANSPOSE_CONV {RESIZES}",
    4: "LSTM STRIDED_SLICE TRANSPOSE",
    6: "CONV_2D DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
}
_ANY_VERSION = (
    f"{REDUCTIONS} BATCH_MATMUL CAST DEPTH_TO_SPACE HARD_SWISH MEAN PACK SPLIT SPLIT_V TILE UNPACK "
    "Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D Resampler"
)
_OTHER_TYPES = {
    "CAST": ("bool", "int32"),
    "GATHER": ("int32",),
    "ONE_HOT": ("int32",),
    **dict.fromkeys(f"LOGICAL_AND {SELECTS}".split(), ("bool",)),
}
_FLOATS = ("float32", "float16")


def _in_arena(node: ModelNode, indices: list[int]) -> list[Tensor]:
    """Types are checked only where TFLite plans the memory: not for constants, folded values or variables."""
    tensors = [node.graph.subgraph.tensors[at] for at in indices if at not in node.graph.known_early]
    return [x for x in tensors if not x.is_variable]


@rule(
    "tensor-type",
    "each run-time tensor",
    "float or 8-bit, apart from indices, conditions and what CAST converts",
    "Compute in float32, and leave index arithmetic to the application.",
)
def _tensor_types(node: ModelNode) -> Iterator[str]:
    other_inputs = _OTHER_TYPES.get(node.name, ())
    other_outputs = other_inputs if node.name in ("CAST", "LOGICAL_AND") else ()
    other_outputs += ("bool",) * (node.name in COMPARISONS.split())
    for indices, others in (
        (node.input_indices(), other_inputs),
        (list(node.operator.outputs), other_outputs),
    ):
        allowed = (*_FLOATS, "int8", "uint8", *others)
        yield from (x.type_name for x in _in_arena(node, indices) if x.type_name not in allowed)


COMMON = (rank(at_most(4), TENSORS), _tensor_types)


def _run_time_count(allowed: Allowed) -> Rule:
    hint = "Fold an operator on constants, and fix every input size so that parameters become constants."
    subject = "the number of run-time inputs"
    return Rule("run-time-inputs", subject, allowed, lambda node: [len(run_time_inputs(node))], hint)


@rule(
    "broadcast-ranks",
    "operands of different ranks above 1",
    "[1, h, w, c] with rank 3 or [1, 1], or [b, h, w, c] with [b, c]",
    "Reshape the shorter operand to the other's rank, with leading ones.",
)
def _broadcast_ranks(node: ModelNode) -> Iterator[str]:
    for short, long in _shapes_by_rank(node):
        if 1 < len(short) < len(long):
            has_no_batch = long[0] == 1 and (len(short) == 3 or short == (1, 1))
            if len(long) != 4 or not (has_no_batch or short == (long[0], long[3])):
                yield f"{list(long)} with {list(short)}"


def _shapes_by_rank(node: ModelNode) -> list[list[Shape]]:
    shapes = sorted((x.shape for x in node.inputs()), key=len)
    return [shapes] if len(shapes) == 2 else []


@rule("outer-product", "one operand", "as large as the other on every axis", "TILE one operand first.")
def _no_outer_product(node: ModelNode) -> Iterator[str]:
    for a, b in _shapes_by_rank(node):
        if len(a) == len(b) and tuple(map(max, a, b)) not in (a, b):
            yield f"{list(a)} with {list(b)}"


@rule(
    "comparison-reader",
    "a comparison's result",
    "read once, by a CAST or a select that gives floats",
    "Repeat the comparison for each reader, and CAST its result to float32.",
)
def _comparison_reader(node: ModelNode) -> Iterator[str]:
    readers = node.readers()
    if len(readers) != 1:
        yield f"read {len(readers)} times"
    for reader in readers[:1]:
        gives_floats = all(y.type_name in _FLOATS for y in reader.outputs())
        if reader.name not in ("CAST", *SELECTS.split()) or not gives_floats:
            yield f"read by {reader.name}"


@rule(
    "cast-types",
    "a cast",
    "between float32 and int32, or between floats and bool",
    "Cast by way of float32, or in the application.",
)
def _cast_types(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        pair = {x.type_name, y.type_name}
        if not (pair <= {"float32", "int32"} or pair in ({"bool", "float32"}, {"bool", "float16"})):
            yield f"from {x.type_name} to {y.type_name}"


@rule(
    "cast-of-bool",
    "a cast from bool",
    "the one reader of an operator's result, and be read once",
    "Give each reader a comparison and a CAST of its own, and do not end the model with them.",
)
def _cast_of_bool(node: ModelNode) -> Iterator[str]:
    writer = node.writer(0)
    if input_type(node) == "bool" and not (writer and len(writer.readers()) == 1 == len(node.readers())):
        yield "shared, or at an end of the model"


@rule("depth-multiplier", "`depth_multiplier`", "the ratio of the channels", "Set it to that ratio.")
def _depth_multiplier(node: ModelNode) -> list[int]:
    stated = node.option("depth_multiplier")
    return [stated for x, y in data_pairs(node) if channels(y) != stated * channels(x)]


@rule("branch-shape", "each branch", "one value, or of the result's shape", "Broadcast it with TILE first.")
def _branch_shape(node: ModelNode) -> set[Shape]:
    return {x.shape for x in node.inputs(1, 2)} - {(), (1,), *(y.shape for y in node.outputs())}


def _branch_of_rank_2(is_2024: bool) -> Rule:
    """The test was the wrong way round in 2024."""

    def measure(node: ModelNode) -> list[str]:
        refused = "constant" if is_2024 else "computed at run time"
        return [refused for x in node.inputs(1, 2) if len(x.shape) == 2 and is_stored(node, x) == is_2024]

    allowed = "computed at run time" if is_2024 else "constant"
    return rule("branch-rank", "a branch of rank 2", allowed, "Reshape the operands to rank 4.")(measure)


@rule("indices-shape", "the indices", "of size 1 on all axes but the last and the batch", "Flatten them.")
def _one_hot_indices(node: ModelNode) -> list[Shape]:
    return [x.shape for x in node.inputs(0) if set(x.shape[len(x.shape) > 3 : -1]) - {1}]


@rule("lstm-activation", "the activation", one_of("TANH"), "Use a standard LSTM.")
def _lstm_activation(node: ModelNode) -> list[str]:
    return [each.name for each in ActivationFunctionType if each == node.option("fused_activation_function")]


@rule("needs-opencl", "the device", "one with OpenCL", "Take the parts with one SLICE each.")
def _needs_opencl(node: ModelNode) -> list[str]:
    return ["one with OpenGL alone"]


def _parameter(position: int, role: str) -> list[Rule]:
    operand = input_at(position, role)
    return [constant(operand), types("int32", operand)]


_INDICES = input_at(1, "indices")
_PADDINGS = input_at(1, "paddings")
_VALUES = Operand("values", "each of the two values", lambda node: node.inputs(2, 3))
_ONE_INPUT = (
    f"{UNARY} {PADS} {POOLS} {RESIZES} {REDUCTIONS} MEAN CAST DEPTH_TO_SPACE SPACE_TO_DEPTH HARD_SWISH "
    "QUANTIZE RESHAPE TILE TRANSPOSE"
)
_ROWS = (
    *((names, [checks.version(at_most(newest))]) for newest, names in _NEWEST_VERSIONS.items()),
    (_ANY_VERSION, []),
    (_ONE_INPUT, [_run_time_count(one_of(1))]),
    (f"{ORDERED} {CONVOLUTIONS} FULLY_CONNECTED GATHER", [_run_time_count(one_of(1, 2))]),
    (f"CONV_2D DEPTHWISE_CONV_2D MUL SUB DIV {POOLS}", [checks.NO_SIGN_BIT]),
    ("ADD MUL", [_broadcast_ranks]),
    ("ADD_N", [checks.input_count(one_of(2), "Use a chain of ADD.")]),
    (COMPARISONS, [_comparison_reader]),
    ("CAST", [_cast_types, _cast_of_bool]),
    (f"{REDUCTIONS} MEAN CUMSUM", _parameter(1, "axes")),
    ("CUMSUM", [types("float32 float16")]),
    ("DEPTHWISE_CONV_2D", [_depth_multiplier]),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", [option("block_size", at_least(2), "Remove it: it changes nothing.")]),
    ("DEQUANTIZE", [types("float16 int8 uint8 int4", INPUT)]),
    ("FULLY_CONNECTED", [option("weights_format", one_of(0), "Convert without shuffled weights.")]),
    ("FULLY_CONNECTED", [checks.run_time(INPUT, is_stored)]),
    ("GATHER", [rank(one_of(1), _INDICES), types("int32", _INDICES)]),
    ("LSTM", [_lstm_activation]),
    ("ONE_HOT", [option("axis", one_of(-1), "Put the new axis last."), _one_hot_indices]),
    ("ONE_HOT", [types("int32", input_at(0, "indices")), types("float32", _VALUES), constant(_VALUES)]),
    (
        PADS,
        [tensor_rule(_PADDINGS, "shape", lambda x: x.shape, one_of((3, 2), (4, 2)), "Reshape to rank 4.")],
    ),
    ("MIRROR_PAD", [option("mode", one_of(int(MirrorPadMode.REFLECT)), "Use REFLECT padding.")]),
    (SELECTS, [_branch_shape]),
    ("SLICE STRIDED_SLICE", [rank(one_of(3, 4), INPUT)]),
    ("STRIDED_SLICE", checks.no_masks("ellipsis", "new_axis", "shrink_axis")),
    ("SOFTMAX", [checks.UNIT_BETA]),
)
_ROWS_OF_2024 = (
    ("MUL", [_no_outer_product]),
    (
        "DEPTHWISE_CONV_2D",
        [
            option("depth_multiplier", one_of(1), "Repeat the input's channels first, or use CONV_2D.").when(
                "with several input channels", lambda node: any(channels(x) > 1 for x in node.inputs(0))
            )
        ],
    ),
    (SELECTS, [types("float32 float16", Operand("branch", "each branch", lambda node: node.inputs(1, 2)))]),
)


def operators(is_2024: bool, splits: bool) -> RuleTable:
    rules_of = table(
        *_ROWS,
        *_ROWS_OF_2024 * is_2024,
        (SELECTS, [_branch_of_rank_2(is_2024)]),
        ("SPLIT SPLIT_V", [] if splits else [_needs_opencl]),
    )
    if is_2024:
        del rules_of["RELU_0_TO_1"]
    return rules_of
