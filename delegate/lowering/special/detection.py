"""Non-maximum suppression, and the custom operator that ends TensorFlow's SSD detectors."""

from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.detection import DecodeBoxes, NonMaxSuppression, SelectDetections
from tfemu.delegate.layers.elementwise import Dequantize
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.custom_options import option_map
from tfemu.delegate.lowering.common.quantized import affine
from tfemu.delegate.lowering.movement.shape import single_int
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.model import Operator


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def lower_non_max_suppression(
    builder: Builder,
    boxes: Value,
    scores: Value,
    count: Value,
    overlap_threshold: Value,
    score_threshold: Value,
    sigma: Value | None = None,
) -> list[Value]:
    operands = (boxes, scores, overlap_threshold, score_threshold, sigma or builder.constant(0, np.float32))
    for operand in operands:
        support_types(operand, np.float32)
    layer = NonMaxSuppression(single_int(builder, count, "number of boxes"))
    indices, kept_scores, found = builder.add_multiple(layer, *operands)
    return [indices, kept_scores, found] if sigma else [indices, found]


class _DetectionOptions(NamedTuple):
    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0


@lowers("TFLite_Detection_PostProcess")
def lower_detection(builder: Builder, encodings: Value, scores: Value, anchors: Value) -> list[Value]:
    return detect(builder, encodings, scores, anchors, cascades=False)


def detect(
    builder: Builder, encodings: Value, scores: Value, anchors: Value, *, cascades: bool
) -> list[Value]:
    options = _detection_options(builder.operator)
    scales = (options.y_scale, options.x_scale, options.h_scale, options.w_scale)
    boxes = builder.add(DecodeBoxes(scales), _real(builder, encodings), _real(builder, anchors))
    selection = SelectDetections(
        classes=options.num_classes,
        detections=options.max_detections,
        classes_per_detection=options.max_classes_per_detection,
        detections_per_class=options.detections_per_class if options.use_regular_nms else None,
        score_threshold=options.nms_score_threshold,
        overlap_threshold=options.nms_iou_threshold,
        cascades=cascades,
    )
    return builder.add_multiple(selection, boxes, _real(builder, scores))


def _real(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.uint8, np.int8)
    return x if x.dtype == np.float32 else builder.add(Dequantize(*affine(x)), x)


def _detection_options(operator: Operator) -> _DetectionOptions:
    with option_map(operator, "are not a FlexBuffer map of numbers") as entries:
        options = _DetectionOptions._make(_option(entries, name) for name in _DetectionOptions._fields)
    positive = ["num_classes", "max_classes_per_detection", "y_scale", "x_scale", "h_scale", "w_scale"]
    for name in positive + ["detections_per_class"] * options.use_regular_nms:
        require(getattr(options, name) > 0, f"its {name} must be positive, not {getattr(options, name)}")
    require(options.max_detections >= 0, f"its max_detections {options.max_detections} is negative")
    overlap = options.nms_iou_threshold
    require(0 < overlap <= 1, f"its nms_iou_threshold must be above 0 and at most 1, not {overlap}")
    return options


def _option(entries: flexbuffers.Map, name: str) -> float:
    default: float = _DetectionOptions._field_defaults[name]
    try:
        number = entries[name].AsFloat
    except KeyError:
        return default
    return type(default)(np.float32(number))
