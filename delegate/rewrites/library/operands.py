"""The same operator, with its operands or its options in another form."""

from dataclasses import replace

import numpy as np

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.knowledge import data_inputs
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.versions import lowest_version
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire, wire_like
from tfemu.delegate.rewrites.library.joins import spread
from tfemu.parsers.enums import ActivationFunctionType, TensorType
from tfemu.parsers.model import Quantization
from tfemu.parsers.operators import REDUCTIONS, facts_of

_SYMMETRIC = "ADD MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR"
_MIRRORED = {name: name for name in _SYMMETRIC.split()} | {
    "LESS": "GREATER",
    "GREATER": "LESS",
    "LESS_EQUAL": "GREATER_EQUAL",
    "GREATER_EQUAL": "LESS_EQUAL",
}
_WITH_AXES = f"TRANSPOSE ARG_MAX ARG_MIN CUMSUM REVERSE_V2 {REDUCTIONS}"
_MOST_SPREAD_BYTES = 4 << 20


@rewrite()
def lower_version(b: PatchBuilder, op: Op) -> list[Wire]:
    """Store the lowest version that covers its types and options."""
    version = found(lowest_version(op))
    require(version < op.operator.version)
    outputs = tuple(wire_like(wire, wire.shape) for wire in op.outputs)
    b.add(replace(op, operator=replace(op.operator, version=version), outputs=outputs, is_unread=False))
    return list(outputs)


@rewrite(f"{_WITH_AXES} {families.PADS} TILE")
def plain_parameters(b: PatchBuilder, op: Op) -> Wire:
    """Store its parameters as int32, with axes counted from the front."""
    x, parameter = op.inputs[:2]
    values = b.value(parameter)
    plain = values % max(x.rank, 1) if op.name in _WITH_AXES.split() else values
    require(parameter.type != TensorType.INT32 or (plain != values).any())
    return b.again(op, [x, b.ints(plain), *op.inputs[2:]], op.out.shape)


@rewrite(" ".join(_MIRRORED))
def swap_operands(b: PatchBuilder, op: Op) -> Wire:
    """Swap its operands."""
    x, y = op.inputs
    require(x is not y)
    if _MIRRORED[op.name] == op.name:
        return b.again(op, [y, x], op.out.shape)
    return b.emit(_MIRRORED[op.name], [y, x], wire_like(op.out, op.out.shape))


@rewrite(f"{families.BROADCASTING} SELECT CONCATENATION BATCH_MATMUL")
def copy_repeated_operand(b: PatchBuilder, op: Op) -> Wire:
    """Read a copy where it reads the same tensor again."""
    require(len(set(op.inputs)) < len(op.inputs))
    inputs = [b.copy(x) if x in op.inputs[:at] and not x.is_constant else x for at, x in enumerate(op.inputs)]
    return b.again(op, inputs, op.out.shape)


@rewrite()
def copy_output(b: PatchBuilder, op: Op) -> None:
    """Give the model's output an operator of its own, apart from the tensor that others read."""
    require(len(op.outputs) == 1 and op.out.is_output and op.out.readers and not op.has_effect)
    require(op.name != "RESHAPE" and op.out.is_plain and not op.intermediates)
    result = b.again(op, op.operands, op.out.shape)
    b.replace(op, b.copy(result))
    for reader in op.out.readers:
        require(len(reader.outputs) == 1 and not reader.has_effect and not reader.out.is_ragged)
        if not b.is_replaced(reader):
            b.replace(reader, b.again(reader, reader.reading({op.out: result}).operands, reader.out.shape))


@rewrite(families.BROADCASTING)
def spread_constants(b: PatchBuilder, op: Op) -> Wire:
    """Store its constant in the shape of its result."""
    require(any(x.is_constant and x.shape != op.out.shape for x in op.inputs) and families.is_elementwise(op))
    require(not op.out.is_open, OPEN_SIZE)
    require(op.out.nbytes <= _MOST_SPREAD_BYTES, "the constant would be too large")
    inputs = [
        b.constant(np.broadcast_to(b.value(x), op.out.shape), x) if x.is_constant else x for x in op.inputs
    ]
    return b.again(op, inputs, op.out.shape)


@rewrite(families.BROADCASTING)
def spread_operands(b: PatchBuilder, op: Op) -> Wire:
    """Repeat its smaller operand with TILE, so that it need not broadcast."""
    require(any(not x.is_constant and x.shape != op.out.shape for x in op.inputs))
    return b.again(op, [x if x.is_constant else spread(b, x, op.out.shape) for x in op.inputs], op.out.shape)


@rewrite("SELECT SELECT_V2")
def other_select(b: PatchBuilder, op: Op) -> Wire:
    """Exchange SELECT and SELECT_V2, which agree when no operand is broadcast."""
    require(all(x.shape == op.out.shape for x in op.inputs))
    return b.emit(
        "SELECT" if op.name == "SELECT_V2" else "SELECT_V2", op.inputs, wire_like(op.out, op.out.shape)
    )


@rewrite(
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV ADD SUB MUL DIV AVERAGE_POOL_2D MAX_POOL_2D"
)
def separate_activation(b: PatchBuilder, op: Op) -> Wire:
    """Apply its activation in an operator of its own."""
    activation = ActivationFunctionType(op.option("fused_activation_function")).name
    require(activation.startswith("RELU") and (op.out.is_float or op.out.quantization))
    return emitting.apply(b, activation, b.again(op, op.operands, op.out.shape, fused_activation_function=0))


@rewrite("FULLY_CONNECTED DEPTHWISE_CONV_2D TRANSPOSE_CONV")
def add_zero_bias(b: PatchBuilder, op: Op) -> Wire:
    """Give it a bias of zeros."""
    position = found(facts_of(op.name).bias)
    require(op.operand(position) is None)
    return b.again(op, [*op.operands[:position], zero_bias(op)], op.out.shape)


def zero_bias(op: Op) -> Wire:
    x, weights = data_inputs(op)[0], op.inputs[1]
    zeros = np.zeros(op.out.shape[-1])
    if x.is_float:
        return constant_wire(zeros, TensorType.FLOAT32)
    scales = found(weights.quantization).scales * found(x.quantization).scales[0]
    is_wide = x.type == TensorType.INT16 and op.option("quantized_bias_type") != TensorType.INT32
    require(
        x.type != TensorType.INT16 or op.name != "FULLY_CONNECTED"
    )  # Its bias's type picks the accumulator.
    parameters = Quantization(scales, np.zeros(len(scales), np.int64))
    return constant_wire(zeros, TensorType.INT64 if is_wide else TensorType.INT32, parameters)


@rewrite("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")
def separate_bias(b: PatchBuilder, op: Op) -> Wire:
    """Add its bias in an operator of its own."""
    position = found(facts_of(op.name).bias)
    bias = found(op.operand(position))
    require(
        all(wire.is_float for wire in (op.out, op.inputs[1])),
        "a quantised sum would be rounded before its bias",
    )
    require(not bias.is_constant or op.name == "TRANSPOSE_CONV")
    rest = [] if op.name == "TRANSPOSE_CONV" else [zero_bias(op)]
    sums = b.again(op, [*op.operands[:position], *rest], op.out.shape, fused_activation_function=0)
    return emitting.add(b, sums, bias, op.option("fused_activation_function"))
