"""The pools that are custom operators: TensorFlow's 3-D ones, and MediaPipe's with indices."""

from itertools import product

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison, UnaryOp
from tfemu.delegate.layers.movement import Pad, Slice
from tfemu.delegate.layers.pooling import AveragePool, MaxPool, Pool
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.combining.pooling import pool_window
from tfemu.delegate.lowering.common.custom_options import mediapipe_options, option_map
from tfemu.delegate.lowering.common.quantized import activate
from tfemu.delegate.lowering.common.window import tap_ranges, volume_windows
from tfemu.delegate.lowering.registry import lowers
from tfemu.errors import Unsupported
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Operator
from tfemu.parsers.options import Pool2DOptions

_MOST_INDICES = 256
# MediaPipe stores an index as a float a little above it, which truncates safely at any precision.
_INDEX_MARGIN = np.float32(0.1)


@lowers("MaxPool3D")
def lower_max_pool_3d(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.int8, np.int16)
    return _pool_volume(builder, MaxPool, x)


@lowers("AveragePool3D")
def lower_average_pool_3d(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.int8, np.int16)
    if x.dtype == np.float32:
        return _pool_volume(builder, AveragePool, x)
    # A mean of means is off by a few ulps. The factor outweighs that, and so sends ties away from zero.
    mean = _pool_volume(builder, AveragePool, builder.cast(x, np.float64))
    return builder.cast(
        builder.unary(UnaryOp.ROUND_AWAY, builder.binary(BinaryOp.MUL, mean, 1 + 2.0**-34)), x.dtype
    )


@lowers("MaxPoolingWithArgmax2D")
def lower_max_pool_with_indices(builder: Builder, x: Value) -> list[Value]:
    """The second output is the row-major position in its window of each first maximum."""
    support_types(x, np.float32)
    options = _indexed_options(builder)
    window = pool_window(options, x)
    peaks = builder.add(MaxPool(window), x)
    framed = builder.add(Pad(((0, 0), *window.padding, (0, 0))), x, builder.constant(-np.inf, x.dtype))
    taps = product(tap_ranges(window, 0, x.shape[1]), tap_ranges(window, 1, x.shape[2]))
    indices = builder.constant(_INDEX_MARGIN)
    for position, (rows, columns) in reversed(list(enumerate(taps))):
        tap = builder.add(Slice((range(x.shape[0]), rows, columns, range(x.shape[3]))), framed)
        is_peak = builder.compare(Comparison.EQUAL, tap, peaks)
        indices = builder.select(is_peak, builder.constant(np.float32(position) + _INDEX_MARGIN), indices)
    return [activate(builder, peaks, options.fused_activation_function), indices]


@lowers("MaxUnpooling2D")
def lower_max_unpooling(builder: Builder, x: Value, indices: Value) -> Value:
    support_types(x, np.float32)
    support_types(indices, np.float32, np.int32)
    window = pool_window(_indexed_options(builder)._replace(padding=Padding.SAME), x)
    if window.size != window.strides:
        raise Unsupported(f"its window {window.size} differs from its strides {window.strides}")
    require(x.shape == indices.shape, f"its indices {list(indices.shape)} do not fit {list(x.shape)}")
    (batch, height, width, channels), (rows, columns) = x.shape, window.size
    spread = (batch, height, 1, width, 1, channels)
    positions = builder.constant(np.arange(rows * columns).reshape(rows, 1, columns, 1), np.int32)
    chosen = builder.compare(
        Comparison.EQUAL, builder.reshape(builder.cast(indices, np.int32), spread), positions
    )
    result = builder.select(chosen, builder.reshape(x, spread), 0)
    return builder.reshape(result, [batch, height * rows, width * columns, channels])


def _indexed_options(builder: Builder) -> Pool2DOptions:
    # The C structure has the fields of the builtin pools' options, in the same order.
    options = Pool2DOptions(*mediapipe_options(builder.operator, 6))
    if options.filter_height * options.filter_width > _MOST_INDICES:
        raise Unsupported(f"its window has more than {_MOST_INDICES} elements")
    return options


def _pool_volume(builder: Builder, kind: type[Pool], x: Value) -> Value:
    """Pool each plane, and then along the depth."""
    size, strides, padding = _volume_options(builder.operator)
    along_depth, plane = volume_windows(size, strides, (1, 1, 1), padding, x.shape)
    batch, depth, *image = x.shape
    planes = builder.add(kind(plane), builder.reshape(x, [batch * depth, *image]))
    _, height, width, channels = planes.shape
    pooled = builder.add(kind(along_depth), builder.reshape(planes, [batch, depth, height * width, channels]))
    return builder.reshape(pooled, [*pooled.shape[:2], height, width, channels])


def _volume_options(operator: Operator) -> tuple[list[int], list[int], Padding]:
    with option_map(operator, "are damaged or incomplete") as fields:
        layout, padding = fields["data_format"].AsString, Padding[fields["padding"].AsString]
        size, strides = (
            [fields[key].AsTypedVector[axis].AsInt for axis in range(5)] for key in ("ksize", "strides")
        )
    spatial = layout == "NDHWC" and size[::4] == strides[::4] == [1, 1] and max(size + strides) < 2**31
    require(spatial, f"it must pool the middle axes of NDHWC, not {size} by {strides} of {layout!r}")
    return size[1:4], strides[1:4], padding
