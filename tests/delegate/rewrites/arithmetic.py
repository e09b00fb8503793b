"""Patterns of operators that compute."""

import numpy as np

from tests.delegate.rewrites.drawing import BOOL, F32, I8, I16, I32, I64, U8
from tests.delegate.rewrites.movement import RANKS
from tests.delegate.rewrites.patterns import exercises
from tfemu.parsers import options as o

_OPTIONS = {"ADD": o.AddOptions, "SUB": o.SubOptions, "MUL": o.MulOptions, "DIV": o.DivOptions}


def binary(d, code, x, y, activation=0, **output):
    return d.to(code, [x, y], _OPTIONS[code](activation) if code in _OPTIONS else None, **output)


def partner(d, shape):
    """Return a shape that broadcasts to this one."""
    return [d.pick(1, size, size) for size in shape][d.between(0, len(shape)) :]


@exercises(
    f"{RANKS} equal-ranks swap-operands spread-constants spread-operands separate-activation compute-in-float"
)
def broadcasting(d):
    shape, dtype = d.shape(0, 5, 3), d.pick(F32, I8, U8, I16, I32)
    x, y = d.x(shape, dtype), d.pick(d.x, d.c)(partner(d, shape), dtype)
    code = d.pick("ADD", "SUB", "MUL")
    return binary(d, code, *d.pick((x, y), (y, x)), d.pick(0, 1, 3), dtype=dtype)


@exercises("swap-operands other-select cast-as-comparison cast-as-selection")
def comparisons(d):
    shape, dtype = d.shape(1, 3), d.pick(F32, I32)
    x, y = d.x(shape, dtype), d.x(shape, dtype)
    mask = d.to(d.pick("LESS", "GREATER_EQUAL", "NOT_EQUAL"), [x, y], dtype=BOOL)
    chosen = d.to(d.pick("SELECT", "SELECT_V2"), [mask, x, y], like=x)
    return [chosen, d.to("CAST", [mask], dtype=dtype), d.to("CAST", [d.x(shape, I32, (-1, 1))], dtype=BOOL)]


@exercises("copy-repeated-operand product-as-square keep-apart copy-shared-constants constant-last")
def shared_operands(d):
    x = d.x(d.shape(1, 3))
    square = binary(d, "MUL", x, x)
    constant = d.c([1])
    return [
        binary(d, "SUB", constant, x),
        binary(d, "MUL", x, constant),
        square,
        d.to("SUM", [square, d.ints([0])], o.ReducerOptions()),
    ]


@exercises(
    f"{RANKS} plain-parameters search-the-last-axis least-as-greatest narrow-int64 reduce-axis-by-axis"
)
def reductions(d):
    shape, dtype = d.shape(1, 5), d.pick(F32, I8)
    x = d.x(shape, dtype, open_batch=d.pick(False, True))
    axes = d.rng.permutation(len(shape))[: d.between(1, len(shape))] - d.pick(0, len(shape))
    code = d.pick("MEAN", "SUM", "REDUCE_MAX")
    reduced = d.to(code, [x, d.ints(axes)], o.ReducerOptions(d.pick(False, True)))
    kind, number = d.pick((I32, 2), (I64, 4))
    largest = d.to("ARG_MAX", [x, d.ints(axes[0])], o.ArgMaxOptions(number), kind)
    return [reduced, largest, d.to("ARG_MIN", [x, d.ints(axes[0])], o.ArgMinOptions(number), kind)]


@exercises("mean-in-two-steps mean-as-pool")
def long_means(d):
    x = d.x([d.between(1, 2), d.pick(72, 100), d.between(1, 3), 2], d.pick(F32, I8))
    return d.to("MEAN", [x, d.ints([1, 2])], o.ReducerOptions(d.pick(False, True)))


@exercises("floor-div-as-div floor-div-as-shift remainder-from-quotient look-up-in-a-table narrow-int64")
def positions(d):
    kind, number = d.pick((I32, 2), (I32, 2), (I64, 4))
    found = d.to("ARG_MAX", [d.x([6, 60]), d.ints(1)], o.ArgMaxOptions(number), kind)
    moved = binary(d, "SUB", found, d.ints(d.pick(0, 25), kind))
    divisor = d.ints(d.pick(4, 7, 8, 12), kind)
    remainder = d.to("FLOOR_MOD", [moved, divisor])
    quotient = d.to("FLOOR_DIV", [moved, divisor]) if kind == I32 else remainder
    return [quotient, d.to("QUANTIZE", [d.to("CAST", [remainder], dtype=F32)], dtype=I8)]


