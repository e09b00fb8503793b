"""How Arm NN 20.08 computes: with CpuRef's formulas, and with faults of its own."""

from dataclasses import replace
from functools import partial

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.graph import Value
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.common.tables import c_function
from tfemu.delegate.lowering.movement.reordering import lower_pad
from tfemu.delegate.lowering.special.detection import detect
from tfemu.delegate.targets.armnn import lowerings
from tfemu.delegate.targets.armnn.arithmetic import FLOAT_LOWERINGS, TABLES, cpu_ref_formulas, tabulated
from tfemu.parsers.enums import Padding
from tfemu.parsers.options import Conv2DOptions, ResizeNearestNeighborOptions, TransposeConvOptions

_LOSES_BOXES = "as in Arm NN 20.08, a suppressed box still suppresses others, so detections are lost"
_PADS_WITH_ZERO = "as in Arm NN 20.08, a quantised PAD is filled with the code 0, not with the zero point"

_FLOAT_LOWERINGS = FLOAT_LOWERINGS | {
    "RESIZE_BILINEAR": partial(lowerings.resize_bilinear, has_half_pixel=False)
}
# It is packaged for the Debian release that tfemu was measured on, and uses that C library.
_TABLES = TABLES | {"TANH": tabulated(lambda x: c_function("tanhf")(x))}


def _lower_pad_with_code_zero(
    builder: Builder, x: Value, paddings: Value, fill: Value | None = None
) -> Value:
    return lower_pad(builder, x, paddings, fill or builder.constant(0, x.dtype))


def _is_odd(operation: Operation) -> bool:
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


def _refine(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if _is_odd(operation):
        return None
    if operation.name == "TFLite_Detection_PostProcess":
        return replace(arithmetic, lowering=partial(detect, cascades=True), caution=_LOSES_BOXES)
    # A PAD before a CONV_2D is folded into it, and so comes out right.
    if operation.name == "PAD" and operation.has_output_offset and operation.readers != {"CONV_2D"}:
        return replace(arithmetic, lowering=_lower_pad_with_code_zero, caution=_PADS_WITH_ZERO)
    return cpu_ref_formulas(arithmetic, operation, _FLOAT_LOWERINGS, _TABLES)


ARMNN_20_08 = Arithmetic("armnn-20.08", "tested against CpuRef in Debian's Arm NN 20.08", _refine)
