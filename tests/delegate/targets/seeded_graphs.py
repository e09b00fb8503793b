"""Seeded models of 2 to 8 operators, for holding a target's verdicts to its real tool on patterns.

    for graph in seeded_graphs(seed=1, count=500):
        graph.label, graph.model, graph.content, graph.inputs

LiteRT's reference kernels run every one. Values stay small and finite, and no step function follows
an inexact result, so a large difference from the reference is a fault and not amplified rounding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tests.delegate.targets.seeded_operators import COMPUTING, MOVING
from tests.delegate.targets.seeded_sketch import Sketch
from tfemu.parsers.model import Model
from tfemu.parsers.writer import write_model

FAMILIES = ("float", "float", "float", "int8", "int8", "hybrid", "hybrid", "int32")
"""Each is as frequent as it is listed. Hybrid models have float activations and quantised weights."""


class SeededGraph(NamedTuple):
    label: str
    """The seed, the index and the family, then the operators."""
    model: Model
    content: bytes
    inputs: list[np.ndarray]


def seeded_graph(seed, index, families=FAMILIES) -> SeededGraph:
    """Return one graph of a seed's series, without drawing those before it."""
    rng = np.random.default_rng([seed, index])
    while True:
        sketch = Sketch(rng, families[rng.integers(len(families))])
        _grow(sketch, sketch.between(2, 7))
        if len(sketch.builder.operators) <= 8:
            break
    model = sketch.builder.model(_outputs(sketch))
    codes = " ".join(operator.code for operator in sketch.builder.operators)
    return SeededGraph(f"{seed}/{index} {sketch.family}: {codes}", model, write_model(model), sketch.inputs)


def seeded_graphs(seed, count, families=FAMILIES) -> Iterator[SeededGraph]:
    return (seeded_graph(seed, index, families) for index in range(count))


def _grow(sketch, length):
    rank = sketch.one(1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5)
    shape = [sketch.one(1, 2, 3, 4, 5, 8) for _ in range(rank)]
    shape[-1] = sketch.one(1, 3, 4, 6, 8, 16)
    if rank > 1 and sketch.chance(0.5):
        shape[0] = 1
    sketch.input(shape, sketch.family if sketch.family in ("int8", "int32") else "float32")
    while len(sketch.builder.operators) < length:
        x = sketch.values[-1] if sketch.chance(0.8) else sketch.one(*sketch.values)
        # A step that does not suit the operand adds nothing, and another is drawn.
        sketch.one(*(COMPUTING if sketch.chance(0.6) else MOVING))(sketch, x)


def _outputs(sketch):
    """Return the end of each branch, and now and then a tensor that an operator reads too."""
    operators = sketch.builder.operators
    read = {index for operator in operators for index in operator.inputs}
    written = [value.index for value in sketch.values if value.index not in sketch.builder.inputs]
    return [index for index in written if index not in read or sketch.chance(0.06)]
