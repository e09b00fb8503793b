"""Integer arithmetic in simpler types and operators, where the range of its values is proved."""

import numpy as np

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.knowledge import Bounds, bounds_of, data_inputs
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.wires import Op, Wire, new_wire, wire_like
from tfemu.parsers.enums import TensorType
from tfemu.parsers.operators import COMPARISONS

_INT32 = np.iinfo(np.int32)
_NARROWABLE = (
    f"ADD SUB MUL NEG MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD {COMPARISONS} SELECT SELECT_V2 SUM REDUCE_MAX "
    f"REDUCE_MIN RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE {families.SLICES} TILE PACK CONCATENATION GATHER "
    "GATHER_ND CAST ARG_MAX ARG_MIN"
)


def _fits_int32(known: Bounds | None) -> bool:
    return known is not None and _INT32.min <= known[0] and known[1] <= _INT32.max


@rewrite(_NARROWABLE)
def narrow_int64(b: PatchBuilder, op: Op) -> Wire:
    """Compute in int32, which holds all its values."""
    wide = [wire for wire in (*data_inputs(op), op.out) if wire.type == TensorType.INT64]
    require(wide and not (op.name == "CAST" and op.out in wide))
    require(all(_fits_int32(bounds_of(wire)) for wire in wide), "its values are not proved to fit int32")
    inputs = [emitting.cast(b, x, TensorType.INT32) if x in wide else x for x in op.inputs]
    if op.name == "CAST":
        require(op.inputs[0].writer and op.inputs[0].writer.name == "CAST")
        return (
            b.emit("CAST", inputs, wire_like(op.out, op.out.shape))
            if op.out.type != TensorType.INT32
            else inputs[0]
        )
    if op.out not in wide:
        return b.again(op, inputs, op.out.shape)
    options = {"output_type": TensorType.INT32} if op.name.startswith("ARG_") else {}
    result = b.again(op, inputs, new_wire(op.out.shape, TensorType.INT32), **options)
    result.bounds = op.out.bounds
    return emitting.cast(b, result, TensorType.INT64)


def _divisor(op: Op) -> int:
    x, y = op.inputs
    require(x.type == TensorType.INT32)
    low, high = found(bounds_of(y))
    require(0 < low == high and x.shape == op.out.shape, "its divisor is not one positive constant")
    return low


@rewrite("FLOOR_DIV")
def floor_div_as_shift(b: PatchBuilder, op: Op) -> Wire:
    """Use RIGHT_SHIFT, since the divisor is a power of two."""
    divisor = _divisor(op)
    require(divisor.bit_count() == 1)
    return emitting.apply(b, "RIGHT_SHIFT", op.inputs[0], divisor.bit_length() - 1)


@rewrite("FLOOR_DIV")
def floor_div_as_div(b: PatchBuilder, op: Op) -> Wire:
    """Use DIV, on a dividend that is proved or made not to be negative."""
    x, divisor = op.inputs[0], _divisor(op)
    low, high = found(bounds_of(x))
    if low >= 0:
        return emitting.apply(b, "DIV", x, divisor)
    turns = -(low // divisor)
    require(
        _fits_int32((turns * divisor, max(high, 0) + turns * divisor)),
        "its dividend has no proved lower bound",
    )
    quotient = emitting.apply(b, "DIV", emitting.apply(b, "ADD", x, turns * divisor), divisor)
    return emitting.apply(b, "SUB", quotient, turns)


@rewrite("FLOOR_DIV")
def correct_truncated_quotient(b: PatchBuilder, op: Op) -> Wire:
    """Use DIV, and subtract 1 where the remainder and the divisor differ in sign."""
    x, divisor = op.inputs
    require(x.type == TensorType.INT32 and x.shape == op.out.shape)

    def sign(values: Wire) -> Wire:
        if values.is_constant:
            return b.constant(np.sign(b.value(values)), values)
        return emitting.apply(b, "MINIMUM", emitting.apply(b, "MAXIMUM", values, -1), 1)

    quotient = emitting.apply(b, "DIV", x, divisor)
    remainder = emitting.apply(b, "SUB", x, emitting.apply(b, "MUL", quotient, divisor))
    agreement = emitting.apply(b, "MUL", sign(remainder), sign(divisor))
    return emitting.apply(b, "ADD", quotient, emitting.apply(b, "MINIMUM", agreement, 0))


@rewrite("FLOOR_MOD")
def remainder_from_quotient(b: PatchBuilder, op: Op) -> Wire:
    """Subtract the multiple of the divisor that FLOOR_DIV finds."""
    x, divisor = op.inputs[0], _divisor(op)
    require(found(bounds_of(x))[0] - divisor >= _INT32.min, "its dividend has no proved lower bound")
    multiple = emitting.apply(b, "MUL", emitting.apply(b, "FLOOR_DIV", x, divisor), divisor)
    return emitting.apply(b, "SUB", x, multiple)


@rewrite("CAST")
def cast_as_comparison(b: PatchBuilder, op: Op) -> Wire:
    """Compare with zero."""
    x = op.inputs[0]
    require(
        op.out.type == TensorType.BOOL and x.type in (TensorType.FLOAT32, TensorType.INT32, TensorType.INT64)
    )
    return b.emit("NOT_EQUAL", [x, b.constant(0, x)], wire_like(op.out, op.out.shape))


@rewrite("CAST")
def cast_as_selection(b: PatchBuilder, op: Op) -> Wire:
    """Select between 1 and 0."""
    x, out = op.inputs[0], op.out
    require(x.type == TensorType.BOOL and out.type in (TensorType.FLOAT32, TensorType.INT32))
    return b.emit("SELECT_V2", [x, b.constant(1, out), b.constant(0, out)], wire_like(out, out.shape))