@exercises("correct-truncated-quotient")
def quotients(d):
    x = d.x([3, 20], I32, d.pick((-50, 50), (-(2**31) + 1, 2**31 - 1)))
    return d.to("FLOOR_DIV", [x, d.pick(d.x, d.c)(d.pick([], [20]), I32, d.pick((1, 9), (-9, -1)))])


@exercises("cancel-conversions quantize-earlier dequantize-later")
def islands_that_move(d):
    x = d.x([1, 4, 4, 4], d.pick(I8, U8, I16))
    real = d.to("DEQUANTIZE", [x], dtype=F32)
    widths = d.ints([[0, 0], [1, 1], [2, 0], [0, 0]])
    moved = d.pick(
        lambda: d.to("MIRROR_PAD", [real, widths], o.MirrorPadOptions()),
        lambda: d.to("PAD", [real, widths]),
        lambda: d.to("RESIZE_NEAREST_NEIGHBOR", [real, d.ints([8, 8])], o.ResizeNearestNeighborOptions()),
        lambda: d.to("MAX_POOL_2D", [real], o.Pool2DOptions(0, 2, 2, 3, 3)),
        lambda: d.to("REDUCE_MAX", [real, d.ints([1])], o.ReducerOptions()),
        lambda: d.to("CONCATENATION", [real, d.c([1, 4, 4, 1])], o.ConcatenationOptions(3)),
        lambda: d.to("TILE", [real, d.ints([1, 2, 1, 1])]),
        lambda: d.to("GATHER", [real, d.ints([3, 0])], o.GatherOptions(2)),
        lambda: d.to("GATHER_ND", [real, d.ints([[0, 2]])]),
        lambda: d.to("REVERSE_V2", [real, d.ints([1])]),
        lambda: d.to("DEPTH_TO_SPACE", [real], o.DepthToSpaceOptions(2)),
    )()
    again = d.to("QUANTIZE", [real], **d.pick({"like": x}, {"dtype": d.pick(I8, U8, I16)}))
    return [d.to("QUANTIZE", [moved], dtype=d.pick(I8, U8, I16)), again]


@exercises("integer-operator look-up-in-a-table")
def islands_of_one_input(d):
    dtype = d.pick(I8, I8, U8, I16)
    code = d.pick(
        "SQUARE", "NEG", "ABS", "EXP", "RSQRT", "SQRT", "RELU", "RELU6", "GELU", "HARD_SWISH", "ELU"
    )
    is_positive = code.endswith("SQRT") and dtype != I16
    x = d.x([8, 40], dtype, scaling=(0.03, np.iinfo(dtype).min) if is_positive else None)
    real = d.to("DEQUANTIZE", [x], dtype=F32)
    real = d.to("ABS", [real]) if code.endswith("SQRT") and not is_positive else real
    real = (
        binary(d, "ADD", real, d.constant(F32(0.5)))
        if code == "RSQRT" and d.pick(True, dtype == I16)
        else real
    )
    return d.to("QUANTIZE", [d.to(code, [real])], dtype=dtype)


@exercises("integer-operator look-up-in-a-table compute-in-int16")
def islands_of_two_inputs(d):
    dtype, shape = d.pick(I8, I8, U8, I16), [9, 20]
    x, y = (d.to("DEQUANTIZE", [d.x(each, dtype)], dtype=F32) for each in (shape, partner(d, shape)))
    code = d.pick("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM")
    result = binary(d, code, x, d.pick(y, y, d.constant(F32(-1.7))))
    return [d.to("QUANTIZE", [result], dtype=dtype), d.to(d.pick("SQUARE", "NEG", "ABS"), [x])]


