"""TFLite Micro. It is a whole runtime, so one operator that it lacks stops the model."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, rank, same_type, types, weight_types
from tfemu.delegate.targets.micro import shapes
from tfemu.delegate.targets.micro.planner import pinned_offsets
from tfemu.delegate.targets.micro.requests import has_int4_weights
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    INPUT,
    OUTPUT,
    PARAMETERS,
    TENSORS,
    WEIGHTS,
    data_pairs,
    input_at,
    input_type,
    scale_and_zero_point,
    scale_count,
)
from tfemu.delegate.targets.rule import Rule, at_most, none_of, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.model import Shape
from tfemu.parsers.shapes import stored_shape

_BY_INPUT_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": (
        "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER GATHER_ND "
        "HARD_SWISH L2_NORMALIZATION MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND "
        "SPACE_TO_DEPTH SVDF LOG_SOFTMAX"
    ),
    "float32 int8 int16": (
        "ABS AVERAGE_POOL_2D BATCH_MATMUL EXPAND_DIMS LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 "
        "RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE"
    ),
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int16 int32": (
        "ADD SUB MUL DYNAMIC_UPDATE_SLICE PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE UNPACK"
    ),
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 uint8 int16 int32 int64 bool": "REVERSE_V2",
    "int8 uint8 int16": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
}
_OF_ANY_TYPE = (
    "RESHAPE SQUEEZE SHAPE BROADCAST_TO BROADCAST_ARGS IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE "
    "ASSIGN_VARIABLE CIRCULAR_BUFFER TFLM_DECODE TFLite_Detection_PostProcess ethos-u SignalDelay "
    "SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog SignalFilterBankSquareRoot "
    "SignalFilterBankSpectralSubtraction SignalFramer SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft "
    "SignalStacker SignalWindow"
)
_WITH_SCRATCH_MEMORY = "ADD_N MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN SUM SVDF UNIDIRECTIONAL_SEQUENCE_LSTM"
_REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL"
_UNSIZED_TYPES = ("string", "variant", "int2", "uint4", "float8_e4m3fn", "float8_e5m2")
_FIXED_OUTPUTS = {"SOFTMAX": (1 / 256, -128), "LOG_SOFTMAX": (1 / 16, 127), "LOGISTIC": (None, -128)}
_CONVERSIONS = {
    "float32": "int8 int16",
    "int8": "int8 uint8 int16 int32",
    "uint8": "int8",
    "int16": "int8 int16 int32",
    "int32": "int8 int16",
}


@rule(
    "conversion",
    "the conversion",
    one_of(*(f"{before} to {after}" for before, afters in _CONVERSIONS.items() for after in afters.split())),
    "Use int8 for the model's inputs and outputs.",
)
def _conversion(node: ModelNode) -> list[str]:
    return [f"{x.type_name} to {y.type_name}" for x, y in data_pairs(node)]


@rule(
    "uncalled-subgraph",
    "its subgraph",
    "the main one, or one that the main one calls",
    "Export each signature as a model of its own.",
)
def _is_called(node: ModelNode) -> Iterator[str]:
    if node.graph.index not in node.graph.reachable_subgraphs:
        yield f"subgraph {node.graph.index}, which nothing calls"


def _weights(*more: str) -> Rule:
    pairs = ("float32 x float32", "int8 x int8", "int16 x int8", *more)
    return weight_types(pairs, f"Hybrid and uint8 kernels do not exist. {checks.FULL_INT8}")


@rule("lstm-inputs", "the number of inputs, absent ones too", one_of(24), "Convert the model again.")
def _lstm_inputs(node: ModelNode) -> list[int]:
    return [len(node.operator.inputs)]


_kept_scale = checks.same_quantization.when("in int8", lambda node: input_type(node) == "int8")


@rule(
    "sum-multiplier",
    "the larger input scale",
    "under 2^19 (int8) or 2^14 (int16) times the output's",
    "Recalibrate: the output's range is far too narrow for these inputs.",
)
def _sum_multiplier(node: ModelNode) -> Iterator[str]:
    limit = {"int8": 2**19, "int16": 2**14}.get(input_type(node))
    for x, y in data_pairs(node) if limit else ():
        scale, output_scale = scale_and_zero_point(x)[0], scale_and_zero_point(y)[0]
        if limit and scale >= limit * output_scale:
            yield f"{scale:.7g} against {output_scale:.7g}"


_plain_integers = checks.tensor_rule(
    INPUT, "number of scales", scale_count, one_of(0), "Remove the quantisation of the int32 tensor."
).when("in int32", lambda node: input_type(node) == "int32")


@rule(
    "fixed-output",
    "the int8 output's scale and zero point",
    "those that TFLite's specification fixes",
    "Let the converter choose this tensor's quantisation.",
)
def _fixed_output(node: ModelNode) -> Iterator[str]:
    fixed_scale, fixed_zero_point = _FIXED_OUTPUTS[node.name]
    for scale, zero_point in (scale_and_zero_point(y) for y in node.outputs() if y.type_name == "int8"):
        if zero_point != fixed_zero_point or fixed_scale not in (None, scale):
            yield f"({scale:.7g}, {zero_point})"


@rule("intermediates", "each intermediate tensor", "empty", "Convert the model again.")
def _empty_intermediates(node: ModelNode) -> list[Shape]:
    shapes = (stored_shape(node.graph.subgraph.tensors[at]) for at in node.operator.intermediates if at >= 0)
    return [shape for shape in shapes if 0 not in shape]


@rule(
    "offline-plan",
    "the offline memory plan",
    "one with an offset for each tensor",
    "It was made for another version of the model. `tfemu fix` writes a new one.",
)
def _plan_fits(node: ModelNode) -> Iterator[str]:
    if (node.graph.index, node.index) == (0, 0) and pinned_offsets(node.graph.model) is None:
        yield "one of another length"


COMMON = (
    checks.tensor_rule(
        TENSORS,
        "element type",
        lambda x: x.type_name,
        none_of(*_UNSIZED_TYPES),
        "Do this in the application.",
    ),
    _empty_intermediates,
)
MODEL_RULES = (_plan_fits,)


OPERATORS = table(
    *((names, [types(kinds, INPUT)]) for kinds, names in _BY_INPUT_TYPES.items()),
    (_OF_ANY_TYPE, []),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", [_weights("int8 x int4")]),
    ("TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM", [_weights()]),
    ("FULLY_CONNECTED", [checks.per_tensor(WEIGHTS).when("in int4", has_int4_weights)]),
    ("BATCH_MATMUL", [same_type]),
    ("PRELU", [types("float32 int8", input_at(1, "slope"))]),
    ("PRELU", [rank(at_most(4)).when("in float32", lambda node: input_type(node) == "float32")]),
    ("BROADCAST_TO TRANSPOSE", [constant(input_at(1, "parameter"))]),
    ("STRIDED_SLICE", [constant(PARAMETERS), types("int32", PARAMETERS)]),
    (_WITH_SCRATCH_MEMORY, [_is_called.causing("the memory planner crashes")]),
    ("QUANTIZE", [_conversion, checks.per_tensor(OUTPUT)]),
    ("CAST", [types("float32 int8 int16 int32 uint32 bool")]),
    ("SHAPE", [types("int32", OUTPUT, "Ask for an int32 shape.")]),
    (f"ARG_MAX ARG_MIN EXPAND_DIMS {_REDUCTIONS}", [types("int32", input_at(1, "axis"))]),
    ("SVDF", [weight_types(("float32 x float32", "int8 x int8"), checks.FULL_INT8)]),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", [checks.plain_lstm, _lstm_inputs]),
    ("CONCATENATION AVERAGE_POOL_2D MAX_POOL_2D REDUCE_MAX REDUCE_MIN", [_kept_scale]),
    ("ADD SUB", [_sum_multiplier.causing("Micro aborts")]),
    ("ADD SUB DIV", [_plain_integers]),
    ("SOFTMAX LOG_SOFTMAX LOGISTIC", [_fixed_output]),
    ("L2_NORMALIZATION", [rank(at_most(4)), checks.activations("NONE")]),
    *shapes.CHECKED,
    ("ARG_MAX ARG_MIN", [types("int32", OUTPUT, "Ask for int32 indices.")]),
    ("GATHER GATHER_ND", [types("int32", input_at(1, "indices"))]),
    ("PAD PADV2", [constant(input_at(1, "paddings")), types("int32", input_at(1, "paddings"))]),
    ("FILL", [constant(input_at(0, "shape"))]),
    ("SPLIT", [constant(input_at(0, "axis"))]),
    ("SPLIT_V", [constant(input_at(2, "axis"))]),
    ("EXPAND_DIMS", [constant(input_at(1, "axis"))]),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [constant(input_at(1, "size"))]),
    ("STRIDED_SLICE", [rank(at_most(4), INPUT), checks.slices_every_axis, *checks.no_masks("new_axis")]),
    ("PAD PADV2 SLICE TRANSPOSE BROADCAST_TO", [rank(at_most(5))]),
    ("TRANSPOSE", [checks.AXES_FROM_THE_FRONT]),
    ("CONCATENATION REVERSE_V2", [rank(at_most(6))]),
    ("CONCATENATION", [checks.input_count(at_most(10), "Concatenate in stages of up to ten inputs.")]),
    ("CONCATENATION", [checks.activations("NONE")]),
)
