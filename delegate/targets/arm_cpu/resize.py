"""Resizing of uint8 images. The other types have only the reference kernels."""

from itertools import product

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.indexing import Gather
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.combining.resize import output_size, pick_pixels, spans
from tfemu.delegate.quantization import multiply_add
from tfemu.delegate.targets.arm_cpu.neon import add_fused, as_reference
from tfemu.parsers.model import Array
from tfemu.parsers.options import ResizeBilinearOptions, ResizeNearestNeighborOptions


def _neighbours(old: int, new: int, options: ResizeBilinearOptions) -> list[tuple[Array, Array]]:
    """Return the indices and the weights of the lower neighbours, and those of the upper ones."""
    source, target = spans(old, new, options.align_corners)
    half = 0.5 * options.half_pixel_centers
    positions = multiply_add(
        np.arange(new) + half, np.float32(source) / np.float32(target), -half, fused=True
    )
    lower, upper = (np.clip(whole(positions), 0, old - 1) for whole in (np.floor, np.ceil))
    return [(lower.astype(np.int32), 1 - (positions - lower)), (upper.astype(np.int32), positions - lower)]


def lower_bilinear(builder: Builder, x: Value, size: Value) -> Value:
    """Each of the four weights is rounded before it meets its pixel."""
    options = builder.options(ResizeBilinearOptions)
    both = options.align_corners and options.half_pixel_centers
    require(not both, "align_corners and half_pixel_centers cannot both be set")
    height, width = output_size(builder, x, size)
    terms = []
    for (rows, down), (columns, across) in product(
        _neighbours(x.shape[1], height, options), _neighbours(x.shape[2], width, options)
    ):
        pixels = builder.add(
            Gather(1), builder.add(Gather(2), x, builder.constant(columns)), builder.constant(rows)
        )
        weights = builder.binary(
            BinaryOp.MUL, builder.constant(down[:, None, None]), builder.constant(across[:, None])
        )
        terms.append((builder.cast(pixels, np.float32), weights))
    # Of the first two products, the compiler fuses the left one.
    total = builder.binary(BinaryOp.MUL, *terms.pop(1))
    for term in terms:
        total = add_fused(builder, *term, total)
    return builder.cast(builder.binary(BinaryOp.ADD, total, 0.5), np.uint8)


def lower_nearest(builder: Builder, x: Value, size: Value) -> Value:
    """Without its options, it steps with 16 fraction bits."""
    options = builder.options(ResizeNearestNeighborOptions)
    if options.align_corners or options.half_pixel_centers:
        return as_reference(builder, x, size)
    rows, columns = (
        np.minimum(np.arange(new, dtype=np.int64) * ((old << 16) // new + 1) >> 16, old - 1).astype(np.int32)
        for new, old in zip(output_size(builder, x, size), x.shape[1:3], strict=True)
    )
    return pick_pixels(builder, x, rows, columns)
