"""Operators that draw random numbers."""

import numpy as np

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.random import Multinomial, RandomNormal, RandomUniform, Stream
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.options import RandomOptions


@lowers("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def lower_random(builder: Builder, shape: Value) -> RandomUniform | RandomNormal:
    support_types(shape, np.int32, np.int64)
    support_types(builder.output, np.float32)
    kind = RandomUniform if builder.operator.name == "RANDOM_UNIFORM" else RandomNormal
    return kind(_stream(builder))


@lowers("MULTINOMIAL")
def lower_multinomial(builder: Builder, logits: Value, samples: Value) -> Multinomial:
    support_types(logits, np.float32)
    support_types(samples, np.int32)
    support_types(builder.output, np.int32, np.int64)
    return Multinomial(_stream(builder), builder.output.dtype)


def _stream(builder: Builder) -> Stream:
    # The file holds 64 bits, but LiteRT keeps each seed in an int.
    first, second = np.array(builder.options(RandomOptions), np.int64).astype(np.int32).tolist()
    return Stream(builder.model.subgraphs.index(builder.subgraph), builder.index, (first, second))
