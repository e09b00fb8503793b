"""The integer LSTM, in which the vector code for peepholes and the projection rounds ties upward."""

from functools import partial

from tfemu.delegate.graph import Value
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.recurrent.lstm import sequence_lstm, single_lstm
from tfemu.delegate.lowering.recurrent.lstm_integer import IntegerCell
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.arm_cpu.neon import with_scalar_tail


class NeonCell(IntegerCell):
    def _peep(self, builder: Builder, name: str, cell: Value, weights: Value, rounding: Rounding) -> Value:
        peep = partial(super()._peep, builder, name, cell, weights)
        return with_scalar_tail(
            builder, partial(peep, Rounding.UPWARD), partial(peep, rounding), cell.shape[1], 16
        )

    def _project(self, builder: Builder, hidden: Value, weights: Value, rounding: Rounding) -> Value:
        project = partial(super()._project, builder, hidden, weights)
        # With the batch axis first, the kernel takes one sequence at a time.
        run = weights.shape[0] * (hidden.shape[0] if self._timeline.time_major else 1)
        return with_scalar_tail(
            builder, partial(project, Rounding.UPWARD), partial(project, rounding), run, 16
        )


def lower_lstm(builder: Builder, x: Value, *operands: Value | None) -> Value | list[Value]:
    lower = single_lstm if builder.operator.name == "LSTM" else sequence_lstm
    return lower(builder, x, operands, NeonCell)
