"""For the rules of the OpenGL delegate of 2024, models that break them and neighbours that do not.

Each row is the names of the rules that are broken, and the model's outputs.
"""

from functools import cache

from tests.delegate.targets.gpu.expressions import const, f32, i8, i32, mask, op, pattern, weights
from tests.delegate.targets.gpu.patterns import BORDER, FC, SOUND, VALID, conv, depthwise, floats, scalar
from tests.delegate.targets.probe import stored


def image():
    return f32(1, 4, 4, 4)


def refusals():
    yield "tensor-type", op("ADD", i32(1, 4), i32(1, 4))
    yield "tensor-rank", op("NEG", f32(1, 2, 2, 2, 2))
    yield "broadcast-ranks", op("ADD", f32(1, 3, 4), const(f32(3, 4)))
    yield SOUND, op("ADD", image(), const(f32(4, 4, 4)))
    yield SOUND, op("MUL", image(), f32(1, 4))
    yield "outer-product", op("MUL", f32(1, 1, 4, 1), f32(1, 1, 1, 4))
    yield "comparison-reader", op("LESS", image(), image(), to=mask())
    yield "cast-of-bool", op("CAST", mask(1, 4), to=f32())
    yield "cast-types", op("CAST", i8(1, 4), to=f32())
    yield "depth-multiplier", depthwise(image(), floats(1, 3, 3, 8), 2)
    yield SOUND, depthwise(f32(1, 4, 4, 1), floats(1, 3, 3, 2), 2)
    yield "branch-rank", op("SELECT_V2", mask(1, 4), const(f32(1, 4)), f32(1, 4), to=f32())
    yield "input-rank", op("SLICE", f32(1, 4), [0, 1], [1, 2])
    yield "operator", op("RELU_0_TO_1", image())


def builder_failures():
    x = image()
    yield "tensor-rank", op("MUL", x, f32())
    yield "same-input", op("SUB", x, x)
    yield SOUND, op("MUL", x, x)
    yield "idle-copy", op("ADD", x, op("RESHAPE", x, [1, 4, 4, 4]))
    yield "input-depth output-layout", op(FC, x, floats(3, 64), None)
    yield SOUND, op(FC, x, floats(3, 4), None, keep_num_dims=True)
    yield "bias-constant batch", op(FC, f32(1, 4), floats(3, 4), f32(3))
    yield "slope-shape", op("PRELU", x, const(f32(1)))
    yield SOUND, op("PRELU", x, const(f32(4, 4, 4)))
    yield "slice-bounds", op("STRIDED_SLICE", x, [0, 0, 0, 1], [1, 4, 4, 9], [1, 1, 1, 1])
    yield "stride-values", op("STRIDED_SLICE", x, [0, 0, 0, 3], [1, 4, 4, 0], [1, 1, 1, -1])
    yield SOUND, op("STRIDED_SLICE", f32(1, 4, 4), [0, 1, -3], [1, 4, 4], [1, 2, 1])


def shader_failures():
    x = image()
    yield "shader", op("TRANSPOSE", x, [0, 2, 1, 3])
    yield "shader", op("SUM", x, [1, 2], keep_dims=True)
    yield "batch", op("NEG", f32(2, 4))
    yield "split-parts", op("SPLIT", 3, x, to=[f32(), f32()], num_splits=2)[0]
    yield "weights-constant", op(FC, f32(1, 4), f32(1, 4), None)
    yield "groups", conv(x, floats(4, 1, 1, 2))
    yield SOUND, conv(x, floats(4, 3, 3, 1))
    yield "constant-operand", op("CONCATENATION", x, const(image()), axis=3)
    yield SOUND, op("CONCATENATION", x, stored(f32(1, 4, 4, 8), 0), axis=3)
    yield "constant-operand weights-constant", conv(x, op("DEQUANTIZE", weights(1, 1, 1, 4), to=f32()))
    yield SOUND, conv(x, op("DEQUANTIZE", weights(4, 1, 1, 4, kind="float16"), to=f32()))
    yield "lone-input", op("CONCATENATION", x, axis=3)
    yield SOUND, op("CONCATENATION", op("NEG", x), axis=3)
    yield "mean-axes", op("MEAN", x, [3], keep_dims=True)
    yield SOUND, op("MEAN", x, [1, 2])
    yield "pad-rank", op("PAD", f32(1, 4, 4), [[0, 0], [1, 1], [0, 0]])
    yield "resize-down", op("RESIZE_BILINEAR", x, [2, 2])
    yield "broadcast", op("SUB", x, f32(1, 4, 4, 1))
    yield SOUND, op("MUL", x, f32(1, 4, 4, 1))
    yield "constant-shape", op("SUB", x, const(image()))


def wrong_results():
    x = image()
    yield "adj-y", op("BATCH_MATMUL", x, floats(4, 4), adj_y=True)
    for rules, size in ("transposed-padding", 3), (SOUND, 4):
        operands = [1, 2 * size, 2 * size, 4], floats(4, 3, 3, 4), f32(1, size, size, 4)
        yield rules, op("TRANSPOSE_CONV", *operands, to=f32(), stride_h=2, stride_w=2)
    yield "alpha", op("LEAKY_RELU", x, alpha=2.0)
    yield "constant-broadcast", op("ADD", f32(1, 4, 4, 1), const(f32(4)))
    yield "factor-shape", op("MUL", x, const(f32(1, 1, 4, 4)))
    yield SOUND, op("ADD", x, const(f32(1, 1, 4, 4)))
    yield "pad-value", op("PADV2", x, BORDER, scalar(1))
    yield "merged-padding", op("AVERAGE_POOL_2D", op("PAD", x, BORDER), padding=VALID)
    yield SOUND, conv(op("PAD", x, BORDER), floats(4, 3, 3, 4), padding=VALID)
    yield "fused-broadcast", op("SUB", op("NEG", x), f32(1, 1, 1, 4))
    yield SOUND, op("SUB", x, f32(1, 1, 1, 4))
    y = op("NEG", x)
    yield "fused-output", [y, op("TANH", y)]
    yield SOUND, [y, op("TANH", y), op("ABS", y)]
    yield SOUND, [y, op("MAX_POOL_2D", y)]
    y = op(FC, f32(1, 4), floats(4, 4), None)
    yield "merged-output", [y, op("ADD", y, const(f32(4)))]
    yield SOUND, [y, op("TANH", y)]
    y = op("MUL", x, scalar(2))
    yield "merged-output", [y, conv(y, floats(4, 1, 1, 4))]
    y = op("PAD", x, BORDER)
    yield "merged-output", [y, conv(y, floats(4, 3, 3, 4))]


@cache
def rows():
    """Return the set of broken rules and the probe, for each row."""
    groups = (refusals, builder_failures, shader_failures, wrong_results)
    return [
        (set(names.split()), pattern(*outputs) if isinstance(outputs, list) else pattern(outputs))
        for group in groups
        for names, outputs in group()
    ]


def pattern_probes():
    return [probe for _, probe in rows()]
