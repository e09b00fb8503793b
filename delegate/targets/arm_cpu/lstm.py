"""Integer LSTMs, whose vector code rounds ties upward in peepholes, normalisation and the projection."""

from functools import partial

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.recurrent.loop import matrix_shape
from tfemu.delegate.lowering.recurrent.lstm import sequence_lstm, single_lstm
from tfemu.delegate.lowering.recurrent.lstm_basic import basic_lstm
from tfemu.delegate.lowering.recurrent.lstm_integer import IntegerCell
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.arm_cpu.neon import with_scalar_tail
from tfemu.delegate.targets.arm_cpu.products import matrix_rounding


class NeonCell(IntegerCell):
    def _peep(self, builder: Builder, name: str, cell: Value, weights: Value, rounding: Rounding) -> Value:
        peep = partial(super()._peep, builder, name, cell, weights)
        return with_scalar_tail(
            builder, partial(peep, Rounding.UPWARD), partial(peep, rounding), cell.shape[1], 16
        )

    def _normalize(
        self, builder: Builder, total: Value, weights: Value, bias: Value, rounding: Rounding
    ) -> Value:
        normalize = partial(super()._normalize, builder, total, weights, bias)
        return with_scalar_tail(
            builder, partial(normalize, Rounding.UPWARD), partial(normalize, rounding), total.shape[1], 16
        )

    def _weigh(
        self, builder: Builder, standard: Value, weights: Value, bias: Value, rounding: Rounding
    ) -> Value:
        """This build does it in 64 bits, in the scalar tail too."""
        x, factors, offsets = (builder.cast(each, np.int64) for each in (standard, weights, bias))
        total = builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, x, factors), offsets)
        if rounding is not Rounding.UPWARD:
            # With one less, a negative tie goes away from zero.
            total = builder.binary(BinaryOp.ADD, total, builder.binary(BinaryOp.RIGHT_SHIFT, total, 63))
        whole = builder.binary(BinaryOp.RIGHT_SHIFT, builder.binary(BinaryOp.ADD, total, 512), 10)
        return builder.cast(whole, np.int32)

    def _sum_of_squares(self, builder: Builder, squares: Value) -> Value:
        """Each four neighbours are added in 32 bits, which large totals overflow."""
        batches, cells = squares.shape
        if not (body := cells - cells % 8):
            return super()._sum_of_squares(builder, squares)
        fours = builder.reshape(slice_axis(builder, squares, 1, range(body)), (batches, body // 4, 4))
        sums = builder.reshape(
            builder.add(Reduce(ReduceOp.SUM, (2,), fours.dtype), fours), (batches, body // 4)
        )
        if body < cells:
            sums = builder.add(Concat(1), sums, slice_axis(builder, squares, 1, range(body, cells)))
        return super()._sum_of_squares(builder, sums)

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


def lower_basic_lstm(builder: Builder, x: Value, *operands: Value | None) -> list[Value]:
    require(len(operands) == 4 and x.rank == 2, "a basic LSTM has 5 inputs, and the first is a matrix")
    outputs, depth = matrix_shape(operands[1], "weights")
    return basic_lstm(builder, x, operands, matrix_rounding(x, x.shape[0], depth, outputs))
