"""Float operators between the quantised parts of a model, and the conversions round them."""

import numpy as np

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.knowledge import data_inputs
from tfemu.delegate.rewrites.core.rewrite import Declined, found, require, rewrite
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire, new_wire, one_scale, wire_like
from tfemu.parsers.enums import TensorType
from tfemu.parsers.options import AddOptions, SubOptions

INT8, UINT8, INT16 = TensorType.INT8, TensorType.UINT8, TensorType.INT16
_INT16_MAX = 32767
# The types for which TFLite has an integer kernel that takes any scales.
_INTEGER_KERNELS = {
    name: types
    for names, types in (
        ("ADD SUB MUL SQUARE NEG RELU LEAKY_RELU MEAN", (INT8, UINT8, INT16)),
        ("ABS EXP RSQRT SUM", (INT8, INT16)),
        ("RELU6 HARD_SWISH GELU", (INT8, UINT8)),
        ("ELU SQUARED_DIFFERENCE", (INT8,)),
    )
    for name in names.split()
}
_RISING = f"{families.MOVING_ONE_TENSOR} MAX_POOL_2D REDUCE_MAX REDUCE_MIN"


def _is_quantized(wire: Wire) -> bool:
    return wire.type in (INT8, UINT8, INT16) and wire.is_plain and bool(wire.scaling and wire.scaling[0] > 0)


def _codes_behind(b: PatchBuilder, wire: Wire) -> Wire:
    """Return the quantised tensor of which this is the float copy."""
    codes = found(b.through(wire, "DEQUANTIZE")).inputs[0]
    require(_is_quantized(codes))
    return codes


def _with_data(op: Op, data: Wire) -> list[Wire]:
    return [data if x is data_inputs(op)[0] else x for x in op.inputs]


def _moves_codes(op: Op) -> bool:
    """Rounding keeps the order of values, so it commutes with moving them and with picking the largest."""
    is_plain = op.name in _RISING.split() and not op.option("fused_activation_function")
    return is_plain and data_inputs(op)[0].is_float


@rewrite("QUANTIZE")
def cancel_conversions(b: PatchBuilder, op: Op) -> Wire:
    """Go from one scale to the other without floats in between."""
    codes = _codes_behind(b, op.inputs[0])
    require(_is_quantized(op.out))
    if codes.is_coded_like(op.out):
        return codes
    require((codes.type, op.out.type) != (INT16, UINT8))
    b.rounds()
    return emitting.quantize(b, codes, op.out)


@rewrite("QUANTIZE", repeats=True)
def quantize_earlier(b: PatchBuilder, op: Op) -> Wire:
    """Quantise before the operator that only moves the data."""
    require(op.inputs[0].is_float and _is_quantized(op.out))
    mover = found(b.through(op.inputs[0], f"{_RISING} PAD CONCATENATION"))
    require(not mover.option("fused_activation_function") and data_inputs(mover)[0].is_float)
    require(mover.name != "GATHER_ND" or op.out.type != INT16)
    codes = {x: emitting.quantize(b, x, op.out) for x in dict.fromkeys(data_inputs(mover))}
    if mover.name == "EMBEDDING_LOOKUP":
        b.assume(mover.inputs[0], 0, mover.inputs[1].shape[0] - 1)
        return emitting.gather(b, codes[mover.inputs[1]], mover.inputs[0])
    require(mover.name not in ("TILE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH") or op.out.type != INT16)
    return b.again(mover, [codes.get(x, x) for x in mover.inputs], wire_like(op.out, op.out.shape))


@rewrite(_RISING, repeats=True)
def dequantize_later(b: PatchBuilder, op: Op) -> Wire:
    """Move the quantised data, and dequantise afterwards."""
    require(_moves_codes(op) and op.name != "EMBEDDING_LOOKUP")
    codes = _codes_behind(b, data_inputs(op)[0])
    require(op.name not in ("TILE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH") or codes.type != INT16)
    return emitting.dequantize(b, b.again(op, _with_data(op, codes), wire_like(codes, op.out.shape)))


