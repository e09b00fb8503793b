"""The steps of a seeded graph. Each adds operators that read x, or nothing if x does not suit it."""

import numpy as np

from tfemu.parsers import options as o
from tfemu.parsers.enums import Padding, TensorType

LARGEST = 1500
"""No step grows a tensor that has more elements than this."""
FUSED = {"ADD": o.AddOptions, "SUB": o.SubOptions, "MUL": o.MulOptions, "DIV": o.DivOptions}


def activation(s):
    return s.one(0, 0, 0, 1, 3)


def edited(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_shape(s, x):
    ones = tuple(s.one(size, 1) for size in x.shape)
    wider = tuple(s.one(2, 3) if size == 1 and x.size < LARGEST else s.one(size, 1) for size in x.shape)
    tail = s.between(0, x.rank)
    return s.one(x.shape, x.shape, x.shape, (), x.shape[-1:], x.shape[tail:], ones, ones, ones[tail:], wider)


def binary(s, x):
    rarer = {"float32": ["DIV", "SQUARED_DIFFERENCE"], "int8": ["SQUARED_DIFFERENCE"]}
    code = s.one(*["ADD", "MUL"] * 2, "SUB", "MAXIMUM", "MINIMUM", *rarer.get(x.kind, ["FLOOR_DIV"]))
    shape, codes = broadcast_shape(s, x), x.codes if code in ("MAXIMUM", "MINIMUM") else None
    if "DIV" in code:
        operands = [x, s.constant(shape, x.kind, positive=True)]
    else:
        operands = [x, s.partner(x, shape, codes)][:: s.one(1, 1, -1)]
    options = FUSED[code](activation(s) * (x.kind != "int32")) if code in FUSED else None
    s.op(code, operands, np.broadcast_shapes(x.shape, shape), x.kind, options, codes)


def unary(s, x):
    shared = ["RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "ABS"]
    codes = {"float32": [*shared, "NEG", "SQUARE", "GELU", "ELU", "SIN", "COS"], "int8": shared}
    code = s.one(*codes.get(x.kind, ["NEG", "ABS"]))
    fixed = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}.get(code) if x.codes else None
    options = {"LEAKY_RELU": o.LeakyReluOptions(0.25), "GELU": o.GeluOptions(s.chance(0.5))}.get(code)
    s.op(code, [x], x.shape, x.kind, options, fixed)


def of_positive(s, x):
    if x.kind == "float32":
        positive = s.op("LOGISTIC", [x], x.shape, x.kind)
        s.op(s.one("SQRT", "EXP"), [positive], x.shape, x.kind)


def softmax(s, x):
    if x.kind != "int32" and x.rank:
        s.op("SOFTMAX", [x], x.shape, x.kind, o.SoftmaxOptions(1.0), x.codes and (1 / 256, -128))


def prelu(s, x):
    if x.kind == "float32" and 1 <= x.rank <= 4:
        alpha = s.one(x.shape[-1:], (1,) * (x.rank - 2) + x.shape[-1:], x.shape[1:] or x.shape)
        s.op("PRELU", [x, s.constant(alpha, x.kind)], x.shape, x.kind)


def reduce(s, x):
    if not x.rank:
        return
    code = s.one("SUM", "REDUCE_MAX", "REDUCE_MIN", *["MEAN", "MEAN"] * (x.kind != "int32"))
    axes, keep = sorted({s.between(0, x.rank - 1) for _ in range(s.one(1, 1, 2))}), s.chance(0.5)
    shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keep).shape
    written = [axis - x.rank * s.chance(0.2) for axis in axes]
    codes = x.codes if code.startswith("REDUCE") else None
    s.op(code, [x, s.ints(written)], shape, x.kind, o.ReducerOptions(keep), codes)


def select(s, x):
    """Compare inputs, which are exact, and choose by the result."""
    if x.kind != "int8" and x.rank <= 4:
        left = s.input(s.one(x.shape, broadcast_shape(s, x)), x.kind)
        right = s.constant(s.one((), left.shape, left.shape[-1:]), x.kind)
        mask = s.op(s.one("GREATER", "LESS", "GREATER_EQUAL"), [left, right], left.shape, "bool", final=False)
        other = s.partner(x, s.one(x.shape, x.shape, ()))
        operands = [mask, *[x, other][:: s.one(1, -1)]]
        s.op("SELECT_V2", operands, np.broadcast_shapes(x.shape, mask.shape), x.kind)


