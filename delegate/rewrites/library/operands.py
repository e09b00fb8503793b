"""The same operator, with its operands or its options in another form."""

from dataclasses import replace

import numpy as np

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.knowledge import data_inputs
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.versions import lowest_version
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire, wire_like
from tfemu.delegate.rewrites.library.joins import MOST_NEW_CONSTANT_BYTES, spread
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
# POW multiplies where its exponent is one whole number, and so rounds differently once that is spread.
_SPREADABLE = families.BROADCASTING.replace("POW ", "")
_COMPARABLE = (TensorType.FLOAT32, TensorType.INT8, TensorType.UINT8, TensorType.INT16, TensorType.INT32)


@rewrite()
def lower_version(b: PatchBuilder, op: Op) -> list[Wire]:
    """Store the lowest version that covers its types and options."""
    version = found(lowest_version(op))
    require(version < op.operator.version)
    return b.twin(replace(op, operator=replace(op.operator, version=version)))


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


def _opaque_copy(b: PatchBuilder, x: Wire) -> Wire:
    """Delegates take out a RESHAPE or a product with 1 that changes nothing, but not a MAXIMUM."""
    if x.type == TensorType.BOOL:
        return b.emit("LOGICAL_OR", [x, b.constant(False, x)], wire_like(x, x.shape))
    require(x.is_plain and x.type in _COMPARABLE)
    # TFLite gives the second operand where they do not compare, so this order keeps a NaN.
    return (
        emitting.apply(b, "MAXIMUM", b.constant(-np.inf, x), x)
        if x.is_float
        else emitting.apply(b, "MAXIMUM", x, np.iinfo(x.dtype).min)
    )


@rewrite(f"{families.BROADCASTING} SELECT CONCATENATION PACK BATCH_MATMUL")
def copy_repeated_operand(b: PatchBuilder, op: Op) -> Wire:
    """Read a copy where it reads the same tensor again."""
    repeats = [x in op.inputs[:at] and not x.is_constant for at, x in enumerate(op.inputs)]
    require(any(repeats))
    inputs = [_opaque_copy(b, x) if again else x for x, again in zip(op.inputs, repeats, strict=True)]
    return b.again(op, inputs, op.out.shape)


@rewrite()
def copy_shared_constants(b: PatchBuilder, op: Op) -> list[Wire]:
    """Give it constants of its own, in place of those that other operators read too."""
    shared = [x for x in op.inputs if x.is_constant and len(x.readers) > 1 and not x.block_parameters]
    require(shared and not op.has_effect)
    return b.twin(op.reading({x: Wire(x.tensor, x.shape, is_static=True) for x in shared}))


@rewrite("ADD MUL PAD PADV2 CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV BATCH_MATMUL")
def keep_apart(b: PatchBuilder, op: Op) -> Wire:
    """Pass its result through a MAXIMUM that changes nothing, so that it is not merged with its reader."""
    require(op.out.is_float and op.out.readers)
    return _opaque_copy(b, b.again(op, op.operands, op.out.shape))


@rewrite("SUB")
def constant_last(b: PatchBuilder, op: Op) -> Wire:
    """Add the constant to the negated input."""
    constant, x = op.inputs
    require(constant.is_constant and x.type in (TensorType.FLOAT32, TensorType.INT32))
    return emitting.add(b, emitting.apply(b, "MUL", x, -1), constant, op.option("fused_activation_function"))


@rewrite(_SPREADABLE)
def spread_constants(b: PatchBuilder, op: Op) -> Wire:
    """Store its constant in the shape of its result."""
    require(any(x.is_constant and x.shape != op.out.shape for x in op.inputs) and families.is_elementwise(op))
    require(not op.out.is_open, OPEN_SIZE)
    require(op.out.nbytes <= MOST_NEW_CONSTANT_BYTES, "the constant would be too large")
    inputs = [
        b.constant(np.broadcast_to(b.value(x), op.out.shape), x) if x.is_constant else x for x in op.inputs
    ]
    return b.again(op, inputs, op.out.shape)


@rewrite(_SPREADABLE)
def spread_operands(b: PatchBuilder, op: Op) -> Wire:
    """Repeat its smaller operand with TILE, so that it need not broadcast."""
    require(
        any(not x.is_constant and x.shape != op.out.shape for x in op.inputs) and families.is_elementwise(op)
    )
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


@rewrite("CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")
def widen_bias(b: PatchBuilder, op: Op) -> Wire:
    """Store the bias of its int16 sums as int64."""
    position = found(facts_of(op.name).bias)
    bias = found(op.operand(position))
    require(op.out.type == TensorType.INT16 and bias.type == TensorType.INT32)
    b.rounds(2, even_in_int16=True)  # TFLite rescales an int64 sum with a 16-bit multiplier.
    wide = constant_wire(b.value(bias), TensorType.INT64, bias.quantization)
    return b.again(op, [*op.operands[:position], wide], op.out.shape, quantized_bias_type=0)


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
