"""The lowest version of an operator that covers its types and options, as TFLite's converter assigns it."""

from collections.abc import Callable

from tfemu.delegate.rewrites.core.knowledge import data_inputs
from tfemu.delegate.rewrites.core.wires import Op

# The version that each type of data needs. The other types that are in _COMMON_TYPES need version 1.
_BY_TYPE = {
    name: versions
    for names, versions in (
        (
            "AVERAGE_POOL_2D MAX_POOL_2D TANH LOGISTIC PACK PAD PADV2 CONCATENATION SOFTMAX MEAN MIRROR_PAD "
            "REDUCE_MAX REDUCE_MIN RELU6 RSQRT LESS GREATER_EQUAL BATCH_MATMUL",
            {"int8": 2, "int16": 3},
        ),
        (
            "MAXIMUM MINIMUM SLICE SPLIT RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND "
            "BATCH_TO_SPACE_ND MUL NOT_EQUAL",
            {"int8": 2, "int16": 4},
        ),
        (
            "SPACE_TO_DEPTH DEPTH_TO_SPACE SUM LOG_SOFTMAX GREATER LESS_EQUAL SQUARED_DIFFERENCE SPLIT_V ADD "
            "SUB L2_NORMALIZATION",
            {"int8": 2},
        ),
        ("EXP LOG SQRT REDUCE_PROD FLOOR_MOD", {"int8": 2, "int16": 2}),
        ("STRIDED_SLICE ARG_MAX ARG_MIN", {"int8": 2, "bool": 3}),
        ("TRANSPOSE", {"int8": 2, "bool": 3, "int16": 5, "float16": 9}),
        ("GATHER", {"int8": 2, "bool": 3, "int16": 4}),
        ("GATHER_ND", {"int16": 3, "bool": 5}),
        ("UNPACK", {"int8": 2, "uint8": 2, "bool": 3, "int16": 4, "float16": 5}),
        ("EQUAL", {"int8": 2, "int16": 5}),
        ("RELU", {"int8": 2, "uint8": 2, "int16": 3}),
        ("ABS", {"int8": 2, "uint8": 2, "int16": 3, "int32": 5}),
        ("GELU", {"int8": 2, "uint8": 2, "float16": 3}),
        ("LEAKY_RELU", {"int16": 2}),
        ("REVERSE_V2", {"bool": 2, "int8": 3}),
        ("TILE", {"int8": 3}),
        ("FLOOR_DIV", {"float32": 2, "int8": 3, "int16": 3}),
        ("DEQUANTIZE", {"int8": 2, "int16": 3, "float16": 3}),
        ("CONV_2D", {"int8": 3, "int16": 4}),
        ("DEPTHWISE_CONV_2D", {"int8": 3, "int16": 5}),
        ("FULLY_CONNECTED", {"int8": 4, "int16": 7}),
        ("TRANSPOSE_CONV", {"int8": 2, "int16": 2}),
        ("RESHAPE SQUEEZE EXPAND_DIMS DIV QUANTIZE CAST SELECT SELECT_V2 NEG SQUARE PRELU HARD_SWISH", {}),
    )
    for name in names.split()
}
_OF_FLOAT16 = {"ADD": 6, "MUL": 8, "SLICE": 8, "CONCATENATION": 6, "SOFTMAX": 4, "SIN": 2, "COS": 2}
_COMMON_TYPES = {"float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"}


def _types(op: Op) -> list[str]:
    return [wire.tensor.type_name for wire in op.wires]


def _is_hybrid(op: Op) -> bool:
    return _types(op)[:2] == ["float32", "int8"]


def _per_channel(op: Op) -> bool:
    return any(wire.quantization and wire.quantization.per_channel for wire in op.wires)


def _high_rank(op: Op) -> bool:
    return any(wire.rank > 4 for wire in op.wires)


def _unscaled_int16(op: Op) -> bool:
    return _types(op)[0] == "int16" and not op.out.quantization


def _gains(op: Op) -> bool:
    scales = [scaling[0] for wire in op.wires if (scaling := wire.scaling)]
    return len(scales) == 3 and scales[0] * scales[1] >= scales[2]


def _set(*options: str) -> Callable[[Op], bool]:
    return lambda op: any(op.option(name) for name in options)


def _has(type_name: str) -> Callable[[Op], bool]:
    return lambda op: type_name in _types(op)


