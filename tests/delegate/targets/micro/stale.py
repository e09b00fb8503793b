"""Seeded graphs whose files store wrong shapes, as converters leave them where a size is free."""

from dataclasses import replace

import numpy as np

from tests.delegate.targets.probe import Probe
from tests.delegate.targets.seeded_graphs import seeded_graph


def stale_graph(seed, index):
    """From one operator on, each result stores 1 for an axis that is longer."""
    graph, rng = seeded_graph(seed, index, ("float", "int8")), np.random.default_rng([seed, index, 1])
    (main,) = graph.model.subgraphs
    start, axis, count = rng.integers(len(main.operators)), rng.choice([0, 0, 1, -1]), rng.choice([1, 8])
    tensors = list(main.tensors)
    for at in (at for operator in main.operators[start : start + count] for at in operator.outputs):
        shape = list(tensors[at].shape)
        if shape:
            shape[axis % len(shape)] = 1
        tensors[at] = replace(tensors[at], shape=tuple(shape))
    model = replace(graph.model, subgraphs=(replace(main, tensors=tuple(tensors)),))
    return Probe(f"stale {graph.label}", model)