@exercises(
    "square-as-product square-the-difference power-as-products sum-in-pairs negate-by-product "
    "absolute-as-maximum ceiling-as-floor divide-by-the-root multiply-by-the-reciprocal clamp-by-comparing "
    "leak-by-parts"
)
def simple_functions(d):
    shape = d.shape(1, 3)
    x, y = d.x(shape), d.x(shape, bounds=(0.01, 9))
    return [
        *(d.to(code, [x]) for code in ("SQUARE", "NEG", "ABS", "CEIL")),
        d.to(d.pick("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), [x]),
        d.to("RSQRT", [y]),
        d.to("SQUARED_DIFFERENCE", [x, y]),
        d.to("POW", [x, d.constant(F32(d.between(2, 4)))]),
        d.to("ADD_N", [x, y, d.c(shape)]),
        binary(d, "DIV", x, d.constant(F32(d.pick(3, 0.25, -7.5)))),
        d.to("LEAKY_RELU", [x], o.LeakyReluOptions(d.pick(0.1, 1.5))),
        d.to("PRELU", [x, d.c(shape[-1:])]),
    ]


@exercises(
    "hard-swish-by-parts elu-by-parts gelu-by-parts scale-before-softmax log-softmax-by-parts "
    "normalize-by-parts"
)
def smooth_functions(d):
    x = d.x([*d.shape(0, 2), 30], bounds=d.pick((-4, 4), (-12, 12)))
    return [
        *(d.to(code, [x]) for code in ("HARD_SWISH", "ELU", "LOG_SOFTMAX")),
        d.to("GELU", [x], o.GeluOptions(d.pick(False, True))),
        d.to("SOFTMAX", [x], o.SoftmaxOptions(d.pick(0.5, 2.0))),
        d.to("L2_NORMALIZATION", [x], o.L2NormOptions()),
    ]


@exercises(
    f"{RANKS} transpose-operands-first constant-operand-second product-as-fully-connected spread-batches"
)
def matrix_products(d):
    batch, (rows, depth, columns), dtype = d.shape(0, 3, 2), d.shape(3), d.pick(F32, I8)
    flags = d.pick(False, True), d.pick(False, True)
    first, second = d.pick((d.x, d.x), (d.c, d.x), (d.x, d.c), (d.x, d.c))
    x = first([*batch, *[rows, depth][:: -1 if flags[0] else 1]], dtype)
    shape = [*d.pick([], partner(d, batch)), *[depth, columns][:: -1 if flags[1] else 1]]
    y = second(shape, dtype, scaling=(0.01, 0) if dtype == I8 else None)
    return d.to("BATCH_MATMUL", [x, y], o.BatchMatMulOptions(*flags), dtype)


@exercises(f"{RANKS} flatten-rows-first fully-connected-as-convolution add-zero-bias split-output-channels")
def fully_connected(d):
    x = d.x([*d.shape(1, 3), 6], d.pick(F32, I8), open_batch=d.pick(False, True))
    options = o.FullyConnectedOptions(d.pick(0, 1), keep_num_dims=d.pick(False, True))
    depth = 6 if options.keep_num_dims else d.pick(3, 6)
    return d.weighted("FULLY_CONNECTED", x, [d.pick(5, 257), depth], options, bias=d.pick(False, True))


@exercises("pad-first shorter-stride spread-dilated-kernel split-groups split-kernel separate-activation")
def convolutions(d):
    x = d.x([d.between(1, 2), d.between(11, 14), d.between(11, 14), 4], d.pick(F32, I8))
    strides, dilations = d.pick((d.shape(2, 2, 6), [1, 1]), ([1, 1], d.shape(2, 2, 2)))
    kernel, padding, activation = d.shape(2, 2, 5), d.pick(0, 1), d.pick(0, 3)
    plain = o.Conv2DOptions(padding, *strides, activation, *dilations)
    depthwise = o.DepthwiseConv2DOptions(padding, *strides, 2, activation, *dilations)
    return [
        d.weighted("CONV_2D", x, [6, *kernel, d.pick(2, 4)], plain),
        d.weighted("DEPTHWISE_CONV_2D", x, [1, *kernel, 8], depthwise, axis=3),
    ]


@exercises("subsample-first depthwise-as-convolution")
def pointwise_convolutions(d):
    x = d.x([1, d.between(4, 7), d.between(4, 7), 3], d.pick(F32, I8))
    strides, padding, side = d.shape(2, 2, 3), d.pick(0, 1), d.pick(1, 1, 2)
    depthwise = o.DepthwiseConv2DOptions(padding, *strides, 2, d.pick(0, 3))
    return [
        d.weighted("CONV_2D", x, [4, 1, 1, 3], o.Conv2DOptions(padding, *strides)),
        d.weighted("DEPTHWISE_CONV_2D", x, [1, side, side, 6], depthwise, axis=3),
    ]


@exercises("crop-afterwards extend-kernel-to-stride")
def transposed_convolutions(d):
    sides, strides, kernel = d.shape(2), d.shape(2), d.shape(2, 2, 5)
    shape = [
        side * stride - d.pick(0, d.between(0, stride - 1))
        for side, stride in zip(sides, strides, strict=True)
    ]
    x = d.x([1, *sides, 2])
    inputs = [d.ints([1, *shape, 3]), d.c([3, *kernel, 2]), x, d.c([3])]
    return d.to("TRANSPOSE_CONV", inputs, o.TransposeConvOptions(0, *strides[::-1]), like=x, version=3)


@exercises(f"{RANKS} plain-running-sum")
def running_sums(d):
    shape = d.shape(1, 4)
    inputs = [d.x(shape, d.pick(F32, I32)), d.ints(d.between(-len(shape), len(shape) - 1))]
    return d.to("CUMSUM", inputs, o.CumsumOptions(d.pick(False, True), d.pick(False, True)))


@exercises("widen-bias fully-connected-as-convolution")
def sixteen_bit_products(d):
    x, scales = d.x([1, 2, 2, 6], I16), d.rng.uniform(0.002, 0.004, d.pick(1, 4))
    kind, number = d.pick((I32, 2), (I64, 0))
    bias = d.constant(d.values([4], kind), scales * d.tensors[x].quantization.scale)
    matrix, kernel = (
        d.constant(d.values(shape, I8, (-127, 127)), scales) for shape in ([4, 6], [4, 1, 1, 6])
    )
    rows = d.to(
        "FULLY_CONNECTED", [x, matrix, bias], o.FullyConnectedOptions(quantized_bias_type=number), I16
    )
    return [
        rows,
        d.to("CONV_2D", [x, kernel, bias], o.Conv2DOptions(0, 1, 1, quantized_bias_type=number), I16),
    ]


@exercises("separate-bias")
def biases(d):
    x, activation = d.x([1, 3, 3, 2]), d.pick(0, 1)
    inputs = [d.ints([1, 6, 6, 4]), d.c([4, 3, 3, 2]), x, d.c([4])]
    spread = d.to("TRANSPOSE_CONV", inputs, o.TransposeConvOptions(0, 2, 2, activation), like=x, version=4)
    return [spread, d.to("CONV_2D", [x, d.c([4, 2, 2, 2]), d.x([4])], o.Conv2DOptions(0, 1, 1, activation))]


@exercises("dilate-in-place-of-batches")
def dilation_by_batches(d):
    block, side = d.pick(2, 3), d.between(7, 10)
    spare = -(side + 2 * block) % block
    x = d.x([1, side, side, 2], d.pick(F32, I8))
    batches = d.to("SPACE_TO_BATCH_ND", [x, d.ints([block] * 2), d.ints([[block, block + spare]] * 2)])
    result = d.weighted("CONV_2D", batches, [3, 3, 3, 2], o.Conv2DOptions(1, 1, 1))
    return d.to("BATCH_TO_SPACE_ND", [result, d.ints([block] * 2), d.ints([[0, spare]] * 2)])


@exercises("pool-blocks-first pool-overlapping-halves pad-first shorter-stride")
def pools(d):
    x = d.x([1, d.between(12, 20), d.between(12, 20), 2], d.pick(F32, I8, U8))
    sizes, strides = ([d.pick(*choices) for _ in range(2)] for choices in ((3, 4, 6, 9, 12), (1, 2, 4, 6)))
    options = o.Pool2DOptions(d.pick(0, 1, 1), *strides, *sizes, d.pick(0, 1))
    return [d.to("MAX_POOL_2D", [x], options), d.to("AVERAGE_POOL_2D", [x], options)]
