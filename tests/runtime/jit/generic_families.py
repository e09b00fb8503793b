"""Families of the routines that have no code of their own for any instruction set."""

import numpy as np

from tests.runtime.jit.drawing import BOOL, CODES, FLOAT32, INT8, INT16, INT32, INT64, UINT8
from tests.runtime.jit.families import family
from tests.support.oracle import SUMS
from tfemu.delegate.graph import Value
from tfemu.delegate.layers import audio, elementwise
from tfemu.delegate.layers.conversion import ComplexPart, Part
from tfemu.delegate.layers.detection import DecodeBoxes, NonMaxSuppression, SelectDetections
from tfemu.delegate.layers.indexing import Scatter
from tfemu.delegate.layers.recurrent import Standardize
from tfemu.delegate.layers.reduction import ArgExtreme, CumulativeSum, ReduceOp
from tfemu.delegate.layers.selection import Nonzero, TopK
from tfemu.delegate.layers.signal import RealFft2d
from tfemu.delegate.layers.softmax import (
    LogSoftmax,
    QuantizedLogSoftmax,
    WideSoftmax,
)
from tfemu.delegate.quantization import Rounding


@family(8, is_generic=True)
def other_softmax(d):
    dtype, shape = d.in_turn(FLOAT32, *CODES), (*d.shape(3)[:-1], d.in_turn(d.channels(), 1001))
    x = d.feed(d.values(shape, dtype))
    if dtype == FLOAT32:
        d.tolerance = SUMS
        return d.add(LogSoftmax(), x)
    distances = np.arange(256**dtype.itemsize)
    if dtype == INT16:
        tables = np.exp(-distances * d.rng.uniform(1e-5, 1e-3)), 1 / (1 + distances / 65535)
        return d.add(WideSoftmax(*((table * 32767).astype(INT16) for table in tables)), x)
    logarithms = -distances * d.rng.uniform(0.01, 0.12)
    exponentials = (np.exp(logarithms) * (2**31 - 1)).astype(INT32)
    return d.add(QuantizedLogSoftmax(exponentials, (logarithms * 2**26).astype(INT64)), x)


@family(4, is_generic=True)
def standardize(d):
    dtype, shape = d.in_turn(INT16, INT16, INT16, FLOAT32), (d.between(1, 9), d.pick(2, d.channels(), 700))
    x = d.values(shape, dtype)
    if dtype == FLOAT32:
        d.tolerance = SUMS
        return d.add(Standardize(1e-8), d.feed(x))
    x >>= d.rng.integers(0, 17, (shape[0], 1), dtype)
    layer = Standardize(d.pick(1, 7), d.in_turn(Rounding.DOUBLE, Rounding.UPWARD))
    return d.add(layer, d.feed(x), d.feed(np.square(x, dtype=INT64).sum(axis=1, keepdims=True)))


@family(4, is_generic=True)
def running_sum(d):
    shape, flags = d.shape(), (d.in_turn(False, True), d.in_turn(False, True))
    x = d.values(shape, d.pick(FLOAT32, INT32, INT64))
    return d.add(CumulativeSum(d.between(0, len(shape) - 1), *flags), d.feed(x))


@family(5, is_generic=True)
def scatter(d):
    op, rows = d.in_turn(None, ReduceOp.SUM, ReduceOp.PROD, ReduceOp.MAX, ReduceOp.MIN), d.between(1, 9)
    dtype = d.pick(INT32, INT8) if op is ReduceOp.PROD else d.pick(FLOAT32, INT32, UINT8)
    indices = d.rng.integers(-2, rows, d.shape(3)[:-1]).astype(d.pick(INT32, INT64))
    updates = d.values(indices.shape + d.pick((), d.shape(2)), dtype, special=op is not ReduceOp.SUM)
    return d.add(Scatter(op, rows), d.operand(d.values((), dtype)), d.feed(indices), d.feed(updates))


@family(5, is_generic=True)
def top_k(d):
    dtype, shape = (
        d.in_turn(FLOAT32, FLOAT32, INT8, UINT8, INT64),
        (*d.shape(2)[:-1], d.pick(d.channels(), 600)),
    )
    layer = TopK(d.pick(1, d.between(1, shape[-1]), shape[-1]), d.pick(INT32, INT16))
    return d.add_multiple(layer, d.feed(d.values(shape, dtype, special=True)))


@family(3, is_generic=True)
def nonzero(d):
    x = d.values(d.shape(), d.in_turn(BOOL, FLOAT32, INT8), special=True)
    return d.add_multiple(Nonzero(), d.feed(x))