@rewrite("QUANTIZE")
def integer_operator(b: PatchBuilder, op: Op) -> Wire:
    """Compute the float operator before it on the quantised tensors."""
    require(op.inputs[0].is_float and _is_quantized(op.out))
    inner = found(b.through(op.inputs[0], " ".join(_INTEGER_KERNELS)))
    require(
        op.out.type in _INTEGER_KERNELS[inner.name],
        f"{inner.name} has no kernel for {op.out.tensor.type_name}",
    )
    codes = [x if x.is_constant else _codes_behind(b, x) for x in data_inputs(inner)]
    require(
        all(x.type == op.out.type or x.is_constant for x in codes), "its inputs and output differ in type"
    )
    b.rounds()
    codes = [_quantized_constant(b, x, op.out.type) if x.is_float else x for x in codes]
    return _on_codes(b, inner, codes, wire_like(op.out, op.out.shape))


def _quantized_constant(b: PatchBuilder, x: Wire, type: TensorType) -> Wire:
    """One number can be held without loss: it becomes the scale."""
    values = b.value(x)
    size = float(np.abs(values).max())
    require(
        np.isfinite(size) and np.isin(np.abs(values), (0, size)).all(),
        "its constant would have to be rounded",
    )
    zero_point = 128 if type == UINT8 else 0
    return constant_wire(np.sign(values) * 64 + zero_point, type, one_scale(size / 64 or 1, zero_point))


def _on_codes(b: PatchBuilder, op: Op, codes: list[Wire], out: Wire) -> Wire:
    if op.name == "SQUARE":
        return b.emit("MUL", codes * 2, out)
    if op.name == "NEG":
        minus_one = constant_wire(np.array(-1, np.float32), TensorType.FLOAT32)
        return b.emit("MUL", [*codes, _quantized_constant(b, minus_one, out.type)], out)
    if op.name in ("ADD", "SUB"):
        kind = AddOptions if op.name == "ADD" else SubOptions
        return b.emit(op.name, codes, out, kind(op.option("fused_activation_function"), out.type != INT16))
    return b.again(op, [*codes, *op.inputs[len(codes) :]], out)


@rewrite("SQUARE MUL ADD SUB NEG ABS")
def compute_in_int16(b: PatchBuilder, op: Op) -> Wire:
    """Compute it in int16 from its 8-bit inputs, and dequantise afterwards."""
    require(op.out.is_float and not op.option("fused_activation_function"))
    require(not all(x.is_constant for x in op.inputs))
    wide: dict[Wire, Wire] = {}
    reach = []
    for x in op.inputs:
        if x.is_constant:
            wide[x] = _quantized_constant(b, x, INT16)
            reach.append(float(np.abs(b.value(x)).max()))
            continue
        codes = _codes_behind(b, x)
        # Only from 8 bits is the new rounding far finer than that which the values have already had.
        require(codes.type == INT8, "its input is not int8, so int16 would be too coarse for its result")
        scale, zero_point = found(codes.scaling)
        wide[x] = wide.get(x) or b.emit("QUANTIZE", [codes], new_wire(x.shape, INT16, one_scale(scale / 128)))
        reach.append(scale * max(127 - zero_point, zero_point + 128))
    largest = {"SQUARE": reach[0] ** 2, "MUL": reach[0] * reach[-1]}.get(op.name, sum(reach))
    require(largest > 0)
    b.rounds()
    out = new_wire(op.out.shape, INT16, one_scale(largest / _INT16_MAX))
    return emitting.dequantize(b, _on_codes(b, op, [wide[x] for x in op.inputs], out))


@rewrite(
    "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU ABS ELU EXP GELU HARD_SWISH LEAKY_RELU "
    "LOGISTIC RELU RELU6 RELU_N1_TO_1 TANH SOFTMAX AVERAGE_POOL_2D MEAN SUM"
)
def compute_in_float(b: PatchBuilder, op: Op) -> Wire:
    """Dequantise its inputs, compute in float32, and quantise the result."""
    data = data_inputs(op)
    if not all(_is_quantized(wire) and wire.type != INT16 for wire in (*data, op.out)):
        raise Declined
    b.rounds()
    reals = {x: _real_values(b, x) for x in dict.fromkeys(data)}
    result = b.again(op, [reals.get(x, x) for x in op.inputs], new_wire(op.out.shape, TensorType.FLOAT32))
    return emitting.quantize(b, result, op.out)


def _real_values(b: PatchBuilder, x: Wire) -> Wire:
    if not x.is_constant:
        return emitting.dequantize(b, x)
    scale, zero_point = found(x.scaling)
    return constant_wire((b.value(x).astype(np.int32) - zero_point) * scale, TensorType.FLOAT32)
