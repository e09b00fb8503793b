"""For each of the GPU's rules, models that break it, and their nearest neighbours that do not.

Each function yields (the names of the rules that are broken, the model's outputs).
"""

from dataclasses import replace
from functools import cache

import numpy as np

from tests.delegate.targets.gpu.expressions import const, f32, i8, i32, mask, op, pattern, weights
from tests.delegate.targets.probe import data, stored
from tfemu.parsers.model import SparseLevel, Sparsity

SOUND = ""
FC = "FULLY_CONNECTED"
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]
MORE_CHANNELS = [[0, 0], [0, 0], [0, 0], [0, 4]]
RELU, TANH, VALID = 1, 4, 1


def floats(*shape):
    return weights(*shape, kind="float32")


def scalar(value):
    return stored(f32(), value)


def dequantized(constant):
    return op("DEQUANTIZE", constant, to=f32())


def conv(x, filters, code="CONV_2D", **settings):
    shape = (filters.operation.operands[0] if hasattr(filters, "operation") else filters).shape
    return op(code, x, filters, const(f32(shape[0 if code == "CONV_2D" else 3])), **settings)


def depthwise(x, filters, multiplier=1):
    return conv(x, filters, "DEPTHWISE_CONV_2D", depth_multiplier=multiplier)


def apart(x):
    return op("MAXIMUM", x, scalar(-np.inf))


def broadcasts():
    for code in "ADD", "SUB", "MUL", "FLOOR_DIV":
        yield "constant-layout", op(code, i32(4, 4), const(i32(4)))
        yield SOUND, op(code, i32(4, 4), const(i32(1, 4)))
    for shape in (4,), (3, 4), (2, 3, 4):
        yield "constant-layout", op("ADD", f32(*shape), const(f32(*shape)))
        yield SOUND, op("ADD", f32(1, *shape[1:]), const(f32(1, *shape[1:])))
        yield SOUND, op("ADD", i32(*shape), const(i32(*shape)))
        yield SOUND, op("SUB", f32(*shape), f32(shape[-1]))
    yield "constant-layout", op("MUL", i8(3, 4), const(i8(3, 1)))
    yield SOUND, op("MUL", f32(2, 3, 4), const(f32(4)))
    yield SOUND, op("MUL", f32(2, 2, 3, 4), const(f32(2, 3, 4)))
    yield "operand-layout", op("MUL", f32(3, 4), const(f32(1, 1, 4)))
    yield SOUND, op("MUL", f32(1, 4), const(f32(1, 3, 4)))
    yield "constant-batch", op("ADD", f32(1, 2, 3, 4), const(f32(2, 2, 3, 4)))
    yield SOUND, op("ADD", f32(2, 1, 3, 1), const(f32(2, 2, 3, 4)))
    yield "integer-constant-first", op("SUB", const(i32(1, 4)), i32(3, 4))
    yield SOUND, op("SUB", const(f32(1, 4)), f32(3, 4))
    yield "constant-layout integer-constant-batch", op("MUL", i32(1, 3, 4), const(i32(3, 4)))
    yield "quantized-ranks", op("ADD", i8(1, 3, 4), i8(4))
    yield SOUND, op("ADD", i8(1, 3, 4), i8(1, 1, 4))
    yield "constant-type", op("MUL", const(data((1, 2, 2, 4), "int16")), data((1, 4), "int16"))
    yield "condition-layout", op("SELECT_V2", mask(4), f32(4, 4), f32(4, 4), to=f32())
    yield "condition-layout", op("SELECT_V2", mask(4), f32(1, 3, 4), f32(1, 3, 4), to=f32())
    yield SOUND, op("SELECT_V2", mask(1, 4), f32(4, 4), f32(4, 4), to=f32())


