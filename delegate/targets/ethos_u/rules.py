"""Arm's Ethos-U NPUs, as the Vela compiler maps operators to them."""

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, per_tensor, types
from tfemu.delegate.targets.ethos_u import limits, movement, semantics
from tfemu.delegate.targets.ethos_u.limits import FEATURE_MAPS
from tfemu.delegate.targets.operands import BIAS, INPUT, PARAMETERS, WEIGHTS, input_at
from tfemu.delegate.targets.rule import Rule, none_of
from tfemu.delegate.targets.target import table
from tfemu.parsers.operators import COMPARISONS

_WEIGHTED = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED"
_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
_PADS = "PAD PADV2 MIRROR_PAD"
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

_ON_ALL = (
    f"{_WEIGHTED} {_RESIZES} {_PADS} {_LSTM} ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION ELU "
    "EXP EXPAND_DIMS GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG PACK "
    "PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RSQRT SLICE SOFTMAX "
    "SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE UNPACK"
)
_ON_U85 = (
    f"{_ON_ALL} {COMPARISONS} CAST DIV GATHER LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY "
    "REVERSE_V2 SCATTER_ND SELECT SELECT_V2"
)
_WITHOUT_SCALES = (
    f"{_PADS} ARG_MAX EXPAND_DIMS GATHER QUANTIZE REDUCE_ALL REDUCE_ANY SCATTER_ND SELECT SELECT_V2 TRANSPOSE"
)
_IN_32_BITS = (
    "ADD SUB MUL NEG SUM BATCH_MATMUL FULLY_CONNECTED MIRROR_PAD RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE"
)


def _without(names: str, others: str) -> str:
    return " ".join(name for name in names.split() if name not in others.split())


def _shared(names: str) -> tuple[tuple[str, list[Rule]], ...]:
    """Return the rows that hold for every NPU, given the operators that this one has."""
    return (
        (names, [limits.static_shape]),
        (_without(names, _WITHOUT_SCALES), [limits.quantized]),
        (_without(names, _WEIGHTED), [per_tensor(FEATURE_MAPS)]),
        (_WEIGHTED, [types("int8 uint8", WEIGHTS), constant(BIAS), types("int32 int64", BIAS)]),
        (f"SLICE STRIDED_SLICE MEAN TRANSPOSE {_PADS}", [constant(PARAMETERS)]),
        ("MAXIMUM MINIMUM", [checks.same_quantization]),
        ("AVERAGE_POOL_2D", [limits.padded_window]),
        ("AVERAGE_POOL_2D MAX_POOL_2D", [limits.window_height, limits.window_area]),
        ("TRANSPOSE_CONV", [limits.transposed_size]),
        ("RSQRT LOG", [types("int8 int16", INPUT)]),
        ("GELU", [types("int8 uint8", INPUT)]),
        ("ELU", [types("int8", INPUT)]),
        ("SOFTMAX", [limits.softmax_area]),
        ("MEAN", [types("int8 uint8 int16", INPUT), *limits.MEAN]),
        ("STRIDED_SLICE", [movement.slice_strides]),
        (_LSTM, [checks.plain_lstm]),
        ("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", [movement.round_a_convolution]),
    )


U55_OPERATORS = table(
    (_without(_ON_ALL, f"{_IN_32_BITS} ARG_MAX"), [types("int8 uint8 int16", FEATURE_MAPS)]),
    (_IN_32_BITS, [types("int8 uint8 int16 int32", FEATURE_MAPS)]),
    (
        "ARG_MAX",
        [types("int8 uint8 int16 int32 int64", INPUT), movement.arg_max_depth, movement.arg_max_axis],
    ),
    *_shared(_ON_ALL),
    (_WEIGHTED, [limits.weight_sum(127 << 16), limits.bias_bits(40)]),
    ("CONV_2D AVERAGE_POOL_2D MAX_POOL_2D", [limits.unrolled_stride]),
    ("DEPTHWISE_CONV_2D", [limits.short_stride]),
    ("TRANSPOSE_CONV", [limits.transposed_stride]),
    ("BATCH_MATMUL", limits.MATRIX_PRODUCT),
    (
        "FULLY_CONNECTED",
        [each.when("with run-time weights", limits.has_run_time_weights) for each in limits.MATRIX_PRODUCT],
    ),
    ("TRANSPOSE", [movement.int32_permutation, movement.transposed_volume]),
    (_RESIZES, [movement.small_upscale]),
)

U85_OPERATORS = table(
    (_ON_U85, [types("int8 uint8 int16 int32 int64 bool", FEATURE_MAPS)]),
    *_shared(_ON_U85),
    (_WEIGHTED, [limits.weight_sum(127 << 24), limits.bias_bits(48)]),
    (
        _without(_ON_U85, f"{_RESIZES} {_LSTM} AVERAGE_POOL_2D DIV"),
        [limits.wide_zero_point, limits.output_zero_point],
    ),
    ("GATHER", [movement.gather_axis]),
    (
        "SCATTER_ND",
        [constant(input_at(0, "indices")), constant(input_at(2, "shape")), movement.scatter_indices],
    ),
    (_RESIZES, [movement.bounded_upscale]),
    ("RESIZE_BILINEAR", [movement.power_of_two_upscale]),
    ("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", [limits.integer_variable]),
)


def _failing(*rules: Rule) -> tuple[Rule, ...]:
    return tuple(each.causing("Vela stops with an error") for each in rules)


REJECTED_FILES = _failing(
    types("int8 uint8", INPUT).on("HARD_SWISH ARG_MAX"),
    types("int8 int16", INPUT).on(_LSTM),
    *semantics.RULES,
    checks.NO_SIGN_BIT,
    checks.same_quantization.on("RESHAPE"),
    constant(PARAMETERS).on("MEAN SUM REDUCE_MAX REDUCE_MIN PAD"),
    checks.tensor_rule(WEIGHTS, "type", lambda w: w.type_name, none_of("int4"), "Use 8-bit weights.").on(
        _WEIGHTED
    ),
)
U55_REJECTED_FILES = (*REJECTED_FILES, *_failing(limits.no_bool_at_the_edge))
U55_LATE_ERRORS = _failing(
    constant(WEIGHTS).on("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"), constant(PARAMETERS).on("TILE")
)
U85_LATE_ERRORS = _failing(
    constant(WEIGHTS).on("TRANSPOSE_CONV"),
    constant(PARAMETERS).on("TILE"),
    types("int8 uint8 int16 int32 bool", INPUT).on(
        f"ADD SUB MUL NEG MAXIMUM MINIMUM CAST SUM REDUCE_MAX REDUCE_MIN {COMPARISONS}"
    ),
    types("int8 uint8 int16", INPUT).on("QUANTIZE SQUARED_DIFFERENCE"),
    types("int8 uint8 int16", INPUT)
    .when("when the size changes", movement.resizes)
    .on("RESIZE_NEAREST_NEIGHBOR"),
    types("int8 int16 int32 bool", INPUT).on("SELECT SELECT_V2"),
)
