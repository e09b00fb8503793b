"""The ways to sum products, and the exact facts about a layer that choose between them."""

from dataclasses import dataclass, replace

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.convolution import Contraction
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.elementwise import binary
from tfemu.runtime.jit.formula import Formula
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.requantize import apply_stage, cast
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.task import Argument
from tfemu.runtime.jit.vector import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, Vec
from tfemu.runtime.views import View


@dataclass(frozen=True)
class Dot:
    """Sums `depth` products at a time into each lane."""

    operand: DType
    weight: DType
    total: DType
    depth: int = 1
    rounds_products: bool = False

    def add(self, code: Code, total: Vec, activations: Vec, weights: Vec) -> Vec:
        if self.rounds_products:
            return total + activations * weights
        if self.depth == 1:
            return activations.cast(self.total).multiply_add(weights.cast(self.total), total)
        return (code.isa.dot_bytes if self.depth == 4 else code.isa.dot_words)(total, activations, weights)

    def broadcast(self, source: Ptr, lanes: int) -> Vec:
        if self.depth == 1:
            return source.load().splat(lanes)
        return source.view(INT32).load().splat(lanes).view(self.operand)

    def lanes(self, isa: InstructionSet) -> int:
        return 4 * isa.lanes // self.total.itemsize


PAIRED_DEPTH = 8
FLOATS = Dot(FLOAT32, FLOAT32, FLOAT32)
ROUNDED_FLOATS = Dot(FLOAT32, FLOAT32, FLOAT32, rounds_products=True)
DOUBLES = Dot(FLOAT64, FLOAT64, FLOAT64)
WORDS = Dot(INT16, INT16, INT32, 2)


def centered(weights: Array, zero_point: int) -> Array:
    return weights.astype(INT16) - np.int16(zero_point) if zero_point else weights


def _extremes(weights: Array) -> tuple[float, float]:
    return weights.min().item(), weights.max().item()


def _channel_sums(weights: Array, zero_point: int) -> Array:
    totals = weights.sum(axis=tuple(range(1, weights.ndim)), dtype=INT64)
    return np.asarray(totals - zero_point * weights[0].size)


def _largest_magnitude(weights: Array, zero_point: int) -> int:
    """Return the largest sum of one channel's magnitudes."""
    return int(_channel_sums(np.abs(centered(weights, zero_point), dtype=INT32), 0).max())


class Sums:
    """A layer's constant weights, outputs first, and how to sum their products with raw input codes."""

    def __init__(self, request: Request, layer: Contraction, weights: View, bias: View) -> None:
        x, isa = request.inputs[0].dtype, request.isa
        self._request, self._layer, self._x, self._bias = request, layer, x, bias.values
        self.weights, self.dot = weights, ROUNDED_FLOATS if request.order else FLOATS
        self.zero_point = layer.weight_zero_point
        """What packing subtracts from each weight."""
        self.offset = 0
        """What staging adds to each input to make it the dot product's operand."""
        self.are_bytes = x.itemsize == weights.itemsize == 1
        if x == FLOAT32:
            return
        wide, words = bias.dtype == INT64, replace(WORDS, depth=isa.word_depth)
        self.dot = DOUBLES if wide and self.largest() >= 1 << 31 else words
        if isa.byte_operand is not None and x.itemsize == 1 and self.fit_bytes and not wide:
            self._sum_bytes(isa.byte_operand)

    def _sum_bytes(self, operand: DType) -> None:
        self.dot = Dot(operand, INT8, INT32, 4)
        self.offset = int(np.iinfo(operand).min - np.iinfo(self._x).min)

    def pair_pixels(self) -> None:
        """Sum eight bytes at a time for two pixels, if the CPU can. Only `PairedAccumulators` does that."""
        if self.dot.depth == 4 and self._request.isa.multiplies_matrices:
            self.dot = replace(self.dot, depth=PAIRED_DEPTH)

    def center_on_bytes(self) -> int:
        """Sum bytes even though the zero point takes the weights beyond them, if the CPU gains by that.

        Return how many times the sum of its inputs each result then lacks.
        """
        operand = self._request.isa.byte_operand
        if operand is None or self.dot.operand != INT16 or not self.are_bytes or self._bias.dtype == INT64:
            return 0
        self._sum_bytes(operand)
        self.zero_point = int(np.iinfo(self.weights.dtype).min) + 128
        return self.zero_point - self._layer.weight_zero_point

    @property
    def extremes(self) -> tuple[float, float]:
        low, high = self._request.weights.fact(_extremes, self.weights)
        return low - self.zero_point, high - self.zero_point

    @property
    def fit_bytes(self) -> bool:
        if self.weights.dtype == INT8 and not self.zero_point:
            return True
        return self.weights.dtype.kind != "f" and self.extremes[0] >= -128 and self.extremes[1] < 128

    def largest(self) -> int:
        """Bound every partial sum of products."""
        magnitude = self._request.weights.fact(_largest_magnitude, self.weights, self.zero_point)
        return magnitude * max(-np.iinfo(self._x).min, np.iinfo(self._x).max)

    def sum_one_by_one(self) -> None:
        """Take plain products, in the narrowest float type that holds their sums exactly."""
        if self._x != FLOAT32:
            self.dot, self.offset = FLOATS if self.largest() <= 1 << 24 else DOUBLES, 0

    def finish(self) -> tuple[Formula, list[Argument], Array]:
        """Return the request's formula, its arguments, and what each channel's sum starts from."""
        request, bias = self._request, self._bias
        if zero_point := self._layer.input_zero_point + self.offset:
            totals = request.weights.fact(_channel_sums, self.weights, self._layer.weight_zero_point)
            bias = (bias - zero_point * totals).astype(bias.dtype)
        if bias.dtype == self.dot.total and not request.order:
            return *finish_sums(request, self._layer, self.dot.total), bias
        return *finish_sums(request, self._layer, self.dot.total, bias), np.zeros(len(bias), self.dot.total)


def finish_sums(
    request: Request, layer: Contraction, total: DType, bias: Array | None = None
) -> tuple[Formula, list[Argument]]:
    """Return the formula for sums of type `total`: add a bias that they lack, and apply the stage."""
    sketch = request.sketch
    sums, wide = sketch.source(), bias is not None and bias.dtype == INT64
    if request.inputs[0].dtype != FLOAT32:
        # Going through int64 wraps a sum that float64 held exactly.
        sums = sketch.apply(cast, sums, INT64) if wide or total.itemsize == 8 else sums
        sums = sums if wide else sketch.apply(cast, sums, INT32)
    if bias is not None:
        sums = sketch.apply(binary, sums, sketch.parameter(bias, bias.dtype), BinaryOp.ADD)
    return request.finish(apply_stage(sketch, layer.stage, sums, wide))
