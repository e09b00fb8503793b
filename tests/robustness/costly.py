"""Small, legal models that ask for a great deal. Each builder takes the size of its request."""

import numpy as np

from tests.parsers.samples import with_zip
from tests.runtime import models
from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.parsers import options
from tfemu.parsers.enums import Padding, TensorType
from tfemu.parsers.model import SparseLevel, Sparsity, Tensor


def _ints(b, *values):
    return b.constant(np.int32(values))


def _filled(b, *shape):
    return apply(b, "FILL", [_ints(b, *shape), b.constant(np.float32(1))], [])


def many_axes(rank):
    b = ModelBuilder()
    return b.build([apply(b, "NEG", [b.input([1] * rank, np.float32)], [])])


def long_lists(name, operands, length):
    """Each "x" among the operands is an image, and each "v" a list of huge numbers."""
    b, numbers = ModelBuilder(), (2**31 - 1,) * length
    inputs = [_ints(b, *numbers) if kind == "v" else b.input([1, 2, 2, 1], np.float32) for kind in operands]
    chosen = {
        "RESHAPE": options.ReshapeOptions(new_shape=numbers),
        "TRANSPOSE_CONV": options.TransposeConvOptions(stride_w=1, stride_h=1),
    }
    return b.build([apply(b, name, inputs, [], chosen=chosen.get(name))])


def tiled(times):
    b = ModelBuilder()
    return b.build([apply(b, "TILE", [b.input([4], np.float32), _ints(b, times)], [])])


def many_outputs(size, count=8):
    b = ModelBuilder()
    x = b.input([1], np.float32)
    return b.build([apply(b, "TILE", [x, _ints(b, size + n)], []) for n in range(count)])


def many_constants(size, count=8):
    """Folding would make them all before any plan is checked."""
    b = ModelBuilder()
    return b.build([_filled(b, size + n) for n in range(count)])


def many_variables(size, count=8):
    b = ModelBuilder()
    return b.build([b.tensor([size], np.float32, is_variable=True) for _ in range(count)])


def many_sparse(size, count=8):
    """Each constant stores one value."""
    b = ModelBuilder()
    sparsity = Sparsity((0, 1), (), (SparseLevel(1), SparseLevel(size, np.int32([0, 1]), np.int32([0]))))
    tensor = Tensor("w", (1, size), TensorType.FLOAT32, memoryview(bytes(4)), sparsity=sparsity)
    return b.build([apply(b, "DENSIFY", [b.add_tensor(tensor)], []) for _ in range(count)])


def many_ranges(size, count=8):
    b = ModelBuilder()
    bounds = [b.constant(np.int32(value)) for value in (0, size, 1)]
    return b.build([apply(b, "RANGE", bounds, [], np.int32) for _ in range(count)])


def one_hot(depth):
    b = ModelBuilder()
    operands = [b.input([1], np.int32), *map(b.constant, (np.int32(depth), np.float32(1), np.float32(0)))]
    return b.build([apply(b, "ONE_HOT", operands, [], chosen=options.OneHotOptions(-1))])


def stretched(width):
    b = ModelBuilder()
    x = b.input([1, 1, 2, 1], np.float32)
    return b.build([apply(b, "RESIZE_BILINEAR", [x, _ints(b, 1, width)], [])])


def wide_pool(side):
    b = ModelBuilder()
    chosen = options.Pool2DOptions(Padding.SAME, 1, 1, side, side)
    return b.build([apply(b, "MAX_POOL_2D", [b.input([1, side, side, 1], np.float32)], [], chosen=chosen)])


def folded_convolution(side):
    b = ModelBuilder()
    x, chosen = _filled(b, 1, side, side, 1), options.Conv2DOptions(Padding.SAME, 1, 1)
    return b.build([apply(b, "CONV_2D", [x, x, b.constant(np.float32([0]))], [], chosen=chosen)])


def dilated(side):
    """Its padded copy is far larger than its input and result."""
    b = ModelBuilder()
    chosen = options.Conv2DOptions(Padding.SAME, 1, 1, dilation_w_factor=side, dilation_h_factor=side)
    x, weights = b.input([1, side, side, 1], np.float32), b.constant(np.ones((1, 3, 3, 1), np.float32))
    return b.build([apply(b, "CONV_2D", [x, weights, b.constant(np.float32([0]))], [], chosen=chosen)])


