"""An LSTM's arithmetic on int8 inputs and weights, with an int16 cell.

A gate's total has 12 fraction bits unless it is normalised, and an open gate is 1 with 15.
TFLite derives every multiplier here in float32.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tfemu.delegate import fixed_point
from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.convolution import FullyConnected
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, Lookup, QuantizedMul, Requantize
from tfemu.delegate.layers.movement import Pad, Tile
from tfemu.delegate.layers.recurrent import Standardize
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import Affine, affine, nearest_power_of_two, rescaling
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.recurrent.loop import Timeline, row_scales, stack, weight_scale
from tfemu.delegate.lowering.recurrent.lstm_weights import GATES, FullOptions, LstmWeights
from tfemu.delegate.quantization import Requantization, Rounding, all_codes
from tfemu.errors import ModelError, Unsupported

GATE_INTEGER_BITS = 3
_GATE_SCALE = np.float32(2.0**-12)
_ONE = 32767
_INT16 = np.dtype(np.int16)


@functools.cache
def sigmoid_table() -> Lookup:
    return Lookup(fixed_point.sigmoid16(all_codes(_INT16), GATE_INTEGER_BITS))


@functools.cache
def tanh_table(integer_bits: int) -> Lookup:
    return Lookup(fixed_point.tanh16(all_codes(_INT16), integer_bits))


def shift(dtype: DTypeLike, bits: int, zero_point: int = 0) -> Requantization:
    """Return the stage that divides by 2**bits, rounding half away from zero. A double holds that exactly."""
    return rescaling(dtype, 2.0**-bits, Rounding.FLOAT64, zero_point)


def product(builder: Builder, a: Value, b: Value, last: Requantization) -> Value:
    return builder.add(QuantizedMul((0, 0), last), a, b)


def saturating_add(builder: Builder, a: Value, b: Value, limit: int = 0) -> Value:
    """Add into int16, and keep within `limit` of zero if that is positive."""
    total = builder.binary(BinaryOp.ADD, builder.cast(a, np.int32), builder.cast(b, np.int32))
    bounds = (-limit, limit) if limit > 0 else (-_ONE - 1, _ONE)
    return builder.cast(builder.add(Clamp(*bounds), total), _INT16)


def cell_exponent(cell: Affine) -> int:
    exponent = nearest_power_of_two(cell.scale)
    if exponent is None:
        raise ModelError(f"its cell's scale {cell.scale:g} is no power of two")
    return exponent


class IntegerCell:
    def __init__(
        self,
        builder: Builder,
        options: FullOptions,
        weights: LstmWeights,
        timeline: Timeline,
        sequence: Value,
        scaled: Sequence[Value],
    ) -> None:
        """`scaled` holds the input, the output state and the cell state as the operator has them."""
        self._options, self._weights, self._timeline = options, weights, timeline
        self._rounding = builder.arithmetic.rounding
        gates = weights.gates.values()
        for gate in gates:
            support_types(gate.recurrent_weights, np.int8)
        x, self._output, self._cell = map(affine, scaled)
        self._cell_exponent = cell_exponent(self._cell)
        require(
            -15 <= self._cell_exponent <= -9,
            f"its cell's scale 2^{self._cell_exponent} is not from 2^-15 to 2^-9",
        )
        self._total_scales, self._hidden = _intermediates(builder, weights)

        matrices = [gate.input_weights for gate in gates]
        bias = stack(builder, weights.early_biases) if weights.early_biases else None
        rows = builder.reshape(sequence, [math.prod(sequence.shape[:2]), sequence.shape[2]])
        driven = _multiply(
            builder, self._to_gates(matrices, x, np.int16), rows, stack(builder, matrices), bias
        )
        self.driven = builder.reshape(driven, [*sequence.shape[:2], driven.shape[1]])

        matrices = [gate.recurrent_weights for gate in gates]
        self._feedback = self._to_gates(matrices, self._output, np.int32), stack(builder, matrices)

    def add_feedback(self, builder: Builder, driven: Value, output: Value) -> Value:
        layer, weights = self._feedback
        return saturating_add(builder, driven, _multiply(builder, layer, output, weights))

    def gate(self, builder: Builder, name: str, total: Value, cell: Value) -> Value:
        gate = self._weights.gates[name]
        if gate.peephole:
            peeped = self._peep(builder, name, cell, gate.peephole, self._rounding)
            total = saturating_add(builder, total, peeped)
        if gate.norm_weights:
            total = self._normalize(builder, total, gate.norm_weights, gate.bias, self._rounding)
        return builder.add(tanh_table(GATE_INTEGER_BITS) if name == "cell" else sigmoid_table(), total)

    def next_cell(self, builder: Builder, gates: dict[str, Value], cell: Value) -> Value:
        admitted = gates.get("input") or builder.binary(BinaryOp.SUB, _ONE, gates["forget"])
        keep, add = self._cell_stages()
        kept = product(builder, gates["forget"], cell, keep)
        added = product(builder, admitted, gates["cell"], add)
        return saturating_add(builder, kept, added, _limit(self._options.cell_clip, self._cell, np.int16))

    def next_output(self, builder: Builder, output_gate: Value, cell: Value) -> Value:
        activated = builder.add(tanh_table(15 + self._cell_exponent), cell)
        multiplier, offset = np.float32(2.0**-30 / self._hidden.scale), self._hidden.zero_point
        projection = self._weights.projection
        if projection is None:
            return product(
                builder, output_gate, activated, rescaling(np.int8, multiplier, self._rounding, offset)
            )
        # TFLite subtracts the zero point here and adds it back in the product, which mirrors the clamp.
        last = rescaling(np.int16, multiplier, self._rounding).clamped(offset - 128, offset + 127)
        return self._project(
            builder, product(builder, output_gate, activated, last), projection, self._rounding
        )

    def _cell_stages(self) -> tuple[Requantization, Requantization]:
        """Return what brings the part of the cell that is kept, and the part that is added, to its scale."""
        return shift(np.int32, 15), shift(np.int32, 30 + self._cell_exponent)

    def _to_gates(self, matrices: Sequence[Value], x: Affine, dtype: DTypeLike) -> FullyConnected:
        totals = np.repeat(list(self._total_scales.values()), self._weights.cells)
        multipliers = row_scales(matrices) * np.float32(x.scale) / totals
        return FullyConnected(
            stage=rescaling(dtype, multipliers, self._rounding), input_zero_point=x.zero_point
        )

    def _peep(self, builder: Builder, name: str, cell: Value, weights: Value, rounding: Rounding) -> Value:
        scale = 2.0**self._cell_exponent * float(weight_scale(weights))
        last = rescaling(np.int32, np.float32(scale / float(self._total_scales[name])), rounding)
        return product(builder, cell, self._peephole_weights(builder, weights, cell.shape[0]), last)

    def _peephole_weights(self, builder: Builder, weights: Value, batches: int) -> Value:
        """TFLite takes a row of the cell to be as wide as the output, so a narrow projection skips cells."""
        cells, width = self._weights.cells, self._weights.outputs
        if width >= cells:
            return weights
        rows = batches if self._timeline.time_major else 1
        used = builder.add(Tile((rows,)), slice_axis(builder, weights, 0, range(width)))
        padded = builder.add(Pad(((0, rows * (cells - width)),)), used, builder.constant(0, _INT16))
        return builder.reshape(padded, [rows, cells])

    def _normalize(
        self, builder: Builder, total: Value, weights: Value, bias: Value, rounding: Rounding
    ) -> Value:
        scale, wide = weight_scale(weights), builder.cast(total, np.int32)
        squares = self._sum_of_squares(builder, builder.binary(BinaryOp.MUL, wide, wide))
        twofold = rounding if rounding.is_twofold else Rounding.DOUBLE
        layer = Standardize(max(1, int(np.float32(10000) * scale)), twofold)
        whole = self._weigh(builder, builder.add(layer, total, squares), weights, bias, rounding)
        return builder.add(Requantize(0, rescaling(np.int16, scale / _GATE_SCALE, rounding)), whole)

    def _weigh(
        self, builder: Builder, standard: Value, weights: Value, bias: Value, rounding: Rounding
    ) -> Value:
        """Apply the normalisation's weights and bias, and drop the ten fraction bits."""
        weighted = builder.binary(BinaryOp.MUL, standard, builder.cast(weights, np.int32))
        return builder.add(Requantize(0, shift(np.int32, 10)), builder.binary(BinaryOp.ADD, weighted, bias))

    def _sum_of_squares(self, builder: Builder, squares: Value) -> Value:
        return builder.add(Reduce(ReduceOp.SUM, (1,), np.dtype(np.int64)), squares)

    def _project(self, builder: Builder, hidden: Value, weights: Value, rounding: Rounding) -> Value:
        multiplier = weight_scale(weights) * np.float32(self._hidden.scale) / np.float32(self._output.scale)
        last = rescaling(np.int8, multiplier, rounding, self._output.zero_point)
        if limit := _limit(self._options.proj_clip, affine(builder.output), np.int8):
            last = last.clamped(-limit, limit)
        return _multiply(builder, FullyConnected(stage=last), hidden, weights, self._weights.projection_bias)


