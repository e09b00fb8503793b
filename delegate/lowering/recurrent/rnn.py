"""Plain recurrent networks: state = activation(weights * input + recurrent weights * state + bias)."""

from typing import NamedTuple

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.movement import Tile
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import activate_real
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.recurrent.loop import (
    Matrix,
    Timeline,
    both_directions,
    check_sequences,
    checked,
    direction_inputs,
    matrix_shape,
    one_step,
    scan,
)
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.options import BidirectionalSequenceRNNOptions, RNNOptions, SequenceRNNOptions

_Options = RNNOptions | SequenceRNNOptions | BidirectionalSequenceRNNOptions


class _Cell(NamedTuple):
    weights: Value
    recurrent_weights: Value
    bias: Value
    state: Value
    auxiliary_weights: Value | None = None


@lowers("RNN")
def lower_rnn(
    builder: Builder, x: Value, weights: Value, recurrent: Value, bias: Value, state: Value
) -> Value:
    cell = _Cell(weights, recurrent, bias, state)
    result = _run(builder, builder.options(RNNOptions), Timeline(time_major=True), cell, one_step(builder, x))
    return builder.reshape(result, result.shape[1:])


@lowers("UNIDIRECTIONAL_SEQUENCE_RNN")
def lower_sequence_rnn(
    builder: Builder, x: Value, weights: Value, recurrent: Value, bias: Value, state: Value
) -> Value:
    options = builder.options(SequenceRNNOptions)
    check_sequences(x)
    return _run(builder, options, Timeline(options.time_major), _Cell(weights, recurrent, bias, state), x)


@lowers("BIDIRECTIONAL_SEQUENCE_RNN")
def lower_bidirectional_rnn(builder: Builder, x: Value, *operands: Value | None) -> list[Value]:
    options = builder.options(BidirectionalSequenceRNNOptions)
    needed = [operand for operand in operands[:8] if operand]
    require(len(operands) == 11 and len(needed) == 8, "it takes 12 inputs, and the first 9 must be present")
    second, forward_extra, backward_extra = operands[8:]
    backward_x, auxiliary = direction_inputs(x, second, weighted=bool(forward_extra or backward_extra))
    forward, backward = (
        _run(builder, options, Timeline(options.time_major, backwards), _Cell._make(cell), source, auxiliary)
        for backwards, cell, source in [
            (False, [*needed[:4], forward_extra], x),
            (True, [*needed[4:], backward_extra], backward_x),
        ]
    )
    return both_directions(builder, forward, backward, options.merge_outputs)


def _run(
    builder: Builder,
    options: _Options,
    timeline: Timeline,
    cell: _Cell,
    x: Value,
    auxiliary: Value | None = None,
) -> Value:
    support_types(x, np.float32)
    (units, _), dtype = matrix_shape(cell.weights, "weights"), cell.weights.dtype
    checked(cell.weights, "weights", (units, x.shape[2]), dtype)
    checked(cell.recurrent_weights, "recurrent weights", (units, units), dtype)
    checked(cell.bias, "bias", (units,), np.float32)
    checked(cell.state, "state", (timeline.batches(x), units), np.float32)
    asymmetric = options.asymmetric_quantize_inputs

    driven = Matrix.of(builder, [cell.weights], asymmetric, [cell.bias]).times(builder, x)
    if auxiliary:
        extra = checked(cell.auxiliary_weights, "auxiliary weights", (units, auxiliary.shape[2]), dtype)
        driven = builder.binary(
            BinaryOp.ADD, driven, Matrix.of(builder, [extra], asymmetric).times(builder, auxiliary)
        )
    feedback = Matrix.of(builder, [cell.recurrent_weights], asymmetric)

    def step(body: Builder, row: Value, state: Value) -> list[Value]:
        total = body.binary(BinaryOp.ADD, row, feedback.times(body, state))
        return [activate_real(body, total, options.fused_activation_function)]

    steps = x.shape[timeline.axis]
    bidirectional = isinstance(options, BidirectionalSequenceRNNOptions)
    if not (bidirectional and timeline.time_major and dtype != np.float32):
        return scan(builder, timeline, driven, [(cell.state, units)], step)
    # This one kernel of TFLite's runs the whole sequence once for each step, and keeps the last pass.
    passes = scan(builder, timeline, builder.add(Tile((steps, 1, 1)), driven), [(cell.state, units)], step)
    start = 0 if timeline.backwards else steps * (steps - 1)
    return slice_axis(builder, passes, 0, range(start, start + steps))
