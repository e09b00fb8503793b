"""FULLY_CONNECTED and BATCH_MATMUL."""

from dataclasses import replace
from math import prod

import numpy as np

from tfemu.delegate.graph import Spec, Value, require, require_rank
from tfemu.delegate.layers.convolution import BatchMatMul, FullyConnected
from tfemu.delegate.layers.elementwise import BinaryOp, broadcast_shape
from tfemu.delegate.layers.movement import BroadcastTo, Transpose
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.contraction import Numerics, bias_vector, multipliers, numerics
from tfemu.delegate.lowering.common.hybrid import (
    hybrid_product,
    is_hybrid,
    multiply_codes,
    quantize_rows,
    to_real,
)
from tfemu.delegate.lowering.common.quantized import (
    activate,
    activate_real,
    quantization_of,
    requantization,
    rescaling,
)
from tfemu.delegate.lowering.common.weights import float_product
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.packed import PackedValue
from tfemu.delegate.quantization import Rounding
from tfemu.parsers.enums import FullyConnectedOptionsWeightsFormat
from tfemu.parsers.model import Shape
from tfemu.parsers.options import BatchMatMulOptions, FullyConnectedOptions

_FEW_WEIGHTS = 1 << 17


@lowers("FULLY_CONNECTED")
def lower_fully_connected(
    builder: Builder, x: Value, weights: Value, bias: Value | None = None
) -> list[Value]:
    options = builder.options(FullyConnectedOptions)
    require_rank(weights.shape, 2, "weights")
    outputs, depth = weights.shape
    count = x.size // depth if depth else prod(x.shape[:-1])
    fits = count * depth == x.size and (not options.keep_num_dims or x.shape[-1:] == (depth,))
    require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")
    shape = (*x.shape[:-1], outputs) if options.keep_num_dims else (count, outputs)
    if depth == 0:
        # TFLite leaves out even the bias.
        return [builder.add(BroadcastTo(shape), builder.constant(0, builder.output.dtype))]
    if x.dtype == np.float16:
        support_types(weights, np.float16, np.int8)
        support_types(builder.output, np.float16)
        x, bias = builder.cast(x, np.float32), bias and builder.cast(bias, np.float32)
    elif x.dtype == np.float32 and not is_hybrid(x, weights):
        support_types(weights, np.float32)
    bias = bias_vector(builder, x, bias, outputs, options.quantized_bias_type)
    if options.weights_format != FullyConnectedOptionsWeightsFormat.DEFAULT:
        result, workspace = _connect_shuffled(builder, options, x, weights, bias)
        return [builder.reshape(result, shape), workspace]
    leading = shape[:-1] or (1,)
    if is_hybrid(x, weights):
        # Blockwise weights always meet an asymmetric input.
        in_blocks = bool(weights.tensor and weights.tensor.block_quantization)
        # Layers that read the same input share its quantisation, so it keeps its shape where it can.
        rows = x if x.shape[-1:] == (depth,) else _rows(builder, x, weights)
        codes = quantize_rows(builder, rows, options.asymmetric_quantize_inputs or in_blocks)
        product = hybrid_product(builder, codes.arranged(builder, leading), weights)
    elif x.dtype == np.float32 and _stay_packed(builder, weights):
        product = float_product(builder, builder.reshape(x, (*leading, depth)), weights)
    else:
        return [builder.reshape(_connect(builder, options, x, weights, bias), shape)]
    result = activate_real(
        builder, builder.binary(BinaryOp.ADD, product, bias), options.fused_activation_function
    )
    return [builder.reshape(_as_declared(builder, result), shape)]


@lowers("BATCH_MATMUL")
def lower_batch_matmul(builder: Builder, x: Value, weights: Value) -> Value:
    options = builder.options(BatchMatMulOptions)
    require(min(x.rank, weights.rank) >= 2, f"{list(x.shape)} and {list(weights.shape)} are not matrices")
    if x.dtype == np.float16:
        support_types(weights, np.float16, np.int8)
        support_types(builder.output, np.float16)
        x = builder.cast(x, np.float32)
        weights = weights if is_hybrid(x, weights) else builder.cast(weights, np.float32)
    left = _adjoint(builder, x) if options.adj_x else x
    if is_hybrid(x, weights):
        return _as_declared(builder, _multiply_hybrid(builder, options, left, weights))
    right = _adjoint(builder, weights) if options.adj_y else weights
    return _as_declared(
        builder, builder.add(BatchMatMul(**_matmul_numerics(builder, x, weights)), left, right)
    )


def _as_declared(builder: Builder, result: Value) -> Value:
    """Float16 operands are multiplied and summed in float32, and rounded once at the end."""
    return builder.cast(result, np.float16) if builder.output.dtype == np.float16 else result


