"""Models that some target objects to."""

import numpy as np

from tests.delegate.rewrites.drawing import F32, I8, I32, Drawing
from tests.support.oracle import run_litert
from tfemu.parsers import options as o
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Signature
from tfemu.parsers.writer import write_model
from tfemu.runtime.inference import infer_shapes


def stored(model):
    """Return the file that a converter would write: one with every shape in it."""
    return write_model(infer_shapes(model))


def convolve(d, x, units=8):
    return d.weighted("CONV_2D", x, [units, 1, 1, 8], o.Conv2DOptions(0, 1, 1))


def shuffle(d, x, side=4):
    groups = d.to("RESHAPE", [x, d.ints([-1, side, side, 2, 4])])
    return d.to(
        "RESHAPE", [d.to("TRANSPOSE", [groups, d.ints([0, 1, 2, 4, 3])]), d.ints([-1, side, side, 8])]
    )


def shuffling(blocks=2, dtype=F32, open_batch=False):
    """Four operators to a block, three of them of rank 5."""
    d = Drawing(0)
    x = d.x([1, 4, 4, 8], dtype, open_batch=open_batch)
    for _ in range(blocks):
        x = shuffle(d, convolve(d, x))
    return d.model([x], signatures=[Signature("main", 0, {"picture": d.inputs[0]}, {"features": x})])


def with_island(code, *, scaling=(0.05, -128)):
    """A float operator between two quantised convolutions."""
    d = Drawing(1)
    codes = d.to("RELU", [convolve(d, d.x([1, 4, 4, 8], I8))], dtype=I8, scaling=scaling)
    result = d.to("QUANTIZE", [d.to(code, [d.to("DEQUANTIZE", [codes], dtype=F32)])], dtype=I8)
    return d.finish(convolve(d, result))


def detector():
    """Floats in and out, and a tail that finds the best position."""
    d = Drawing(2)
    scores = convolve(d, d.to("QUANTIZE", [d.x([1, 4, 4, 8])], dtype=I8))
    real = d.to("DEQUANTIZE", [scores], dtype=F32)
    best = d.to("ARG_MAX", [d.to("SIN", [real]), d.ints(1)], o.ArgMaxOptions(2), I32)
    return d.finish([d.to("DEQUANTIZE", [convolve(d, scores)], dtype=F32), best])


def streaming():
    """Two signatures that share a variable: one adds to it, and one only reads it."""

    def handle(d):
        index = d.tensor([], TensorType.RESOURCE)
        d.op("VAR_HANDLE", [], [index], o.VarHandleOptions("", "total"))
        return index

    def entry(d, adds):
        d.op("CALL_ONCE", [], [], o.CallOnceOptions(2))
        x, variable = d.x([1, 4]), handle(d)
        total = d.to(
            "ADD", [d.store_shape(d.to("READ_VARIABLE", [variable], dtype=F32), [1, 4]), x], o.AddOptions()
        )
        if adds:
            d.op("ASSIGN_VARIABLE", [variable, total], [])
        return x, d.to("TANH", [total])

    main, other, start = Drawing(3), Drawing(4), Drawing(5)
    (x, y), (other_x, other_y) = entry(main, adds=True), entry(other, adds=False)
    start.op("ASSIGN_VARIABLE", [handle(start), start.c([1, 4], bounds=(-1, 1))], [])
    signatures = [
        Signature("add", 0, {"x": x}, {"y": y}),
        Signature("peek", 1, {"x": other_x}, {"y": other_y}),
    ]
    return main.model([y], other.subgraph([other_y]), start.subgraph([]), signatures=signatures)


def recurrent(code, seed):
    d = Drawing(seed)
    batch, steps, depth, units = d.shape(4)
    is_sequence, time_major = code.startswith("UNI"), d.pick(False, True)
    x = d.x([*([steps, batch] if time_major else [batch, steps]), depth] if is_sequence else [batch, depth])

    def weights(*shape):
        return d.c(shape, bounds=(-1, 1))

    def state(size):
        return d.tensor([batch, size], F32, is_variable=True)

    if code.endswith("RNN"):
        inputs = [x, weights(units, depth), weights(units, units), weights(units), state(units)]
        options = o.SequenceRNNOptions(time_major, 4) if is_sequence else o.RNNOptions(1)
        return d.finish(d.to(code, inputs, options))
    is_coupled, projected = d.pick(False, True), d.pick(0, 3)

    def gates(*shape):
        return [None if is_coupled else weights(*shape), *(weights(*shape) for _ in range(3))]

    projection = [weights(projected, units), weights(projected)] if projected else [None, None]
    inputs = [x, *gates(units, depth), *gates(units, projected or units), None, None, None, *gates(units)]
    inputs += [*projection, state(projected or units), state(units), *[None] * 4]
    clips = d.pick(0.0, 0.7), d.pick(0.0, 0.5)
    options = (
        o.UnidirectionalSequenceLSTMOptions(4, *clips, time_major)
        if is_sequence
        else o.LSTMOptions(4, *clips)
    )
    return d.finish(d.to(code, inputs, options))


def assert_equal_on_litert(old, new, *runs):
    for ours, theirs in zip(run_litert(new, *runs), run_litert(old, *runs), strict=True):
        np.testing.assert_array_equal(ours, theirs)
