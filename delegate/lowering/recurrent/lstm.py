"""The three LSTM operators, and the order of the work in one step of any of them."""

from typing import Protocol

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.recurrent.loop import (
    Timeline,
    both_directions,
    check_sequences,
    direction_inputs,
    one_step,
    present,
    scan,
)
from tfemu.delegate.lowering.recurrent.lstm_basic import basic_lstm
from tfemu.delegate.lowering.recurrent.lstm_integer import IntegerCell
from tfemu.delegate.lowering.recurrent.lstm_real import RealCell
from tfemu.delegate.lowering.recurrent.lstm_weights import (
    WEIGHT_COUNT,
    FullOptions,
    LstmWeights,
    Operands,
    read_weights,
)
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.enums import LSTMKernelType
from tfemu.parsers.options import (
    BidirectionalSequenceLSTMOptions,
    LSTMOptions,
    UnidirectionalSequenceLSTMOptions,
)


class _Cell(Protocol):
    """The arithmetic of each stage of a step."""

    driven: Value
    """What the input adds to every gate, for the whole sequence at once."""

    def add_feedback(self, builder: Builder, driven: Value, output: Value) -> Value: ...
    def gate(self, builder: Builder, name: str, total: Value, cell: Value) -> Value: ...
    def next_cell(self, builder: Builder, gates: dict[str, Value], cell: Value) -> Value: ...
    def next_output(self, builder: Builder, output_gate: Value, cell: Value) -> Value: ...


@lowers("LSTM")
def lower_lstm(builder: Builder, x: Value, *operands: Value | None) -> Value | list[Value]:
    return single_lstm(builder, x, operands, IntegerCell)


def single_lstm(
    builder: Builder, x: Value, operands: Operands, integer_cell: type[IntegerCell]
) -> Value | list[Value]:
    options = builder.options(LSTMOptions)
    if options.kernel_type == LSTMKernelType.BASIC:
        return basic_lstm(builder, x, operands)
    require(options.kernel_type == LSTMKernelType.FULL, f"its kernel type {options.kernel_type} is unknown")
    result = _one_way(
        builder, options, Timeline(time_major=True), one_step(builder, x), x, operands, integer_cell
    )
    return builder.reshape(result, result.shape[1:])


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lower_sequence_lstm(builder: Builder, x: Value, *operands: Value | None) -> Value:
    return sequence_lstm(builder, x, operands, IntegerCell)


def sequence_lstm(builder: Builder, x: Value, operands: Operands, integer_cell: type[IntegerCell]) -> Value:
    options = builder.options(UnidirectionalSequenceLSTMOptions)
    check_sequences(x)
    return _one_way(builder, options, Timeline(options.time_major), x, x, operands, integer_cell)


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM")
def lower_bidirectional_lstm(builder: Builder, x: Value, *operands: Value | None) -> list[Value]:
    options = builder.options(BidirectionalSequenceLSTMOptions)
    # With no options table TFLite zeroes every field, though the schema's default is time-major.
    time_major = options.time_major and options is builder.operator.options
    support_types(x, np.float32)
    require(len(operands) == 47, f"it takes 48 inputs, not {len(operands) + 1}")
    states, second, extras = operands[34:38], operands[38], operands[39:]
    backward_x, auxiliary = direction_inputs(x, second, weighted=any(extras))

    def run(half: int, source: Value) -> Value:
        own = operands[WEIGHT_COUNT * half :][:WEIGHT_COUNT]
        weights = read_weights(source, own, auxiliary=auxiliary, auxiliary_weights=extras[4 * half :][:4])
        timeline = Timeline(time_major, backwards=half == 1)
        variables = _variables(weights, timeline.batches(x), states[2 * half :][:2], np.float32, np.float32)
        return _run(
            builder, timeline, weights, RealCell(builder, options, weights, source, auxiliary), variables
        )

    return both_directions(builder, run(0, x), run(1, backward_x), options.merge_outputs)


def _one_way(
    builder: Builder,
    options: FullOptions,
    timeline: Timeline,
    sequence: Value,
    x: Value,
    operands: Operands,
    integer_cell: type[IntegerCell],
) -> Value:
    """`sequence` is the input `x` at rank 3. Only `x` carries a scale."""
    support_types(x, np.float32, np.int8)
    require(len(operands) in (19, 23), f"it takes 20 or 24 inputs, not {len(operands) + 1}")
    weights = read_weights(x, operands[:WEIGHT_COUNT], norms=operands[19:] or (None,) * 4)
    batches, states = timeline.batches(sequence), operands[WEIGHT_COUNT:19]
    if x.dtype == np.float32:
        variables = _variables(weights, batches, states, np.float32, np.float32)
        return _run(builder, timeline, weights, RealCell(builder, options, weights, sequence), variables)
    variables = _variables(weights, batches, states, np.int8, np.int16)
    cell = integer_cell(builder, options, weights, timeline, sequence, (x, *variables))
    return _run(builder, timeline, weights, cell, variables)


def _variables(
    weights: LstmWeights, batches: int, states: Operands, output_type: type, cell_type: type
) -> tuple[Value, Value]:
    def variable(state: Value | None, name: str, width: int, dtype: type) -> Value:
        state = present(state, name)
        fits = state.size == batches * width and state.dtype == dtype
        require(fits, f"its {name} must hold {batches} x {width} of {np.dtype(dtype)}, not {state.spec}")
        return state

    output = variable(states[0], "output state", weights.outputs, output_type)
    return output, variable(states[1], "cell state", weights.cells, cell_type)


def _run(
    builder: Builder,
    timeline: Timeline,
    weights: LstmWeights,
    arithmetic: _Cell,
    variables: tuple[Value, Value],
) -> Value:
    def step(body: Builder, driven: Value, output: Value, cell: Value) -> list[Value]:
        totals = arithmetic.add_feedback(body, driven, output)

        def gate(name: str, seen: Value) -> Value:
            start = list(weights.gates).index(name) * weights.cells
            total = slice_axis(body, totals, 1, range(start, start + weights.cells))
            return arithmetic.gate(body, name, total, seen)

        early_gates = {name: gate(name, cell) for name in weights.gates if name != "output"}
        cell = arithmetic.next_cell(body, early_gates, cell)
        # The output gate's peephole sees the new cell.
        return [arithmetic.next_output(body, gate("output", cell), cell), cell]

    widths = [(variables[0], weights.outputs), (variables[1], weights.cells)]
    return scan(builder, timeline, arithmetic.driven, widths, step)