_FEATURES: tuple[tuple[str, int, Callable[[Op], object]], ...] = (
    ("TRANSPOSE STRIDED_SLICE PAD PADV2", 4, _high_rank),
    ("SLICE", 5, _high_rank),
    ("MAXIMUM MINIMUM SUB SELECT", 3, _high_rank),
    ("DIV", 2, _high_rank),
    ("TRANSPOSE", 6, lambda op: op.out.rank > 5),
    ("TRANSPOSE", 8, lambda op: op.out.rank > 6),
    ("STRIDED_SLICE", 6, _set("ellipsis_mask", "new_axis_mask")),
    ("STRIDED_SLICE", 8, _set("offset")),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", 3, _set("half_pixel_centers")),
    ("RESIZE_NEAREST_NEIGHBOR", 3, _set("align_corners")),
    ("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", 3, lambda op: op.out.rank != 4),
    ("GATHER", 5, _set("batch_dims")),
    ("GATHER", 6, lambda op: _types(op)[1] == "int16"),
    ("GATHER_ND", 4, lambda op: _types(op)[1] == "int16"),
    ("SPLIT", 3, lambda op: _types(op)[1] == "int32"),
    ("PAD PADV2", 5, _has("bool")),
    ("ADD SUB", 4, _has("int64")),
    ("MUL", 5, _has("int64")),
    ("MUL", 3, _gains),
    ("MUL", 7, _unscaled_int16),
    ("ADD", 5, _unscaled_int16),
    ("ABS", 4, _unscaled_int16),
    ("ADD", 3, lambda op: _types(op)[0] == "int16" and not op.option("pot_scale_int16")),
    ("SUB", 5, lambda op: _types(op)[0] == "int16" and not op.option("pot_scale_int16")),
    ("QUANTIZE", 2, lambda op: _types(op)[-1] == "int16"),
    ("QUANTIZE", 3, _per_channel),
    ("DEQUANTIZE", 5, _per_channel),
    ("CAST", 3, _has("int8")),
    ("CAST", 5, _has("float16")),
    ("CONV_2D", 2, _is_hybrid),
    ("CONV_2D", 5, lambda op: _is_hybrid(op) and _per_channel(op)),
    ("CONV_2D", 6, lambda op: op.inputs[0].shape[-1:] != op.inputs[1].shape[-1:]),
    ("CONV_2D", 8, lambda op: _types(op)[0] == "int16" and op.option("quantized_bias_type")),
    (
        "DEPTHWISE_CONV_2D",
        2,
        lambda op: max(op.option("dilation_w_factor"), op.option("dilation_h_factor")) > 1,
    ),
    ("DEPTHWISE_CONV_2D", 4, _is_hybrid),
    ("DEPTHWISE_CONV_2D", 6, lambda op: _is_hybrid(op) and _per_channel(op)),
    ("FULLY_CONNECTED", 2, _set("weights_format")),
    ("FULLY_CONNECTED", 3, _is_hybrid),
    ("FULLY_CONNECTED", 5, _set("keep_num_dims")),
    ("FULLY_CONNECTED", 6, lambda op: len(op.operands) == 2),
    ("FULLY_CONNECTED", 8, lambda op: op.inputs[1].tensor.sparsity),
    ("FULLY_CONNECTED", 9, lambda op: _is_hybrid(op) and op.option("asymmetric_quantize_inputs")),
    ("FULLY_CONNECTED", 11, lambda op: _types(op)[0] == "int16" and op.option("quantized_bias_type")),
    ("FULLY_CONNECTED", 12, lambda op: _is_hybrid(op) and _per_channel(op)),
    ("BATCH_MATMUL", 4, lambda op: _is_hybrid(op) and op.option("asymmetric_quantize_inputs")),
    ("TRANSPOSE_CONV", 3, lambda op: len(op.inputs) == 4),
    ("TRANSPOSE_CONV", 4, _set("fused_activation_function")),
    ("TRANSPOSE_CONV", 5, _set("quantized_bias_type")),
)
_FEATURES_OF = {
    name: [(version, uses) for names, version, uses in _FEATURES if name in names.split()]
    for name in _BY_TYPE
}


def lowest_version(op: Op) -> int | None:
    """Return None for an operator or a type that the table does not cover."""
    if op.name not in _BY_TYPE or not _COMMON_TYPES.issuperset(_types(op)):
        return None
    kind = data_inputs(op)[0].tensor.type_name
    by_type = _BY_TYPE[op.name].get(kind, _OF_FLOAT16.get(op.name, 1) if kind == "float16" else 1)
    return max([by_type, *(version for version, uses in _FEATURES_OF[op.name] if uses(op))])
