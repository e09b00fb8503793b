"""Patterns of operators that move data."""

from dataclasses import replace
from math import prod

import numpy as np

from tests.delegate.rewrites.drawing import BOOL, F32, I8, I16, I32, I64, U8
from tests.delegate.rewrites.patterns import exercises
from tfemu.parsers import options as o
from tfemu.parsers.model import SparseLevel, Sparsity

RANKS = "raise-to-four-axes merge-axes fewest-axes"


def data(d, shape, types=(F32, I8, U8, I16, I32)):
    return d.x(shape, d.pick(*types), open_batch=d.pick(False, False, True))


@exercises("as-reshape")
def reshapes(d):
    shape = d.shape(1, 4)
    y = d.to("EXPAND_DIMS", [data(d, shape), d.ints(-1)])
    y = d.to("SQUEEZE", [y], o.SqueezeOptions((len(shape),)))
    return d.to("RESHAPE", [y, d.ints([-1, 1, *shape[1:]])])


@exercises("as-reshape fold-constants fold-operands")
def computed_reshape(d):
    x = data(d, [d.between(1, 3), 2, 3])
    batch = d.to("SLICE", [d.to("SHAPE", [x], o.ShapeOptions(2), I32), d.ints([0]), d.ints([1])])
    return d.to("RESHAPE", [x, d.to("CONCATENATION", [batch, d.ints([6])], o.ConcatenationOptions(0))])


@exercises(f"{RANKS} transpose-in-swaps cancel-transposes lower-version plain-parameters")
def transposes(d):
    shape = d.shape(2, 6, 3)
    order = d.rng.permutation(len(shape)) - d.pick(0, len(shape))
    y = d.to("TRANSPOSE", [data(d, shape), d.ints(order)], version=6)
    return d.pick(y, d.to("TRANSPOSE", [y, d.ints(d.rng.permutation(len(shape)))]))


@exercises("cancel-transposes")
def channels_first_block(d):
    dtype = d.pick(F32, I8)
    x = d.x([d.between(1, 2), 4, 5, 3], dtype, open_batch=d.pick(False, True))
    first = d.to("TRANSPOSE", [x, d.ints([0, 3, 1, 2])])
    scaled = d.to("MUL", [first, d.c([3, 1, 1], dtype)], o.MulOptions())
    padded = d.to("PAD", [scaled, d.ints([[0, 0], [0, 0], [1, 0], [0, 2]])])
    cropped = d.to("SLICE", [padded, d.ints([0, 0, 0, 1]), d.ints([-1, 3, 4, 5])])
    joined = d.to("CONCATENATION", [cropped, first], o.ConcatenationOptions(d.pick(1, -3)))
    mean = d.to("MEAN", [joined, d.ints([2, 3])], o.ReducerOptions(d.pick(False, True)))
    return [d.to("TRANSPOSE", [d.to("RELU", [joined]), d.ints([0, 2, 3, 1])]), mean, d.pick(scaled, padded)]


@exercises(f"{RANKS} plain-slice plain-strided-slice slice-without-steps")
def strided_slices(d):
    shape = d.shape(1, 4, 7)
    steps = [d.pick(1, 1, 2, 3, 2, -1, -2) for _ in shape]
    begins = [d.between(0, size - 1) for size in shape]
    ends = [size if step > 0 else -size - 1 for size, step in zip(shape, steps, strict=True)]
    shrink = sum(d.pick(0, 0, 1) << axis for axis, step in enumerate(steps) if step > 0)
    masks = o.StridedSliceOptions(d.between(0, 15) & ~shrink, d.between(0, 15) & ~shrink, 0, 0, shrink)
    x = d.x(shape, d.pick(F32, I8, I32), open_batch=d.pick(False, True))
    return d.to("STRIDED_SLICE", [x, d.ints(begins), d.ints(ends), d.ints(steps)], masks)


@exercises("plain-slice")
def slice_with_an_ellipsis(d):
    masks = o.StridedSliceOptions(ellipsis_mask=1, new_axis_mask=2)
    x = data(d, [*d.shape(1, 3), 5])
    return d.to(
        "STRIDED_SLICE", [x, d.ints([0, 0, 1]), d.ints([0, 0, 4]), d.ints([1, 1, d.pick(1, 2)])], masks
    )


@exercises("split-as-slices remove-identity")
def splits(d):
    x = data(d, [*d.shape(1, 3), 6])
    count = d.pick(1, 2, 3)
    halves = d.to("SPLIT", [d.ints(-1), x], o.SplitOptions(count), like=x, count=count)
    uneven = d.to("SPLIT_V", [x, d.ints([1, -1]), d.ints(-1)], o.SplitVOptions(2), count=2)
    return [*halves, *uneven, *d.to("UNPACK", [x], o.UnpackOptions(6, -1), count=6)]


