"""Arm NN's CpuRef backend, which computes every quantised layer in float32."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.conversion import lower_dequantize
from tfemu.delegate.lowering.half import fix_order_of_sums
from tfemu.delegate.lowering.movement import lower_pad
from tfemu.delegate.lowering.quantized import affine
from tfemu.delegate.lowering.registry import Lowered, lowerings
from tfemu.delegate.lowering.resize import blend, float_taps, output_size
from tfemu.delegate.lowering.tables import c_function, c_logistic, look_up, real_values
from tfemu.delegate.quantization import round_half_away
from tfemu.delegate.targets import on_reals
from tfemu.parsers.enums import ActivationFunctionType, Padding
from tfemu.parsers.model import Array
from tfemu.parsers.options import (
    Conv2DOptions,
    ResizeBilinearOptions,
    ResizeNearestNeighborOptions,
    SoftmaxOptions,
    TransposeConvOptions,
)

_TRUNCATES = "as in Arm NN 23.08, an integer FLOOR_DIV truncates: -7 by 2 gives -3 in place of -4"
_LOSES_BOXES = "as in Arm NN 20.08, a suppressed box still suppresses others, so detections are lost"
_PADS_WITH_ZERO = "as in Arm NN 20.08, a quantised PAD is filled with the code 0, not with the zero point"

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "LOGISTIC": c_logistic,
    "TANH": lambda x: c_function("tanhf")(x),
    "EXP": lambda x: c_function("expf")(x),
}


def _lower_quantized(graph: Builder, *operands: Value | None, lower: Callable[..., Lowered] | None) -> Value:
    result = on_reals.lower_on_reals(graph, *operands, lower=lower)
    # A sum in another order would flip the odd code, and the layers after it would amplify that.
    fix_order_of_sums(graph, channels_first=graph.operator.name != "TRANSPOSE_CONV")
    if not _has_fused_tanh(graph) or result.dtype == np.float32:
        return _apply_fused_tanh(graph, result)
    result.tensor = graph.output
    return on_reals.quantize(graph, _apply_fused_tanh(graph, lower_dequantize(graph, result)))


def _lower_float(graph: Builder, *operands: Value | None) -> Value:
    return _apply_fused_tanh(
        graph, on_reals.only(lowerings()[graph.operator.name].function(graph, *operands))
    )


def _has_fused_tanh(graph: Builder) -> bool:
    return getattr(graph.operator.options, "fused_activation_function", None) == ActivationFunctionType.TANH


def _apply_fused_tanh(graph: Builder, x: Value) -> Value:
    """TFLite ignores this activation. Arm NN makes a layer of it."""
    return graph.unary(UnaryOp.TANH, x) if _has_fused_tanh(graph) and x.dtype == np.float32 else x


def _lower_resize_bilinear(graph: Builder, x: Value, size: Value, *, has_half_pixel: bool) -> Value:
    """Blend along the width, then along the height."""
    support_types(x, np.float32)
    options = graph.options(ResizeBilinearOptions)
    options = options._replace(half_pixel_centers=options.half_pixel_centers and has_half_pixel)
    height, width = output_size(graph, x, size)
    for axis, extent in ((2, width), (1, height)):
        x = blend(graph, x, axis, float_taps(x.shape[axis], extent, options))
    return x


def _lower_softmax(graph: Builder, x: Value) -> Value:
    """Spelled out, so that its sum can be put in order."""
    last = (normalize_axis(-1, x.rank),)
    shifted = graph.binary(BinaryOp.SUB, x, graph.add(Reduce(ReduceOp.MAX, last, x.dtype), x))
    exponents = graph.binary(BinaryOp.MUL, shifted, graph.options(SoftmaxOptions).beta)
    # Through double precision, they round as the C library's do.
    terms = graph.cast(graph.unary(UnaryOp.EXP, graph.cast(exponents, np.float64)), x.dtype)
    return graph.binary(BinaryOp.DIV, terms, graph.add(Reduce(ReduceOp.SUM, last, x.dtype), terms))


def _lower_table(graph: Builder, x: Value) -> Value:
    """The C library's functions decide the last bit, which int16 codes are fine enough to show."""
    steps = _FUNCTIONS[graph.operator.name](real_values(x)) / np.float32(affine(graph.output).scale)
    return look_up(graph, x, round_half_away(np.clip(steps, -(2**17), 2**17)))


