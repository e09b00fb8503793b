"""XNNPACK, the delegate that LiteRT applies by default."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, same_type, tensor_rule, types
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    DATA,
    INPUT,
    OUTPUT,
    WEIGHTS,
    Operand,
    data_pairs,
    input_at,
    input_type,
    is_8_bit,
    kernel_size,
    nhwc,
    scale_and_zero_point,
    scale_count,
    strides,
)
from tfemu.delegate.targets.rule import Allowed, Rule, at_least, at_most, between, none_of, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Tensor

MAX_RANK = 6
RECALIBRATE = "Calibrate on representative data, so that neighbouring tensors get similar ranges."


def _unpacks_weights(node: ModelNode | None) -> bool:
    """Whether this is a DEQUANTIZE or DENSIFY of a constant, which the delegate does once, itself."""
    if node is None or node.name not in ("DEQUANTIZE", "DENSIFY") or not node.inputs(0):
        return False
    stored = node.inputs(0)[0]
    if node.name == "DENSIFY":
        return stored.is_constant and stored.type_name in ("float32", "float16", "int8")
    packed = stored.type_name == "float16" or (stored.type_name == "int8" and scale_count(stored) > 0)
    writer = node.writer(0)
    densified = writer is not None and writer.name == "DENSIFY" and _unpacks_weights(writer)
    return packed and not stored.sparsity and (stored.is_constant or densified)


def _is_unpacked(node: ModelNode, tensor: Tensor) -> bool:
    return _unpacks_weights(node.writer_of(tensor))


@rule(
    "unpacked-output", "a constant that it unpacks", "used inside the model", "Store the constant unpacked."
)
def _unpacked_output(node: ModelNode) -> Iterator[str]:
    if _unpacks_weights(node) and not set(node.graph.subgraph.outputs).isdisjoint(node.operator.outputs):
        yield "an output"


def held_back(graph: ModelGraph, accepted: Sequence[bool]) -> Iterator[tuple[int, str]]:
    for node in graph.nodes:
        left = [reader.index for reader in node.readers() if not accepted[reader.index]]
        if node.name == "VAR_HANDLE" and len(left) == len(node.readers()):
            yield node.index, "no operator that uses its variable is delegated"
        elif left and _unpacks_weights(node):
            yield node.index, f"it unpacks a constant for operator {left[0]}, which stays on the CPU"


def _ratio(x: Tensor, y: Tensor, factor: float = 1.0) -> float:
    """Return a ratio of scales in float32, so that values at a limit fall on the delegate's side of it."""
    with np.errstate(all="ignore"):
        product = np.float32(scale_and_zero_point(x)[0]) * np.float32(factor)
        return float(product / np.float32(scale_and_zero_point(y)[0]))


def _below_256_from(low: float) -> Allowed:
    return Allowed(f"from 1/{1 / low:.0f} to below 256", lambda ratio: low <= ratio < 256)


def _scale_ratio(allowed: Allowed) -> Rule:
    def measure(node: ModelNode) -> list[float]:
        return [_ratio(x, y) for x, y in data_pairs(node) if x.type == y.type and is_8_bit(node)]

    return Rule("scale-ratio", "input scale / output scale", allowed, measure, RECALIBRATE)


@rule("scale-ratio", "the product of the input scales / output scale", _below_256_from(2**-16), RECALIBRATE)
def _product_ratio(node: ModelNode) -> list[float]:
    factors = [scale_and_zero_point(tensor)[0] for tensor in node.inputs(1) if is_8_bit(node)]
    return [_ratio(x, y, factor) for x, y in data_pairs(node)[:1] for factor in factors]


@rule("negative-slope", "|alpha| x input scale / output scale", between(2**-8, 128), RECALIBRATE)
def _negative_slope(node: ModelNode) -> list[float]:
    return [abs(_ratio(x, y) * node.option("alpha")) for x, y in data_pairs(node) if is_8_bit(node)]


@rule("one-scale", "the number of scales of 8-bit data", one_of(1), checks.FULL_INT8)
def _one_scale(node: ModelNode) -> list[int]:
    return [scale_count(tensor) for tensor in DATA.pick(node) if tensor.type_name in ("int8", "uint8")]


@rule("pool-stride", "the stride", "at most the window", "Pool with a smaller stride, then slice.")
def _pool_stride(node: ModelNode) -> Iterator[str]:
    for stride, size in zip(strides(node), kernel_size(node), strict=True):
        if stride > size:
            yield f"{stride} with a window of {size}"


@rule("kernel-stride", "with SAME padding, the stride", "at most the filter", "Enlarge the filter.")
def _transposed_stride(node: ModelNode) -> Iterator[str]:
    for stride, size in zip(strides(node), kernel_size(node), strict=True):
        if stride > size and node.option("padding") == Padding.SAME:
            yield f"{stride} with a filter of {size}"


@rule("bias-present", "the bias", "present", "Give the convolution a bias, of zeros if need be.")
def _bias_present(node: ModelNode) -> list[str]:
    return [] if BIAS.pick(node) else ["absent"]