def fully_connected():
    for rows in 4, 8, 9, 16, 17:
        yield "flattening", op(FC, f32(1, rows, 8), weights(12, 8), None)
    yield "flattening", op(FC, f32(1, 3, 3, 8), weights(12, 8), None)
    yield "flattening", op(FC, f32(2, 9, 8), weights(12, 8, kind="int4", axis=0), None)
    for size in 8, 64:
        x = f32(1, size, size)
        projected = op(FC, x, weights(size, size, axis=0), const(f32(size)))
        yield "flattening", op("ADD", x, op("RESHAPE", projected, [1, size, size]))
    yield SOUND, op(FC, f32(1, 17, 8), weights(12, 8), None, keep_num_dims=True)
    yield SOUND, op(FC, op("RESHAPE", f32(1, 17, 8), [17, 8]), weights(12, 8), None)
    yield SOUND, op(FC, f32(1, 17, 8), floats(12, 8), None)
    for shape in (16,), (1, 2, 8), (4, 8):
        yield "input-depth", op(FC, f32(*shape), floats(4, 16), None)
    yield "dequantized-constant", op(FC, f32(2, 8), dequantized(weights(8, 8)), None)
    yield "dequantized-constant", op("ADD", f32(2, 4, 8), dequantized(weights(2, 4, 8)))
    yield SOUND, op("ADD", f32(1, 4, 8), dequantized(weights(1, 4, 8)))
    yield SOUND, op(FC, f32(2, 8), dequantized(weights(4, 8, kind="float16")), const(f32(4)))
    yield "bias-dropped", op(FC, f32(2, 8), f32(4, 8), const(f32(4)))
    yield SOUND, op("ADD", op(FC, f32(2, 8), f32(4, 8), None), const(f32(4)))
    yield "bias-constant", op(FC, f32(2, 8), floats(4, 8), f32(4))
    yield (
        "float16-activations",
        op("CAST", op(FC, data((2, 8), "float16"), weights(4, 8, kind="float16"), None), to=f32()),
    )


def convolutions():
    x, strided = f32(1, 4, 4, 8), {"stride_h": 2, "stride_w": 2}
    yield "pointwise-stride", conv(x, weights(8, 1, 1, 8, axis=0), **strided)
    yield (
        SOUND,
        conv(op("STRIDED_SLICE", x, [0] * 4, [1, 4, 4, 8], [1, 2, 2, 1]), weights(8, 1, 1, 8, axis=0)),
    )
    yield SOUND, conv(x, floats(8, 1, 1, 8), **strided)
    yield "groups", conv(x, weights(8, 1, 1, 4, axis=0))
    yield "groups", conv(x, f32(8, 3, 3, 4))
    yield SOUND, conv(x, weights(8, 3, 3, 4, axis=0))
    yield SOUND, conv(x, dequantized(weights(8, 3, 3, 8, axis=0)))
    yield SOUND, depthwise(x, dequantized(weights(1, 3, 3, 8, axis=3)))
    yield "run-time-multiplier", depthwise(x, f32(1, 3, 3, 16), 2)
    yield "pointwise-multiplier", depthwise(x, floats(1, 1, 1, 16), 2)
    yield SOUND, depthwise(x, floats(1, 3, 3, 16), 2)
    yield "fused-tanh", conv(x, floats(8, 1, 1, 8), fused_activation_function=TANH)
    for rules, size, activation in (
        ("transposed-padding", 3, 0),
        (SOUND, 4, 0),
        ("activation-dropped", 4, RELU),
    ):
        operands = [1, 2 * size, 2 * size, 4], floats(4, 3, 3, 4), f32(1, size, size, 4), const(f32(4))
        yield (
            rules,
            op("TRANSPOSE_CONV", *operands, to=f32(), fused_activation_function=activation, **strided),
        )
    every = SparseLevel(0, np.arange(0, 65, 8, dtype=np.int32), np.tile(np.arange(8, dtype=np.int32), 8))
    levels = SparseLevel(8), SparseLevel(1), SparseLevel(1), every
    sparse = replace(weights(8, 1, 1, 8, kind="float16"), sparsity=Sparsity((0, 1, 2, 3), (), levels))
    dense = dequantized(op("DENSIFY", sparse, to=data((), "float16")))
    yield "sparse-weights", op("CONV_2D", x, dense, const(f32(8)))


