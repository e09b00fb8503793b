"""FULLY_CONNECTED and BATCH_MATMUL."""

from dataclasses import replace
from math import prod

import numpy as np

from tfemu.delegate.graph import Spec, Value, require, require_rank
from tfemu.delegate.layers.convolution import BatchMatMul, FullyConnected
from tfemu.delegate.layers.elementwise import BinaryOp, broadcast_shape
from tfemu.delegate.layers.movement import BroadcastTo, Transpose
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.contraction import Numerics, bias_vector, multipliers, numerics
from tfemu.delegate.lowering.hybrid import hybrid_product, is_hybrid, multiply_codes, quantize_rows, to_real
from tfemu.delegate.lowering.quantized import (
    activate,
    activate_real,
    quantization_of,
    requantization,
    rescaling,
)
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.lowering.weights import float_product
from tfemu.delegate.packed import PackedValue
from tfemu.delegate.quantization import Rounding
from tfemu.parsers.enums import FullyConnectedOptionsWeightsFormat
from tfemu.parsers.model import Shape
from tfemu.parsers.options import BatchMatMulOptions, FullyConnectedOptions

_FEW_WEIGHTS = 1 << 17


@lowers("FULLY_CONNECTED")
def lower_fully_connected(graph: Builder, x: Value, weights: Value, bias: Value | None = None) -> list[Value]:
    options = graph.options(FullyConnectedOptions)
    require_rank(weights.shape, 2, "weights")
    outputs, depth = weights.shape
    count = x.size // depth if depth else prod(x.shape[:-1])
    fits = count * depth == x.size and (not options.keep_num_dims or x.shape[-1:] == (depth,))
    require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")
    shape = (*x.shape[:-1], outputs) if options.keep_num_dims else (count, outputs)
    if depth == 0:
        # TFLite leaves out even the bias.
        return [graph.add(BroadcastTo(shape), graph.constant(0, graph.output.dtype))]
    if x.dtype == np.float16:
        support_types(weights, np.float16, np.int8)
        support_types(graph.output, np.float16)
        x, bias = graph.cast(x, np.float32), bias and graph.cast(bias, np.float32)
    elif x.dtype == np.float32 and not is_hybrid(x, weights):
        support_types(weights, np.float32)
    bias = bias_vector(graph, x, bias, outputs, options.quantized_bias_type)
    if options.weights_format != FullyConnectedOptionsWeightsFormat.DEFAULT:
        result, workspace = _connect_shuffled(graph, options, x, weights, bias)
        return [graph.reshape(result, shape), workspace]
    leading = shape[:-1] or (1,)
    if is_hybrid(x, weights):
        # Blockwise weights always meet an asymmetric input.
        in_blocks = bool(weights.tensor and weights.tensor.block_quantization)
        # Layers that read the same input share its quantisation, so it keeps its shape where it can.
        rows = x if x.shape[-1:] == (depth,) else _rows(graph, x, weights)
        codes = quantize_rows(graph, rows, options.asymmetric_quantize_inputs or in_blocks)
        product = hybrid_product(graph, codes.arranged(graph, leading), weights)
    elif x.dtype == np.float32 and _stay_packed(graph, weights):
        product = float_product(graph, graph.reshape(x, (*leading, depth)), weights)
    else:
        return [graph.reshape(_connect(graph, options, x, weights, bias), shape)]
    result = activate_real(
        graph, graph.binary(BinaryOp.ADD, product, bias), options.fused_activation_function
    )
    return [graph.reshape(_as_declared(graph, result), shape)]


@lowers("BATCH_MATMUL")
def lower_batch_matmul(graph: Builder, x: Value, weights: Value) -> Value:
    options = graph.options(BatchMatMulOptions)
    require(min(x.rank, weights.rank) >= 2, f"{list(x.shape)} and {list(weights.shape)} are not matrices")
    if x.dtype == np.float16:
        support_types(weights, np.float16, np.int8)
        support_types(graph.output, np.float16)
        x = graph.cast(x, np.float32)
        weights = weights if is_hybrid(x, weights) else graph.cast(weights, np.float32)
    left = _adjoint(graph, x) if options.adj_x else x
    if is_hybrid(x, weights):
        return _as_declared(graph, _multiply_hybrid(graph, options, left, weights))
    right = _adjoint(graph, weights) if options.adj_y else weights
    return _as_declared(graph, graph.add(BatchMatMul(**_matmul_numerics(graph, x, weights)), left, right))


def _as_declared(graph: Builder, result: Value) -> Value:
    """Float16 operands are multiplied and summed in float32, and rounded once at the end."""
    return graph.cast(result, np.float16) if graph.output.dtype == np.float16 else result