def _boxes(d, count):
    """Many overlap, some are empty or flipped, and a few corners are not finite."""
    corners = d.rng.integers(0, 9, (count, 4)).astype(FLOAT32) / 8
    return np.where(d.rng.random(corners.shape) < 0.005, d.pick(np.nan, np.inf), corners).astype(FLOAT32)


@family(6, is_generic=True)
def suppression(d):
    count, sigma = d.in_turn(d.between(1, 9), d.between(30, 300)), d.in_turn(0, 0, 0.4)
    settings = (d.operand(np.float32(each)) for each in (d.pick(0.1, 0.5, 1, 1.5), d.pick(-9, 0.25), sigma))
    operands = d.feed(_boxes(d, count)), d.feed(d.values((count,), FLOAT32))
    return d.add_multiple(NonMaxSuppression(d.pick(1, 10, 400)), *operands, *settings)


@family(2, is_generic=True)
def decoding(d):
    count = d.in_turn(d.between(1, 7), d.between(8, 99))
    anchors = d.operand(d.rng.uniform(0, 1, (count, 4)).astype(FLOAT32))
    encodings = d.rng.normal(0, 9, (1, count, d.pick(4, 4, 6, 16))).astype(FLOAT32)
    return d.add(DecodeBoxes((10, 10, 5, 3)), d.feed(encodings), anchors)


@family(6, is_generic=True)
def detections(d):
    quota, count, classes = d.in_turn(None, None, d.between(1, 4)), d.in_turn(5, 150), d.pick(1, 3, 21)
    layer = SelectDetections(
        classes, d.pick(3, 40), d.between(1, min(classes, 4)), quota, d.pick(-9, 2.5), d.pick(0.1, 0.5)
    )
    scores = d.values((1, count, classes + d.between(0, 1)), FLOAT32, special=classes < 9)
    return d.add_multiple(layer, d.feed(_boxes(d, count)), d.feed(scores))


@family(3, is_generic=True)
def quantized_division(d):
    dtype, shape = d.in_turn(*CODES), d.shape()
    layer = elementwise.QuantizedDiv(
        (d.zero_point(dtype), d.zero_point(dtype)), d.stage(dtype, d.pick(0.01, 3.7, 90), Rounding.DOUBLE)
    )
    return d.add(layer, d.feed(d.values(shape, dtype)), d.operand(d.values(d.broadcastable(shape), dtype)))


@family(4, is_generic=True)
def spectrum(d):
    length, rows = d.in_turn(2, 16, 512, 64), d.pick(1, d.between(2, 20))
    d.tolerance = SUMS
    x = d.feed(d.values((rows, 1, d.pick(length, length + 3, length // 2)), FLOAT32))
    bins = d.add(RealFft2d(1, length), x)
    return (bins, *(d.add(ComplexPart(part), bins) for part in Part))


@family(6, is_generic=True)
def every_pair_of_bytes(d):
    dtype = d.in_turn(INT8, UINT8)
    codes = np.arange(256).astype(dtype)
    return d.quantized_add(d.feed(codes[:, None]), d.feed(codes))


@family(4, is_generic=True)
def short_arg_extreme(d):
    layer, dtype = ArgExtreme(1, d.in_turn(False, True), INT64), d.in_turn(INT8, UINT8)
    return d.add(layer, d.feed(d.values((d.between(1, 30), d.pick(2, 21, d.between(3, 64))), dtype)))


@family(5, is_generic=True)
def audio_spectrum(d):
    length = d.in_turn(4, 8, 16, 64, 512)
    x = d.values((d.pick(1, 3), d.between(length // 2, length)), INT16) >> d.pick(0, 0, 5, 15)
    scaled, shift = d.add_multiple(audio.AutoScale(), d.feed(x))
    return d.add(audio.FixedPointFft(length), scaled), shift


@family(3, is_generic=True)
def audio_levels(d):
    size = d.between(30, 200)

    def levels(dtype=np.uint32):
        return d.feed(d.values((size,), np.dtype(dtype)))

    gains = Value.of(d.values((audio.GAIN_ENTRIES,), INT16))
    return d.in_turn(
        lambda: d.add(audio.NearestRoot(), levels(np.uint64)),
        lambda: d.add(audio.AutoGain(d.between(0, 12)), levels(), levels(), gains),
        lambda: d.add(audio.FixedPointLog(d.between(0, 5), d.pick(64, 1600, 40000)), levels()),
    )()
