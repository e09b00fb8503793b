"""The Fourier transform of real rows, in float64, and the parts of complex numbers."""

from dataclasses import dataclass, replace
from math import inf, log2

import numpy as np

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import Node
from tfemu.delegate.layers.conversion import ComplexPart, Part
from tfemu.delegate.layers.signal import RealFft2d
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code, tile_start
from tfemu.runtime.jit.formula import costs
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import lanes_for
from tfemu.runtime.jit.routines.sweep import plan_elementwise
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT32, FLOAT64, INT64, Index, Vec
from tfemu.runtime.weights import Packed

Complex = tuple[Vec, Vec]


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@dataclass(frozen=True)
class RealTransform:
    """An item is a row for each lane. Even and odd samples go through one transform of half the length.

    The arguments: the output, the input, where each sample starts in scratch, and the twiddle factors.
    """

    rows: int
    samples: int
    """In a row of the input."""
    length: int
    lanes: int

    def emit(self, code: Code) -> None:
        half = self.length // 2
        for item in code.between(code.begin, code.end):
            first = tile_start(item, self.rows, self.lanes)
            self._emit_samples(code, code.argument(1, FLOAT32) + first * self.samples)
            for stage in code.loop(half.bit_length() - 1):
                span = code.index(1) << stage
                for pair in code.loop(half // 2):
                    within = code.index(pair) & span - 1
                    self._emit_butterfly(code, 2 * pair - within, span, within * (code.index(half) >> stage))
            out = code.argument(0, FLOAT32) + first * (self.length + 2)
            for bin_ in code.loop(half + 1):
                self._emit_bin(code, out + 2 * bin_, code.index(bin_))

    def _emit_samples(self, code: Code, x: Ptr) -> None:
        def place(sample: Index) -> Ptr:
            return code.scratch.view(FLOAT64) + (code.argument(2, INT64) + sample).load() * self.lanes

        given = min(self.samples, self.length)
        for sample in code.loop(given):
            place(sample).store(
                (x + sample).gather(range(0, self.lanes * self.samples, self.samples)).cast(FLOAT64)
            )
        for sample in code.between(given, self.length):
            place(sample).store(code.constant(0, FLOAT64, self.lanes))

    def _emit_butterfly(self, code: Code, at: Vec, span: Vec, turn: Vec) -> None:
        even, odd = self._load(code, at), _times(self._load(code, at + span), _twiddle(code, turn))
        for part in range(2):
            self._part(code, at, part).store(even[part] + odd[part])
            self._part(code, at + span, part).store(even[part] - odd[part])

    def _emit_bin(self, code: Code, out: Ptr, number: Vec) -> None:
        a, b = (self._load(code, at & self.length // 2 - 1) for at in (number, -number))
        even, odd = (a[0] + b[0], a[1] - b[1]), _times((a[1] + b[1], b[0] - a[0]), _twiddle(code, number))
        real, imaginary = (((even[part] + odd[part]) * 0.5).cast(FLOAT32) for part in range(2))
        pairs = real.pick(
            [lane + part * self.lanes for lane in range(self.lanes) for part in range(2)], imaginary
        )
        out.scatter(
            pairs, [lane * (self.length + 2) + part for lane in range(self.lanes) for part in range(2)]
        )

    def _part(self, code: Code, at: Vec, part: int) -> Ptr:
        return code.scratch.view(FLOAT64) + (2 * at + part) * self.lanes

    def _load(self, code: Code, at: Vec) -> Complex:
        return self._part(code, at, 0).load(self.lanes), self._part(code, at, 1).load(self.lanes)


def _twiddle(code: Code, turn: Vec) -> Complex:
    factor = code.argument(3, FLOAT64) + 2 * turn
    return factor.load(), (factor + 1).load()


def _places(length: int) -> Array:
    """Pairs of samples go to the place whose number is their own with the bits reversed."""
    bits = length.bit_length() - 2
    return (
        np.arange(length)
        .reshape([2] * (bits + 1))
        .transpose([*reversed(range(bits)), bits])
        .ravel()
        .astype(INT64)
    )


def _twiddles(length: int) -> Array:
    factors = np.exp(-2j * np.pi * np.arange(length // 2 + 1) / length)
    factors[-1] = -1
    return factors


def transforms_rows(node: Node) -> bool:
    layer = node.layer
    assert isinstance(layer, RealFft2d)
    return layer.height == node.inputs[0].shape[-2] == 1 and layer.width > 1 and layer.width.bit_count() == 1


def plan_real_transform(request: Request, layer: RealFft2d) -> Task:
    (x,), length = request.inputs, layer.width
    rows = x.size // x.shape[-1]
    routine = RealTransform(rows, x.shape[-1], length, lanes := lanes_for(rows, request.isa.lanes // 2))
    arguments = request.out, x, Packed(_places, (length,)), Packed(_twiddles, (length,))
    items = ceil_div(rows, lanes)
    return Task(routine, arguments, items, items * length * (log2(length) + 2 * lanes), 8 * length * lanes)


def plan_complex_part(request: Request, layer: ComplexPart) -> Task:
    (x,), sketch = request.inputs, request.sketch
    real, imaginary = (replace(x, dtype=FLOAT32, offset=x.offset + start) for start in (0, 4))
    if layer.part is Part.ABS:
        return plan_elementwise(request, sketch.apply(_magnitude, sketch.read(real), sketch.read(imaginary)))
    return plan_elementwise(request, sketch.read(real if layer.part is Part.REAL else imaginary))


@costs(30)
def _magnitude(code: Code, real: Vec, imaginary: Vec) -> Vec:
    """As in C, an infinite part outweighs a NaN."""
    a, b = real.cast(FLOAT64), imaginary.cast(FLOAT64)
    is_infinite = abs(real).equals(inf) | abs(imaginary).equals(inf)
    return (a * a + b * b).call("llvm.sqrt").cast(FLOAT32).where(~is_infinite, inf)
