"""Lowerings that compute as Arm NN does, its faults included. `arithmetic` says which release has which."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.conversion import lower_dequantize
from tfemu.delegate.lowering.half import fix_order_of_sums, lower_with
from tfemu.delegate.lowering.movement import lower_pad
from tfemu.delegate.lowering.quantized import CODES, affine
from tfemu.delegate.lowering.registry import Lowered, lowerings
from tfemu.delegate.lowering.resize import blend, float_taps, output_size
from tfemu.delegate.lowering.tables import look_up, real_values
from tfemu.delegate.quantization import round_half_away
from tfemu.delegate.targets import on_reals
from tfemu.parsers.enums import ActivationFunctionType, TensorType
from tfemu.parsers.model import Array, Quantization
from tfemu.parsers.operators import facts_of
from tfemu.parsers.options import ResizeBilinearOptions, SoftmaxOptions, TransposeConvOptions


def _as_tflite(graph: Builder, *operands: Value | None) -> Lowered:
    return lowerings()[graph.operator.name].function(graph, *operands)


def quantized(graph: Builder, *operands: Value | None, lower: Callable[..., Lowered] | None) -> Value:
    result = on_reals.lower_on_reals(graph, *operands, lower=lower)
    # A sum in another order would flip the odd code, and the layers after it would amplify that.
    fix_order_of_sums(graph, channels_first=graph.operator.name != "TRANSPOSE_CONV")
    if not _has_fused_tanh(graph) or result.dtype == np.float32:
        return _apply_fused_tanh(graph, result)
    result.tensor = graph.output
    return on_reals.quantize(graph, _apply_fused_tanh(graph, lower_dequantize(graph, result)))


def with_fused_tanh(graph: Builder, *operands: Value | None) -> Value:
    return _apply_fused_tanh(graph, on_reals.only(_as_tflite(graph, *operands)))


def _has_fused_tanh(graph: Builder) -> bool:
    activation = getattr(graph.operator.options, "fused_activation_function", None)
    return activation == ActivationFunctionType.TANH and graph.operator.name != "TRANSPOSE_CONV"


def _apply_fused_tanh(graph: Builder, x: Value) -> Value:
    """TFLite ignores this activation. Arm NN makes a layer of it."""
    return graph.unary(UnaryOp.TANH, x) if _has_fused_tanh(graph) and x.dtype == np.float32 else x


def resize_bilinear(graph: Builder, x: Value, size: Value, *, has_half_pixel: bool = True) -> Value:
    """Blend along the width, then along the height."""
    support_types(x, np.float32)
    options = graph.options(ResizeBilinearOptions)
    options = options._replace(half_pixel_centers=options.half_pixel_centers and has_half_pixel)
    height, width = output_size(graph, x, size)
    for axis, extent in ((2, width), (1, height)):
        taps = float_taps(x.shape[axis], extent, options)
        # Before the first pixel, the weight counts from the one that would precede it.
        x = blend(graph, x, axis, replace(taps, weight=taps.weight - np.floor(np.minimum(taps.weight, 0))))
    return x


def softmax(graph: Builder, x: Value) -> Value:
    """Spelled out, so that its sum can be put in order."""
    last = (normalize_axis(-1, x.rank),)
    shifted = graph.binary(BinaryOp.SUB, x, graph.add(Reduce(ReduceOp.MAX, last, x.dtype), x))
    exponents = graph.binary(BinaryOp.MUL, shifted, graph.options(SoftmaxOptions).beta)
    # Through double precision, they round as the C library's do.
    terms = graph.cast(graph.unary(UnaryOp.EXP, graph.cast(exponents, np.float64)), x.dtype)
    return graph.binary(BinaryOp.DIV, terms, graph.add(Reduce(ReduceOp.SUM, last, x.dtype), terms))


def table(graph: Builder, x: Value, *, function: Callable[[Array], Array]) -> Value:
    """The C library's functions decide the last bit, which int16 codes are fine enough to show."""
    steps = function(real_values(x)) / np.float32(affine(graph.output).scale)
    return look_up(graph, x, round_half_away(np.clip(steps, -(2**17), 2**17)))


def truncating_div(graph: Builder, a: Value, b: Value) -> Value:
    return graph.binary(BinaryOp.DIV, a, b)


def through_float(graph: Builder, *operands: Value | None) -> Value:
    """Compute an int32 operator on float32 copies of its data."""
    positions = facts_of(graph.operator.name).data or range(len(operands))
    reals = [x and (graph.cast(x, np.float32) if at in positions else x) for at, x in enumerate(operands)]
    writes_data = graph.output.type is TensorType.INT32 and not graph.operator.name.startswith("ARG_")
    output = replace(graph.output, type=TensorType.FLOAT32) if writes_data else graph.output
    result = on_reals.only(_as_tflite(replace(graph, outputs=[output]), *reals))
    fix_order_of_sums(graph)
    return graph.cast(result, graph.output.dtype)


def rounding_cast(graph: Builder, x: Value) -> Value:
    """To 8 or 16 bits, a cast is a quantisation with a scale of 1."""
    unit = Quantization(np.ones(1, np.float32), np.zeros(1, np.int64))
    codes = replace(graph, outputs=[replace(graph.output, quantization=unit)])
    return on_reals.quantize(codes, graph.cast(x, np.float32))


def zeros(graph: Builder, *operands: Value | None) -> Value:
    """A result of the right shape and type that is zero throughout."""
    result = on_reals.only(_as_tflite(graph, *operands))
    zero_point = affine(graph.output).zero_point if result.dtype in CODES else 0
    return graph.select(graph.constant(False), result, zero_point)


def only_padding(graph: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    """The copy of the input has a case for each rank up to 4, and does nothing above that."""
    zero_point = affine(x).zero_point if x.dtype in CODES else 0
    value = graph.reshape(fill, ()) if fill else zero_point
    return graph.select(graph.constant(False), lower_pad(graph, x, paddings, fill), value)


def transpose_conv(graph: Builder, *operands: Value | None) -> Lowered:
    """The delegate does not read the fused activation."""
    operators = list(graph.subgraph.operators)
    options = graph.options(TransposeConvOptions)._replace(fused_activation_function=0)
    operators[graph.index] = replace(graph.operator, options=options)
    return _as_tflite(replace(graph, subgraph=replace(graph.subgraph, operators=tuple(operators))), *operands)


def stateless_lstm(graph: Builder, *operands: Value | None) -> Lowered:
    """The delegate passes the state in and never takes it back. Dynamic-range weights become floats."""

    def real(x: Value) -> Value:
        return lower_dequantize(graph, x) if x.dtype in CODES else x

    result = lower_with(graph, _as_tflite, operands, real)
    graph.updates.clear()
    return result