@exercises(f"{RANKS} pack-as-concatenation concatenate-in-stages copy-repeated-operand")
def joins(d):
    shape = d.shape(1, 4)
    x = d.x(shape, d.pick(F32, I8, I32))
    parts = [d.pick(x, d.x(shape, like=x), d.c(shape, like=x)) for _ in range(d.between(1, 6))]
    axis = d.between(-len(shape), len(shape) - 1)
    packed = d.to("PACK", [x, *parts], o.PackOptions(len(parts) + 1, axis))
    return [packed, d.to("CONCATENATION", [x, *parts, x], o.ConcatenationOptions(axis))]


@exercises(f"{RANKS} tile-as-concatenation")
def tiles(d):
    shape = d.shape(1, 5, 3)
    return d.to("TILE", [data(d, shape, (F32, I8, I32)), d.ints([d.pick(1, 1, 2, 3) for _ in shape])])


@exercises("broadcast-as-tile leave-broadcasting-to-readers")
def broadcasts(d):
    shape = d.shape(1, 4)
    x = d.x([d.pick(1, size) for size in shape][d.between(0, len(shape) - 1) :], d.pick(F32, I8, I16, I32))
    spread = d.to("BROADCAST_TO", [x, d.ints(shape)], version=3)
    return d.to("MAXIMUM", [spread, d.x(shape, like=x)])


@exercises(f"{RANKS} pad-as-concatenation pad-with-zeros mirror-as-slices plain-parameters")
def pads(d):
    shape = [size + 2 for size in d.shape(1, 4, 2)]
    x = d.x(shape, d.pick(F32, I8))
    widths = d.ints([d.pick([0, 0], [1, 2], [0, 1]) for _ in shape], d.pick(I32, I64))
    zero = d.tensors[x].quantization.zero_point if d.tensors[x].quantization else 0
    value = d.c([], like=x, bounds=d.pick((zero, zero), None))
    mirrored = d.to("MIRROR_PAD", [x, widths], o.MirrorPadOptions(d.pick(0, 1)))
    return [d.to("PAD", [x, widths]), d.to("PADV2", [x, widths, value]), mirrored]


@exercises("reverse-as-slices update-as-concatenation update-in-four-axes")
def reversals_and_updates(d):
    shape = d.shape(1, 4)
    x = d.x(shape, d.pick(F32, I8, I32))
    update = d.x([d.between(1, size) for size in shape], like=x)
    starts = d.pick(d.x, d.c, d.c)([len(shape)], I32, (-1, 3))
    reverse = d.to("REVERSE_V2", [x, d.ints([d.between(0, len(shape) - 1)])])
    return [reverse, d.to("DYNAMIC_UPDATE_SLICE", [x, update, starts])]


@exercises("blocks-as-transpose")
def blocks(d):
    block = d.pick(2, 3)
    x = data(d, [*d.shape(3), block * block * d.between(1, 2)], (F32, I8, I32))
    spread = d.to("DEPTH_TO_SPACE", [x], o.DepthToSpaceOptions(block))
    return [spread, d.to("SPACE_TO_DEPTH", [spread], o.SpaceToDepthOptions(block))]


@exercises(f"{RANKS} flatten-indices gather-as-slices gather-along-the-first-axis")
def gathers(d):
    shape = d.shape(1, 4)
    axis = d.between(-len(shape), len(shape) - 1)
    indices = d.pick(d.x, d.c)(d.shape(0, 2), d.pick(I32, I64), (0, shape[axis] - 1))
    return d.to("GATHER", [d.x(shape, d.pick(F32, I8, I16, I32, BOOL)), indices], o.GatherOptions(axis))


@exercises("slice-as-gathers fill-as-tile")
def computed_parameters(d):
    sizes = d.shape(1, 3)
    x = d.x([size + 2 for size in sizes], d.pick(F32, I8, I32))
    taken = d.to("SLICE", [x, d.x([len(sizes)], I32, (0, 2)), d.ints(sizes)])
    return [d.store_shape(taken, sizes), d.to("FILL", [d.ints(sizes), d.x([], like=x)], like=x)]


@exercises("gather-without-batches")
def batched_gathers(d):
    batch = d.shape(1, 2)
    x = d.x([*batch, 5, *d.shape(0, 1)], d.pick(F32, I8))
    indices = d.x([*batch, *d.shape(1, 2)], I32, (0, 4))
    return d.to("GATHER", [x, indices], o.GatherOptions(len(batch), len(batch)))


@exercises("gather-nd-as-gather")
def gathers_by_coordinates(d):
    shape, rows = d.shape(1, 4), d.shape(1, 2)
    depth, dtype = d.between(1, len(shape)), d.pick(I32, I64)
    if d.pick(False, True):
        columns = [d.pick(d.x, d.c)(rows, dtype, (0, size - 1)) for size in shape[:depth]]
        indices = d.to("PACK", columns, o.PackOptions(depth, -1))
    else:
        indices = d.pick(d.x, d.c)([*rows, depth], dtype, (0, min(shape[:depth]) - 1))
    return d.to("GATHER_ND", [d.x(shape, d.pick(F32, I8, I32, BOOL)), indices])