@rule("bias-scale", "an int32 bias", "quantised, with positive scales", RECALIBRATE)
def _bias_scale(node: ModelNode) -> Iterator[str]:
    for bias in BIAS.pick(node):
        if bias.type_name == "int32" and not (bias.quantization and bias.quantization.scales.min() > 0):
            yield "without a scale"


@rule(
    "packed-depth", "the input depth of 4-bit and 2-bit weights", "a whole number of bytes", "Pad the input."
)
def _packed_depth(node: ModelNode) -> Iterator[str]:
    for weights in node.inputs(1):
        if nhwc(weights)[3] % {"int4": 2, "int2": 4}.get(weights.type_name, 1):
            yield f"{nhwc(weights)[3]} {weights.type_name} values"


@rule("block-size", "the block size of the weights", "a multiple of 32", "Quantise in blocks of 32.")
def _block_size(node: ModelNode) -> list[int]:
    blocks = [weights.block_quantization for weights in node.inputs(1)]
    return [block.block_size for block in blocks if block and block.block_size % 32]


@rule("flat-shape", "the new shape", none_of([-1], [0], []), "Give the size in place of -1.")
def _flat_shape(node: ModelNode) -> list[list[int]]:
    shape = node.values(1) if node.inputs(1) else list(node.option("new_shape", ()))
    return [shape] if shape else []


@rule("reduced-rank", "to reduce axis 0, the input's rank", at_least(1), "Remove it: it changes nothing.")
def _has_axis(node: ModelNode) -> list[int]:
    return [len(x.shape) for x in node.inputs(0) if node.values(1) == [0]]


@rule("composite", "the composite", one_of("odml.scaled_dot_product_attention"), "Export it inlined.")
def _composite(node: ModelNode) -> list[str]:
    return [node.option("name", "")]


def _parameter(position: int, role: str, kinds: str = "int32") -> tuple[Rule, ...]:
    operand = input_at(position, role)
    return constant(operand), types(kinds, operand)


def _weights(pairs: str) -> Rule:
    hint = "Use float32 or full int8 quantisation; 16-bit activations are not taken."
    return checks.weight_types([pair.replace("x", " x ") for pair in pairs.split()], hint)


def _has_int8_weights(node: ModelNode) -> bool:
    return input_type(node) == "int8" and any(w.type_name == "int8" for w in node.inputs(1))


_FIRST = input_at(0, "first input")
_FLOAT = (types("float32 float16"),)
_FLOAT_OR_8_BIT = (types("float32 float16 int8 uint8"), _one_scale)
_SIZED = (rank(at_most(MAX_RANK), INPUT), checks.not_empty(INPUT))
_CLAMPS = checks.activations("NONE RELU RELU6 RELU_N1_TO_1")
_STORED = (constant(WEIGHTS, _is_unpacked), constant(BIAS, _is_unpacked))
_SAME_TYPE_PAIRS = "float32xfloat32 float16xfloat16 int8xint8 uint8xuint8"
_SYMMETRIC = tensor_rule(
    WEIGHTS, "zero point", lambda w: scale_and_zero_point(w)[1], one_of(0), "Quantise it symmetrically."
).when("in int8", _has_int8_weights)
_FLOAT_UNARY = (
    "ABS CEIL COS EXP FLOOR GELU HARD_SWISH LOG NEG RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIN SQRT SQUARE"
)
_REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN"
_WEIGHTED = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED"
_VARIABLE = Operand("value", "the value", lambda node: node.inputs(1) + node.outputs())

