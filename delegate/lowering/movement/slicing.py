"""Operators that take part of a tensor, cut it up or join several."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import Lookup, common_dtype
from tfemu.delegate.layers.movement import Concat, Slice
from tfemu.delegate.lowering.builder import Builder, normalize_axis
from tfemu.delegate.lowering.common.quantized import activate, affine, quantization_of
from tfemu.delegate.lowering.movement.shape import single_int, with_unit_axis
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import all_codes, multiply_add, round_half_away
from tfemu.errors import ModelError
from tfemu.parsers.model import Shape
from tfemu.parsers.options import ConcatenationOptions, PackOptions, StridedSliceOptions, UnpackOptions


def slice_axis(builder: Builder, x: Value, axis: int, taken: range) -> Value:
    return builder.add(Slice(tuple(taken if i == axis else range(size) for i, size in enumerate(x.shape))), x)


@lowers("SLICE")
def lower_slice(builder: Builder, x: Value, begin: Value, size: Value) -> Value:
    fits = begin.shape == size.shape == (x.rank,)
    require(fits, f"its begin {list(begin.shape)} and size {list(size.shape)} do not fit rank {x.rank}")
    starts, counts, ranges = builder.constant_ints(begin), builder.constant_ints(size), []
    for start, count, whole in zip(starts, counts, x.shape, strict=True):
        stop = whole if count == -1 else start + count
        if not 0 <= start <= stop <= whole:
            raise ModelError(f"begin {list(starts)} and size {list(counts)} reach outside {list(x.shape)}")
        ranges.append(range(start, stop))
    return builder.add(Slice(tuple(ranges)), x)


@lowers("STRIDED_SLICE")
def lower_strided_slice(builder: Builder, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    options = builder.options(StridedSliceOptions)
    fits = begin.rank == 1 and begin.shape == end.shape == strides.shape
    require(
        fits,
        f"its begin, end and strides must be equal vectors, not {begin.spec}, {end.spec}, {strides.spec}",
    )
    bounds = (builder.axis_ints(operand, "slice") for operand in (begin, end, strides))
    taken, shape = select_strided(options, x.shape, *bounds)
    return builder.reshape(builder.add(taken, x), shape)


def select_strided(options: StridedSliceOptions, sizes: Shape, *bounds: Sequence[int]) -> tuple[Slice, Shape]:
    """Return what a STRIDED_SLICE takes for its begin, end and strides, and its result's shape."""
    entries = list(zip(*bounds, strict=True))
    ranges: list[range] = []
    shape = []
    for entry in entries_by_axis(options, len(entries), len(sizes)):
        if entry is not None and is_set(options.new_axis_mask, entry):
            shape.append(1)
            continue
        size = sizes[len(ranges)]
        ranges.append(range(size) if entry is None else entry_range(options, entry, size, *entries[entry]))
        if entry is None or not is_set(options.shrink_axis_mask, entry):
            shape.append(len(ranges[-1]))
    return Slice(tuple(ranges)), tuple(shape)


def is_set(mask: int, entry: int) -> bool:
    return entry < 32 and bool(mask >> entry & 1)


def entries_by_axis(options: StridedSliceOptions, count: int, rank: int) -> Iterator[int | None]:
    """Yield the entry of the index vectors for each old or new axis, or None for one taken whole."""
    ellipses = [entry for entry in range(count) if is_set(options.ellipsis_mask, entry)]
    require(len(ellipses) <= 1, f"it has {len(ellipses)} ellipses, but may have only one")
    indexed = sum(not is_set(options.ellipsis_mask | options.new_axis_mask, entry) for entry in range(count))
    require(indexed <= rank, f"it indexes {indexed} axes, but its input has {rank}")
    gap = ellipses[0] if ellipses else count
    yield from range(gap)
    yield from [None] * (rank - indexed)
    yield from range(gap + 1, count)


def entry_range(
    options: StridedSliceOptions, entry: int, size: int, begin: int, end: int, step: int
) -> range:
    require(step != 0, "a stride must not be zero")
    start, _, _ = slice(None if is_set(options.begin_mask, entry) else begin, None, step).indices(size)
    if is_set(options.shrink_axis_mask, entry):
        require(
            begin < size or is_set(options.begin_mask, entry), f"index {begin} is outside an axis of {size}"
        )
        return range(max(start, 0), max(start, 0) + 1)
    end += start if options.offset else 0
    _, stop, _ = slice(None, None if is_set(options.end_mask, entry) else end, step).indices(size)
    return range(start, stop, step)


