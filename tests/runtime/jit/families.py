"""For each routine, a function that draws one layer of it and returns the layer's result."""

from math import prod
from typing import NamedTuple

import numpy as np

from tests.runtime.jit.drawing import BOOL, CODES, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, Drawing
from tests.support.graphs import Sketch
from tests.support.oracle import SUMS
from tfemu.delegate.graph import Node, Value
from tfemu.delegate.layers import convolution as sums
from tfemu.delegate.layers import elementwise, movement
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison, UnaryOp
from tfemu.delegate.layers.indexing import FlatIndex, Gather
from tfemu.delegate.layers.pooling import AveragePool, MaxPool
from tfemu.delegate.layers.recurrent import Scan
from tfemu.delegate.layers.reduction import ArgExtreme, Reduce, ReduceOp
from tfemu.delegate.layers.resize import WEIGHT_BITS, Interpolation, ResizeBilinear, Taps
from tfemu.delegate.layers.sequential import Sequential
from tfemu.delegate.layers.softmax import (
    QuantizedSoftmax,
    Softmax,
)
from tfemu.delegate.layers.window import Window
from tfemu.delegate.quantization import Rounding

FAMILIES = {}


class Family(NamedTuple):
    function: object
    seeds: int
    """How many take it through its main variants."""
    is_generic: bool
    """Whether the best machine is enough for a quick run."""


def family(seeds, is_generic=False):
    def register(function):
        FAMILIES[function.__name__] = Family(function, seeds, is_generic)
        return function

    return register


def draw(name, seed):
    drawing = Drawing(name, seed)
    return drawing.finish(FAMILIES[name].function(drawing)), drawing


class Scheme(NamedTuple):
    x: np.dtype
    weights: np.dtype
    bias: np.dtype
    out: np.dtype
    has_dead_channels: bool = False


SCHEMES = (
    Scheme(FLOAT32, FLOAT32, FLOAT32, FLOAT32),
    Scheme(INT8, INT8, INT32, INT8),
    Scheme(UINT8, UINT8, INT32, UINT8),
    Scheme(INT16, INT8, INT64, INT16),
    Scheme(INT8, INT8, INT32, FLOAT32),  # Hybrid.
    Scheme(INT8, INT8, INT32, INT8, has_dead_channels=True),
    Scheme(INT16, INT8, INT32, INT16),
)


def _contraction(d, scheme, outputs, taps):
    """Return the layer's fields and its bias. Results spread over their range, or far beyond it."""
    if scheme.x == FLOAT32:
        return {"stage": d.stage(FLOAT32, None)}, Value.of(d.values((outputs,), FLOAT32))
    spread = 256**scheme.x.itemsize * 256**scheme.weights.itemsize * taps**0.5 / 8
    multipliers = d.rng.uniform(0.3, 1, d.pick(1, outputs)) * 256**scheme.out.itemsize / 4 / spread
    bias = d.rng.uniform(-spread, spread, outputs)
    if scheme.has_dead_channels:
        kinds = d.rng.integers(0, 4, outputs)
        # Dead with a shift of 31, alive only through its bias, and amplifying.
        multipliers = np.choose(kinds, [multipliers, 0.7 * 2.0**-31, 2.0**-24.5, d.pick(0, 1.0, 5.3)])
        bias = np.where((kinds == 1) | (kinds == 2), d.rng.choice([-1, 1], outputs) * 2.0**30 + bias, bias)
    fields = {
        "stage": d.stage(scheme.out, multipliers, Rounding.REDUCED if scheme.bias == INT64 else None),
        "input_zero_point": d.zero_point(scheme.x),
        "weight_zero_point": d.pick(128, d.zero_point(UINT8)) if scheme.weights == UINT8 else 0,
    }
    return fields, Value.of(bias.astype(np.int64).astype(scheme.bias))


def _factors(d, scheme, x_shape, weights_shape):
    """Now and then both lie at one end of their range, which gives the largest sums."""
    pairs = (x_shape, scheme.x), (weights_shape, scheme.weights)
    arrays = [d.values(shape, dtype) for shape, dtype in pairs]
    if scheme.x != FLOAT32 and not d.between(0, 7):
        return [d.pick(np.iinfo(a.dtype).min, np.iinfo(a.dtype).max) ^ (a & 3) for a in arrays]
    return arrays