def _lower_pad_with_code_zero(graph: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return lower_pad(graph, x, paddings, fill or graph.constant(0, x.dtype))


def _lower_truncating_div(graph: Builder, a: Value, b: Value) -> Value:
    return graph.binary(BinaryOp.DIV, a, b)


_FUSES_ACTIVATIONS = on_reals.names(
    "ADD SUB MUL DIV CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION"
)


def _is_odd_in_20_08(operation: Operation) -> bool:
    """Whether that release is known to give wrong results that are not reproduced."""
    shapes = [x.shape for x in operation.inputs]
    match operation.options:
        case TransposeConvOptions(padding=Padding.SAME, stride_h=down, stride_w=across):
            # The parser takes the padding from the input's size, which is right only for whole strides.
            sizes = [size for shape in shapes[2:3] for size in shape[1:3]]
            return any(size % max(step, 1) for size, step in zip(sizes, (down, across), strict=False))
        case ResizeNearestNeighborOptions() as flags:
            return any(flags)
        case Conv2DOptions():
            # It does not know of groups.
            return len({shape[-1:] for shape in shapes[:2]}) > 1
    return operation.name == "PAD" and operation.changes_scale


def _tailor_20_08(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if _is_odd_in_20_08(operation):
        return None
    if operation.name == "TFLite_Detection_PostProcess":
        return replace(arithmetic, suppression_cascades=True, caution=_LOSES_BOXES)
    # A PAD before a CONV_2D is folded into it, and so comes out right.
    if operation.name == "PAD" and operation.has_output_offset and operation.readers != {"CONV_2D"}:
        return replace(arithmetic, lowering=_lower_pad_with_code_zero, caution=_PADS_WITH_ZERO)
    return _tailor(arithmetic, operation, has_half_pixel=False)


def _tailor_23_08(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    """FLOOR_DIV is a Div and then a Floor, which integers go without."""
    if operation.name != "FLOOR_DIV":
        return _tailor(arithmetic, operation)
    if operation.has(np.int32):
        return replace(arithmetic, lowering=_lower_truncating_div, caution=_TRUNCATES)
    return replace(arithmetic, lowering=on_reals.lower_floor_div) if operation.has(np.float32) else None


def _tailor(arithmetic: Arithmetic, operation: Operation, has_half_pixel: bool = True) -> Arithmetic | None:
    name, resize = operation.name, partial(_lower_resize_bilinear, has_half_pixel=has_half_pixel)
    if on_reals.computes_on_reals(operation):
        own: dict[str, Callable[..., Lowered]] = {"RESIZE_BILINEAR": resize, "SOFTMAX": _lower_softmax}
        lowering = _lower_table if name in _FUNCTIONS else partial(_lower_quantized, lower=own.get(name))
        return replace(arithmetic, lowering=lowering)
    if operation.is_quantized:
        return arithmetic if name in on_reals.MOVES_CODES else None
    if name == "RESIZE_BILINEAR" and operation.has(np.float32):
        return replace(arithmetic, lowering=resize)
    return replace(arithmetic, lowering=_lower_float) if name in _FUSES_ACTIVATIONS else arithmetic


_READ = "CpuRef's formulas, tested against Arm NN 20.08; later changes were read from source, and never run"

ARMNN = Arithmetic("armnn", _READ, _tailor, symmetric_response_window=True)
ARMNN_23_08 = replace(ARMNN, name="armnn-23.08", tailor=_tailor_23_08)
ARMNN_20_08 = replace(
    ARMNN,
    name="armnn-20.08",
    tailor=_tailor_20_08,
    verification="tested against CpuRef in Debian's Arm NN 20.08",
)


def without_model(backend: str) -> Arithmetic:
    """Return the arithmetic of a backend that runs Compute Library, of which there is no model."""
    return replace(ARMNN, name=backend, tailor=lambda arithmetic, operation: None)
