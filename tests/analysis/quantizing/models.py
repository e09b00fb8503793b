"""Small float models, each with one thing that quantising ruins."""

import numpy as np

from tests.support.models import ModelBuilder
from tfemu.parsers import options
from tfemu.parsers.model import Signature

WIDTH = 32


class Network(ModelBuilder):
    def __init__(self, rows=1):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.x = self.input([rows, WIDTH], np.float32, name="x")

    def apply(self, code, *inputs, shape=None, settings=None):
        operands = [each if isinstance(each, int) else self.constant(each) for each in inputs]
        out = self.tensor(shape or self.tensors[operands[0]].shape, np.float32)
        self.op(code, operands, [out], settings)
        return out

    def dense(self, x, units=WIDTH, gain=1.0):
        rows, depth = self.tensors[x].shape
        weights = np.float32(gain * self.rng.normal(size=(units, depth)) / np.sqrt(depth))
        bias, settings = np.zeros(units, np.float32), options.FullyConnectedOptions()
        return self.apply("FULLY_CONNECTED", x, weights, bias, shape=(rows, units), settings=settings)

    def add(self, a, b):
        return self.apply("ADD", a, b, settings=options.AddOptions())

    def multiply(self, a, b):
        return self.apply("MUL", a, b, settings=options.MulOptions())

    def normalize(self, x):
        def mean(x):
            shape = (self.tensors[x].shape[0], 1)
            return self.apply("MEAN", x, np.int32([1]), shape=shape, settings=options.ReducerOptions(True))

        variance = mean(self.apply("SQUARED_DIFFERENCE", x, mean(x)))
        return self.multiply(x, self.apply("RSQRT", self.add(variance, np.float32([1e-3]))))

    def finish(self, *outputs):
        names = {f"y{position}": index for position, index in enumerate(outputs)}
        return self.build(outputs, signatures=[Signature("serving_default", 0, {"x": self.x}, names)])


def plain():
    """It has no signature, as the models of old converters have none."""
    n = Network()
    return n.build([n.dense(n.dense(n.x, 40), 10)])


def half_weights():
    n = Network()
    stored = n.constant(np.float16(n.rng.normal(size=(WIDTH, WIDTH))))
    weights, settings = n.apply("DEQUANTIZE", stored), options.FullyConnectedOptions()
    return n.finish(n.apply("FULLY_CONNECTED", n.x, weights, np.zeros(WIDTH, np.float32), settings=settings))


def running_sum():
    n = Network()
    total = n.add(n.x, n.input([1, WIDTH], np.float32, name="state"))
    return n.build([n.dense(total, 10), total])


def outlier_channel():
    """Operators 1 and 2 make one channel huge, and small again."""
    n = Network()
    gains = np.float32([300] + [1] * (WIDTH - 1))
    return n.finish(n.dense(n.multiply(n.multiply(n.dense(n.x), gains), 1 / gains)))


def masked(value):
    n = Network()
    mask = np.float32([0, value] * (WIDTH // 2))
    weights = n.apply("SOFTMAX", n.add(n.dense(n.x), mask), settings=options.SoftmaxOptions(1.0))
    return n.finish(n.dense(weights))


def unlike_parts(sliced=True):
    n = Network()
    parts, joining = (n.dense(n.x, gain=3000), n.dense(n.x)), options.ConcatenationOptions(1)
    joined = n.apply("CONCATENATION", *parts, shape=(1, 2 * WIDTH), settings=joining)
    if not sliced:
        return n.finish(joined)
    return n.finish(n.apply("SLICE", joined, np.int32([0, WIDTH]), np.int32([1, WIDTH]), shape=(1, WIDTH)))


def loud_row():
    """The loud rows' variance sets the scale, which leaves the other rows' no step."""
    n = Network(rows=8)
    return n.finish(n.dense(n.normalize(n.multiply(n.dense(n.x), np.float32([[20]] * 4 + [[1]] * 4)))))


def branches(loud):
    """A sum of six equal layers, of which the operator numbered `loud` has much the most say."""
    n = Network()
    parts = [n.dense(n.x, gain=1 if index == loud else 0.1) for index in range(6)]
    while len(parts) > 1:
        parts.append(n.add(parts.pop(), parts.pop()))
    return n.finish(*parts)