@exercises("lookup-as-gather gather-as-lookup quantize-earlier scale-each-row expand-table flatten-classes")
def embeddings(d):
    indices, table = (
        d.x([d.between(1, 5)], I32, (0, 6)),
        d.pick(d.c([7, 3]), d.c([7, 4], I8, scaling=(0.1, 0))),
    )
    rows = d.to("EMBEDDING_LOOKUP", [indices, table], dtype=F32)
    classes = [d.x(d.shape(0, 3), I32, (0, 4)), d.ints(5), d.constant(F32(1)), d.constant(F32(0))]
    marks = d.to("ONE_HOT", classes, o.OneHotOptions(-1), F32)
    return [
        marks,
        d.to("QUANTIZE", [rows], dtype=I8),
        d.to("GATHER", [d.c([7, 2, 2]), indices], o.GatherOptions()),
    ]


@exercises("resize-in-two-steps resize-as-repetition remove-identity")
def resizes(d):
    shape, corners = [1, d.between(2, 3), d.between(2, 3), 2], d.pick(0, 0, 1)
    x, centres = d.x(shape, d.pick(F32, I8, U8)), not corners and d.pick(False, True)
    sides = d.ints([(side - corners) * d.pick(1, 1, 2, 4, 6, 8) + corners for side in shape[1:3]])
    nearest = d.to("RESIZE_NEAREST_NEIGHBOR", [x, sides], o.ResizeNearestNeighborOptions(corners, centres))
    same = d.to("RESIZE_BILINEAR", [x, d.ints(shape[1:3])], o.ResizeBilinearOptions(corners, centres))
    return [nearest, same, d.to("RESIZE_BILINEAR", [x, sides], o.ResizeBilinearOptions(corners, centres))]


@exercises("fold-constants fold-operands remove-unread")
def weights_behind_conversions(d):
    x = d.x([2, 4])
    stored = d.constant(d.values([3, 4], I8), d.rng.uniform(0.01, 0.02, d.pick(1, 3)))
    halves = d.constant(d.values([3, 4], F32).astype(np.float16))
    weights = d.to("DEQUANTIZE", [d.pick(stored, halves)], dtype=F32)
    d.to("NEG", [x])
    bias = d.to(d.pick("ABS", "EXP"), [d.c([3])])
    return d.to("FULLY_CONNECTED", [x, weights, bias], o.FullyConnectedOptions())


@exercises("fold-constants store-weights-densely")
def sparse_weights(d):
    dense = d.values([3, 4], F32) * (d.rng.random([3, 4]) < 0.6)
    dense[0, 0] = 1
    segments = np.cumsum([0, *np.count_nonzero(dense, axis=1)]).astype(I32)
    levels = SparseLevel(3), SparseLevel(0, segments, np.nonzero(dense)[1].astype(I32))
    weights = d.store_shape(d.constant(dense[dense != 0]), dense.shape)
    d.tensors[weights] = replace(d.tensors[weights], sparsity=Sparsity((0, 1), (), levels))
    x = d.x([2, 4])
    inputs = [d.to("DENSIFY", [weights]), weights]
    return [
        d.to("FULLY_CONNECTED", [x, each, d.c([3])], o.FullyConnectedOptions(), version=8) for each in inputs
    ]


@exercises("inline-composite take-the-fixed-branch")
def calls(d):
    shape = d.shape(1, 3)
    body = d.call(lambda e: [e.to("MUL", [e.to("TANH", [e.x(shape)]), e.c(shape[-1:])], o.MulOptions())])
    other = d.call(lambda e: [e.to("NEG", [e.x(shape)])])
    x = d.x(shape)
    y = d.store_shape(
        d.to("STABLEHLO_COMPOSITE", [x], o.StableHLOCompositeOptions("any.name", body, b"\0\0\1")), shape
    )
    return d.store_shape(d.to("IF", [d.c([1], BOOL), y], o.IfOptions(body, other), like=y), shape)


@exercises("unroll-loop")
def loops(d):
    steps, width = d.between(0, 4), d.between(1, 3)

    def carried(e):
        return e.x([], I32), e.x([width]), e.x([4, width])

    def condition(e):
        return [e.to("LESS", [carried(e)[0], e.ints(steps)], dtype=BOOL)]

    def body(e):
        count, total, rows = carried(e)
        row = e.to("GATHER", [rows, count], o.GatherOptions())
        added = e.store_shape(e.to("ADD", [e.to("TANH", [total]), row], o.AddOptions()), [width])
        return [e.to("ADD", [count, e.ints(1)], o.AddOptions()), added, rows]

    outputs = [d.tensor([], I32), d.tensor([width], F32), d.tensor([4, width], F32)]
    inputs = [d.ints(0), d.pick(d.x, d.c)([width]), d.x([4, width])]
    d.op("WHILE", inputs, outputs, o.WhileOptions(d.call(condition), d.call(body)))
    return outputs[: d.between(2, 3)]


@exercises("split-tensor")
def large_tensors(d):
    shape = [d.between(260, 270), 1, 255]
    assert prod(shape) > 1 << 16
    x = d.x(shape)
    moved = d.to("TRANSPOSE", [x, d.ints([2, 1, 0])])
    return d.pick(moved, d.to("SOFTMAX", [x], o.SoftmaxOptions(1.0)), d.to("MAXIMUM", [x, d.c([255])]))
