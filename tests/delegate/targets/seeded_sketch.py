"""A seeded model while it is being drawn."""

from typing import NamedTuple

import numpy as np

from tests.support.models import ModelBuilder


class Value(NamedTuple):
    index: int
    shape: tuple
    kind: str
    """float32, int8, int32 or bool."""
    codes: tuple = ()
    """The scale and the zero point of an int8 tensor."""

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return int(np.prod(self.shape))


class Sketch:
    def __init__(self, rng, family):
        self.rng, self.family, self.builder = rng, family, ModelBuilder()
        self.values = []
        """The run-time tensors that later operators may read."""
        self.inputs = []

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def codes(self, kind, peak=2.0):
        if kind != "int8":
            return ()
        return float(np.float32(peak / 127 * self.rng.uniform(0.8, 1.25))), self.between(-12, 12)

    def draw(self, shape, kind, positive=False):
        if kind == "float32":
            return np.asarray(self.rng.uniform(0.5 if positive else -1.5, 1.5, shape), kind)
        low, high = (-127, 127) if kind == "int8" else (-9, 9)
        return np.asarray(self.rng.integers(high // 3 if positive else low, high, shape, endpoint=True), kind)

    def input(self, shape, kind, codes=None, array=None):
        """Add an input. One with a given `array`, such as indices, is kept from later operators."""
        codes = self.codes(kind) if codes is None else codes
        value = Value(self.builder.input(shape, kind, *codes), tuple(shape), kind, codes)
        self.inputs.append(self.draw(shape, kind) if array is None else array)
        if array is None:
            self.values.append(value)
        return value

    def constant(self, shape, kind, codes=None, positive=False):
        codes = self.codes(kind) if codes is None else codes
        index = self.builder.constant(self.draw(shape, kind, positive), *codes)
        return Value(index, tuple(shape), kind, codes)

    def ints(self, values):
        return self.builder.constant(np.asarray(values, np.int32))

    def partner(self, x, shape, codes=None):
        """Return another operand of x's type: an earlier tensor, which may be x, a constant or an input."""
        earlier = [v for v in self.values if (v.shape, v.kind) == (tuple(shape), x.kind)]
        earlier = [v for v in earlier if codes in (None, v.codes) and (v != x or self.chance(0.25))]
        if earlier and self.chance(0.7):
            return self.one(*earlier)
        return self.one(self.constant, self.input)(shape, x.kind, codes)

    def several(self, code, operands, shapes, kind, codes, options=None, final=True):
        """Add an operator. Results that are not `final` are read only by the step that made them."""
        shapes = [tuple(map(int, shape)) for shape in shapes]
        results = [Value(self.builder.tensor(shape, kind, *codes), shape, kind, codes) for shape in shapes]
        reads = [each.index if isinstance(each, Value) else each for each in operands]
        self.builder.op(code, reads, [each.index for each in results], options)
        self.values += results * final
        return results

    def op(self, code, operands, shape, kind, options=None, codes=None, final=True):
        codes = self.codes(kind, 3.0) if codes is None else codes
        return self.several(code, operands, [shape], kind, codes, options, final)[0]

    def move(self, code, x, shape, *parameters, options=None):
        """Add an operator that keeps x's type and quantisation, and takes lists of integers."""
        return self.op(code, [x, *map(self.ints, parameters)], shape, x.kind, options, x.codes)

    def weights(self, x, shape, axis=0, per_channel=True):
        """Return weights and a bias, stored as the family stores them, that keep x's range."""
        channels = shape[axis]
        spread = np.sqrt(3 * channels / np.prod(shape))
        real, bias = self.rng.uniform(-spread, spread, shape), self.rng.uniform(-0.5, 0.5, channels)
        if x.kind == "float32" and self.family != "hybrid":
            return self.builder.constant(np.float32(real)), self.builder.constant(np.float32(bias))
        scales = np.float32(spread / 127 * self.rng.uniform(1, 1.5, channels if per_channel else 1))
        along = [-1 if at == axis else 1 for at in range(len(shape))]
        stored = self.builder.constant(np.int8(np.round(real / scales.reshape(along))), scales, 0, axis)
        if x.kind == "int8":
            scales = scales * np.float32(x.codes[0])
            return stored, self.builder.constant(np.int32(bias / scales), scales)
        if self.chance(0.3):
            stored = self.op("DEQUANTIZE", [stored], shape, "float32", final=False).index
        return stored, self.builder.constant(np.float32(bias))
