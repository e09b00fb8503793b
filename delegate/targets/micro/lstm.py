"""TFLite Micro's integer LSTM, which is made of the kernels of FULLY_CONNECTED, MUL, LOGISTIC and TANH."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tfemu.delegate.graph import Value
from tfemu.delegate.integer_activations import logistic_steps, tanh_steps
from tfemu.delegate.layers.convolution import FullyConnected
from tfemu.delegate.layers.elementwise import Lookup
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.common.quantized import Affine, rescaling
from tfemu.delegate.lowering.recurrent.loop import row_scales
from tfemu.delegate.lowering.recurrent.lstm import sequence_lstm
from tfemu.delegate.lowering.recurrent.lstm_integer import GATE_INTEGER_BITS, IntegerCell, product
from tfemu.delegate.quantization import Requantization, all_codes

_GATE_EXPONENT = GATE_INTEGER_BITS - 15


@functools.cache
def _table(is_tanh: bool, exponent: int) -> Lookup:
    codes = all_codes(np.dtype(np.int16)).astype(np.int64)
    return Lookup((tanh_steps if is_tanh else logistic_steps)(codes, 2.0**exponent).astype(np.int16))


class MicroCell(IntegerCell):
    """It has all four gates, and no peepholes, normalisation or projection."""

    def gate(self, builder: Builder, name: str, total: Value, cell: Value) -> Value:
        return builder.add(_table(name == "cell", _GATE_EXPONENT), total)

    def next_output(self, builder: Builder, output_gate: Value, cell: Value) -> Value:
        activated = builder.add(_table(True, self._cell_exponent), cell)
        last = rescaling(np.int8, 2.0**-30 / self._output.scale, self._rounding, self._output.zero_point)
        return product(builder, output_gate, activated, last)

    def _cell_stages(self) -> tuple[Requantization, Requantization]:
        kept, added = (
            rescaling(np.int16, ratio, self._rounding) for ratio in (2.0**-15, 2.0**-30 / self._cell.scale)
        )
        return kept, added

    def _to_gates(self, matrices: Sequence[Value], x: Affine, dtype: DTypeLike) -> FullyConnected:
        """Both products saturate to int16 before they are added."""
        multipliers = row_scales(matrices).astype(np.float64) * x.scale / 2.0**_GATE_EXPONENT
        return FullyConnected(
            stage=rescaling(np.int16, multipliers, self._rounding), input_zero_point=x.zero_point
        )


def lower_micro_lstm(builder: Builder, x: Value, *operands: Value | None) -> Value:
    return sequence_lstm(builder, x, operands, MicroCell)


def lower_forgetful_lstm(builder: Builder, x: Value, *operands: Value | None) -> Value:
    """CMSIS-NN keeps the state in scratch memory, so the variables stay as they began."""
    result = lower_micro_lstm(builder, x, *operands)
    builder.updates.clear()
    return result
