"""Short ways to write models whose sizes depend on data."""

import numpy as np

from tests.support.models import ModelBuilder
from tfemu.parsers import options

F32, I32, I64 = np.float32, np.int32, np.int64


class Writer(ModelBuilder):
    """`w("ADD", x, [1])` adds an operator. Its type is its first operand's, and its stored shape is none."""

    def __call__(self, code, *operands, dtype=None, chosen=None, outputs=None):
        inputs = [x if isinstance(x, int) or x is None else self._constant(x) for x in operands]
        dtypes = outputs or [dtype or self.tensors[inputs[0]].dtype]
        results = [self.tensor([], each) for each in dtypes]
        self.op(code, inputs, results, chosen)
        return results if outputs else results[0]

    def _constant(self, values):
        return self.constant(np.array(values, I32) if isinstance(values, list) else values)

    def weights(self, *shape):
        return self.constant(np.random.default_rng(shape).normal(size=shape).astype(F32) / shape[-1] ** 0.5)

    def strided(self, x, begin, end, **masks):
        steps = [1] * (len(begin) if isinstance(begin, list) else len(end))
        return self("STRIDED_SLICE", x, begin, end, steps, chosen=options.StridedSliceOptions(**masks))

    def size(self, x, axis=0):
        shape = self("SHAPE", x, dtype=I32, chosen=options.ShapeOptions(out_type=2))
        return self.strided(shape, [axis], [axis + 1], shrink_axis_mask=1)

    def pack(self, *parts, axis=0):
        return self("PACK", *parts, chosen=options.PackOptions(len(parts), axis))

    def join(self, *parts, axis=0):
        return self("CONCATENATION", *parts, chosen=options.ConcatenationOptions(axis))

    def gather(self, x, indices, axis=0):
        return self("GATHER", x, indices, chosen=options.GatherOptions(axis))

    def reduce(self, code, x, axes, keep=False):
        return self(code, x, axes, chosen=options.ReducerOptions(keep))

    def product(self, a, b, adj_x=False, adj_y=False):
        return self("BATCH_MATMUL", a, b, chosen=options.BatchMatMulOptions(adj_x, adj_y))

    def dense(self, x, *shape):
        return self("FULLY_CONNECTED", x, self.weights(*shape), None, chosen=options.FullyConnectedOptions())

    def softmax(self, x):
        return self("SOFTMAX", x, chosen=options.SoftmaxOptions(1.0))

    def arg_max(self, x, axis):
        return self("ARG_MAX", x, I32(axis), dtype=I32, chosen=options.ArgMaxOptions(2))

    def positive_rows(self, x, column=0):
        """Return the rows that are positive in a column."""
        keys = self.strided(x, [0, column], [0, column + 1], begin_mask=1, end_mask=1, shrink_axis_mask=2)
        found = self("WHERE", self("GREATER", keys, F32(0), dtype=bool), dtype=I64)
        return self.gather(x, self("RESHAPE", found, [-1]))


def loop(specs, holds, step):
    """Return a WHILE over inputs of these shapes and types. The functions take a Writer and the tensors."""
    main, condition, body = writers = [Writer() for _ in range(3)]
    given, tested, carried = ([w.input(shape, dtype) for shape, dtype in specs] for w in writers)
    results = main("WHILE", *given, chosen=options.WhileOptions(1, 2), outputs=[dtype for _, dtype in specs])
    return main.build(
        results, condition.subgraph([holds(condition, *tested)]), body.subgraph(step(body, *carried))
    )


def decoder(width=32, words=50):
    """Greedy decoding with attention. Its inputs are the length to reach, the tokens, and their keys."""

    def step(w, length, tokens, keys):
        last = w.gather(w.weights(words, width), w.strided(tokens, [-1], [0], end_mask=1))
        keys = w.join(keys, w("TANH", w.dense(last, width, width)))
        context = w.product(w.softmax(w.product(last, keys, adj_y=True)), keys)
        return [length, w.join(tokens, w.arg_max(w.dense(w("SUB", last, context), words, width), 1)), keys]

    def holds(w, length, tokens, keys):
        return w("LESS", w.size(tokens), length, dtype=bool)

    return loop([((), I32), ((1,), I32), ((1, width), F32)], holds, step)


def decoder_inputs(steps, width=32):
    return [np.array(steps + 1, I32), I32([3]), np.full((1, width), 0.1, F32)]