def _stay_packed(builder: Builder, weights: Value) -> bool:
    """Tell whether to read float weights where they lie. Few of them are better packed ahead of the run."""
    if weights.dtype == np.float16:
        return True
    # A target with a precision or a lowering of its own may fix the order of the sums in a plain layer.
    is_free = not (builder.arithmetic.lowering or builder.arithmetic.half)
    if isinstance(weights, PackedValue):
        # Unsigned codes lie so far from zero that correcting their sums afterwards would cost digits.
        return is_free and weights.source.dtype != np.uint8
    return is_free and weights.size > _FEW_WEIGHTS


def _multiply_hybrid(builder: Builder, options: BatchMatMulOptions, x: Value, weights: Value) -> Value:
    support_types(weights, np.int8)
    by_output = weights if options.adj_y else _adjoint(builder, weights)
    fits = x.shape[-1] == by_output.shape[-1]
    require(fits, f"{list(x.shape)} and {list(weights.shape)} cannot be multiplied")
    batch = broadcast_shape(*(Spec(value.shape[:-2], value.dtype) for value in (x, by_output)))
    if prod(by_output.shape[:-2]) == 1:
        by_output = builder.reshape(by_output, by_output.shape[-2:])
    else:
        by_output = _in_batches(builder, by_output, batch)
    rows = quantize_rows(builder, _in_batches(builder, x, batch), options.asymmetric_quantize_inputs)
    return to_real(builder, multiply_codes(builder, rows, by_output), rows, weights)


def _in_batches(builder: Builder, x: Value, batch: Shape) -> Value:
    return x if x.shape[:-2] == batch else builder.add(BroadcastTo(batch + x.shape[-2:]), x)


def _rows(builder: Builder, x: Value, weights: Value) -> Value:
    return builder.reshape(x, [x.size // weights.shape[1], weights.shape[1]])


def _connect(
    builder: Builder, options: FullyConnectedOptions, x: Value, weights: Value, bias: Value
) -> Value:
    rounding = builder.arithmetic.fully_connected_rounding
    if weights.dtype == np.int16:
        rounding, bias = Rounding.REDUCED, builder.cast(bias, np.int64)
    elif weights.tensor and weights.tensor.sparsity:
        rounding = Rounding.DOUBLE  # Every kernel set shares the one sparse kernel.
    layer = FullyConnected(**numerics(builder, x, weights, bias.size, rounding))
    result = builder.add(layer, _rows(builder, x, weights), weights, bias)
    return activate(builder, result, options.fused_activation_function)


def _connect_shuffled(
    builder: Builder, options: FullyConnectedOptions, x: Value, weights: Value, bias: Value
) -> tuple[Value, Value]:
    """The weights are int8 bytes in tiles of 4 by 16. The second output is the kernel's copy of the input."""
    (outputs, depth), rows = weights.shape, _rows(builder, x, weights)
    known = options.weights_format == FullyConnectedOptionsWeightsFormat.SHUFFLED4x16INT8
    require(
        known and len(builder.outputs) == 2, f"its weights format {options.weights_format} needs two outputs"
    )
    require(
        x.dtype == weights.dtype == np.uint8,
        f"shuffled weights take uint8, not {x.dtype} and {weights.dtype}",
    )
    require(
        outputs % 4 == depth % 16 == 0, f"its weights {list(weights.shape)} are not whole tiles of 4 by 16"
    )
    tiles = builder.reshape(builder.cast(weights, np.int8), [outputs // 4, depth // 16, 4, 16])
    matrix = builder.reshape(builder.add(Transpose((0, 2, 1, 3)), tiles), weights.shape)

    first = replace(builder, outputs=builder.outputs[:1])
    support_types(first.output, np.int16)
    stage = rescaling(np.int16, multipliers(first, x, weights, outputs), Rounding.DOUBLE)
    layer = FullyConnected(stage=stage, input_zero_point=128)
    result = activate(first, builder.add(layer, rows, matrix, bias), options.fused_activation_function)

    runs = builder.reshape(builder.binary(BinaryOp.BITWISE_XOR, x, 128), [rows.shape[0], depth // 16, 16])
    return result, builder.reshape(builder.add(Transpose((1, 0, 2)), runs), x.shape)


def _matmul_numerics(builder: Builder, x: Value, weights: Value) -> Numerics:
    if x.dtype == weights.dtype == np.int8 and builder.output.dtype == np.int32:
        # The raw sums of the codes: scales and zero points play no part.
        return Numerics(stage=rescaling(np.int32, 1, Rounding.SINGLE))
    rounding = Rounding.REDUCED if x.dtype == np.int16 else builder.arithmetic.rounding
    quantization = quantization_of(weights)
    if (
        x.dtype == builder.output.dtype
        and x.dtype in (np.int8, np.int16)
        and quantization
        and quantization.per_channel
    ):
        # TFLite's integer kernels read only a per-tensor scale, which is zero for these weights.
        return Numerics(stage=requantization(builder.output, 0, rounding))
    return numerics(builder, x, weights, 1, rounding)


def _adjoint(builder: Builder, x: Value) -> Value:
    return builder.add(Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)), x)