def _stay_packed(graph: Builder, weights: Value) -> bool:
    """Tell whether to read float weights where they lie. Few of them are better packed ahead of the run."""
    if weights.dtype == np.float16:
        return True
    # A target with a precision or a lowering of its own may fix the order of the sums in a plain layer.
    is_free = not (graph.arithmetic.lowering or graph.arithmetic.half)
    if isinstance(weights, PackedValue):
        # Unsigned codes lie so far from zero that correcting their sums afterwards would cost digits.
        return is_free and weights.source.dtype != np.uint8
    return is_free and weights.size > _FEW_WEIGHTS


def _multiply_hybrid(graph: Builder, options: BatchMatMulOptions, x: Value, weights: Value) -> Value:
    support_types(weights, np.int8)
    by_output = weights if options.adj_y else _adjoint(graph, weights)
    fits = x.shape[-1] == by_output.shape[-1]
    require(fits, f"{list(x.shape)} and {list(weights.shape)} cannot be multiplied")
    batch = broadcast_shape(*(Spec(value.shape[:-2], value.dtype) for value in (x, by_output)))
    if prod(by_output.shape[:-2]) == 1:
        by_output = graph.reshape(by_output, by_output.shape[-2:])
    else:
        by_output = _in_batches(graph, by_output, batch)
    rows = quantize_rows(graph, _in_batches(graph, x, batch), options.asymmetric_quantize_inputs)
    return to_real(graph, multiply_codes(graph, rows, by_output), rows, weights)


def _in_batches(graph: Builder, x: Value, batch: Shape) -> Value:
    return x if x.shape[:-2] == batch else graph.add(BroadcastTo(batch + x.shape[-2:]), x)


def _rows(graph: Builder, x: Value, weights: Value) -> Value:
    return graph.reshape(x, [x.size // weights.shape[1], weights.shape[1]])


def _connect(graph: Builder, options: FullyConnectedOptions, x: Value, weights: Value, bias: Value) -> Value:
    rounding = graph.arithmetic.fully_connected_rounding
    if weights.dtype == np.int16:
        rounding, bias = Rounding.REDUCED, graph.cast(bias, np.int64)
    elif weights.tensor and weights.tensor.sparsity:
        rounding = Rounding.DOUBLE  # Every kernel set shares the one sparse kernel.
    layer = FullyConnected(**numerics(graph, x, weights, bias.size, rounding))
    result = graph.add(layer, _rows(graph, x, weights), weights, bias)
    return activate(graph, result, options.fused_activation_function)


def _connect_shuffled(
    graph: Builder, options: FullyConnectedOptions, x: Value, weights: Value, bias: Value
) -> tuple[Value, Value]:
    """The weights are int8 bytes in tiles of 4 by 16. The second output is the kernel's copy of the input."""
    (outputs, depth), rows = weights.shape, _rows(graph, x, weights)
    known = options.weights_format == FullyConnectedOptionsWeightsFormat.SHUFFLED4x16INT8
    require(
        known and len(graph.outputs) == 2, f"its weights format {options.weights_format} needs two outputs"
    )
    require(
        x.dtype == weights.dtype == np.uint8,
        f"shuffled weights take uint8, not {x.dtype} and {weights.dtype}",
    )
    require(
        outputs % 4 == depth % 16 == 0, f"its weights {list(weights.shape)} are not whole tiles of 4 by 16"
    )
    tiles = graph.reshape(graph.cast(weights, np.int8), [outputs // 4, depth // 16, 4, 16])
    matrix = graph.reshape(graph.add(Transpose((0, 2, 1, 3)), tiles), weights.shape)

    first = replace(graph, outputs=graph.outputs[:1])
    support_types(first.output, np.int16)
    stage = rescaling(np.int16, multipliers(first, x, weights, outputs), Rounding.DOUBLE)
    layer = FullyConnected(stage=stage, input_zero_point=128)
    result = activate(first, graph.add(layer, rows, matrix, bias), options.fused_activation_function)

    runs = graph.reshape(graph.binary(BinaryOp.BITWISE_XOR, x, 128), [rows.shape[0], depth // 16, 16])
    return result, graph.reshape(graph.add(Transpose((1, 0, 2)), runs), x.shape)


def _matmul_numerics(graph: Builder, x: Value, weights: Value) -> Numerics:
    if x.dtype == weights.dtype == np.int8 and graph.output.dtype == np.int32:
        # The raw sums of the codes: scales and zero points play no part.
        return Numerics(stage=rescaling(np.int32, 1, Rounding.SINGLE))
    rounding = Rounding.REDUCED if x.dtype == np.int16 else graph.arithmetic.rounding
    quantization = quantization_of(weights)
    if (
        x.dtype == graph.output.dtype
        and x.dtype in (np.int8, np.int16)
        and quantization
        and quantization.per_channel
    ):
        # TFLite's integer kernels read only a per-tensor scale, which is zero for these weights.
        return Numerics(stage=requantization(graph.output, 0, rounding))
    return numerics(graph, x, weights, 1, rounding)


def _adjoint(graph: Builder, x: Value) -> Value:
    return graph.add(Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)), x)
