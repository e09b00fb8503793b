"""What recurrent operators share: the loop over time, and float or dynamic-range products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tfemu.delegate.graph import Graph, Spec, Value, require, require_rank
from tfemu.delegate.layers.convolution import FullyConnected
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.layers.recurrent import Scan
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.contraction import bias_vector
from tfemu.delegate.lowering.common.hybrid import hybrid_product, quantize_rows, signed_weights
from tfemu.delegate.lowering.common.quantized import quantization_of
from tfemu.delegate.quantization import Bounds
from tfemu.errors import Unsupported
from tfemu.parsers.model import Array, Quantization, Shape


@dataclass(frozen=True)
class Timeline:
    """Where time runs in a sequence, and which way."""

    time_major: bool
    backwards: bool = False

    @property
    def axis(self) -> int:
        return 0 if self.time_major else 1

    def batches(self, sequence: Value) -> int:
        return sequence.shape[1 - self.axis]


def scan(
    builder: Builder,
    timeline: Timeline,
    sequence: Value,
    variables: Sequence[tuple[Value, int]],
    step: Callable[..., Sequence[Value]],
) -> Value:
    """Advance the variables, each given with its width, and return the sequence of the first.

    `step(graph, row of the sequence, *states)` adds the layers that make the next states.
    """
    batches = timeline.batches(sequence)
    states = [builder.reshape(variable, [batches, width]) for variable, width in variables]
    row = Spec((batches, sequence.shape[2]), sequence.dtype)
    if sequence.shape[timeline.axis] == 1:
        # A streaming model takes one step a run, so it needs no loop and any backend can run it.
        final = step(builder, builder.reshape(sequence, row.shape), *states)
        result = builder.reshape(final[0], [*sequence.shape[:2], final[0].shape[1]])
    else:
        body = _trace(builder, step, [row, *(state.spec for state in states)])
        layer = Scan(body, timeline.axis, timeline.backwards)
        result, *final = builder.add_multiple(layer, sequence, *states, *body.inputs[1 + len(states) :])
    for (variable, _), state in zip(variables, final, strict=True):
        builder.update(variable, state)
    return result


def _trace(builder: Builder, step: Callable[..., Sequence[Value]], parameters: Sequence[Spec]) -> Graph:
    """Return the step's layers. Its inputs are the parameters, then the other values that it reads."""
    body, inputs = replace(builder, nodes=[]), [Value(spec) for spec in parameters]
    outputs = step(body, *inputs)
    written = {value for node in body.nodes for value in node.outputs}
    read = (value for node in body.nodes for value in node.inputs if value.constant is None)
    inputs += (value for value in read if value not in written)
    return Graph(tuple(body.nodes), tuple(dict.fromkeys(inputs)), tuple(outputs))


def present(operand: Value | None, name: str) -> Value:
    require(operand, f"it has no {name}")
    assert operand
    return operand


def checked(operand: Value | None, name: str, shape: Shape, dtype: DTypeLike) -> Value:
    """Return an operand that must be there, with this shape and type."""
    operand, expected = present(operand, name), Spec(shape, np.dtype(dtype))
    require(operand.spec == expected, f"its {name} must be {expected}, not {operand.spec}")
    return operand


def matrix_shape(operand: Value | None, name: str) -> tuple[int, int]:
    shape = present(operand, name).shape
    require(len(shape) == 2 and min(shape) > 0, f"its {name} must be a matrix, not {list(shape)}")
    return shape[0], shape[1]


def one_step(builder: Builder, x: Value) -> Value:
    """Return a batch of rows as a time-major sequence of one step."""
    require_rank(x.shape, 2, "input")
    return builder.reshape(x, [1, *x.shape])


def check_sequences(x: Value, auxiliary: Value | None = None) -> None:
    require_rank(x.shape, 3, "input")
    if auxiliary:
        checked(auxiliary, "auxiliary input", x.shape[:2] + (auxiliary.shape[2:3] or (1,)), x.dtype)


def direction_inputs(x: Value, second: Value | None, weighted: bool) -> tuple[Value, Value | None]:
    """Return the input of a bidirectional operator's backward half, and the auxiliary input of both.

    A second input with no weights of its own is the backward output of the layer below.
    """
    check_sequences(x, second)
    return (x, present(second, "auxiliary input")) if weighted else (second or x, None)


def both_directions(builder: Builder, forward: Value, backward: Value, merge: bool) -> list[Value]:
    return [builder.add(Concat(2), forward, backward)] if merge else [forward, backward]


def stack(builder: Builder, parts: Sequence[Value]) -> Value:
    return parts[0] if len(parts) == 1 else builder.add(Concat(0), *parts)


def weight_scale(weights: Value) -> np.float32:
    """Return the one scale that recurrent kernels take for their weights. They ignore its zero point."""
    quantization = quantization_of(weights)
    require(quantization, f"its {weights.dtype} weights have no scale")
    assert quantization
    if quantization.per_channel:
        raise Unsupported("tfemu takes one scale for each weight tensor of a recurrent operator")
    require(0 <= quantization.scale < np.inf, f"its weights have the scale {quantization.scale}")
    return np.float32(quantization.scale)


def row_scales(matrices: Sequence[Value]) -> Array:
    """Return the scale of each row of the stacked matrices."""
    return np.concatenate([np.full(matrix.shape[0], weight_scale(matrix)) for matrix in matrices])


def real_weights(builder: Builder, weights: Value) -> Value:
    """Return float or dynamic-range weights as float32."""
    if weights.dtype == np.float32:
        return weights
    codes = builder.cast(signed_weights(builder, weights), np.float32)
    return builder.binary(BinaryOp.MUL, codes, float(weight_scale(weights)))


@dataclass(frozen=True)
class Matrix:
    """Weights for float rows: float32 too, or 8-bit for a dynamic-range product."""

    weights: Value
    bias: Value | None
    asymmetric: bool

    @classmethod
    def of(
        cls, builder: Builder, parts: Sequence[Value], asymmetric: bool, biases: Sequence[Value] = ()
    ) -> "Matrix":
        """Stack matrices of one type, so that one product serves them all."""
        support_types(parts[0], np.float32, np.int8, np.uint8)
        if any(part.tensor and part.tensor.sparsity for part in parts):
            raise Unsupported("tfemu takes no sparse weights in a recurrent operator")
        weights, bias = stack(builder, parts), stack(builder, biases) if biases else None
        if weights.dtype != np.float32:
            scales = row_scales(parts)
            if len(parts) > 1 and parts[0].tensor:
                per_row = Quantization(scales, np.zeros(len(scales), np.int64))
                weights.tensor = replace(
                    parts[0].tensor, shape=weights.shape, data=None, quantization=per_row
                )
        return cls(weights, bias, asymmetric)

    def times(self, builder: Builder, x: Value) -> Value:
        """Multiply every row along the last axis, and add the bias."""
        outputs, depth = self.weights.shape
        rows = builder.reshape(x, [x.size // depth, depth])
        if self.weights.dtype == np.float32:
            bias = bias_vector(builder, rows, self.bias, outputs)
            product = builder.add(FullyConnected(stage=Bounds()), rows, self.weights, bias)
        else:
            product = hybrid_product(builder, quantize_rows(builder, rows, self.asymmetric), self.weights)
            product = builder.binary(BinaryOp.ADD, product, self.bias) if self.bias else product
        return builder.reshape(product, [*x.shape[:-1], outputs])
