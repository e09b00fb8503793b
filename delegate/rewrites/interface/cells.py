"""Float LSTMs and RNNs as plain operators, step by step, with their state in the open."""

from collections.abc import Callable, Sequence

import numpy as np

from tfemu.delegate.rewrites.core import emitting
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.emitting import apply
from tfemu.delegate.rewrites.core.rewrite import found, require
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.delegate.rewrites.library.calls import MOST_UNROLLED_OPERATORS
from tfemu.parsers.enums import ActivationFunctionType
from tfemu.parsers.options import FullyConnectedOptions

CELLS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
_OPERATORS_IN_A_STEP = 24


def unroll_cell(b: PatchBuilder, op: Op, states: Sequence[Wire]) -> tuple[Wire, list[Wire]]:
    """Return the cell's output, and its states after the last step."""
    x = op.inputs[0]
    require(all(wire.is_float for wire in op.wires), f"its {op.name} is quantised")
    require(len(op.outputs) == 1 and len(states) == (2 if op.name.endswith("LSTM") else 1))
    require(not (x.is_open or x.is_ragged), OPEN_SIZE)
    step = (_lstm if op.name.endswith("LSTM") else _rnn)(b, op)
    if x.rank == 2:
        updated = step(x, states)
        return b.copy(updated[0]), updated
    time = 0 if op.option("time_major") else 1
    require(
        x.shape[time] * _OPERATORS_IN_A_STEP <= MOST_UNROLLED_OPERATORS,
        f"its {op.name} has too many steps to unroll",
    )
    outputs, updated = [], list(states)
    for at in range(x.shape[time]):
        updated = step(b.reshape(emitting.take(b, x, time, at, 1), (x.shape[1 - time], x.shape[2])), updated)
        outputs.append(b.reshape(updated[0], (*updated[0].shape[:time], 1, *updated[0].shape[time:])))
    return emitting.concatenate(b, outputs, time), updated


def _product(b: PatchBuilder, x: Wire, weights: Wire, bias: Wire | None) -> Wire:
    out = wire_like(x, (x.shape[0], weights.shape[0]))
    return b.emit("FULLY_CONNECTED", [x, weights, bias], out, FullyConnectedOptions())


def _activate(b: PatchBuilder, op: Op, x: Wire) -> Wire:
    name = ActivationFunctionType(op.option("fused_activation_function")).name
    require(name != "SIGN_BIT")
    return x if name == "NONE" else apply(b, name, x)


def _clip(b: PatchBuilder, x: Wire, limit: float) -> Wire:
    return apply(b, "MINIMUM", apply(b, "MAXIMUM", x, -limit), limit) if limit > 0 else x


def _rnn(b: PatchBuilder, op: Op) -> Callable[[Wire, Sequence[Wire]], list[Wire]]:
    _, weights, recurrent, bias, _ = op.inputs
    return lambda x, states: [
        _activate(
            b, op, apply(b, "ADD", _product(b, x, weights, bias), _product(b, states[0], recurrent, None))
        )
    ]


def _lstm(b: PatchBuilder, op: Op) -> Callable[[Wire, Sequence[Wire]], list[Wire]]:
    """The gates come in the order input, forget, cell and output. A coupled input gate is left out."""
    has_extras = any(op.operand(at) for at in (9, 10, 11, 20, 21, 22, 23)) or op.option(
        "diagonal_recurrent_tensors"
    )
    require(not has_extras, "its LSTM has peepholes, layer normalisation or diagonal weights")
    weights, recurrent, bias = (
        b.constant(np.concatenate([b.value(wire) for wire in op.operands[first : first + 4] if wire]), op.out)
        for first in (1, 5, 12)
    )
    units = found(op.operand(2)).shape[0]

    def step(x: Wire, states: Sequence[Wire]) -> list[Wire]:
        sums = apply(b, "ADD", _product(b, x, weights, bias), _product(b, states[0], recurrent, None))
        *entering, forget, candidate, leaving = (
            emitting.take(b, sums, 1, at, units) for at in range(0, sums.shape[1], units)
        )
        kept = apply(b, "LOGISTIC", forget)
        admitted = (
            apply(b, "LOGISTIC", entering[0]) if entering else apply(b, "SUB", b.constant(1, kept), kept)
        )
        cell = apply(
            b, "ADD", apply(b, "MUL", kept, states[1]), apply(b, "MUL", admitted, _activate(b, op, candidate))
        )
        cell = _clip(b, cell, op.option("cell_clip"))
        output = apply(b, "MUL", apply(b, "LOGISTIC", leaving), _activate(b, op, cell))
        if projection := op.operand(16):
            output = _clip(b, _product(b, output, projection, op.operand(17)), op.option("proj_clip"))
        return [output, cell]

    return step
