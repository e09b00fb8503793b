"""Small models drawn from a seed. Output shapes are left for each engine to infer."""

from dataclasses import replace

import numpy as np

from tests.support.models import ModelBuilder

F32, I8, U8, I16, I32, I64, BOOL = np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, np.bool_
CODES = (I8, U8, I16)


class Drawing(ModelBuilder):
    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.ranges = {}
        self.callees = []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def shape(self, least=1, most=None, longest=4):
        return [self.between(1, longest) for _ in range(self.between(least, most or least))]

    def scaling(self, dtype):
        if dtype not in CODES:
            return None, 0
        if dtype == I16:
            return self.rng.uniform(1, 3) / 8192, 0
        return self.rng.uniform(0.02, 0.06), self.between(-20, 20) + 128 * (dtype == U8)

    def values(self, shape, dtype, bounds=None):
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype == F32:
            return np.asarray(self.rng.uniform(*(bounds or (-4, 4)), shape), F32)
        bounds = bounds or ((np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in CODES else (-50, 50))
        return np.asarray(self.rng.integers(*bounds, shape, dtype, endpoint=True))

    def x(self, shape, dtype=F32, bounds=None, like=None, scaling=None, open_batch=False):
        """Add an input."""
        dtype, scaling = self._coding(dtype, like, scaling)
        signature = [-1, *shape[1:]] if open_batch and shape else None
        index = self.input(shape, dtype, *scaling, shape_signature=signature)
        self.ranges[index] = bounds
        return index

    def c(self, shape, dtype=F32, bounds=None, like=None, scaling=None):
        """Add a random constant."""
        dtype, scaling = self._coding(dtype, like, scaling)
        return self.constant(self.values(shape, dtype, bounds), *scaling)

    def ints(self, values, dtype=I32):
        return self.constant(np.array(values, dtype))

    def to(self, code, inputs, options=None, dtype=None, like=None, scaling=None, count=None, version=1):
        """Add an operator. Its output is coded like `like` or its first input, unless a type is given."""
        like = inputs[0] if like is None and dtype is None else like
        dtype, scaling = self._coding(dtype, like, scaling)
        outputs = [self.tensor([], dtype, *scaling) for _ in range(count or 1)]
        self.op(code, inputs, outputs, options, version)
        return outputs if count else outputs[0]

    def weighted(self, code, x, shape, options, axis=0, bias=True):
        """Add a convolution or a FULLY_CONNECTED, with weights to suit its input."""
        dtype, units = self.tensors[x].dtype.type, shape[axis]
        if dtype == F32:
            return self.to(
                code, [x, self.c(shape, bounds=(-1, 1)), self.c([units]) if bias else None], options
            )
        scales = self.rng.uniform(0.002, 0.004, self.pick(1, units))
        weights = self.constant(self.values(shape, I8, (-127, 127)), scales, axis=axis)
        biases = self.constant(self.values([units], I32), scales * self.tensors[x].quantization.scale)
        return self.to(code, [x, weights, biases if bias else None], options, dtype, scaling=(0.2, 3))

    def call(self, make):
        """Return the number of a new subgraph. `make` fills a drawing, and returns its outputs."""
        inner = Drawing(self.rng.integers(1 << 30))
        self.callees.append(inner.subgraph(make(inner)))
        return len(self.callees)

    def finish(self, outputs):
        return self.model(outputs if isinstance(outputs, list) else [outputs], *self.callees)

    def sample(self, extra_batch=0):
        tensors = [self.tensors[index] for index in self.inputs]
        shapes = [(t.shape[0] + extra_batch, *t.shape[1:]) if t.shape_signature else t.shape for t in tensors]
        return [
            self.values(shape, tensor.dtype.type, self.ranges[index])
            for index, tensor, shape in zip(self.inputs, tensors, shapes, strict=True)
        ]

    def store_shape(self, index, shape):
        self.tensors[index] = replace(self.tensors[index], shape=tuple(shape))
        return index

    def _coding(self, dtype, like, scaling):
        if like is None:
            return dtype, scaling or self.scaling(dtype)
        parameters = self.tensors[like].quantization
        return self.tensors[like].dtype.type, (parameters.scale, parameters.zero_point) if parameters else (
            None,
            0,
        )