def _intermediates(builder: Builder, weights: LstmWeights) -> tuple[dict[str, np.float32], Affine]:
    """Return the scale of each gate's total, and the quantisation of the output before its projection."""
    tensors = [builder.subgraph.tensors[index] for index in builder.operator.intermediates]
    if len(tensors) == 12:
        raise Unsupported("tfemu has no LSTM with 8-bit gates (12 intermediate tensors)")
    require(len(tensors) == 5, f"an integer LSTM has 5 intermediate tensors, not {len(tensors)}")
    scales = {
        name: np.float32(affine(tensors[GATES.index(name)]).scale) if gate.norm_weights else _GATE_SCALE
        for name, gate in weights.gates.items()
    }
    hidden = affine(tensors[4])
    require(-128 <= hidden.zero_point <= 127, f"its hidden zero point {hidden.zero_point} does not fit int8")
    return scales, hidden


def _multiply(
    builder: Builder, layer: FullyConnected, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    return builder.add(layer, x, weights, bias or builder.constant(np.zeros(weights.shape[0], np.int32)))


def _limit(clip: float, codes: Affine, dtype: type[np.signedinteger]) -> int:
    """Return a clip in steps, which TFLite measures from code 0 whatever the zero point. 0 is no clip."""
    return int(np.minimum(np.float32(clip) / np.float32(codes.scale), np.iinfo(dtype).max)) if clip > 0 else 0
