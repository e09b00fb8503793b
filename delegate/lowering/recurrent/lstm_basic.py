"""The basic LSTM of early converters: one matrix for all gates, and the states as inputs and outputs."""

import numpy as np

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.convolution import FullyConnected
from tfemu.delegate.layers.elementwise import BinaryOp, Requantize, UnaryOp
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import affine, rescaling
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.recurrent.loop import checked, matrix_shape
from tfemu.delegate.lowering.recurrent.lstm_integer import (
    GATE_INTEGER_BITS,
    cell_exponent,
    product,
    saturating_add,
    shift,
    sigmoid_table,
    tanh_table,
)
from tfemu.delegate.lowering.recurrent.lstm_weights import Operands
from tfemu.delegate.quantization import Bounds, Rounding

_ZERO_POINT = 128
_CELL_INTEGER_BITS = 4


def basic_lstm(
    builder: Builder, x: Value, operands: Operands, rounding: Rounding = Rounding.UPWARD
) -> list[Value]:
    """Return the output and the cell, then the matrix's input and its product.

    Every kernel set takes the optimised product here, so `rounding` is that of the processor.
    """
    support_types(x, np.float32, np.uint8)
    require(len(operands) == 4 and len(builder.outputs) == 4, "a basic LSTM has 5 inputs and 4 outputs")
    require_rank(x.shape, 2, "input")
    (batches, depth), cells = x.shape, matrix_shape(operands[1], "weights")[0] // 4
    real = x.dtype == np.float32
    weights = checked(operands[1], "weights", (4 * cells, depth + cells), x.dtype)
    bias = checked(operands[2], "bias", (4 * cells,), np.float32 if real else np.int32)
    last_output = checked(operands[0], "output state", (batches, cells), x.dtype)
    last_cell = checked(operands[3], "cell state", (batches, cells), np.float32 if real else np.int16)

    joined = builder.add(Concat(1), x, last_output)
    layer = FullyConnected(stage=Bounds()) if real else _integer_product(builder, weights, bias, rounding)
    totals = builder.add(layer, joined, weights, bias)
    gates = [slice_axis(builder, totals, 1, range(i * cells, (i + 1) * cells)) for i in range(4)]
    output, cell = (_real_step if real else _integer_step)(builder, last_cell, *gates)
    for state, new in ((last_output, output), (last_cell, cell)):
        if state.tensor and state.tensor.is_variable:
            builder.update(state, new)
    return [output, cell, joined, totals]


def _real_step(
    builder: Builder, cell: Value, admit: Value, candidate: Value, keep: Value, emit: Value
) -> tuple[Value, Value]:
    def gated(total: Value, x: Value) -> Value:
        return builder.binary(BinaryOp.MUL, builder.unary(UnaryOp.LOGISTIC, total), x)

    cell = builder.binary(
        BinaryOp.ADD, gated(admit, builder.unary(UnaryOp.TANH, candidate)), gated(keep, cell)
    )
    return gated(emit, builder.unary(UnaryOp.TANH, cell)), cell


def _integer_product(builder: Builder, weights: Value, bias: Value, rounding: Rounding) -> FullyConnected:
    exponent = cell_exponent(affine(builder.outputs[1]))
    require(exponent == _CELL_INTEGER_BITS - 15, f"its cell's scale must be 2^-11, not 2^{exponent}")
    multiplier = affine(bias).scale * 2 ** (15 - GATE_INTEGER_BITS)
    return FullyConnected(
        stage=rescaling(np.int16, multiplier, rounding),
        input_zero_point=_ZERO_POINT,
        weight_zero_point=affine(weights).zero_point,
    )


def _integer_step(
    builder: Builder, cell: Value, admit: Value, candidate: Value, keep: Value, emit: Value
) -> tuple[Value, Value]:
    def gated(total: Value, x: Value) -> Value:
        return product(
            builder, builder.add(sigmoid_table(), total), x, rescaling(np.int16, 2.0**-15, Rounding.SINGLE)
        )

    tanh = tanh_table(GATE_INTEGER_BITS)
    added = builder.add(
        Requantize(0, shift(np.int16, _CELL_INTEGER_BITS)), gated(admit, builder.add(tanh, candidate))
    )
    cell = saturating_add(builder, added, gated(keep, cell))
    # The tanh takes one integer bit fewer than the cell has.
    output = gated(emit, builder.add(tanh, saturating_add(builder, cell, cell)))
    return builder.add(Requantize(0, shift(np.uint8, 8, _ZERO_POINT)), output), cell