@family(21)
def convolution(d):
    scheme, groups = d.in_turn(*SCHEMES), d.in_turn(1, 1, d.between(2, 4))
    (window, extents), inputs, outputs = d.window(), d.channels(), groups * d.channels()
    shapes = (d.pick(1, 1, 2), *extents, groups * inputs), (outputs, *window.size, inputs)
    x, weights = _factors(d, scheme, *shapes)
    fields, bias = _contraction(d, scheme, outputs, weights[0].size)
    return d.add(sums.Convolution(window=window, **fields), d.feed(x), Value.of(weights), bias)


@family(4)
def three_by_three(d):
    """Large and plain enough for Winograd's method, where the instruction set gains by it."""
    scheme, margin = d.in_turn(*SCHEMES[:3], SCHEMES[5]), d.between(0, 1)
    inputs, outputs = 2 * d.between(4, 20), d.between(8, 40)
    x_shape = (d.between(1, 2), d.between(8, 21), d.between(8, 33), inputs)
    x, weights = _factors(d, scheme, x_shape, (outputs, 3, 3, inputs))
    fields, bias = _contraction(d, scheme, outputs, 9 * inputs)
    layer = sums.Convolution(window=Window((3, 3), padding=((margin, 1), (margin, margin))), **fields)
    return d.add(layer, d.feed(x), Value.of(weights), bias)


@family(21)
def depthwise(d):
    scheme, multiplier = d.in_turn(*SCHEMES), d.in_turn(1, 1, d.between(2, 9))
    (window, extents), inputs = d.window(d.pick(5, 5, 12)), d.channels()
    shapes = (d.pick(1, 1, 2), *extents, inputs), (1, *window.size, inputs * multiplier)
    x, weights = _factors(d, scheme, *shapes)
    fields, bias = _contraction(d, scheme, inputs * multiplier, prod(window.size))
    return d.add(sums.DepthwiseConvolution(window=window, **fields), d.feed(x), Value.of(weights), bias)


@family(12)
def ordered_sums(d):
    """These floats are inexact, so any other order or a fused product would show."""
    (window, extents), inputs, outputs = d.window(), d.channels(), d.channels()
    image, stage = (1, *extents, inputs), d.stage(FLOAT32, None)
    layer, *shapes = d.in_turn(
        (sums.Convolution(window=window, stage=stage), image, (outputs, *window.size, inputs), (outputs,)),
        (sums.DepthwiseConvolution(window=window, stage=stage), image, (1, *window.size, inputs), (inputs,)),
        (sums.FullyConnected(stage=stage), (3, inputs), (outputs, inputs), (outputs,)),
        (sums.BatchMatMul(stage=stage), (2, 3, inputs), (2, inputs, outputs)),
    )
    x, *constants = (d.rng.uniform(-1, 1, shape).astype(FLOAT32) for shape in shapes)
    return d.add(
        Sequential(layer, channels_first=d.pick(True, True, False)), d.feed(x), *map(Value.of, constants)
    )


