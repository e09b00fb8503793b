"""Models on which LiteRT's partitioner for plug-ins differs from TFLite's, and those that it cannot read."""

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from tests.delegate.targets.npus.tiles import tiles
from tests.delegate.targets.probe import Probe, computed, data, ints, probe, stored
from tests.support.models import ModelBuilder
from tfemu.parsers.options import (
    CallOnceOptions,
    OneHotOptions,
    ReshapeOptions,
    StableHLOCompositeOptions,
    StridedSliceOptions,
)

SHAPE = [1, 4]


def unary(*steps, shape=SHAPE):
    """Each step is an operator and the value that it reads: 0 is the input, and n the result of step n."""
    b = ModelBuilder()
    values = [b.input(shape, np.float32)]
    for code, source in steps:
        values.append(b.tensor(shape, np.float32))
        b.op(code, [values[source]], values[-1:])
    read = {source for _, source in steps}
    return b.model([value for at, value in enumerate(values) if at not in read])


def composite(name, *codes):
    """Return a composite between two ABS, whose body is a chain of these operators."""
    (body,) = unary(*zip(codes, range(len(codes)), strict=True)).subgraphs
    (main,) = unary(("ABS", 0), ("STABLEHLO_COMPOSITE", 1), ("ABS", 2)).subgraphs
    attributes = bytes(flexbuffers.Dumps({"epsilon": 1e-5}))
    options = StableHLOCompositeOptions(name, decomposition_subgraph_index=1, composite_attributes=attributes)
    first, call, last = main.operators
    main = replace(main, operators=(first, replace(call, options=options), last))
    return replace(unary(), subgraphs=(main, body))


def with_variable():
    b = ModelBuilder()
    x, state = b.input(SHAPE, np.float32), b.tensor(SHAPE, np.float32, is_variable=True)
    b.op("MAXIMUM", [x, state], [y := b.tensor(SHAPE, np.float32)])
    return b.model([y])


def with_initialiser():
    b = ModelBuilder()
    b.op("CALL_ONCE", [], [], CallOnceOptions(1))
    b.op("ABS", [b.input(SHAPE, np.float32)], [y := b.tensor(SHAPE, np.float32)])
    return b.model([y], ModelBuilder().subgraph([]))


def without_options():
    """Return operators whose table of options is left out, which LiteRT reads as zeros."""
    x = data([2, 4], "float32")
    return [
        *(probe(code, [x, x], x) for code in ("ADD", "SUB", "MUL", "DIV")),
        *(probe(code, [x], x) for code in ("SOFTMAX", "GELU", "LEAKY_RELU", "L2_NORMALIZATION")),
        probe("FULLY_CONNECTED", [x, stored(data([4, 4], "float32"))], x),
        probe("CONCATENATION", [x, x], data([4, 4], "float32")),
        probe("GATHER", [x, ints([1, 0])], x),
        probe("MEAN", [x, ints([0])], data([4], "float32")),
        probe("MIRROR_PAD", [x, ints([[0, 0], [1, 1]])], data([2, 6], "float32")),
    ]


def patterns():
    models = {
        "a chain": unary(("ABS", 0), ("NEG", 1), ("ABS", 2)),
        "an unrelated operator between": unary(("ABS", 0), ("NEG", 0), ("TANH", 1)),
        "an unrelated operator after": unary(("ABS", 0), ("TANH", 1), ("NEG", 0)),
        "unconnected neighbours": unary(("ABS", 0), ("TANH", 0), ("SIN", 0)),
        "interleaved branches": unary(("ABS", 0), ("NEG", 0), ("ABS", 1), ("NEG", 2), ("ABS", 3)),
        "nothing selected": unary(("NEG", 0), ("CEIL", 1)),
        "a refused operator on rank 6": unary(("NEG", 0), shape=[1] * 6),
        "a variable tensor": with_variable(),
        "an initialiser": with_initialiser(),
        "an inlined composite": composite("my.block", "TANH", "SIN"),
        "a composite with a refused body": composite("my.block", "NEG"),
        "a composite with a partly refused body": composite("my.block", "TANH", "NEG"),
        "a call of the CPU": composite("odml.cpu_call", "TANH"),
        "a call of the CPU, partly refused": composite("odml.cpu_call", "TANH", "NEG"),
        "a call of the NPU": composite("odml.npu_call", "TANH"),
    }
    x, y = data(SHAPE, "float32"), data([2, 2], "float32")
    return [
        *(Probe(*each) for each in models.items()),
        *tiles(),
        *without_options(),
        probe("RESHAPE", [x], y, ReshapeOptions((2, 2))),
        probe("RESHAPE", [x, computed(ints([2, 2]))], y),
    ]


def lost_options():
    """Return probes of the options that the plug-in's source does not hand on."""
    on, off = (stored(data((), "float32"), value) for value in (1, 0))
    bounds = [ints([2]), ints([4]), ints([1])]
    return [
        # With few indices, the result can equal its transpose by chance.
        probe(
            "ONE_HOT", [data([16], "int32"), ints(16), on, off], data([16, 16], "float32"), OneHotOptions(0)
        ),
        probe(
            "STRIDED_SLICE",
            [data([8], "float32"), *bounds],
            data([4], "float32"),
            StridedSliceOptions(offset=True),
        ),
    ]