def merges():
    x, vector = f32(1, 4, 4, 8), const(f32(8))
    for first, then in [
        (op("ADD", x, f32(1, 4, 4, 8)), lambda y: op("SUM", y, [3])),
        (conv(x, floats(8, 3, 3, 8)), lambda y: op("MUL", y, vector)),
        (op(FC, f32(2, 8), floats(8, 8), None), lambda y: op("ADD", y, vector)),
        (op("ADD", x, vector), lambda y: conv(y, floats(8, 1, 1, 8))),
        (op("MUL", x, vector), lambda y: depthwise(y, floats(1, 3, 3, 8))),
        (op("PAD", x, BORDER), lambda y: conv(y, floats(8, 3, 3, 8), padding=VALID)),
        (op("PAD", f32(1, 4, 4, 4), MORE_CHANNELS), lambda y: op("ADD", y, x)),
    ]:
        yield "output-reused", first, then(first)
        yield "output-reused", op("EXPAND_DIMS", first, 0), then(first)
        yield SOUND, first, then(apart(first))
        yield SOUND, then(first)
    for pool in "MAX_POOL_2D", "AVERAGE_POOL_2D":
        yield "padding-merged", op(pool, op("PAD", x, BORDER), padding=VALID)
        yield SOUND, op(pool, apart(op("PAD", x, BORDER)), padding=VALID)
        yield SOUND, op(pool, op("PAD", i8(1, 4, 4, 8), BORDER), padding=VALID)
    yield SOUND, op("MAX_POOL_2D", op("PAD", op("RELU", x), BORDER), padding=VALID)
    yield SOUND, op("MAX_POOL_2D", op("PADV2", x, BORDER, scalar(-np.inf)), padding=VALID)
    yield "padding-merged", conv(op("PADV2", x, BORDER, scalar(2)), floats(8, 3, 3, 8), padding=VALID)
    yield "padding-merged", op("ADD", op("PAD", f32(1, 1, 1, 4), MORE_CHANNELS), x)
    yield "scale-before-groups", conv(op("MUL", x, vector), floats(8, 3, 3, 4))
    yield "channel-widened", op("ADD", conv(x, floats(1, 3, 3, 8)), vector)
    yield SOUND, op("ADD", apart(conv(x, floats(1, 3, 3, 8))), vector)


def fusions():
    x = f32(1, 4, 8)
    mean = op("MEAN", x, [2], keep_dims=True)
    centred = op("SUB", x, mean)
    for squares in op("SQUARE", centred), op("MUL", centred, centred):
        factor = op("RSQRT", op("ADD", op("MEAN", squares, [2], keep_dims=True), scalar(1e-3)))
        yield SOUND, op("MUL", centred, factor)
        yield "fused-intermediate", op("MUL", centred, factor), mean
    yield SOUND, op("MUL", centred, apart(factor)), factor
    gate = op("TANH", op("LOG", op("ADD", op("EXP", x), scalar(1))))
    yield "fused-intermediate", op("MUL", x, gate), gate


def removals():
    x = f32(1, 4, 8)
    y = op("TANH", x)
    whole = op("SLICE", y, [0, 0, 0], [1, 4, 8])
    yield "whole-slice", op("SUB", whole, y)
    yield "whole-slice", y, whole
    yield SOUND, op("NEG", whole)
    for source, in_order in (x, "split-rejoined"), (y, SOUND):
        left, right = op("SPLIT", 2, source, to=[f32(), f32()], num_splits=2)
        yield in_order, op("CONCATENATION", left, right, axis=2)
        yield "split-rejoined", op("CONCATENATION", right, left, axis=2)
        yield SOUND, op("CONCATENATION", op("NEG", right), left, axis=2)
    yield "lone-input", op("CONCATENATION", x, axis=2)
    yield "same-input", op("SELECT_V2", mask(1, 4, 8), x, x, to=f32())
    yield "same-input", op("PACK", x, x, values_count=2)
    yield "same-input", op("BATCH_MATMUL", x, x, adj_y=True)
    yield SOUND, op("CONCATENATION", x, x, axis=2)


