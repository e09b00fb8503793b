"""Arm NN's classic TFLite delegate, on its CpuRef and CpuAcc backends."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, same_type, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    INPUT,
    OUTPUT,
    TENSORS,
    WEIGHTS,
    data_pairs,
    input_at,
    input_type,
)
from tfemu.delegate.targets.rule import Rule, at_least, at_most, none_of, one_of, rule
from tfemu.delegate.targets.target import RuleTable, table
from tfemu.parsers.operators import COMPARISONS

VERSIONS = ("24.11", "23.08", "20.08")
BACKENDS = ("CpuRef", "CpuAcc")

_FLOAT = "float32 float16"
_REAL = f"{_FLOAT} int8 uint8 int16"
_CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D CONV_3D TRANSPOSE_CONV"
_POOLS = "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
_ARITHMETIC = "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE"
_SPLITS = "SPLIT SPLIT_V UNPACK"

# These operators' inputs and outputs also have to be of one type.
_BY_TYPES = {
    _FLOAT: "FLOOR LOG_SOFTMAX",
    _REAL: (
        f"{_CONVOLUTIONS} {_POOLS} {_SPLITS} FULLY_CONNECTED RELU RELU6 LOGISTIC TANH ELU HARD_SWISH "
        "LEAKY_RELU PRELU SOFTMAX AveragePool3D MaxPool3D MEAN BATCH_MATMUL L2_NORMALIZATION "
        "LOCAL_RESPONSE_NORMALIZATION TRANSPOSE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH "
        "DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND PAD PADV2 MIRROR_PAD"
    ),
    f"{_REAL} int32": (
        f"{_ARITHMETIC} ABS CEIL EXP LOG NEG RSQRT SIN SQRT SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD "
        "CONCATENATION PACK GATHER GATHER_ND TILE REVERSE_V2"
    ),
    f"{_REAL} int32 bool": "RESHAPE SQUEEZE EXPAND_DIMS",
    f"{_FLOAT} int32": "FLOOR_DIV FILL",
    "float32 int8 uint8 int16 int32": "SLICE",
    "float32 int8 uint8 int16": "STRIDED_SLICE",
    "float32 int16": "LSTM",
    "float32 int8": "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "bool": "LOGICAL_AND LOGICAL_OR LOGICAL_NOT",
}
EVERY_OPERATOR = (types(f"{_REAL} int32 int64 bool", TENSORS), rank(at_most(5), TENSORS))

_NOT_MIXED = "Use float32 or full 8-bit quantisation; hybrid and 16x8 are not taken."
_MATCHING = tuple(f"{name} x {name}" for name in _REAL.split())


@rule("bias-absent", "the bias", "absent", "Add the bias with an ADD of its own.")
def _no_bias(node: ModelNode) -> list[str]:
    return ["present" for _ in BIAS.pick(node)]


@rule("same-rank", "the inputs' ranks", "equal", "Reshape the smaller input to the same rank.")
def _same_rank(node: ModelNode) -> list[str]:
    ranks = [max(len(x.shape), 1) for x in node.inputs()]
    return [" and ".join(map(str, ranks))] if len(set(ranks)) > 1 else []


@rule(
    "concat-axis",
    "the axis",
    "one of the last three, unless the quantisation is the same",
    "Requantise first.",
)
def _concatenation_axis(node: ModelNode) -> Iterator[str]:
    for x, _ in data_pairs(node)[:1]:
        from_end = len(x.shape) - node.option("axis") % max(len(x.shape), 1)
        if from_end > 4 or (from_end == 4 and checks.same_quantization.check(node)):
            yield f"number {from_end} from the end"


def _not_type(name: str, effect: str, hint: str) -> Rule:
    return checks.tensor_rule(INPUT, "type", lambda x: x.type_name, none_of(name), hint).causing(effect)


CPU_REF_23_08 = table(
    *((names, [types(kinds), same_type]) for kinds, names in _BY_TYPES.items()),
    (_CONVOLUTIONS, [checks.weight_types([*_MATCHING, "int8 x uint8", "uint8 x int8"], _NOT_MIXED)]),
    (f"{_CONVOLUTIONS} FULLY_CONNECTED", [types(f"{_FLOAT} int32", BIAS, _NOT_MIXED)]),
    ("TRANSPOSE_CONV", [_no_bias]),
    ("FULLY_CONNECTED", [checks.weight_types(_MATCHING, _NOT_MIXED), checks.per_tensor(WEIGHTS)]),
    ("FULLY_CONNECTED", [rank(one_of(2), WEIGHTS)]),
    (f"CONV_2D DEPTHWISE_CONV_2D CONV_3D FULLY_CONNECTED CONCATENATION {_POOLS}", [checks.NO_SIGN_BIT]),
    ("ADD SUB MUL DIV", [checks.NO_SIGN_BIT]),
    ("BATCH_MATMUL", [rank(at_least(2), INPUT)]),
    (COMPARISONS, [types(f"{_REAL} int32 bool", INPUT)]),
    ("ARG_MAX ARG_MIN", [types(f"{_REAL} int32 int64", INPUT)]),
    ("UNPACK", [option("axis", at_least(0), "Count the axis from the front.")]),
    ("PADV2", [types("float32 int8 uint8", input_at(2, "fill value"))]),
    ("SLICE STRIDED_SLICE", [types("int32", input_at(1, "begin")), checks.slices_every_axis]),
    ("SLICE", [constant(input_at(1, "begin"))]),
    ("GATHER GATHER_ND", [types("int32", input_at(1, "indices"))]),
    ("REVERSE_V2", [rank(at_most(4))]),
    ("QUANTIZE", [types(_REAL, INPUT), types("int8 uint8 int16", OUTPUT)]),
    ("DEQUANTIZE", [types("float16 int8 uint8 int16", INPUT), checks.per_tensor(INPUT)]),
    ("CAST", [types(f"{_REAL} int32", INPUT)]),
    ("SHAPE", [types("int32", OUTPUT)]),
)
CPU_REF_24_11 = table(
    *((name, rules) for name, rules in CPU_REF_23_08.items() if name != "CAST"),
    ("GELU", [types(_REAL)]),
    ("BROADCAST_TO CAST", [types(f"{_REAL} int32 int64")]),
    ("SCATTER_ND", [types(f"{_REAL} int32"), types("int32", input_at(0, "indices"))]),
    (f"{_ARITHMETIC} FLOOR_DIV", [rank(at_least(1), OUTPUT), checks.not_empty()]),
)

_IGNORED = "the option is ignored"
_AS_FLOAT = "int32 values pass through float32, so those above 2^24 lose digits"
WARNINGS = (
    ("TRANSPOSE_CONV", [checks.activations("NONE").causing("the activation is skipped")]),
    ("GATHER", [option("batch_dims", one_of(0), "Gather from a flattened tensor.").causing(_IGNORED)]),
    ("STRIDED_SLICE", [option("offset", one_of(False), "Give the end, not the length.").causing(_IGNORED)]),
    (COMPARISONS, [_same_rank.causing("the network may fail to load, as was reported against 24.02")]),
)
CPU_REF_WARNINGS = (("GATHER", [_not_type("int32", _AS_FLOAT, "Keep this operator on the CPU.")]),)
WARNINGS_23_08 = (
    (
        "FLOOR_DIV",
        [
            _not_type(
                "int32", "the quotient is truncated (-7 // 2 gives -3)", "Use 24.11, or force it to the CPU."
            ),
            _not_type("float32", "float32 can round the quotient up (1 // 0.1 gives 10)", "Use 24.11."),
        ],
    ),
    ("STRIDED_SLICE", [each.causing(_IGNORED) for each in checks.no_masks("ellipsis", "new_axis")]),
)
CPU_ACC_WARNINGS_24_11 = (("FLOOR_DIV", [_not_type("int32", _AS_FLOAT, "Put CpuRef first.")]),)

RANK_5_SLICE = rank(at_most(4), INPUT).on("STRIDED_SLICE").causing("it is accepted, and loading then throws")


def cpu_acc(cpu_ref: RuleTable, version: str) -> RuleTable:
    """Compute Library's own validators refuse more than is listed here."""
    missing = ("CEIL", "REVERSE_V2") if version == "23.08" else ("CEIL", "BROADCAST_TO", "SCATTER_ND")
    return table(
        *((name, rules) for name, rules in cpu_ref.items() if name not in missing),
        ("FLOOR", [types("float32", INPUT)]),
        ("CONV_2D DEPTHWISE_CONV_2D", [constant(BIAS)]),
        ("CONCATENATION", [_concatenation_axis]),
        ("SPLIT SPLIT_V", [checks.same_quantization.when("in 8 or 16 bits", _is_quantized)]),
    )


def _is_quantized(node: ModelNode) -> bool:
    return input_type(node) in ("int8", "uint8", "int16")
