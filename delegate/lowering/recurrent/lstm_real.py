"""An LSTM's arithmetic on float inputs, with float or dynamic-range weights."""

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, UnaryOp
from tfemu.delegate.layers.recurrent import Standardize
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.common.quantized import activate_real
from tfemu.delegate.lowering.recurrent.loop import Matrix, real_weights, stack
from tfemu.delegate.lowering.recurrent.lstm_weights import FullOptions, LstmWeights

_VARIANCE_GUARD = 1e-8


class RealCell:
    def __init__(
        self,
        builder: Builder,
        options: FullOptions,
        weights: LstmWeights,
        x: Value,
        auxiliary: Value | None = None,
    ) -> None:
        self._options, self._weights = options, weights
        gates, asymmetric = weights.gates.values(), options.asymmetric_quantize_inputs

        inputs = Matrix.of(builder, [gate.input_weights for gate in gates], asymmetric, weights.early_biases)
        self.driven = inputs.times(builder, x)
        if auxiliary:
            extras = [gate.auxiliary_weights for gate in gates if gate.auxiliary_weights]
            extra = Matrix.of(builder, extras, asymmetric).times(builder, auxiliary)
            self.driven = builder.binary(BinaryOp.ADD, self.driven, extra)

        recurrent = [gate.recurrent_weights for gate in gates]
        self._feedback: Matrix | Value
        if recurrent[0].rank == 1:
            self._feedback = builder.reshape(stack(builder, recurrent), [len(gates), weights.cells])
        else:
            self._feedback = Matrix.of(builder, recurrent, asymmetric)

        self._peepholes = {
            name: real_weights(builder, gate.peephole)
            for name, gate in weights.gates.items()
            if gate.peephole
        }
        biases = [weights.projection_bias] if weights.projection_bias else []
        self._projection = (
            Matrix.of(builder, [weights.projection], asymmetric, biases) if weights.projection else None
        )

    def add_feedback(self, builder: Builder, driven: Value, output: Value) -> Value:
        if isinstance(self._feedback, Matrix):
            return builder.binary(BinaryOp.ADD, driven, self._feedback.times(builder, output))
        rows = builder.reshape(output, [output.shape[0], 1, output.shape[1]])
        diagonal = builder.binary(BinaryOp.MUL, rows, self._feedback)
        return builder.binary(BinaryOp.ADD, driven, builder.reshape(diagonal, driven.shape))

    def gate(self, builder: Builder, name: str, total: Value, cell: Value) -> Value:
        gate = self._weights.gates[name]
        if name in self._peepholes:
            total = _multiply_add(builder, cell, self._peepholes[name], total)
        if gate.norm_weights:
            standard = builder.add(Standardize(_VARIANCE_GUARD), total)
            total = _multiply_add(builder, standard, gate.norm_weights, gate.bias)
        if name == "cell":
            return activate_real(builder, total, self._options.fused_activation_function)
        return builder.unary(UnaryOp.LOGISTIC, total)

    def next_cell(self, builder: Builder, gates: dict[str, Value], cell: Value) -> Value:
        admitted = gates.get("input") or builder.binary(BinaryOp.SUB, 1, gates["forget"])
        kept = builder.binary(BinaryOp.MUL, gates["forget"], cell)
        return _clip(builder, _multiply_add(builder, gates["cell"], admitted, kept), self._options.cell_clip)

    def next_output(self, builder: Builder, output_gate: Value, cell: Value) -> Value:
        activated = activate_real(builder, cell, self._options.fused_activation_function)
        hidden = builder.binary(BinaryOp.MUL, output_gate, activated)
        if self._projection is None:
            return hidden
        return _clip(builder, self._projection.times(builder, hidden), self._options.proj_clip)


def _multiply_add(builder: Builder, a: Value, b: Value, addend: Value) -> Value:
    return builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, a, b), addend)


def _clip(builder: Builder, x: Value, limit: float) -> Value:
    return builder.add(Clamp(-limit, limit), x) if limit > 0 else x