def convert(s, x):
    if x.kind == "int8":
        s.op(*s.one(("DEQUANTIZE", [x], x.shape, "float32"), ("QUANTIZE", [x], x.shape, "int8")))
    elif x.kind == "int32":
        s.op("CAST", [x], x.shape, "float32", o.CastOptions(TensorType.INT32, TensorType.FLOAT32))
    elif s.family == "int8":
        s.op("QUANTIZE", [x], x.shape, "int8")


def fully_connected(s, x):
    if x.kind == "int32" or not x.rank:
        return
    units, keep = s.one(1, 3, 4, 8, 16, x.shape[-1], x.shape[-1]), x.rank > 2 and s.chance(0.7)
    depth = x.size // x.shape[0] if x.rank > 2 and not keep and s.chance(0.4) else x.shape[-1]
    weights, bias = s.weights(x, (units, depth), per_channel=s.chance(0.5))
    shape = (*x.shape[:-1], units) if keep else (x.size // depth, units)
    options = o.FullyConnectedOptions(activation(s), 0, keep, s.family == "hybrid" and s.chance(0.5))
    s.op("FULLY_CONNECTED", [x, weights, s.one(bias, bias, None)], shape, x.kind, options)


def batch_matmul(s, x):
    if x.kind == "int32" or x.rank < 2 or x.size > LARGEST:
        return
    adjoint_x, adjoint_y, columns = s.chance(0.15), s.chance(0.3), s.one(1, 3, 4, 8)
    rows, depth = x.shape[-2:][:: -1 if adjoint_x else 1]
    lead = s.one(x.shape[:-2], x.shape[:-2], (), (1,) * (x.rank - 2))
    codes = x.codes and (s.codes("int8", 2 / np.sqrt(depth))[0], 0)
    right = s.partner(x, (*lead, *(depth, columns)[:: -1 if adjoint_y else 1]), codes)
    options = o.BatchMatMulOptions(adjoint_x, adjoint_y)
    s.op("BATCH_MATMUL", [x, right], (*x.shape[:-2], rows, columns), x.kind, options)


def window(s, x):
    if x.kind == "int32" or x.rank != 4:
        return
    code = s.one("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")
    size, stride, depth = s.one(1, 2, 3, 3), s.one(1, 1, 2), x.shape[3]
    padding = s.one(Padding.SAME, Padding.VALID) if min(x.shape[1:3]) >= size else Padding.SAME
    lost = 0 if padding == Padding.SAME else size - 1
    space = (x.shape[0], *(-(-(n - lost) // stride) for n in x.shape[1:3]))
    common = {"padding": padding, "stride_w": stride, "stride_h": stride}
    common["fused_activation_function"] = activation(s)
    if code == "CONV_2D":
        channels = s.one(1, 3, 4, 8, depth)
        weights = s.weights(x, (channels, size, size, depth))
        s.op(code, [x, *weights], (*space, channels), x.kind, o.Conv2DOptions(**common))
    elif code == "DEPTHWISE_CONV_2D":
        multiplier = s.one(1, 1, 2) if x.size < LARGEST else 1
        weights = s.weights(x, (1, size, size, depth * multiplier), axis=3)
        options = o.DepthwiseConv2DOptions(**common, depth_multiplier=multiplier)
        s.op(code, [x, *weights], (*space, depth * multiplier), x.kind, options)
    else:
        options = o.Pool2DOptions(**common, filter_width=size, filter_height=size)
        s.move(code, x, (*space, depth), options=options)


def resize(s, x):
    if x.kind != "int32" and x.rank == 4 and x.size < LARGEST:
        code, options = s.one(
            ("RESIZE_BILINEAR", o.ResizeBilinearOptions),
            ("RESIZE_NEAREST_NEIGHBOR", o.ResizeNearestNeighborOptions),
        )
        size = [2 * n for n in x.shape[1:3]]
        s.move(code, x, (x.shape[0], *size, x.shape[3]), size, options=options(False, s.chance(0.5)))


def reshape(s, x):
    shape, left = [], x.size
    for _ in range(s.one(0, 1, 1, 2, 2, 3, 3, 3, 4)):
        shape.append(s.one(1, *(n for n in range(1, 17) if left % n == 0)))
        left //= shape[-1]
    shape.insert(s.between(0, len(shape)), left)
    s.move("RESHAPE", x, shape, shape)


def unit_axis(s, x):
    if 1 in x.shape and s.chance(0.5):
        axis = x.shape.index(1)
        s.move("SQUEEZE", x, edited(x.shape, axis), options=o.SqueezeOptions((axis,)))
    elif x.rank < 5:
        axis = s.between(0, x.rank)
        s.move("EXPAND_DIMS", x, (*x.shape[:axis], 1, *x.shape[axis:]), axis)


def transpose(s, x):
    if x.rank > 1:
        order = s.rng.permutation(x.rank)
        s.move("TRANSPOSE", x, [x.shape[axis] for axis in order], order)


def concatenate(s, x):
    if x.rank and x.size < LARGEST:
        axis = s.between(0, x.rank - 1)
        shapes = [edited(x.shape, axis, s.one(x.shape[axis], 1, 4)) for _ in range(s.one(1, 1, 2))]
        parts = [x, *(s.partner(x, shape, x.codes) for shape in shapes)][:: s.one(1, -1)]
        shape = edited(x.shape, axis, sum(part.shape[axis] for part in parts))
        options = o.ConcatenationOptions(axis - x.rank * s.chance(0.2))
        s.op("CONCATENATION", parts, shape, x.kind, options, x.codes)


def pack(s, x):
    if x.rank < 5 and x.size < LARGEST:
        axis, parts = s.between(0, x.rank), [x, s.partner(x, x.shape, x.codes)]
        s.op("PACK", parts, (*x.shape[:axis], 2, *x.shape[axis:]), x.kind, o.PackOptions(2, axis), x.codes)


def split(s, x):
    axis = s.between(0, max(x.rank - 1, 0))
    if not x.rank or x.shape[axis] == 1:
        return
    size = x.shape[axis]
    if size <= 3 and s.chance(0.5):
        s.several("UNPACK", [x], [edited(x.shape, axis)] * size, x.kind, x.codes, o.UnpackOptions(size, axis))
    elif size % 2 == 0:
        shapes = [edited(x.shape, axis, size // 2)] * 2
        s.several("SPLIT", [s.ints(axis), x], shapes, x.kind, x.codes, o.SplitOptions(2))
    else:
        operands = [x, s.ints([1, size - 1]), s.ints(axis)]
        shapes = [edited(x.shape, axis, n) for n in (1, size - 1)]
        s.several("SPLIT_V", operands, shapes, x.kind, x.codes, o.SplitVOptions(2))


def cut(s, x):
    if not x.rank:
        return
    begin = [s.one(0, s.between(0, n - 1)) for n in x.shape]
    end = [s.one(n, s.between(start + 1, n)) for n, start in zip(x.shape, begin, strict=True)]
    if s.chance(0.5):
        size = np.subtract(end, begin)
        s.move("SLICE", x, size, begin, size)
        return
    strides = [s.one(1, 1, 1, 2) for _ in x.shape]
    shape = [len(range(*each)) for each in zip(begin, end, strides, strict=True)]
    shrink = 1 << shape.index(1) if 1 in shape and s.chance(0.3) else 0
    shape = edited(shape, shape.index(1)) if shrink else shape
    options = o.StridedSliceOptions(shrink_axis_mask=shrink)
    s.move("STRIDED_SLICE", x, shape, begin, end, strides, options=options)


def pad(s, x):
    if x.rank and x.size < LARGEST:
        paddings = np.array([s.one((0, 0), (0, 0), (1, 1), (0, 1), (2, 0)) for _ in x.shape])
        s.move("PAD", x, paddings.sum(1) + x.shape, paddings)


def tile(s, x):
    if x.rank and x.size < LARGEST:
        multiples = s.rng.permutation([s.one(2, 3), *[1] * (x.rank - 1)])
        s.move("TILE", x, multiples * x.shape, multiples)


def gather(s, x):
    if x.rank and x.size < LARGEST:
        axis, count = s.between(0, x.rank - 1), s.one(1, 2, 4)
        chosen = s.rng.integers(x.shape[axis], size=count, dtype=np.int32)
        indices = s.ints(chosen) if s.chance(0.6) else s.input([count], "int32", array=chosen)
        s.op("GATHER", [x, indices], edited(x.shape, axis, count), x.kind, o.GatherOptions(axis), x.codes)


COMPUTING = [binary] * 7 + [unary, fully_connected, window] * 3 + [reduce, batch_matmul, convert] * 2
COMPUTING += [of_positive, softmax, prelu, select]
MOVING = (
    [reshape] * 3 + [transpose, concatenate, cut] * 2 + [unit_axis, pack, split, pad, tile, gather, resize]
)
