"""The operands of a full LSTM, sorted by gate and checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tfemu.delegate.graph import Value, require
from tfemu.delegate.lowering.recurrent.loop import checked, matrix_shape
from tfemu.parsers.options import (
    BidirectionalSequenceLSTMOptions,
    LSTMOptions,
    UnidirectionalSequenceLSTMOptions,
)

Operands = Sequence[Value | None]
FullOptions = LSTMOptions | UnidirectionalSequenceLSTMOptions | BidirectionalSequenceLSTMOptions

GATES = ("input", "forget", "cell", "output")
WEIGHT_COUNT = 17
"""Four input matrices, four recurrent ones, three peepholes, four biases, and the projection and its bias."""


class Gate(NamedTuple):
    input_weights: Value
    recurrent_weights: Value
    """A matrix, or only its diagonal."""
    bias: Value
    peephole: Value | None
    norm_weights: Value | None
    auxiliary_weights: Value | None


@dataclass(frozen=True)
class LstmWeights:
    gates: dict[str, Gate]
    """In the order of GATES. With no input gate (CIFG), one minus the forget gate stands in for it."""
    projection: Value | None
    projection_bias: Value | None
    cells: int
    outputs: int

    @property
    def early_biases(self) -> list[Value]:
        """The biases to add to the input's product. A normalised gate adds its own afterwards."""
        return [gate.bias for gate in self.gates.values() if gate.norm_weights is None]


def read_weights(
    x: Value,
    weights: Operands,
    norms: Operands = (None,) * 4,
    auxiliary: Value | None = None,
    auxiliary_weights: Operands = (None,) * 4,
) -> LstmWeights:
    cells, _ = matrix_shape(weights[3], "output gate's input weights")
    diagonal = weights[7] is not None and weights[7].rank == 1
    outputs = cells if diagonal else matrix_shape(weights[7], "output gate's recurrent weights")[1]
    assert weights[3]
    matrix_type, integer = weights[3].dtype, x.dtype == np.int8
    bias_type, norm_type = (np.int32, np.int16) if integer else (np.float32, np.float32)
    peepholes = [weights[8], weights[9], None, weights[10]]

    def read_gate(position: int, name: str) -> Gate:
        def operand(row: Operands, role: str, shape: tuple[int, ...], dtype: DTypeLike) -> Value:
            return checked(row[position], f"{name} gate's {role}", shape, dtype)

        recurrent = ((cells,), np.float32) if diagonal else ((cells, outputs), matrix_type)
        peephole = norm = extra = None
        if any(peepholes) and name != "cell":
            peephole = operand(peepholes, "peephole weights", (cells,), np.int16 if integer else matrix_type)
        if norms[1]:
            norm = operand(norms, "normalisation weights", (cells,), norm_type)
        if auxiliary:
            extra = operand(auxiliary_weights, "auxiliary weights", (cells, auxiliary.shape[-1]), matrix_type)
        return Gate(
            operand(weights[0:4], "input weights", (cells, x.shape[-1]), matrix_type),
            operand(weights[4:8], "recurrent weights", *recurrent),
            operand(weights[11:15], "bias", (cells,), bias_type),
            peephole,
            norm,
            extra,
        )

    has_input_gate = any((weights[0], weights[4], weights[11]))
    gates = {name: read_gate(i, name) for i, name in enumerate(GATES) if has_input_gate or name != "input"}
    projection, projection_bias = weights[15:17]
    if projection or projection_bias:
        checked(projection, "projection weights", (outputs, cells), matrix_type)
    else:
        require(outputs == cells, f"it needs a projection to make {outputs} outputs of {cells} cells")
    if projection_bias:
        checked(projection_bias, "projection bias", (outputs,), bias_type)
    return LstmWeights(gates, projection, projection_bias, cells, outputs)