@family(6)
def beyond_the_caches(d):
    """Images of several bands, and weights that stay put while the pixels stream by."""
    scheme, size = d.pick(*SCHEMES[:3]), d.pick(1, 3, 3)
    window = Window((size, size), (d.pick(1, 1, 2),) * 2, padding=((size // 2, size // 2),) * 2)
    tall, deep = (1, d.between(60, 90), d.between(40, 70), d.between(17, 48)), (1, 7, 9, d.between(250, 400))
    kind, x_shape, filters = d.in_turn(
        (sums.Convolution, tall, (d.channels(), size, size, tall[3])),
        (sums.Convolution, deep, (d.between(700, 800) // size**2, size, size, deep[3])),
        (sums.DepthwiseConvolution, tall, (1, size, size, tall[3])),
    )
    x, weights = _factors(d, scheme, x_shape, filters)
    outputs = filters[0 if kind is sums.Convolution else 3]
    fields, bias = _contraction(d, scheme, outputs, weights.size // outputs)
    return d.add(kind(window=window, **fields), d.feed(x), Value.of(weights), bias)


@family(14)
def fully_connected(d):
    scheme, rows = d.in_turn(*SCHEMES), d.in_turn(1, d.between(2, 40))
    depth, outputs = d.pick(d.channels(), d.between(100, 2500)), d.pick(d.channels(), d.between(70, 300))
    x, weights = _factors(d, scheme, (rows, depth), (outputs, depth))
    fields, bias = _contraction(d, scheme, outputs, depth)
    return d.add(sums.FullyConnected(**fields), d.feed(x), Value.of(weights), bias)


@family(6, is_generic=True)
def runs_of_eight(d):
    """Bytes whose channels suit `smmla`."""
    scheme, (window, extents), inputs = d.in_turn(*SCHEMES[1:3]), d.window(3), 8 * d.between(1, 5)
    window, outputs = d.in_turn(Window((1, 1)), window, window), d.channels()
    x, weights = _factors(d, scheme, (2, *extents, inputs), (outputs, *window.size, inputs))
    fields, bias = _contraction(d, scheme, outputs, weights[0].size)
    return d.add(sums.Convolution(window=window, **fields), d.feed(x), Value.of(weights), bias)


@family(3)
def shared_weights(d):
    """Large enough to be packed in the layout that serves every number of rows."""
    scheme, outputs, depth = d.in_turn(*SCHEMES[:3]), 16 * d.between(17, 23), d.between(1000, 1100)
    x, weights = _factors(d, scheme, (d.pick(1, d.between(2, 20)), depth), (outputs, depth))
    fields, bias = _contraction(d, scheme, outputs, depth)
    return d.add(sums.FullyConnected(**fields), d.feed(x), Value.of(weights), bias)


@family(8)
def batch_matmul(d):
    scheme = d.in_turn(*SCHEMES[:2], SCHEMES[4], Scheme(INT16, INT16, INT64, INT16))
    batch, depth, columns = d.shape(3)[:-1], d.in_turn(d.channels(), d.between(250, 400)), d.channels()
    shapes = (*d.broadcastable(batch), d.between(1, 14), depth), (*d.broadcastable(batch), depth, columns)
    x, other = _factors(d, scheme, *shapes)
    fields, _ = _contraction(d, scheme, 1, depth)
    if scheme.x == INT8:
        fields["weight_zero_point"] = d.zero_point(INT8)
    return d.add(sums.BatchMatMul(**fields), d.feed(x), d.operand(other))


@family(8)
def pool(d):
    dtype, kind = d.in_turn(FLOAT32, *CODES), d.in_turn(MaxPool, AveragePool)
    window, extents = d.window(d.pick(3, 8), dilated=False)
    shape = (d.between(1, 2), *extents, d.channels())
    return d.add(kind(window), d.feed(d.values(shape, dtype, special=kind is MaxPool)))


@family(12)
def reduction(d):
    op, shape = d.in_turn(*ReduceOp), d.shape()
    dtype = BOOL if op in (ReduceOp.ANY, ReduceOp.ALL) else d.in_turn(FLOAT32, d.pick(*CODES, INT32, INT64))
    total = INT32 if op is ReduceOp.SUM and dtype in CODES else dtype
    x = d.values(shape, dtype, special=op in (ReduceOp.MAX, ReduceOp.MIN) and d.pick(False, True))
    if dtype == BOOL:
        x = (d.rng.random(shape) < 0.05) ^ (op is ReduceOp.ALL)
    elif op is ReduceOp.PROD:
        x = (d.rng.choice([1, 1, 1, 1, -1, 2], shape) if dtype == FLOAT32 else x | 1).astype(dtype)
    axes = tuple(axis for axis in range(len(shape)) if d.between(0, 1))
    return d.add(Reduce(op, axes, total), d.feed(x))


@family(6)
def arg_extreme(d):
    dtype, shape = (
        d.in_turn(FLOAT32, d.pick(INT8, UINT8), INT32),
        (*d.shape(2), d.pick(d.channels(), 255, 300)),
    )
    layer = ArgExtreme(d.in_turn(len(shape) - 1, 0), d.pick(False, True), d.pick(INT32, INT64))
    return d.add(layer, d.feed(d.values(shape, dtype, special=True)))


@family(6)
def softmax(d):
    dtype, shape = d.in_turn(FLOAT32, INT8, UINT8), (*d.shape(3)[:-1], d.in_turn(d.channels(), 1001))
    x = d.feed(d.values(shape, dtype))
    if dtype == FLOAT32:
        d.tolerance = SUMS
        return d.add(Softmax(d.pick(1.0, 0.3, 40.0)), x)
    table = (np.exp(-np.arange(256) * d.rng.uniform(0.01, 0.3)) * (2**31 - 1)).astype(INT32)
    return d.add(QuantizedSoftmax(table, d.pick(dtype, dtype, INT16)), x)


@family(4)
def resize(d):
    dtype = d.in_turn(FLOAT32, *CODES)
    kind = {FLOAT32: Interpolation.FLOAT, UINT8: Interpolation.THROUGH_FLOAT}.get(dtype)
    shape = (d.between(1, 2), d.between(1, 6), d.between(1, 9), d.channels())

    def taps(size):
        whole, part = np.divmod(np.sort(d.rng.uniform(0, size, d.between(1, 13))), 1)
        weight = part.astype(FLOAT32) if kind else (part * 2**WEIGHT_BITS).astype(INT32)
        return Taps(whole.astype(INT32), np.minimum(whole + 1, size - 1).astype(INT32), weight)

    layer = ResizeBilinear(taps(shape[1]), taps(shape[2]), kind or Interpolation.FIXED_POINT)
    return d.add(layer, d.feed(d.values(shape, dtype)))


@family(4)
def gather(d):
    shape = d.shape()
    axis = d.between(0, len(shape) - 1)
    batch = d.between(0, axis)
    indices = d.rng.integers(0, shape[axis], shape[:batch] + d.shape(3)[:-1]).astype(d.in_turn(INT32, INT64))
    x = d.values(shape, d.pick(BOOL, INT8, INT16, FLOAT32, INT64))
    return d.add(Gather(axis, batch), d.operand(x), d.feed(indices))


@family(2)
def flat_index(d):
    shape = d.shape()
    coordinates = d.rng.integers(0, shape, (*d.shape(2), len(shape))).astype(d.in_turn(INT32, INT64))
    return d.add(FlatIndex(shape), d.feed(coordinates))


@family(2)
def scan(d):
    shape, time_axis, units = (d.between(1, 4), d.between(1, 4), d.channels()), d.in_turn(0, 1), d.channels()
    body, batch = Sketch(), shape[1 - time_axis]
    step, state = body.input((batch, shape[2]), INT8), body.input((batch, units), INT8)
    fields, bias = _contraction(d, SCHEMES[1], units, shape[2])
    product = body.add(sums.FullyConnected(**fields), step, Value.of(d.values((units, shape[2]), INT8)), bias)
    following = body.add(elementwise.Binary(BinaryOp.SUB), product, state)
    layer = Scan(body.graph(following), time_axis, backwards=d.pick(False, True))
    d.nodes.append(Node.of(layer, [d.feed(d.values(shape, INT8)), d.feed(d.values(state.shape, INT8))], [0]))
    return d.nodes[-1].outputs[0]


@family(3)
def interleave(d):
    count, shape, dtype = d.in_turn(2, 3, 4), d.shape(3), d.pick(INT8, INT16, FLOAT32, INT64)
    return d.add(movement.Concat(len(shape)), *(d.feed(d.values((*shape, 1), dtype)) for _ in range(count)))


@family(14)
def copy(d):
    shape, dtype = d.shape(5), d.pick(BOOL, INT8, INT8, INT16, FLOAT32, INT64)
    x, axis = d.feed(d.values(shape, dtype)), d.between(0, len(shape) - 1)
    steps = [d.pick(1, 1, 2, 3, 7, -1, -2) for _ in shape]
    other_shape = (*shape[:axis], d.between(1, 5), *shape[axis + 1 :])
    groups = d.pick(*(n for n in range(1, 9) if shape[-1] % n == 0))
    layer, *others = d.in_turn(
        [movement.Transpose(tuple(d.rng.permutation(len(shape)).tolist()))],
        [movement.Slice(tuple(range(size)[::step] for size, step in zip(shape, steps, strict=True)))],
        [movement.Concat(axis), Value.of(d.values(other_shape, dtype)), x],
        [movement.Pad(tuple((d.between(0, 2), d.between(0, 3)) for _ in shape)), Value.of(dtype.type(1))],
        [movement.Tile(tuple(d.between(1, 3) for _ in shape))],
        [movement.BroadcastTo((2, *(d.between(2, 19) if size == 1 else size for size in shape)))],
        [movement.ChannelShuffle(groups, len(shape) - 1)],
    )
    return d.add(layer, x, *others)


_NUMBERS = (FLOAT32, FLOAT32, FLOAT64, *CODES, INT32, INT64, np.dtype(np.uint32))
_ROUNDINGS = (UnaryOp.FLOOR, UnaryOp.CEIL, UnaryOp.ROUND_EVEN, UnaryOp.ROUND_AWAY, UnaryOp.SQRT)
_ARITHMETIC = (BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.DIV, BinaryOp.MAXIMUM, BinaryOp.MINIMUM)
_PLAIN = (
    *((elementwise.Unary(op), (FLOAT32, FLOAT32, FLOAT64)) for op in _ROUNDINGS),
    *((elementwise.Unary(op), (FLOAT32, INT8, INT32)) for op in (UnaryOp.ABS, UnaryOp.NEG, UnaryOp.SIGN)),
    (elementwise.Unary(UnaryOp.LOGICAL_NOT), (BOOL,)),
    (elementwise.Clamp(1, 6), _NUMBERS),
    *((elementwise.Binary(op), _NUMBERS) for op in _ARITHMETIC),
    (elementwise.Binary(BinaryOp.DIV), (INT32, INT16, INT64)),
    (elementwise.Binary(BinaryOp.FLOOR_MOD), (INT8, INT16, INT32, INT64)),
    (elementwise.Binary(BinaryOp.POW), (INT32, INT64)),
    (elementwise.Binary(BinaryOp.LOGICAL_AND), (BOOL,)),
    *((elementwise.Binary(op), _NUMBERS[3:]) for op in (BinaryOp.BITWISE_XOR, BinaryOp.RIGHT_SHIFT)),
    *((elementwise.Compare(op), _NUMBERS) for op in Comparison),
)


@family(len(_PLAIN))
def plain_formula(d):
    layer, dtypes = d.in_turn(*_PLAIN)
    shape, dtype = d.shape(), d.pick(*dtypes)
    if not isinstance(layer, elementwise.Binary | elementwise.Compare):
        return d.add(layer, d.feed(d.values(shape, dtype, special=True)))
    a, b = (d.values(d.broadcastable(shape), dtype, special=True) for _ in range(2))
    if layer.op in (BinaryOp.DIV, BinaryOp.FLOOR_MOD) and dtype.kind != "f":
        b = np.where(b == 0, ~b, b)
    elif layer.op is BinaryOp.POW:
        b = np.where(b < 0, ~b, b)
    return d.add(layer, d.feed(a), d.operand(b))


@family(6)
def cast(d):
    source = d.in_turn(FLOAT32, FLOAT64, BOOL, UINT8, INT32, INT64)
    x = d.feed(d.values(d.shape(), source, special=True))
    return d.add(elementwise.Cast(d.pick(BOOL, *CODES, INT32, INT64, FLOAT32, FLOAT64)), x)


@family(12)
def quantized_formula(d):
    dtype, shape = d.in_turn(*CODES), d.shape()

    def operand(dtype):
        return d.feed(d.values(d.broadcastable(shape), dtype, special=True))

    return d.in_turn(
        lambda: d.quantized_add(operand(dtype), operand(dtype)),
        lambda: d.quantized_mul(operand(dtype), operand(dtype)),
        lambda: d.lookup(d.feed(d.values(shape, dtype)), d.pick(dtype, dtype, BOOL, FLOAT32)),
        lambda: d.add(elementwise.Quantize(d.pick(0.5, 0.013), d.zero_point(dtype), dtype), operand(FLOAT32)),
    )()