def wide_response(channels):
    b = ModelBuilder()
    x, chosen = b.input([1, 1, 1, channels], np.float32), options.LocalResponseNormalizationOptions(2**31 - 1)
    return b.build([apply(b, "LOCAL_RESPONSE_NORMALIZATION", [x], [], chosen=chosen)])


def many_products(side, count=40):
    """No one of them is over the limit."""
    b = ModelBuilder()
    x = y = b.input([side, side], np.float32)
    for _ in range(count):
        y = apply(b, "BATCH_MATMUL", [y, x], [])
    return b.build([y])


def _loop(iterations, step):
    """A WHILE whose body applies `step` to a vector."""

    def start():
        b = ModelBuilder()
        return b, b.input([], np.int32), b.input([1], np.float32)

    condition, count, _ = start()
    below = apply(condition, "LESS", [count, condition.constant(np.int32(iterations))], [], bool)
    body, count, x = start()
    state = [apply(body, "ADD", [count, body.constant(np.int32(1))], [], np.int32), step(body, x)]
    main, *inputs = start()
    results = [main.tensor([], np.int32), main.tensor([1], np.float32)]
    main.op("WHILE", inputs, results, options.WhileOptions(1, 2))
    return main.build(results, condition.subgraph([below]), body.subgraph(state))


def long_loop(iterations):
    return _loop(iterations, lambda b, x: apply(b, "NEG", [x], []))


def heavy_loop(iterations):
    def step(b, x):
        terms = apply(b, "TILE", [x, _ints(b, 100_000)], [])
        return apply(b, "SUM", [terms, _ints(b, 0)], [], chosen=options.ReducerOptions(keep_dims=True))

    return _loop(iterations, step)


def growing_loop(iterations):
    """Each iteration has new shapes, and REVERSE_V2 needs the true ones, so it is prepared anew."""

    def step(b, x):
        turned = apply(b, "REVERSE_V2", [x, _ints(b, 0)], [])
        return apply(b, "CONCATENATION", [turned, b.constant(np.float32([1]))], [])

    return _loop(iterations, step)


def doubling_loop(iterations):
    return _loop(iterations, lambda b, x: apply(b, "CONCATENATION", [x, x], []))


def many_segments(size, count=8):
    """Each result is in a segment of its own, because its size comes from data."""
    b = ModelBuilder()
    x, times = b.input([1], np.float32), b.input([1], np.int32)
    sizes = [apply(b, "ADD", [times, _ints(b, size + n)], [], np.int32) for n in range(count)]
    return b.build([apply(b, "TILE", [x, each], []) for each in sizes])


def nested(levels):
    def calling(callee):
        b = ModelBuilder()
        chosen = options.StableHLOCompositeOptions("test.call", callee)
        return b, apply(b, "STABLEHLO_COMPOSITE", [b.input([2], np.float32)], [2], chosen=chosen)

    (main, y), *others = map(calling, range(1, levels + 1))
    return main.build([y], *(b.subgraph([x]) for b, x in others), models.unary_subgraph("NEG"))


def chain(length):
    b = ModelBuilder()
    x = b.input([1], np.float32)
    for _ in range(length):
        x = apply(b, "NEG", [x], [1])
    return b.build([x])


def zip_bomb(size):
    return with_zip(chain(1), {"labels.txt": bytes(size)})


def diverging_calls(levels):
    """Each subgraph calls the next on two new shapes, more in all than the plans that are kept."""

    def calling_twice(callee):
        b = ModelBuilder()
        x, never = b.input([2], np.float32), b.constant(np.array([False]))
        for extra in (0, 9):
            longer = apply(b, "PAD", [x, b.constant(np.int32([[0, extra * callee + 1]]))], [])
            apply(b, "IF", [never, longer], [2], chosen=options.IfOptions(callee, levels + 1))
        return b, x

    (main, y), *others = map(calling_twice, range(1, levels + 1))
    leaf = models.unary_subgraph("NEG")
    return main.build([y], *(b.subgraph([x]) for b, x in others), leaf, leaf)
