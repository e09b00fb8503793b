"""The layers that CpuAcc and GpuAcc take. Both leave most decisions to Compute Library's validators."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.armnn.layers import BYTES, CODES, FLOAT, NOT_MIXED, of_one_type
from tfemu.delegate.targets.armnn.quirks import (
    FULL_RECURRENCE,
    LSTM_ACTIVATIONS,
    group_count,
    has_several_axes,
    reaches_output,
)
from tfemu.delegate.targets.armnn.shapes import keeps_shape
from tfemu.delegate.targets.armnn.visitors import (
    NO_SCALAR_OUTPUT,
    NO_SCALAR_RESULT_OF_DATA,
    splits_keep_quantization,
    with_fused_activation,
)
from tfemu.delegate.targets.checks import constant, rank, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    INPUT,
    OUTPUT,
    TENSORS,
    WEIGHTS,
    activation,
    data_pairs,
    input_at,
    input_type,
    scale_and_zero_point,
)
from tfemu.delegate.targets.rule import Rule, at_most, none_of, rule
from tfemu.delegate.targets.target import RuleTable, table
from tfemu.parsers.operators import COMPARISONS

_NO_FLOAT16 = checks.tensor_rule(
    TENSORS, "type", lambda x: x.type_name, none_of("float16"), "Use a build for Armv8.2, or float32."
)
_UP_TO_RANK_4 = rank(at_most(4), INPUT)
_COMMON = f"{FLOAT} {BYTES}"
_ANY_TYPE = f"{CODES} int32 int64 bool"

# For each type, the others that Neon casts it to. OpenCL casts between any two.
_NEON_CASTS = {
    "int8": f"{FLOAT} int32",
    "uint8": f"{FLOAT} int32",
    "bool": f"{FLOAT} int32",
    "float16": f"float32 {BYTES} int32 bool",
    "float32": f"float16 {BYTES} int32 bool",
    "int32": f"{FLOAT} {BYTES} int64 bool",
    "int64": "float32",
}


@rule("cast-types", "the pair of types", "one that Neon has a kernel for", "Cast by way of float32 or int32.")
def _neon_cast(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        if y.type_name not in _NEON_CASTS.get(x.type_name, "").split():
            yield f"{x.type_name} to {y.type_name}"


@rule("cast-changes-type", "the output's type", "other than the input's", "Remove the operator.")
def _changes_type(node: ModelNode) -> list[str]:
    return [y.type_name for x, y in data_pairs(node) if x.type == y.type]


def _axis_from_end(node: ModelNode) -> int:
    axes = max(len(node.outputs()[0].shape), 1) if node.outputs() else 1
    return int(axes - node.option("axis") % axes)


@rule(
    "concat-axis",
    "the axis",
    "one of the last three, or the fourth if the quantisation is the same",
    "Requantise first.",
)
def _concatenation_axis(node: ModelNode) -> Iterator[str]:
    from_end = _axis_from_end(node)
    if from_end > 4 or (from_end == 4 and checks.same_quantization.check(node)):
        yield f"number {from_end} from the end"


@rule("reduced-axis", "each reduced axis, counted from the end", at_most(4), "Reshape to rank 4 first.")
def _reduced_axes(node: ModelNode) -> list[int]:
    return [len(x.shape) - axis % len(x.shape) for x in node.inputs(0) if x.shape for axis in node.values(1)]


@rule("batch-shapes", "the batch axes of both inputs", "equal", "Tile the input that is broadcast.")
def _same_batches(node: ModelNode) -> Iterator[str]:
    batches = [x.shape[:-2] for x in node.inputs()]
    if len({(1, 1, 1, *each)[-3:] for each in batches}) > 1:
        yield " and ".join(str(list(each)) for each in batches)


@rule("fused-int16", "the fused activation of an int16 operator", "NONE, TANH or a RELU6", NOT_MIXED)
def _int16_activation(node: ModelNode) -> list[str]:
    return ["RELU"] if input_type(node) == "int16" and activation(node) == "RELU" else []


@rule("tanh-output", "the output of a fused TANH", "quantised as that of TANH is", "Export TANH by itself.")
def _fused_tanh(node: ModelNode) -> Iterator[str]:
    fixed = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)}
    for y in node.outputs() if activation(node) == "TANH" else ():
        if y.type_name in fixed and scale_and_zero_point(y) != fixed[y.type_name]:
            yield "({:.7g}, {})".format(*scale_and_zero_point(y))


@rule("int16-broadcast", "in int16, the last axes of both inputs", "equal", "Tile the smaller input.")
def _last_axes(node: ModelNode) -> list[str]:
    sizes = [str((1, *x.shape)[-1]) for x in node.inputs() if x.type_name == "int16"]
    return [" and ".join(sizes)] if len(set(sizes)) > 1 else []


@rule("lstm-weights", "the type of the weights", "the input's", NOT_MIXED)
def _lstm_weights(node: ModelNode) -> list[str]:
    return [weights.type_name for weights in node.inputs(2) if weights.type_name != input_type(node)]


@rule(
    "lstm-batch",
    "with time first or in int8, the batch size and the number of steps",
    "equal",
    "Leave this LSTM in float32, with the batch first.",
)
def _square_sequences(node: ModelNode) -> list[str]:
    """In both cases, a shape that is given to a validator has the two the wrong way round."""
    is_confused = node.option("time_major") or input_type(node) == "int8"
    sizes = [str(size) for x in node.inputs(0) for size in x.shape[:2]]
    return [" and ".join(sizes)] if is_confused and len(set(sizes)) > 1 else []


def _moves_outer_axes(node: ModelNode) -> bool:
    return any(axis != position for position, axis in enumerate(node.values(1)[:-2]))


def _drops_one_axis(node: ModelNode) -> bool:
    return not (node.option("keep_dims") or has_several_axes(node))


def _has_several_rows(node: ModelNode) -> bool:
    return any(len(y.shape) == 2 and y.shape[0] > 1 for y in node.outputs())


def _splits_last_axis(node: ModelNode) -> bool:
    """Only then is Compute Library asked. Other splits are views of the input."""
    shapes = [(x.shape, y.shape) for x, y in data_pairs(node)]
    if node.name == "UNPACK":
        return any(len(x) > 2 and node.option("axis") == len(x) - 1 and x[-1] > 1 for x, _ in shapes)
    return any(len(x) > 2 and x[-1:] != y[-1:] for x, y in shapes)


def _shared() -> list[tuple[str, list[Rule]]]:
    by_types = {
        FLOAT: "ELU POW SQRT L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION L2_POOL_2D",
        _COMMON: (
            f"{layers.WEIGHTED} AVERAGE_POOL_2D MAX_POOL_2D {layers.VOLUME_POOLS} RELU "
            "LEAKY_RELU SOFTMAX LOG_SOFTMAX MEAN BATCH_MATMUL RSQRT"
        ),
        f"{_COMMON} int16": "RELU6 LOGISTIC TANH HARD_SWISH",
        f"{_COMMON} int32": layers.REDUCES,
        f"{_COMMON} bool": layers.RESIZES,
        f"{_COMMON} int16 int32 bool": "ADD SUB MUL TRANSPOSE",
        f"{FLOAT} int32": "DIV FILL",
        f"{FLOAT} {CODES} int32": layers.PADS,
        "bool": f"{layers.LOGICAL} LOGICAL_NOT",
        f"{FLOAT} {_ANY_TYPE}": (
            f"{layers.RESHAPES} {layers.SPLITS} {layers.BLOCK_MOVES} CONCATENATION PACK "
            "GATHER GATHER_ND SLICE STRIDED_SLICE TILE"
        ),
    }
    weights = [f"{name} x {name}" for name in _COMMON.split()]
    in_depth = types(_COMMON).when(
        "along the third axis from the end", lambda node: _axis_from_end(node) == 3
    )
    return [
        *of_one_type(by_types),
        (layers.WEIGHTED, [checks.weight_types(weights, NOT_MIXED)]),
        (layers.FUSED_BINARY, [with_fused_activation(types(f"{_COMMON} int16", OUTPUT)), _int16_activation]),
        (layers.FUSES_ACTIVATION, [_fused_tanh]),
        (f"TILE STRIDED_SLICE TRANSPOSE_CONV PACK MEAN {layers.REDUCES} {layers.PADS}", [keeps_shape]),
        ("FULLY_CONNECTED", [keeps_shape.when("for several rows", _has_several_rows)]),
        ("TRANSPOSE_CONV", [reaches_output]),
        ("CONV_2D", [group_count]),
        ("CONV_2D DEPTHWISE_CONV_2D", [constant(BIAS)]),
        ("FULLY_CONNECTED", [checks.per_tensor(WEIGHTS)]),
        ("CONCATENATION", [_concatenation_axis, in_depth]),
        (f"{layers.RESHAPES} TRANSPOSE GATHER PACK SPACE_TO_BATCH_ND", [checks.same_quantization]),
        (
            layers.SPLITS,
            [
                splits_keep_quantization.when(
                    "unless the last of three or more axes is split", lambda x: not _splits_last_axis(x)
                ),
                _UP_TO_RANK_4.when("if the last axis is split", _splits_last_axis),
            ],
        ),
        ("SOFTMAX LOG_SOFTMAX GATHER SLICE STRIDED_SLICE TILE PACK", [_UP_TO_RANK_4]),
        (f"{layers.REDUCES} MEAN {layers.ARG_MIN_MAX}", [_reduced_axes]),
        (layers.ARG_MIN_MAX, [types(f"{_COMMON} int32", INPUT)]),
        ("GATHER GATHER_ND", [types("int32", input_at(1, "indices"))]),
        ("QUANTIZE", [types(_COMMON, INPUT), types(BYTES, OUTPUT), checks.per_tensor(OUTPUT)]),
        ("DEQUANTIZE", [types(CODES, INPUT)]),
        (layers.LSTMS, [LSTM_ACTIVATIONS, FULL_RECURRENCE]),
        (layers.SEQUENCE_LSTM, [_square_sequences]),
        ("LSTM", [types("float32", TENSORS, "Leave this LSTM in float32.")]),
    ]


def _neon() -> list[tuple[str, list[Rule]]]:
    by_types = {
        "float32": "FLOOR",
        "float32 int32": "FLOOR_DIV",
        _COMMON: "EXP LOG SIN",
        f"{_COMMON} int32": "ABS NEG MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU",
        "float32 int8": layers.SEQUENCE_LSTM,
    }
    return [
        *of_one_type(by_types),
        ("CAST", [types(f"{FLOAT} {_ANY_TYPE}"), _neon_cast]),
        (COMPARISONS, [types(f"{_COMMON} int32 bool", INPUT)]),
        ("CONV_2D", [constant(WEIGHTS)]),
        ("BATCH_MATMUL", [_same_batches]),
        ("PAD PADV2", [_UP_TO_RANK_4]),
        ("MUL", [_last_axes]),
        (layers.REDUCES, [checks.same_quantization.when("if its one axis is dropped", _drops_one_axis)]),
        ("TRANSPOSE", [_UP_TO_RANK_4.when("if any but the last two axes move", _moves_outer_axes)]),
        (layers.ARG_MIN_MAX, [types("int32", OUTPUT)]),
        (layers.SEQUENCE_LSTM, [_lstm_weights]),
    ]


def _open_cl() -> list[tuple[str, list[Rule]]]:
    by_types = {
        FLOAT: "FLOOR EXP LOG SIN ABS",
        f"{FLOAT} int32": "FLOOR_DIV NEG",
        f"{FLOAT} {CODES} int32": "MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU",
    }
    return [
        *of_one_type(by_types),
        ("CAST", [types(f"{FLOAT} {CODES} int32 bool", OUTPUT), _changes_type]),
        (COMPARISONS, []),
        (f"{layers.RESIZES} {layers.REDUCES}", [checks.same_quantization]),
        ("GATHER TRANSPOSE", [rank(at_most(4), OUTPUT)]),
        (layers.SEQUENCE_LSTM, [types("float32", TENSORS, "Leave this LSTM in float32.")]),
    ]


def compute_library_layers(backend: str, version: str) -> RuleTable:
    rows = [*_shared(), *(_neon() if backend == "CpuAcc" else _open_cl())]
    if (backend, version) == ("CpuAcc", "23.08"):
        # Debian's Compute Library, with which this release was measured, lacks these float16 kernels.
        rows.append((f"{COMPARISONS} CAST QUANTIZE", [_NO_FLOAT16]))
    if version != "23.08":
        rows += of_one_type({_COMMON: "GELU", f"{FLOAT} {CODES} int32": "REVERSE_V2"})
        rows.append(("REVERSE_V2", [_UP_TO_RANK_4]))
    # Every validator is given the output's shape. These layers have no validator, or do not always ask it.
    unchecked = f"FILL FLOOR DEQUANTIZE {layers.SPLITS} {layers.REDUCES}".split()
    checked = [name for name in table(*rows) if name not in unchecked]
    return table(
        *rows,
        (" ".join(checked), [NO_SCALAR_OUTPUT, checks.not_empty()]),
        (layers.REDUCES, [NO_SCALAR_OUTPUT.when("for one axis", lambda node: len(node.values(1)) == 1)]),
        (layers.REDUCES, [checks.not_empty()]),
        ("DEQUANTIZE", [NO_SCALAR_RESULT_OF_DATA]),
    )
