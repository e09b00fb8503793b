"""Families for the routines that read weights in place, and for attention and normalisation."""

import numpy as np

from tests.runtime.jit.drawing import BOOL, FLOAT32, INT8
from tests.runtime.jit.families import family
from tests.support.oracle import SUMS
from tfemu.delegate.graph import Node, Value
from tfemu.delegate.layers.attention import Attention, Rotary
from tfemu.delegate.layers.normalization import Normalize
from tfemu.delegate.layers.product import PackedProduct, QuantizeRows
from tfemu.delegate.layout import Layout
from tfemu.delegate.packed import WeightFormat

FLOAT16 = np.dtype(np.float16)


def _product(d, x_type, format):
    rows = d.in_turn(d.between(1, 8), d.between(9, 30))
    depth = format.block * d.between(1, 19) or format.per_element * d.pick(d.channels(), d.between(64, 200))
    batch = d.pick((), (), (2,), (2, 3))
    own_weights = batch and not format.block and d.pick(False, True)
    weights = d.values(
        (*(batch if own_weights else ()), d.channels(), depth // format.per_element), format.dtype
    )
    operands = [d.feed(d.values((*batch, rows, depth), x_type)), d.operand(weights)]
    if x_type == INT8:
        operands.append(d.operand(d.values((*batch, rows, 1), INT8)))
    if format.block:
        # Powers of two keep the float32 sums exact.
        scales = 2.0 ** d.rng.integers(-2, 1, (len(weights), depth // format.block))
        operands.append(Value.of(scales.astype(d.pick(FLOAT16, FLOAT32))))
    return d.add(PackedProduct(format), *operands)


@family(6)
def product_of_codes(d):
    return _product(d, INT8, WeightFormat(INT8, d.in_turn(8, 4, 2)))


@family(6)
def product_in_blocks(d):
    bits, block = d.in_turn((4, 32), d.pick((4, 256), (4, 24), (4, 8)), d.pick((2, 16), (8, 16)))
    return _product(d, INT8, WeightFormat(INT8, bits, block))


@family(8, is_generic=True)
def product_of_floats(d):
    formats = [WeightFormat(INT8, bits) for bits in (8, 4)]
    return _product(d, FLOAT32, d.in_turn(*map(WeightFormat.plain, (FLOAT32, FLOAT16)), *formats))


@family(2)
def product_of_few_channels(d):
    """They fill whole groups of four, but not a vector."""
    x, weights = d.values((1, 64), INT8), d.values((d.in_turn(4, 12), 64), INT8)
    return d.add(PackedProduct(WeightFormat.plain(INT8)), d.feed(x), Value.of(weights), Value.of(x[:, :1]))


@family(6, is_generic=True)
def quantize_rows(d):
    asymmetric, chosen, shape = d.in_turn(False, True), d.in_turn(0, 1, 2), d.shape()
    x = d.values(shape, FLOAT32, special=d.pick(False, True)) * d.pick(1, 0.37, 1e-3)
    d.nodes.append(Node.of(QuantizeRows(asymmetric, d.between(1, len(shape))), [d.feed(x)], [0]))
    return d.nodes[-1].outputs[chosen]


@family(4, is_generic=True)
def normalize(d):
    d.tolerance = SUMS
    return d.add(Normalize(d.in_turn(False, True), 1e-3), d.feed(d.values(d.shape(), FLOAT32)))


@family(2, is_generic=True)
def rotary(d):
    *leading, half = d.shape()
    shape = (*d.broadcastable(tuple(leading)), d.in_turn(half, 2 * half))
    factors = [d.operand(d.values(shape, FLOAT32)) for _ in range(2)]
    return d.add(Rotary(), d.feed(d.values((*leading, 2 * half), FLOAT32)), *factors)


def _in_any_order(d, shape):
    """Return the layout of an operand whose axes are stored in some other order."""
    order = [int(axis) for axis in d.rng.permutation(len(shape))]
    return Layout.dense(tuple(shape[axis] for axis in order)).transposed(
        tuple(map(order.index, range(len(shape))))
    )


@family(6, is_generic=True)
def attention(d):
    d.tolerance = SUMS
    mask_type, queries = d.in_turn(None, FLOAT32, BOOL), d.in_turn(d.between(1, 4), d.between(5, 90))
    heads, keys, depth, channels = (
        d.between(1, 3),
        d.pick(d.channels(), d.between(97, 220)),
        *(d.channels() for _ in "dc"),
    )
    shapes = [
        (heads, *matrix)
        for matrix in ((queries, depth), (keys, depth), (keys, channels), (queries, channels))
    ]
    layouts = [_in_any_order(d, shape) for shape in shapes]
    operands = [d.feed(d.values((layout.reach,), FLOAT32)) for layout in layouts[:3]]
    fields = {}
    if mask_type is not None:
        mask = d.values(d.pick((queries, keys), (1, keys), (heads, queries, keys)), mask_type)
        if mask_type == FLOAT32:
            mask[(d.rng.random(mask.shape) < 0.3) | (d.rng.random((*mask.shape[:-1], 1)) < 0.2)] = -np.inf
        operands.append(d.operand(mask))
        fields["mask"] = Layout.dense(mask.shape).broadcast((heads, queries, keys))
        fields["masked_score"] = -1e4 if mask_type == BOOL else None
    return d.add(Attention(*layouts, (layouts[3].reach,), d.pick(1 / 16, 1 / 64), **fields), *operands)