@lowers("REVERSE_V2")
def lower_reverse(builder: Builder, x: Value, axes: Value) -> Value:
    turned = {normalize_axis(axis, x.rank) for axis in builder.constant_ints(axes)}
    ranges = (range(size)[:: -1 if axis in turned else 1] for axis, size in enumerate(x.shape))
    return builder.add(Slice(tuple(ranges)), x)


def _cut(builder: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    fits = min(sizes, default=0) >= 0 and sum(sizes) == x.shape[axis]
    require(fits, f"axis {axis} of {list(x.shape)} cannot be cut into the sizes {list(sizes)}")
    pieces = (range(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True))
    return [slice_axis(builder, x, axis, piece) for piece in pieces]


@lowers("SPLIT")
def lower_split(builder: Builder, axis: Value, x: Value) -> list[Value]:
    along, count = normalize_axis(single_int(builder, axis, "axis"), x.rank), len(builder.outputs)
    fits = count > 0 and x.shape[along] % count == 0
    require(fits, f"axis {along} of {list(x.shape)} does not divide into {count} equal parts")
    return _cut(builder, x, along, [x.shape[along] // count] * count)


@lowers("SPLIT_V")
def lower_split_v(builder: Builder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    require(
        sizes.size == len(builder.outputs), f"it has {sizes.size} sizes for {len(builder.outputs)} outputs"
    )
    along, given = (
        normalize_axis(single_int(builder, axis, "axis"), x.rank),
        list(builder.constant_ints(sizes)),
    )
    if given.count(-1) == 1:
        given[given.index(-1)] = x.shape[along] - sum(given) - 1
    return _cut(builder, x, along, given)


@lowers("UNPACK")
def lower_unpack(builder: Builder, x: Value) -> list[Value]:
    axis, count = normalize_axis(builder.options(UnpackOptions).axis, x.rank), len(builder.outputs)
    require(x.shape[axis] == count, f"axis {axis} of {list(x.shape)} does not unpack into {count} outputs")
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [builder.reshape(piece, shape) for piece in _cut(builder, x, axis, [1] * count)]


@lowers("PACK")
def lower_pack(builder: Builder, first: Value, *others: Value) -> Value:
    axis = normalize_axis(builder.options(PackOptions).axis, first.rank + 1)
    for other in others:
        require(other.shape == first.shape, f"{list(first.shape)} and {list(other.shape)} cannot be packed")
    return builder.add(Concat(axis), *(with_unit_axis(builder, part, axis) for part in (first, *others)))


@lowers("CONCATENATION")
def lower_concatenation(builder: Builder, first: Value, *others: Value) -> Value:
    options, parts = builder.options(ConcatenationOptions), [first, *others]
    common_dtype(*(part.spec for part in parts))
    # TFLite rescales uint8, refuses int8 whose scales differ, and copies int16 whatever its scales.
    if first.dtype in (np.uint8, np.int8) and builder.output.dtype == first.dtype:
        parts = [_in_output_codes(builder, part) for part in parts]
    if all(part.rank == 0 for part in parts):
        parts = [builder.reshape(part, [1]) for part in parts]
    joined = builder.add(Concat(normalize_axis(options.axis, parts[0].rank)), *parts)
    return activate(builder, joined, options.fused_activation_function)


def _in_output_codes(builder: Builder, part: Value) -> Value:
    old, new = quantization_of(part), quantization_of(builder.output)
    if not (old and new) or (old.scale, old.zero_point) == (new.scale, new.zero_point):
        return part
    source, target, limits = affine(part), affine(builder.output), np.iinfo(part.dtype)
    ratio = np.float32(source.scale) * (np.float32(1) / np.float32(target.scale))
    codes, offset = all_codes(part.dtype).astype(np.float32), np.float32(-source.zero_point) * ratio
    steps = round_half_away(multiply_add(codes, ratio, offset, builder.arithmetic.fuses_products))
    return builder.add(
        Lookup(np.clip(steps + target.zero_point, limits.min, limits.max).astype(part.dtype)), part
    )