OPERATORS = table(
    (f"{_FLOAT_UNARY} DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE SOFTMAX AVERAGE_POOL_2D", _FLOAT),
    (f"ADD SUB MUL LOGISTIC TANH LEAKY_RELU QUANTIZE MAX_POOL_2D {_REDUCTIONS} {_WEIGHTED}", _FLOAT_OR_8_BIT),
    ("CONCATENATION SPLIT RESHAPE TRANSPOSE PAD SLICE STRIDED_SLICE RESIZE_BILINEAR", _FLOAT_OR_8_BIT),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", _FLOAT_OR_8_BIT),
    (f"{_FLOAT_UNARY} ELU LOGISTIC TANH LEAKY_RELU QUANTIZE DEQUANTIZE", _SIZED),
    ("ADD SUB MUL DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE RESHAPE TRANSPOSE PAD", _SIZED),
    (f"ADD SUB MUL DIV AVERAGE_POOL_2D MAX_POOL_2D {_WEIGHTED}", [_CLAMPS]),
    ("ADD SUB MUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", [same_type]),
    ("ADD SUB", [_scale_ratio(_below_256_from(2**-10))]),
    ("MUL", [_product_ratio]),
    ("ELU", [types("float32 float16 int8"), _one_scale]),
    ("PRELU", [constant(input_at(1, "slope"), _is_unpacked)]),
    ("LEAKY_RELU QUANTIZE", [_scale_ratio(between(2**-8, 128))]),
    ("LEAKY_RELU", [option("alpha", none_of(0.0), "Use RELU."), _negative_slope]),
    ("QUANTIZE", [same_type.when("from 8 bits", is_8_bit)]),
    (
        "DEQUANTIZE",
        [
            each.when("unless it unpacks a constant", lambda node: not _unpacks_weights(node))
            for each in (types("int8 uint8", INPUT), _one_scale)
        ],
    ),
    ("DENSIFY", [types("float32 float16 int8")]),
    ("SOFTMAX", [checks.UNIT_BETA]),
    ("AVERAGE_POOL_2D MAX_POOL_2D", [_pool_stride]),
    ("MAX_POOL_2D SPACE_TO_DEPTH RESIZE_BILINEAR TRANSPOSE_CONV", [types("float32 int8 uint8", INPUT)]),
    ("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV RESIZE_BILINEAR", [rank(one_of(4)), checks.not_empty()]),
    (_WEIGHTED, [types("float32 float16 int32", BIAS), _bias_scale]),
    ("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV Convolution2DTransposeBias", _STORED),
    ("CONV_2D DEPTHWISE_CONV_2D", [_bias_present]),
    ("CONV_2D TRANSPOSE_CONV BATCH_MATMUL", [_weights(f"{_SAME_TYPE_PAIRS} float32xint8")]),
    ("DEPTHWISE_CONV_2D", [_weights(_SAME_TYPE_PAIRS)]),
    ("DEPTHWISE_CONV_2D", [option("depth_multiplier", at_least(1), "Convert with a current converter.")]),
    ("TRANSPOSE_CONV", [*_parameter(0, "output shape"), _transposed_stride]),
    ("Convolution2DTransposeBias", [types("float32"), rank(one_of(4))]),
    (
        "FULLY_CONNECTED",
        [
            _weights(f"{_SAME_TYPE_PAIRS} float32xint8 float32xint4 float32xint2 int8xint4 int8xint2"),
            *_STORED,
            rank(one_of(2), WEIGHTS),
            option("weights_format", one_of(0), "Convert without shuffled weights."),
            checks.version(none_of(8)),
            _packed_depth,
            _block_size,
        ],
    ),
    ("FULLY_CONNECTED BATCH_MATMUL", [_SYMMETRIC]),
    ("BATCH_MATMUL", [types("float32 float16 int8 uint8"), rank(at_least(2), INPUT)]),
    (_REDUCTIONS, [*_parameter(1, "axes"), _has_axis, checks.not_empty(input_at(1, "axes"))]),
    (
        "CONCATENATION",
        [
            checks.input_count(between(2, 5), "Concatenate in stages of up to five inputs."),
            checks.same_quantization.when("in uint8", lambda node: input_type(node) == "uint8"),
        ],
    ),
    (
        "SPLIT",
        [*_parameter(0, "axis"), option("num_splits", between(2, 4), "Split in stages of up to four parts.")],
    ),
    ("RESHAPE", [*_parameter(1, "shape"), rank(at_most(MAX_RANK), OUTPUT), _flat_shape]),
    ("RESHAPE", [checks.same_quantization.when("in 8 bits", is_8_bit)]),
    ("TRANSPOSE PAD", [rank(at_least(1), _FIRST)]),
    ("TRANSPOSE", [constant(input_at(1, "permutation"))]),
    ("PAD", _parameter(1, "paddings")),
    ("RESIZE_BILINEAR", _parameter(1, "size")),
    ("SLICE", [*_parameter(1, "begin", "int32 int64"), *_parameter(2, "size", "int32 int64")]),
    ("SLICE", [checks.each_value(2, "size", none_of(0), "Remove the empty slice.")]),
    ("SLICE STRIDED_SLICE", [rank(at_most(MAX_RANK))]),
    ("STRIDED_SLICE", [*_parameter(1, "begin"), *_parameter(2, "end"), *_parameter(3, "strides")]),
    ("STRIDED_SLICE", [*checks.no_masks("ellipsis", "new_axis", "shrink_axis"), checks.slices_every_axis]),
    ("STRIDED_SLICE", [checks.each_value(3, "stride", one_of(1), "Subsample with a 1x1 convolution.")]),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", [option("block_size", at_least(2), "Remove it: it changes nothing.")]),
    ("VAR_HANDLE", []),
    ("READ_VARIABLE ASSIGN_VARIABLE", [types("float32 float16 int8 uint8", _VARIABLE)]),
    ("READ_VARIABLE", [rank(at_least(1), OUTPUT)]),
    ("STABLEHLO_COMPOSITE", [_composite]),
    ("STABLEHLO_COMPOSITE odml.scaled_dot_product_attention", [types("float32")]),
    ("MaxPoolingWithArgmax2D MaxUnpooling2D", [types("float32", _FIRST), rank(one_of(4))]),
)


FAILS_AFTER_ACCEPTING = tuple(
    each.causing("the delegate accepts it and then fails to prepare")
    for each in (
        rank(at_most(MAX_RANK)),
        _SYMMETRIC.on("DEPTHWISE_CONV_2D"),
        _unpacked_output,
    )
)
