"""Seeded choices for small layer graphs: odd sizes, extreme values, stages, windows and epilogues."""

import numpy as np

from tests.support.graphs import Sketch
from tests.support.oracle import EXACT
from tfemu.delegate.graph import Value
from tfemu.delegate.layers import elementwise as layers
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison
from tfemu.delegate.layers.movement import Pad, Slice
from tfemu.delegate.layers.window import Window
from tfemu.delegate.quantization import Bounds, Requantization, Rescale, Rounding

BOOL, INT8, UINT8, INT16, INT32, INT64, FLOAT32, FLOAT64 = map(
    np.dtype, ("bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64")
)
CODES = (INT8, UINT8, INT16)
_SPECIAL = (np.nan, np.inf, -np.inf, -0.0, 0.5, -0.5, 1.5, 2.5, 0.49999997, 8388609, 2.0**31, -3e38, 1e-42)


class Drawing(Sketch):
    """A graph and its inputs. The seed also takes the main variants in turn, so that few seeds cover them."""

    def __init__(self, name, seed):
        super().__init__()
        self.rng, self._turn = np.random.default_rng([seed, *name.encode()]), seed
        self.feeds, self.tolerance = [], EXACT
        self.threads = self.pick(1, 1, 1, 2, 3)

    def in_turn(self, *choices):
        self._turn, position = divmod(self._turn, len(choices))
        return choices[position]

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def channels(self):
        """Return a count below, at or just beside a multiple of some vector's lanes."""
        return self.pick(
            self.between(1, 7), self.between(8, 70), self.pick(8, 16, 32, 64) + self.between(-1, 1)
        )

    def shape(self, most_axes=4):
        return (*(self.pick(1, 2, 3, 5, 9) for _ in range(self.between(0, most_axes - 1))), self.channels())

    def broadcastable(self, shape):
        return tuple(self.pick(size, size, 1) for size in shape[self.pick(0, self.between(0, len(shape))) :])

    def values(self, shape, dtype, special=False):
        """Integers favour their limits. Floats are small quarters, whose sums are exact in any order."""
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            plain, rare = self.rng.integers(-16, 17, shape) / 4, _SPECIAL if special else (0,)
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            plain = self.rng.integers(low, high, shape, dtype, endpoint=True)
            plain = plain >> self.rng.integers(0, 8 * dtype.itemsize, shape, dtype) * (dtype.itemsize > 2)
            rare = (low, high, low + 1, 0, 1)
        with np.errstate(over="ignore"):
            rare = self.rng.choice(np.array(rare, dtype), shape)
        return np.where(self.rng.random(shape) < 0.1, rare, plain).astype(dtype)

    def zero_point(self, dtype):
        return self.values((), dtype).item() if dtype.itemsize == 1 else 0

    def feed(self, array):
        """Return an input with these values. Some are windows of a larger input."""
        margins = self._margins(array.ndim)
        self.feeds.append(np.pad(array, margins, "wrap") if margins else array)
        whole = self.input(self.feeds[-1].shape, array.dtype)
        if not margins:
            return whole
        ranges = (range(start, start + size) for (start, _), size in zip(margins, array.shape, strict=True))
        return self.add(Slice(tuple(ranges)), whole)

    def operand(self, array):
        return self.pick(self.feed, Value.of)(array)

    def _margins(self, rank):
        margins = tuple((self.pick(0, 0, 1), self.pick(0, 0, 2)) for _ in range(rank))
        return self.pick((), (), margins)

    def window(self, largest=5, dilated=True):
        """Return a window, and a height and width that it fits."""
        size = self.pick((1, 1), (3, 3), *[(self.between(1, largest), self.between(1, largest))] * 2)
        strides, dilations = (self.pick((1, 1), (self.between(1, 3), self.between(1, 3))) for _ in range(2))
        dilations = dilations if dilated else (1, 1)
        spans = [Window(size, strides, dilations).span(axis) for axis in (0, 1)]
        # Padding that was folded into a convolution can be wider than its window.
        padding = tuple(tuple(self.between(0, span - 1 + 2 * dilated) for _ in range(2)) for span in spans)
        padding = self.pick(((0, 0), (0, 0)), tuple(((n - 1) // 2, n // 2) for n in spans), padding)
        least = [max(span - sum(pair), 1) for span, pair in zip(spans, padding, strict=True)]
        extents = least[0] + self.between(0, 6), least[1] + self.pick(0, 3, self.between(0, 30))
        return Window(size, strides, dilations, padding), extents

    def stage(self, dtype, multipliers, rounding=None):
        if dtype == FLOAT32:
            return self.pick(Bounds(), Bounds(0), Bounds(-1, 6))
        rescale = Rescale.of(multipliers, rounding or self.pick(Rounding.DOUBLE, Rounding.DOUBLE, *Rounding))
        stage = Requantization.to(dtype, self.zero_point(dtype), rescale)
        return self.pick(stage, stage, stage.clamped(stage.zero_point, stage.zero_point + 90))

    def quantized_add(self, a, b):
        factor = 1 << (20 if a.dtype.itemsize == 1 else 15)
        halves = self.rng.permutation([0.5, self.rng.uniform(0.01, 0.5)])
        rounding = self.pick(Rounding.DOUBLE, Rounding.SINGLE)
        addends = (layers.Addend(self.zero_point(a.dtype), factor, Rescale.of(h, rounding)) for h in halves)
        stage = self.stage(a.dtype, self.rng.uniform(0.5, 2) / factor, rounding)
        return self.add(layers.QuantizedAdd(*addends, stage, self.pick(False, True)), a, b)

    def quantized_mul(self, a, b):
        zero_points = self.zero_point(a.dtype), self.zero_point(a.dtype)
        stage = self.stage(a.dtype, self.rng.uniform(0.5, 2) / np.iinfo(a.dtype).max)
        return self.add(layers.QuantizedMul(zero_points, stage), a, b)

    def lookup(self, x, dtype):
        return self.add(layers.Lookup(self.values((256**x.dtype.itemsize,), dtype)), x)

    def epilogue(self, x):
        """Return an elementwise function of x, and often of another operand that is broadcast to it."""

        def other():
            return self.operand(self.values(self.broadcastable(x.shape), x.dtype))

        def binary():
            op = self.pick(BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.MAXIMUM)
            return self.add(layers.Binary(BinaryOp.LOGICAL_OR if x.dtype == BOOL else op), x, other())

        def select():
            return self.add(
                layers.Select(), self.add(layers.Compare(Comparison.LESS), x, other()), x, other()
            )

        choices = [binary] if x.dtype == BOOL else [binary, select]
        if x.dtype == FLOAT32:
            choices += [lambda: self.add(layers.Quantize(0.3, 7, self.pick(*CODES)), x)]
        elif x.dtype in CODES:
            choices += [
                lambda: self.quantized_add(x, other()),
                lambda: self.quantized_mul(other(), x),
                lambda: self.lookup(x, self.pick(x.dtype, x.dtype, FLOAT32)),
                lambda: self.add(layers.Dequantize(0.25, self.zero_point(x.dtype)), x),
            ]
        return self.pick(*choices)()

    def finish(self, x):
        """Return the graph that ends in x, perhaps through epilogues and as a window of a larger output."""
        if isinstance(x, tuple):
            return self.graph(*x)
        for _ in range(self.pick(0, 0, 1, 2) if self.tolerance == EXACT else 0):
            x = self.epilogue(x)
        if margins := self._margins(x.rank):
            x = self.add(Pad(margins), x, Value.of(self.values((), x.dtype)))
        return self.graph(x)
