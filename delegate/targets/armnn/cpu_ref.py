"""The layers that CpuRef takes (RefLayerSupport.cpp)."""

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.armnn.layers import CODES, FLOAT, NOT_MIXED, REAL, of_one_type
from tfemu.delegate.targets.armnn.visitors import (
    NO_SCALAR_OUTPUT,
    NO_SCALAR_RESULT_OF_DATA,
    with_fused_activation,
)
from tfemu.delegate.targets.checks import rank, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    INPUT,
    OUTPUT,
    TENSORS,
    WEIGHTS,
    Operand,
    input_at,
    input_type,
)
from tfemu.delegate.targets.rule import at_least, rule
from tfemu.delegate.targets.target import RuleTable, table
from tfemu.parsers.operators import COMPARISONS

# The list for STRIDED_SLICE is one entry short of its declared length, and the filler stands for float16.
_BY_TYPES = {
    FLOAT: "FLOOR LOG_SOFTMAX",
    REAL: (
        f"{layers.WEIGHTED} {layers.POOLS} {layers.VOLUME_POOLS} {layers.SPLITS} {layers.ACTIVATIONS} "
        f"{layers.RESIZES} {layers.BLOCK_MOVES} {layers.PADS} PRELU SOFTMAX MEAN BATCH_MATMUL "
        "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION TRANSPOSE STRIDED_SLICE"
    ),
    f"{REAL} int32": (
        f"{layers.FUSED_BINARY} MAXIMUM MINIMUM POW SQUARED_DIFFERENCE {layers.UNARY} {layers.REDUCES} "
        "CONCATENATION PACK GATHER GATHER_ND TILE REVERSE_V2"
    ),
    f"{REAL} int32 bool": layers.RESHAPES,
    f"{FLOAT} int32": "FLOOR_DIV FILL",
    f"float32 {CODES} int32": "SLICE",
    "float32 int8": layers.SEQUENCE_LSTM,
    "bool": f"{layers.LOGICAL} LOGICAL_NOT",
}
_MATCHING = tuple(f"{name} x {name}" for name in REAL.split())

_LSTM_WEIGHTS = Operand(
    "lstm-weights", "each weight", lambda node: node.inputs(*range(1, 12), 16, *range(20, 24))
)


@rule("bias-present", "the bias of a quantised convolution", "present", "Give it a bias of zeros.")
def _has_bias(node: ModelNode) -> list[str]:
    """The delegate describes a missing bias as one of the input's type, which is then checked."""
    return ["absent"] if input_type(node) in CODES.split() and not BIAS.pick(node) else []


@rule("projection-bias", "the type of the projection's bias", "the input's", "Leave this LSTM in float32.")
def _projection_bias(node: ModelNode) -> list[str]:
    return [bias.type_name for bias in node.inputs(17) if bias.type_name != input_type(node)]


def _cast(kinds: str) -> RuleTable:
    return table(("CAST", [types(kinds), NO_SCALAR_OUTPUT]))


_LAYERS = table(
    *of_one_type(_BY_TYPES),
    (f"{layers.ACTIVATIONS} {layers.UNARY} LOGICAL_NOT PRELU QUANTIZE", [NO_SCALAR_OUTPUT]),
    (
        f"{layers.FUSED_BINARY} CONCATENATION",
        map(with_fused_activation, [types(REAL, OUTPUT), NO_SCALAR_OUTPUT]),
    ),
    (
        f"{layers.CONVOLUTIONS} TRANSPOSE_CONV",
        [checks.weight_types([*_MATCHING, "int8 x uint8", "uint8 x int8"], NOT_MIXED)],
    ),
    (layers.CONVOLUTIONS, [_has_bias]),
    (f"{layers.CONVOLUTIONS} FULLY_CONNECTED", [types(f"{FLOAT} int32", BIAS, NOT_MIXED)]),
    ("FULLY_CONNECTED", [checks.weight_types(_MATCHING, NOT_MIXED), checks.per_tensor(WEIGHTS)]),
    ("BATCH_MATMUL", [rank(at_least(2), INPUT)]),
    (COMPARISONS, [types(f"{REAL} int32 bool", INPUT)]),
    (layers.ARG_MIN_MAX, [types(f"{REAL} int32 int64", INPUT)]),
    ("GATHER GATHER_ND", [types("int32", input_at(1, "indices"))]),
    ("QUANTIZE", [types(REAL, INPUT), types(CODES, OUTPUT)]),
    ("DEQUANTIZE", [types(f"float16 {CODES}", INPUT), checks.per_tensor(INPUT), NO_SCALAR_RESULT_OF_DATA]),
    ("SHAPE", [types("int32", OUTPUT)]),
    ("LSTM", [types("float32", TENSORS, "Leave this LSTM in float32.")]),
    (layers.SEQUENCE_LSTM, [types("float32 int8", _LSTM_WEIGHTS), _projection_bias]),
)


def cpu_ref_layers(version: str) -> RuleTable:
    if version == "23.08":
        return {**_LAYERS, **_cast(f"{REAL} int32")}
    added = table(
        ("GELU", [types(REAL), NO_SCALAR_OUTPUT]),
        ("BROADCAST_TO", [types(f"{REAL} int32 int64")]),
        ("SCATTER_ND", [types(f"{REAL} int32"), types("int32", input_at(0, "indices"))]),
    )
    return {**_LAYERS, **_cast(f"{REAL} int32 int64"), **added}
