"""Operators that choose elements by their values."""

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.selection import TopK, Unique, Where
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.movement.indexing import NUMBERS
from tfemu.delegate.lowering.movement.shape import single_int
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.model import Tensor


@lowers("TOPK_V2")
def lower_top_k(builder: Builder, x: Value, k: Value) -> list[Value]:
    support_types(x, *NUMBERS)
    indices = _index_output(builder)
    support_types(indices, np.int16, np.int32)
    return builder.add_multiple(TopK(max(single_int(builder, k, "k"), 0), indices.dtype), x)


@lowers("WHERE")
def lower_where(builder: Builder, condition: Value) -> Where:
    support_types(condition, np.bool_, np.uint32, *NUMBERS)
    support_types(builder.output, np.int64)
    return Where()


@lowers("UNIQUE")
def lower_unique(builder: Builder, x: Value) -> Unique:
    support_types(x, *NUMBERS)
    require(x.rank == 1, f"its input must be a vector, not {list(x.shape)}")
    indices = _index_output(builder)
    support_types(indices, np.int32, np.int64)
    return Unique(indices.dtype)


def _index_output(builder: Builder) -> Tensor:
    require(len(builder.outputs) == 2, f"it must have two outputs, not {len(builder.outputs)}")
    return builder.outputs[1]
