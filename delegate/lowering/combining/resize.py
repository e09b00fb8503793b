"""Image resizing. The source of every row and column is worked out here, in the reference's arithmetic."""

import numpy as np

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.indexing import Gather
from tfemu.delegate.layers.movement import Tile
from tfemu.delegate.layers.resize import WEIGHT_BITS, Interpolation, ResizeBilinear, Taps
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import CODES
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import round_half_away
from tfemu.parsers.model import Array
from tfemu.parsers.options import ResizeBilinearOptions, ResizeNearestNeighborOptions

_INTERPOLATIONS = {
    "f": Interpolation.FLOAT,
    "i": Interpolation.FIXED_POINT,
    "u": Interpolation.THROUGH_FLOAT,
}
_HALF = np.float32(0.5)


@lowers("RESIZE_BILINEAR")
def lower_resize_bilinear(builder: Builder, x: Value, size: Value) -> Value:
    support_types(x, np.float32, *CODES)
    options = builder.options(ResizeBilinearOptions)
    both = options.align_corners and options.half_pixel_centers
    require(not both, "align_corners and half_pixel_centers cannot both be set")
    height, width = output_size(builder, x, size)
    interpolation = _INTERPOLATIONS[x.dtype.kind]
    taps = _fixed_point_taps if interpolation is Interpolation.FIXED_POINT else float_taps
    rows, columns = taps(x.shape[1], height, options), taps(x.shape[2], width, options)
    return builder.add(ResizeBilinear(rows, columns, interpolation), x)


@lowers("RESIZE_NEAREST_NEIGHBOR")
def lower_resize_nearest(builder: Builder, x: Value, size: Value) -> Value:
    options = builder.options(ResizeNearestNeighborOptions)
    height, width = output_size(builder, x, size)
    return pick_pixels(
        builder, x, _nearest(x.shape[1], height, options), _nearest(x.shape[2], width, options)
    )


def pick_pixels(builder: Builder, x: Value, rows: Array, columns: Array) -> Value:
    (batch, old_height, old_width, channels), height, width = x.shape, rows.size, columns.size
    if _only_repeats(rows, old_height) and _only_repeats(columns, old_width):
        pixels = builder.reshape(x, (batch * old_height, 1, old_width, 1, channels))
        repeated = builder.add(Tile((1, height // old_height, 1, width // old_width, 1)), pixels)
        return builder.reshape(repeated, (batch, height, width, channels))
    widened = builder.add(Gather(2), x, builder.constant(columns))
    return builder.add(Gather(1), widened, builder.constant(rows))


def output_size(builder: Builder, x: Value, size: Value) -> tuple[int, int]:
    require_rank(x.shape, 4, "input")
    require(min(x.shape[1:3]) > 0, f"its input {list(x.shape)} has no pixels")
    require(size.size == 2, f"its size must be a height and a width, not {size.size} numbers")
    height, width = builder.constant_ints(size)
    require(height > 0 and width > 0, f"its size must be positive, not {height} by {width}")
    builder.folder.reserve(32 * (height + width), f"a size of {height} by {width}")
    return height, width


def spans(old: int, new: int, align_corners: bool) -> tuple[int, int]:
    """Return the two lengths whose ratio is the step between samples."""
    return (old - 1, new - 1) if align_corners and new > 1 else (old, new)


def blend(builder: Builder, x: Value, axis: int, taps: Taps, one: int = 1) -> Value:
    """Interpolate along one axis, in the weights' type. Targets whose sums differ from ours build on it."""
    weight = taps.weight.reshape(-1, *[1] * (3 - axis))
    terms = []
    for indices, share in ((taps.lower, one - weight), (taps.upper, weight)):
        taken = builder.cast(builder.add(Gather(axis), x, builder.constant(indices)), weight.dtype)
        terms.append(builder.binary(BinaryOp.MUL, taken, builder.constant(share)))
    return builder.binary(BinaryOp.ADD, *terms)


def _positions(old: int, new: int, options: ResizeBilinearOptions | ResizeNearestNeighborOptions) -> Array:
    source, target = spans(old, new, options.align_corners)
    samples = np.arange(new, dtype=np.float32) + _HALF * np.float32(options.half_pixel_centers)
    return samples * (np.float32(source) / np.float32(target))


def _indices(whole: Array, size: int) -> Array:
    return np.asarray(np.clip(whole, 0, size - 1), np.int32)


def float_taps(old: int, new: int, options: ResizeBilinearOptions) -> Taps:
    positions = _positions(old, new, options) - _HALF * np.float32(options.half_pixel_centers)
    lower = _indices(np.floor(positions), old)
    return Taps(lower, _indices(np.ceil(positions), old), positions - lower.astype(np.float32))


def _fixed_point_taps(old: int, new: int, options: ResizeBilinearOptions) -> Taps:
    one = 1 << WEIGHT_BITS
    source, target = spans(old, new, options.align_corners)
    step = (one * source + target // 2) // target
    positions = np.arange(new) * step + (step // 2 - one // 2 if options.half_pixel_centers else 0)
    # A step that was rounded up can carry the last samples past the edge, where LiteRT reads on.
    positions = np.minimum(positions, old * one - 1)
    lower, upper = _indices(positions // one, old), _indices((positions + one - 1) // one, old)
    return Taps(lower, upper, (positions - one * lower).astype(np.int32))


def _nearest(old: int, new: int, options: ResizeNearestNeighborOptions) -> Array:
    positions = _positions(old, new, options)
    return _indices(round_half_away(positions) if options.align_corners else np.floor(positions), old)


def _only_repeats(indices: Array, size: int) -> bool:
    return indices.size >= size and np.array_equal(indices, np.arange(size).repeat(indices.size // size))