def single_operators():
    yield "pad-rank-3", op("PAD", f32(2, 3, 4), BORDER[:3])
    yield "pad-batch", op("PAD", f32(1, 2, 2, 4), [[0, 1], *BORDER[1:]])
    yield SOUND, op("PAD", f32(2, 2, 2, 4), [[0, 1], *BORDER[1:]])
    yield "pad-type", op("PAD", i32(1, 2, 2, 4), BORDER)
    yield "pad-type", op("PADV2", i32(1, 2, 2, 4), BORDER, 3)
    yield "softmax-rank", op("SOFTMAX", f32(4))
    yield SOUND, op("SOFTMAX", f32(1, 4))
    yield "cumsum-axis", op("CUMSUM", f32(3, 4), 0)
    yield "cumsum-axis", op("CUMSUM", f32(3, 4), -1)
    yield "cumsum-batch", op("CUMSUM", f32(1, 2, 3, 4), 0)
    yield SOUND, op("CUMSUM", f32(3, 4), 1)
    for option in "exclusive", "reverse":
        yield option, op("CUMSUM", f32(3, 4), 1, **{option: True})
    for rules, shape in ("indices-shape", (1, 3, 4)), (SOUND, (3, 4)):
        yield rules, op("ONE_HOT", i32(*shape), 10, scalar(1), scalar(0), to=f32())
    for rules, shape in ("operand-shape", (5, 8)), (SOUND, (1, 8)):
        yield rules, op("DYNAMIC_UPDATE_SLICE", f32(*shape), f32(1, 2), i32(2))
    yield "row-scales", op("EMBEDDING_LOOKUP", i32(4), weights(8, 16), to=f32())
    yield SOUND, op("EMBEDDING_LOOKUP", i32(4), weights(8, 16, axis=0), to=f32())
    yield "input-rank", op("EMBEDDING_LOOKUP", i32(4), floats(8, 2, 4), to=f32())
    yield "slope-batch", op("PRELU", f32(2, 3, 4, 4), const(f32(3, 4, 4)))
    yield SOUND, op("PRELU", f32(1, 3, 4, 4), const(f32(3, 4, 4)))
    yield "input-computed", op("CUMSUM", const(f32(1, 4)), 1), op("NEG", f32(2))
    yield "input-computed", op("STRIDED_SLICE", const(f32(1, 4)), [0, 0], [1, 2], [1, 1]), op("NEG", f32(2))


def refusals():
    x, other = f32(1, 2, 2, 4), op("NEG", f32(2))
    for code in "DIV", "SUB", "MAXIMUM", "SQUARED_DIFFERENCE":
        yield "same-input", op(code, x, x)
    yield SOUND, op("ADD", x, x), op("MUL", x, x)
    for code in "SUM", "MEAN", "REDUCE_MAX", "REDUCE_PROD":
        yield "constant-inputs", op("ADD", x, op(code, const(f32(1, 2, 2, 4)), [1], keep_dims=True))
    yield "constant-inputs", op("RESHAPE", const(x), [4, 4]), other
    yield "input-rank", op("ADD", f32(8), dequantized(weights(8)))
    yield "branch-shape", op("SELECT_V2", mask(3, 4), f32(1, 4), f32(3, 4), to=f32())
    yield "slope-shape", op("PRELU", f32(4), const(f32(4)))
    yield "slice-bounds", op("STRIDED_SLICE", f32(8), [2], [3], [1], offset=True)
    yield "slice-bounds", op("STRIDED_SLICE", f32(8), [2], [99], [1])
    yield "depth-multiplier", depthwise(x, floats(1, 3, 3, 8), 0)
    yield "table-constant", op("EMBEDDING_LOOKUP", i32(4), f32(8, 16), to=f32())
    yield "start-computed", op("DYNAMIC_UPDATE_SLICE", f32(1, 4), f32(1, 2), [0, 1])


@cache
def rows():
    """Return the names of the rules that each model breaks, and the model."""
    families = (
        broadcasts,
        fully_connected,
        convolutions,
        merges,
        fusions,
        removals,
        single_operators,
        refusals,
    )
    return [(set(rules.split()), pattern(*outputs)) for family in families for rules, *outputs in family()]
