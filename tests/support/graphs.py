"""Layer graphs written by hand, and running them without a model."""

import numpy as np

from tests.operators.cases import In
from tests.support.oracle import BACKEND_ORDERS, EXACT, assert_same
from tfemu.delegate.graph import Graph, Node, Spec, Value
from tfemu.delegate.layers.convolution import Convolution
from tfemu.delegate.layers.window import Window
from tfemu.delegate.passes.pipeline import passes, rewrite
from tfemu.delegate.quantization import Bounds, Requantization, Rescale
from tfemu.parsers.reader import read_model
from tfemu.runtime.copies import copies_of
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.program import Program
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings

PASSES = passes(evaluate)
INT8 = np.dtype(np.int8)


def constant(values, dtype=np.float32):
    return Value.of(np.array(values, dtype))


def stage(multiplier=0.02, zero_point=3, dtype=INT8):
    return Requantization.to(np.dtype(dtype), zero_point, Rescale.of(multiplier))


class Sketch:
    """Collects nodes. Each one's origin is its position."""

    def __init__(self):
        self.nodes, self.inputs = [], []
        self._rng = np.random.default_rng(0)

    def input(self, shape, dtype=np.float32):
        self.inputs.append(Value(Spec(shape, np.dtype(dtype))))
        return self.inputs[-1]

    def random(self, shape, dtype=np.float32):
        return Value.of(In(shape, dtype, between=(-4, 4)).draw(self._rng))

    def add(self, layer, *inputs):
        (output,) = self.add_multiple(layer, *inputs)
        return output

    def add_multiple(self, layer, *inputs):
        self.nodes.append(Node.of(layer, inputs, [len(self.nodes)]))
        return self.nodes[-1].outputs

    def chain(self, x, *layers):
        for layer in layers:
            x = self.add(layer, x)
        return x

    def convolve(self, x, size=1, outputs=4, groups=1, zero_point=0):
        is_float = x.dtype == np.float32
        layer = Convolution(
            window=Window((size, size)), stage=Bounds() if is_float else stage(), input_zero_point=zero_point
        )
        weights = self.random((outputs, size, size, x.shape[3] // groups), x.dtype)
        return self.add(layer, x, weights, self.random((outputs,), np.float32 if is_float else np.int32))

    def graph(self, *outputs):
        return Graph(tuple(self.nodes), tuple(self.inputs), outputs)


def labels(graph):
    return [node.layer.label for node in graph.nodes]


def layers_of(content, *disabled):
    linked = Session(read_model(content), Settings(("numpy",), disabled_passes=frozenset(disabled))).link()
    return [label for stage in linked.module.stages for label in labels(stage.graph)]


def elements_copied(program, kinds):
    """Count what the program's movement layers of these kinds write."""
    nodes = (node for node in program.graph.nodes if isinstance(node.layer, kinds))
    copies = (copies_of(n.layer, *map(program.memory.arrays.get, n.inputs + n.outputs)) for n in nodes)
    return sum(copy.target.size for layer in copies for copy in layer)


def run_program(program, seed=0):
    """Run on seeded inputs, and return copies of the outputs."""
    rng = np.random.default_rng(seed)
    for array in program.inputs:
        array[...] = In(array.shape, array.dtype).draw(rng)
    program.run()
    return [array.copy() for array in program.outputs]


def after(name, graph, tolerance=EXACT):
    """Return what one pass makes of the graph, having checked that it changes no result on any backend."""
    assert rewrite(graph, evaluate, PASSES) is graph
    rewritten = rewrite(graph, evaluate, PASSES.keys() - {name})
    assert rewritten.inputs == graph.inputs
    expected = run_program(Program(graph, Settings(("numpy",))))
    for backend, order in BACKEND_ORDERS.items():
        assert_same(run_program(Program(rewritten, Settings(order))), expected, tolerance, backend)
    return rewritten
