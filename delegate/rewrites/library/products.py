"""Matrix products, in the forms that delegates take."""

from dataclasses import replace

from tfemu.delegate.rewrites.core import emitting
from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import require, rewrite
from tfemu.delegate.rewrites.core.sizes import with_rank
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.delegate.rewrites.library.joins import spread
from tfemu.delegate.rewrites.library.operands import zero_bias
from tfemu.parsers.enums import Padding, TensorType
from tfemu.parsers.options import BatchMatMulOptions, Conv2DOptions, FullyConnectedOptions


def _swapped(b: PatchBuilder, x: Wire) -> Wire:
    return emitting.transpose(b, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _require_one_type(b: PatchBuilder, op: Op) -> None:
    """Kernels with float inputs and integer weights each quantise those inputs in their own way."""
    x, weights = op.inputs[:2]
    require(x.type == op.out.type and x.is_float == weights.is_float, "it quantises its input as it runs")
    if not x.is_float:
        b.rounds()  # Each kernel works out its multiplier in its own precision.


@rewrite("BATCH_MATMUL")
def transpose_operands_first(b: PatchBuilder, op: Op) -> Wire:
    """Transpose its operands with TRANSPOSE, in place of its options."""
    flags = op.option("adj_x"), op.option("adj_y")
    require(any(flags))
    inputs = [_swapped(b, x) if flag else x for x, flag in zip(op.inputs, flags, strict=True)]
    return b.again(op, inputs, op.out.shape, adj_x=False, adj_y=False)


@rewrite("BATCH_MATMUL")
def constant_operand_second(b: PatchBuilder, op: Op) -> Wire:
    """Multiply the transposed operands in the other order, so that the constant comes second."""
    x, y = op.inputs
    require(x.is_constant and not y.is_constant and x.type == y.type)
    inputs = [y if op.option("adj_y") else _swapped(b, y), x if op.option("adj_x") else _swapped(b, x)]
    shape = (*op.out.shape[:-2], op.out.shape[-1], op.out.shape[-2])
    return _swapped(b, b.again(op, inputs, shape, BatchMatMulOptions()))


@rewrite("BATCH_MATMUL")
def product_as_fully_connected(b: PatchBuilder, op: Op) -> Wire:
    """Use FULLY_CONNECTED, since its second operand is one constant matrix."""
    x, matrix = op.inputs
    require(matrix.is_constant and matrix.size == matrix.shape[-1] * matrix.shape[-2])
    require(x.is_float or (x.type == TensorType.INT8 and matrix.scaling and matrix.scaling[1] == 0))
    _require_one_type(b, op)
    matrix = b.reshape(matrix, matrix.shape[-2:])
    rows = _swapped(b, x) if op.option("adj_x") else x
    inputs = [rows, matrix if op.option("adj_y") else _swapped(b, matrix), None]
    out = wire_like(op.out, (*rows.shape[:-1], op.out.shape[-1]))
    return b.reshape(
        b.emit("FULLY_CONNECTED", inputs, out, FullyConnectedOptions(keep_num_dims=True)), op.out.shape
    )


@rewrite("BATCH_MATMUL")
def spread_batches(b: PatchBuilder, op: Op) -> Wire:
    """Repeat its operands with TILE until their batch axes are equal."""
    batch = op.out.shape[:-2]
    require(any(x.shape[:-2] != batch for x in op.inputs))
    return b.again(op, [spread(b, x, (*batch, *x.shape[-2:])) for x in op.inputs], op.out.shape)


@rewrite("FULLY_CONNECTED")
def flatten_rows_first(b: PatchBuilder, op: Op) -> Wire:
    """Reshape its input to a matrix first, and its result afterwards."""
    x, (units, depth) = op.inputs[0], op.inputs[1].shape
    require(x.rank != 2 or x.shape[1] != depth or op.option("keep_num_dims"))
    rows = b.reshape(x, (x.size // depth, depth))
    return b.reshape(
        b.again(op, [rows, *op.operands[1:]], (rows.shape[0], units), keep_num_dims=False), op.out.shape
    )


@rewrite("FULLY_CONNECTED")
def fully_connected_as_convolution(b: PatchBuilder, op: Op) -> Wire:
    """Use a CONV_2D with a kernel of one pixel."""
    x, weights = op.inputs[:2]
    tensor, (units, depth) = weights.tensor, weights.shape
    require(
        weights.is_constant
        and not (tensor.sparsity or tensor.block_quantization or op.option("weights_format"))
    )
    require(weights.type in (TensorType.FLOAT32, TensorType.INT8, TensorType.UINT8))
    require(
        weights.type != TensorType.INT8
        or not (weights.quantization and weights.quantization.zero_points.any())
    )
    _require_one_type(b, op)
    if x.type == TensorType.INT16:
        b.rounds(2, even_in_int16=True)  # TFLite rescales an int64 sum with a 16-bit multiplier.
    shape = (units, 1, 1, depth)
    kernel = Wire(replace(tensor, shape=shape, shape_signature=None), shape, is_static=True)
    pixels = b.reshape(x, with_rank((x.size // depth, depth), 4))
    options = Conv2DOptions(Padding.VALID, 1, 1, op.option("fused_activation_function"))
    out = wire_like(op.out, (*pixels.shape[:3], units))
    return b.reshape(
        b.emit("CONV_2D", [pixels, kernel, op.operand(2) or zero_bias(op)], out, options), op.out.shape
    )
